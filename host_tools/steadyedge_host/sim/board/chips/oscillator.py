"""A chip's sample clock, and the type of the signals that it samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steadyedge_bridge.records import Float64Array, TimestampArray

Signal = Callable[[TimestampArray], Float64Array]
"""Maps an array of monotonic timestamps to ground-truth values, one row per timestamp."""


@dataclass(frozen=True)
class Oscillator:
    start_ns: int
    rate_error: float = 0.0
    """Relative frequency error: 0.04 is 4% above the nominal rate."""
    drift_per_s: float = 0.0
    """Change of `rate_error` per second, as during thermal warm-up."""

    def count_ticks(self, time_ns: int, rate_hz: float) -> int:
        """Return the number of ticks up to `time_ns` at the nominal `rate_hz`. Tick 0 is at `start_ns`."""
        elapsed_s = (time_ns - self.start_ns) / 1e9
        return math.floor(rate_hz * elapsed_s * (1 + self.rate_error + self.drift_per_s * elapsed_s / 2)) + 1

    def compute_tick_times_ns(self, first_tick: int, stop_tick: int, rate_hz: float) -> TimestampArray:
        nominal_s = np.arange(first_tick, stop_tick) / rate_hz
        clock_ratio = 1 + self.rate_error
        elapsed_s = 2 * nominal_s / (clock_ratio + np.sqrt(clock_ratio**2 + 2 * self.drift_per_s * nominal_s))
        times_ns: TimestampArray = self.start_ns + (elapsed_s * 1e9).astype(np.int64)
        return times_ns
