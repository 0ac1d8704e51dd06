"""The data types that every recording reader returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Protocol

from steadyedge.rig.schema import Rig
from steadyedge_bridge.diagnostics import Diagnostic, DiagnosticCollector
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples, TimestampArray

CHROMATICITY_SCALE, LUMINANCE_SCALE = 50_000, 10_000
MAX_AUDIO_PRIMING_NS = 50_000_000
"""The maximum interval by which an audio codec's priming samples may precede time zero."""


class ColourTags(NamedTuple):
    """Colour metadata as FFmpeg enum values, which follow ITU-T H.273. The defaults mean unspecified."""

    matrix: int = 2
    range: int = 0
    primaries: int = 2
    transfer: int = 2


class HdrMetadata(NamedTuple):
    """Static HDR metadata, in the order and units of the H.264 SEI messages."""

    mastering_display: tuple[int, ...] | None
    """x and y of green, blue, red and white in 1/50,000; maximum and minimum luminance in 0.0001 cd/m²."""
    content_light_level: tuple[int, ...] | None
    """MaxCLL and MaxFALL in cd/m²."""


class Chapter(NamedTuple):
    """Times are relative to `Presentation.origin_ns`."""

    start_ns: int
    end_ns: int
    metadata: Mapping[str, str]


class Track(NamedTuple):
    """A stream of the source file. `kind` is FFmpeg's media type, such as "audio" or "data"."""

    stream_index: int
    kind: str
    description: str

    @property
    def name(self) -> str:
        return f"{self.kind} track {self.stream_index} ({self.description})"


@dataclass(frozen=True)
class Presentation:
    """Playback metadata of a video, which its stabilized output inherits."""

    rate_hz: Fraction = Fraction(30)
    """Average frame rate."""
    time_base: Fraction = Fraction(1, 90_000)
    rotation_deg: int = 0
    """Anticlockwise display rotation, applied before the horizontal flip that `mirrored` selects."""
    mirrored: bool = False
    sample_aspect: Fraction | None = None
    colour: ColourTags | None = None
    """The output's colour tags. If None, they are derived from `Frame.colour`."""
    hdr: HdrMetadata | None = None
    origin_ns: int | None = None
    """The presentation timestamp that is 0 in the output. None selects the first frame's."""
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The container's tags, such as `title` and `creation_time`."""
    video_metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The video stream's tags, such as `language`."""
    chapters: tuple[Chapter, ...] = field(default=(), hash=False)
    source_path: Path | None = None
    tracks: tuple[Track, ...] = ()
    """The streams of `source_path` besides the video, to copy to the output."""
    unsupported_content: tuple[str, ...] = ()
    """The names of the video's side data that no output stores, such as dynamic HDR metadata."""
    removed_gaps_ns: tuple[tuple[int, int], ...] = ()
    """The presentation timestamp and the duration of each forward jump that the reader removed."""

    def with_frame_times(self, time_ns: TimestampArray) -> "Presentation":
        """Return a copy with the mean frame rate of `time_ns`, for a source that has no timestamps."""
        period_ns = max(1, int(time_ns[-1] - time_ns[0]) // max(len(time_ns) - 1, 1))
        rate_hz = Fraction(10**9, period_ns).limit_denominator(1001) if len(time_ns) > 1 else self.rate_hz
        return replace(self, rate_hz=rate_hz, time_base=Fraction(1, 90_000), origin_ns=0)

    @property
    def quarter_rotation_count(self) -> int:
        return round(self.rotation_deg / 90) % 4


class Footage(Protocol):
    """A video source: frames whose `time_ns` is the presentation timestamp."""

    path: Path
    size: tuple[int, int]
    frame_count: int
    """The number of frames, which may be an estimate, or 0 if unknown."""
    start_ns: int
    duration_ns: int
    presentation: Presentation

    def frames(self) -> Iterator[Frame]:
        """Decode from the first frame, with strictly increasing timestamps.

        Diagnostics for truncation or corruption are emitted at the end of the stream.
        """


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """The exposure start of each frame's first row, as logged in the file at `path`."""

    path: Path
    time_ns: TimestampArray
    exposure_ns: TimestampArray | None = None
    readout_ns: TimestampArray | None = None

    def apply_timing(self, frame: Frame, index: int) -> Frame:
        """Return `frame` with the timing of row `index`. Past the last row, extrapolate at the mean rate."""
        last_index = len(self.time_ns) - 1
        row_index = min(index, last_index)
        period_ns = (int(self.time_ns[-1]) - int(self.time_ns[0])) // max(last_index, 1)
        return replace(
            frame,
            time_ns=int(self.time_ns[row_index]) + (index - row_index) * period_ns,
            exposure_ns=0 if self.exposure_ns is None else int(self.exposure_ns[row_index]),
            readout_ns=None if self.readout_ns is None else int(self.readout_ns[row_index]) or None,
        )


@dataclass(frozen=True)
class SensorLogPaths:
    """The sensor logs that the user specified."""

    gyro: Path | None = None
    frames: Path | None = None
    ois: Path | None = None


@dataclass(eq=False)
class Recording:
    """A video source with its sensor logs and known calibration."""

    footage: Footage
    gyro: GyroSamples | None = None
    gyro_path: Path | None = None
    """The table that `gyro` was read from. None if the samples are embedded in the recording."""
    ois: OisSamples | None = None
    ois_path: Path | None = None
    frame_times: FrameTimes | None = None
    """The capture timestamps, or None if only presentation timestamps are available."""
    rig: Rig = field(default_factory=Rig)
    """The lens and calibration. Unknown values are None."""
    input_paths: list[Path] = field(default_factory=list)
    """The files that were read besides `footage.path`. No output may overwrite them."""
    collector: DiagnosticCollector = field(default_factory=DiagnosticCollector)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Diagnostics from opening and decoding. Reading the frames to the end may add more."""
        return self.collector.diagnostics

    @property
    def notices(self) -> list[str]:
        """The text of each of `diagnostics`."""
        return self.collector.notices

    @property
    def size(self) -> tuple[int, int]:
        return self.footage.size

    @property
    def frame_count(self) -> int | None:
        """The estimated number of frames, for progress bars, or None if unknown."""
        return self.footage.frame_count or None

    def frames(self) -> Iterator[Frame]:
        """Decode from the first frame, with capture timestamps. The planes must not be modified."""
        return (frame for frame, _ in self.shown_frames())

    def shown_frames(self) -> Iterator[tuple[Frame, int]]:
        """Yield each of `frames()` with its presentation timestamp in nanoseconds."""
        for index, frame in enumerate(self.collector.capture_iteration(self.footage.frames())):
            yield self._apply_capture_time(frame.as_owned(), index), frame.time_ns

    def _apply_capture_time(self, frame: Frame, index: int) -> Frame:
        if self.frame_times:
            return self.frame_times.apply_timing(frame, index)
        # The gyro clock continues to advance during a gap in the video.
        gaps_ns = self.footage.presentation.removed_gaps_ns if self.gyro is not None else ()
        removed_ns = sum(duration_ns for time_ns, duration_ns in gaps_ns if time_ns <= frame.time_ns)
        return replace(frame, time_ns=frame.time_ns + removed_ns) if removed_ns else frame
