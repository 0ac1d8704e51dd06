"""Maps device timestamps to the monotonic clock: clock offset, jitter filtering and dropped-frame counts."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import numpy as np

from steadyedge_bridge.cameras.driver import Capture

_MAX_FRAME_AGE_NS = 500_000_000
_MAX_BACKLOG_NS = 20_000_000_000
_MAX_LEAD_NS = 2_000_000
_MAX_DRIFT_NS = 4_000_000
_MAX_SLEW_PER_FRAME_NS = 20_000
"""The maximum offset correction per frame. At 30 fps it covers NTP's maximum slew of 500 ppm."""

_FIT_WINDOW_FRAMES = 900
_SHORT_WINDOW_FRAMES = 12
_INITIAL_FIT_FRAME_COUNT, _SLOTS_PER_FIT = 100, 8
_PERIOD_PRIOR_WEIGHT = 60.0
"""Regularizes the period toward its nominal value for about the first ten frames."""
_EARLY_TOLERANCE_PERIODS = 0.25
"""Timestamps are late far more often than early, so a frame slot spans -0.25 to +0.75 frame periods."""
_MAX_RESIDUAL_PERIODS = 0.25
"""A median timestamp residual above this many frame periods indicates a frame-rate change."""
_MIN_INTERVAL_PERIODS = 0.7
"""A mean frame interval below this many frame periods indicates a frame-rate change."""
_NOMINAL_PERIOD_TOLERANCE = 0.08
_BACKLOG_SPEEDUP_FACTOR = 8


class ClockOffsetEstimator:
    """Detects timestamps that are not on the monotonic clock, and tracks their offset.

    The minimum frame age gives the offset plus a constant delay, which calibration absorbs.
    """

    def __init__(self) -> None:
        self.offset_ns = 0
        """The correction that is added to device timestamps. Zero for a camera on the monotonic clock."""
        self._ages_ns: deque[int] = deque(maxlen=150)

    def add_observation(self, timestamp_ns: int, now_ns: int, period_ns: int) -> None:
        self._ages_ns.append(now_ns - timestamp_ns)
        min_age_ns = min(self._ages_ns)
        error_ns = min_age_ns - self.offset_ns
        if len(self._ages_ns) <= _SHORT_WINDOW_FRAMES or not -_MAX_FRAME_AGE_NS < error_ns < _MAX_BACKLOG_NS:
            is_monotonic_clock = -_MAX_LEAD_NS < min_age_ns < _MAX_FRAME_AGE_NS + 2 * period_ns
            self.offset_ns = 0 if is_monotonic_clock else min_age_ns
        elif self.offset_ns and error_ns < _MAX_DRIFT_NS:  # A larger error is reader backlog, not drift.
            self.offset_ns += min(max(error_ns, -_MAX_SLEW_PER_FRAME_NS), _MAX_SLEW_PER_FRAME_NS)


class SensorTimestamper:
    """Passes sensor-interrupt timestamps through unfiltered, and counts their gaps as dropped frames."""

    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self._previous_capture: Capture | None = None

    def is_late(self, capture: Capture) -> bool:
        return False

    def assign_timestamps(self, captures: Sequence[Capture]) -> list[tuple[int, int]]:
        """Return each capture's timestamp, and the number of frames dropped before it."""
        timings = []
        for capture in captures:
            previous, self._previous_capture = self._previous_capture or capture, capture
            interval_ns = capture.frame.time_ns - previous.frame.time_ns
            excess_ns = interval_ns - max(capture.duration_ns, previous.duration_ns)
            timings.append((capture.frame.time_ns, max(round(excess_ns / self._period_ns), 0)))
        return timings


class ArrivalTimestamper:
    """Filters arrival timestamps, modelled as a constant frame period plus a non-negative random delay.

    Each frame is assigned a slot index, and its time comes from a line fitted to the least delayed frames.
    """

    def __init__(self, period_ns: int) -> None:
        self._nominal_period_ns = self._prior_period_ns = self._period_ns = float(period_ns)
        self._slots: deque[int] = deque(maxlen=_FIT_WINDOW_FRAMES)
        self._timestamps_ns: deque[int] = deque(maxlen=_FIT_WINDOW_FRAMES)
        self._recent_arrivals: deque[tuple[int, float]] = deque(maxlen=_SHORT_WINDOW_FRAMES)
        """The (timestamp_ns, absolute residual from the fitted line) of each recent frame."""
        self._last_sequence: int | None = None
        self._fitted_time_ns = 0.0  # The fitted line at the last slot.
        self._output_time_ns = 0.0  # Tracks _fitted_time_ns without the discontinuity of each refit.

    def is_late(self, capture: Capture) -> bool:
        """Return whether `capture` was delayed or follows a drop. Only later frames distinguish the two."""
        return bool(self._slots) and capture.sequence is None and self._count_elapsed_slots(capture) > 1

    def assign_timestamps(self, captures: Sequence[Capture]) -> list[tuple[int, int]]:
        """Return each capture's filtered timestamp, and the number of frames dropped before it.

        The count is negative if the frame shows that an earlier gap was a delay rather than a drop.
        """
        timings = []
        for index, capture in enumerate(captures):
            if not self._slots:
                slot_step = 1
            elif (
                capture.sequence is not None
                and self._last_sequence is not None
                and capture.sequence > self._last_sequence
            ):
                slot_step = capture.sequence - self._last_sequence
            else:
                slot_step = min(
                    self._count_elapsed_slots(queued_capture) - queue_index
                    for queue_index, queued_capture in enumerate(captures[index:])
                )
            self._last_sequence = capture.sequence
            timings.append((self._filter_timestamp(slot_step, capture.frame.time_ns), slot_step - 1))
        return timings

    def _count_elapsed_slots(self, capture: Capture) -> int:
        elapsed_ns = capture.frame.time_ns - self._fitted_time_ns
        return math.floor(elapsed_ns / self._period_ns + _EARLY_TOLERANCE_PERIODS)

    def _filter_timestamp(self, slot_step: int, timestamp_ns: int) -> int:
        if slot_step > max(len(self._slots) // 2, _SHORT_WINDOW_FRAMES):
            self._clear_history()  # The fit cannot be extrapolated over such a gap, as after JIT compilation.
        self._fitted_time_ns += slot_step * self._period_ns
        self._output_time_ns += slot_step * self._period_ns
        self._recent_arrivals.append((timestamp_ns, abs(timestamp_ns - self._fitted_time_ns)))
        self._reset_on_period_change()
        slot = self._slots[-1] + slot_step if self._slots else 0
        while self._slots and self._slots[-1] >= slot:
            self._slots.pop()
            self._timestamps_ns.pop()
        self._slots.append(slot)
        self._timestamps_ns.append(timestamp_ns)
        frame_count = len(self._slots)
        if frame_count < _INITIAL_FIT_FRAME_COUNT or slot % _SLOTS_PER_FIT < slot_step:
            self._fit_line()
        filter_gain = max(1 / 16, min(4 / frame_count, 1))
        self._output_time_ns += (self._fitted_time_ns - self._output_time_ns) * filter_gain
        return round(self._output_time_ns)

    def _reset_on_period_change(self) -> None:
        """Restart the fit if the observed frame period differs from the current estimate."""
        if len(self._recent_arrivals) < _SHORT_WINDOW_FRAMES:
            return
        timestamps_ns, residuals_ns = zip(*self._recent_arrivals, strict=True)
        mean_interval_ns = (timestamps_ns[-1] - timestamps_ns[0]) / (_SHORT_WINDOW_FRAMES - 1)
        if (
            median(residuals_ns) > _MAX_RESIDUAL_PERIODS * self._period_ns
            or mean_interval_ns < _MIN_INTERVAL_PERIODS * self._period_ns
        ):
            interval_ns = max(median(end_ns - start_ns for start_ns, end_ns in pairwise(timestamps_ns)), 1e6)
            # After a latency change or a flushed backlog, the nominal period is still the best estimate.
            is_nominal = (
                abs(interval_ns / self._nominal_period_ns - 1) < _NOMINAL_PERIOD_TOLERANCE
                or interval_ns < self._nominal_period_ns / _BACKLOG_SPEEDUP_FACTOR
            )
            self._prior_period_ns = self._period_ns = self._nominal_period_ns if is_nominal else interval_ns
            self._clear_history()

    def _clear_history(self) -> None:
        self._slots.clear()
        self._timestamps_ns.clear()
        self._recent_arrivals.clear()

    def _fit_line(self) -> None:
        relative_slots = np.array(self._slots, np.float64) - self._slots[-1]
        delays_ns = (
            np.array(self._timestamps_ns) - self._timestamps_ns[-1] - self._prior_period_ns * relative_slots
        )
        slope_ns = self._period_ns - self._prior_period_ns
        for _ in range(3):
            residuals_ns = delays_ns - slope_ns * relative_slots
            median_index = len(residuals_ns) // 2
            inlier_mask = residuals_ns <= np.partition(residuals_ns, median_index)[median_index]
            centred_slots = relative_slots[inlier_mask] - relative_slots[inlier_mask].mean()
            slope_ns = float(
                centred_slots
                @ delays_ns[inlier_mask]
                / (centred_slots @ centred_slots + _PERIOD_PRIOR_WEIGHT)
            )
        self._period_ns = self._prior_period_ns + slope_ns
        intercept_ns = float((delays_ns - slope_ns * relative_slots)[inlier_mask].mean())
        self._fitted_time_ns = self._timestamps_ns[-1] + intercept_ns
