"""Measures rotational excitation about each camera axis from optical flow, since the gyro is uncalibrated."""

import numpy as np

from steadyedge.motion.records import Flow
from steadyedge_bridge.records import Float64Array

AXIS_LABELS = ("tilt up and down", "pan left and right", "roll about the lens axis")
_REFERENCE_FPS = 30
_REQUIRED_EXCITATION_RAD = 0.12
"""The required sum of changes in the inter-frame rotation, at `_REFERENCE_FPS`.

A constant angular rate contains no timing information.
"""
_MAX_CHANGE_RAD = 0.01
"""The per-frame limit on counted rotation change, so that one impact or mistracked frame cannot dominate."""
_FLOW_NOISE_PX = 0.1
_MIN_POINT_COUNT = 12


class ExcitationMeter:
    def __init__(self, focal_px: float, fps: float) -> None:
        self.frame_count = self.tracked_frame_count = 0
        self._focal_px, self._fps_ratio = focal_px, fps / _REFERENCE_FPS
        self._excitation_rad = np.zeros(3)
        self._previous_rotation_rad: Float64Array | None = None

    @property
    def completion_fractions(self) -> Float64Array:
        """The fraction of the required excitation, from 0 to 1, for each axis in `AXIS_LABELS`."""
        return np.asarray(np.minimum(self._excitation_rad / _REQUIRED_EXCITATION_RAD, 1))

    @property
    def incomplete_axes(self) -> list[str]:
        """The labels of the axes that need more excitation."""
        fractions = zip(AXIS_LABELS, self.completion_fractions, strict=True)
        return [label for label, fraction in fractions if fraction < 1]

    def add_flow(self, flow: Flow) -> None:
        rotation_rad = self._estimate_rotation_rad(flow) if len(flow) >= _MIN_POINT_COUNT else None
        self.frame_count += 1
        self.tracked_frame_count += rotation_rad is not None
        if rotation_rad is not None and self._previous_rotation_rad is not None:
            change_rad = np.abs(rotation_rad - self._previous_rotation_rad) - _FLOW_NOISE_PX / self._focal_px
            self._excitation_rad += np.clip(change_rad * self._fps_ratio, 0, _MAX_CHANGE_RAD)
        self._previous_rotation_rad = rotation_rad

    def _estimate_rotation_rad(self, flow: Flow) -> Float64Array:
        displacements_px = flow.current_px - flow.previous_px
        shift_px = np.median(displacements_px, axis=0)
        # Roll is measured from the slope of rows. A rolling shutter also skews columns during a pan.
        x_px = flow.previous_px[:, 0] - np.median(flow.previous_px[:, 0])
        is_peripheral = np.abs(x_px) >= max(np.median(np.abs(x_px)), 1)
        row_slopes = (displacements_px[is_peripheral, 1] - shift_px[1]) / x_px[is_peripheral]
        roll_rad = np.median(row_slopes) if is_peripheral.any() else 0.0
        return np.array([shift_px[1] / self._focal_px, shift_px[0] / self._focal_px, roll_rad])
