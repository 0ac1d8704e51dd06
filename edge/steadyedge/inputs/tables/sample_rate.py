"""Validates a table's sample rate, and decimates high-rate sensor logs as they are read."""

import numpy as np

from steadyedge.inputs.tables.counter_wrap import MICROSECOND_COUNTER_PERIOD_NS
from steadyedge.inputs.tables.dialect import TableLayout
from steadyedge.inputs.tables.parser import TimeColumn, parse_sample_rows, read_rows
from steadyedge.inputs.tables.separators import check_thousands_separators
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array, TimestampArray

FRAME_RATE_RANGE_HZ = (0.1, 2_000.0)
_SENSOR_RATE_RANGE_HZ = (5.0, 50_000.0)
# Averaging down to about this rate preserves the integrated angle and still resolves propeller vibration.
_DECIMATED_RATE_HZ = 1900.0


def read_samples(
    table: TableLayout, time_column: TimeColumn, axis_columns: list[int]
) -> tuple[TimestampArray, Float64Array]:
    """Read the timestamps and `axis_columns` of `table`, after checking the rate of its first rows."""
    check_sample_rate(table, time_column, _SENSOR_RATE_RANGE_HZ)
    intervals_ns = _compute_sample_intervals_ns(table, time_column)
    intervals_ns = intervals_ns[np.abs(intervals_ns) < MICROSECOND_COUNTER_PERIOD_NS / 2]
    span_ns = float(intervals_ns.sum())
    decimation_factor = int(len(intervals_ns) * 1e9 / span_ns / _DECIMATED_RATE_HZ) if span_ns > 0 else 1
    return read_rows(table, time_column, axis_columns, decimation_factor=decimation_factor)


def check_sample_rate(table: TableLayout, time_column: TimeColumn, range_hz: tuple[float, float]) -> None:
    """Raise InputError unless the timestamps of `table.sample_rows` increase at a rate within `range_hz`."""
    check_thousands_separators(table, time_column.column_index, is_seconds=time_column.unit_ns == 1e9)
    intervals_ns = _compute_sample_intervals_ns(table, time_column)
    if not len(intervals_ns):
        return
    if np.sum(intervals_ns > 0) <= np.sum(intervals_ns < 0):
        raise InputError(
            f"{table.path}: the timestamps in column {time_column.column_index + 1} do not increase. "
            "Sort the rows by ascending time, and save the timestamps at full precision.",
            code="table.timestamps_not_increasing",
        )
    rate_hz = 1e9 / float(np.median(intervals_ns[intervals_ns > 0]))
    if not range_hz[0] <= rate_hz <= range_hz[1]:
        raise InputError(
            f"{table.path}: the sample rate of {rate_hz:.3g} Hz is outside the range of "
            f"{range_hz[0]:g} to {range_hz[1]:g} Hz. Check the time column and its unit.",
            code="table.rate_out_of_range",
        )


def _compute_sample_intervals_ns(table: TableLayout, time_column: TimeColumn) -> Float64Array:
    ticks = parse_sample_rows(table, time_column.indices)
    tick_intervals = np.diff(ticks[(np.abs(ticks) < 1e30).all(axis=1)], axis=0)
    return np.asarray(tick_intervals[:, 0] * time_column.unit_ns + tick_intervals[:, 1:].sum(axis=1))
