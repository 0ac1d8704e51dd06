import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from steadyedge.board.playback import open_playback_board
from steadyedge.inputs.recording import open_recording
from steadyedge.live.session import Live
from steadyedge.log.entries import HEALTH_TOPIC, MARKERS_TOPIC, FrameInfo, LoggedTransform
from steadyedge.log.reader import Log
from steadyedge.stabilizer import Stabilizer, stabilize_stream
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import GyroSamples
from steadyedge_host.sim.board.clock import VirtualClock
from tests.support.assertions import expect_error, wait_until
from tests.support.live import create_small_rig, decode_video, read_notes


def test_every_frame_reaches_iterator_file_and_log(start_virtual_run):
    live = start_virtual_run("out.mp4", log="logs", seconds=1.5)

    steady_frames = list(live)
    live.close()

    stats = live.stats()
    assert len(steady_frames) == stats["frames_in"] == stats["frames_out"] == 45
    assert stats["frames_dropped"] == stats["gyro_samples_lost"] == 0
    assert stats["delay_ms_p50"] == pytest.approx(333 + 30, abs=25)
    values_by_code = {diagnostic.code: diagnostic.values for diagnostic in live.take_notices()}
    assert values_by_code["run.lookahead_delay"]["delay_ms"] == pytest.approx(333, abs=0.5)
    decoded_frames, times_ns = decode_video("out.mp4"), [frame.time_ns for frame in steady_frames]
    expected_times_s = [(time_ns - times_ns[0]) / 1e9 for time_ns in times_ns]
    assert [frame.time for frame in decoded_frames] == pytest.approx(expected_times_s, abs=1e-4)
    for decoded_frame, steady_frame in zip(decoded_frames, steady_frames, strict=True):
        assert np.abs(decoded_frame.to_ndarray()[:180] - steady_frame.frame.y.astype(int)).mean() < 6
    assert [transform.time_ns for transform in Log("logs").only(LoggedTransform)] == times_ns
    assert read_notes("logs", HEALTH_TOPIC)[-1].values["frames_out"] == 45


def test_close_during_iteration_flushes_lookahead(start_virtual_run):
    with start_virtual_run("out.mp4") as live:
        next(iter(live))

    assert len(decode_video("out.mp4")) == live.stats()["frames_in"] == 11


def test_settings_override_rig_and_unknown_setting_raises(start_virtual_run):
    live = start_virtual_run(lookahead=0, crop=None, size=(160, 90))

    assert next(iter(live)).frame.size == (160, 90)
    assert live.board.rig.stabilization.crop == create_small_rig().stabilization.crop
    with expect_error(ConfigError, "rig.unknown_key", "look_ahead"):
        start_virtual_run(look_ahead=0)


@pytest.mark.slow
def test_zero_lookahead_waits_bounded_time_for_gyro(start_virtual_run):
    live = start_virtual_run(lookahead=0)
    live.wait(2.5)
    initial_stats = live.stats()

    live.wait(1)

    final_stats = live.stats()
    frame_count = final_stats["frames_in"] - initial_stats["frames_in"]
    assert final_stats["frames_with_gyro"] - initial_stats["frames_with_gyro"] == frame_count
    assert 0 < final_stats["latency_ms_p99"] < 1000 / 30 / 2


def test_log_can_be_started_marked_and_stopped_during_run(start_virtual_run):
    live = start_virtual_run()
    live.wait(0.5)
    with expect_error(ConfigError, "log.not_recording"):
        live.mark()

    first_directory = live.start_recording()
    live.wait(0.5)
    live.mark("pothole")
    live.log.add_values("gps/fix", {"latitude": 51.5})
    assert live.start_recording() == first_directory
    live.stop_recording()
    second_directory = live.start_recording()

    assert (first_directory.name, second_directory.name) == ("log-0001", "log-0002")
    assert [marker.text for marker in read_notes(first_directory, MARKERS_TOPIC)] == ["pothole"]
    assert read_notes(first_directory, "/user/gps/fix")[0].values == {"latitude": 51.5}
    assert 14 <= len(list(Log(first_directory).only(FrameInfo))) <= 16


def test_log_playback_matches_offline_stabilization(start_virtual_run):
    with start_virtual_run(log="logs", seconds=2, stabilize=False) as recording_run:
        recording_run.wait()
    recording = open_recording("logs", rig=recording_run.board.hardware.truth())
    expected_frames = list(stabilize_stream(Stabilizer(recording.rig), recording.frames(), recording.gyro))
    clock = VirtualClock()
    start_ns = clock.now_ns()

    with Live(open_playback_board(recording, clock)) as live:
        actual_frames = list(live)

    assert len(actual_frames) == len(expected_frames) == 60
    assert clock.now_ns() - start_ns == pytest.approx(2e9, rel=0.03)
    assert live.stats()["frames_with_gyro"] >= 57
    for actual, expected in zip(actual_frames, expected_frames, strict=True):
        assert actual.shot.world_from_real == pytest.approx(expected.shot.world_from_real, abs=1e-4)
        # In a live run, a late sample batch reduces the look-ahead by one frame, so the paths diverge slowly.
        assert np.abs(actual.shot.mesh.input_px - expected.shot.mesh.input_px).max() < 1


def test_frame_gap_in_playback_is_a_temporary_stall(start_virtual_run):
    with start_virtual_run(log="logs", seconds=1, stabilize=False) as recording_run:
        recording_run.wait()
    recording = open_recording("logs")
    frames = list(recording.frames())
    frames[15:] = [replace(frame, time_ns=frame.time_ns + 3 * 10**9) for frame in frames[15:]]
    recording.frames = lambda: iter(frames)

    with Live(open_playback_board(recording, VirtualClock())) as live:
        assert len(list(live)) == 30

    assert {"cause": "playback.frame_gap"} in [diagnostic.values for diagnostic in live.take_notices()]


def test_every_gyro_sample_is_logged_once(start_virtual_run):
    with start_virtual_run(log="logs", seconds=1, stabilize=False) as live:
        live.wait()

    time_ns = np.concatenate([batch.time_ns for batch in Log("logs").only(GyroSamples)])
    assert len(time_ns) == live.stats()["sensors"]["gyro"]["samples"] > 950
    assert np.all(np.diff(time_ns) > 0)


def test_run_without_gyro_feeds_flow_rate_to_exposure_control(start_virtual_run):
    live = start_virtual_run(rig=create_small_rig().with_table("simulation", chip="none"))

    live.wait(1)

    assert live.stats()["source"] == "flow"
    assert live.board.camera.shake_rad_s > 0.02


@pytest.mark.slow
def test_slow_consumer_misses_frames_without_blocking_run():
    with Live(create_small_rig(), lookahead=0) as live:
        steady_frames = iter(live)
        first_frame = next(steady_frames)
        wait_until(lambda: live.stats()["frames_missed_by_iterator"] > 5, "missed frames")
        assert next(steady_frames).time_ns - first_frame.time_ns > 5 * 33e6


@pytest.mark.slow
def test_frames_after_end_of_run_are_not_counted_as_overrun():
    with Live(create_small_rig(), seconds=0.2) as live:
        live.wait()
        overrun_count = live.stats()["frames_overrun"]
        time.sleep(0.6)

        assert live.stats()["frames_overrun"] <= overrun_count + 1


@pytest.mark.slow
def test_exception_on_capture_thread_is_raised_by_wait():
    def raise_read_error(_timeout_s):
        raise InputError("Injected error.", code="test.injected")

    live = Live(create_small_rig(), log="logs")
    live.board.camera.read = raise_read_error

    with expect_error(InputError, "test.injected"), live:
        live.wait(60)
    assert not live.stats()["log"]["is_recording"]


@pytest.mark.slow
def test_warm_up_loads_every_kernel_that_a_run_uses(rig_path):
    rig_path.write_text(rig_path.read_text() + "ois = true\n")
    program = """
import gc, sys
from steadyedge.board import open_board
from steadyedge.live.session import Live
from steadyedge.live.warm_up import warm_up_kernels
from steadyedge_host.sim.board.clock import VirtualClock

def list_loaded_kernels():
    kernels = [item for item in gc.get_objects() if type(item).__name__ == "CPUDispatcher" and item.overloads]
    return {(kernel.py_func.__module__, kernel.__name__, len(kernel.overloads)) for kernel in kernels}

board = open_board(sys.argv[1], clock=VirtualClock())
board.rig = board.hardware.truth().with_defaults_from(board.rig)
warm_up_kernels(board.rig, board.camera.info.size)
warmed_kernels = list_loaded_kernels()
with Live(board, seconds=1.5) as live:
    live.wait()
assert live.stats()["frames_with_gyro"] > 40
late_kernels = list_loaded_kernels() - warmed_kernels
print(sorted(kernel for kernel in late_kernels if kernel[0].startswith("steadyedge.")))
"""
    process = subprocess.run([sys.executable, "-c", program, rig_path], capture_output=True, text=True)

    assert process.stdout.strip() == "[]", process.stderr
