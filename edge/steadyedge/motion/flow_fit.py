"""Corrects a predicted inter-frame rotation with optical flow.

The fit uses the change of each point's residual since the previous frame. An object at constant velocity and
the parallax of constant translation change little, so they cause little bias, and tracks can start and end
without a discontinuity in the estimate.
"""

import math

import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.geometry.rotation import Quaternion, compose_rotations, quaternion_from_rotation_vector
from steadyedge.motion.records import Flow
from steadyedge.motion.rotation_fit import (
    compute_flow_residuals,
    fit_rotation,
    gate_weights,
    propagate_residuals,
    update_residuals,
    update_robust_weights,
)
from steadyedge.motion.wobble import create_zero_field, fit_field
from steadyedge_bridge.records import Float64Array

MIN_POINT_COUNT = 10
_NOISE_PER_WIDTH = 1e-4
_STATIC_SPEED_PER_WIDTH = 5e-4
"""A point whose residual per frame is below this fraction of the width belongs to the static scene."""
_MIN_GYRO_INLIER_FRACTION = 0.08
"""If this fraction of the points agrees with the gyro, all others are treated as moving objects."""
_GYRO_ERROR_PER_SHAKE = 0.05
"""The expected deviation of a static point from the gyro's prediction, relative to the gyro's shake."""
_MAX_PARALLAX_PER_SHAKE = 5.0
"""The maximum deviation of a static point from the gyro's prediction, relative to the gyro's shake."""
_GATE_NOISE_RATIO = 3
"""The smallest inlier radius, as a multiple of the tracking noise."""
_MIN_ROTATION_NOISE_RATIO = 10
"""The image motion, as a multiple of the tracking noise, above which camera-fixed points are detectable."""


class FlowFit:
    """The fit for one frame. `previous_residual_px` has the residual of each point of the previous flow."""

    def __init__(
        self, lens: Lens, flow: Flow, previous_row_poses: Float64Array, previous_residual_px: Float64Array
    ) -> None:
        self._lens, self._lens_array, self._flow = lens, lens.to_array(), flow
        self._previous_row_poses = previous_row_poses
        self._noise_px = _NOISE_PER_WIDTH * lens.width
        self._previous_residual_px, self._localization_weight, continued_track_count = propagate_residuals(
            previous_residual_px, flow.parent_index, flow.weight
        )
        self._has_history = continued_track_count >= MIN_POINT_COUNT
        if not self._has_history:
            self._previous_residual_px = 0 * self._previous_residual_px
            self._localization_weight = flow.weight.astype(np.float64)
        self._weight = np.empty_like(self._localization_weight)
        static_speed_px = _STATIC_SPEED_PER_WIDTH * lens.width
        update_robust_weights(
            self._previous_residual_px, self._localization_weight, static_speed_px, True, self._weight
        )
        self.noise_rad = 0.0
        """The residual scale of the last `correct_rotation`."""

    def _compute_residuals(
        self, rotation: Quaternion, row_poses: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        return compute_flow_residuals(
            self._lens_array, self._lens.height, self._previous_row_poses, row_poses, rotation,
            self._flow.previous_px, self._flow.current_px,
        )  # fmt: skip

    def correct_rotation(
        self, rotation: Quaternion, row_poses: Float64Array, gyro_shake_rad: float | None
    ) -> Quaternion:
        """Return the corrected rotation. `gyro_shake_rad` is None unless `rotation` comes from the gyro."""
        residual_px, px_per_rad = self._compute_residuals(rotation, row_poses)
        change_px = residual_px - self._previous_residual_px
        if gyro_shake_rad is not None:
            self._reject_moving_objects(change_px, rotation, gyro_shake_rad * self._lens.focal_px[0])
        correction_rad, scale_px = fit_rotation(change_px, px_per_rad, self._weight, self._noise_px)
        self.noise_rad = scale_px / self._lens.focal_px[0]
        return compose_rotations(quaternion_from_rotation_vector(*correction_rad.tolist()), rotation)

    def _reject_moving_objects(self, change_px: Float64Array, rotation: Quaternion, shake_px: float) -> None:
        """If enough points agree with the gyro, reject all non-static points, even if they are a majority."""
        min_radius_px = _GATE_NOISE_RATIO * self._noise_px
        _, inlier_fraction, inlier_count = gate_weights(
            change_px, self._localization_weight, min_radius_px + _GYRO_ERROR_PER_SHAKE * shake_px
        )
        if inlier_fraction < _MIN_GYRO_INLIER_FRACTION or inlier_count < MIN_POINT_COUNT:
            return
        # Translational and rotational shake occur together, so the gyro's shake bounds the parallax.
        parallax_px = _MAX_PARALLAX_PER_SHAKE * shake_px
        self._weight = gate_weights(change_px, self._weight, min_radius_px + parallax_px)[0]
        static_speed_px = _STATIC_SPEED_PER_WIDTH * self._lens.width + 2 * parallax_px
        static_weight, _, static_count = gate_weights(
            self._previous_residual_px, self._weight, static_speed_px
        )
        if static_count >= MIN_POINT_COUNT:
            self._weight = static_weight
        # A point with zero flow during a rotation is fixed to the camera, such as a car's hood or a caption.
        image_motion_px = math.hypot(rotation[1], rotation[2]) * 2 * self._lens.focal_px[0]
        if image_motion_px > _MIN_ROTATION_NOISE_RATIO * self._noise_px:
            displacement_px = (self._flow.current_px - self._flow.previous_px).astype(np.float64)
            self._weight = self._weight - gate_weights(displacement_px, self._weight, min_radius_px)[0]

    def fit_pairwise_rotation(
        self, rotation: Quaternion, row_poses: Float64Array
    ) -> tuple[Float64Array, float]:
        """Return the correction to `rotation` from this frame pair alone, and the parallax, in radians."""
        self._residual_px, self._px_per_rad = self._compute_residuals(rotation, row_poses)
        correction_rad, scale_px = fit_rotation(
            self._residual_px, self._px_per_rad, self._weight, self._noise_px
        )
        return correction_rad, (scale_px - self._noise_px) / self._lens.focal_px[0]

    def compute_residual_and_wobble(self, correction_rad: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return each point's residual after `correction_rad`, and the wobble acceleration field.

        Call `fit_pairwise_rotation` first, with the rotation that `correction_rad` applies to.
        """
        residual_px = update_residuals(self._residual_px, self._px_per_rad, correction_rad)
        if not self._has_history:
            return residual_px, create_zero_field()
        normalized_points = self._flow.current_px / np.array(
            [self._lens.width, self._lens.height], np.float64
        )
        change_px = residual_px - self._previous_residual_px
        return residual_px, fit_field(normalized_points, change_px, self._weight, self._noise_px)
