"""The rolling-shutter model: a pose and an OIS shift for each image row.

A `row_poses` array has `KNOT_COUNT` entries, evenly spaced from the first image row to the last. Each entry
is the quaternion middle_from_row, followed by the principal point shift in pixels.
"""

import numpy as np

from steadyedge.geometry.projection import project_ray, unproject_pixel
from steadyedge.geometry.rotation import (
    Quaternion,
    Vector,
    compose_rotations,
    invert_rotation,
    quaternion_from_rotation_vector,
    rotate_vector,
)
from steadyedge.kernels.jit import kernel
from steadyedge_bridge.records import Float64Array

KNOT_COUNT = 33
KNOT_FRACTIONS = np.linspace(-0.5, 0.5, KNOT_COUNT)
"""The time of each knot relative to the middle row, as a fraction of the readout time."""
_MAX_ROW_ITERATIONS = 12
_ROW_TOLERANCE_PX = 0.05


@kernel
def get_quaternion(poses: Float64Array, index: int) -> Quaternion:
    return poses[index, 0], poses[index, 1], poses[index, 2], poses[index, 3]


@kernel
def _set_quaternion(poses: Float64Array, index: int, rotation: Quaternion) -> None:
    poses[index, 0], poses[index, 1], poses[index, 2], poses[index, 3] = rotation


@kernel
def _integrate_interval(
    pose: Quaternion, sample_times_s: Float64Array, rate_rad_s: Float64Array, i: int, end_s: float
) -> Quaternion:
    """Integrate from sample `i` to `end_s`. The rate is linear between samples and constant outside them."""
    duration_s = end_s - sample_times_s[i]
    j = min(i + 1, len(sample_times_s) - 1)
    fraction = 0.5 * duration_s / (sample_times_s[j] - sample_times_s[i]) if j > i and duration_s > 0 else 0.0
    x = rate_rad_s[i, 0] + fraction * (rate_rad_s[j, 0] - rate_rad_s[i, 0])
    y = rate_rad_s[i, 1] + fraction * (rate_rad_s[j, 1] - rate_rad_s[i, 1])
    z = rate_rad_s[i, 2] + fraction * (rate_rad_s[j, 2] - rate_rad_s[i, 2])
    return compose_rotations(
        pose, quaternion_from_rotation_vector(x * duration_s, y * duration_s, z * duration_s)
    )


@kernel
def integrate_rates(
    sample_times_s: Float64Array, rate_rad_s: Float64Array, query_s: Float64Array
) -> Float64Array:
    """Return world_from_camera at each time in `query_s`. The world frame is the pose at the first sample.

    `query_s` may be in any order; ascending is fastest.
    """
    poses = np.empty((len(sample_times_s), 4))
    _set_quaternion(poses, 0, (1.0, 0.0, 0.0, 0.0))
    for i in range(len(sample_times_s) - 1):
        pose = _integrate_interval(
            get_quaternion(poses, i), sample_times_s, rate_rad_s, i, sample_times_s[i + 1]
        )
        _set_quaternion(poses, i + 1, pose)
    query_poses = np.empty((len(query_s), 4))
    i = 0
    for k in range(len(query_s)):
        while i + 1 < len(sample_times_s) and sample_times_s[i + 1] <= query_s[k]:
            i += 1
        while i > 0 and sample_times_s[i] > query_s[k]:
            i -= 1
        pose = _integrate_interval(get_quaternion(poses, i), sample_times_s, rate_rad_s, i, query_s[k])
        _set_quaternion(query_poses, k, pose)
    return query_poses


@kernel
def row_poses_from_orientations(world_from_row: Float64Array, shift_px: Float64Array) -> Float64Array:
    row_poses = np.empty((len(world_from_row), 6))
    middle_from_world = invert_rotation(get_quaternion(world_from_row, len(row_poses) // 2))
    for k in range(len(row_poses)):
        _set_quaternion(row_poses, k, compose_rotations(middle_from_world, get_quaternion(world_from_row, k)))
        row_poses[k, 4], row_poses[k, 5] = shift_px[k, 0], shift_px[k, 1]
    return row_poses


@kernel
def row_poses_from_rotation(rotation_rad: Float64Array, shift_px: Float64Array) -> Float64Array:
    """Return the row poses of a camera that rotates by `rotation_rad` at a constant rate during readout."""
    poses = np.empty((len(shift_px), 4))
    for k in range(len(poses)):
        fraction = k / (len(poses) - 1) - 0.5
        pose = quaternion_from_rotation_vector(
            rotation_rad[0] * fraction, rotation_rad[1] * fraction, rotation_rad[2] * fraction
        )
        _set_quaternion(poses, k, pose)
    return row_poses_from_orientations(poses, shift_px)


@kernel
def _interpolate_row_pose(
    row_poses: Float64Array, height: int, y_px: float
) -> tuple[Quaternion, float, float]:
    # Linear extrapolation, by up to five knots, keeps the mesh cells that cross the image edge accurate.
    position = y_px * ((len(row_poses) - 1) / max(height - 1, 1))
    position = min(position, len(row_poses) + 4.0) if position > -5.0 else -5.0
    k = min(max(int(position), 0), len(row_poses) - 2)
    upper_knot_weight = position - k
    lower_knot_weight = 1 - upper_knot_weight
    middle_from_row = (
        lower_knot_weight * row_poses[k, 0] + upper_knot_weight * row_poses[k + 1, 0],
        lower_knot_weight * row_poses[k, 1] + upper_knot_weight * row_poses[k + 1, 1],
        lower_knot_weight * row_poses[k, 2] + upper_knot_weight * row_poses[k + 1, 2],
        lower_knot_weight * row_poses[k, 3] + upper_knot_weight * row_poses[k + 1, 3],
    )
    return (
        middle_from_row,
        lower_knot_weight * row_poses[k, 4] + upper_knot_weight * row_poses[k + 1, 4],
        lower_knot_weight * row_poses[k, 5] + upper_knot_weight * row_poses[k + 1, 5],
    )


@kernel
def ray_from_pixel(
    lens: Float64Array, row_poses: Float64Array, height: int, x_px: float, y_px: float
) -> Vector:
    """Unproject (`x_px`, `y_px`) to a ray in the camera axes of the middle row, without the OIS shift."""
    middle_from_row, shift_x, shift_y = _interpolate_row_pose(row_poses, height, y_px)
    return rotate_vector(middle_from_row, unproject_pixel(lens, x_px - shift_x, y_px - shift_y))


@kernel
def pixel_from_ray(
    lens: Float64Array, row_poses: Float64Array, height: int, ray: Vector, row_px: float
) -> tuple[float, float]:
    """Project `ray`. The pose depends on the resulting row, so iterate from the initial estimate `row_px`."""
    x_px = 0.0
    for _ in range(_MAX_ROW_ITERATIONS):
        middle_from_row, shift_x, shift_y = _interpolate_row_pose(row_poses, height, row_px)
        x, y, z = rotate_vector(invert_rotation(middle_from_row), ray)
        x_px, y_px = project_ray(lens, x, y, z)
        x_px, change_px = x_px + shift_x, y_px + shift_y - row_px
        row_px += change_px
        if abs(change_px) < _ROW_TOLERANCE_PX:
            break
    return x_px, row_px
