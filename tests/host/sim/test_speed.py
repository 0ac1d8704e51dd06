"""Tests and prints the simulator's CPU times. The limits have large margins and detect lost vectorization."""

import time

import numpy as np
import pytest

from steadyedge_host.sim import MOTION_KINDS, generate_motion, geometric_flow, simulate

pytestmark = pytest.mark.soak


def measure_cpu_time_s(function):
    start_s = time.process_time()
    function()
    return time.process_time() - start_s


@pytest.mark.parametrize(("size", "max_ms"), [((320, 180), 10), ((1280, 720), 100), ((1920, 1080), 300)])
def test_render_time_per_frame_is_within_limit(size, max_ms):
    recording = simulate("walk", 2, size)
    recording.camera.frame(0)

    frame_ms = 1000 * measure_cpu_time_s(lambda: sum(1 for _ in recording.frames())) / len(recording)

    print(f"{size}: {frame_ms:.1f} ms per frame")
    assert frame_ms < max_ms


@pytest.mark.parametrize("kind", MOTION_KINDS)
def test_generate_motion_time_per_hour_is_within_limit(kind):
    cpu_time_s = measure_cpu_time_s(lambda: generate_motion(kind, 3600))

    print(f"{kind}: {cpu_time_s:.2f} s per hour")
    assert cpu_time_s < 10


def test_geometric_flow_time_per_point_is_within_limit():
    recording, points_px = simulate("walk", 300), np.random.default_rng(0).uniform(0, (319, 179), (48, 2))
    t_s = recording.times_s[:, None]
    geometric_flow(recording.camera, points_px, 0, 0)

    cpu_time_s = measure_cpu_time_s(lambda: geometric_flow(recording.camera, points_px, t_s, t_s + 1 / 30))

    point_us = 1e6 * cpu_time_s / len(points_px) / len(recording)
    print(f"flow: {point_us:.2f} µs per point")
    assert point_us < 5
