"""Rejects numbers such as `1,900`, whose separator may be for thousands instead of decimals."""

import re

from steadyedge.inputs.tables.dialect import TableLayout
from steadyedge_bridge.errors import InputError

GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_SMALL_INTEGER = re.compile(r"[-+]?\d{1,3}")
_DECIMAL_NUMBER = re.compile(r"[-+]?\d*([.,])\d+(e[-+]?\d+)?", re.IGNORECASE)


def find_decimal_separators(table: TableLayout) -> set[str]:
    """Return the separators that `table.sample_rows` use unambiguously for decimals, as in `0,25`."""
    return {
        match[1]
        for row in table.sample_rows
        for cell in row
        if (match := _DECIMAL_NUMBER.fullmatch(cell)) and not GROUPED_INTEGER.fullmatch(cell)
    }


def check_thousands_separators(table: TableLayout, column_index: int, *, is_seconds: bool = False) -> None:
    """Raise InputError if column `column_index` of `table.sample_rows` may have thousands separators.

    `is_seconds` marks timestamps in seconds, which are expected to have decimals.
    """
    cells = {
        line_number: row[column_index]
        for line_number, row in zip(table.sample_line_numbers, table.sample_rows, strict=True)
        if column_index < len(row) and row[column_index]
    }
    other_cells = {number: cell for number, cell in cells.items() if not _SMALL_INTEGER.fullmatch(cell)}
    if not other_cells or not all(map(GROUPED_INTEGER.fullmatch, other_cells.values())):
        return
    line_number, cell = next(iter(other_cells.items()))
    separator, decimal_separators = cell[-4], find_decimal_separators(table)
    if decimal_separators:
        is_decimal = separator in decimal_separators
    else:
        is_decimal = is_seconds or (separator == "." and table.delimiter != ";")
    three_digit_count = sum(len(cell.lstrip("+-")) == 3 for cell in cells.values())
    if three_digit_count > 1 or not is_decimal:
        raise create_separator_error(table, line_number, column_index, cell)


def create_separator_error(table: TableLayout, line_number: int, column_index: int, cell: str) -> InputError:
    return InputError(
        f"{table.path}: line {line_number}, column {column_index + 1}: {cell!r} may mean "
        f"{cell[:-4]}{cell[-3:]} or {cell[:-4]}.{cell[-3:]}0. Save the table without thousands separators, "
        "or with four decimals.",
        code="table.thousands_separator",
    )
