import re
from fractions import Fraction

import pytest

from steadyedge.media.av_frames import av_from_frame
from steadyedge.media.h264_encoder import (
    create_file_profile,
    create_live_profile,
    create_log_profile,
    open_encoder,
)
from tests.support.numbered_frames import create_numbered_frames

PROFILE_FACTORIES = {
    "file": lambda frame: create_file_profile(frame, Fraction(1, 30)),
    "live": lambda frame: create_live_profile("libx264", frame, 30, bit_rate=2e6),
    "log": lambda frame: create_log_profile(27),
}


def read_x264_settings(encoder, frame):
    """Encode `frame`, and parse the effective settings that x264 writes into the first packet."""
    packets = [*encoder.encode(av_from_frame(frame)), *encoder.encode(None)]
    settings_text = re.search(rb"options: ([ -~]+)", bytes(packets[0]))[1].decode()
    return dict(setting.split("=") for setting in settings_text.split())


@pytest.mark.parametrize(("size", "pixel_format"), [((160, 96), "yuv420p"), ((160, 97), "yuv444p")])
@pytest.mark.parametrize(
    ("profile_name", "expected_settings"),
    [
        ("file", {"rc": "crf", "crf": "18.0", "sliced_threads": "0", "chroma_qp_offset": "0"}),
        (
            "live",
            {"crf": "21.0", "bframes": "0", "keyint": "30", "vbv_maxrate": "2000", "vbv_bufsize": "1000"},
        ),
        ("log", {"rc": "cqp", "qp": "27", "bframes": "0", "keyint": "infinite", "threads": "1"}),
    ],
)
def test_profile_configures_x264(profile_name, expected_settings, size, pixel_format):
    (frame,) = create_numbered_frames(1, size)

    encoder = open_encoder(PROFILE_FACTORIES[profile_name](frame), frame)

    assert (encoder.pix_fmt, encoder.colorspace) == (pixel_format, 1)
    assert read_x264_settings(encoder, frame).items() >= expected_settings.items()
