"""Corner detection and pyramidal inverse-compositional Lucas-Kanade tracking."""

import math

import numpy as np
from numpy.typing import NDArray

from steadyedge.kernels.borrowed_reference import borrow_array
from steadyedge.kernels.jit import kernel
from steadyedge.kernels.simd_float import (
    FLOAT_LANE_COUNT,
    FloatVector,
    broadcast_scalar,
    load_vector,
    store_vector,
    sum_lanes,
)
from steadyedge.tracking.pyramid import PADDING_PX, Uint8Array
from steadyedge_bridge.records import Float64Array

Int64Array = NDArray[np.int64]
Template = NDArray[np.float32]
"""Three flat sections of `_WINDOW_AREA`: a window's intensities, and its x and y central differences."""

_WINDOW_WIDTH, _WINDOW_HEIGHT = 16, 14
_WINDOW_AREA = _WINDOW_WIDTH * _WINDOW_HEIGHT
_HALF_WIDTH, _HALF_HEIGHT = (_WINDOW_WIDTH - 1) / 2, (_WINDOW_HEIGHT - 1) / 2
_MAX_ITERATION_COUNT = 10
_MIN_CORNER_STRENGTH = 1.0
"""The minimum eigenvalue of a window's gradient covariance, in (grey levels per pixel)²."""
_MAX_RESIDUAL_RATIO = 0.4
"""The maximum ratio of a match's residual variance to the template variance. Uncorrelated noise exceeds 1."""
_HALF_WEIGHT_SIGMA_PX = 0.1
"""The localization error at which a point's weight is 0.5."""
_CANDIDATE_STRIDE_PX = 5


@kernel
def _locate_window(level: Uint8Array, x: float, y: float) -> tuple[int, FloatVector, FloatVector]:
    """Return the flat index of the first pixel of the window at (x, y), and its subpixel offsets."""
    left, top = x + (PADDING_PX - _HALF_WIDTH), y + (PADDING_PX - _HALF_HEIGHT)
    column, row = int(left), int(top)
    return row * level.shape[1] + column, broadcast_scalar(left - column), broadcast_scalar(top - row)


@kernel
def _sample_row(level: Uint8Array, index: int, fraction_x: FloatVector) -> FloatVector:
    left_pixels = load_vector(level, index)
    return left_pixels + fraction_x * (load_vector(level, index + 1) - left_pixels)


@kernel
def _sample_row_dx(level: Uint8Array, index: int, fraction_x: FloatVector) -> FloatVector:
    return _sample_row(level, index + 1, fraction_x) - _sample_row(level, index - 1, fraction_x)


@kernel
def _is_inside(x: float, y: float, width: int, height: int, margin_px: float) -> bool:
    return margin_px <= x <= width - 1 - margin_px and margin_px <= y <= height - 1 - margin_px


@kernel
def _extract_template(
    level: Uint8Array, x: float, y: float, template: Template
) -> tuple[float, float, float, float, float, float]:
    """Fill `template`. Return the mean gradient (x, y), its covariance (xx, xy, yy) and the variance."""
    stride = level.shape[1]
    origin_index, fraction_x, fraction_y = _locate_window(level, x, y)
    sum_x = sum_y = sum_xx = sum_xy = sum_yy = sum_v = sum_vv = broadcast_scalar(0.0)
    for left in range(0, _WINDOW_WIDTH, FLOAT_LANE_COUNT):
        index = origin_index + left
        upper_row = _sample_row(level, index - stride, fraction_x)
        middle_row, middle_dx = (
            _sample_row(level, index, fraction_x),
            _sample_row_dx(level, index, fraction_x),
        )
        lower_row, lower_dx = (
            _sample_row(level, index + stride, fraction_x),
            _sample_row_dx(level, index + stride, fraction_x),
        )
        previous_values, values = (
            upper_row + fraction_y * (middle_row - upper_row),
            middle_row + fraction_y * (lower_row - middle_row),
        )
        for row in range(_WINDOW_HEIGHT):
            dx = middle_dx + fraction_y * (lower_dx - middle_dx)
            # Compute the x difference one row ahead, so that each pixel row is converted to float only once.
            middle_row, middle_dx, index = lower_row, lower_dx, index + stride
            lower_row, lower_dx = (
                _sample_row(level, index + stride, fraction_x),
                _sample_row_dx(level, index + stride, fraction_x),
            )
            next_values = middle_row + fraction_y * (lower_row - middle_row)
            dy, offset = next_values - previous_values, row * _WINDOW_WIDTH + left
            store_vector(template, offset, values)
            store_vector(template, _WINDOW_AREA + offset, dx)
            store_vector(template, 2 * _WINDOW_AREA + offset, dy)
            sum_x, sum_y, sum_v, sum_vv = sum_x + dx, sum_y + dy, sum_v + values, sum_vv + values * values
            sum_xx, sum_xy = sum_xx + dx * dx, sum_xy + dx * dy
            sum_yy = sum_yy + dy * dy
            previous_values, values = values, next_values
    mean_x, mean_y, mean_value = (
        sum_lanes(sum_x) / (2 * _WINDOW_AREA),
        sum_lanes(sum_y) / (2 * _WINDOW_AREA),
        sum_lanes(sum_v) / _WINDOW_AREA,
    )
    xx, yy = (
        sum_lanes(sum_xx) / (4 * _WINDOW_AREA) - mean_x * mean_x,
        sum_lanes(sum_yy) / (4 * _WINDOW_AREA) - mean_y * mean_y,
    )
    xy = sum_lanes(sum_xy) / (4 * _WINDOW_AREA) - mean_x * mean_y
    return mean_x, mean_y, xx, xy, yy, sum_lanes(sum_vv) / _WINDOW_AREA - mean_value * mean_value


@kernel
def measure_gradient_energy(level: Uint8Array, points: Float64Array, indices: Int64Array) -> float:
    """Return the geometric mean of the gradient variance in the windows of up to 16 of `points[indices]`."""
    template, log_sum, step = np.empty(3 * _WINDOW_AREA, np.float32), 0.0, len(indices) // 16 + 1
    for k in range(0, len(indices), step):
        _, _, xx, _, yy, _ = _extract_template(level, points[indices[k], 0], points[indices[k], 1], template)
        log_sum += math.log(xx + yy + 1)
    return math.exp(log_sum / ((len(indices) + step - 1) // step))


@kernel
def _compare_template(
    level: Uint8Array, x: float, y: float, template: Template
) -> tuple[float, float, float, float]:
    """Return the means of the residual, its square, and its products with the x and y gradients."""
    origin_index, fraction_x, fraction_y = _locate_window(level, x, y)
    sum_r = sum_rr = sum_rx = sum_ry = broadcast_scalar(0.0)
    for left in range(0, _WINDOW_WIDTH, FLOAT_LANE_COUNT):
        index = origin_index + left
        upper_row = _sample_row(level, index, fraction_x)
        for row in range(_WINDOW_HEIGHT):
            index, offset = index + level.shape[1], row * _WINDOW_WIDTH + left
            lower_row = _sample_row(level, index, fraction_x)
            residual = upper_row + fraction_y * (lower_row - upper_row) - load_vector(template, offset)
            sum_r, sum_rr = sum_r + residual, sum_rr + residual * residual
            sum_rx = sum_rx + residual * load_vector(template, _WINDOW_AREA + offset)
            sum_ry = sum_ry + residual * load_vector(template, 2 * _WINDOW_AREA + offset)
            upper_row = lower_row
    mean_rx, mean_ry = sum_lanes(sum_rx) / (2 * _WINDOW_AREA), sum_lanes(sum_ry) / (2 * _WINDOW_AREA)
    return sum_lanes(sum_r) / _WINDOW_AREA, sum_lanes(sum_rr) / _WINDOW_AREA, mean_rx, mean_ry


@kernel
def _compute_min_eigenvalue(xx: float, xy: float, yy: float) -> float:
    return (xx + yy - math.sqrt((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2


@kernel
def _refine_shift(
    previous_level: Uint8Array, current_level: Uint8Array, size: Int64Array, point: tuple[float, float],
    initial_shift: tuple[float, float], tolerance_px: float, template: Template,
) -> tuple[float, float, float]:  # fmt: skip
    """Refine the shift of `point` on one level. Return it with a weight, which is 0 for a rejected match."""
    (x, y), (shift_x, shift_y) = point, initial_shift
    if not _is_inside(x, y, size[0], size[1], -4.0):
        return shift_x, shift_y, 0.0
    mean_x, mean_y, xx, xy, yy, variance = _extract_template(previous_level, x, y, template)
    corner_strength = _compute_min_eigenvalue(xx, xy, yy)
    # Damping limits drift along an edge (the aperture problem).
    damping = 0.002 * (xx + yy) + 0.01
    xx, yy = xx + damping, yy + damping
    inverse_determinant = 1 / (xx * yy - xy * xy)
    residual_variance = 0.0
    for _ in range(_MAX_ITERATION_COUNT):
        if not _is_inside(x + shift_x, y + shift_y, size[0], size[1], -4.0):
            return initial_shift[0], initial_shift[1], 0.0
        mean_r, mean_rr, gradient_x, gradient_y = _compare_template(
            current_level, x + shift_x, y + shift_y, template
        )
        # Subtracting the means makes the match invariant to a brightness offset.
        gradient_x, gradient_y = gradient_x - mean_r * mean_x, gradient_y - mean_r * mean_y
        step_x, step_y = (
            (yy * gradient_x - xy * gradient_y) * inverse_determinant,
            (xx * gradient_y - xy * gradient_x) * inverse_determinant,
        )
        shift_x, shift_y = shift_x - step_x, shift_y - step_y
        residual_variance = max(mean_rr - mean_r * mean_r - step_x * gradient_x - step_y * gradient_y, 0.0)
        if step_x * step_x + step_y * step_y < tolerance_px * tolerance_px:
            break
    if residual_variance > 2 * _MAX_RESIDUAL_RATIO * variance:
        return initial_shift[0], initial_shift[1], 0.0
    if residual_variance > _MAX_RESIDUAL_RATIO * variance or corner_strength < _MIN_CORNER_STRENGTH / 2:
        return shift_x, shift_y, 0.0
    # Errors of adjacent pixels are correlated, so the effective sample count is about `_WINDOW_AREA` / 10.
    position_variance_px2 = (residual_variance + 1) / (corner_strength * _WINDOW_AREA / 10)
    return shift_x, shift_y, 1 / (1 + position_variance_px2 / _HALF_WEIGHT_SIGMA_PX**2)


@kernel
def track_points(
    previous_levels: Uint8Array,
    current_levels: Uint8Array,
    level_sizes: Int64Array,
    points: Float64Array,
    predicted_points: Float64Array,
) -> tuple[Float64Array, Float64Array]:
    """Return the new level-0 positions of `points`, and their weights. A lost point has weight 0."""
    previous_levels, current_levels, level_sizes = (
        borrow_array(previous_levels),
        borrow_array(current_levels),
        borrow_array(level_sizes),
    )
    tracked_points, weights = np.empty((len(points), 2)), np.empty(len(points))
    template = np.empty(3 * _WINDOW_AREA, np.float32)
    # Levels are the outer loop, so that one pair of images stays in the CPU cache.
    for k in range(len(level_sizes) - 1, -1, -1):
        scale, previous_level, current_level, size = (
            1.0 / (1 << k),
            previous_levels[k],
            current_levels[k],
            level_sizes[k],
        )
        for i in range(len(points)):
            x, y = points[i, 0], points[i, 1]
            estimates = predicted_points if k == len(level_sizes) - 1 else tracked_points
            shift = ((estimates[i, 0] - x) * scale, (estimates[i, 1] - y) * scale)
            point = ((x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5)
            tolerance_px = 0.25 if k else 0.015
            shift_x, shift_y, weights[i] = _refine_shift(
                previous_level, current_level, size, point, shift, tolerance_px, template
            )
            tracked_points[i, 0], tracked_points[i, 1] = x + shift_x / scale, y + shift_y / scale
    for i in range(len(points)):
        if not _is_inside(
            tracked_points[i, 0], tracked_points[i, 1], level_sizes[0, 0], level_sizes[0, 1], _HALF_WIDTH - 1
        ):
            weights[i] = 0.0
    return tracked_points, weights


@kernel
def redistribute_points(
    level: Uint8Array, size: Int64Array, points: Float64Array, cell_px: int, frame_index: int
) -> tuple[Float64Array, Int64Array]:
    """Limit each grid cell to two of `points`, and add the strongest corner of each empty cell.

    Return the points and their indices in `points`, which are -1 for new corners. With more than one point
    per five cells, each frame searches a third of the cells, as textureless cells would dominate the cost.
    """
    column_count, row_count = (size[0] + cell_px - 1) // cell_px, (size[1] + cell_px - 1) // cell_px
    occupancy = np.zeros(row_count * column_count, np.int64)
    output_points, parent_indices = np.empty((2 * len(occupancy), 2)), np.empty(2 * len(occupancy), np.int64)
    point_count = 0
    for i in range(len(points)):
        cell_index = int(points[i, 1]) // cell_px * column_count + int(points[i, 0]) // cell_px
        if occupancy[cell_index] < 2:
            occupancy[cell_index] += 1
            output_points[point_count, 0], output_points[point_count, 1] = points[i, 0], points[i, 1]
            parent_indices[point_count] = i
            point_count += 1
    template = np.empty(3 * _WINDOW_AREA, np.float32)
    for cell_index in range(len(occupancy)):
        if occupancy[cell_index] or (
            5 * len(points) > len(occupancy) and (cell_index + cell_index // column_count + frame_index) % 3
        ):
            continue
        max_strength = _MIN_CORNER_STRENGTH
        top, left = cell_index // column_count * cell_px, cell_index % column_count * cell_px
        for y in range(top + 2, top + cell_px - 1, _CANDIDATE_STRIDE_PX):
            for x in range(left + 2, left + cell_px - 1, _CANDIDATE_STRIDE_PX):
                if _is_inside(x, y, size[0], size[1], _HALF_WIDTH + 1):
                    _, _, xx, xy, yy, _ = _extract_template(level, float(x), float(y), template)
                    if _compute_min_eigenvalue(xx, xy, yy) > max_strength:
                        max_strength = _compute_min_eigenvalue(xx, xy, yy)
                        output_points[point_count, 0], output_points[point_count, 1] = x, y
                        parent_indices[point_count] = -1
        point_count += max_strength > _MIN_CORNER_STRENGTH
    return output_points[:point_count], parent_indices[:point_count]
