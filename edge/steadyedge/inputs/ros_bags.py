"""Recognizes ROS bags, which are not supported, so that they are not reported as damaged logs or videos."""

from pathlib import Path

from steadyedge.log.directories import find_logs
from steadyedge_bridge.errors import InputError

_BAG_SUFFIXES = (".bag", ".db3", ".mcap")


def reject_ros_bag(path: Path) -> None:
    """Raise InputError if `path` is a bag's directory or one of its files. A field log is not a bag."""
    if path.is_dir():
        is_bag = (path / "metadata.yaml").is_file() and not find_logs(path)
        is_bag = is_bag and any(set(child.suffixes) & set(_BAG_SUFFIXES) for child in path.iterdir())
    elif path.suffix.lower() == ".mcap":
        is_bag = path.is_file() and _is_foreign_mcap(path)
    else:
        is_bag = path.is_file() and path.suffix.lower() in _BAG_SUFFIXES
    if is_bag:
        raise InputError(
            f"{path}: is a ROS bag or another program's MCAP file, which is not supported. Export its images "
            "as a video and its IMU topic as CSV, and pass those to `stabilize`, with --gyro and --frames.",
            code="recording.ros_bag_unsupported",
        )


def _is_foreign_mcap(path: Path) -> bool:
    """Return whether `path` is another program's MCAP file.

    A field log that another library rewrote, as `mcap recover` does, is not foreign.
    """
    import struct

    from mcap.exceptions import McapError
    from mcap.records import Header
    from mcap.stream_reader import StreamReader

    from steadyedge.log.reader import Log

    try:
        with path.open("rb") as file:
            header = next(StreamReader(file, record_size_limit=1 << 16).records)
    except (McapError, struct.error, ValueError):
        return False
    if not isinstance(header, Header) or header.library.startswith("steadyedge"):
        return False
    try:
        return Log(path).header is None
    except InputError:
        return True
