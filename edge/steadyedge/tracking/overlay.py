"""Finds the tracked points that belong to a burnt-in overlay, such as a timestamp, OSD text or a logo.

Both an overlay and the background of a stationary camera have zero flow. A static point therefore counts as
evidence of an overlay only in a frame in which the camera demonstrably rotates. Each grid cell accumulates
that evidence, and loses it when its points move with the scene.
"""

import math

import numpy as np
from numpy.typing import NDArray

from steadyedge.kernels.jit import kernel
from steadyedge.tracking.lucas_kanade import Int64Array, measure_gradient_energy
from steadyedge.tracking.pyramid import Uint8Array
from steadyedge_bridge.records import Float64Array

BoolArray = NDArray[np.bool_]

# Distances are in pixels of pyramid level 0.
_MIN_MOTION_PX = 0.4
_MAX_FIXED_PX = 0.04
"""A fixed point moves less than this distance for two frames. Parallax cancellation is less exact."""
_MIN_FIXED_POINT_COUNT = 5
"""The minimum number of fixed points in an overlay."""
_MAX_STATIC_PX = 0.5
"""A static point moves less than this distance."""
_MAX_STATIC_RATIO = 0.25
"""A static point also moves less than this fraction of the scene's motion."""
_MAX_DEVIATION_RATIO = 0.3
"""In an overlay cell, a scene point's flow deviates from the scene's motion by less than this fraction."""
_OVERLAY_SCORE, _MAX_SCORE = 2, 12
_MIN_SCENE_POINT_COUNT = 6
_MIN_ACCELERATION_PX = 0.1
_MIN_COHERENT_FRACTION = 0.5
_BORDER_FRACTION = 0.17
_MIN_SCENE_SPAN = 0.6
_MAX_MINORITY_RATIO = 0.2
_MIN_CONTRAST_RATIO = 2.0
"""The gradient energy of an overlay relative to the scene's, required unless its points are a minority."""
_MAX_ISOLATED_CELL_FRACTION = 0.5
"""The fraction of the cells that an overlay may cover if only the gyro indicates camera rotation."""


@kernel
def _compute_median(values: Float64Array, indices: Int64Array) -> tuple[float, float]:
    """Return the componentwise upper median of the rows `indices` of `values`, by insertion sort."""
    step = len(indices) // 32 + 1
    samples = np.empty((2, (len(indices) + step - 1) // step))
    for axis in range(2):
        for sample_index in range(samples.shape[1]):
            sample, k = values[indices[sample_index * step], axis], sample_index
            while k and samples[axis, k - 1] > sample:
                samples[axis, k], k = samples[axis, k - 1], k - 1
            samples[axis, k] = sample
    return samples[0, samples.shape[1] // 2], samples[1, samples.shape[1] // 2]


@kernel
def _is_camera_shake(
    size: Int64Array,
    points: Float64Array,
    flow: Float64Array,
    acceleration: Float64Array,
    indices: Int64Array,
) -> bool:
    """Whether `points[indices]` change direction coherently and span the image from border to border.

    A vehicle or translation parallax has a constant direction. Water and foliage move incoherently.
    """
    flow_x, flow_y = _compute_median(flow, indices)
    change_x, change_y = _compute_median(acceleration, indices)
    speed, acceleration_norm = math.sqrt(flow_x**2 + flow_y**2), math.sqrt(change_x**2 + change_y**2)
    is_reversal = flow_x * change_x + flow_y * change_y > speed**2 + _MIN_ACCELERATION_PX * speed
    if not is_reversal and abs(flow_x * change_y - flow_y * change_x) <= _MIN_ACCELERATION_PX * speed:
        return False
    left, top, right, bottom, coherent_count = 1.0, 1.0, 0.0, 0.0, 0
    for i in indices:
        if (acceleration[i, 0] - change_x) ** 2 + (acceleration[i, 1] - change_y) ** 2 < (
            acceleration_norm / 2
        ) ** 2:
            x, y = points[i, 0] / size[0], points[i, 1] / size[1]
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
            coherent_count += 1
    if coherent_count < max(_MIN_SCENE_POINT_COUNT, _MIN_COHERENT_FRACTION * len(indices)):
        return False
    return max(left, 1 - right) < _BORDER_FRACTION or (
        max(top, 1 - bottom) < _BORDER_FRACTION and right - left > _MIN_SCENE_SPAN
    )


@kernel
def _is_gyro_confirmed(
    points: Float64Array, flow: Float64Array, predicted_points: Float64Array, indices: Int64Array
) -> bool:
    """Whether `points[indices]` follow `predicted_points`, which fails with a gimbal or an incorrect rig."""
    inlier_count = 0
    for i in indices:
        x, y = predicted_points[i, 0] - points[i, 0], predicted_points[i, 1] - points[i, 1]
        inlier_count += (flow[i, 0] - x) ** 2 + (flow[i, 1] - y) ** 2 < 0.1 * (x * x + y * y)
    return inlier_count >= max(_MIN_SCENE_POINT_COUNT, _MIN_COHERENT_FRACTION * len(indices))


@kernel
def _locate_cell(points: Float64Array, index: int, cell_px: int) -> tuple[int, int]:
    return int(points[index, 1]) // cell_px, int(points[index, 0]) // cell_px


@kernel
def find_overlay_points(
    level: Uint8Array, size: Int64Array, cell_px: int, cell_scores: Int64Array, points: Float64Array,
    flow: Float64Array, weights: Float64Array, previous_flow: Float64Array, parent_indices: Int64Array,
    predicted_points: Float64Array, is_gyro_prediction: bool,
) -> BoolArray:  # fmt: skip
    """Update `cell_scores` with one frame's `flow`, and return which of `points` are on an overlay.

    `level` is the image of `points`. `parent_indices` index `previous_flow`, and are -1 for new tracks.
    """
    is_overlay, fixed_count, max_score = np.zeros(len(points), np.bool_), 0, 0
    for i in range(len(points)):
        if flow[i, 0] ** 2 + flow[i, 1] ** 2 < _MAX_FIXED_PX**2 and weights[i] and parent_indices[i] >= 0:
            previous_x, previous_y = previous_flow[parent_indices[i], 0], previous_flow[parent_indices[i], 1]
            fixed_count += previous_x**2 + previous_y**2 < _MAX_FIXED_PX**2
    for row in range(cell_scores.shape[0]):
        for column in range(cell_scores.shape[1]):
            max_score = max(max_score, cell_scores[row, column])
    if fixed_count < _MIN_FIXED_POINT_COUNT and not max_score:
        return is_overlay
    acceleration = np.empty((len(points), 2))
    speeds, moving_indices = np.empty(len(points)), np.empty(len(points), np.int64)
    moving_count = slow_count = 0
    for i in range(len(points)):
        speeds[i] = math.sqrt(flow[i, 0] ** 2 + flow[i, 1] ** 2)
        if weights[i] and parent_indices[i] >= 0:
            slow_count += speeds[i] < _MAX_STATIC_PX
            if speeds[i] > _MIN_MOTION_PX and cell_scores[_locate_cell(points, i, cell_px)] < _OVERLAY_SCORE:
                for axis in range(2):
                    acceleration[i, axis] = flow[i, axis] - previous_flow[parent_indices[i], axis]
                moving_indices[moving_count] = i
                moving_count += 1
    moving_indices = moving_indices[:moving_count]
    has_scene = moving_count >= _MIN_SCENE_POINT_COUNT
    uses_gyro = is_gyro_prediction and (
        _is_gyro_confirmed(points, flow, predicted_points, moving_indices)
        if has_scene
        else slow_count < _MAX_ISOLATED_CELL_FRACTION * cell_scores.size
    )
    is_shaking = has_scene and _is_camera_shake(size, points, flow, acceleration, moving_indices)
    if not (uses_gyro or is_shaking or max_score):
        return is_overlay
    scene_x, scene_y = _compute_median(flow, moving_indices) if has_scene else (0.0, 0.0)
    follows_scene, static_indices = np.empty(len(points), np.bool_), np.empty(len(points), np.int64)
    static_count, score_changes = 0, np.zeros(cell_scores.shape, np.int64)
    for i in range(len(points)):
        if uses_gyro:
            scene_x, scene_y = predicted_points[i, 0] - points[i, 0], predicted_points[i, 1] - points[i, 1]
        scene_speed = math.sqrt(scene_x**2 + scene_y**2)
        deviation = math.sqrt((flow[i, 0] - scene_x) ** 2 + (flow[i, 1] - scene_y) ** 2)
        follows_scene[i] = weights[i] > 0 and deviation < _MAX_DEVIATION_RATIO * scene_speed
        if weights[i] and speeds[i] > max(_MIN_MOTION_PX, (1 - _MAX_DEVIATION_RATIO) * scene_speed):
            score_changes[_locate_cell(points, i, cell_px)] = -1
        if weights[i] and parent_indices[i] >= 0 and scene_speed > _MIN_MOTION_PX:
            previous_x, previous_y = previous_flow[parent_indices[i], 0], previous_flow[parent_indices[i], 1]
            speed = max(speeds[i], math.sqrt(previous_x**2 + previous_y**2))
            if speed < min(_MAX_STATIC_PX, _MAX_STATIC_RATIO * scene_speed):
                static_indices[static_count] = i
                static_count += 1
    static_indices = static_indices[:static_count]

    has_evidence = uses_gyro
    if static_count and is_shaking and not uses_gyro:
        has_evidence = static_count < _MAX_MINORITY_RATIO * moving_count or measure_gradient_energy(
            level, points, static_indices
        ) > _MIN_CONTRAST_RATIO * measure_gradient_energy(level, points, moving_indices)
    for k in range(static_count):
        score_changes[_locate_cell(points, static_indices[k], cell_px)] = (
            has_evidence and fixed_count >= _MIN_FIXED_POINT_COUNT
        )
    for row in range(cell_scores.shape[0]):
        for column in range(cell_scores.shape[1]):
            score = cell_scores[row, column] + score_changes[row, column]
            cell_scores[row, column] = min(max(score, 0), _MAX_SCORE)
    for i in range(len(points)):
        is_overlay[i] = (
            cell_scores[_locate_cell(points, i, cell_px)] >= _OVERLAY_SCORE and not follows_scene[i]
        )
    return is_overlay
