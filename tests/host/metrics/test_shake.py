import math
import runpy
import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from steadyedge.media.video_reader import VideoFile
from steadyedge_bridge.records import Frame
from steadyedge_host.metrics import ShakeMeter, measure_shake
from tests.support.textured_frames import create_blank_frame, render_textured_frame


def test_measure_shake_constant_pan_is_zero():
    metrics = measure_shake(render_textured_frame(3 * index, -index) for index in range(18))

    assert (metrics.frame_count, metrics.lost) == (18, 0)
    assert metrics.shake < 0.01 and metrics.sway < 0.1


def test_measure_shake_alternating_shift_gives_shake_without_sway():
    metrics = measure_shake(render_textured_frame(*np.multiply((3, 4), index % 2)) for index in range(18))

    assert metrics.shake == pytest.approx(1000 * 10 / 640, rel=0.01)
    assert metrics.sway < 0.1


def test_measure_shake_constant_acceleration_gives_sway_64_times_shake():
    metrics = measure_shake(render_textured_frame(index**2 / 2) for index in range(18))

    assert (metrics.shake, metrics.sway) == pytest.approx((1000 / 640, 64_000 / 640), rel=0.02)


def test_measure_shake_local_jitter_gives_wobble_without_shake():
    static_region = render_textured_frame().y[:, 160:]
    frames = [
        Frame.from_bgr(np.hstack([render_textured_frame(2 * (index % 2)).y[:, :160], static_region]), 0)
        for index in range(5)
    ]

    metrics = measure_shake(frames)

    assert metrics.shake < 0.01
    assert metrics.wobble == pytest.approx(1000 * 4 / 640, rel=0.02)


def test_measure_shake_10_bit_frames_equal_8_bit_frames():
    frames = [render_textured_frame(index % 2) for index in range(4)]

    ten_bit_frames = [replace(frame, y=frame.y.astype(np.uint16) * 4) for frame in frames]

    assert measure_shake(ten_bit_frames).shake == measure_shake(frames).shake


def test_measure_shake_blank_frames_are_counted_as_lost():
    metrics = measure_shake([create_blank_frame()] * 5)

    assert metrics.lost == 3 and math.isnan(metrics.shake) and math.isnan(metrics.sway)


def test_measure_shake_empty_stream_has_zero_frames():
    assert measure_shake([]).frame_count == 0


def test_shake_meter_uses_constant_memory():
    meter = ShakeMeter()
    tracemalloc.start()
    try:
        allocated_bytes = []
        for index in range(50):
            meter.push(render_textured_frame(index % 3))
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()

    assert allocated_bytes[-1] - allocated_bytes[20] < 20_000


@pytest.mark.slow
@pytest.mark.parametrize("clip_name", ["no_gyro/walk3.mp4", "shake1/video.mp4"])
def test_measure_shake_real_clip_matches_reference_tool(shared_data, clip_name):
    reference_tool = runpy.run_path(str(shared_data.parent / "tools" / "shake.py"))
    clip_path = shared_data / "clips" / clip_name

    metrics = measure_shake(islice(VideoFile(clip_path).frames(), 40))

    expected = reference_tool["shake"](reference_tool["read_luma"](clip_path)[:40])
    actual = {
        "shake": metrics.shake,
        "wobble": metrics.wobble,
        "sway": metrics.sway,
        "frames": metrics.frame_count,
        "lost": metrics.lost,
    }
    assert actual == pytest.approx(expected, rel=0.005)
