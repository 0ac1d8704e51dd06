"""Tests burst capture during a live run on the simulated board."""

import os
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest

from steadyedge import ConfigError, DeviceError, Live, OutputError
from steadyedge.bursts import restore_queue
from steadyedge.bursts.restoration import read_burst
from steadyedge.runtime.disk import Disk
from steadyedge.runtime.worker_process import WorkerProcess, WorkerProcessError
from steadyedge.stills.image_io import read_image
from steadyedge_bridge.cameras.buffers import measure_brightness
from tests.support.assertions import expect_error, wait_until
from tests.support.commands import run_command
from tests.support.live import decode_video, open_low_light_board, record_instances

PERIOD_NS = 33_333_333


@pytest.fixture
def start_low_light_run():
    with ExitStack() as cleanup:
        yield lambda live_options, **simulation: cleanup.enter_context(
            Live(open_low_light_board(**simulation), **live_options)
        )


def run_with_one_burst(live):
    """Request a burst after 30 output frames of `live`. Return all output frames and the burst."""
    steady_frames = []
    for steady_frame in live:
        steady_frames.append(steady_frame)
        if len(steady_frames) == 30:
            burst_future = live.request_burst()
    live.close()
    return steady_frames, burst_future.result(0)


def is_inside_input(points_px):
    return (points_px > -0.01).all() and (points_px < [319.01, 179.01]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulation", "lookahead"),
    [
        ({"ois": True}, 10),
        ({}, 0),
        ({"chip": "none"}, 3),
        ({"camera": "jetson", "motion": "hold", "intensity": 5}, 10),
        ({"camera": "usb", "motion": "hold", "intensity": 5}, 10),
    ],
)
def test_burst_keeps_video_continuous_and_loses_no_samples(start_low_light_run, simulation, lookahead):
    live_options = {"log": "logs", "lookahead": lookahead, "seconds": 4.5, "quality": "lossless"}
    live = start_low_light_run(live_options, **simulation)
    if simulation.get("ois"):
        live.board.sensors.start()  # The OIS controller's short buffer needs continuous polling.

    steady_frames, burst = run_with_one_burst(live)

    stats = live.stats()
    synthesized_indices = [index for index, frame in enumerate(steady_frames) if frame.shot.source_time_ns]
    assert len(burst.frames) == 2 and burst.frames[1].exposure_ns <= 4 * PERIOD_NS
    video_brightness = measure_brightness(steady_frames[29].frame)
    assert measure_brightness(burst.frames[1]) == pytest.approx(video_brightness, rel=0.4)
    assert stats["frames_synthesized"] == len(synthesized_indices) >= 3
    assert stats["frames_dropped"] == stats["gyro_samples_lost"] == 0
    assert not any(health["samples_lost"] for health in stats["sensors"].values())
    assert len(steady_frames) == stats["frames_in"] == pytest.approx(135, abs=1)
    assert np.abs(np.diff([frame.time_ns for frame in steady_frames]) / PERIOD_NS - 1)[25:].max() < 0.5
    surrounding_frames = steady_frames[synthesized_indices[0] - 3 : synthesized_indices[-1] + 4]
    lumas = [steady_frame.frame.y.astype(np.float32) for steady_frame in surrounding_frames]
    assert np.abs(np.diff([luma.mean() for luma in lumas])).max() < 2.5
    window = cv2.createHanningWindow((320, 180), cv2.CV_32F)
    shifts_px = [cv2.phaseCorrelate(first * window, second * window)[0] for first, second in pairwise(lumas)]
    assert np.abs(np.diff(shifts_px, axis=0)).max() < 1.0
    corners_px = [[0, 0], [319, 0], [0, 179], [319, 179]]
    assert all(is_inside_input(steady_frames[i].input_from_output(corners_px)) for i in synthesized_indices)
    assert run_command("replay", "logs", "--verify", "-o", "replayed.y4m").exit_status == 0
    replayed_frames = decode_video("replayed.y4m")
    assert len(replayed_frames) == len(steady_frames)
    for index in synthesized_indices:
        assert np.array_equal(replayed_frames[index].to_ndarray()[:180], steady_frames[index].frame.y)


@pytest.mark.slow
def test_synthesized_frames_during_fast_rotation_stay_inside_input(start_low_light_run):
    live = start_low_light_run({"seconds": 3, "lookahead": 0, "crop": 0.03}, motion="wave")

    steady_frames, _ = run_with_one_burst(live)

    border_px = [[x, y] for x in (0, 160, 319) for y in (0, 90, 179)]
    input_px = [frame.input_from_output(border_px) for frame in steady_frames if frame.shot.source_time_ns]
    assert input_px and is_inside_input(np.array(input_px))


def test_burst_in_bright_light_uses_a_video_frame(start_low_light_run):
    live = start_low_light_run({"seconds": 2}, light=1)

    _, burst = run_with_one_burst(live)

    assert len(burst.frames) == 1 and live.stats()["frames_synthesized"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_stalled", "expected_code"), [(False, "burst.exposures_not_applied"), (True, "burst.interrupted")]
)
def test_failed_burst_restores_camera_controls(start_low_light_run, is_stalled, expected_code):
    live = start_low_light_run({"log": "logs"}, motion="hold", intensity=6)
    hardware = live.board.hardware
    exposure_history = hardware.frame_source.exposure_history
    live.wait(3)
    _, exposure_ns, gain = exposure_history[-1]

    hardware.faults.skip_probability = float(not is_stalled)
    still_future = live.snap()
    live.wait(0.4)
    hardware.faults.stalled = is_stalled
    while not still_future.done():
        live.wait(0.1)
    hardware.faults.skip_probability = 0
    live.wait(2)

    with expect_error(DeviceError, expected_code):
        still_future.result()
    controls = hardware.camera_model.active_controls
    assert controls["FrameDurationLimits"] == (33333, 33333) and not controls["AnalogueGain"]
    assert controls.get("AwbEnable", True)
    assert np.prod(exposure_history[-1][1:]) == pytest.approx(exposure_ns * gain, rel=0.15)
    assert (live.stats()["bursts_failed"], live.stats()["gyro_samples_lost"]) == (1, 0)
    burst_future = live.request_burst()
    live.wait(1.5)
    live.close()
    assert len(burst_future.result(0).frames) == 2 and not Path("stills").exists()
    assert run_command("replay", "logs", "--verify").exit_status == 0


@pytest.mark.slow
def test_still_is_restored_by_low_priority_worker_and_reproduced_by_replay(start_low_light_run, monkeypatch):
    workers = record_instances(monkeypatch, WorkerProcess)
    live = start_low_light_run({"log": "logs"}, motion="hold", intensity=4, light=0.002)
    live.wait(1.5)

    still_future = live.snap()
    live.wait(1.5)
    (worker,) = wait_until(lambda: workers, "the worker process")
    assert read_burst(Path("stills/still-0001.mcap")).gyro is not None
    still_path = still_future.result(600)
    assert os.getpriority(os.PRIO_PROCESS, worker.pid) == 19
    live.close()
    assert run_command("replay", "logs", "stills/still-0001.mcap", "--stills", "replayed").exit_status == 0

    assert still_path == Path("stills/still-0001.jpg") and not worker.is_alive
    assert "still.written" in [diagnostic.code for diagnostic in live.take_notices()]
    log_image, burst_image = (cv2.imread(f"replayed/{name}-01.png") for name in ("log-0001", "still-0001"))
    assert np.array_equal(log_image, burst_image) and cv2.PSNR(log_image, read_image(still_path).pixels) > 35
    short_frame, long_frame = frames = read_burst(still_path.with_suffix(".mcap")).frames
    hardware = live.board.hardware
    noiseless_camera = replace(hardware.frame_source.video_camera, noise=0.0)
    motion_time_s = float(hardware.timeline.motion_s_from_clock_ns(short_frame.time_ns))
    gain = long_frame.exposure_ns * long_frame.gain / short_frame.exposure_ns
    true_image = noiseless_camera.frame(motion_time_s, short_frame.exposure_ns / 1e9, gain).to_bgr()
    assert cv2.PSNR(log_image, true_image) > max(cv2.PSNR(frame.to_bgr(), true_image) for frame in frames) + 3
    assert run_command("replay", "logs", "--stills", "replayed").exit_status != 0


def test_periodic_bursts_are_numbered_and_saved_when_worker_fails(start_low_light_run, monkeypatch):
    class FailingWorker:
        def __init__(self, *_):
            pass

        def call(self, *_, **__):
            raise WorkerProcessError("exited", code="worker.no_response")

    monkeypatch.setattr(restore_queue, "WorkerProcess", FailingWorker)
    Path("stills").mkdir()
    Path("stills/still-0007.JPG").write_text("existing")
    live = start_low_light_run({"seconds": 3.5, "snap_every_s": 1}, light=1)

    live.wait()
    live.close()

    expected_names = ["still-0007.JPG", *(f"still-{number:04}.mcap" for number in (8, 9, 10))]
    assert sorted(path.name for path in Path("stills").iterdir()) == expected_names
    diagnostic = live.take_notices()[-1]
    assert diagnostic.code == "worker.no_response" and "stills/still-0010.mcap" in diagnostic.text
    assert (live.stats()["bursts_taken"], live.stats()["stills_waiting"]) == (3, 0)


def test_snap_reports_full_disk_full_queue_and_end_of_run(start_low_light_run):
    class FullDisk(Disk):
        def get_free_bytes(self, directory):
            return 1000

    live = start_low_light_run({"disk": FullDisk()})
    unsaved_future = live.snap()
    live.wait(1.5)
    queued_futures = [live.snap() for _ in range(4)]
    with expect_error(DeviceError, "burst.request_queue_full"):
        live.snap()
    live.close()

    with expect_error(OutputError, "disk.full"):
        unsaved_future.result(0)
    assert not any(Path("stills").iterdir())
    assert [future.exception(0).code for future in queued_futures] == ["burst.cancelled"] * 4
    with expect_error(ConfigError, "run.ended"):
        live.snap()
