"""The count, the rate and the gaps of a stream of sensor samples."""

from typing import Generic

import numpy as np

from steadyedge.log.samples import SampleAccumulator, Samples, select_samples
from steadyedge.motion.timing_statistics import TimestampGaps
from steadyedge_bridge.records import GyroSamples, TimestampArray
from steadyedge_host.streaming.histogram import Histogram
from steadyedge_host.streaming.peak_series import PeakSeries

_MAX_CHART_POINT_COUNT = 65_536
_MAX_LISTED_GAP_COUNT = 4096
_ENDPOINT_SAMPLE_COUNT = 64


class SensorSummary(Generic[Samples]):
    """Accumulates consecutive, non-empty blocks of samples."""

    def __init__(self, sample_type: type[Samples]) -> None:
        self.sample_count, self.has_acceleration = 0, False
        self.interval_series_ns = PeakSeries(_MAX_CHART_POINT_COUNT)
        """The interval from the previous sample to each sample, in nanoseconds."""
        self.position_series = PeakSeries(_MAX_CHART_POINT_COUNT, (2,))
        """The OIS lens positions. The series is empty for gyro samples."""
        self._sample_type: type[Samples] = sample_type
        self._endpoint_blocks: list[Samples] = []
        self._interval_histogram_ns = Histogram()
        self._previous_time_ns: TimestampArray = np.empty(0, np.int64)
        self._longest_intervals_ns: TimestampArray = np.empty((0, 2), np.int64)
        """The longest sample intervals, as rows of (start time, duration)."""

    def __bool__(self) -> bool:
        """Return whether the stream has at least two samples."""
        return self.sample_count > 1

    def add_block(self, block: Samples) -> None:
        self.sample_count += len(block.time_ns)
        if isinstance(block, GyroSamples):
            self.has_acceleration |= block.accel_m_s2 is not None
        else:
            self.position_series.add_points(block.time_ns, block.position)
        if not self._endpoint_blocks:
            self._endpoint_blocks.append(select_samples(block, slice(_ENDPOINT_SAMPLE_COUNT)))
        self._endpoint_blocks[1:] = [select_samples(block, slice(-_ENDPOINT_SAMPLE_COUNT, None))]
        time_ns, self._previous_time_ns = np.r_[self._previous_time_ns, block.time_ns], block.time_ns[-1:]
        intervals_ns = np.diff(time_ns)
        self.interval_series_ns.add_points(time_ns[1:], intervals_ns)
        self._interval_histogram_ns.add_values(intervals_ns.astype(np.float64))
        interval_rows_ns = np.vstack(
            [self._longest_intervals_ns, np.column_stack([time_ns[:-1], intervals_ns])]
        )
        longest_indices = np.argsort(-interval_rows_ns[:, 1], kind="stable")[:_MAX_LISTED_GAP_COUNT]
        self._longest_intervals_ns = interval_rows_ns[np.sort(longest_indices)]

    @property
    def median_period_ns(self) -> float:
        return self.compute_period_quantile_ns(0.5)

    def compute_period_quantile_ns(self, fraction: float) -> float:
        return self._interval_histogram_ns.compute_quantile(fraction) if self else 0.0

    def get_endpoint_samples(self) -> Samples | None:
        """Return the first and the last few samples, which define the stream's time range."""
        accumulator = SampleAccumulator(self._sample_type)
        for block in self._endpoint_blocks:
            accumulator.add_batch(block)
        return accumulator.get_samples() if self else None

    def find_gaps(self, threshold_periods: float) -> tuple[TimestampGaps, int]:
        """Return the longest gaps above `threshold_periods` median periods, and the total number of gaps.

        `missing_sample_count` includes the gaps that are not listed. `median_period_ns` must be positive.
        """
        period_ns, histogram = self.median_period_ns, self._interval_histogram_ns
        is_gap = histogram.values > threshold_periods * period_ns
        missing_counts = (np.round(histogram.values[is_gap] / period_ns) - 1) * histogram.counts[is_gap]
        interval_rows_ns = self._longest_intervals_ns
        start_ns, duration_ns = interval_rows_ns[interval_rows_ns[:, 1] > threshold_periods * period_ns].T
        gaps = TimestampGaps(start_ns, duration_ns / 1e9, int(missing_counts.sum()))
        return gaps, max(int(histogram.counts[is_gap].sum()), len(start_ns))
