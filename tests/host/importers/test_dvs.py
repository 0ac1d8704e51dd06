import shutil

import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.outputs.video_file import write_video
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Frame
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.input_files import write_file

SECOND_NS = 10**9


def write_black_video(path, frame_count):
    frame = Frame.from_bgr(np.zeros((36, 64), np.uint8), 0)
    write_video(path, ((frame, index * SECOND_NS // 25) for index in range(frame_count)))
    return path


@pytest.fixture
def video_path(tmp_path):
    """Return the video path of a DVS clip with start time 5 s, exposure 2 ms and OIS clock offset -3 s."""
    times_ns = [5 * SECOND_NS + 40_000_000 * index for index in range(8)]
    rows_by_log = {
        "frame_timestamps": [
            f"{time_ns} 2000000 319 16000000 {time_ns - 3 * SECOND_NS} 1.0 7" for time_ns in times_ns
        ],
        "gyro_log": [f"{time_ns // 1000} 0.1 0.2 0.3 0 7" for time_ns in times_ns],
        "ois_log": [f"7 40.32 -22.72 {time_ns - 3 * SECOND_NS}" for time_ns in times_ns],
    }
    for name, rows in rows_by_log.items():
        write_file(tmp_path / f"{name}_1.txt", "\n".join(rows) + "\n")
    return write_black_video(tmp_path / "clip.mp4", 8)


@pytest.mark.parametrize("input_type", ["directory", "video", "explicit logs"])
def test_dvs_reader_converts_clocks_axes_and_units(video_path, tmp_path_factory, input_type):
    if input_type == "explicit logs":
        frames_path, gyro_path, ois_path = sorted(video_path.parent.glob("*.txt"))
        copied_path = shutil.copy(video_path, tmp_path_factory.mktemp("video"))
        recording = open_recording(copied_path, frames=frames_path, gyro=gyro_path, ois=ois_path)
    else:
        recording = open_recording(video_path.parent if input_type == "directory" else video_path)

    frame, calibration = next(recording.frames()), recording.rig.calibration
    assert (frame.time_ns + frame.exposure_ns // 2, frame.readout_ns) == (
        5 * SECOND_NS - 1_000_000,
        16_000_000,
    )
    assert recording.gyro.time_ns[0] == recording.ois.time_ns[0] == 5 * SECOND_NS
    assert np.allclose(calibration.camera_from_gyro @ recording.gyro.rate_rad_s[0], [-0.2, -0.1, -0.3])
    assert np.allclose(calibration.ois_gain @ recording.ois.position[0] * 64, [0.64, -0.36])
    assert (calibration.offset_s, recording.rig.lens.focal_px[0], recording.diagnostics) == (0, 64 / 1.27, [])


def test_dvs_reader_ignores_logs_for_unrelated_video_in_directory(video_path):
    assert open_recording(write_black_video(video_path.with_name("other.mp4"), 20)).gyro is None


def test_dvs_reader_reports_truncated_frame_log_once_and_only_for_its_video(video_path):
    other_path = write_black_video(video_path.with_name("other.mp4"), 20)
    with video_path.with_name("frame_timestamps_1.txt").open("a") as file:
        file.write("5320000000 2000")

    with collect_diagnostics() as collector:
        open_recording(other_path)

    assert collector.codes == []
    assert open_recording(video_path).collector.codes == ["table.truncated"]


def test_dvs_logs_that_mismatch_only_video_fail_directory_but_not_video(video_path):
    write_black_video(video_path, 20)

    with expect_error(InputError, "frame_times.count_mismatch", "frame_timestamps_1.txt", " 8 "):
        open_recording(video_path.parent)
    recording = open_recording(video_path)
    assert (recording.gyro, recording.frame_times) == (None, None)
    assert recording.collector.codes == ["side_file.ignored"]


@pytest.mark.parametrize("log_name", ["frame_timestamps", "gyro_log", "ois_log"])
def test_invalid_dvs_log_beside_video_is_ignored(video_path, log_name):
    write_file(video_path.with_name(f"{log_name}_1.txt"), "Notes about the shoot\n")

    recording = open_recording(video_path)

    assert recording.collector.codes == ["side_file.ignored"]
    assert (recording.gyro is not None) == (log_name == "ois_log")
    with expect_error(InputError, "table.no_rows", log_name):
        open_recording(video_path.parent)


def test_explicit_gyro_table_replaces_dvs_gyro_and_extrinsics(video_path):
    gyro_path = write_file(video_path.with_name("custom.csv"), "t_s,x,y,z\n5,1,2,3\n5.01,1,2,3\n")

    recording = open_recording(video_path, gyro=gyro_path)

    calibration = recording.rig.calibration
    assert (len(recording.gyro.time_ns), calibration.camera_from_gyro, calibration.readout_s) == (
        2,
        None,
        0.016,
    )


def test_dvs_reader_reads_published_clip(shared_data):
    recording = open_recording(shared_data / "clips/running")

    assert (len(recording.gyro.time_ns), len(recording.ois.time_ns), recording.frame_count) == (
        2024,
        2564,
        588,
    )
    assert recording.rig.calibration.readout_s == pytest.approx(0.01598, abs=1e-5)
    assert recording.diagnostics == []
