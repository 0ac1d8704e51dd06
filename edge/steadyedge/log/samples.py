"""Reads a log's gyro or OIS samples in time order, in memory that does not depend on the log's duration."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from steadyedge.log.reader import Log
from steadyedge_bridge.records import Float64Array, GyroSamples, OisSamples, TimestampArray

Samples = TypeVar("Samples", GyroSamples, OisSamples)

BLOCK_SAMPLE_COUNT = 8192
"""The size of a sorted block. A sample that is logged up to this many samples late is still sorted."""


class SampleAccumulator(Generic[Samples]):
    """Stores many small batches in two flat buffers, without the overhead of one array per batch."""

    def __init__(self, sample_type: type[Samples]) -> None:
        self._sample_type: type[Samples] = sample_type
        self._time_buffer, self._value_buffer = bytearray(), bytearray()

    def __len__(self) -> int:
        return len(self._time_buffer) // 8

    def add_batch(self, batch: Samples) -> None:
        if isinstance(batch, GyroSamples):
            accel_m_s2 = batch.accel_m_s2
            if accel_m_s2 is None:
                accel_m_s2 = np.full_like(batch.rate_rad_s, np.nan)
            values = np.hstack([batch.rate_rad_s, accel_m_s2])
        else:
            values = batch.position
        self._time_buffer += batch.time_ns.tobytes()
        self._value_buffer += values.tobytes()

    def get_samples(self) -> Samples:
        """Return the valid samples. Missing accelerations are NaN, or None if all are missing."""
        return self._create_samples(*self._get_valid_rows())

    def pop_oldest(self, retained_count: int) -> Samples:
        """Remove and return the valid samples, except for the latest `retained_count`."""
        time_ns, values = self._get_valid_rows()
        stop_index = max(len(time_ns) - retained_count, 0)
        self._time_buffer, self._value_buffer = (
            bytearray(time_ns[stop_index:].data),
            bytearray(values[stop_index:].data),
        )
        return self._create_samples(time_ns[:stop_index], values[:stop_index])

    def _get_valid_rows(self) -> tuple[TimestampArray, Float64Array]:
        """Sort by time, and drop duplicate timestamps and non-finite rates or positions."""
        time_ns = np.frombuffer(self._time_buffer, np.int64)
        column_count = 6 if self._sample_type is GyroSamples else 2
        values = np.frombuffer(self._value_buffer, np.float64).reshape(-1, column_count)
        finite_indices = np.flatnonzero(np.isfinite(values[:, :3]).all(axis=1))
        valid_indices = finite_indices[np.unique(time_ns[finite_indices], return_index=True)[1]]
        return time_ns[valid_indices], values[valid_indices]

    def _create_samples(self, time_ns: TimestampArray, values: Float64Array) -> Samples:
        if issubclass(self._sample_type, GyroSamples):
            accel_m_s2 = None if np.isnan(values[:, 3:]).all() else values[:, 3:].copy()
            return self._sample_type(time_ns, values[:, :3].copy(), accel_m_s2)
        return self._sample_type(time_ns, values)


class SampleSorter(Generic[Samples]):
    """Sorts batches into non-empty blocks of valid samples with strictly increasing timestamps."""

    def __init__(self, sample_type: type[Samples]) -> None:
        self.late_sample_count = 0
        """The number of samples dropped because a block with later timestamps was already returned."""
        self._accumulator: SampleAccumulator[Samples] = SampleAccumulator(sample_type)
        self._last_time_ns: int | None = None

    def add_batch(self, batch: Samples) -> list[Samples]:
        """Add `batch`, and return the sorted blocks that it completes."""
        self._accumulator.add_batch(batch)
        return self._pop_block(BLOCK_SAMPLE_COUNT) if len(self._accumulator) >= 2 * BLOCK_SAMPLE_COUNT else []

    def flush(self) -> list[Samples]:
        return self._pop_block(0)

    def _pop_block(self, retained_count: int) -> list[Samples]:
        block = self._accumulator.pop_oldest(retained_count)
        if self._last_time_ns is not None:
            late_count = int(block.time_ns.searchsorted(self._last_time_ns, "right"))
            self.late_sample_count += late_count
            block = select_samples(block, slice(late_count, None))
        if not len(block.time_ns):
            return []
        self._last_time_ns = int(block.time_ns[-1])
        return [block]


class SampleCursor(Generic[Samples]):
    """A forward-only cursor over a stream of sorted sample blocks."""

    def __init__(self, sample_type: type[Samples], blocks: Iterator[Samples]) -> None:
        self._sample_type: type[Samples] = sample_type
        self._blocks: Iterator[Samples] = blocks
        self._window_blocks: deque[Samples] = deque()
        self._last_time_ns: int | None = None

    def read_until(self, stop_ns: int) -> Iterator[Samples]:
        """Yield the unread blocks, up to the first that ends after `stop_ns`."""
        while self._last_time_ns is None or self._last_time_ns <= stop_ns:
            if (block := next(self._blocks, None)) is None:
                return
            self._last_time_ns = int(block.time_ns[-1])
            yield block

    def read_window(self, start_ns: int, stop_ns: int) -> Samples:
        """Return samples that cover `start_ns` to `stop_ns`. `start_ns` must not decrease between calls."""
        self._window_blocks.extend(
            block for block in self.read_until(stop_ns) if block.time_ns[-1] >= start_ns
        )
        while self._window_blocks and self._window_blocks[0].time_ns[-1] < start_ns:
            self._window_blocks.popleft()
        accumulator = SampleAccumulator(self._sample_type)
        for block in self._window_blocks:
            accumulator.add_batch(block)
        return accumulator.get_samples()


def iter_sample_blocks(log: Log, sample_type: type[Samples]) -> Iterator[Samples]:
    """Yield the `sample_type` samples of `log` in blocks, sorted by a `SampleSorter`."""
    sorter = SampleSorter(sample_type)
    for batch in log.only(sample_type):
        yield from sorter.add_batch(batch)
    yield from sorter.flush()


def get_accelerations_m_s2(gyro: GyroSamples) -> Float64Array:
    """Return the accelerations, with 0 where they are missing."""
    return np.zeros_like(gyro.rate_rad_s) if gyro.accel_m_s2 is None else np.nan_to_num(gyro.accel_m_s2)


def select_samples(samples: Samples, rows: slice) -> Samples:
    columns = {name: column[rows] for name, column in vars(samples).items() if column is not None}
    return replace(samples, **columns)
