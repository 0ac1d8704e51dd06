"""The user's description of a gyro table: `--gyro-columns` and `--gyro-unit`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from steadyedge.inputs.tables.column_names import (
    RATE_UNIT_WORD_PATTERN,
    RATE_UNITS_RAD_S,
    parse_rate_unit,
    split_words,
)
from steadyedge.inputs.tables.dialect import TableLayout
from steadyedge.inputs.tables.parser import list_numeric_columns
from steadyedge_bridge.errors import ConfigError

_SCALED_UNIT = re.compile(r"\s*(\d*\.?\d+(?:e-?\d{1,2})?)?([^\d.,-]*)")


@dataclass(frozen=True)
class GyroFormat:
    """Overrides for a gyro table's columns and unit. A field that is None is detected from the table."""

    columns: tuple[str, ...] | None = None
    """The names or 1-based numbers of the time, x, y and z columns."""
    unit_rad_s: float | None = None


def parse_gyro_format(columns: str | Sequence[str | int] | None, unit: str | None) -> GyroFormat:
    return GyroFormat(
        None if columns is None else _parse_columns(columns), None if unit is None else _parse_unit(unit)
    )


def resolve_columns(table: TableLayout, columns: Sequence[str]) -> list[int]:
    """Return the index of each name or 1-based number in `columns`."""
    indices = [_resolve_column(table, column) for column in columns]
    if len(set(indices)) < len(indices):
        raise ConfigError(
            f"--gyro-columns {','.join(columns)}: a column is repeated. Specify four different columns.",
            code="option.invalid_gyro_columns",
        )
    return indices


def _parse_columns(columns: str | Sequence[str | int]) -> tuple[str, ...]:
    names = tuple(str(name).strip() for name in (columns.split(",") if isinstance(columns, str) else columns))
    if len(names) != 4 or not all(names):
        raise ConfigError(
            f"--gyro-columns {','.join(names)}: specify four columns, T,X,Y,Z, by name or by number from 1.",
            code="option.invalid_gyro_columns",
        )
    return names


def _parse_unit(text: str) -> float:
    match = _SCALED_UNIT.fullmatch(text)
    if match and all(re.fullmatch(RATE_UNIT_WORD_PATTERN, word) for word in split_words(match[2])):
        factor, unit = float(match[1] or 1), parse_rate_unit(match[2])
        if unit and factor:
            return factor * RATE_UNITS_RAD_S[unit]
    raise ConfigError(
        f"--gyro-unit {text}: unknown unit. Use one of {', '.join(RATE_UNITS_RAD_S)}, or for raw counts a "
        "multiple such as 0.061deg/s.",
        code="option.invalid_gyro_unit",
    )


def _resolve_column(table: TableLayout, column: str) -> int:
    """Return the index of `column`: a number, a full name or its first words (`gx` for `gx (deg/s)`)."""
    numeric_columns, words = list_numeric_columns(table), split_words(column)
    if column.isdecimal():
        matching_indices = [index for index in numeric_columns if str(index + 1) == column]
    else:
        matching_indices = [index for index in numeric_columns if table.get_column_name(index) == column] or [
            index
            for index in numeric_columns
            if words and split_words(table.get_column_name(index))[: len(words)] == words
        ]
    if len(matching_indices) != 1:
        choices = ", ".join(
            f"{index + 1} {table.get_column_name(index)}".strip() for index in numeric_columns
        )
        raise ConfigError(
            f"{table.path}: --gyro-columns: {column!r} matches {len(matching_indices)} numeric columns. "
            f"Specify a name or a number of these: {choices[:400]}.",
            code="option.gyro_column_not_found",
        )
    return matching_indices[0]
