"""Writes Y4M directly from a frame's planes. FFmpeg's muxer would copy each plane twice."""

import os
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import numpy as np

from steadyedge.media.av_frames import get_conventional_matrix
from steadyedge.media.metadata import list_content, report_omitted_content
from steadyedge.media.orientation import apply_orientation, get_oriented_sample_aspect
from steadyedge.media.recording import Presentation
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import Frame

_MIN_RATE_HZ, _MAX_RATE_HZ = Fraction(1, 1000), Fraction(9000)
_MAX_RATE_DENOMINATOR = 1001
_RATE_FIELD_WIDTH = 12
_MAX_TIMING_ERROR_PERIODS = 0.5
_FRAMES_PER_CACHE_EVICTION = 4


class Y4mWriter:
    """Y4M has a constant frame rate, no audio and no rotation tag. Diagnostics refer to `display_name`."""

    def __init__(self, path: Path, presentation: Presentation, display_name: str) -> None:
        self._presentation = presentation
        self._file = path.open("wb")
        self._first_frame: Frame | None = None
        self._frame_count = self._first_time_ns = self._last_time_ns = 0
        self._display_name, content = display_name, list_content(presentation)
        if content.pop("audio"):
            emit_diagnostic(
                "audio.not_supported", f"{display_name}: Y4M cannot store audio. Write MP4 or MKV to keep it."
            )
        self._omitted_names = list(chain.from_iterable(content.values()))

    def write_frame(self, frame: Frame, presentation_time_ns: int) -> None:
        frame = apply_orientation(frame, self._presentation)
        if self._first_frame is None:
            self._first_frame, self._first_time_ns = frame, presentation_time_ns
            self._write_header(self._presentation.rate_hz)
            if frame.colour.matrix != get_conventional_matrix(frame.size):
                self._omitted_names.append(f"the colour matrix tag ({frame.colour.matrix})")
            report_omitted_content(self._display_name, self._omitted_names)
        self._file.writelines(encode_y4m_frame(frame))
        self._frame_count += 1
        self._last_time_ns = presentation_time_ns
        if self._frame_count % _FRAMES_PER_CACHE_EVICTION == 0 and hasattr(os, "posix_fadvise"):
            # Start write-back and free the cached pages for reuse. Raw video would otherwise fill memory with
            # page cache, and allocating new pages costs several times more than the copy.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self) -> None:
        """Close the file.

        If the nominal rate gives the last frame a timing error above `_MAX_TIMING_ERROR_PERIODS`, first
        rewrite the header with the mean frame rate.
        """
        duration_s = Fraction(self._last_time_ns - self._first_time_ns, 10**9)
        period_count = self._frame_count - 1
        timing_error_periods = abs(duration_s * self._presentation.rate_hz - period_count)
        if duration_s > 0 and timing_error_periods > _MAX_TIMING_ERROR_PERIODS:
            self._file.seek(0)
            self._write_header(period_count / duration_s)
        self._file.close()

    def close(self) -> None:
        with suppress(OSError):  # Do not mask the error that aborted the write.
            self._file.close()

    def _write_header(self, rate_hz: Fraction) -> None:
        assert self._first_frame is not None
        sample_aspect = get_oriented_sample_aspect(self._presentation)
        self._file.write(encode_y4m_header(self._first_frame, rate_hz, sample_aspect))


def encode_y4m_header(frame: Frame, rate_hz: Fraction, sample_aspect: Fraction | None = None) -> bytes:
    """Return the stream header. It is padded so that its length does not depend on `rate_hz`."""
    rate_hz = min(max(rate_hz, _MIN_RATE_HZ), _MAX_RATE_HZ).limit_denominator(_MAX_RATE_DENOMINATOR)
    rate_field = f"{rate_hz.numerator}:{rate_hz.denominator}"
    fields = [
        "YUV4MPEG2 W{} H{}".format(*frame.size),
        f"F{rate_field} Ip",
        f"A{sample_aspect.numerator}:{sample_aspect.denominator}" if sample_aspect else "A0:0",
        "C420mpeg2" if frame.y.dtype == np.uint8 else "C420p10",
        *(["XCOLORRANGE=FULL"] if frame.colour.full_range else []),
    ]
    return f"{' '.join(fields)}{' ' * (_RATE_FIELD_WIDTH - len(rate_field))}\n".encode()


def encode_y4m_frame(frame: Frame) -> list[bytes | memoryview]:
    """Return the frame marker and the planes as byte buffers. Contiguous planes are not copied."""
    return [
        b"FRAME\n",
        *(np.ascontiguousarray(plane).data.cast("B") for plane in (frame.y, frame.u, frame.v)),
    ]
