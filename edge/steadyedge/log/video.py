"""Encodes and decodes the H.264 video of a log."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import av
from av.video.frame import PictureType

from steadyedge.log.entries import LogQuality
from steadyedge.media.av_frames import av_from_frame, frame_from_av, get_plane_view
from steadyedge.media.h264_encoder import create_decoder, create_log_profile, open_encoder
from steadyedge.media.packet import EncodedPacket
from steadyedge_bridge.records import Frame

_QUANTIZERS = {"low": 33, "standard": 27, "high": 21, "lossless": 0}


class LogVideoEncoder:
    """Returns each frame's packet immediately, so a power loss cannot lose frames buffered in the encoder."""

    def __init__(self, quality: LogQuality) -> None:
        self._quality = quality
        self._encoder: av.VideoCodecContext | None = None
        self._frame_format: object = None
        self._frame_count = 0

    def get_encoder(self, frame: Frame) -> av.VideoCodecContext:
        """Open a new encoder on the first call, and when the size, bit depth or colour space changes."""
        frame_format = frame.size, frame.y.dtype, frame.colour
        if self._encoder is None or frame_format != self._frame_format:
            self._encoder = open_encoder(create_log_profile(_QUANTIZERS[self._quality]), frame)
            self._frame_format = frame_format
        return self._encoder

    def encode_frame(self, frame: Frame, *, force_keyframe: bool) -> EncodedPacket:
        encoder, av_frame = self.get_encoder(frame), av_from_frame(frame)
        av_frame.pts = self._frame_count = self._frame_count + 1
        if force_keyframe:
            av_frame.pict_type = PictureType.I
        data = b"".join(bytes(av_packet) for av_packet in encoder.encode(av_frame))
        return EncodedPacket.from_x264(frame.time_ns, data)


def decode_packets(packets: Iterable[EncodedPacket]) -> Iterator[Frame]:
    """`packets` must start with a keyframe. All frames get the size and bit depth of the first."""
    decoder, frame = create_decoder(), None
    for packet in chain(packets, [None]):
        av_packet = None
        if packet is not None:
            av_packet = av.Packet(packet.data)
            av_packet.pts = packet.time_ns
        for av_frame in decoder.decode(av_packet):
            frame = frame_from_av(av_frame, av_frame.pts or 0, template=frame)
            if "444" in av_frame.format.name and (av_frame.width, av_frame.height) == frame.size:
                # `av_from_frame` repeated each chroma sample. Decimation is the exact inverse, unlike
                # scaling.
                y, u, v = (get_plane_view(plane, frame.y.dtype) for plane in av_frame.planes)
                frame = replace(frame, y=y, u=u[::2, ::2].copy(), v=v[::2, ::2].copy())
            yield frame
