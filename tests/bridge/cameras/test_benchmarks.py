"""Camera benchmarks: `pytest tests/bridge/cameras -m soak -s`."""

import random
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest

from steadyedge_bridge.cameras.driver import Exposure
from steadyedge_bridge.records import Frame
from steadyedge_host.sim.board.cameras import CameraFaults, jetson, pi, usb
from tests.support.camera_testbed import CameraTestbed

pytestmark = pytest.mark.soak


@pytest.mark.parametrize("camera_type", ["pi", "jetson", "yuyv", "mjpeg"])
def test_read_1080p_measures_cpu_time_and_drops_no_frames(monkeypatch, camera_type):
    cv2.setNumThreads(1)
    noise = np.random.default_rng(0).integers(60, 180, (135, 240, 3), np.uint8)
    frame = Frame.from_bgr(cv2.resize(noise, (1920, 1080), interpolation=cv2.INTER_CUBIC), 0)
    testbed = CameraTestbed(camera_type)
    testbed.model.frame_source = lambda start_ns, *_: replace(frame, time_ns=start_ns)
    if camera_type == "yuyv":
        testbed.model.modes = {b"YUYV": {(1920, 1080): (30,)}}
    model_cpu_s = [0.0]

    def exclude_from_timing(owner, name, postprocess=lambda result: result):
        original_method = getattr(owner, name)

        def call_with_timer(*arguments):
            start_s = time.process_time()
            result = original_method(*arguments)
            model_cpu_s[0] += time.process_time() - start_s
            return postprocess(result)

        monkeypatch.setattr(owner, name, call_with_timer)

    # np.copy adds the cost of picamera2's own buffer copy.
    exclude_from_timing(pi.CompletedRequest, "make_buffer", np.copy)
    exclude_from_timing(usb.QueryOnlyNode, "ioctl")
    exclude_from_timing(
        jetson.ArgusPipeline,
        "emit",
        lambda sample: sample and (frame.y.copy(), frame.u.copy(), frame.v.copy(), sample)[3],
    )
    testbed.open_camera(size=(1920, 1080)).read()
    model_cpu_s[0], start_s = 0.0, time.process_time()
    for _ in range(100):
        testbed.camera.read()
    read_ms = 10 * (time.process_time() - start_s - model_cpu_s[0])
    print(f"\n{camera_type}: {read_ms:.2f} ms of CPU per frame")
    if camera_type == "mjpeg":
        jpeg = np.frombuffer(
            testbed.model.streaming_node.encode_frame(usb.ExposureEvent(0, 1, 1.0)), np.uint8
        )
        start_s = time.process_time()
        for _ in range(50):
            cv2.cvtColor(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), cv2.COLOR_BGR2YUV_I420)
        print(
            f"OpenCV's decoding to YUV420 takes {20 * (time.process_time() - start_s) / read_ms:.2f}× as long"
        )
    assert testbed.camera.frames_dropped == 0


@pytest.mark.parametrize("camera_type", ["jetson", "yuyv"])
def test_arrival_timestamps_have_low_jitter_over_ten_minutes(camera_type):
    testbed = CameraTestbed(camera_type, faults=CameraFaults(drop_probability=0.01))
    camera = testbed.open_camera()
    timestamps_ns = np.array([camera.read().time_ns for _ in range(18000)])
    # The camera may hold up to 10 unreturned frames. Align the sequences by `timestamp_delay_ns`.
    grabbed_starts_ns = np.array(testbed.scene.exposure_history)[:, 0]
    starts_ns = min(
        (grabbed_starts_ns[: -pending_count or None][-18000:] for pending_count in range(10)),
        key=lambda candidate_ns: abs(np.median(timestamps_ns - candidate_ns) - testbed.timestamp_delay_ns),
    )
    errors_ms = abs((errors_ns := timestamps_ns - starts_ns) - np.median(errors_ns)) / 1e6
    wrong_slot_mask = errors_ms > 8
    rms_ms = np.sqrt(np.mean(errors_ms[~wrong_slot_mask] ** 2))
    print(
        f"\n{camera_type}: {rms_ms:.3f} ms RMS about a constant; "
        f"{wrong_slot_mask.sum()} of 18000 frames in the wrong slot"
    )
    assert rms_ms < 0.25 and wrong_slot_mask.mean() < 0.002


@pytest.mark.parametrize("camera_type", ["pi", "jetson", "yuyv"])
def test_bursts_succeed_with_dropped_frames_and_skipped_controls(camera_type):
    testbed = CameraTestbed(
        camera_type,
        36e6,
        faults=CameraFaults(drop_probability=0.1, skip_probability=0.1, rng=random.Random(7)),
    )
    camera, correct_count, failed_count = testbed.open_camera(), 0, 0
    for _ in range(200):
        testbed.read_frames(20)
        testbed.scene.exposure_history.clear()
        burst = camera.start_burst([Exposure(4_000_000, 8.0), Exposure(30_000_000, 1.2)])
        while not burst.done.is_set():
            camera.read()
        failed_count += not burst.frames
        actual_exposures_ns = [testbed.find_true_exposure(frame)[1] for frame in burst.frames]
        correct_count += actual_exposures_ns == pytest.approx([4e6, 30e6], rel=0.02)
    print(f"\n{camera_type}: of 200 bursts, {correct_count} correct and {failed_count} reported as failed")
    assert correct_count >= 196
