import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.offline.stabilization import stabilize_file
from steadyedge_bridge.errors import ConfigError, OutputError
from tests.support.assertions import expect_error
from tests.support.input_files import create_video, write_file


@pytest.mark.slow
def test_stabilize_file_applies_settings_and_reports_progress(tmp_path):
    input_path = create_video(tmp_path / "in.mp4", [0, 3, 6, 15, 18])
    progress_item_counts = []

    def record_progress(items, description, item_count=None):
        progress_item_counts.append(item_count)
        return items

    stats = stabilize_file(
        str(input_path),
        str(tmp_path / "out.mp4"),
        progress=record_progress,
        planner="optimizer",
        size=(48, 32),
    )

    output = open_recording(tmp_path / "out.mp4")
    assert (stats["frames_out"], stats["planner"], output.size) == (5, "optimizer", (48, 32))
    assert [frame.time_ns // 10**6 for frame in output.frames()] == [0, 100, 200, 500, 600]
    assert progress_item_counts == [5]


@pytest.mark.slow
def test_stabilize_file_with_rotated_video_treats_size_as_display_size(tmp_path):
    input_path = create_video(
        tmp_path / "in.mp4", configure_stream=lambda stream: stream.set_display_rotation(90)
    )

    stabilize_file(input_path, tmp_path / "out.mp4", size=(32, 48))

    output = open_recording(tmp_path / "out.mp4")
    assert (output.size, output.footage.presentation.rotation_deg) == ((48, 32), 90)


def test_stabilize_file_validates_extra_outputs_before_writing(tmp_path):
    input_path, stats_path = create_video(tmp_path / "in.mp4"), write_file(tmp_path / "stats.json", "{}")

    with expect_error(OutputError, "output.exists", stats_path):
        stabilize_file(input_path, tmp_path / "out.mp4", extra_output_paths=[stats_path])

    assert not (tmp_path / "out.mp4").exists()


def test_stabilize_file_rejects_a_model_that_the_planner_does_not_use(tmp_path):
    input_path = create_video(tmp_path / "in.mp4")

    with expect_error(ConfigError, "option.unused", "custom.tflite"):
        stabilize_file(input_path, tmp_path / "out.mp4", planner="optimizer", model="custom.tflite")


@pytest.mark.parametrize("keywords", [{"gyro_columns": "1,2,3,4"}, {"gyro_unit": "deg/s"}])
def test_stabilize_file_rejects_gyro_options_without_a_gyro_table(tmp_path, keywords):
    with pytest.raises(ConfigError):
        stabilize_file(create_video(tmp_path / "in.mp4"), tmp_path / "out.mp4", **keywords)
