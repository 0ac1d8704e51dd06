import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyedge.board.hardware import open_devices
from steadyedge.doctor.interactive_calibration import InteractiveCalibration
from steadyedge_bridge.errors import DeviceError
from steadyedge_host.sim.board import simulated_board
from tests.support.assertions import expect_error
from tests.support.simulated_boards import create_simulated_board

pytestmark = pytest.mark.slow

EXTRINSICS_TABLES = {"calibration": {"camera_from_gyro": [[0, -1, 0], [0, 0, -1], [1, 0, 0]]}}


def measure_calibration_errors(tables=None, **simulation):
    """Calibrate through the production drivers. Return the offset, extrinsics and focal length errors."""
    rig, hardware = create_simulated_board(tables, **simulation)
    with open_devices(rig, hardware) as board:
        calibration = InteractiveCalibration(board, rig)
        estimated_rig = calibration.run_rounds(60).rig
        true_rig = hardware.truth(calibration.recorder.window.timings)
    estimate, expected = estimated_rig.calibration, true_rig.calibration
    cosine = (np.vdot(estimate.camera_from_gyro, expected.camera_from_gyro) - 1) / 2
    focal_error = abs(estimated_rig.lens.focal_px[0] / true_rig.lens.focal_px[0] - 1)
    return (
        1e3 * abs(estimate.offset_s - expected.offset_s),
        np.degrees(np.arccos(min(cosine, 1))),
        focal_error,
    )


@pytest.mark.parametrize("tables", [None, EXTRINSICS_TABLES], ids=["unknown extrinsics", "known extrinsics"])
def test_calibration_on_rover_with_jetson_timestamps_is_accurate(tables):
    offset_error_ms, axes_error_deg, focal_error = measure_calibration_errors(
        tables, camera="jetson", motion="rover", loop=False
    )
    assert offset_error_ms < 1
    assert axes_error_deg < 2
    assert focal_error < 0.05


@pytest.mark.parametrize(
    ("camera_table", "simulation"),
    [
        ({"hflip": True}, {"chip": "lsm9ds1", "ois": True}),
        ({"hflip": True, "vflip": True}, {"camera": "usb"}),
    ],
)
def test_calibration_with_mirrored_gyro_or_flipped_camera_is_accurate(camera_table, simulation):
    offset_error_ms, axes_error_deg, focal_error = measure_calibration_errors(
        {"camera": camera_table}, motion="wave", **simulation
    )
    assert offset_error_ms < 1
    assert axes_error_deg < 2
    assert focal_error < 0.05


@pytest.mark.parametrize(
    ("tilt_deg", "simulation"),
    [
        ((3, 0, 0), {"motion": "wave"}),
        ((25, -35, 20), {"motion": "wave", "chip": "lsm9ds1"}),
        ((20, 30, -10), {"motion": "rover", "camera": "jetson", "loop": False}),
    ],
)
def test_calibration_with_tilted_gyro_is_accurate(monkeypatch, tilt_deg, simulation):
    tilt_matrix = Rotation.from_rotvec(tilt_deg, degrees=True).as_matrix()
    monkeypatch.setattr(simulated_board, "CAMERA_FROM_GYRO", tilt_matrix @ simulated_board.CAMERA_FROM_GYRO)
    offset_error_ms, axes_error_deg, _ = measure_calibration_errors(**simulation)
    assert offset_error_ms < 1
    assert axes_error_deg < 1


@pytest.mark.soak
@pytest.mark.parametrize("motion", ["wave", "rover", "vehicle"])
def test_calibration_with_jetson_timestamps_meets_limits_over_eight_seeds(motion):
    errors_by_seed = [
        measure_calibration_errors(
            {"camera": {"size": (640, 360)}} | (EXTRINSICS_TABLES if seed % 2 else {}),
            camera="jetson",
            motion=motion,
            loop=False,
            seed=seed,
        )
        for seed in range(10, 18)
    ]
    offset_error_ms, axes_error_deg, focal_error = np.max(errors_by_seed, axis=0)
    print(
        f"\n{motion}, maximum error: offset {offset_error_ms:.2f} ms, axes {axes_error_deg:.1f}°, "
        f"focal length {focal_error:.1%}"
    )
    assert offset_error_ms < 1
    assert axes_error_deg < 3
    assert focal_error < 0.1


def test_calibration_reports_disconnected_gyro():
    rig, hardware = create_simulated_board()
    with open_devices(rig, hardware) as board, expect_error(DeviceError, "calibration.gyro_disconnected"):
        hardware.gyro.vanish()
        InteractiveCalibration(board, rig).run_rounds(2)
