import numpy as np
import pytest

from steadyedge import Lens, Rig
from steadyedge.calibration.policy import (
    apply_parameter_values,
    has_essential_parameters,
    needs_calibration,
    reset_calibration,
    reset_recording_parameters,
)

CALIBRATED_RIG = Rig(lens=Lens.create_pinhole((320, 180))).with_calibration(
    camera_from_gyro=np.eye(3).tolist(), offset_s=0.01, readout_s=0.02, ois_gain=np.eye(2).tolist()
)


@pytest.mark.parametrize(
    ("missing_name", "unrevealed", "conditions", "expected"),
    [
        ("gyro_bias_rad_s", (), {}, False),
        ("lens", (), {}, True),
        ("lens", ("lens",), {}, False),
        ("lens", ("lens",), {"retry_unobservable": True}, True),
        ("offset_s", ("offset_s",), {}, True),
        ("ois_gain", (), {}, True),
        ("ois_gain", (), {"has_ois": False}, False),
        ("readout_s", (), {}, True),
        ("readout_s", (), {"has_readout_time": True}, False),
    ],
)
def test_needs_calibration_only_for_applicable_required_parameter(
    missing_name, unrevealed, conditions, expected
):
    rig = apply_parameter_values(CALIBRATED_RIG, {missing_name: None}).with_calibration(unrevealed=unrevealed)

    assert needs_calibration(rig, **{"has_ois": True, "has_readout_time": False} | conditions) is expected


def test_reset_recording_parameters_retains_device_parameters():
    rig = reset_recording_parameters(CALIBRATED_RIG.with_calibration(drift=1e-4, unrevealed=("lens",)))

    assert rig == CALIBRATED_RIG.with_calibration(offset_s=None)
    assert has_essential_parameters(CALIBRATED_RIG) and not has_essential_parameters(rig)


def test_reset_calibration_retains_lens_only_on_request():
    assert reset_calibration(CALIBRATED_RIG, keep_lens=False) == Rig()
    assert reset_calibration(CALIBRATED_RIG, keep_lens=True) == Rig(lens=CALIBRATED_RIG.lens)
