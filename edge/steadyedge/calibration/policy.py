"""Decides which parameters need estimating, for recordings, live runs, `calibrate` and `doctor`.

A parameter is a field of `Calibration`, or "lens".
"""

from collections.abc import Mapping
from typing import Any

from steadyedge.rig.schema import Calibration, Rig

PARAMETER_LABELS = {
    "camera_from_gyro": "gyro axes",
    "gyro_scale": "gyro unit",
    "gyro_bias_rad_s": "gyro bias",
    "offset_s": "time offset",
    "drift": "clock drift",
    "readout_s": "readout time",
    "lens": "focal length",
    "ois_gain": "OIS gain",
}
"""Every parameter, in display order."""
ESSENTIAL_PARAMETERS = frozenset({"camera_from_gyro", "offset_s"})
"""The parameters that the gyro requires. They are retried even if the rig lists them as unobservable."""
OPTIONAL_PARAMETERS = frozenset({"gyro_bias_rad_s", "drift", "gyro_scale"})
"""The parameters that are estimated with the others, but whose absence never triggers a calibration.

The pose core tracks bias and drift online, and a rig with extrinsics but no scale implies rad/s.
"""


def get_parameter_values(rig: Rig) -> dict[str, Any]:
    """Return the value of every parameter, or None where it is unknown."""
    return {name: rig.lens if name == "lens" else getattr(rig.calibration, name) for name in PARAMETER_LABELS}


def apply_parameter_values(rig: Rig, values: Mapping[str, Any]) -> Rig:
    """Return `rig` with the parameters in `values` replaced."""
    calibration_values = {name: value for name, value in values.items() if name != "lens"}
    return rig.with_calibration(**calibration_values).with_lens(values.get("lens", rig.lens))


def find_missing_parameters(rig: Rig, *, has_ois: bool = True, has_readout_time: bool = False) -> set[str]:
    """Return the applicable parameters that `rig` has no value for.

    `has_ois` means that OIS samples exist, and `has_readout_time` that the frames carry `readout_ns`.
    """
    missing_parameters = {name for name, value in get_parameter_values(rig).items() if value is None}
    if not has_ois:
        missing_parameters.discard("ois_gain")
    if has_readout_time:
        missing_parameters.discard("readout_s")
    return missing_parameters


def needs_calibration(
    rig: Rig, *, has_ois: bool, has_readout_time: bool, retry_unobservable: bool = False
) -> bool:
    """Return whether a missing parameter justifies running the solver.

    Automatic calibration skips the parameters in `unrevealed`; an explicit request sets `retry_unobservable`.
    """
    skipped_parameters = set(OPTIONAL_PARAMETERS)
    if not retry_unobservable:
        skipped_parameters |= set(rig.calibration.unrevealed) - ESSENTIAL_PARAMETERS
    missing_parameters = find_missing_parameters(rig, has_ois=has_ois, has_readout_time=has_readout_time)
    return bool(missing_parameters - skipped_parameters)


def has_essential_parameters(rig: Rig) -> bool:
    return not find_missing_parameters(rig) & ESSENTIAL_PARAMETERS


def reset_calibration(rig: Rig, *, keep_lens: bool) -> Rig:
    """Return `rig` without calibration values, to calibrate from scratch."""
    return rig.with_values(calibration=Calibration(), lens=rig.lens if keep_lens else None)


def reset_recording_parameters(rig: Rig) -> Rig:
    """Return `rig` without the values that are specific to the recording it was calibrated on."""
    return rig.with_calibration(offset_s=None, drift=None, unrevealed=())
