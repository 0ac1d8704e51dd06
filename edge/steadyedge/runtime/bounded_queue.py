"""A thread-safe FIFO queue with an overflow policy. `queue.Queue` cannot drop its oldest item or close."""

import threading
from collections import deque
from typing import Generic, Literal, TypeVar

Item = TypeVar("Item")
OverflowPolicy = Literal["drop_oldest", "drop_newest", "block"]


class BoundedQueue(Generic[Item]):
    """Holds up to `capacity` items, which must not be None. `policy` sets how `put` handles a full queue.

    `capacity` may change at any time. It is None if the producer enforces its own bound, such as in bytes.
    """

    def __init__(self, capacity: int | None, policy: OverflowPolicy = "block") -> None:
        self.capacity = capacity
        self.dropped_count = 0
        self.is_closed = False
        self._policy = policy
        self._items: deque[Item] = deque()
        self._condition = threading.Condition()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item, *, ignore_capacity: bool = False, notify: bool = True) -> int:
        """Enqueue `item` and return the number of items that overflow dropped. A closed queue ignores it.

        With `notify=False` a waiting consumer is not woken, which avoids contention for the GIL.
        """
        with self._condition:
            if self._policy == "block" and not ignore_capacity:
                self._condition.wait_for(lambda: self.is_closed or not self._is_full())
            if self.is_closed:
                return 0
            dropped_count = 0
            while not ignore_capacity and self._is_full():
                dropped_count += 1
                self.dropped_count += 1
                if self._policy == "drop_newest":
                    return dropped_count
                self._items.popleft()
            self._items.append(item)
            if notify:
                self._condition.notify_all()
            return dropped_count

    def wait_for_item(self, timeout_s: float | None = None) -> bool:
        """Wait for an item, for `close` or for `timeout_s`. Return whether the queue has an item."""
        with self._condition:
            self._condition.wait_for(lambda: self._items or self.is_closed, timeout_s)
            return bool(self._items)

    def get(self, timeout_s: float | None = None) -> Item | None:
        """Dequeue the oldest item. Return None on timeout, or if the queue is closed and empty."""
        with self._condition:
            if not self.wait_for_item(timeout_s):
                return None
            self._condition.notify_all()
            return self._items.popleft()

    def get_all(self, timeout_s: float | None = None) -> list[Item]:
        """Wait as `get` does, then dequeue every item."""
        with self._condition:
            self.wait_for_item(timeout_s)
            items = list(self._items)
            self._items.clear()
            self._condition.notify_all()
            return items

    def close(self, *, discard: bool = False) -> None:
        """Accept no more items and wake all threads. Queued items can still be read, unless `discard`."""
        with self._condition:
            self.is_closed = True
            if discard:
                self._items.clear()
            self._condition.notify_all()

    def _is_full(self) -> bool:
        return self.capacity is not None and len(self._items) >= self.capacity
