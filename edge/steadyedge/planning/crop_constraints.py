"""The crop margin, linearized as half-space constraints on the virtual pose for the planners."""

import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.kernels.jit import kernel
from steadyedge.motion.rolling_shutter import ray_from_pixel
from steadyedge_bridge.records import Float64Array

CONSTRAINT_COUNT = 12
_EDGE_FRACTIONS = np.array([0.0, 0.5, 1.0])
_MIN_MARGIN_RAD = 1e-4
_FINITE_DIFFERENCE_STEP_RAD = 1e-6


@kernel
def get_constraint_index(axis: int, is_far_edge: bool, segment_index: int) -> int:
    """The order is left, right, top, bottom edge, each with three points in ascending coordinate order."""
    return 6 * axis + (3 if is_far_edge else 0) + segment_index


class CropConstraints:
    """Constrains both ends and the middle of each output edge to lie inside the same edge of the input."""

    def __init__(self, lens: Lens, output_lens: Lens) -> None:
        self._lens_array, self._height = lens.to_array(), lens.height
        normalized_points = np.array(
            [
                (side, fraction)[:: 1 - 2 * axis]
                for axis in (0, 1)
                for side in (0, 1)
                for fraction in _EDGE_FRACTIONS
            ]
        )
        axis_mask = np.repeat(np.eye(2), 2 * len(_EDGE_FRACTIONS), axis=0)
        self._output_rays = output_lens.rays_from_pixels(
            normalized_points * (output_lens.width - 1, output_lens.height - 1)
        )
        crop_points_px = lens.pixels_from_rays(self._output_rays)
        self._edge_px = np.where(
            axis_mask, normalized_points * (lens.width - 1, lens.height - 1), crop_points_px
        )
        edge_rays = lens.rays_from_pixels(self._edge_px)
        edge_normals = np.cross(edge_rays, lens.rays_from_pixels(self._edge_px + axis_mask[:, ::-1]))
        edge_normals *= -np.sign(edge_normals[:, 2:])
        gradients = np.cross(self._output_rays, edge_normals)
        gradient_norms = np.linalg.norm(gradients, axis=1, keepdims=True)
        self._edge_normals = edge_normals / gradient_norms
        self.normals: Float64Array = gradients / gradient_norms
        """The outward unit normals in rotation vector space, shape (CONSTRAINT_COUNT, 3)."""
        perturbed_px = lens.pixels_from_rays(edge_rays + _FINITE_DIFFERENCE_STEP_RAD * self._edge_normals)
        displacement_px = np.abs((perturbed_px - self._edge_px) * axis_mask).sum(axis=1)
        self.px_per_rad: Float64Array = displacement_px / _FINITE_DIFFERENCE_STEP_RAD
        """The image displacement at each constraint point, per radian along its normal."""
        self.stationary_slack_rad: Float64Array = self.compute_slack_rad(
            np.tile([1.0, 0, 0, 0, 0, 0], (2, 1))
        )
        axis_limits_rad = self.stationary_slack_rad[:, None] / np.maximum(np.abs(self.normals), 1e-9)
        self.margin_rad: Float64Array = np.maximum(axis_limits_rad.min(axis=0), _MIN_MARGIN_RAD)

    def compute_slack_rad(self, row_poses: Float64Array) -> Float64Array:
        """Return the distance from the real pose to each constraint, for a frame with `row_poses`."""
        return _compute_edge_distances(
            self._lens_array, row_poses, self._height, self._edge_px, self._output_rays, self._edge_normals
        )


@kernel
def _compute_edge_distances(
    lens: Float64Array, row_poses: Float64Array, height: int, edge_px: Float64Array,
    output_rays: Float64Array, edge_normals: Float64Array,
) -> Float64Array:  # fmt: skip
    slack_rad = np.zeros(len(edge_px))
    for i in range(len(edge_px)):
        edge_ray = ray_from_pixel(lens, row_poses, height, edge_px[i, 0], edge_px[i, 1])
        for axis in range(3):
            slack_rad[i] += edge_normals[i, axis] * (edge_ray[axis] - output_rays[i, axis])
    return slack_rad
