"""Tests the CPU time and data rate of logging on a real clip. Run with `-m soak -s` to print the results."""

import time
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.log.limits import LogLimits
from steadyedge.log.reader import Log
from steadyedge.log.recording import frames_of
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from steadyedge.stabilizer import Stabilizer
from steadyedge_bridge.records import GyroSamples

pytestmark = pytest.mark.soak
FRAME_COUNT, PERIOD_NS = 120, 33_333_333
NO_DROP_LIMITS = LogLimits(
    max_video_backlog_bytes=2**30,
    max_backlog_bytes=2**30,
    max_video_backlog_s=60,
    max_queued_frames=FRAME_COUNT,
)


def resize_and_add_noise(frame, size, index, rng):
    chroma_size = size[0] // 2, size[1] // 2
    planes = (
        cv2.resize(plane, plane_size, interpolation=cv2.INTER_AREA)
        for plane, plane_size in ((frame.y, size), (frame.u, chroma_size), (frame.v, chroma_size))
    )
    y, u, v = (
        np.clip(plane + 1.5 * rng.standard_normal(plane.shape, np.float32) + 0.5, 0, 255).astype(np.uint8)
        for plane in planes
    )
    return replace(frame, y=y, u=u, v=v, time_ns=index * PERIOD_NS)


@pytest.mark.parametrize("size", [(1280, 720), (1920, 1080)])
def test_log_data_rate_increases_with_quality(shared_data, tmp_path, size):
    rng, source_frames = np.random.default_rng(0), open_recording(shared_data / "clips" / "running").frames()
    frames = [
        resize_and_add_noise(frame, size, index, rng)
        for index, frame in enumerate(islice(source_frames, 0, 2 * FRAME_COUNT, 2))
    ]
    writer_calls = []
    stabilizer = Stabilizer(on_record=lambda record: writer_calls.append((LogWriter.add_record, record)))
    for frame in frames:
        for time_ns in np.split(frame.time_ns + np.arange(33) * (PERIOD_NS // 33), 3):
            stabilizer.push_record(
                GyroSamples(time_ns, *np.round(rng.normal(0, 200, (2, 11, 3))) * 1.0642e-3)
            )
        writer_calls.append((LogWriter.add_frame, frame))
        writer_calls += [(LogWriter.add_shot, output.shot) for output in stabilizer.push_frame(frame)]

    rates_gb_h = []
    for quality in ("none", "low", "standard", "high", "lossless"):
        log = LogWriter(tmp_path, Rig(), stabilizer, quality=quality, limits=NO_DROP_LIMITS)
        process_start_s, thread_start_s = time.process_time(), time.thread_time()
        for method, argument in writer_calls:
            method(log, argument)
        caller_cpu_s = time.thread_time() - thread_start_s
        status = log.close(None)
        total_cpu_s = time.process_time() - process_start_s
        rates_gb_h.append(status.written_bytes / (FRAME_COUNT / 30) * 3600 / 1e9)
        frame_pairs = zip(frames_of(Log(log.directory)), frames[:20], strict=False)
        psnr_db = np.mean(
            [min(cv2.PSNR(actual.y, expected.y), 99) for actual, expected in frame_pairs] or [0]
        )
        print(
            f"{size[1]}p30 {quality:9} {rates_gb_h[-1]:6.2f} GB/h {psnr_db:5.1f} dB "
            f"{1e3 * total_cpu_s / FRAME_COUNT:6.2f} ms per frame, "
            f"{1e6 * caller_cpu_s / FRAME_COUNT:.0f} µs of it on the caller's thread"
        )
        assert (status.failure, status.dropped_image_count) == (None, 0)
    assert rates_gb_h == sorted(rates_gb_h)
