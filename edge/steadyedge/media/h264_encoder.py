"""H.264 encoder set-up, with one profile each for video files, live outputs and field logs."""

import os
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import av

from steadyedge.media.av_frames import get_encoder_pixel_format, needs_yuv444, tags_from_colour
from steadyedge.media.muxer import TIME_BASE
from steadyedge.media.recording import ColourTags
from steadyedge_bridge.records import Frame

SOFTWARE_CODEC = "libx264"
_MAX_THREAD_COUNT = 4  # Each frame thread buffers its own frames.
_LIVE_BITS_PER_PIXEL = 0.2
_V4L2_INPUT_BUFFER_COUNT = 2
"""FFmpeg's minimum buffer count.

Its V4L2 wrapper returns one packet per frame, so a backlog of the default 16 buffers never drains.
"""


@dataclass(frozen=True)
class EncoderProfile:
    codec: str
    attributes: dict[str, Any]
    """Attributes of PyAV's `VideoCodecContext`. The others keep FFmpeg's defaults."""
    options: dict[str, str] = field(default_factory=dict)
    """The FFmpeg options of `codec`, such as `preset`."""


def create_file_profile(template: Frame, time_base: Fraction) -> EncoderProfile:
    """Return the profile for offline output: constant quality, with frame threads."""
    options = {"crf": "18", "preset": "veryfast"}
    if needs_yuv444(template):
        options["chromaoffset"] = "-6"  # Cancels the +6 that x264 adds to the chroma quantizer in 4:4:4.
    thread_count = min(os.cpu_count() or 1, _MAX_THREAD_COUNT)
    attributes = {"time_base": time_base, "thread_type": "FRAME", "thread_count": thread_count}
    return EncoderProfile(SOFTWARE_CODEC, attributes, options)


def create_live_profile(
    codec: str, template: Frame, rate_hz: float, bit_rate: float | None = None
) -> EncoderProfile:
    """Return the profile for minimum latency: a bounded bit rate, no B-frames and one keyframe per second."""
    bit_rate = round(bit_rate or template.y.size * rate_hz * _LIVE_BITS_PER_PIXEL)
    attributes: dict[str, Any] = {
        "time_base": TIME_BASE,
        "framerate": Fraction(rate_hz).limit_denominator(1001),
        "gop_size": max(round(rate_hz), 1),
        "max_b_frames": 0,
    }
    if codec != SOFTWARE_CODEC:
        options = {"num_output_buffers": str(_V4L2_INPUT_BUFFER_COUNT)}  # V4L2 calls the input "output".
        return EncoderProfile(codec, attributes | {"bit_rate": bit_rate}, options)
    thread_count = min(max((os.cpu_count() or 1) // 2, 1), _MAX_THREAD_COUNT)
    options = {
        "preset": "ultrafast",
        "tune": "zerolatency",
        "crf": "21",
        "maxrate": str(bit_rate),
        "bufsize": str(bit_rate // 2),
    }
    return EncoderProfile(codec, attributes | {"thread_type": "SLICE", "thread_count": thread_count}, options)


def create_log_profile(quantizer: int) -> EncoderProfile:
    """Return the profile for field logs: no delay, no B-frames (Foxglove needs that), keyframes on request.

    A constant `quantizer` needs no rate control, and makes the quality independent of the frame rate.
    """
    options = {
        "preset": "ultrafast",
        "tune": "zerolatency",
        "qp": str(quantizer),
        "forced-idr": "1",
        "x264-params": "keyint=infinite:ipratio=1",
    }
    # The time base is nominal: the log's messages store the timestamps.
    return EncoderProfile(SOFTWARE_CODEC, {"time_base": Fraction(1, 30), "thread_count": 1}, options)


def configure_encoder(
    encoder: av.VideoCodecContext, profile: EncoderProfile, template: Frame, tags: ColourTags | None = None
) -> None:
    """Set up `encoder` for the size and bit depth of `template`. `tags` overrides its colour space."""
    encoder.width, encoder.height = template.size
    encoder.pix_fmt = get_encoder_pixel_format(template)
    tags = tags or tags_from_colour(template.colour)
    encoder.colorspace, encoder.color_range, encoder.color_primaries, encoder.color_trc = tags
    encoder.options = dict(profile.options)
    for name, value in profile.attributes.items():
        setattr(encoder, name, value)


def open_encoder(
    profile: EncoderProfile, template: Frame, tags: ColourTags | None = None
) -> av.VideoCodecContext:
    """Open an encoder that belongs to no container. This holds the GIL."""
    encoder = av.CodecContext.create(profile.codec, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    configure_encoder(encoder, profile, template, tags)
    encoder.open()
    return encoder


def create_decoder() -> av.VideoCodecContext:
    decoder = av.CodecContext.create("h264", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    return decoder
