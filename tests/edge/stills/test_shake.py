import numpy as np
import pytest

from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Calibration, Rig
from steadyedge.stills.shake import Exposure, Shake
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import GyroSamples, OisSamples
from tests.support.assertions import expect_error


def compute_displacements_px(rate_rad_s, point_px, ois_rate=None, readout_ns=0):
    """Return the displacements of `point_px` at the start and the end of the long exposure."""
    time_ns = np.arange(0, 500_000_000, 1_000_000)
    calibration = Calibration(
        camera_from_gyro=((1, 0, 0), (0, 1, 0), (0, 0, 1)), ois_gain=((0.01, 0), (0, 0.01))
    )
    shake = Shake.from_sensors(
        Rig(lens=Lens.create_pinhole((201, 101), 500), calibration=calibration),
        GyroSamples(time_ns, np.tile(np.float64(rate_rad_s), (len(time_ns), 1))),
        ois_rate and OisSamples(time_ns, np.outer(time_ns / 1e9, ois_rate)),
        Exposure(100_000_000, 0, 0),
        Exposure(200_000_000, 100_000_000, readout_ns),
    )
    return shake.compute_paths_px((101, 201), np.array([point_px], float))[0, [0, -1]] - point_px


def test_path_with_rightward_yaw_moves_left():
    displacements_px = compute_displacements_px((0, 0.1, 0), (100, 50))

    assert displacements_px == pytest.approx(np.array([[-5, 0], [-10, 0]]), abs=0.05)


def test_path_with_clockwise_roll_moves_up_at_right_edge():
    displacements_px = compute_displacements_px((0, 0, 0.1), (200, 50))

    assert displacements_px == pytest.approx(np.array([[0, -1], [0, -2]]), abs=0.05)


def test_path_with_ois_shift_moves_in_same_direction():
    displacements_px = compute_displacements_px((0, 0, 0), (100, 50), ois_rate=(0, 10))

    assert displacements_px == pytest.approx(np.array([[0, 2.01], [0, 4.02]]), abs=0.05)


@pytest.mark.parametrize(("readout_ns", "expected_start_px"), [(40_000_000, -7), (-40_000_000, -5)])
def test_path_of_bottom_row_is_delayed_by_readout_direction(readout_ns, expected_start_px):
    displacements_px = compute_displacements_px((0, 0.1, 0), (100, 100), readout_ns=readout_ns)

    assert displacements_px[0, 0] == pytest.approx(expected_start_px, abs=0.05)


def test_from_sensors_without_long_exposure_time_raises_input_error(burst):
    with expect_error(InputError, "shake.exposure_time_missing"):
        Shake.from_sensors(burst.rig, burst.gyro, None, burst.exposures[0], Exposure(1_060_000_000, 0))
