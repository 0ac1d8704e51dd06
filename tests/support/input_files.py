"""Creates small input files without the product's own writers."""

from fractions import Fraction

import av
import cv2
import numpy as np


def create_video(
    path,
    ticks=range(12),
    size=(96, 64),
    pixel_format="yuv420p",
    codec="libx264",
    audio_codec=None,
    options=None,
    configure_stream=lambda stream: None,
):
    """Encode a translating texture with PyAV and return `path`. `ticks` are timestamps in units of 1/30 s."""
    noise = np.random.default_rng(1).integers(0, 256, (12, 16, 3), np.uint8)
    texture = cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
    with av.open(str(path), "w", options=options or {}) as container:
        video_stream = container.add_stream(codec, rate=30)
        encoder = video_stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *size, pixel_format
        encoder.thread_count = 1
        configure_stream(video_stream)
        audio_stream = container.add_stream(audio_codec, rate=48_000, layout="mono") if audio_codec else None
        for index, tick in enumerate(ticks):
            av_frame = av.VideoFrame.from_ndarray(np.roll(texture, index, axis=1), "bgr24")
            av_frame.pts, av_frame.time_base = tick, Fraction(1, 30)
            for packet in video_stream.encode(av_frame):
                packet.duration = 1
                container.mux(packet)
        for packet in video_stream.encode(None):
            packet.duration = 1
            container.mux(packet)
        if audio_stream:
            sine_wave = (8000 * np.sin(np.arange(1600 * (ticks[-1] + 9)) / 20)).astype(np.int16)
            audio_frame = av.AudioFrame.from_ndarray(sine_wave[None], "s16", "mono")
            audio_frame.sample_rate, audio_frame.pts, audio_frame.time_base = 48_000, 0, Fraction(1, 48_000)
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode(None)])
    return path


def write_file(path, content):
    """Write `content` to `path` and return `path`. Text is UTF-8, without newline translation."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
