"""The time source of drivers and loops. Tests and the simulator inject a virtual clock."""

import time
from typing import Protocol


class Clock(Protocol):
    def now_ns(self) -> int:
        """Return the monotonic time."""

    def sleep_ns(self, duration_ns: int) -> None:
        """Block for at least `duration_ns`."""


class MonotonicClock:
    """A `Clock` that reads Linux's CLOCK_MONOTONIC."""

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def sleep_ns(self, duration_ns: int) -> None:
        time.sleep(max(duration_ns, 0) / 1e9)
