"""Builds each frame's warp mesh, and guarantees that no output pixel is sampled outside the input image."""

from dataclasses import dataclass

import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.geometry.mesh import Mesh, compute_cell_size_px, compute_node_positions_px
from steadyedge.geometry.rotation import quaternion_from_rotation_vector, rotate_vector
from steadyedge.kernels.borrowed_reference import borrow_array
from steadyedge.kernels.jit import kernel
from steadyedge.motion.rolling_shutter import pixel_from_ray
from steadyedge.motion.wobble import evaluate_field
from steadyedge.planning.crop_constraints import CONSTRAINT_COUNT, CropConstraints, get_constraint_index
from steadyedge_bridge.records import Float32Array, Float64Array

_ROUNDING_TOLERANCE_PX = 2e-3
_CLEARANCE_PX = 0.05
_SEARCH_BOUND_PADDING_RAD = 0.05
_MAX_PROJECTION_STEPS = 12
_BISECTION_STEP_COUNT = 10
_IDENTITY_ROW_POSE = np.array([1.0, 0, 0, 0, 0, 0])


@dataclass(frozen=True, eq=False)
class ConstrainedMesh:
    mesh: Mesh
    offset_rad: Float64Array
    """The virtual pose of `mesh`, as a rotation vector from the real pose."""
    is_pose_adjusted: bool
    """Whether `offset_rad` differs from the requested pose."""
    correction_fraction: float
    """The fraction of the rolling-shutter, OIS and wobble corrections that fits within the input."""


class CropGuard:
    def __init__(self, lens: Lens, size: tuple[int, int], crop: float) -> None:
        self.lens, self.output_lens = lens, _create_output_lens(lens, size, crop)
        self.constraints = CropConstraints(lens, self.output_lens)
        self._lens_array, self._size, self._cell_px = lens.to_array(), size, compute_cell_size_px(size)
        self._node_rays = self.output_lens.rays_from_pixels(compute_node_positions_px(size))

    def build_mesh(
        self, requested_rad: Float64Array, row_poses: Float64Array, wobble_px: Float64Array
    ) -> ConstrainedMesh:
        """Return the mesh for the virtual pose `requested_rad`, or for a nearby feasible pose."""
        # The distortion polynomial is not monotonic far outside the image, so bound the search first.
        bounds_rad = 2 * self.constraints.stationary_slack_rad + _SEARCH_BOUND_PADDING_RAD
        bound_ratio = np.max(self.constraints.normals @ requested_rad / bounds_rad)
        offset_rad = requested_rad if bound_ratio <= 1 else np.nan_to_num(requested_rad / bound_ratio)
        nodes_px = np.empty((*self._node_rays.shape[:2], 2), np.float32)

        def evaluate_mesh(
            offset_rad: Float64Array, fraction: float, *, include_interior: bool
        ) -> Float64Array:
            """Fill `nodes_px`, or only its border, and return the violation of each constraint in pixels."""
            poses, field_px = (
                (row_poses, wobble_px)
                if fraction == 1
                else _scale_corrections(row_poses, wobble_px, fraction)
            )
            width, height = self.lens.width, self.lens.height
            _fill_mesh(
                self._lens_array, poses, width, height, self._node_rays, offset_rad, field_px,
                include_interior, nodes_px,
            )  # fmt: skip
            return _compute_violations_px(
                nodes_px, self._cell_px, *self._size, width, height, include_interior
            )

        def is_feasible(offset_rad: Float64Array, fraction: float, *, include_interior: bool = True) -> bool:
            violations_px = evaluate_mesh(offset_rad, fraction, include_interior=include_interior)
            return bool(violations_px.max() <= _ROUNDING_TOLERANCE_PX)

        def create_result(offset_rad: Float64Array, fraction: float) -> ConstrainedMesh:
            return ConstrainedMesh(
                Mesh(nodes_px, self._cell_px), offset_rad, offset_rad is not requested_rad, fraction
            )

        if is_feasible(offset_rad, 1.0):
            return create_result(offset_rad, 1.0)
        for _ in range(_MAX_PROJECTION_STEPS):
            violations_px = evaluate_mesh(offset_rad, 1.0, include_interior=False)
            worst_index = violations_px.argmax()
            violation_px = violations_px[worst_index]
            if not _ROUNDING_TOLERANCE_PX < violation_px < self.lens.width:
                break
            # The projection's scale grows beyond the image edge, so damp the step for a large violation.
            step_rad = (violation_px + _CLEARANCE_PX) / (
                self.constraints.px_per_rad[worst_index] + violation_px
            )
            offset_rad = offset_rad - self.constraints.normals[worst_index] * step_rad
        if is_feasible(offset_rad, 1.0):
            return create_result(offset_rad, 1.0)
        # No pose is feasible with the full corrections. Bisect for the largest feasible scale factor.
        feasible_fraction, infeasible_fraction = 0.0, 1.0
        for _ in range(_BISECTION_STEP_COUNT):
            fraction = (feasible_fraction + infeasible_fraction) / 2
            if is_feasible(offset_rad * fraction, fraction, include_interior=False):
                feasible_fraction = fraction
            else:
                infeasible_fraction = fraction
        if not is_feasible(offset_rad * feasible_fraction, feasible_fraction):
            feasible_fraction = 0.0
            evaluate_mesh(np.zeros(3), 0.0, include_interior=True)
        return create_result(offset_rad * feasible_fraction, feasible_fraction)


def _create_output_lens(lens: Lens, size: tuple[int, int], crop: float) -> Lens:
    """Scale `lens` to `size`, increasing `crop` if upscaling would sample beyond the outer pixel centres."""
    scale = max(size[0] / lens.width, size[1] / lens.height)
    required_scale = max((size[0] - 1) / max(lens.width - 1, 1), (size[1] - 1) / max(lens.height - 1, 1))
    return lens.scale_to_size(size, max(crop, (1 - scale / required_scale) / 2))


def _scale_corrections(
    row_poses: Float64Array, wobble_px: Float64Array, fraction: float
) -> tuple[Float64Array, Float64Array]:
    finite_poses = np.where(np.isfinite(row_poses), row_poses, _IDENTITY_ROW_POSE)
    scaled_poses = _IDENTITY_ROW_POSE + fraction * (finite_poses - _IDENTITY_ROW_POSE)
    scaled_poses[:, :4] /= np.linalg.norm(scaled_poses[:, :4], axis=1, keepdims=True)
    return scaled_poses, fraction * np.nan_to_num(wobble_px, posinf=0, neginf=0)


@kernel
def _is_interior_node(nodes_px: Float32Array, i: int, j: int) -> bool:
    return bool(0 < i < nodes_px.shape[0] - 2 and 0 < j < nodes_px.shape[1] - 2)


@kernel
def _fill_mesh(
    lens: Float64Array, row_poses: Float64Array, width: int, height: int, rays: Float64Array,
    offset_rad: Float64Array, wobble_px: Float64Array, include_interior: bool, nodes_px: Float32Array,
) -> None:  # fmt: skip
    lens, row_poses, nodes_px = borrow_array(lens), borrow_array(row_poses), borrow_array(nodes_px)
    real_from_virtual = quaternion_from_rotation_vector(offset_rad[0], offset_rad[1], offset_rad[2])
    row_count, column_count = nodes_px.shape[0], nodes_px.shape[1]
    previous_y_px, delta_y_px = np.zeros(column_count), np.zeros(column_count)
    for i in range(row_count):
        for j in range(column_count):
            if not include_interior and _is_interior_node(nodes_px, i, j):
                continue
            ray = rotate_vector(real_from_virtual, (rays[i, j, 0], rays[i, j, 1], rays[i, j, 2]))
            # Extrapolating the image row from the two nodes above usually converges in one iteration.
            x_px, y_px = pixel_from_ray(lens, row_poses, height, ray, previous_y_px[j] + delta_y_px[j])
            previous_y_px[j], delta_y_px[j] = y_px, y_px - previous_y_px[j] if i else 0.0
            wobble_x, wobble_y = evaluate_field(wobble_px, x_px / width, y_px / height)
            nodes_px[i, j, 0], nodes_px[i, j, 1] = x_px - wobble_x, y_px - wobble_y


@kernel
def _compute_violations_px(
    nodes_px: Float32Array, cell_px: int, output_width: int, output_height: int, width: int, height: int,
    include_interior: bool,
) -> Float64Array:  # fmt: skip
    """Return, for each crop constraint, the largest distance by which the output extends beyond the input.

    A bilinear cell lies in the convex hull of its corners, so only the visible cells' corners are tested.
    """
    nodes_px, violations_px = borrow_array(nodes_px), np.full(CONSTRAINT_COUNT, -np.inf)
    row_count, column_count = nodes_px.shape[0], nodes_px.shape[1]
    last_row_fraction = (output_height - 1) / cell_px - (row_count - 2)
    last_column_fraction = (output_width - 1) / cell_px - (column_count - 2)
    for i in range(row_count):
        row, y_fraction = (i, 0.0) if i < row_count - 1 else (i - 1, last_row_fraction)
        for j in range(column_count):
            if not include_interior and _is_interior_node(nodes_px, i, j):
                continue
            column, x_fraction = (j, 0.0) if j < column_count - 1 else (j - 1, last_column_fraction)
            for axis in range(2):
                input_px = nodes_px[row, column, axis] * 1.0
                if x_fraction > 0 or y_fraction > 0:
                    top_px = input_px + x_fraction * (nodes_px[row, column + 1, axis] - input_px)
                    bottom_px = (1 - x_fraction) * nodes_px[row + 1, column, axis] + x_fraction * nodes_px[
                        row + 1, column + 1, axis
                    ]
                    input_px = top_px + y_fraction * (bottom_px - top_px)
                overshoot_px = input_px - ((height if axis else width) - 1)
                if not (input_px > 0 and overshoot_px < 0):
                    segment_index = 3 * j // column_count if axis else 3 * i // row_count
                    k = get_constraint_index(axis, input_px > 0, segment_index)
                    violations_px[k] = max(
                        violations_px[k], max(-input_px, overshoot_px) if input_px == input_px else np.inf
                    )
    return violations_px
