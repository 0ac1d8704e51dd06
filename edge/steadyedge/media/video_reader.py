"""Decodes any video file that FFmpeg supports, including truncated ones."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from steadyedge.geometry.limits import MAX_IMAGE_SIDE_PX, check_image_size
from steadyedge.media import metadata, mp4_boxes
from steadyedge.media.av_frames import frame_from_av, get_colour_tags, remove_unknown_side_data
from steadyedge.media.deinterlace import Deinterlacer
from steadyedge.media.recording import MAX_AUDIO_PRIMING_NS, Presentation
from steadyedge.media.timeline import Timeline, allows_discontinuities
from steadyedge.runtime.files import check_input_file
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Frame, TimestampArray

_VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".y4m", ".ts", ".mts", ".h264", ".mjpeg")
_AVFMT_NOTIMESTAMPS = 0x80
_AV_FIELD_PROGRESSIVE = 1
"""Greater values of FFmpeg's AVFieldOrder are interlaced."""
_MAX_REORDER_FRAME_COUNT = 17
_MAX_BACKWARD_STEP_PERIODS = 2
"""A timestamp that decreases by more frame periods than this is a discontinuity, not a duplicate."""
_MAX_DURATION_DEFICIT_PERIODS = 1.5
"""A stream that ends more frame periods than this before its declared duration is truncated."""
_MPEG_TS_PACKET_SIZES = (188, 192, 204)
# Cameras write metadata that is not UTF-8. PyAV 19 accepts it by default, and removed this option.
_METADATA_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


def open_container(path: Path) -> InputContainer:
    """Open a local file. Network protocols are disabled, because a playlist can reference URLs."""
    try:
        return _open_url(str(path.absolute()))
    except av.FFmpegError as error:
        if not mp4_boxes.is_truncated(path):
            raise InputError(
                f"{path}: not a readable video ({error.strerror}). Check that it is the correct file.",
                code="video.unreadable",
            ) from error
        # FFmpeg rejects the entire file if it is truncated within a fragment header.
        if end_offset := mp4_boxes.find_last_fragment_offset(path):
            with suppress(av.FFmpegError):
                return _open_url(f"subfile,,start,0,end,{end_offset},,:{path.absolute()}")
        raise InputError(
            f"{path}: the MP4 index (moov box) is missing or corrupt, as after an interrupted recording or "
            "copy. Copy the file again, or rebuild the index with a tool such as untrunc.",
            code="video.index_missing",
        ) from error


def _open_url(url: str) -> InputContainer:
    options = {"protocol_whitelist": "file,subfile", "max_pixels": str((MAX_IMAGE_SIDE_PX + 64) ** 2)}
    container: InputContainer = av.open(url, options=options, **_METADATA_OPTIONS)
    return container


def read_image(path: Path) -> av.VideoFrame:
    check_input_file(path)
    with open_container(path) as container:
        try:
            decoder = container.streams.video[0].codec_context
            if decoder is not None and decoder.name == "mjpeg":  # The decoder would conceal a truncation.
                decoder.options = {"err_detect": "explode"}
            return next(container.decode(video=0))
        except (av.FFmpegError, StopIteration, IndexError) as error:
            raise InputError(
                f"{path}: the image cannot be decoded. Copy the file again.", code="image.undecodable"
            ) from error


def is_gopro_telemetry(stream: av.stream.Stream) -> bool:
    return "GoPro MET" in stream.metadata.get("handler_name", "")


def find_videos(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in _VIDEO_SUFFIXES)


def find_single_video(directory: Path) -> Path:
    video_paths = find_videos(directory)
    if not video_paths:
        raise InputError(
            f"{directory}: contains no video and no EuRoC data set. Specify a video or a clip directory.",
            code="recording.no_video",
        )
    if len(video_paths) > 1:
        example_names = ", ".join(path.name for path in video_paths[:3])
        raise InputError(
            f"{directory}: contains {len(video_paths)} videos ({example_names}). Specify one of them.",
            code="recording.multiple_videos",
        )
    return video_paths[0]


@dataclass
class DemuxStatistics:
    """Counters for one pass through a video stream."""

    packet_count: int = 0
    decode_error_count: int = 0
    is_truncated: bool = False
    end_ticks: int = 0
    splice_count: int = 0
    has_retimed_packets: bool = False
    start_times_s: dict[int, Fraction] = field(default_factory=dict)
    removed_gaps_ns: list[tuple[int, int]] = field(default_factory=list)
    deinterlaced_count: int = 0


class VideoFile:
    """The `Footage` implementation for a file's first video stream."""

    def __init__(self, path: Path) -> None:
        check_input_file(path)
        self.path = path
        self.presentation_times_ns: TimestampArray | None = None
        """External timestamps, for a stream that has none of its own."""
        with open_container(path) as container:
            stream = self._find_video_stream(container)
            decoder = stream.codec_context
            if decoder.width:
                check_image_size(path, (decoder.width, decoder.height))
            self.has_timestamps = not int(container.format.flags) & _AVFMT_NOTIMESTAMPS
            """False for an elementary H.264 or MJPEG stream, whose frame rate FFmpeg estimates."""
            self.has_gopro_telemetry = any(map(is_gopro_telemetry, container.streams))
            average_rate_hz = stream.average_rate if self.has_timestamps else None
            rate_hz = _to_fraction(average_rate_hz or stream.guessed_rate) or Fraction(30)
            self._time_base = _to_fraction(stream.time_base) or 1 / rate_hz
            self._period_ns = max(1, round(10**9 / rate_hz))
            with closing(self._decode_packets(container, DemuxStatistics())) as av_frames:
                first_frame = next(av_frames, None)
            if first_frame is None:
                raise InputError(
                    f"{path}: contains no decodable frame. The file is corrupt or truncated; copy it again.",
                    code="video.no_frames",
                )
            first_frame = remove_unknown_side_data(first_frame)
            self.size = (first_frame.width, first_frame.height)
            check_image_size(path, self.size)
            self.start_ns = self._ns_from_ticks(first_frame.pts or 0)
            self.duration_ns = self._ns_from_ticks(stream.duration or 0) or (container.duration or 0) * 1000
            self.frame_count = stream.frames or round(self.duration_ns * rate_hz / 10**9)
            # FFmpeg derives a transport stream's start and duration from its first and last timestamps.
            statistics = self.scan_packets() if allows_discontinuities(container) else DemuxStatistics()
            if statistics.splice_count or statistics.has_retimed_packets:
                self.frame_count = statistics.packet_count
                self.duration_ns = self._ns_from_ticks(statistics.end_ticks) - self.start_ns
            origin_ns = _compute_origin_ns(container, self.start_ns, statistics.start_times_s)
            rotation_deg, is_mirrored = _parse_display_matrix(first_frame)
            self.presentation = Presentation(
                rate_hz=rate_hz,
                time_base=self._time_base,
                rotation_deg=rotation_deg,
                mirrored=is_mirrored,
                sample_aspect=_to_fraction(stream.sample_aspect_ratio),
                colour=get_colour_tags(first_frame)._replace(
                    primaries=decoder.color_primaries, transfer=decoder.color_trc
                ),
                hdr=metadata.read_hdr_metadata(first_frame),
                origin_ns=origin_ns,
                metadata=metadata.select_tags(container.metadata),
                video_metadata=metadata.select_stream_tags(stream),
                chapters=metadata.read_chapters(container, origin_ns),
                source_path=path,
                tracks=metadata.read_tracks(container, stream),
                unsupported_content=metadata.list_unsupported_side_data(first_frame),
                removed_gaps_ns=tuple(statistics.removed_gaps_ns),
            )

    def set_presentation_times(self, time_ns: TimestampArray) -> None:
        """Use `time_ns` as the frame timestamps of an elementary stream."""
        self.presentation_times_ns = time_ns - time_ns[0]
        self.frame_count = len(time_ns)
        self.presentation = self.presentation.with_frame_times(time_ns)
        self._period_ns = max(1, round(10**9 / self.presentation.rate_hz))
        self.duration_ns = self._period_ns * len(time_ns)

    def frames(self) -> Iterator[Frame]:
        statistics, frame_count = DemuxStatistics(), 0
        for frame in self._decode_frames(statistics):
            frame_count += 1
            yield frame
        if statistics.deinterlaced_count:
            emit_diagnostic(
                "video.deinterlaced",
                f"{self.path}: deinterlaced {statistics.deinterlaced_count} of {frame_count} frames.",
                path=str(self.path),
                frame_count=statistics.deinterlaced_count,
            )
        if statistics.splice_count:
            emit_diagnostic(
                "video.timestamps_repaired",
                f"{self.path}: its timestamps are discontinuous. The {statistics.splice_count + 1} segments "
                "are joined end to end.",
                path=str(self.path),
                splice_count=statistics.splice_count,
            )
        if statistics.is_truncated:
            condition = "is truncated" if self.duration_ns else "declares no duration, and may be truncated"
            emit_diagnostic(
                "video.truncated",
                f"{self.path}: the recording {condition} after {frame_count} frames.",
                path=str(self.path),
                frame_count=frame_count,
            )
        elif statistics.decode_error_count:
            emit_diagnostic(
                "video.corrupt_frames",
                f"{self.path}: skipped {statistics.decode_error_count} corrupt frames.",
                path=str(self.path),
                decode_error_count=statistics.decode_error_count,
            )

    def scan_packets(self) -> DemuxStatistics:
        """Count the frames without decoding them."""
        statistics = DemuxStatistics()
        with open_container(self.path) as container:
            for _ in self._demux_packets(container, statistics):
                pass
        return statistics

    def read_frame_times_ns(self, stop_ns: float) -> TimestampArray:
        """Return frame times up to `stop_ns`. Decodes only if packet timestamps are missing or invalid."""
        max_reorder_ns = _MAX_REORDER_FRAME_COUNT * self._period_ns
        packet_times_ns = []
        with open_container(self.path) as container:
            for packet in self._demux_packets(container, DemuxStatistics()):
                if packet.is_discard:
                    continue
                packet_time_ns = self.start_ns if packet.pts is None else self._ns_from_ticks(packet.pts)
                packet_times_ns.append(packet_time_ns)
                if packet_time_ns > stop_ns + max_reorder_ns:
                    break
        time_ns = np.unique(packet_times_ns)
        has_discontinuity = np.any(np.diff(packet_times_ns) < -max_reorder_ns)
        has_duplicates = len(time_ns) < len(packet_times_ns)
        if not self.has_timestamps or has_discontinuity or has_duplicates or self.start_ns not in time_ns:
            frames = takewhile(lambda frame: frame.time_ns <= stop_ns, self._decode_frames(DemuxStatistics()))
            return np.fromiter((frame.time_ns for frame in frames), np.int64)
        return time_ns[(time_ns >= self.start_ns) & (time_ns <= stop_ns)]

    def _ns_from_ticks(self, tick_count: int) -> int:
        return round(tick_count * self._time_base * 10**9)

    def _compute_time_ns(self, av_frame: av.VideoFrame, index: int, previous_frame: Frame | None) -> int:
        """Return the frame's declared timestamp, corrected so that timestamps increase strictly."""
        if (external_times_ns := self.presentation_times_ns) is not None:
            declared_ns = int(external_times_ns[index]) if index < len(external_times_ns) else None
        else:
            declared_ns = None if av_frame.pts is None else self._ns_from_ticks(av_frame.pts)
        if previous_frame is None:
            return declared_ns or 0
        previous_ns = previous_frame.time_ns
        if declared_ns is None or declared_ns < previous_ns - _MAX_BACKWARD_STEP_PERIODS * self._period_ns:
            return previous_ns + self._period_ns
        # Advance a duplicate by only 1/16 period, so that later frames retain their declared timestamps.
        return declared_ns if declared_ns > previous_ns else previous_ns + self._period_ns // 16 + 1

    def _find_video_stream(self, container: InputContainer) -> av.VideoStream:
        for stream in container.streams.video:
            # FFmpeg also exposes cover art and plain text files as video streams.
            if not stream.disposition & Disposition.attached_pic and container.format.name != "tty":
                if stream.codec_context is None:
                    raise InputError(
                        f"{self.path}: no decoder supports its video codec. Convert it to H.264.",
                        code="video.unsupported_codec",
                    )
                return stream
        raise InputError(
            f"{self.path}: contains no video stream. Check that it is the correct file.",
            code="video.no_stream",
        )

    def _decode_frames(self, statistics: DemuxStatistics) -> Iterator[Frame]:
        frame = None
        with open_container(self.path) as container:
            decoder = self._find_video_stream(container).codec_context
            # PyAV 17 does not expose the container's field order, so only the per-frame flags apply there.
            field_order = getattr(decoder, "field_order", 0)
            deinterlacer = Deinterlacer(is_flagged=field_order > _AV_FIELD_PROGRESSIVE)
            av_frames = deinterlacer.process_frames(self._decode_packets(container, statistics))
            try:
                for index, av_frame in enumerate(av_frames):
                    frame = frame_from_av(av_frame, self._compute_time_ns(av_frame, index, frame), frame)
                    yield frame
            except av.FFmpegError as error:
                raise InputError(
                    f"{self.path}: cannot convert pixel format {decoder.pix_fmt} "
                    f"({error.strerror}). Convert the video to yuv420p.",
                    code="video.unsupported_pixel_format",
                ) from error
        statistics.deinterlaced_count = deinterlacer.deinterlaced_count

    def _decode_packets(
        self, container: InputContainer, statistics: DemuxStatistics
    ) -> Generator[av.VideoFrame, None, None]:
        stream = self._find_video_stream(container)
        # AVI has no presentation timestamps, and FFmpeg's estimates step back at each H.264 B-frame.
        uses_decode_times = container.format.name == "avi" and stream.codec_context.name in ("h264", "hevc")
        decode_times: deque[int | None] = deque(maxlen=_MAX_REORDER_FRAME_COUNT if uses_decode_times else 0)
        for packet in chain(self._demux_packets(container, statistics), [None]):
            try:
                av_frames = stream.codec_context.decode(packet)
            except av.FFmpegError:
                statistics.decode_error_count += 1
                continue
            if packet is not None:
                decode_times.append(packet.dts)
            for av_frame in av_frames:
                if decode_times:
                    av_frame.pts = decode_times.popleft()
                yield av_frame

    def _demux_packets(
        self, container: InputContainer, statistics: DemuxStatistics
    ) -> Iterator["av.Packet[Any]"]:
        stream = self._find_video_stream(container)
        timeline, last_packet = Timeline(container), None
        for packet in timeline.iter_packets():
            if packet.stream_index == stream.index:
                statistics.packet_count += not packet.is_discard
                end_ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                statistics.end_ticks = (
                    end_ticks if last_packet is None else max(statistics.end_ticks, end_ticks)
                )
                last_packet = packet
                yield packet
        statistics.splice_count, statistics.removed_gaps_ns = timeline.splice_count, timeline.removed_gaps_ns
        statistics.has_retimed_packets = timeline.has_retimed_packets
        statistics.start_times_s = timeline.start_times_s
        # Without a stream duration the container's is used, which includes audio that outlasts the video.
        end_s = self._ns_from_ticks(statistics.end_ticks) / 1e9
        if not stream.duration:
            end_s = max(end_s, timeline.declared_end_s)
        if (
            timeline.is_truncated
            or last_packet is None
            or self._has_partial_packet(container, last_packet)
            or (
                not (timeline.splice_count or timeline.has_retimed_packets)
                and self._is_shorter_than_declared(container, stream, statistics.packet_count, end_s)
            )
        ):
            statistics.is_truncated = True

    def _has_partial_packet(self, container: InputContainer, last_packet: "av.Packet[Any]") -> bool:
        file_size = self.path.stat().st_size
        if container.format.name == "yuv4mpegpipe":
            return file_size - (last_packet.pos or 0) - last_packet.size > len("FRAME\n")
        if container.format.name == "mpegts":
            return all(file_size % packet_size for packet_size in _MPEG_TS_PACKET_SIZES)
        return last_packet.is_corrupt or mp4_boxes.is_truncated(self.path)

    def _is_shorter_than_declared(
        self, container: InputContainer, stream: av.VideoStream, packet_count: int, end_s: float
    ) -> bool:
        if stream.duration:
            declared_end_s = self._ns_from_ticks((stream.start_time or 0) + stream.duration) / 1e9
        elif container.duration:
            declared_end_s = container.duration / 1e6
        else:  # A Matroska muxer writes the duration when it finalizes the file.
            return "matroska" in container.format.name
        has_all_frames = 0 < stream.frames <= packet_count
        min_end_s = declared_end_s - _MAX_DURATION_DEFICIT_PERIODS * self._period_ns / 1e9
        return self.has_timestamps and not has_all_frames and end_s < min_end_s


def _compute_origin_ns(
    container: InputContainer, video_start_ns: int, start_times_s: dict[int, Fraction]
) -> int:
    """Return the earliest start of the video and the audio. `start_times_s` overrides the declared starts."""
    audio_starts_ns = [
        round(start_times_s.get(stream.index, stream.start_time * time_base) * 10**9)
        for stream in container.streams.audio
        if stream.start_time is not None and (time_base := _to_fraction(stream.time_base))
    ]
    start_ns = min([video_start_ns, *audio_starts_ns])
    return 0 if -MAX_AUDIO_PRIMING_NS <= start_ns < 0 <= video_start_ns else start_ns


def _to_fraction(rational: Any) -> Fraction | None:
    """Convert `rational`, whose type depends on the PyAV version. Return None if it is unset or zero."""
    return Fraction(rational.numerator, rational.denominator) if rational else None


def _parse_display_matrix(av_frame: av.VideoFrame) -> tuple[int, bool]:
    """Return the anticlockwise rotation in degrees, and whether a horizontal flip follows it."""
    matrix = av_frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 0, False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    is_mirrored = a * d < b * c
    return round(-math.degrees(math.atan2(b, -a if is_mirrored else a))) % 360, is_mirrored
