"""Rate, jitter and gaps of timestamps that should be evenly spaced."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from steadyedge.motion.records import FrameTiming
from steadyedge_bridge.records import Float64Array, TimestampArray

_MAX_INTERVAL_ERROR_PERIODS = 0.6
_MIN_FIT_SAMPLE_COUNT = 3
_MAX_SAMPLES_PER_RUN_SAMPLE = 20


@dataclass(frozen=True, eq=False)
class TimestampGaps:
    start_ns: TimestampArray
    duration_s: Float64Array
    missing_sample_count: int


class TimingStatistics:
    def __init__(self, time_ns: ArrayLike) -> None:
        self._time_ns = np.asarray(time_ns)
        self._intervals_ns = np.diff(self._time_ns)
        self._median_period_ns = float(np.median(self._intervals_ns)) if len(self._intervals_ns) else 0.0

    @classmethod
    def from_frame_timings(cls, timings: Iterable[FrameTiming]) -> "TimingStatistics":
        """Use the exposure end times of `timings`, which are evenly spaced even if the exposure varies."""
        return cls([timing.time_ns + timing.exposure_ns for timing in timings])

    @property
    def median_rate_hz(self) -> float | None:
        """The inverse of the median interval, or None if the timestamps do not advance."""
        return 1e9 / self._median_period_ns if self._median_period_ns > 0 else None

    @property
    def fitted_rate_hz(self) -> float:
        """The rate fitted to the longest run without a gap or duplicate; 0 with fewer than 3 timestamps."""
        return self._linear_fit[0]

    @property
    def jitter_s(self) -> float:
        """The RMS residual of the linear fit that gives `fitted_rate_hz`."""
        return self._linear_fit[1]

    def find_gaps(self, threshold_periods: float) -> TimestampGaps:
        """Return the intervals above `threshold_periods` median periods, if the median is positive."""
        period_ns = self._median_period_ns
        is_gap = (self._intervals_ns > threshold_periods * period_ns) & (period_ns > 0)
        gaps_ns = self._intervals_ns[is_gap]
        missing_sample_count = int(np.sum(np.round(gaps_ns / period_ns) - 1))
        return TimestampGaps(self._time_ns[:-1][is_gap], gaps_ns / 1e9, missing_sample_count)

    @cached_property
    def _linear_fit(self) -> tuple[float, float]:
        time_ns = self._time_ns
        if len(time_ns) < _MIN_FIT_SAMPLE_COUNT:
            return 0.0, 0.0
        is_irregular = np.abs(self._intervals_ns / self._median_period_ns - 1) > _MAX_INTERVAL_ERROR_PERIODS
        run_timestamps_ns = max(np.split(time_ns, np.flatnonzero(is_irregular) + 1), key=len)
        if len(run_timestamps_ns) < max(len(time_ns) / _MAX_SAMPLES_PER_RUN_SAMPLE, _MIN_FIT_SAMPLE_COUNT):
            run_timestamps_ns = (
                time_ns  # A short regular run would understate the jitter of an irregular stream.
            )
        sample_indices, run_times_s = (
            np.arange(len(run_timestamps_ns)),
            (run_timestamps_ns - run_timestamps_ns[0]) / 1e9,
        )
        period_s, start_s = np.polyfit(sample_indices, run_times_s, 1)
        return float(1 / period_s), float(np.std(run_times_s - start_s - period_s * sample_indices))
