import numpy as np
import pytest

from steadyedge.board.playback import open_playback_board
from steadyedge.calibration.recording import calibrate
from steadyedge.inputs.recording import open_recording
from steadyedge.live.session import Live
from steadyedge.rig.schema import Rig
from steadyedge.runtime.worker_process import WorkerProcess
from steadyedge.stabilizer import Stabilizer, stabilize_stream
from steadyedge_host.metrics.shake import ShakeMeter, measure_shake
from steadyedge_host.sim.board.clock import VirtualClock
from tests.support.assertions import collect_diagnostics, wait_until
from tests.support.live import open_virtual_run, record_instances

pytestmark = pytest.mark.slow


def measure_shake_after_calibration(live):
    """Return the shake of `live` from the first frame that uses the gyro, and that frame's index."""
    meter, first_index = ShakeMeter(), None
    for index, steady_frame in enumerate(live):
        if first_index is None and "gyro" in steady_frame.shot.source:
            first_index = index
        if first_index is not None:
            meter.push(steady_frame.frame)
    return meter.result().shake, first_index


def measure_offline_shake(recording, first_index):
    rig = calibrate(recording.rig, recording.frames, recording.gyro, recording.ois).rig
    outputs = stabilize_stream(Stabilizer(rig), recording.frames(), recording.gyro, recording.ois)
    return measure_shake(output.frame for index, output in enumerate(outputs) if index >= first_index).shake


def test_uncalibrated_run_saves_calibration_that_next_run_uses(rig_path):
    original_text = rig_path.read_text()
    with (
        collect_diagnostics() as collector,
        open_virtual_run(rig=rig_path, seconds=5, log="logs", quality="lossless") as first_run,
    ):
        shake, first_index = measure_shake_after_calibration(first_run)

    assert first_index < 75
    assert shake < 1.2 * measure_offline_shake(open_recording("logs"), first_index)
    assert {"calibration.completed", "calibration.saved"} <= set(collector.codes)
    saved_rig, true_rig = Rig.load(rig_path), first_run.board.hardware.truth()
    estimate, expected = saved_rig.calibration, true_rig.calibration
    assert np.abs(np.subtract(estimate.camera_from_gyro, expected.camera_from_gyro)).max() < 0.05
    assert estimate.offset_s == pytest.approx(expected.offset_s, abs=0.002)
    assert saved_rig.lens.focal_px == pytest.approx(true_rig.lens.focal_px, rel=0.05)
    assert rig_path.read_text().startswith(original_text)

    with open_virtual_run(rig=rig_path, seconds=1) as second_run:
        assert not second_run.stats()["is_calibrating"]
        second_run.wait()
    assert second_run.stats()["frames_with_gyro"] >= 27


def test_real_time_run_solves_in_worker_process_and_terminates_it(rig_path, monkeypatch):
    workers = record_instances(monkeypatch, WorkerProcess)
    with Live(rig_path) as live:
        wait_until(lambda: live.stats()["frames_with_gyro"], "a frame that uses the gyro")
        wait_until(lambda: Rig.load(rig_path).calibration.camera_from_gyro, "the saved calibration")

    assert [worker.is_alive for worker in workers] == [False]


def test_run_with_stationary_camera_saves_nothing_and_continues_calibrating(rig_path):
    rig_path.write_text(original_text := rig_path.read_text() + 'motion = "still"\n')

    with collect_diagnostics() as collector, open_virtual_run(rig=rig_path) as live:
        live.wait(4.5)
        assert live.stats()["is_calibrating"] and live.stats()["frames_with_gyro"] == 0

    assert "calibration.insufficient_motion" not in collector.codes
    assert rig_path.read_text() == original_text


@pytest.mark.soak
@pytest.mark.parametrize(("camera", "chip"), [("pi", "icm42688"), ("jetson", "lsm9ds1"), ("usb", "mpu6050")])
def test_uncalibrated_run_on_simulated_board_is_within_20_percent_of_offline_shake(camera, chip):
    rig = Rig.model_validate({"camera": {"size": (640, 360)}, "simulation": {"camera": camera, "chip": chip}})

    with open_virtual_run(rig=rig, seconds=10, log="logs", quality="lossless") as live:
        shake, first_index = measure_shake_after_calibration(live)

    offline_shake = measure_offline_shake(
        open_recording("logs", rig=live.board.hardware.truth()), first_index
    )
    print(f"\n{camera}, from frame {first_index}: {shake:.3f} live, {offline_shake:.3f} offline (true rig)")
    assert shake < 1.2 * offline_shake


@pytest.mark.soak
def test_uncalibrated_run_on_running_clip_is_within_20_percent_of_offline_shake(shared_data):
    recording = open_recording(shared_data / "clips" / "running")
    uncalibrated_recording = open_recording(shared_data / "clips" / "running")
    uncalibrated_recording.rig = Rig()

    with Live(open_playback_board(uncalibrated_recording, VirtualClock())) as live:
        shake, first_index = measure_shake_after_calibration(live)

    offline_shake = measure_offline_shake(recording, first_index)
    print(f"\nrunning, from frame {first_index}: {shake:.3f} live, {offline_shake:.3f} offline")
    assert shake < 1.2 * offline_shake
