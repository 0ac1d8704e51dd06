import pytest
from mcap.writer import Writer

from tests.support.commands import run_command


@pytest.mark.parametrize("input_name", ["bag", "bag/bag_0.mcap"])
@pytest.mark.parametrize("command", ["replay", "export", "report"])
def test_ros_bag_is_rejected_as_unsupported(tmp_path, command, input_name):
    (tmp_path / "bag").mkdir()
    (tmp_path / "bag/metadata.yaml").write_text("rosbag2_bagfile_information: {}\n")
    with (tmp_path / "bag/bag_0.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2", "libmcap")
        writer.finish()
    output_options = [] if command == "replay" else ["-o", tmp_path / "output"]

    result = run_command(command, tmp_path / input_name, *output_options)

    assert (result.exit_status, result.error_code) == (1, "recording.ros_bag_unsupported")
