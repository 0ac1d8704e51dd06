"""Parses table rows in blocks with numpy's C parser, or line by line if a block has irregular rows."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadyedge.inputs.tables.counter_wrap import CounterUnwrapper
from steadyedge.inputs.tables.dialect import (
    MAX_LINE_LENGTH,
    MISSING_VALUE,
    TableLayout,
    check_line_length,
    is_comment_or_blank,
    split_cells,
)
from steadyedge.inputs.tables.separators import (
    GROUPED_INTEGER,
    check_thousands_separators,
    create_separator_error,
    find_decimal_separators,
)
from steadyedge.inputs.tables.truncation import open_table_text, report_truncated_line
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array, TimestampArray

_BLOCK_CHARACTER_COUNT = 1 << 18
_LONG_INTEGER = re.compile(r"\d{16,19}", re.ASCII)
_MAX_AVERAGED_INTERVAL_NS = 1_500_000
_MAX_TIME_NS = 2.0**62


class TimeColumn(NamedTuple):
    column_index: int
    unit_ns: float
    nanosecond_index: int | None = None
    """The index of the nanoseconds column, if `column_index` holds whole seconds."""

    @property
    def indices(self) -> list[int]:
        return [self.column_index] + ([] if self.nanosecond_index is None else [self.nanosecond_index])


def read_rows(
    table: TableLayout,
    time_column: TimeColumn,
    value_columns: Sequence[int],
    *,
    require_timestamps: bool = False,
    decimation_factor: int = 1,
    report_truncation: bool = True,
) -> tuple[TimestampArray, Float64Array]:
    """Return the timestamps, and the values with shape (row_count, len(value_columns)).

    A row without a timestamp is skipped, or is an error if `require_timestamps` is set. Each group of
    `decimation_factor` rows is replaced by its mean. A truncated last row is skipped, with a diagnostic if
    `report_truncation` is set.
    """
    column_indices = [time_column.column_index, *value_columns, *time_column.indices[1:]]
    check_thousands_separators(table, time_column.column_index, is_seconds=time_column.unit_ns == 1e9)
    for column_index in value_columns:
        check_thousands_separators(table, column_index)
    time_ns = np.empty(0, np.int64)
    values = np.empty((0, len(value_columns)))
    unwrapper = CounterUnwrapper(time_column.unit_ns)
    for block in _iter_blocks(table, column_indices, report_truncation):
        row_count = len(time_ns)
        has_timestamp = np.isfinite(block["time"])
        if time_column.nanosecond_index is not None:
            has_timestamp &= np.abs(block["values"][:, -1]) < 1e9
        if require_timestamps and not has_timestamp.all():
            raise InputError(
                f"{table.path}: row {row_count + has_timestamp.argmin() + 1} has no timestamp. Add it.",
                code="table.missing_timestamp",
            )
        block = block if has_timestamp.all() else block[has_timestamp]
        block_ns = _convert_ticks_to_ns(table, block["time"], time_column.unit_ns)
        if time_column.nanosecond_index is not None:
            block_ns += block["values"][:, -1].astype(np.int64)
        block_ns, block_values = unwrapper.unwrap_block(block_ns), block["values"][:, : len(value_columns)]
        if decimation_factor > 1 and len(block):
            block_ns, block_values = _average_rows(block_ns, block_values, decimation_factor)
        # Resizing in place lets the allocator remap pages, so the table is never in memory twice.
        time_ns.resize(row_count + len(block_ns), refcheck=False)
        values.resize((row_count + len(block_ns), len(value_columns)), refcheck=False)
        time_ns[row_count:], values[row_count:] = block_ns, block_values
    if len(time_ns) < 2:
        raise InputError(
            f"{table.path}: has fewer than 2 rows. Check that it was recorded completely.",
            code="table.too_few_rows",
        )
    return time_ns, values


def parse_sample_rows(table: TableLayout, column_indices: Sequence[int]) -> Float64Array:
    """Return the `column_indices` of `table.sample_rows`, with NaN for each cell that is not a number."""
    rows = [
        [_parse_number(cells[index]) if index < len(cells) else None for index in column_indices]
        for cells in table.sample_rows
    ]
    return np.array(rows, np.float64)


def parse_sample_column(table: TableLayout, column_index: int) -> Float64Array:
    """Return the finite numbers in one column of `table.sample_rows`."""
    values = parse_sample_rows(table, [column_index])[:, 0]
    return values[np.isfinite(values)]


def list_numeric_columns(table: TableLayout) -> list[int]:
    def is_finite(cells: list[str], index: int) -> bool:
        number = _parse_number(cells[index]) if index < len(cells) else None
        return number is not None and math.isfinite(number)

    column_indices = range(table.column_count)
    return [index for index in column_indices if any(is_finite(cells, index) for cells in table.sample_rows)]


def _average_rows(
    time_ns: TimestampArray, values: Float64Array, max_group_size: int
) -> tuple[TimestampArray, Float64Array]:
    """Average groups of consecutive rows. No group spans a gap, a decreasing timestamp or a missing value."""
    intervals_ns = np.diff(time_ns, prepend=time_ns[0])
    is_missing = ~np.isfinite(values).all(axis=1)
    is_group_start = (
        (intervals_ns < 0) | (intervals_ns > _MAX_AVERAGED_INTERVAL_NS) | is_missing | np.roll(is_missing, 1)
    )
    is_group_start[::max_group_size] = True
    start_indices = np.flatnonzero(is_group_start)
    group_sizes = np.diff(start_indices, append=len(time_ns))
    offset_sums_ns = np.add.reduceat(time_ns - time_ns[start_indices].repeat(group_sizes), start_indices)
    mean_values = np.add.reduceat(values / group_sizes.repeat(group_sizes)[:, None], start_indices)
    return time_ns[start_indices] + offset_sums_ns // group_sizes, mean_values


def _convert_ticks_to_ns(table: TableLayout, ticks: NDArray[Any], time_unit_ns: float) -> TimestampArray:
    if np.any(np.abs(ticks) > _MAX_TIME_NS / time_unit_ns):
        raise InputError(
            f"{table.path}: the timestamp {np.abs(ticks).max():g} is out of range. "
            "Check the unit of the time column.",
            code="table.timestamp_out_of_range",
        )
    if time_unit_ns != round(time_unit_ns):
        return np.asarray(np.rint(ticks * time_unit_ns), np.int64)
    # Scale the integer part separately, because float64 cannot represent Unix time in nanoseconds exactly.
    integer_ticks = ticks.astype(np.int64)
    fraction_ns: TimestampArray = np.rint((ticks - integer_ticks) * time_unit_ns).astype(np.int64)
    return integer_ticks * round(time_unit_ns) + fraction_ns


def _iter_blocks(
    table: TableLayout, column_indices: list[int], report_truncation: bool
) -> Iterator[NDArray[Any]]:
    """Yield structured arrays with the fields "time" (the first of `column_indices`) and "values"."""
    time_column = column_indices[0]
    has_integer_times = all(
        _LONG_INTEGER.fullmatch("".join(row[time_column : time_column + 1])) for row in table.sample_rows[:3]
    )
    time_dtype = np.int64 if has_integer_times else np.float64
    dtype = np.dtype([("time", time_dtype), ("values", np.float64, (len(column_indices) - 1,))])
    decimal_separators = find_decimal_separators(table)
    # In `integer_columns`, a later `1,025` or `1.025` may have a thousands separator.
    integer_columns = [index for index in column_indices if _has_only_large_integers(table, index)]
    is_truncated = table.extent.has_interrupted_row
    with open_table_text(table.path, table.extent) as file:
        line_number = 1 + sum(1 for _ in islice(file, len(table.preamble)))
        while text := file.read(_BLOCK_CHARACTER_COUNT):
            line_remainder = file.readline(MAX_LINE_LENGTH)
            check_line_length(table.path, line_remainder)
            text += line_remainder
            if table.delimiter != "," and decimal_separators != {"."}:
                text = text.replace(",", ".")
            *lines, unterminated_line = _filter_lines(table, text.split("\n"))
            if _is_complete_row(table, unterminated_line, column_indices):
                lines.append(unterminated_line)
            elif not is_comment_or_blank(unterminated_line):
                is_truncated = True
            if not all(map(is_comment_or_blank, lines)):
                block = _parse_regular_block(table, lines, column_indices, dtype)
                if block is None or _has_fractions(block, column_indices, integer_columns):
                    rows = _iter_rows(
                        table, lines, line_number, column_indices, integer_columns, decimal_separators
                    )
                    is_float_time = dtype["time"] == np.float64
                    block = np.array(
                        [(row[0], row[1:]) for row in rows if is_float_time or abs(row[0]) < 2**63], dtype
                    )
                yield block
            line_number += len(lines)
    if is_truncated and report_truncation:
        report_truncated_line(table.path, line_number)


def _filter_lines(table: TableLayout, lines: list[str]) -> list[str]:
    """Replace the lines that `table.row_filters` reject with empty ones, which preserves line numbers."""
    delimiter = table.delimiter
    for row_filter in table.row_filters:
        split_count = row_filter.column_index + 1
        lines = [
            line
            if row_filter.accepts(
                split_cells(line, delimiter)
                if '"' in line or "'" in line
                else line.split(delimiter, split_count)
            )
            else ""
            for line in lines
        ]
    return lines


def _has_only_large_integers(table: TableLayout, column_index: int) -> bool:
    cells = ["".join(row[column_index : column_index + 1]).lstrip("+-") for row in table.sample_rows]
    return all(cell.isdecimal() for cell in cells if cell) and max(map(len, cells)) >= 3


def _has_fractions(block: NDArray[Any], column_indices: list[int], integer_columns: list[int]) -> bool:
    """Return whether one of `integer_columns` has a value that `GROUPED_INTEGER` may have matched."""
    for column_index in integer_columns:
        position = column_indices.index(column_index)
        values = block["values"][:, position - 1] if position else block["time"]
        if np.any((np.abs(values) < 1000) & (values != np.floor(values))):
            return True
    return False


def _is_complete_row(table: TableLayout, line: str, column_indices: list[int]) -> bool:
    """Return whether an unterminated last line has a value in each of `column_indices`."""
    check_line_length(table.path, line)
    cells = split_cells(line, table.delimiter)
    return len(cells) > max(column_indices) and all(
        cells[index] and _parse_number(cells[index]) is not None for index in column_indices
    )


def _parse_regular_block(
    table: TableLayout, lines: list[str], column_indices: list[int], dtype: np.dtype[Any]
) -> NDArray[Any] | None:
    """Parse `lines` with `np.loadtxt`. Return None if a line is irregular and requires `_iter_rows`."""
    # In a comma-delimited table, an extra comma may be a decimal comma, which would shift the columns.
    max_comma_count = (table.column_count - 1) * (len(lines) - lines.count(""))
    if table.delimiter != "," or "".join(lines).count(",") <= max_comma_count:
        with suppress(ValueError):
            return np.loadtxt(
                lines, dtype, comments=None, delimiter=table.delimiter, usecols=column_indices, ndmin=1
            )
    return None


def _iter_rows(
    table: TableLayout,
    lines: list[str],
    first_line_number: int,
    column_indices: list[int],
    integer_columns: list[int],
    decimal_separators: set[str],
) -> Iterator[list[float]]:
    for line_number, line in enumerate(lines, first_line_number):
        # A logger that restarts repeats its header.
        if is_comment_or_blank(line) or line in table.preamble:
            continue
        check_line_length(table.path, line)
        cells = split_cells(line, table.delimiter)
        numbers = _parse_row(table, line, cells, line_number, column_indices)
        for index in column_indices:
            match = GROUPED_INTEGER.fullmatch(cells[index])
            if match and (index in integer_columns or (match[1] == "," and decimal_separators == {"."})):
                raise create_separator_error(table, line_number, index, cells[index])
        yield numbers


def _parse_row(
    table: TableLayout, line: str, cells: list[str], line_number: int, column_indices: list[int]
) -> list[float]:
    if len(cells) <= max(column_indices) or any(cells[max(table.column_count, len(table.column_names)) :]):
        raise InputError(
            f"{table.path}: line {line_number} has {len(cells)} cells, but the first row has "
            f"{table.column_count}: {line[:40]!r}. Correct or remove that line.",
            code="table.cell_count_mismatch",
        )
    numbers = [_parse_number(cells[index]) for index in column_indices]
    if None in numbers:
        invalid_cell = cells[column_indices[numbers.index(None)]]
        raise InputError(
            f"{table.path}: line {line_number}: {invalid_cell[:40]!r} is not a number. "
            "Correct or remove that line.",
            code="table.invalid_number",
        )
    return [number for number in numbers if number is not None]


def _parse_number(cell: str) -> float | None:
    """Return the cell's value, NaN if it is missing, or None if it is invalid."""
    if MISSING_VALUE.fullmatch(cell):
        return np.nan
    try:
        return int(cell) if _LONG_INTEGER.fullmatch(cell) else float(cell.replace(",", "."))
    except ValueError:
        return None
