"""Stops the virtual camera in static shots, where the network, trained mostly on motion, would drift."""

import math

from steadyedge.kernels.jit import kernel
from steadyedge.planning.planner import HISTORY_S
from steadyedge_bridge.records import Float64Array

_STATIONARY_WINDOW_S, _STATIONARY_THRESHOLD_RAD = 0.7, 1e-3
_MAX_OFFSET_MARGINS, _MAX_SPEED_MARGINS_PER_S = 0.4, 0.05
_DAMPING_TIME_CONSTANT_S = 0.15


@kernel
def damp_pose_if_stationary(
    pose_rad: Float64Array,
    real_rad: Float64Array,
    virtual_rad: Float64Array,
    margin_rad: Float64Array,
    period_s: float,
) -> None:
    """Replace `pose_rad` with one that decays the virtual velocity to zero, if the camera is stationary.

    It is stationary if the real path is constant, or stays close to a virtual camera with near-zero velocity.
    """
    past_frame_count = len(virtual_rad)
    window_start = max(past_frame_count - math.ceil(_STATIONARY_WINDOW_S / period_s), 0)
    # A short history cannot yet distinguish a pan from shake, so it gets a smaller threshold.
    max_offset_margins = _MAX_OFFSET_MARGINS * math.sqrt(min(len(real_rad) * period_s / HISTORY_S, 1.0))
    is_real_stationary = is_near_stationary_virtual = True
    for axis in range(3):
        if (
            past_frame_count > 1
            and abs(virtual_rad[past_frame_count - 2, axis])
            > _MAX_SPEED_MARGINS_PER_S * margin_rad[axis] * period_s
        ):
            is_near_stationary_virtual = False
        for k in range(len(real_rad)):
            is_near_stationary_virtual &= abs(real_rad[k, axis]) <= max_offset_margins * margin_rad[axis]
            is_real_stationary &= (
                k < window_start
                or abs(real_rad[k, axis] - real_rad[window_start, axis]) <= _STATIONARY_THRESHOLD_RAD
            )
    if is_real_stationary or is_near_stationary_virtual:
        for axis in range(3):
            pose_rad[axis] = (
                -virtual_rad[past_frame_count - 2, axis] * math.exp(-period_s / _DAMPING_TIME_CONSTANT_S)
                if past_frame_count > 1
                else 0.0
            )
