"""Writes a stream of frames to a video file, atomically."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import av

from steadyedge.media.recording import Presentation
from steadyedge.media.y4m import Y4mWriter
from steadyedge.outputs.h264_file import H264FileWriter
from steadyedge.runtime.files import WriteError, atomic_output_path
from steadyedge_bridge.diagnostics import DiagnosticCollector
from steadyedge_bridge.errors import OutputError
from steadyedge_bridge.records import Frame

_WRITERS: dict[str, type[H264FileWriter | Y4mWriter]] = {
    ".mp4": H264FileWriter,
    ".mov": H264FileWriter,
    ".mkv": H264FileWriter,
    ".y4m": Y4mWriter,
}


def check_video_suffix(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise OutputError(
            f"{path}: unsupported video format. Use one of the suffixes {', '.join(_WRITERS)}.",
            code="output.unsupported_format",
        )


def write_video(
    path: Path, frames: Iterable[tuple[Frame, int]], presentation: Presentation | None = None
) -> list[str]:
    """Write `(frame, presentation_time_ns)` pairs. All frames must have the same size.

    Return the text of the diagnostics that the writer emitted, without those of the producer of `frames`.
    """
    check_video_suffix(path)
    collector = DiagnosticCollector()
    with atomic_output_path(path) as temporary_path:
        with collector.capture(), translate_write_errors(path):
            writer = _WRITERS[path.suffix.lower()](temporary_path, presentation or Presentation(), str(path))
        with closing(writer):
            is_empty = True
            for frame, presentation_time_ns in frames:
                with collector.capture(), translate_write_errors(path):
                    writer.write_frame(frame, presentation_time_ns)
                is_empty = False
            if is_empty:
                raise OutputError(f"{path}: there are no frames to write.", code="output.no_frames")
            with collector.capture(), translate_write_errors(path):
                writer.finish()
    return collector.notices


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OS or FFmpeg error to an `OutputError` that names `path`."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        raise WriteError.from_cause(path, error.errno, str(error.strerror)) from error
