"""Tests that the gyro matches the optical flow in scale, axes and timing. These tests need motion."""

import numpy as np
import pytest

from steadyedge.calibration.policy import has_essential_parameters, reset_calibration


def estimate_calibration(motion_run, frame_slice=slice(None)):
    """Estimate a calibration from `frame_slice` of `motion_run`, keeping only the lens of the rig."""
    rig = reset_calibration(motion_run.board.rig, keep_lens=True)
    calibration_result = motion_run.recorder.estimate_parameters(rig, frame_slice=frame_slice)
    if not calibration_result.estimates:
        pytest.fail(" ".join(calibration_result.notices) or "No gyro samples.", pytrace=False)
    return calibration_result.rig.calibration


def compute_middle_row_offset_s(calibration, motion_run):
    """Return the time offset at the middle row, where an error in the readout time cancels."""
    readout_s = calibration.readout_s
    if readout_s is None:
        readout_s = (motion_run.recorder.latest_frame.readout_ns or 0) / 1e9
    return calibration.offset_s + abs(readout_s) / 2


@pytest.fixture(scope="module")
def estimate(motion_run):
    return estimate_calibration(motion_run)


@pytest.fixture(scope="module")
def expected(rig, motion_run):
    if has_essential_parameters(rig):
        return rig.calibration
    if rig.simulation:
        return motion_run.board.hardware.truth(motion_run.recorder.window.timings).calibration
    return pytest.skip("the rig is not calibrated: run `steadyedge calibrate`")


def test_gyro_scale_matches_optical_flow(estimate, record_metric):
    assert record_metric("gyro_scale", estimate.gyro_scale) == pytest.approx(1, abs=0.1)


def test_time_offset_is_constant(motion_run, record_metric):
    middle_index = len(motion_run.recorder.window.timings) // 2
    first_offset_s, second_offset_s = (
        compute_middle_row_offset_s(estimate_calibration(motion_run, frame_slice), motion_run)
        for frame_slice in (slice(middle_index), slice(middle_index, None))
    )
    assert abs(record_metric("offset_change_s", second_offset_s - first_offset_s)) < 0.001


def test_time_offset_matches_rig(estimate, expected, motion_run, record_metric):
    offset_s = record_metric("offset_s", compute_middle_row_offset_s(estimate, motion_run))
    assert offset_s == pytest.approx(compute_middle_row_offset_s(expected, motion_run), abs=0.001)


def test_extrinsics_match_rig(estimate, expected, record_metric):
    cosine = (np.vdot(estimate.camera_from_gyro, expected.camera_from_gyro) - 1) / 2
    assert record_metric("axes_error_deg", np.degrees(np.arccos(np.clip(cosine, -1, 1)))) < 5


def test_ois_gain_is_observable(estimate, motion_run):
    if motion_run.board.rig.hall is None:
        pytest.skip("the rig has no Hall sensor")
    assert estimate.ois_gain is not None


def test_devices_lose_no_data_during_motion(motion_run):
    """Motion reveals intermittent connections, which cause dropped frames, bus errors or resets."""
    assert motion_run.recorder.dropped_frame_count == 0
    for name, health in motion_run.health.items():
        assert (name, health.samples_lost, health.bus_errors, health.resets) == (name, 0, 0, 0)
