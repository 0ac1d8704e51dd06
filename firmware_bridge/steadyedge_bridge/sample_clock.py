"""Timestamps FIFO samples by index: arrival times jitter, and oscillator rates deviate by several percent.

A read that observes a cumulative count of n samples proves that sample n follows the read's start, and that
sample n - 1 precedes its end. Delays can loosen these bounds but cannot violate them. The timestamps
therefore lie on a supporting line of the recent bounds of one side: an edge of their convex hull. Unlike a
regression, this has no load-dependent bias, and its error is proportional to 1 / read_count.

The start of a read is nearly always the tighter bound, since the wait for the GIL follows a system call.
The weight of the end bounds grows with the measured delay of the start bounds.
"""

import random
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from steadyedge_bridge.records import TimestampArray

_CHUNK_DURATION_NS = 1_000_000_000
_CHUNK_COUNT = 8
"""The fit window in one-second chunks. It is short enough to track thermal drift."""
_EXTENDED_CHUNK_COUNT = 16
"""The fit window while both bounds are rarely tight, so that the uncertainty exceeds `_LOOSE_BOUND_NS`."""
_LOOSE_BOUND_NS = 500_000
_CONVERGENCE_SPAN_NS = 2_000_000_000
_SLEW_TIME_CONSTANT_NS = 50_000_000
_RESTART_MARGIN_NS = 300_000
_MAX_RATE_ERROR = 0.1
_MIN_ARRIVAL_SPAN_NS = 200_000_000
_INITIAL_FIT_READ_COUNT, _READS_PER_FIT = 32, 16
Point = tuple[int, int]
"""A bound on the time of a sample, as (sample_index, time_ns)."""


class SampleClock:
    def __init__(self, rate_hz: float) -> None:
        self._nominal_period_ns = self.period_ns = 1e9 / rate_hz
        self._min_period_span_ns = 30_000_000
        """The minimum time span of the bounds for an update of `period_ns`."""
        self._rng = random.Random(0)
        self.restart()

    def restart(self) -> None:
        """Restart at sample index 0 after a loss of samples. The period estimate is retained."""
        self._next_index = self._read_count = self._span_ns = 0
        # End times are stored negated, which converts upper bounds to lower bounds.
        self._start_bounds, self._end_bounds = _LowerBounds(), _LowerBounds()
        self._origin_ns = 0.0
        self._uncertainty_ns = 0.0
        self._last_timestamp_ns: int | None = None

    def add_observation(self, pending_count: int, start_ns: int, end_ns: int) -> None:
        """Record that the FIFO held `pending_count` samples at some time in [start_ns, end_ns]."""
        if self._span_ns >= _CONVERGENCE_SPAN_NS:
            tolerance_ns = round(self.period_ns / 2 + _RESTART_MARGIN_NS + self._uncertainty_ns)
            has_excess = self._predict_time_ns(self._next_index + pending_count - 1) > end_ns + tolerance_ns
            if has_excess or not self.has_all_samples(pending_count, start_ns - tolerance_ns):
                self.restart()
        max_chunk_count = _EXTENDED_CHUNK_COUNT if self._uncertainty_ns > _LOOSE_BOUND_NS else _CHUNK_COUNT
        self._start_bounds.add_point(self._next_index + pending_count, start_ns, max_chunk_count)
        self._end_bounds.add_point(self._next_index + pending_count - 1, -end_ns, max_chunk_count)
        self._read_count += 1
        if self._read_count < _INITIAL_FIT_READ_COUNT or self._read_count % _READS_PER_FIT == 0:
            self._fit_line()

    def has_all_samples(self, pending_count: int, time_ns: int) -> bool:
        """Return whether `pending_count` covers every unread sample that is due by `time_ns`."""
        return self._predict_time_ns(self._next_index + pending_count) >= time_ns

    def assign_timestamps(self, sample_count: int, delay_ns: int = 0) -> TimestampArray:
        """Return `sample_count` increasing timestamps minus `delay_ns`. Fit updates are slewed."""
        if self._last_timestamp_ns is None:
            self._last_timestamp_ns = self._predict_time_ns(self._next_index - 1)
        self._next_index += sample_count
        duration_ns = sample_count * self.period_ns
        error_ns = self._predict_time_ns(self._next_index - 1) - self._last_timestamp_ns - duration_ns
        slew_ns = error_ns * min(1.0, duration_ns / _SLEW_TIME_CONSTANT_NS)
        step_ns = round((duration_ns + min(max(slew_ns, -duration_ns / 4), duration_ns / 4)) / sample_count)
        first_ns = self._last_timestamp_ns + step_ns - delay_ns
        self._last_timestamp_ns += sample_count * step_ns
        return np.arange(first_ns, first_ns + sample_count * step_ns, step_ns, dtype=np.int64)

    def generate_dither_ns(self) -> int:
        """Return a random offset for the next read. Reads in phase with the samples give no tight bound."""
        return round((self._rng.random() - 0.5) * self.period_ns)

    def _predict_time_ns(self, index: int) -> int:
        return round(self._origin_ns + index * self.period_ns)

    def _fit_line(self) -> None:
        start_hull, end_hull = self._start_bounds.compute_hull(), self._end_bounds.compute_hull()
        self._span_ns = start_hull[-1][1] - start_hull[0][1]
        can_update_period = self._span_ns >= self._min_period_span_ns and len(start_hull) > 1
        start_slope = _compute_midpoint_slope(start_hull) if can_update_period else self.period_ns
        end_slope = _compute_midpoint_slope(end_hull) if can_update_period else -self.period_ns

        # An undelayed read is half a period from a sample on average. The excess is scheduling delay.
        start_delay_ns = max(
            self._start_bounds.compute_mean_gap_ns(start_hull, start_slope) - self.period_ns / 2, 0
        )
        end_delay_ns = max(self._end_bounds.compute_mean_gap_ns(end_hull, end_slope) - self.period_ns / 2, 0)
        end_weight = start_delay_ns**2 / (start_delay_ns**2 + end_delay_ns**2 + _LOOSE_BOUND_NS**2)
        self._uncertainty_ns = min(start_delay_ns, end_delay_ns)
        if can_update_period:
            self._min_period_span_ns = min(self._span_ns, _CONVERGENCE_SPAN_NS)
            period_ratio = ((1 - end_weight) * start_slope - end_weight * end_slope) / self._nominal_period_ns
            self.period_ns = self._nominal_period_ns * min(
                max(period_ratio, 1 - _MAX_RATE_ERROR), 1 + _MAX_RATE_ERROR
            )

        # The expected distance between the tightest bound and the true line.
        bound_bias_ns = self.period_ns / (self._read_count + 1)
        earliest_ns = _compute_intercept_ns(start_hull, self.period_ns) + bound_bias_ns
        latest_ns = -_compute_intercept_ns(end_hull, -self.period_ns) - bound_bias_ns
        self._origin_ns = (1 - end_weight) * earliest_ns + end_weight * latest_ns


class ArrivalClock:
    """Converts timestamps from a chip's oscillator to the monotonic clock.

    A sample precedes its arrival, so the clock offset is the lower envelope of arrival time minus timestamp.
    The result includes the driver's minimum latency, which is constant.
    """

    def __init__(self) -> None:
        self._slope = 0.0
        self._last_chip_ns = 0
        self._last_offset_ns: float | None = None
        self._origin_ns = 0
        self._bounds = _LowerBounds()

    def convert_timestamps(
        self, chip_ns: TimestampArray, arrival_ns: int, period_ns: float
    ) -> TimestampArray:
        """Convert the non-empty `chip_ns`. Only the timestamps after its last discontinuity are returned."""
        intervals_ns = np.diff(chip_ns, prepend=self._last_chip_ns)
        # The driver steps its timestamps when the chip's counter wraps. The rate estimate stays valid.
        if len(step_indices := np.flatnonzero(np.abs(intervals_ns - period_ns) > period_ns / 2)):
            chip_ns = chip_ns[step_indices[-1] :]
            self._bounds, self._last_offset_ns = _LowerBounds(), None
            self._origin_ns = int(chip_ns[0])
        elapsed_ns = int(chip_ns[-1]) - self._origin_ns
        # The arrival time is negated, which converts an upper bound to a lower bound.
        self._bounds.add_point(elapsed_ns, self._origin_ns - arrival_ns, _CHUNK_COUNT)
        hull = self._bounds.compute_hull()
        if hull[-1][0] - hull[0][0] >= _MIN_ARRIVAL_SPAN_NS:
            self._slope = min(max(-_compute_midpoint_slope(hull) - 1, -_MAX_RATE_ERROR), _MAX_RATE_ERROR)
        offset_ns = self._slope * elapsed_ns - _compute_intercept_ns(hull, -1 - self._slope)
        offsets_ns = offset_ns + self._slope * (chip_ns - chip_ns[-1])
        if self._last_offset_ns is not None:  # Fit updates are slewed, so that times increase.
            durations_ns = chip_ns - self._last_chip_ns
            max_change_ns = durations_ns[-1] / 4
            change_ns = min(max(offset_ns - self._last_offset_ns, -max_change_ns), max_change_ns)
            offsets_ns = self._last_offset_ns + change_ns * durations_ns / durations_ns[-1]
        self._last_chip_ns, self._last_offset_ns = int(chip_ns[-1]), float(offsets_ns[-1])
        time_ns: TimestampArray = chip_ns + offsets_ns.astype(np.int64)
        return time_ns


@dataclass
class _PointChunk:
    """One second of points, reduced to their upper convex hull and their sums."""

    hull: list[Point] = field(default_factory=list)
    point_count: int = 0
    index_sum: int = 0
    time_sum_ns: int = 0


class _LowerBounds:
    """Recent points that lie below the true line."""

    def __init__(self) -> None:
        self._chunks: list[_PointChunk] = []

    def add_point(self, index: int, time_ns: int, max_chunk_count: int) -> None:
        if not self._chunks or abs(time_ns - self._chunks[-1].hull[0][1]) > _CHUNK_DURATION_NS:
            self._chunks = [*self._chunks, _PointChunk()][-max_chunk_count:]
        chunk = self._chunks[-1]
        _extend_hull(chunk.hull, (index, time_ns))
        chunk.point_count += 1
        chunk.index_sum += index
        chunk.time_sum_ns += time_ns

    def compute_hull(self) -> list[Point]:
        hull: list[Point] = []
        for chunk in self._chunks:
            for point in chunk.hull:
                _extend_hull(hull, point)
        return hull

    def compute_mean_gap_ns(self, hull: list[Point], slope_ns: float) -> float:
        """Return the points' mean distance below the supporting line of `hull` with slope `slope_ns`."""
        total_ns = sum(chunk.time_sum_ns - chunk.index_sum * slope_ns for chunk in self._chunks)
        point_count = sum(chunk.point_count for chunk in self._chunks)
        return _compute_intercept_ns(hull, slope_ns) - total_ns / point_count


def _compute_intercept_ns(hull: list[Point], slope_ns: float) -> float:
    return max(time_ns - index * slope_ns for index, time_ns in hull)


def _compute_midpoint_slope(hull: list[Point]) -> float:
    """Return the slope of the middle hull edge: the line above all points with the least total distance."""
    middle_index = (hull[0][0] + hull[-1][0]) / 2
    left, right = next(edge for edge in pairwise(hull) if edge[1][0] >= middle_index)
    return (right[1] - left[1]) / (right[0] - left[0])


def _extend_hull(hull: list[Point], point: Point) -> None:
    """Append `point` to the upper convex `hull`. Its index must not be below that of the last vertex."""
    if hull and hull[-1][0] == point[0]:
        point = max(hull.pop(), point)
    index, time_ns = point
    while len(hull) >= 2:
        (index_a, time_a_ns), (index_b, time_b_ns) = hull[-2:]
        if (time_b_ns - time_a_ns) * (index - index_a) > (time_ns - time_a_ns) * (index_b - index_a):
            break
        hull.pop()
    hull.append(point)
