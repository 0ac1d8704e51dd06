"""The recent real and virtual camera paths, and the detection of a stationary camera."""

import math
from dataclasses import dataclass, field

import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.geometry.rotation import Quaternion, quaternion_from_rotation_vector, rotate_vector
from steadyedge.kernels.jit import kernel
from steadyedge.planning.planner import HISTORY_S
from steadyedge_bridge.records import Float64Array

_STATIONARY_WINDOW_S = 0.3
_NOISE_FLOOR_PER_WIDTH, _MIN_NOISE_FLOOR_PX = 1e-4, 0.06
_AXIS_WEIGHTS = np.array([1.0, 1.0, 0.4])
"""The relative image displacement that pitch, yaw and roll cause."""


@dataclass(eq=False)
class PathHistory:
    """Cumulative sums of inter-frame rotations, each offset so that the last planned frame is zero."""

    real_rad: Float64Array = field(default_factory=lambda: np.empty((0, 3)))
    virtual_rad: Float64Array = field(default_factory=lambda: np.empty((0, 3)))

    def compute_real_path_rad(self, current_rad: Float64Array, deltas_rad: Float64Array) -> Float64Array:
        """Return `PlannerInput.real_rad`, from the real pose `current_rad` and the window's `deltas_rad`."""
        return _accumulate_real_path(self.real_rad, current_rad, deltas_rad)

    def is_stationary(self, deltas_rad: Float64Array, period_s: float, lens: Lens) -> bool:
        """Whether all recent inter-frame rotations and all of `deltas_rad` are below the noise floor."""
        threshold_rad = max(_NOISE_FLOOR_PER_WIDTH * lens.width, _MIN_NOISE_FLOOR_PX) / lens.focal_px[0]
        if abs(deltas_rad[0, 0]) + abs(deltas_rad[0, 1]) > 2 * threshold_rad:
            return False
        recent_rad = np.diff(self.real_rad[-1 - math.ceil(_STATIONARY_WINDOW_S / period_s) :], axis=0)
        return bool(np.all(np.abs(np.vstack([recent_rad, deltas_rad])) * _AXIS_WEIGHTS <= threshold_rad))

    def append_rotations(
        self, real_delta_rad: Float64Array, virtual_delta_rad: Float64Array, period_s: float
    ) -> None:
        max_length = max(round(HISTORY_S / period_s), 2)
        self.real_rad = _append_rotation(self.real_rad, real_delta_rad, max_length)
        self.virtual_rad = _append_rotation(self.virtual_rad, virtual_delta_rad, max_length)


@kernel
def _append_rotation(path_rad: Float64Array, delta_rad: Float64Array, max_length: int) -> Float64Array:
    new_path_rad = np.zeros((min(len(path_rad) + 1, max_length), 3))
    for k in range(len(new_path_rad) - 1):
        for axis in range(3):
            new_path_rad[k, axis] = (
                path_rad[len(path_rad) + 1 - len(new_path_rad) + k, axis] - delta_rad[axis]
            )
    return new_path_rad


@kernel
def _accumulate_real_path(
    history_rad: Float64Array, current_rad: Float64Array, deltas_rad: Float64Array
) -> Float64Array:
    past_frame_count = len(history_rad)
    path_rad = np.empty((past_frame_count + len(deltas_rad), 3))
    # The rotations are in real camera axes. Convert them to virtual camera axes, assuming a constant offset.
    virtual_from_real: Quaternion = quaternion_from_rotation_vector(
        current_rad[0], current_rad[1], current_rad[2]
    )
    x, y, z = -deltas_rad[0, 0], -deltas_rad[0, 1], -deltas_rad[0, 2]
    for k in range(len(path_rad)):
        if k < past_frame_count:
            relative_rad = (history_rad[k, 0] + x, history_rad[k, 1] + y, history_rad[k, 2] + z)
        else:
            i = k - past_frame_count
            relative_rad = x, y, z = x + deltas_rad[i, 0], y + deltas_rad[i, 1], z + deltas_rad[i, 2]
        for axis, angle_rad in enumerate(rotate_vector(virtual_from_real, relative_rad)):
            path_rad[k, axis] = current_rad[axis] + angle_rad
    return path_rad
