"""Writes H.264 in MP4 or Matroska, with the source's timestamps, other tracks and tags."""

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av

from steadyedge.media.av_frames import av_from_frame, needs_yuv444
from steadyedge.media.h264_encoder import configure_encoder, create_file_profile
from steadyedge.media.hdr_template import open_hdr_template
from steadyedge.media.metadata import (
    add_hdr_options,
    apply_presentation,
    get_movflags,
    list_missing_tags,
    report_omitted_content,
)
from steadyedge.media.recording import Presentation
from steadyedge.media.video_reader import open_container
from steadyedge.outputs.tracks import TrackCopier
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import Frame

_MIN_TICKS_PER_S = 10_000
_MAX_MOVIE_TIMESCALE = 1_000_000


class H264FileWriter:
    """Diagnostics refer to `display_name`, since `path` may be temporary."""

    def __init__(self, path: Path, presentation: Presentation, display_name: str) -> None:
        self._path, self._presentation, self._display_name = path, presentation, display_name
        self._stream: av.VideoStream | None = None
        self._track_copier: TrackCopier | None = None
        # An integer subdivision of the source's time base represents its timestamps exactly.
        self._time_base = presentation.time_base / math.ceil(presentation.time_base * _MIN_TICKS_PER_S)
        self._origin_ns = 0
        self._last_pts: int | None = None
        # AAC priming has negative timestamps, for which the Matroska muxer would delay every frame.
        options = {"avoid_negative_ts": "disabled"}
        if path.suffix.lower() != ".mkv":  # The default timescale rounds a nonzero start time to 1 ms.
            options["movie_timescale"] = str(min(self._time_base.denominator, _MAX_MOVIE_TIMESCALE))
            if movflags := get_movflags(presentation):
                options["movflags"] = movflags
        self._container = av.open(str(path.absolute()), "w", container_options=options)

    def write_frame(self, frame: Frame, presentation_time_ns: int) -> None:
        if self._stream is None:
            origin_ns = self._presentation.origin_ns
            self._origin_ns = (
                presentation_time_ns if origin_ns is None else min(origin_ns, presentation_time_ns)
            )
            self._stream = self._add_streams(frame)
        presentation_time_ns -= self._origin_ns
        av_frame = av_from_frame(frame)
        pts = round(Fraction(presentation_time_ns, 10**9) / self._time_base)
        self._last_pts = av_frame.pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        av_frame.time_base = self._time_base
        self._encode_frame(self._stream, av_frame)
        if self._track_copier:
            self._track_copier.copy_until(presentation_time_ns / 1e9)

    def finish(self) -> None:
        if self._stream:
            self._encode_frame(self._stream, None)
        if self._track_copier:
            self._track_copier.finish()
        tags = [dict(owner.metadata) for owner in (self._container, *self._container.streams)]
        self._container.close()
        if any(tags):
            with open_container(self._path) as written:
                report_omitted_content(self._display_name, list_missing_tags(tags, written))

    def close(self) -> None:
        if self._track_copier:
            self._track_copier.close()
        with suppress(av.FFmpegError):  # Do not mask the error that aborted the write.
            self._container.close()

    def _add_streams(self, template: Frame) -> av.VideoStream:
        """Add the video stream and the source's other tracks, and return the video stream."""
        presentation, profile = self._presentation, create_file_profile(template, self._time_base)
        if presentation.hdr:
            with open_hdr_template(presentation.hdr, template.size) as hdr_template:
                stream = self._container.add_stream_from_template(hdr_template.streams.video[0])
            stream.codec_context.framerate = presentation.rate_hz
            stream.codec_context.flags |= av.codec.context.Flags.global_header
        else:
            new_stream = self._container.add_stream(profile.codec, rate=presentation.rate_hz)
            assert isinstance(new_stream, av.VideoStream)
            stream = new_stream
        profile = replace(profile, options=add_hdr_options(profile.options, presentation.hdr))
        configure_encoder(stream.codec_context, profile, template, presentation.colour)
        stream.time_base = self._time_base
        apply_presentation(self._container, stream, presentation)
        report_omitted_content(self._display_name, presentation.unsupported_content)
        if needs_yuv444(template):
            width, height = template.size
            emit_diagnostic(
                "output.odd_size",
                f"{self._display_name}: the odd size {width}x{height} requires H.264 4:4:4, which some "
                "players do not support. Set an even output size to avoid it.",
                width=width,
                height=height,
            )
        if presentation.tracks:
            self._track_copier = TrackCopier(presentation, self._container, self._display_name)
        return stream

    def _encode_frame(self, stream: av.VideoStream, av_frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(av_frame):
            # Without a duration, the last frame would fall outside an MP4's edit list.
            packet.duration = max(1, round(1 / (self._presentation.rate_hz * packet.time_base)))
            self._container.mux(packet)
