"""A simulated clock that advances only in `sleep_ns`."""


class VirtualClock:
    """A single-threaded `Clock` whose sleeps return immediately, so runs are fast and deterministic."""

    def __init__(self, start_ns: int = 1_000_000_000_000) -> None:
        # A large start value, like a real uptime, exposes code that confuses timestamps with durations.
        self._now_ns = start_ns

    def now_ns(self) -> int:
        return self._now_ns

    def sleep_ns(self, duration_ns: int) -> None:
        self._now_ns += max(int(duration_ns), 0)
