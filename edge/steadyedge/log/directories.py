"""The layout of logs on disk: numbered directories of numbered segment files."""

import re
from collections.abc import Iterable
from pathlib import Path

from steadyedge.runtime.files import iter_numbered_paths, reserve_numbered_path, sync_directory
from steadyedge_bridge.errors import InputError, OutputError

BAG_METADATA_NAME = "metadata.yaml"
_DIRECTORY_NAME_PATTERN = re.compile(r"log-(\d+)")


def format_segment_name(segment_index: int) -> str:
    return f"segment-{segment_index:05}.mcap"


def list_segments(log_path: Path) -> list[Path]:
    if not log_path.is_dir():
        return [log_path] if log_path.suffix.lower() == ".mcap" else []
    return _sort_by_number(path for path in log_path.iterdir() if path.match("segment-*.mcap"))


def find_logs(path: Path) -> list[Path]:
    """Return `[path]` if it is a log, and otherwise the logs directly inside it, if any."""
    if list_segments(path) or _is_empty_log_directory(path):
        return [path]
    return _sort_by_number(child for child in path.glob("log-*") if child.is_dir() and list_segments(child))


def find_single_log(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such log. Check the path.", code="log.not_found")
    log_paths = find_logs(path)
    if not log_paths:
        raise InputError(
            f"{path}: not a field log. Specify a directory such as log-0001, or an .mcap file.",
            code="log.not_a_log",
        )
    if len(log_paths) > 1:
        raise InputError(
            f"{path}: contains {len(log_paths)} logs. Specify one, such as {log_paths[-1]}.",
            code="log.ambiguous_path",
        )
    return log_paths[0]


def create_log_directory(parent_directory: Path) -> Path:
    """Create the next `log-NNNN` in `parent_directory`. Concurrent processes get distinct numbers."""
    try:
        parent_directory.mkdir(parents=True, exist_ok=True)
        candidates = iter_numbered_paths(parent_directory, "log", "", _DIRECTORY_NAME_PATTERN)
        directory, _ = reserve_numbered_path(candidates, Path.mkdir)
        sync_directory(parent_directory)
    except OSError as error:
        raise OutputError(
            f"{parent_directory}: cannot create a log: {error.strerror}. Choose another directory.",
            code="log.create_failed",
        ) from error
    return directory


def _is_empty_log_directory(path: Path) -> bool:
    if not (path.is_dir() and _DIRECTORY_NAME_PATTERN.fullmatch(path.name)):
        return False
    return all(child.name == BAG_METADATA_NAME for child in path.iterdir())


def _sort_by_number(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (len(path.name), path.name))
