"""Kernels that fit a rotation to optical flow by iteratively reweighted least squares (IRLS)."""

import math

import numpy as np
from numpy.typing import NDArray

from steadyedge.geometry.projection import project_ray, unproject_pixel
from steadyedge.geometry.rotation import Quaternion, invert_rotation, rotate_vector
from steadyedge.kernels.banded_solver import solve_banded
from steadyedge.kernels.borrowed_reference import borrow_array
from steadyedge.kernels.jit import kernel
from steadyedge.motion.rolling_shutter import ray_from_pixel
from steadyedge_bridge.records import Float32Array, Float64Array

_FINITE_DIFFERENCE_STEP_RAD = 1e-5
_L1_ITERATION_COUNT = 5
_REJECTION_ITERATION_COUNT = 3
_OUTLIER_SCALE = 3
"""The width of the outlier-rejecting weight function, in residual scales."""


@kernel
def compute_flow_residuals(
    lens: Float64Array, height: int, previous_row_poses: Float64Array, row_poses: Float64Array,
    previous_from_current: Quaternion, previous_px: Float32Array, current_px: Float32Array,
) -> tuple[Float64Array, Float64Array]:  # fmt: skip
    """Return each point's residual under a rotation, shape (n, 2), and the negative Jacobian, (n, 2, 3).

    Both are in pixels of the previous frame, corrected for OIS and rolling shutter.
    """
    lens, previous_row_poses, row_poses = (
        borrow_array(lens),
        borrow_array(previous_row_poses),
        borrow_array(row_poses),
    )
    residual_px, px_per_rad = np.empty((len(previous_px), 2)), np.empty((len(previous_px), 2, 3))
    for i in range(len(previous_px)):
        x, y, z = ray_from_pixel(
            lens, previous_row_poses, height, previous_px[i, 0] + 0.0, previous_px[i, 1] + 0.0
        )
        previous_x, previous_y = project_ray(lens, x, y, z)
        ray = ray_from_pixel(lens, row_poses, height, current_px[i, 0] + 0.0, current_px[i, 1] + 0.0)
        x, y, z = rotate_vector(previous_from_current, ray)
        current_x, current_y = project_ray(lens, x, y, z)
        residual_px[i, 0], residual_px[i, 1] = current_x - previous_x, current_y - previous_y
        h = _FINITE_DIFFERENCE_STEP_RAD
        for axis, perturbed_ray in enumerate(
            ((x, y - h * z, z + h * y), (x + h * z, y, z - h * x), (x - h * y, y + h * x, z))
        ):
            perturbed_x, perturbed_y = project_ray(lens, perturbed_ray[0], perturbed_ray[1], perturbed_ray[2])
            px_per_rad[i, 0, axis], px_per_rad[i, 1, axis] = (
                (current_x - perturbed_x) / h,
                (current_y - perturbed_y) / h,
            )
    return residual_px, px_per_rad


@kernel
def rotate_points(
    lens: Float64Array, previous_from_current: Quaternion, points_px: Float64Array
) -> Float64Array:
    """Map `points_px` from the previous frame to the current frame, under a pure rotation."""
    lens, rotated_px = borrow_array(lens), np.empty((len(points_px), 2))
    for i in range(len(points_px)):
        x, y, z = rotate_vector(
            invert_rotation(previous_from_current), unproject_pixel(lens, points_px[i, 0], points_px[i, 1])
        )
        rotated_px[i, 0], rotated_px[i, 1] = project_ray(lens, x, y, z)
    return rotated_px


@kernel
def update_residuals(
    residual_px: Float64Array, px_per_rad: Float64Array, correction_rad: Float64Array
) -> Float64Array:
    """Return the linearized residuals after `correction_rad`, a rotation in the previous frame's axes."""
    updated_px = np.empty((len(residual_px), 2))
    for i in range(len(residual_px)):
        for image_axis in range(2):
            updated_px[i, image_axis] = residual_px[i, image_axis]
            for axis in range(3):
                updated_px[i, image_axis] -= px_per_rad[i, image_axis, axis] * correction_rad[axis]
    return updated_px


@kernel
def update_robust_weights(
    residual_px: Float64Array, weight: Float64Array, noise_px: float, reject_outliers: bool,
    robust_weight: Float64Array,
) -> float:  # fmt: skip
    """Write the weights of the next IRLS iteration to `robust_weight`, and return the residual scale.

    The weights are those of an L1 loss, or of a Geman-McClure loss if `reject_outliers` is set.
    """
    weight_sum = reciprocal_sum = 1e-30
    for i in range(len(weight)):
        robust_weight[i] = math.sqrt(residual_px[i, 0] ** 2 + residual_px[i, 1] ** 2 + noise_px**2)
        weight_sum += weight[i]
        reciprocal_sum += weight[i] / robust_weight[i]
    # The harmonic mean is dominated by the inliers, even if they are fewer than half of the points.
    scale_px = weight_sum / reciprocal_sum
    for i in range(len(weight)):
        if reject_outliers:
            robust_weight[i] = weight[i] / (1 + (robust_weight[i] / (_OUTLIER_SCALE * scale_px)) ** 2) ** 2
        else:
            robust_weight[i] = weight[i] * scale_px / robust_weight[i]
    return scale_px


@kernel
def fit_rotation(
    residual_px: Float64Array, px_per_rad: Float64Array, weight: Float64Array, noise_px: float
) -> tuple[Float64Array, float]:
    """Return the rotation vector that robustly minimizes `residual_px`, and the final residual scale."""
    rotation_rad, band, robust_weight = np.zeros((1, 3)), np.empty((3, 3)), weight.copy()
    scale_px = 0.0
    for iteration in range(_L1_ITERATION_COUNT + _REJECTION_ITERATION_COUNT):
        for row in range(3):
            rotation_rad[0, row] = 0.0
            for i in range(len(weight)):
                rhs_term = (
                    px_per_rad[i, 0, row] * residual_px[i, 0] + px_per_rad[i, 1, row] * residual_px[i, 1]
                )
                rotation_rad[0, row] += robust_weight[i] * rhs_term
            for column in range(row, 3):
                matrix_entry = 1.0 if row == column else 0.0
                for i in range(len(weight)):
                    matrix_entry += robust_weight[i] * (
                        px_per_rad[i, 0, row] * px_per_rad[i, 0, column]
                        + px_per_rad[i, 1, row] * px_per_rad[i, 1, column]
                    )
                band[row, column - row] = matrix_entry
        solve_banded(band, rotation_rad)
        updated_px = update_residuals(residual_px, px_per_rad, rotation_rad[0])
        scale_px = update_robust_weights(
            updated_px, weight, noise_px, iteration + 1 >= _L1_ITERATION_COUNT, robust_weight
        )
    return rotation_rad[0], scale_px


@kernel
def propagate_residuals(
    previous_residual_px: Float64Array, parent_index: NDArray[np.int32], weight: Float32Array
) -> tuple[Float64Array, Float64Array, int]:
    """Return the previous residual and the weight of each continued track, and the number of such tracks.

    New tracks have zero residual and zero weight.
    """
    propagated_px, propagated_weight = np.zeros((len(parent_index), 2)), np.zeros(len(parent_index))
    track_count = 0
    for i in range(len(parent_index)):
        if 0 <= parent_index[i] < len(previous_residual_px):
            propagated_px[i, 0], propagated_px[i, 1] = (
                previous_residual_px[parent_index[i], 0],
                previous_residual_px[parent_index[i], 1],
            )
            propagated_weight[i] = weight[i]
            track_count += 1
    return propagated_px, propagated_weight, track_count


@kernel
def gate_weights(
    residual_px: Float64Array, weight: Float64Array, radius_px: float
) -> tuple[Float64Array, float, int]:
    """Return weights that decay beyond `radius_px`, and the weight fraction and point count within it."""
    gated_weight, inlier_sum, weight_sum, inlier_count = np.empty(len(weight)), 0.0, 1e-30, 0
    for i in range(len(weight)):
        squared_ratio = (residual_px[i, 0] ** 2 + residual_px[i, 1] ** 2) / radius_px**2
        gated_weight[i], weight_sum = weight[i] / (1 + squared_ratio**2) ** 2, weight_sum + weight[i]
        if squared_ratio < 1 and weight[i] > 0:
            inlier_sum, inlier_count = inlier_sum + weight[i], inlier_count + 1
    return gated_weight, inlier_sum / weight_sum, inlier_count
