import re

import cv2
import pytest

from steadyedge.media.video_reader import VideoFile
from steadyedge_bridge.errors import ConfigError, OutputError
from tests.support.commands import run_command


def parse_table_row(text, label):
    return [float(value) for value in re.search(rf"^{label} +(\S+) +(\S+)$", text, re.M).groups()]


@pytest.mark.slow
def test_demo_calibrates_stabilizes_and_restores_burst(tmp_path):
    output_directory = tmp_path / "new"

    result = run_command("demo", "-o", output_directory, "--seconds", 3)

    assert result.exit_status == 0
    input_shake, output_shake = parse_table_row(result.stdout, "shake")
    estimated_offset_ms, true_offset_ms = parse_table_row(result.stdout, "gyro offset, ms")
    assert output_shake < input_shake / 4
    assert estimated_offset_ms == pytest.approx(true_offset_ms, abs=2)
    psnr_values = re.findall(r"^(?:short|long|restored).* (\S+)$", result.stdout, re.M)
    short_db, long_db, restored_db = map(float, psnr_values)
    assert restored_db > max(short_db, long_db) + 4
    assert cv2.imread(str(output_directory / "low_light_burst.png")).shape[1] == 1920
    video = VideoFile(output_directory / "side_by_side.mp4")
    assert (video.size, video.scan_packets().packet_count) == ((1920, 540), 90)
    assert cv2.imread(str(output_directory / "before_after.png")).shape[1] == 1920


def test_demo_without_force_preserves_existing_file(tmp_path):
    existing_path = tmp_path / "before_after.png"
    existing_path.write_text("original")

    result = run_command("demo", "-o", tmp_path)

    assert isinstance(result.error, OutputError) and result.error_code == "output.exists"
    assert existing_path.read_text() == "original"


def test_demo_rejects_file_as_output_directory(tmp_path):
    existing_path = tmp_path / "before_after.png"
    existing_path.write_text("original")

    result = run_command("demo", "-o", existing_path, "--force")

    assert isinstance(result.error, OutputError) and result.error_code == "output.not_a_directory"
    assert existing_path.read_text() == "original"


@pytest.mark.parametrize("duration_s", [0, 1e9, float("nan")])
def test_demo_rejects_duration_out_of_range(tmp_path, duration_s):
    result = run_command("demo", "-o", tmp_path, "--seconds", duration_s)

    assert isinstance(result.error, ConfigError) and result.error_code == "option.out_of_range"
