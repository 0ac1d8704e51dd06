"""Requests stills, on demand and at a fixed interval, and passes their bursts to restoration."""

from concurrent.futures import Future
from pathlib import Path

from steadyedge.bursts.burst_data import BurstData
from steadyedge.bursts.restore_queue import BurstRestoreQueue
from steadyedge.live.burst_scheduler import BurstScheduler
from steadyedge_bridge.clock import Clock


class StillController:
    def __init__(
        self,
        burst_scheduler: BurstScheduler,
        restore_queue: BurstRestoreQueue,
        clock: Clock,
        interval_s: float | None,
    ) -> None:
        self._burst_scheduler, self._restore_queue, self._clock = burst_scheduler, restore_queue, clock
        self._interval_ns = round(interval_s * 1e9) if interval_s else None
        self._due_ns: int | None = None

    def request_still(self) -> "Future[Path]":
        """Request a still, and return a future of its path. Any thread may call this method."""
        still_future: Future[Path] = Future()
        still_future.set_running_or_notify_cancel()

        def submit_burst(burst_future: "Future[BurstData]") -> None:
            if error := burst_future.exception():
                still_future.set_exception(error)
            else:
                self._restore_queue.submit_burst(burst_future.result(), still_future)

        self._burst_scheduler.request_burst().add_done_callback(submit_burst)
        return still_future

    def request_still_if_due(self) -> None:
        """Request a still if `interval_s` has elapsed.

        The first still is due one interval after the first call. An active burst defers a due still.
        """
        interval_ns = self._interval_ns
        if interval_ns is None:
            return
        now_ns = self._clock.now_ns()
        if self._due_ns is None:
            self._due_ns = now_ns + interval_ns
        if now_ns >= self._due_ns and not self._burst_scheduler.is_busy:
            self._due_ns += ((now_ns - self._due_ns) // max(interval_ns, 1) + 1) * interval_ns
            self.request_still()
