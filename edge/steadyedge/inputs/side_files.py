"""Tolerates invalid files that were found beside a video instead of specified by the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import SteadyEdgeError


@contextmanager
def ignore_side_file_errors(path: Path, *, is_required: bool = False) -> Iterator[None]:
    """Unless `is_required`, report an error in the block, which reads `path`, as a warning and continue."""
    try:
        yield
    except SteadyEdgeError as error:
        if is_required:
            raise
        emit_diagnostic(
            "side_file.ignored",
            f"Ignoring {path.name}, which was found beside the video. {error}",
            path=str(path),
            error_code=error.code,
        )
