"""Unwraps timestamps from a 32-bit counter, such as Arduino's `micros()`, which overflows every 71.6 min."""

import numpy as np

from steadyedge_bridge.records import TimestampArray

MICROSECOND_COUNTER_PERIOD_NS = 1000 << 32
_MAX_RELATIVE_INTERVAL = 1 / 64
"""The maximum sample interval across a wraparound, in counter periods. A larger one is a counter reset."""


class CounterUnwrapper:
    """Unwraps consecutive blocks of one signed or unsigned counter."""

    def __init__(self, unit_ns: float) -> None:
        # A logger may also divide a microsecond counter, to write milliseconds or seconds.
        self._periods_ns = sorted({round(unit_ns * 2**32), MICROSECOND_COUNTER_PERIOD_NS})
        self._previous_ns: int | None = None
        self._offset_ns = 0

    def unwrap_block(self, time_ns: TimestampArray) -> TimestampArray:
        if not len(time_ns):
            return time_ns
        first_ns = time_ns[0] if self._previous_ns is None else self._previous_ns
        intervals_ns = np.diff(time_ns, prepend=first_ns)
        self._previous_ns = int(time_ns[-1])
        unwrapped_ns = time_ns + self._offset_ns
        for index in np.flatnonzero(np.abs(intervals_ns) > self._periods_ns[0] // 2):
            interval_ns = int(intervals_ns[index])
            for period_ns in self._periods_ns:
                is_wraparound = (
                    abs(abs(interval_ns) - period_ns) < _MAX_RELATIVE_INTERVAL * period_ns
                    and max(int(time_ns[index]), int(time_ns[index]) - interval_ns) <= period_ns
                )
                # A timestamp increase of one period reverts a wraparound, for a row logged out of order.
                correction_ns = period_ns if interval_ns < 0 else -period_ns
                if is_wraparound and 0 <= self._offset_ns + correction_ns < 2**62:
                    self._offset_ns += correction_ns
                    unwrapped_ns[index:] += correction_ns
        return unwrapped_ns
