"""Copies a file's audio, subtitles and attachments to an output container, interleaved with the video."""

from collections import Counter, defaultdict
from contextlib import suppress
from fractions import Fraction
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer
from av.subtitles.stream import SubtitleStream

from steadyedge.media.metadata import report_omitted_content, select_stream_tags, set_stream_tags
from steadyedge.media.recording import MAX_AUDIO_PRIMING_NS, Presentation
from steadyedge.media.timeline import Timeline, allows_discontinuities, shift_packet
from steadyedge.media.video_reader import open_container
from steadyedge_bridge.diagnostics import emit_diagnostic

_AAC_SAMPLE_RATE_HZ = 48_000
_MIN_GAP_SAMPLE_COUNT = 240
_ADTS_SYNC_WORD = 0xFFF
_ADTS_FORMAT_MASK = 0xFDC0
"""The profile, sample rate and channel configuration in the first 4 bytes of an ADTS header."""
_SUBTITLE_TIME_BASE = Fraction(1, 1000)
_MP4_SUBTITLE_CODECS = ("mov_text",)
_MATROSKA_SUBTITLE_CODECS = ("ass", "subrip", "webvtt", "dvb_subtitle", "dvd_subtitle", "hdmv_pgs_subtitle")


class TrackCopier:
    """Copies `presentation.tracks`, and names those that `output` cannot store in a diagnostic.

    Create it before the header of `output` is written. Times are relative to `presentation.origin_ns`.
    """

    def __init__(self, presentation: Presentation, output: OutputContainer, display_name: str) -> None:
        assert presentation.source_path is not None
        self._source, self._display_name = open_container(presentation.source_path), display_name
        self._origin_s = Fraction(presentation.origin_ns or 0, 10**9)
        self._corrupt_packet_counts: Counter[str] = Counter()
        self._writers: dict[int, _TrackWriter] = {}
        """The track writers, keyed by source stream index."""
        omitted_names = []
        variable_indices = _find_variable_aac_tracks(presentation.source_path)
        for track in presentation.tracks:
            source_stream = self._source.streams[track.stream_index]
            if track.kind == "audio" and not getattr(source_stream.codec_context, "sample_rate", 0):
                emit_diagnostic(
                    "audio.track_unreadable",
                    f"{display_name}: audio track {track.stream_index} cannot be read, and is omitted.",
                    track_index=track.stream_index,
                )
                continue
            must_transcode = track.kind == "audio" and (
                track.stream_index in variable_indices
                or not _can_copy_audio(presentation.source_path, track.stream_index, output.format.name)
            )
            if writer := _create_writer(source_stream, output, display_name, must_transcode):
                set_stream_tags(writer.stream, select_stream_tags(source_stream))
                writer.stream.disposition = source_stream.disposition
                self._writers[track.stream_index] = writer
            else:
                omitted_names.append(track.name)
        report_omitted_content(display_name, omitted_names)
        self._packets = Timeline(self._source).iter_packets() if self._writers else iter(())
        self._position_s = -float("inf")

    def copy_until(self, time_s: float) -> None:
        """Copy the packets that precede the source's first packet of any stream at or after `time_s`."""
        while self._position_s < time_s and (packet := next(self._packets, None)) is not None:
            shift_packet(packet, -self._origin_s)
            if packet.dts is not None:
                self._position_s = packet.dts * float(packet.time_base)
            if writer := self._writers.get(packet.stream_index):
                try:
                    writer.write_packet(packet)
                except av.InvalidDataError:
                    self._corrupt_packet_counts[writer.stream.type] += 1

    def finish(self) -> None:
        self.copy_until(float("inf"))
        for writer in self._writers.values():
            writer.flush()
        for kind, packet_count in self._corrupt_packet_counts.items():
            emit_diagnostic(
                "audio.packets_corrupt" if kind == "audio" else "subtitle.packets_corrupt",
                f"{self._display_name}: {packet_count} corrupt {kind} packets were skipped.",
                packet_count=packet_count,
            )

    def close(self) -> None:
        self._source.close()


class _TrackWriter:
    """Remuxes one track without decoding it."""

    def __init__(self, output: OutputContainer, stream: av.stream.Stream) -> None:
        self.stream, self._output = stream, output
        self._last_pts: int | None = None

    def write_packet(self, packet: "av.Packet[Any]") -> None:
        if self._repair_timestamp(packet):
            packet.stream = self.stream
            self._output.mux(packet)

    def flush(self) -> None:
        """Do nothing: a remuxed track has no delayed packets."""

    def _repair_timestamp(self, packet: "av.Packet[Any]") -> bool:
        """Make the timestamps increase, as muxers require. Return False for a packet that is never played."""
        pts = packet.pts if packet.dts is None else packet.dts
        if pts is None:
            pts = 0 if self._last_pts is None else self._last_pts + (packet.duration or 1)
        if self.stream.type == "subtitle":
            pts = max(pts, 0)
        # A trimmed MP4 excludes earlier audio through an edit list, which Matroska does not support.
        elif _is_matroska(self._output) and pts * float(packet.time_base) * 1e9 < -MAX_AUDIO_PRIMING_NS:
            return False
        if self._last_pts is not None and pts <= self._last_pts:
            if packet.is_discard:
                return False
            pts = self._last_pts + 1
        # Without a duration, the last packet would fall outside an MP4's edit list.
        if self.stream.type == "audio" and not packet.duration and self._last_pts is not None:
            packet.duration = pts - self._last_pts
        packet.pts = packet.dts = self._last_pts = pts
        return True


class _AudioTranscoder(_TrackWriter):
    """Encodes a track as AAC. Its sample rate and channel layout may change."""

    stream: av.AudioStream
    _input_format: tuple[str, str, int] | None = None
    _resampler: av.AudioResampler | None = None
    _next_pts: int | None = None

    def write_packet(self, packet: "av.Packet[Any]") -> None:
        if not self._repair_timestamp(packet):
            return
        # Timestamps come from the sample count, except across a gap. A packet with no file position has an
        # estimated timestamp.
        pts = round((packet.pts or 0) * float(packet.time_base) * _AAC_SAMPLE_RATE_HZ)
        if self._next_pts is None or (
            packet.pos is not None and pts > self._next_pts + _MIN_GAP_SAMPLE_COUNT
        ):
            self._next_pts = pts
        for audio_frame in packet.decode():
            input_format = audio_frame.format.name, audio_frame.layout.name, audio_frame.sample_rate
            if input_format != self._input_format:
                self._encode_frame(None)
                encoder = self.stream.codec_context
                self._resampler = av.AudioResampler(encoder.format, encoder.layout, _AAC_SAMPLE_RATE_HZ)
                self._input_format = input_format
            self._encode_frame(audio_frame)

    def flush(self) -> None:
        self._encode_frame(None)
        self._output.mux(self.stream.encode(None))

    def _encode_frame(self, audio_frame: av.AudioFrame | None) -> None:
        """Resample, encode and mux `audio_frame`. None drains the resampler."""
        for resampled in self._resampler.resample(audio_frame) if self._resampler else ():
            resampled.pts, resampled.time_base = self._next_pts, Fraction(1, _AAC_SAMPLE_RATE_HZ)
            self._next_pts = (self._next_pts or 0) + resampled.samples
            self._output.mux(self.stream.encode(resampled))


class _SubtitleTranscoder(_TrackWriter):
    """Converts text subtitles to the container's own text format."""

    stream: SubtitleStream

    def write_packet(self, packet: "av.Packet[Any]") -> None:
        assert isinstance(packet.stream, SubtitleStream)
        if subtitles := packet.stream.codec_context.decode2(packet):
            converted = self.stream.codec_context.encode_subtitle(subtitles)
            converted.pts, converted.dts = packet.pts, packet.dts
            converted.duration, converted.time_base = packet.duration, packet.time_base
            super().write_packet(converted)


def _find_variable_aac_tracks(path: Path) -> set[int]:
    """Return the indices of the ADTS streams whose format changes. MP4 and Matroska store only one format."""
    formats_by_stream: dict[int, set[int]] = defaultdict(set)
    with open_container(path) as container:
        aac_indices = {
            stream.index
            for stream in container.streams.audio
            if stream.codec_context and stream.codec_context.name == "aac"
        }
        for packet in (
            Timeline(container).iter_packets() if aac_indices and allows_discontinuities(container) else ()
        ):
            if packet.stream_index in aac_indices:
                header = int.from_bytes(bytes(packet)[:4], "big")
                if header >> 20 == _ADTS_SYNC_WORD:
                    formats_by_stream[packet.stream_index].add(header & _ADTS_FORMAT_MASK)
    return {index for index, track_formats in formats_by_stream.items() if len(track_formats) > 1}


def _can_copy_audio(path: Path, stream_index: int, format_name: str) -> bool:
    """Remux a packet in memory, because a muxer may list a codec and reject it in its header or trailer.

    MOV does so for Opus and FLAC, and MP4 for PCM without a channel layout.
    """
    try:
        with open_container(path) as source, av.open(BytesIO(), "w", format=format_name) as output:
            source_stream = source.streams[stream_index]
            writer = _TrackWriter(output, output.add_stream_from_template(source_stream))
            packets = (p for p in Timeline(source).iter_packets() if p.stream_index == stream_index)
            for packet in islice(packets, 1):
                packet.pts = packet.dts = 0
                with suppress(av.InvalidDataError):  # The copy skips corrupt packets.
                    writer.write_packet(packet)
    except (ValueError, av.FFmpegError):
        return False
    return True


def _create_writer(
    source: av.stream.Stream, output: OutputContainer, display_name: str, must_transcode: bool
) -> _TrackWriter | None:
    """Add a stream for `source` to `output`. Return None if the container cannot store it in any codec."""
    if source.type == "attachment" and _is_matroska(output):
        return _TrackWriter(output, output.add_stream_from_template(source))
    if isinstance(source, av.AudioStream):
        if not must_transcode:
            return _TrackWriter(output, _add_audio_copy(source, output))
        codec, layout = source.codec_context.name, f"{source.codec_context.layout.nb_channels}c"
        emit_diagnostic(
            "audio.transcoded", f"{display_name}: the {codec} audio is transcoded to AAC.", codec=codec
        )
        return _AudioTranscoder(output, output.add_stream("aac", rate=_AAC_SAMPLE_RATE_HZ, layout=layout))
    if isinstance(source, SubtitleStream) and (decoder := source.codec_context) is not None:
        codec = decoder.codec.canonical_name
        if codec in (_MATROSKA_SUBTITLE_CODECS if _is_matroska(output) else _MP4_SUBTITLE_CODECS):
            return _TrackWriter(output, output.add_stream_from_template(source))
        if decoder.codec.text_sub:
            decoder.open()
            stream = output.add_stream("ass" if _is_matroska(output) else "mov_text")
            assert isinstance(stream, SubtitleStream)
            stream.codec_context.subtitle_header = decoder.subtitle_header
            stream.time_base = stream.codec_context.time_base = _SUBTITLE_TIME_BASE
            return _SubtitleTranscoder(output, stream)
    return None


def _add_audio_copy(source: av.AudioStream, output: OutputContainer) -> av.AudioStream:
    stream = output.add_stream_from_template(source)
    # Recent FFmpeg counts the audio before a trimmed MP4's start as padding. Matroska would store that as a
    # codec delay, and players would skip as much of the remaining audio.
    padding_s = getattr(stream.codec_context, "initial_padding", 0) / source.codec_context.sample_rate
    if _is_matroska(output) and padding_s * 1e9 > MAX_AUDIO_PRIMING_NS:
        stream.codec_context.initial_padding = 0
    return stream


def _is_matroska(output: OutputContainer) -> bool:
    return "matroska" in output.format.name
