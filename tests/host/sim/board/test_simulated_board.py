"""Tests that frames from the simulated board's pre-rendered loop match frames rendered on demand."""

import time

import cv2
import numpy as np
import pytest

from steadyedge.board import open_board
from steadyedge.rig.schema import Rig, Simulation
from steadyedge_bridge.cameras.driver import Exposure
from steadyedge_host.sim import MOTION_KINDS, SimCamera
from steadyedge_host.sim.board.clock import VirtualClock


def open_simulated_board(**simulation):
    return open_board(Rig(camera={"size": (320, 180)}, simulation=simulation), clock=VirtualClock())


def measure_misalignment_px(board, frame):
    """Return the shift between `frame` and a frame rendered at its ground-truth exposure time."""
    frame_source = board.hardware.frame_source
    start_ns, exposure_ns, gain = frame_source.exposure_history[-1]
    start_s = float(board.hardware.timeline.motion_s_from_clock_ns(start_ns))
    expected_frame = frame_source.video_camera.frame(start_s, exposure_ns / 1e9, gain)
    return np.hypot(*cv2.phaseCorrelate(np.float32(frame.y), np.float32(expected_frame.y))[0])


def measure_sharpness(frame):
    smoothed_luma = cv2.GaussianBlur(np.float32(frame.y), (0, 0), 1)
    return cv2.Laplacian(smoothed_luma, -1).std() / smoothed_luma.mean()


def measure_noise(frame):
    return np.median(abs(np.diff(np.int16(frame.y))))


def test_simulation_settings_accept_every_motion_kind():
    assert [Simulation(motion=kind).motion for kind in MOTION_KINDS] == list(MOTION_KINDS)


@pytest.mark.parametrize("camera", ["pi", "jetson", "usb"])
def test_loop_stays_synchronized_after_reopen_without_rendering(camera, monkeypatch):
    with open_simulated_board(camera=camera, ois=True) as board:
        for _ in range(2):
            misalignments_px = [measure_misalignment_px(board, board.camera.read()) for _ in range(20)]
            assert max(misalignments_px) < 0.4
            assert max(misalignments_px[10:]) < 0.1
            with monkeypatch.context() as patch:
                patch.delattr(SimCamera, "frame")
                board.clock.sleep_ns(15_000_000)
                board.camera.reopen()
                for _ in range(100):
                    board.camera.read()
                board.camera.reopen()


def test_burst_frames_have_blur_and_noise_of_their_exposures():
    with open_simulated_board(light=0.02, motion="run") as board:
        video_frame = board.camera.read()
        total_exposure_ns = video_frame.exposure_ns * video_frame.gain
        burst = board.camera.start_burst(
            [Exposure(4_000_000, total_exposure_ns / 4e6), Exposure(60_000_000, total_exposure_ns / 60e6)]
        )
        while not burst.done.is_set():
            board.camera.read()
        short_frame, long_frame = burst.result()
    assert short_frame.y.mean() == pytest.approx(long_frame.y.mean(), rel=0.15)
    assert measure_sharpness(long_frame) < 0.8 * measure_sharpness(short_frame)
    assert measure_noise(short_frame) > measure_noise(long_frame)


def test_capture_stills_uses_full_resolution_and_resumes_video():
    with open_simulated_board(camera="usb") as board:
        board.hardware.camera_model.modes = {b"YUYV": {(320, 180): (30,), (640, 360): (15,)}}
        exposure_ns = board.camera.read().exposure_ns
        stills = board.camera.capture_stills([Exposure(exposure_ns // 2), Exposure(exposure_ns * 2)])
        assert [still.size for still in stills] == [(640, 360)] * 2
        assert measure_misalignment_px(board, board.camera.read()) < 0.4


@pytest.mark.soak
@pytest.mark.parametrize("size", [(1280, 720), (1920, 1080)])
def test_real_time_cpu_time_per_frame_is_within_limit(size, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    rig, open_times_s = Rig(camera={"size": size}, simulation={}), []
    for _ in range(2):
        start_s = time.process_time()
        with open_board(rig) as board:
            open_times_s.append(time.process_time() - start_s)
            board.sensors.start()
            start_s = time.process_time()
            for _ in range(150):
                board.camera.read()
            frame_ms = (time.process_time() - start_s) / 150 * 1e3
    uncached_s, cached_s = open_times_s
    print(f"\n{size}: {uncached_s:.1f} s to start, {cached_s:.1f} s cached, {frame_ms:.1f} ms per frame")
    assert frame_ms < 8
