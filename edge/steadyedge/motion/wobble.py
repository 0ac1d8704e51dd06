"""Wobble: image motion that no rotation explains, from parallax, unmodelled rolling shutter and lens error.

It is a smooth displacement field, a quadratic B-spline with coefficients of shape (2, NODE_COUNT): x and y,
in pixels.
"""

from functools import cache

import numpy as np

from steadyedge.kernels.banded_solver import solve_banded
from steadyedge.kernels.jit import kernel
from steadyedge.motion.rotation_fit import update_robust_weights
from steadyedge_bridge.records import Float64Array

COLUMN_COUNT, ROW_COUNT = 6, 7
NODE_COUNT = COLUMN_COUNT * ROW_COUNT
_BANDWIDTH = 2 * COLUMN_COUNT + 3
_ITERATION_COUNT = 4
_CURVATURE_WEIGHT, _GRADIENT_WEIGHT, _MAGNITUDE_WEIGHT = 0.3, 0.01, 0.002
"""The curvature, gradient and magnitude regularization weights are relative to one point of weight 1."""
_EFFECTIVE_DEGREES_OF_FREEDOM = 18.0
"""A fit to pure noise explains approximately the variance of this many points."""


def create_zero_field() -> Float64Array:
    return np.zeros((2, NODE_COUNT))


@kernel
def _evaluate_basis(fraction: float, node_count: int) -> tuple[int, tuple[float, float, float]]:
    position = (min(fraction, 1.0) if fraction > 0.0 else 0.0) * (node_count - 2)
    first_index = min(int(position), node_count - 3)
    t = position - first_index
    return first_index, ((1 - t) * (1 - t) / 2, 0.5 + t * (1 - t), t * t / 2)


@kernel
def evaluate_field(field_px: Float64Array, x_fraction: float, y_fraction: float) -> tuple[float, float]:
    """Return the displacement of `field_px` at (`x_fraction`, `y_fraction`) of the image size."""
    column, x_basis = _evaluate_basis(x_fraction, COLUMN_COUNT)
    row, y_basis = _evaluate_basis(y_fraction, ROW_COUNT)
    x_px = y_px = 0.0
    for j in range(3):
        for i in range(3):
            node_index = np.uint64((row + j) * COLUMN_COUNT + column + i)
            x_px += y_basis[j] * x_basis[i] * field_px[0, node_index]
            y_px += y_basis[j] * x_basis[i] * field_px[1, node_index]
    return x_px, y_px


@cache
def _build_regularizer() -> Float64Array:
    """Return the banded thin-plate energy matrix, which penalizes curvature far more than affine motion."""

    def build_difference_matrix(node_count: int, order: int) -> Float64Array:
        return np.diff(np.eye(node_count), order, axis=0)

    def compute_energy(y_order: int, x_order: int) -> Float64Array:
        derivative = np.kron(
            build_difference_matrix(ROW_COUNT, y_order), build_difference_matrix(COLUMN_COUNT, x_order)
        )
        return np.asarray(derivative.T @ derivative)

    matrix = _CURVATURE_WEIGHT * (compute_energy(2, 0) + compute_energy(0, 2) + 2 * compute_energy(1, 1))
    matrix += _GRADIENT_WEIGHT * (
        compute_energy(1, 0) + compute_energy(0, 1)
    ) + _MAGNITUDE_WEIGHT * compute_energy(0, 0)
    return np.stack(
        [np.pad(np.diagonal(matrix, offset), (0, offset)) for offset in range(_BANDWIDTH)], axis=1
    )


def fit_field(
    points: Float64Array, change_px: Float64Array, weight: Float64Array, noise_px: float
) -> Float64Array:
    """Fit a field to `change_px` at `points`, which are fractions of the image width and height."""
    return _fit_coefficients(points, change_px, weight, noise_px, _build_regularizer())


@kernel
def _fit_coefficients(
    points: Float64Array, change_px: Float64Array, weight: Float64Array, noise_px: float,
    regularizer: Float64Array,
) -> Float64Array:  # fmt: skip
    field_px, residual_px, robust_weight = np.zeros((2, NODE_COUNT)), change_px.copy(), weight.copy()
    for iteration in range(_ITERATION_COUNT):
        update_robust_weights(residual_px, weight, noise_px, iteration >= _ITERATION_COUNT - 1, robust_weight)
        band, field_px = regularizer.copy(), np.zeros((2, NODE_COUNT))
        for point_index in range(len(points)):
            column, x_basis = _evaluate_basis(points[point_index, 0], COLUMN_COUNT)
            row, y_basis = _evaluate_basis(points[point_index, 1], ROW_COUNT)
            for j in range(3):
                for i in range(3):
                    node_index = np.uint64((row + j) * COLUMN_COUNT + column + i)
                    node_weight = robust_weight[point_index] * y_basis[j] * x_basis[i]
                    field_px[0, node_index] += node_weight * change_px[point_index, 0]
                    field_px[1, node_index] += node_weight * change_px[point_index, 1]
                    for other_j in range(3):
                        for other_i in range(3):
                            band_offset = (other_j - j) * COLUMN_COUNT + other_i - i
                            if band_offset >= 0:
                                band[node_index, band_offset] += (
                                    node_weight * y_basis[other_j] * x_basis[other_i]
                                )
        solve_banded(band, field_px)
        for point_index in range(len(points)):
            x_px, y_px = evaluate_field(field_px, points[point_index, 0], points[point_index, 1])
            residual_px[point_index, 0], residual_px[point_index, 1] = (
                change_px[point_index, 0] - x_px,
                change_px[point_index, 1] - y_px,
            )
    # Shrink a statistically insignificant fit to zero, so that a stationary camera gives a static output.
    fitted_energy = residual_energy = weight_sum = squared_weight_sum = 1e-30
    for point_index in range(len(points)):
        weight_sum, squared_weight_sum = (
            weight_sum + robust_weight[point_index],
            squared_weight_sum + robust_weight[point_index] ** 2,
        )
        for axis in range(2):
            fitted_energy += (
                robust_weight[point_index]
                * (change_px[point_index, axis] - residual_px[point_index, axis]) ** 2
            )
            residual_energy += robust_weight[point_index] * residual_px[point_index, axis] ** 2
    noise_ratio = (
        _EFFECTIVE_DEGREES_OF_FREEDOM * squared_weight_sum / weight_sum**2 * residual_energy / fitted_energy
    )
    shrinkage = max(1 - noise_ratio**2, 0.0)
    for k in range(NODE_COUNT):
        field_px[0, k], field_px[1, k] = shrinkage * field_px[0, k], shrinkage * field_px[1, k]
    return field_px
