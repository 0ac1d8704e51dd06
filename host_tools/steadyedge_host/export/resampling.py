"""Resamples a stream of IMU samples to a uniform rate."""

from collections.abc import Iterable, Iterator

import numpy as np

from steadyedge_bridge.records import Float64Array

MAX_INTERPOLATED_GAP_US = 250_000
_MAX_BLOCK_ROW_COUNT = 8192


def resample_evenly(blocks: Iterable[Float64Array], period_us: int, stop_us: float) -> Iterator[Float64Array]:
    """Yield rows at multiples of `period_us`, from 0 to the earlier of the last sample and `stop_us`.

    Each row of `blocks` is a time in microseconds, three angular rates and any other values. Values are
    interpolated linearly. In a gap over `MAX_INTERPOLATED_GAP_US` the rates are set to 0, since the samples
    that bound the gap do not predict them.
    """
    next_index, rows = 0, None
    for block in blocks:
        rows = block if rows is None else np.vstack([rows[-1:], block])
        time_us = rows[:, 0]
        preceding_gaps_us = np.diff(time_us, prepend=0)
        stop_index = int(min(time_us[-1], stop_us) // period_us) + 1
        for start_index in range(next_index, stop_index, _MAX_BLOCK_ROW_COUNT):
            grid_us = np.arange(start_index, min(start_index + _MAX_BLOCK_ROW_COUNT, stop_index)) * period_us
            resampled_columns = [np.interp(grid_us, time_us, column) for column in rows.T[1:]]
            output_rows = np.column_stack([grid_us.astype(np.float64), *resampled_columns])
            next_sample_indices = time_us.searchsorted(grid_us)
            is_in_gap = preceding_gaps_us[next_sample_indices] > MAX_INTERPOLATED_GAP_US
            output_rows[is_in_gap & (time_us[next_sample_indices] > grid_us), 1:4] = 0
            yield output_rows
        next_index = max(next_index, stop_index)
