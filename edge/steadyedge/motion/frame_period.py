"""Estimates the frame period, and distinguishes dropped frames from timestamp jitter."""

import math
from dataclasses import dataclass, field

_WINDOW_LENGTH = 15
_DEFAULT_PERIOD_S = 1 / 30
_MIN_INTERVAL_S, _MAX_INTERVAL_S = 0.001, 1.0
_INLIER_TOLERANCE = 0.4
"""The largest relative deviation from the median for an interval to count in the mean."""
_ROUNDING_OFFSET = 0.35
"""The offset is below 0.5, so that an interval must reach 1.65 periods to count as a dropped frame."""


@dataclass
class FramePeriodEstimator:
    intervals_s: list[float] = field(default_factory=list)
    period_s: float = _DEFAULT_PERIOD_S

    def add_interval(self, interval_s: float) -> int:
        """Add the frame interval `interval_s`, and return its length in whole periods, at least 1."""
        if _MIN_INTERVAL_S <= interval_s <= _MAX_INTERVAL_S:
            self.intervals_s = [*self.intervals_s[1 - _WINDOW_LENGTH :], interval_s]
            median_s = sorted(self.intervals_s)[(len(self.intervals_s) - 1) // 2]
            tolerance_s = _INLIER_TOLERANCE * median_s
            inliers_s = [sample_s for sample_s in self.intervals_s if abs(sample_s - median_s) < tolerance_s]
            # The built-in sum rounds differently from Python 3.12 on, which would break exact replay.
            self.period_s = math.fsum(inliers_s) / len(inliers_s)
        return max(int(interval_s / self.period_s + _ROUNDING_OFFSET), 1)
