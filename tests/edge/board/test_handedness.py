"""Tests the Sense HAT's left-handed axes, with new rigs and with rigs calibrated by release 0.1.0."""

from types import SimpleNamespace

import numpy as np
import pytest

from steadyedge.board import open_board
from steadyedge.calibration.axes import fit_extrinsics
from steadyedge.calibration.persistence import CalibrationStore
from steadyedge.calibration.policy import reset_calibration
from steadyedge.calibration.result import CalibrationResult
from steadyedge.rig.schema import Rig
from steadyedge_host.sim.board.clock import VirtualClock
from tests.support.commands import run_command
from tests.support.simulated_boards import create_simulated_rig, use_virtual_clock, write_simulated_rig

RELEASED_CALIBRATION = {
    "camera_from_gyro": [[0, 1, 0], [0, 0, -1], [1, 0, 0]],
    "gyro_bias_rad_s": [0.004, -0.006, 0.003],
}
"""The ground-truth calibration of the simulated Sense HAT in release 0.1.0."""


def assert_camera_rates_match_truth(rig):
    with open_board(rig, clock=VirtualClock()) as board:
        board.sensors.run_until(board.clock.now_ns() + 1_500_000_000)
        gyro, _ = board.sensors.take()
        calibration = board.rig.calibration
        rate_rad_s = (gyro.rate_rad_s - calibration.gyro_bias_rad_s) @ np.transpose(
            calibration.camera_from_gyro
        )
        errors_rad_s = rate_rad_s - board.hardware.timeline.compute_rate_rad_s(gyro.time_ns)
    assert np.abs(errors_rad_s[-500:]).max() < 0.02
    assert np.abs(errors_rad_s[-500:].mean(axis=0)).max() < 0.001


@pytest.mark.slow
def test_released_rig_stays_correct_after_doctor_and_run_rewrite_it(tmp_path, monkeypatch):
    use_virtual_clock(monkeypatch)
    source_path = write_simulated_rig(tmp_path, {"calibration": RELEASED_CALIBRATION}, chip="lsm9ds1")
    assert_camera_rates_match_truth(source_path)

    run_command("doctor", "--rig", source_path, "-o", path := tmp_path / "new.toml")
    result = CalibrationResult(Rig.load(path).with_calibration(offset_s=0.0), {"offset_s": ""})
    CalibrationStore(path).save_result(result)

    assert (Rig.load(path).gyro.chip, Rig.load(path).calibration.offset_s) == ("lsm9ds1", 0)
    assert_camera_rates_match_truth(path)


def test_gyro_settings_use_native_axes_only_while_extrinsics_have_reflection():
    rig = Rig(calibration=RELEASED_CALIBRATION)
    assert rig.gyro.uses_native_axes
    assert rig.with_table("gyro", rate_hz=500).gyro.uses_native_axes
    assert Rig.from_toml(rig.to_toml(), "rig") == rig
    assert "gyro]" not in rig.to_toml()
    assert reset_calibration(rig, keep_lens=False) == Rig()


@pytest.mark.parametrize("camera_table", [{}, {"hflip": True}, {"vflip": True}])
def test_uncalibrated_sense_hat_is_right_handed_with_any_image_flip(camera_table):
    rig = create_simulated_rig({"camera": camera_table}, chip="lsm9ds1")
    with open_board(rig, clock=VirtualClock()) as board:
        assert board.is_gyro_right_handed
        true_calibration = board.hardware.truth().calibration
    assert np.linalg.det(true_calibration.camera_from_gyro) == pytest.approx(1)
    if not camera_table:
        assert_camera_rates_match_truth(rig.with_values(calibration=true_calibration))


def test_fit_extrinsics_of_right_handed_gyro_ignores_spurious_roll():
    gyro_deltas = np.random.default_rng(0).normal(size=(100, 3)) * (1, 1, 0.01)
    alignment = SimpleNamespace(gyro_deltas=gyro_deltas, flow_deltas_rad=gyro_deltas * (1, 1, -1))
    (extrinsics,) = fit_extrinsics(alignment, is_gyro_right_handed=True)
    assert extrinsics == pytest.approx(np.eye(3), abs=0.01)
