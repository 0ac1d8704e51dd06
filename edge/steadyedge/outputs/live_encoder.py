"""The H.264 encoder of the live outputs: hardware if it passes a self-test, otherwise x264."""

import re
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from steadyedge.media.av_frames import av_from_frame, get_plane_view
from steadyedge.media.h264_encoder import SOFTWARE_CODEC, create_decoder, create_live_profile, open_encoder
from steadyedge.media.metadata import add_hdr_options
from steadyedge.media.muxer import TIME_BASE
from steadyedge.media.packet import NAL_IDR_SLICE, NAL_SLICE, NAL_SPS, NAL_TYPE_MASK, EncodedPacket
from steadyedge.media.recording import Presentation
from steadyedge_bridge.records import Frame

_HARDWARE_CODEC = "h264_v4l2m2m"
_V4L2_ROW_ALIGNMENTS_BYTES = 64, 32
"""The row alignments of the Pi 4's bcm2835-codec driver: 64 bytes since late 2021, and 32 before."""
_SELF_TEST_FRAME_COUNT = 3
_MAX_SELF_TEST_ERROR_LEVELS = 8
_NAL_HEADER_PATTERN = re.compile(b"\0\0\1(.)", re.DOTALL)


class Codec(NamedTuple):
    name: str
    row_alignment_bytes: int | None = None
    """A V4L2 device's alignment of luma rows. FFmpeg copies a frame to it without converting the stride."""


X264 = Codec(SOFTWARE_CODEC)


class LiveEncoder:
    """Encodes frames with the size and bit depth of `template`, and its colour space by default."""

    def __init__(
        self,
        codec: Codec,
        template: Frame,
        rate_hz: float,
        bit_rate: float | None = None,
        presentation: Presentation | None = None,
    ) -> None:
        self.buffered_frame_count = 0
        """The encoder's input frame count minus its output packet count."""
        self._codec, self._origin_ns, self._last_pts = codec, template.time_ns, -1
        self._parameter_set_inserter = ParameterSetInserter()
        presentation = presentation or Presentation()
        profile = create_live_profile(codec.name, template, rate_hz, bit_rate)
        profile = replace(profile, options=add_hdr_options(profile.options, presentation.hdr))
        if presentation.sample_aspect:
            profile.attributes["sample_aspect_ratio"] = presentation.sample_aspect
        self._encoder = open_encoder(profile, template, presentation.colour)

    def encode_frame(self, frame: Frame | None) -> list[EncodedPacket]:
        """Encode `frame`, and return the available packets.

        Their timestamps are relative to `template.time_ns`. `frame=None` flushes the encoder.
        """
        av_frame = None
        if frame is not None:
            alignment_bytes = self._codec.row_alignment_bytes
            av_frame = (
                _create_aligned_av_frame(frame, alignment_bytes) if alignment_bytes else av_from_frame(frame)
            )
            pts = round(Fraction(frame.time_ns - self._origin_ns, 10**9) / TIME_BASE)
            av_frame.pts = self._last_pts = max(pts, self._last_pts + 1)
        packets = []
        for av_packet in self._encoder.encode(av_frame):
            time_ns = round((av_packet.pts or 0) * TIME_BASE * 10**9)
            if packet := self._parameter_set_inserter.build_packet(time_ns, bytes(av_packet)):
                packets.append(packet)
        self.buffered_frame_count += (frame is not None) - len(packets)
        return packets


class ParameterSetInserter:
    """Prepends the parameter sets to each keyframe.

    V4L2 encoders output them once, possibly in a separate packet.
    """

    def __init__(self) -> None:
        self._parameter_sets = b""

    def build_packet(self, time_ns: int, data: bytes) -> EncodedPacket | None:
        """Return None if `data` contains no slice."""
        nal_types, slice_offset = [], len(data)
        for match in _NAL_HEADER_PATTERN.finditer(data):
            nal_types.append(match[1][0] & NAL_TYPE_MASK)
            if nal_types[-1] in (NAL_SLICE, NAL_IDR_SLICE):
                slice_offset = match.start()
                break
        if NAL_SPS in nal_types:
            self._parameter_sets = data[:slice_offset]
        elif NAL_IDR_SLICE in nal_types:
            data = self._parameter_sets + data
        if NAL_SLICE not in nal_types and NAL_IDR_SLICE not in nal_types:
            return None
        return EncodedPacket(time_ns, data, NAL_IDR_SLICE in nal_types)


def select_codec(size: tuple[int, int], rate_hz: float, hardware_codec: str = _HARDWARE_CODEC) -> Codec:
    """Return `hardware_codec` with the row alignment at which it reproduces a test pattern, or else x264."""
    if hardware_codec not in av.codecs_available or any(side_px % 2 for side_px in size):
        return X264
    candidates = (Codec(hardware_codec, alignment_bytes) for alignment_bytes in _V4L2_ROW_ALIGNMENTS_BYTES)
    return next((codec for codec in candidates if _passes_self_test(codec, size, rate_hz)), X264)


def _create_aligned_av_frame(frame: Frame, alignment_bytes: int) -> av.VideoFrame:
    """Copy an even-sized 8-bit frame into one I420 buffer. The chroma stride is half of the luma stride."""
    width, height = frame.size
    stride = -(-width // alignment_bytes) * alignment_bytes
    buffer = np.zeros((height * 3 // 2, stride), np.uint8)
    buffer[:height, :width] = frame.y
    u, v = buffer[height:].reshape(2, height // 2, stride // 2)[:, :, : width // 2]
    u[:], v[:] = frame.u, frame.v
    return av.VideoFrame.from_numpy_buffer(buffer, "yuv420p", width=width)


def _passes_self_test(codec: Codec, size: tuple[int, int], rate_hz: float) -> bool:
    pattern = _create_test_pattern(size)
    frames = [
        replace(pattern, time_ns=round(index * 1e9 / rate_hz)) for index in range(_SELF_TEST_FRAME_COUNT)
    ]
    try:
        encoder, decoder = LiveEncoder(codec, pattern, rate_hz), create_decoder()
        packets = [
            av.Packet(packet.data) for frame in (*frames, None) for packet in encoder.encode_frame(frame)
        ]
        decoded_frames = [av_frame for packet in (*packets, None) for av_frame in decoder.decode(packet)]
    except av.FFmpegError:
        return False
    return len(decoded_frames) == _SELF_TEST_FRAME_COUNT and all(
        (plane.height, plane.width) == expected.shape
        and np.abs(get_plane_view(plane, expected.dtype) - expected.astype(np.int16)).mean()
        < _MAX_SELF_TEST_ERROR_LEVELS
        for plane, expected in zip(decoded_frames[-1].planes, (pattern.y, pattern.u, pattern.v), strict=True)
    )


def _create_test_pattern(size: tuple[int, int]) -> Frame:
    """Return a checkerboard of 32 px squares in all three planes."""
    row_parity, column_parity = (np.arange(side_px) // 32 % 2 == 1 for side_px in size[::-1])
    y = np.where(row_parity[:, None] ^ column_parity, np.uint8(60), np.uint8(190))
    return Frame(y, y[::2, ::2].copy(), 250 - y[::2, ::2], 0)
