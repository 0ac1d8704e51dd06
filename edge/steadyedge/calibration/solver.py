"""Estimates a rig's missing parameters from one window: coarse search, refinement, model selection."""

import math
from dataclasses import replace

import numpy as np

from steadyedge.calibration.axes import STANDARD_UNIT_SCALES, find_nearest_unit, fit_extrinsics, fit_gain
from steadyedge.calibration.bias import fit_bias
from steadyedge.calibration.feature_tracks import FeatureTracks
from steadyedge.calibration.model_selection import PARAMETER_INDICES, ParameterFit
from steadyedge.calibration.policy import find_missing_parameters
from steadyedge.calibration.refinement import (
    DRIFT_INDEX,
    LOG_FOCAL_INDEX,
    LOG_SCALE_INDEX,
    OFFSET_INDEX,
    OIS_GAIN_SLICE,
    PARAMETER_COUNT,
    READOUT_INDEX,
    RefinementProblem,
)
from steadyedge.calibration.result import CalibrationResult
from steadyedge.calibration.result_builder import (
    build_fitted_result,
    build_insufficient_motion_result,
    build_rejected_gyro_result,
)
from steadyedge.calibration.time_offset_search import TimeSeries, detrend_deltas, search_time_offset
from steadyedge.motion.sample_buffer import SampleBuffer, remove_spikes
from steadyedge.rig.schema import OFFSET_SEARCH_RADIUS_S, Rig
from steadyedge_bridge.records import Float64Array, GyroSamples, OisSamples, TimestampArray

_MIN_FRAME_COUNT, _MIN_TRACK_COUNT, _MIN_SAMPLE_COUNT = 24, 240, 24
_MIN_SHAKE_WIDTHS = 3e-4
_MAX_STATIONARY_GYRO_SHAKE_WIDTHS = 4 * _MIN_SHAKE_WIDTHS
_MIN_EXPLAINED_FRACTION = 0.35
_CHANCE_FIT_FRAME_COUNT = 8
"""This value over the frame count is added to `_MIN_EXPLAINED_FRACTION`, as short windows fit by chance."""
_MIN_REFLECTION_EVIDENCE = 2.0
"""The minimum cost reduction to accept extrinsics with a reflection, since left-handed gyros are rare."""
_READOUT_GRID_PERIODS, _OFFSET_GRID_S = np.linspace(-1, 1, 11), np.linspace(-0.006, 0.006, 5)
_MIN_FOCAL_FACTOR = 0.25
"""The minimum ratio of the true focal length to the default: a fisheye lens."""
_MAX_FOCAL_FACTOR = 8.0
"""The maximum ratio of the true focal length to the default: a telephoto lens."""
_SAMPLE_MARGIN_S = 0.5


def solve_calibration(
    rig: Rig,
    tracks: FeatureTracks,
    gyro: GyroSamples,
    ois: OisSamples | None,
    offset_origin_ns: int,
    *,
    is_gyro_right_handed: bool = False,
) -> CalibrationResult:
    """Estimate the parameters that `rig` lacks. `offset_origin_ns` is the time to which `offset_s` refers."""
    calibration = rig.calibration
    readout_s = next(value for value in (calibration.readout_s, tracks.readout_s, 0.0) if value is not None)
    elapsed_s = (tracks.start_ns - offset_origin_ns) / 1e9 + tracks.frame_time_s.mean()
    provided_offset_s = None
    if calibration.offset_s is not None:
        provided_offset_s = calibration.offset_s + (calibration.drift or 0.0) * elapsed_s + abs(readout_s) / 2
    rates = _extract_series(gyro.time_ns, gyro.rate_rad_s, tracks, provided_offset_s or 0.0)
    positions = _extract_series(ois.time_ns, ois.position, tracks, provided_offset_s or 0.0) if ois else None
    positions, ois_std = _normalize_ois(positions)
    missing_parameters = find_missing_parameters(
        rig, has_ois=positions is not None, has_readout_time=tracks.readout_s is not None
    )

    if rates is None:
        description = f"has no samples within {OFFSET_SEARCH_RADIUS_S:g} s of the frame timestamps"
        return build_rejected_gyro_result(
            rig, missing_parameters, "no_samples", description, is_gyro_mismatched=False
        )
    if tracks.is_tracked.sum() < _MIN_FRAME_COUNT or len(tracks.points_px) < _MIN_TRACK_COUNT:
        return build_insufficient_motion_result(rig, missing_parameters)
    if _measure_shake_widths(tracks.delta_rotation_rad[1:], tracks) < _MIN_SHAKE_WIDTHS:
        gyro_angles = rates.integrate().interpolate(tracks.frame_time_s)
        gyro_deltas_rad = np.diff(gyro_angles, axis=0) * (calibration.gyro_scale or 0.0)
        if _measure_shake_widths(gyro_deltas_rad, tracks) > _MAX_STATIONARY_GYRO_SHAKE_WIDTHS:
            description = "measures shake while the image is stationary"
            return build_rejected_gyro_result(rig, missing_parameters, "stationary_image", description)
        return build_insufficient_motion_result(rig, missing_parameters)

    # An unknown readout time makes the middle row's time uncertain by half the readout time, so the offset is
    # searched.
    fixed_offset_s = None if "readout_s" in missing_parameters else provided_offset_s
    alignment = search_time_offset(tracks, rates, positions, fixed_offset_s, calibration.drift)
    if "camera_from_gyro" in missing_parameters:
        extrinsics_candidates = fit_extrinsics(alignment, is_gyro_right_handed=is_gyro_right_handed)
    else:
        extrinsics_candidates = [np.array(calibration.camera_from_gyro)]
    gain, explained_fraction = max(
        (fit_gain(alignment, extrinsics) for extrinsics in extrinsics_candidates),
        key=lambda gain_fit: gain_fit[1],
    )
    required_fraction = _MIN_EXPLAINED_FRACTION + _CHANCE_FIT_FRAME_COUNT / len(alignment.gyro_deltas)
    if min(explained_fraction, alignment.explained_fraction) < required_fraction:
        description = "does not match the optical flow"
        return build_rejected_gyro_result(rig, missing_parameters, "uncorrelated", description)

    unit_scale, is_lens_missing = STANDARD_UNIT_SCALES[find_nearest_unit(gain)], "lens" in missing_parameters
    is_near_standard_unit = _MIN_FOCAL_FACTOR < gain / unit_scale < _MAX_FOCAL_FACTOR
    scale = calibration.gyro_scale or (unit_scale if is_near_standard_unit and is_lens_missing else gain)
    if not _MIN_FOCAL_FACTOR < gain / scale < _MAX_FOCAL_FACTOR:
        description = f"measures {scale / gain:.3g} times the rotation of the optical flow"
        return build_rejected_gyro_result(rig, missing_parameters, "scale", description)

    initial_parameters = np.zeros(PARAMETER_COUNT)
    initial_parameters[LOG_SCALE_INDEX] = math.log(scale)
    initial_parameters[[OFFSET_INDEX, DRIFT_INDEX]] = alignment.offset_s, alignment.drift
    initial_parameters[READOUT_INDEX] = readout_s
    initial_parameters[LOG_FOCAL_INDEX] = math.log(gain / scale) if is_lens_missing else 0.0
    initial_parameters[OIS_GAIN_SLICE] = np.ravel(calibration.ois_gain or np.zeros(4)) * ois_std
    free_names = missing_parameters & PARAMETER_INDICES.keys()
    if fixed_offset_s is None:
        free_names.add("offset_s")
    problems = [
        RefinementProblem(tracks, rates, positions, extrinsics, np.zeros(3))
        for extrinsics in extrinsics_candidates
    ]
    fits = [_fit_parameters(problem, initial_parameters, set(free_names)) for problem in problems]
    costs = [fit.problem.compute_cost(fit.parameters) for fit in fits]
    fit = fits[-1] if costs[0] - costs[-1] > _MIN_REFLECTION_EVIDENCE else fits[0]
    if not fit.select_model(is_near_standard_unit):
        return build_insufficient_motion_result(rig, missing_parameters)
    return build_fitted_result(rig, fit, missing_parameters, elapsed_s, ois_std)


def _fit_parameters(
    problem: RefinementProblem, initial_parameters: Float64Array, free_names: set[str]
) -> ParameterFit:
    if "readout_s" in free_names:
        # Vibration creates local minima in the readout time and couples it to the offset: search both.
        period_s = np.median(np.diff(problem.tracks.frame_time_s))
        candidates = np.tile(initial_parameters, (len(_READOUT_GRID_PERIODS), len(_OFFSET_GRID_S), 1))
        candidates[..., READOUT_INDEX] = _READOUT_GRID_PERIODS[:, None] * period_s
        candidates[..., OFFSET_INDEX] += _OFFSET_GRID_S
        initial_parameters = min(candidates.reshape(-1, PARAMETER_COUNT), key=problem.compute_cost)
    problem = replace(problem, gyro_bias=fit_bias(problem, initial_parameters)[0])
    return ParameterFit(problem, initial_parameters, free_names)


def _extract_series(
    time_ns: TimestampArray, values: Float64Array, tracks: FeatureTracks, offset_s: float
) -> TimeSeries | None:
    """Return the valid samples that a search around `offset_s` can use, or None if there are too few."""
    buffer = SampleBuffer.create_empty(values.shape[1])
    buffer.add_samples(time_ns, values)
    bounds_s = (
        tracks.frame_time_s.min() - OFFSET_SEARCH_RADIUS_S - _SAMPLE_MARGIN_S,
        tracks.frame_time_s.max() + OFFSET_SEARCH_RADIUS_S + _SAMPLE_MARGIN_S,
    )
    time_ns, values = buffer.get_samples(
        *(tracks.start_ns + round((bound_s + offset_s) * 1e9) for bound_s in bounds_s)
    )
    if len(time_ns) < _MIN_SAMPLE_COUNT:
        return None
    if values.shape[1] == 3:
        # The gyro's unit is still unknown, so spikes are detected relative to the signal's magnitude.
        magnitude = float(np.percentile(np.abs(values), 90)) or 1.0
        values = values / magnitude
        remove_spikes(values)
        values *= magnitude
    return TimeSeries((time_ns - tracks.start_ns) / 1e9, values)


def _normalize_ois(positions: TimeSeries | None) -> tuple[TimeSeries | None, float]:
    """Return zero-mean, unit-variance positions and their divisor, or (None, 1) if the lens is static."""
    ois_std = float(positions.values.std(axis=0).max()) if positions else 0.0
    if positions is None or ois_std == 0:
        return None, 1.0
    return TimeSeries(positions.time_s, (positions.values - positions.values.mean(axis=0)) / ois_std), ois_std


def _measure_shake_widths(deltas_rad: Float64Array, tracks: FeatureTracks) -> float:
    """Return the 80th percentile of the detrended inter-frame motion, in image widths."""
    shake_px = np.linalg.norm(detrend_deltas(deltas_rad, tracks), axis=1) * tracks.lens.focal_px[0]
    return float(np.percentile(shake_px, 80)) / tracks.lens.width
