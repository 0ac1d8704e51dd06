"""A high-pass filter that computes the local warp correction that cancels wobble."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from steadyedge.motion.wobble import create_zero_field
from steadyedge_bridge.records import Float64Array

_CUTOFF_HZ = 0.8
"""Deformation below this frequency is a change of perspective, and is not corrected."""
_MIN_CUTOFF_RAD = 0.02
"""The minimum cutoff frequency, in radians per frame."""
_MAX_CUTOFF_RAD = 0.6
"""The maximum cutoff frequency, in radians per frame."""
_MAX_DECAY_FRAME_COUNT = 120
_MAX_CORRECTION_PER_WIDTH = 0.02


@lru_cache(maxsize=256)
def _compute_filter_gains(window_length: int, cutoff_rad: float) -> Float64Array:
    """Return the gains from the last two corrections and the window's accelerations to the next correction.

    They minimize the squared residual acceleration plus the squared correction, over the window and the
    filter's decay time after it.
    """
    frame_count = window_length + min(math.ceil(4 / cutoff_rad), _MAX_DECAY_FRAME_COUNT)
    second_difference = np.diff(np.eye(frame_count + 2), 2, axis=0)
    output_matrix = second_difference[:, 2:]
    input_matrix = np.hstack([second_difference[:, :2], np.eye(frame_count, window_length)])
    normal_matrix = output_matrix.T @ output_matrix + cutoff_rad**4 * np.eye(frame_count)
    return np.asarray(-np.linalg.solve(normal_matrix, output_matrix.T @ input_matrix)[0])


@dataclass(eq=False)
class WobbleFilter:
    second_last_correction_px: Float64Array = field(default_factory=create_zero_field)
    last_correction_px: Float64Array = field(default_factory=create_zero_field)

    def compute_correction(
        self, accelerations_px: list[Float64Array], period_s: float, width: int
    ) -> Float64Array:
        """Return this frame's correction field from `accelerations_px` of this and each later frame."""
        cutoff_rad = min(max(round(2 * math.pi * _CUTOFF_HZ * period_s, 2), _MIN_CUTOFF_RAD), _MAX_CUTOFF_RAD)
        inputs_px = np.array([self.second_last_correction_px, self.last_correction_px, *accelerations_px])
        gains = _compute_filter_gains(len(accelerations_px), cutoff_rad)
        correction_px = gains @ inputs_px.reshape(len(inputs_px), -1)
        # Soft saturation bounds the distortion of straight lines for any measurement.
        correction_px /= (1 + (np.abs(correction_px).max() / (_MAX_CORRECTION_PER_WIDTH * width)) ** 6) ** (
            1 / 6
        )
        self.second_last_correction_px = self.last_correction_px
        self.last_correction_px = correction_px.reshape(self.last_correction_px.shape)
        return self.last_correction_px
