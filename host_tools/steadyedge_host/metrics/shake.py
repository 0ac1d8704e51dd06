"""Shake metrics from the second differences of tracked corners. A constant-rate pan scores zero."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from steadyedge_bridge.records import Float64Array, Frame
from steadyedge_host.metrics.feature_matching import ANALYSIS_WIDTH_PX, MIN_POINT_COUNT, AnalysisFrame

SWAY_FRAME_COUNT = 8
# A weighted sum of per-frame second differences gives the second difference at lag `SWAY_FRAME_COUNT`.
_SWAY_WEIGHTS = SWAY_FRAME_COUNT - np.abs(np.arange(1 - SWAY_FRAME_COUNT, SWAY_FRAME_COUNT))


@dataclass(frozen=True)
class ShakeMetrics:
    """Mean shake metrics, in thousandths of the image width. They are NaN if too few frames were tracked."""

    shake: float
    """Median magnitude of the corners' second differences."""
    wobble: float
    """90th-percentile second difference magnitude. Rolling-shutter distortion and moving objects raise it."""
    sway: float
    """Global second difference at a lag of eight frames, which measures low-frequency oscillation."""
    frame_count: int
    lost: int
    """Number of frames excluded because blur or lack of texture left too few tracked corners."""


class ShakeMeter:
    """Measures a stream of equally sized frames in constant memory. It stores the last three frames."""

    def __init__(self) -> None:
        self._recent_frames: deque[AnalysisFrame] = deque(maxlen=3)
        self._accelerations_px: deque[Float64Array] = deque(maxlen=len(_SWAY_WEIGHTS))
        self._frame_count = self._tracked_count = self._sway_sample_count = 0
        self._shake_sum_px = self._wobble_sum_px = self._sway_sum_px = 0.0

    def push(self, frame: Frame | AnalysisFrame) -> Float64Array | None:
        """Add `frame`. Return the previous frame's (x, y) second difference, in thousandths of the width."""
        self._frame_count += 1
        self._recent_frames.append(AnalysisFrame.from_frame(frame))
        if len(self._recent_frames) < 3:
            return None
        previous_frame, middle_frame, next_frame = self._recent_frames
        accelerations_px = (
            middle_frame.track_corners_to(previous_frame)
            + middle_frame.track_corners_to(next_frame)
            - 2 * middle_frame.corners
        )
        accelerations_px = accelerations_px[np.isfinite(accelerations_px[:, 0])]
        if len(accelerations_px) < MIN_POINT_COUNT:
            return None
        median_px, p90_px = np.percentile(np.hypot(*accelerations_px.T), [50, 90])
        self._tracked_count += 1
        self._shake_sum_px += float(median_px)
        self._wobble_sum_px += float(p90_px)
        self._accelerations_px.append(np.median(accelerations_px.astype(np.float64), axis=0))
        if len(self._accelerations_px) == len(_SWAY_WEIGHTS):
            self._sway_sample_count += 1
            self._sway_sum_px += math.hypot(*_SWAY_WEIGHTS @ np.array(self._accelerations_px))
        return self._accelerations_px[-1] * (1000 / ANALYSIS_WIDTH_PX)

    def result(self) -> ShakeMetrics:
        return ShakeMetrics(
            shake=_compute_mean_per_mille(self._shake_sum_px, self._tracked_count),
            wobble=_compute_mean_per_mille(self._wobble_sum_px, self._tracked_count),
            sway=_compute_mean_per_mille(self._sway_sum_px, self._sway_sample_count),
            frame_count=self._frame_count,
            lost=max(self._frame_count - 2, 0) - self._tracked_count,
        )


def _compute_mean_per_mille(total_px: float, sample_count: int) -> float:
    return 1000 * total_px / sample_count / ANALYSIS_WIDTH_PX if sample_count else math.nan


def measure_shake(frames: Iterable[Frame]) -> ShakeMetrics:
    meter = ShakeMeter()
    for frame in frames:
        meter.push(frame)
    return meter.result()
