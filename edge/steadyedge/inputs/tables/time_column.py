"""Selects a table's time column and its unit, by name or else by its values."""

import re

import numpy as np

from steadyedge.inputs.tables import column_names
from steadyedge.inputs.tables.column_names import TIME_UNITS_NS, has_word, split_words
from steadyedge.inputs.tables.dialect import TableLayout
from steadyedge.inputs.tables.parser import TimeColumn, list_numeric_columns, parse_sample_column
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array

_NOT_TIME_PATTERN = (
    r"exposure|shutter|readout|skew|delta|dt|duration|interval|period|latency|offset|squared|m|rad|deg|"
    + column_names.OTHER_SENSOR_PATTERN
)
_COUNTER_PATTERN = r"[in]|id|idx|index|no|nr|num\w*|seq\w*|count\w*|row|line|frames?|samples?|loop|unnamed"
_SAMPLE_TIME_PATTERN = rf"header|sample|sensor|device|hardware|hw|imu|event|{column_names.GYRO_PATTERN}"
_SAMPLE_TIME_NAMES = ("TimeUS", "TimeMS", "time_usec", "time_boot_ms")
"""The autopilot's time columns in ArduPilot and MAVLink tables, to which exporters add a `timestamp`."""
_ARRIVAL_TIME_PATTERN = r"arriv\w*|rec(v|eive\w*|eipt)|host|pc|log\w*|publish\w*|wall|system|\w*bag"
_MAX_DECREASING_FRACTION = 0.1
_MIN_INCREASING_FRACTION = 0.2


def find_time_column(table: TableLayout, fix: str) -> int:
    """Return the index of the column with each row's own timestamp. `fix` ends the error message."""
    numeric_columns = list_numeric_columns(table)
    named_columns = sorted(
        (rank, index)
        for index in numeric_columns
        if (rank := _rank_time_name(table.get_column_name(index))) is not None
    )
    for _, index in named_columns:
        is_nanosecond_part = _find_nanosecond_column(table, index - 1) == index
        if not is_nanosecond_part and _is_increasing(_parse_sample_ticks(table, index)):
            return index
    if named_columns:
        return named_columns[0][1]  # `check_sample_rate` reports its non-increasing timestamps.
    for index, (name, cell) in enumerate(zip(table.column_names, table.sample_rows[0], strict=False)):
        if _rank_time_name(name) is not None:
            raise InputError(
                f"{table.path}: line {table.sample_line_numbers[0]}: the time {cell[:40]!r} in column "
                f"{index + 1} is not a number. Write it without a date, a unit or thousands separators.",
                code="table.invalid_number",
            )
    for index in numeric_columns:
        name, values = table.get_column_name(index), parse_sample_column(table, index)
        is_named_counter = has_word(name, _COUNTER_PATTERN) and not has_word(name, "start|end")
        if not _is_increasing(values) or is_named_counter or column_names.split_axis(name):
            continue
        # Millisecond timestamps at 1 kHz also increment by 1, but unlike a row counter they neither start
        # at 0 or 1 nor precede another increasing column.
        later_columns = [later_index for later_index in numeric_columns if later_index > index]
        precedes_time = any(_is_increasing(parse_sample_column(table, later)) for later in later_columns[:1])
        if not (is_row_counter(values) and (values[0] in (0, 1) or precedes_time)):
            return index
    raise InputError(
        f"{table.path}: no column is named as a time or has increasing timestamps. Line "
        f"{table.sample_line_numbers[0]} is {', '.join(table.sample_rows[0])[:60]!r}. {fix}",
        code="table.time_column_not_found",
    )


def infer_time_unit(table: TableLayout, column_index: int, min_rate_hz: float) -> TimeColumn:
    """Infer the unit from the column's name, or else so that the rate is 1 to 1000 times `min_rate_hz`."""
    if unit := column_names.parse_time_unit(table.get_column_name(column_index)):
        return TimeColumn(column_index, TIME_UNITS_NS[unit], _find_nanosecond_column(table, column_index))
    intervals = np.diff(parse_sample_column(table, column_index))
    if not np.any(intervals > 0):
        raise InputError(
            f"{table.path}: the timestamps in column {column_index + 1} do not increase. "
            "Name the time column in a header, such as `t_s`, and sort the rows by ascending time.",
            code="table.timestamps_not_increasing",
        )
    max_unit_ns = 1e9 / min_rate_hz / float(np.median(intervals[intervals > 0]))
    units_ns = (unit_ns for unit_ns in TIME_UNITS_NS.values() if unit_ns <= max_unit_ns)
    return TimeColumn(column_index, max(units_ns, default=1.0))


def is_row_counter(values: Float64Array) -> bool:
    return len(values) > 1 and bool(np.all(np.diff(values) == 1))


def _rank_time_name(name: str) -> tuple[int, int] | None:
    """Return a sort key that puts a sample's own time before its arrival time, or None for another name."""
    pattern_index = next(
        (index for index, pattern in enumerate(column_names.TIME_PATTERNS) if has_word(name, pattern)), None
    )
    is_exposure_start = has_word(name, "exposure") and has_word(name, "start")
    if pattern_index is None or (has_word(name, _NOT_TIME_PATTERN) and not is_exposure_start):
        return None
    if has_word(name, _ARRIVAL_TIME_PATTERN):
        return 2, pattern_index
    is_sample_time = name in _SAMPLE_TIME_NAMES or has_word(name, _SAMPLE_TIME_PATTERN)
    return 0 if is_sample_time else 1, pattern_index


def _find_nanosecond_column(table: TableLayout, column_index: int) -> int | None:
    """Return `column_index + 1` if the two columns are a ROS time, such as `stamp.sec`, `stamp.nanosec`."""
    if column_index < 0:
        return None
    name, next_name = (" ".join(split_words(table.get_column_name(column_index + step))) for step in (0, 1))
    match = re.fullmatch(r"(.*)\bsecs?", name)
    is_pair = match and re.fullmatch(rf"{match[1]}(n|nano)secs?", next_name)
    is_fraction = is_pair and np.all(parse_sample_column(table, column_index + 1) < 1e9)
    has_whole_seconds = is_pair and not np.any(parse_sample_column(table, column_index) % 1)
    return column_index + 1 if is_fraction and has_whole_seconds else None


def _parse_sample_ticks(table: TableLayout, column_index: int) -> Float64Array:
    nanosecond_index = _find_nanosecond_column(table, column_index)
    return parse_sample_column(table, column_index if nanosecond_index is None else nanosecond_index)


def _is_increasing(values: Float64Array) -> bool:
    """Return whether `values` increase, allowing repeats and a few decreases, as at a counter wraparound."""
    intervals = np.diff(values)
    increasing_count, decreasing_count = int(np.sum(intervals > 0)), int(np.sum(intervals < 0))
    return bool(
        increasing_count > max(decreasing_count, _MIN_INCREASING_FRACTION * len(intervals))
        and decreasing_count <= max(1, _MAX_DECREASING_FRACTION * len(intervals))
    )
