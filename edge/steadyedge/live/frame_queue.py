"""The queue of stabilized frames for a program that iterates over `Live`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from steadyedge.runtime.bounded_queue import BoundedQueue

if TYPE_CHECKING:
    from steadyedge.stabilizer import SteadyFrame

_CAPACITY = 4


@dataclass(frozen=True)
class FrameQueueStats:
    missed_frame_count: int


class ConsumerFrameQueue:
    """A queue that drops its oldest frame on overflow.

    Dropped frames count as missed only after the first `get_frame` call.
    """

    def __init__(self) -> None:
        self._queue: BoundedQueue[SteadyFrame] = BoundedQueue(_CAPACITY, "drop_oldest")
        self._has_consumer = False
        self._missed_frame_count = 0

    def put_frame(self, steady_frame: "SteadyFrame", *, is_flush: bool) -> None:
        """Enqueue `steady_frame`. `is_flush` ignores the capacity, as the look-ahead is flushed at once."""
        dropped_count = self._queue.put(steady_frame, ignore_capacity=is_flush)
        if self._has_consumer:
            self._missed_frame_count += dropped_count

    def get_frame(self, timeout_s: float | None = None) -> "SteadyFrame | None":
        """Return the oldest frame, or None after `timeout_s` or if the queue is closed and empty."""
        self._has_consumer = True
        return self._queue.get(timeout_s)

    def get_stats(self) -> FrameQueueStats:
        return FrameQueueStats(self._missed_frame_count)

    def close(self) -> None:
        self._queue.close()
