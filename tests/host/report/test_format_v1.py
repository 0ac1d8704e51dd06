"""Tests that reports of release 0.1.0 logs are complete, although the logs' algorithm version differs."""

import pytest

from tests.support.commands import run_command
from tests.support.paths import FORMAT_V1_DIRECTORY

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [
        ("live", ["144 frames", "gate 3"]),
        ("segmented", ["150 frames", "/user/gps/fix"]),
        ("segmented/log-0001/segment-00001.mcap", ["60 frames"]),
        ("recorded", ["90 frames"]),
    ],
)
def test_report_of_released_log_covers_every_frame(tmp_path, name, expected_texts):
    output_path = tmp_path / "report.html"

    result = run_command("report", FORMAT_V1_DIRECTORY / name, "-o", output_path, "--seconds", 1)

    assert result.exit_status == 0, result.stderr
    html = output_path.read_text(encoding="utf-8")
    for text in [*expected_texts, 'id="shake"', 'id="path"', 'id="margin"']:
        assert text in html
