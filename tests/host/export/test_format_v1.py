"""Tests that logs written by release 0.1.0 are exported completely."""

import pytest

from steadyedge.inputs.recording import open_recording
from tests.support.commands import run_command
from tests.support.paths import FORMAT_V1_DIRECTORY

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("export_format", "output_name"), [("gyroflow", "log-0001.mp4"), ("euroc", "mav0")])
@pytest.mark.parametrize(("name", "frame_count"), [("live", 144), ("segmented", 150), ("recorded", 90)])
def test_export_of_released_log_has_every_frame(tmp_path, name, frame_count, export_format, output_name):
    result = run_command("export", FORMAT_V1_DIRECTORY / name, "-o", tmp_path, "--format", export_format)

    assert result.exit_status == 0, result.stderr
    recording = open_recording(tmp_path / output_name)
    assert len(list(recording.frames())) == frame_count and recording.gyro is not None
