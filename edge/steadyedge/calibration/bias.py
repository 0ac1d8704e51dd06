"""Estimates gyro bias from the constant image rotation that remains after gyro compensation."""

import math
from dataclasses import replace

import numpy as np

from steadyedge.calibration.refinement import LOG_SCALE_INDEX, NOISE_FLOOR_WIDTHS_S, RefinementProblem
from steadyedge.motion.rotation_fit import fit_rotation, update_residuals
from steadyedge_bridge.records import Float64Array

_BLOCK_COUNT = 6
_FINITE_DIFFERENCE_STEP_RAD_S = 1e-3


def fit_bias(problem: RefinementProblem, parameters: Float64Array) -> tuple[Float64Array, float]:
    """Return the bias in the gyro's unit, and its standard error in rad/s."""
    tracks, scale = problem.tracks, math.exp(parameters[LOG_SCALE_INDEX])

    def compute_mean_velocities_px_s(bias_change_rad_s: Float64Array) -> Float64Array:
        perturbed_problem = replace(problem, gyro_bias=problem.gyro_bias + bias_change_rad_s / scale)
        return np.asarray(perturbed_problem.compute_velocities_px_s(parameters).mean(axis=1))

    velocities_px_s = compute_mean_velocities_px_s(np.zeros(3))
    perturbed_velocities_px_s = np.stack(
        [compute_mean_velocities_px_s(step) for step in np.eye(3) * _FINITE_DIFFERENCE_STEP_RAD_S], axis=-1
    )
    px_per_rad = (velocities_px_s[..., None] - perturbed_velocities_px_s) / _FINITE_DIFFERENCE_STEP_RAD_S
    noise_px_s = NOISE_FLOOR_WIDTHS_S * tracks.lens.width
    bias_changes_rad_s, parallax_px_s = [], []
    for track_indices in np.array_split(np.arange(len(velocities_px_s)), _BLOCK_COUNT):
        linear_system = velocities_px_s[track_indices], px_per_rad[track_indices]
        bias_changes_rad_s.append(fit_rotation(*linear_system, tracks.weight[track_indices], noise_px_s)[0])
        residuals_px_s = update_residuals(*linear_system, bias_changes_rad_s[-1])
        parallax_px_s.append(np.median(np.linalg.norm(residuals_px_s, axis=1)))
    block_error_rad_s = np.std(bias_changes_rad_s, axis=0, ddof=1).max() / math.sqrt(_BLOCK_COUNT / 1.5)
    # Camera translation resembles bias and is not removed by averaging. Parallax measures the magnitude of
    # the translation.
    parallax_rad_s = np.median(parallax_px_s) / np.median(np.abs(px_per_rad).max(axis=(1, 2)))
    gyro_bias = problem.gyro_bias + np.median(bias_changes_rad_s, axis=0) / scale
    return gyro_bias, math.hypot(block_error_rad_s, parallax_rad_s / 2)
