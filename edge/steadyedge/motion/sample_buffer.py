"""A time-sorted buffer of sensor samples, and kernels that detect spikes, glitches and gaps in them."""

from dataclasses import dataclass, field

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge_bridge.records import Float64Array, TimestampArray

_MIN_SPIKE_RAD_S, _MIN_GLITCH_RAD_S = 0.3, 2.0
_OUTLIER_DIFFERENCE_RATIO = 8.0
"""A spike or glitch must also exceed this multiple of the mean sample difference, to exclude vibration."""
_MAX_ABSOLUTE_VALUE = 1e30
"""A sample whose magnitude reaches this value is treated as not finite."""


@dataclass
class SampleBuffer:
    """Samples in time order, without those that are not finite or that repeat a timestamp."""

    time_ns: TimestampArray
    values: Float64Array
    pending_batches: list[tuple[TimestampArray, Float64Array]] = field(default_factory=list)
    rejected_count: int = 0
    retention_start_ns: int | None = None
    """Samples before this time are discarded only on a merge, so a bad frame time cannot truncate a log."""

    @classmethod
    def create_empty(cls, column_count: int) -> "SampleBuffer":
        return cls(np.empty(0, np.int64), np.empty((0, column_count)))

    @property
    def sample_count(self) -> int:
        return len(self.time_ns) + sum(len(time_ns) for time_ns, _ in self.pending_batches)

    def add_samples(self, time_ns: TimestampArray, values: Float64Array) -> None:
        if len(time_ns):
            self.pending_batches.append((time_ns, values))

    def _merge_batches(self) -> None:
        start_index = (
            0 if self.retention_start_ns is None else self.time_ns.searchsorted(self.retention_start_ns)
        )
        batches = [(self.time_ns[start_index:], self.values[start_index:])] * bool(
            len(self.time_ns)
        ) + self.pending_batches
        # A complete sensor log arrives as one batch, and is too large to copy.
        time_ns, values = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
        time_ns, values = (
            np.require(time_ns, np.int64, ["C", "W"]),
            np.require(values, np.float64, ["C", "W"]),
        )
        self.pending_batches = []
        if not _is_sorted_and_finite(time_ns, values):
            # Sort: dropping out-of-order samples would lose every sample after a far-future timestamp.
            finite_indices = np.flatnonzero((np.abs(values) < _MAX_ABSOLUTE_VALUE).all(axis=1))
            valid_indices = finite_indices[np.unique(time_ns[finite_indices], return_index=True)[1]]
            self.rejected_count += len(time_ns) - len(valid_indices)
            time_ns, values = time_ns[valid_indices], values[valid_indices]
        self.time_ns, self.values = time_ns, values

    def get_samples(self, start_ns: int, stop_ns: int) -> tuple[TimestampArray, Float64Array]:
        """Return the samples from `start_ns` to `stop_ns`, both inclusive."""
        if self.pending_batches:
            self._merge_batches()
        start_index, stop_index = self.time_ns.searchsorted(start_ns), self.time_ns.searchsorted(stop_ns + 1)
        return self.time_ns[start_index:stop_index], self.values[start_index:stop_index]


@kernel
def _is_sorted_and_finite(time_ns: TimestampArray, values: Float64Array) -> bool:
    for i in range(len(time_ns)):
        if i > 0 and time_ns[i] <= time_ns[i - 1]:
            return False
        for column in range(values.shape[1]):
            if not abs(values[i, column]) < _MAX_ABSOLUTE_VALUE:
                return False
    return True


@kernel
def _compute_median_of_five(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@kernel
def remove_spikes(rate_rad_s: Float64Array) -> None:
    """Replace runs of one or two outlier samples by the five-sample median, in place."""
    sample_count = len(rate_rad_s)
    if sample_count < 6:
        return
    for axis in range(3):
        for i in range(sample_count):
            j = min(max(i - 2, 0), sample_count - 5)
            a, b, c = rate_rad_s[j, axis], rate_rad_s[j + 1, axis], rate_rad_s[j + 2, axis]
            median = _compute_median_of_five(a, b, c, rate_rad_s[j + 3, axis], rate_rad_s[j + 4, axis])
            deviation = abs(rate_rad_s[i, axis] - median)
            if deviation < _MIN_SPIKE_RAD_S:
                continue
            # Use earlier samples for the mean difference where possible, since they are already filtered.
            start_index = max(i - 9, 0) if i >= 4 else i + 2
            stop_index = i if i >= 4 else min(i + 11, sample_count)
            difference_sum = 0.0
            for k in range(start_index + 1, stop_index):
                difference_sum += abs(rate_rad_s[k, axis] - rate_rad_s[k - 1, axis])
            if deviation > _OUTLIER_DIFFERENCE_RATIO * difference_sum / max(stop_index - start_index - 1, 1):
                rate_rad_s[i, axis] = median


@kernel
def has_glitch(sample_times_s: Float64Array, rate_rad_s: Float64Array, start_s: float) -> bool:
    """Whether a rate difference after `start_s` is physically implausible and far above the mean."""
    max_difference = mean_difference = 0.0
    for i in range(1, len(sample_times_s)):
        difference = 0.0
        for axis in range(3):
            difference = max(difference, abs(rate_rad_s[i, axis] - rate_rad_s[i - 1, axis]))
        mean_difference += min(difference, _MIN_GLITCH_RAD_S) / len(sample_times_s)
        max_difference = max(max_difference, difference if sample_times_s[i] > start_s else 0.0)
    return max_difference > max(_MIN_GLITCH_RAD_S, _OUTLIER_DIFFERENCE_RATIO * mean_difference)


@kernel
def find_max_gap_s(sample_times_s: Float64Array, start_s: float, stop_s: float) -> float:
    """Return the longest sample gap. A gap at `start_s` or `stop_s` needs extrapolation and is doubled."""
    if len(sample_times_s) < 2:
        return np.inf
    max_gap_s = 2 * max(sample_times_s[0] - start_s, stop_s - sample_times_s[-1])
    for i in range(1, len(sample_times_s)):
        if sample_times_s[i] > start_s and sample_times_s[i - 1] < stop_s:
            max_gap_s = max(max_gap_s, sample_times_s[i] - sample_times_s[i - 1])
    return float(max_gap_s)
