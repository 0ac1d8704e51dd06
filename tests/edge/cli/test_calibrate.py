import numpy as np
import pytest

from steadyedge.calibration.result import CalibrationResult
from steadyedge.rig.schema import Rig
from tests.support.commands import run_command
from tests.support.input_files import create_video, write_file


@pytest.fixture
def input_arguments(tmp_path):
    """Return `calibrate` arguments for a video that is too short to calibrate and a random gyro log."""
    video_path, gyro_path = create_video(tmp_path / "in.mp4"), tmp_path / "gyro.csv"
    rates_rad_s = np.random.default_rng(0).normal(size=(200, 3))
    gyro_rows = np.column_stack([np.arange(200) / 200, rates_rad_s])
    np.savetxt(gyro_path, gyro_rows, delimiter=",", header="time_s,gx,gy,gz", comments="")
    return video_path, "--gyro", gyro_path


@pytest.mark.slow
def test_calibrate_failure_on_recording_leaves_rig_unchanged(tmp_path, input_arguments):
    rig_path = write_file(tmp_path / "rig.toml", original_text := "[calibration]\noffset_s = 0.5\n")

    result = run_command("calibrate", *input_arguments, "-o", rig_path, "--force")

    assert (result.exit_status, result.error_code) == (1, "calibration.insufficient_motion")
    assert rig_path.read_text() == original_text


def test_calibrate_afresh_retains_gyro_unit_option(tmp_path, input_arguments, monkeypatch):
    monkeypatch.setattr(
        "steadyedge.offline.stabilization.calibrate_recording",
        lambda recording, rig, progress: CalibrationResult(rig),
    )
    rig_path = tmp_path / "rig.toml"

    run_command("calibrate", *input_arguments, "--gyro-unit", "deg/s", "--afresh", "-o", rig_path)

    assert Rig.load(rig_path).calibration.gyro_scale == pytest.approx(np.radians(1))
