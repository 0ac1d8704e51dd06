"""Writes encoded H.264 packets to a container without re-encoding them."""

from contextlib import ExitStack
from fractions import Fraction
from io import BytesIO
from typing import Any

import av
from av.container import InputContainer

from steadyedge.media.hdr_template import open_hdr_template
from steadyedge.media.metadata import apply_presentation
from steadyedge.media.packet import EncodedPacket
from steadyedge.media.recording import HdrMetadata, Presentation

_TICKS_PER_S = 90_000
TIME_BASE = Fraction(1, _TICKS_PER_S)


class Muxer:
    """`destination` is a path, a URL or an object with a `write` method.

    `first_packet` must be a keyframe. It defines the stream's parameters and time zero, and is not written.
    The caller must `close` the muxer, also after an error: some PyAV versions crash if they collect it open.
    """

    def __init__(
        self,
        destination: Any,
        container_format: str,
        options: dict[str, str],
        first_packet: EncodedPacket,
        rate_hz: float | Fraction,
        presentation: Presentation | None = None,
    ) -> None:
        hdr = presentation.hdr if presentation else None
        with _open_template(first_packet, hdr) as template, ExitStack() as cleanup:
            self._container = av.open(destination, "w", format=container_format, container_options=options)
            cleanup.callback(self._container.close)
            self._stream = self._container.add_stream_from_template(template.streams.video[0])
            if presentation:
                apply_presentation(self._container, self._stream, presentation)
            cleanup.pop_all()
        self._stream.time_base = TIME_BASE
        self._origin_ns, self._last_pts = first_packet.time_ns, -1
        self._duration_ticks = round(1 / (rate_hz * TIME_BASE))

    def write_packet(self, packet: EncodedPacket) -> None:
        # A packet with a non-increasing timestamp cannot be skipped, because later packets reference it.
        pts = round((packet.time_ns - self._origin_ns) * _TICKS_PER_S / 1e9)
        av_packet = av.Packet(packet.data)
        av_packet.stream, av_packet.time_base = self._stream, TIME_BASE
        av_packet.pts = av_packet.dts = self._last_pts = max(pts, self._last_pts + 1)
        av_packet.duration, av_packet.is_keyframe = self._duration_ticks, packet.is_keyframe
        self._container.mux(av_packet)

    def close(self) -> None:
        self._container.close()


class MemoryMuxer(Muxer):
    """Muxes into a buffer and leaves the I/O to the caller, since some of PyAV's I/O holds the GIL."""

    def __init__(
        self,
        container_format: str,
        options: dict[str, str],
        first_packet: EncodedPacket,
        rate_hz: float,
        presentation: Presentation | None = None,
    ) -> None:
        self._buffer = _WriteBuffer()
        super().__init__(
            self._buffer,
            container_format,
            options | {"flush_packets": "1"},
            first_packet,
            rate_hz,
            presentation,
        )

    def drain_buffer(self) -> bytes:
        """Return the bytes that were muxed since the last call."""
        data = b"".join(self._buffer)
        self._buffer.clear()
        return data


def _open_template(keyframe: EncodedPacket, hdr: HdrMetadata | None) -> InputContainer:
    """Return a container whose stream has the codec parameters of `keyframe`, and `hdr` as side data."""
    template: InputContainer = av.open(BytesIO(keyframe.data), "r", format="h264")
    if hdr is None:
        return template
    with template:
        decoder = template.streams.video[0].codec_context
        return open_hdr_template(hdr, (decoder.width, decoder.height), keyframe.data)


class _WriteBuffer(list[bytes]):
    write = list.append
