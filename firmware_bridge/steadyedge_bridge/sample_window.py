"""Buffering and concatenation of gyro and OIS sample batches."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from steadyedge_bridge.records import GyroSamples, OisSamples

SampleBatch = TypeVar("SampleBatch", GyroSamples, OisSamples)


def concatenate_samples(batches: Sequence[SampleBatch]) -> SampleBatch | None:
    """Concatenate `batches` into one batch, or return None if `batches` is empty.

    The result has `accel_m_s2` only if every batch has it.
    """
    if not batches:
        return None
    time_ns = np.concatenate([batch.time_ns for batch in batches])
    first_batch = batches[0]
    if isinstance(first_batch, OisSamples):
        return OisSamples(time_ns, np.concatenate([batch.position for batch in batches]))
    accelerations = [batch.accel_m_s2 for batch in batches if batch.accel_m_s2 is not None]
    return GyroSamples(
        time_ns,
        np.concatenate([batch.rate_rad_s for batch in batches]),
        np.concatenate(accelerations) if len(accelerations) == len(batches) else None,
    )


class SampleWindow(Generic[SampleBatch]):
    """A sliding window over one sensor's samples. Batches are retained and evicted whole.

    One thread may modify the window while others call `get_samples`.
    """

    def __init__(self, retention_ns: int) -> None:
        self.newest_time_ns = 0
        """The timestamp of the last sample added, even if it has been removed since."""
        self.evicted_sample_count = 0
        self._retention_ns = retention_ns
        self._batches: deque[SampleBatch] = deque()

    def add_batch(self, batch: SampleBatch) -> None:
        """Append the non-empty `batch`, and evict the batches that have expired at its last timestamp."""
        self._batches.append(batch)
        self.newest_time_ns = int(batch.time_ns[-1])
        self.evict_expired_batches(self.newest_time_ns)

    def evict_expired_batches(self, now_ns: int) -> None:
        """Evict the leading batches that end more than `retention_ns` from `now_ns`.

        The distance is absolute, so the window stays bounded after timestamps jump backward.
        """
        while self._batches and abs(now_ns - int(self._batches[0].time_ns[-1])) > self._retention_ns:
            self.evicted_sample_count += len(self._batches.popleft().time_ns)

    def get_samples(self, start_ns: float = -math.inf, stop_ns: float = math.inf) -> SampleBatch | None:
        """Concatenate the batches that overlap [start_ns, stop_ns], or return None if none does."""
        batches = self._batches.copy()  # copy() is atomic; iteration fails if another thread appends.
        return concatenate_samples(
            [batch for batch in batches if batch.time_ns[-1] >= start_ns and batch.time_ns[0] <= stop_ns]
        )

    def drain_batches(self) -> list[SampleBatch]:
        """Remove and return all batches. They do not count as evicted."""
        batches, self._batches = list(self._batches), deque()
        return batches
