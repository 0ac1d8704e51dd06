"""Builds the `CalibrationResult` of a successful fit, of insufficient motion, or of a rejected gyro."""

import math
from typing import Any

import numpy as np

from steadyedge.calibration.axes import STANDARD_UNIT_SCALES, find_nearest_unit, format_extrinsics
from steadyedge.calibration.bias import fit_bias
from steadyedge.calibration.model_selection import MAX_STANDARD_ERRORS, ParameterFit
from steadyedge.calibration.policy import PARAMETER_LABELS, apply_parameter_values
from steadyedge.calibration.refinement import (
    BARREL_INDEX,
    DRIFT_INDEX,
    LOG_SCALE_INDEX,
    OFFSET_INDEX,
    OIS_GAIN_SLICE,
    READOUT_INDEX,
)
from steadyedge.calibration.result import CalibrationResult
from steadyedge.rig.schema import Rig
from steadyedge_bridge.diagnostics import Diagnostic


def build_fitted_result(
    rig: Rig, fit: ParameterFit, missing_parameters: set[str], elapsed_s: float, ois_std: float
) -> CalibrationResult:
    """Add the observable estimates to `rig`.

    `elapsed_s` is the time from the offset's origin to the middle of the window. `ois_std` is the factor by
    which the OIS positions were normalized.
    """
    parameters, problem = fit.parameters.tolist(), fit.problem
    camera_from_gyro, lens = problem.compute_extrinsics(fit.parameters), problem.compute_lens(fit.parameters)
    scale, focal_px = math.exp(parameters[LOG_SCALE_INDEX]), lens.focal_px[0]
    drift, readout_s, barrel = (parameters[index] for index in (DRIFT_INDEX, READOUT_INDEX, BARREL_INDEX))
    gyro_bias, bias_error_rad_s = fit_bias(problem, fit.parameters)
    bias_rad_s, ois_gain = gyro_bias * scale, fit.parameters[OIS_GAIN_SLICE].reshape(2, 2) / ois_std
    middle_row_offset_s = parameters[OFFSET_INDEX] - drift * elapsed_s
    offset_s = middle_row_offset_s - abs(readout_s) / 2

    std_errors = dict.fromkeys(PARAMETER_LABELS, 0.0) | fit.standard_errors
    unit = find_nearest_unit(scale)
    unit_text = unit if math.isclose(scale, STANDARD_UNIT_SCALES[unit]) else f"{scale:.5g} rad/s per count"
    barrel_text = (
        f", barrel distortion {barrel:.2f} ± {std_errors['barrel']:.2f} (fisheye: 1)" if barrel else ""
    )
    values_and_texts: dict[str, tuple[Any, str]] = {
        "camera_from_gyro": (
            camera_from_gyro.tolist(),
            f"{format_extrinsics(camera_from_gyro)} ± {math.degrees(std_errors['camera_from_gyro']):.1f}°",
        ),
        "gyro_scale": (scale, f"{unit_text} ± {std_errors['gyro_scale']:.1%}"),
        "gyro_bias_rad_s": (
            bias_rad_s.tolist(),
            f"{np.round(bias_rad_s, 4).tolist()} ± {bias_error_rad_s:.4f} rad/s",
        ),
        "offset_s": (
            offset_s,
            f"{offset_s * 1e3:+.2f} ms at the first row, "
            f"{middle_row_offset_s * 1e3:+.2f} ± {std_errors['offset_s'] * 1e3:.2f} ms at the middle row",
        ),
        "drift": (drift, f"{drift * 1e6:+.0f} ± {std_errors['drift'] * 1e6:.0f} ppm"),
        "readout_s": (readout_s, f"{readout_s * 1e3:.2f} ± {std_errors['readout_s'] * 1e3:.2f} ms"),
        "lens": (lens, f"{focal_px:.1f} ± {focal_px * std_errors['lens']:.1f} px{barrel_text}"),
        "ois_gain": (
            ois_gain.tolist(),
            f"{np.round(ois_gain * lens.width, 4).tolist()} "
            f"± {std_errors['ois_gain'] / ois_std * lens.width:.4f} px per count",
        ),
    }

    observable_parameters = set(fit.standard_errors)
    if bias_error_rad_s <= MAX_STANDARD_ERRORS["gyro_bias_rad_s"]:
        observable_parameters.add("gyro_bias_rad_s")
    estimated_parameters = _sort_parameters(missing_parameters & observable_parameters)
    unobservable_parameters = _sort_parameters(missing_parameters - observable_parameters)
    rig = apply_parameter_values(rig, {name: values_and_texts[name][0] for name in estimated_parameters})
    diagnostics = []
    # Bias is often unobservable and is tracked online, so it needs no warning.
    if reported_parameters := [name for name in unobservable_parameters if name != "gyro_bias_rad_s"]:
        labels = ", ".join(PARAMETER_LABELS[name] for name in reported_parameters)
        text = f"Calibration could not observe the {labels} in this motion; defaults are used."
        diagnostics.append(
            Diagnostic("calibration.unobservable", "warning", text, {"parameters": reported_parameters})
        )
    return CalibrationResult(
        rig.with_calibration(unrevealed=unobservable_parameters),
        {name: values_and_texts[name][1] for name in estimated_parameters},
        unobservable_parameters,
        diagnostics,
    )


def build_insufficient_motion_result(rig: Rig, missing_parameters: set[str]) -> CalibrationResult:
    fallback = (
        "only optical flow is used" if "camera_from_gyro" in missing_parameters else "defaults are used"
    )
    text = (
        f"Insufficient motion to calibrate the gyro, so {fallback}. Calibration needs shake about two axes."
    )
    return _build_failed_result(
        rig, missing_parameters, Diagnostic("calibration.insufficient_motion", "warning", text)
    )


def build_rejected_gyro_result(
    rig: Rig, missing_parameters: set[str], cause: str, description: str, *, is_gyro_mismatched: bool = True
) -> CalibrationResult:
    """Return the result for a rejected gyro.

    `cause` is the diagnostic's machine-readable value, and `description` completes the sentence "The gyro …".
    """
    text = (
        f"The gyro {description}, so it is rejected and only optical flow is used. "
        "Check that the gyro log belongs to this video, and that in-camera stabilization was off."
    )
    # With known extrinsics and offset, the pose core validates the gyro online. Without an offset, clear the
    # extrinsics to disable the gyro.
    if "offset_s" in missing_parameters:
        missing_parameters = missing_parameters | {"camera_from_gyro"}
    diagnostic = Diagnostic("calibration.gyro_rejected", "warning", text, {"cause": cause})
    return _build_failed_result(rig, missing_parameters, diagnostic, is_gyro_mismatched)


def _build_failed_result(
    rig: Rig, missing_parameters: set[str], diagnostic: Diagnostic, is_gyro_mismatched: bool = False
) -> CalibrationResult:
    unobservable_parameters = _sort_parameters(missing_parameters)
    rig = apply_parameter_values(rig, dict.fromkeys(missing_parameters))
    rig = rig.with_calibration(unrevealed=unobservable_parameters)
    return CalibrationResult(rig, {}, unobservable_parameters, [diagnostic], is_gyro_mismatched)


def _sort_parameters(names: set[str]) -> tuple[str, ...]:
    return tuple(name for name in PARAMETER_LABELS if name in names)
