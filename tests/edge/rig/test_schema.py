import numpy as np
import pytest
from pydantic import ValidationError

from steadyedge import Lens, Rig
from steadyedge.rig.stabilization import Stabilization
from steadyedge_bridge.errors import ConfigError
from tests.support.assertions import expect_error

LENS = Lens.create_pinhole((320, 180), 225.33823986812635)


def test_with_calibration_replaces_only_named_values_exactly():
    original = Rig(lens=LENS).with_calibration(offset_s=0.1 + 0.2, drift=1e-5)

    edited = original.with_calibration(drift=None, readout_s=np.float64(1 / 60), ois_gain=[[1, 0], [0, 1]])

    assert (edited.calibration.offset_s, edited.calibration.readout_s) == (0.1 + 0.2, 1 / 60)
    assert (edited.calibration.drift, edited.calibration.ois_gain) == (None, ((1, 0), (0, 1)))
    assert edited.lens == LENS
    assert original.calibration.drift == 1e-5


def test_with_table_creates_missing_table():
    assert Rig().with_table("simulation", ois=True).simulation.ois


@pytest.mark.parametrize(
    ("edit_rig", "code", "key"),
    [
        (lambda rig: rig.with_calibration(drift=0.5), "rig.invalid_value", "calibration.drift"),
        (lambda rig: rig.with_calibration(offset_s=np.nan), "rig.invalid_value", "calibration.offset_s"),
        (lambda rig: rig.with_calibration(offset=0), "rig.unknown_key", "calibration.offset"),
        (lambda rig: rig.with_table("camera", fps=-1), "rig.invalid_value", "camera.fps"),
        (lambda rig: rig.with_lens("wide"), "rig.invalid_value", "lens"),
        (lambda rig: rig.with_values(lenses=None), "rig.unknown_key", "lenses"),
        (lambda rig: rig.with_stabilization(crop=0.5), "rig.invalid_value", "crop"),
        (lambda rig: rig.with_stabilization(look_ahead=None), "rig.unknown_key", "look_ahead"),
    ],
)
def test_rig_edit_rejects_invalid_key_or_value(edit_rig, code, key):
    with expect_error(ConfigError, code, key):
        edit_rig(Rig())


def test_with_stabilization_keeps_rig_value_for_none():
    rig = Rig().with_stabilization(lookahead=3).with_stabilization(lookahead=None, crop=0.2)

    assert rig.stabilization == Stabilization(lookahead=3, crop=0.2)


def test_stabilization_fields_have_descriptions():
    assert all(field.description for field in Stabilization.model_fields.values())


def test_lens_with_values_validates_result():
    assert LENS.with_values(height=np.int64(200)).height == 200
    with pytest.raises(ValidationError):
        LENS.with_values(distortion=(0.1,))
