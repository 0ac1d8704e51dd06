"""Selects the columns of gyro rates or OIS positions: by name, or by position if there is no header."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steadyedge.inputs.tables import column_names
from steadyedge.inputs.tables.column_names import GYRO_PATTERN, OTHER_SENSOR_PATTERN, has_word, split_axis
from steadyedge.inputs.tables.dialect import TableLayout
from steadyedge.inputs.tables.parser import list_numeric_columns, parse_sample_column, parse_sample_rows
from steadyedge.inputs.tables.time_column import is_row_counter
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array

GYRO_COLUMNS_FIX = "If it has gyro rates, select their columns with --gyro-columns T,X,Y,Z."
OIS_COLUMNS_FIX = "If it has OIS positions, name their columns in a header, such as `t_s,x,y`."

_AXIS_SETS = (("x", "y", "z"), ("roll", "pitch", "yaw"), ("0", "1", "2"), ("1", "2", "3"), ("p", "q", "r"))
_NOT_MEASUREMENT_PATTERN = (
    rf"{OTHER_SENSOR_PATTERN}|cov\w*|bias|drift|offset|std\w*|var\w*|noise|temp\w*|clip\w*|delta|integ\w*|"
    r"err\w*|des|desired|setpoint|sp|target|cmd|command|squared"
)
_RATE_PATTERN = r"angular\w*|ang(vel\w*|rate)?|omega\w*|\w*rates?|[gw]"
_NOT_RATE_PATTERN = r"angles?|pos|position|ut|gauss"
_NEUTRAL_PATTERN = r"axis|raw|counts?|lsb|values?"
_OIS_PATTERN = r"ois|hall|lens|shift"
_MAX_UNIT_NORM_ERROR = 2e-3
_GRAVITY_MAGNITUDES = np.array([1, 9.81, 1000, 2048, 4096, 8192, 16384])
"""The magnitude of gravity in g, m/s², mg, and the counts of a 16-bit accelerometer at ±16 g to ±2 g."""
_MAX_GRAVITY_ERROR = 0.12
_MIN_GRAVITY_MEAN_TO_NORM_RATIO = 0.7
_MAX_GRAVITY_TEST_ROW_COUNT = 4096
_MAX_INSTANCE_INDEX = 8


class RateColumns(NamedTuple):
    indices: list[int]
    is_named: bool
    """Whether a column name identifies the sensor. If False, the values may be an accelerometer's."""


def find_rate_columns(table: TableLayout, time_column: int) -> RateColumns:
    """Return the x, y and z columns of the first gyro."""
    if not _has_header(table):
        return RateColumns(_select_rates_by_position(table, time_column), is_named=False)
    for predicate in (_is_gyro_name, _is_rate_name):
        if indices := _find_axis_group(table, time_column, 3, predicate):
            return RateColumns(indices, is_named=True)
    indices = _find_axis_group(table, time_column, 3, _is_bare_axis_name)
    if indices and not _find_orientation_columns(table, list_numeric_columns(table)) & set(indices):
        return RateColumns(indices, is_named=False)
    raise _create_not_found_error(table, "three gyro rates", GYRO_COLUMNS_FIX)


def find_ois_columns(table: TableLayout, time_column: int) -> list[int]:
    """Return the x and y columns of the lens position."""
    if _has_header(table):
        indices = _find_axis_group(
            table, time_column, 2, lambda name: has_word(name, _OIS_PATTERN)
        ) or _find_axis_group(table, time_column, 2, _may_be_position_name)
    else:
        indices = _list_value_columns(table, time_column, 2, OIS_COLUMNS_FIX)[:2]
    if len(indices) < 2:
        raise _create_not_found_error(table, "two OIS positions", OIS_COLUMNS_FIX)
    return indices


def resembles_gravity(vectors: Float64Array) -> bool:
    """Return whether vectors with shape (row_count, 3) have a steady direction and gravity's magnitude."""
    vectors = vectors[:: len(vectors) // _MAX_GRAVITY_TEST_ROW_COUNT + 1]
    vectors = vectors[(np.abs(vectors) < 1e9).all(axis=1)]
    if not len(vectors):
        return False
    median_norm = np.median(np.linalg.norm(vectors, axis=1))
    return bool(
        np.any(np.abs(median_norm / _GRAVITY_MAGNITUDES - 1) < _MAX_GRAVITY_ERROR)
        and np.linalg.norm(vectors.mean(axis=0)) > _MIN_GRAVITY_MEAN_TO_NORM_RATIO * median_norm
    )


def _has_header(table: TableLayout) -> bool:
    """Return whether `table` has a header. Prose above a space-delimited table is not a header."""
    if table.delimiter is None:
        return any(map(_is_column_name, table.column_names))
    return bool(table.column_names)


def _is_column_name(name: str) -> bool:
    parts = split_axis(name)
    return has_word(name, column_names.TIME_PATTERNS[0]) or bool(parts and parts[1] in "xyz")


def _find_axis_group(
    table: TableLayout, time_column: int, axis_count: int, predicate: Callable[[str], bool]
) -> list[int]:
    """Return the first columns that satisfy `predicate` and whose names differ only in axis and unit."""
    groups: dict[tuple[str, ...], dict[str, int]] = {}
    for index in list_numeric_columns(table):
        name = table.get_column_name(index)
        parts = split_axis(name)
        if (
            parts
            and index != time_column
            and not has_word(name, _NOT_MEASUREMENT_PATTERN)
            and predicate(name)
        ):
            words = (*parts[0], *parts[2])
            stem = tuple(
                word for word in words if not re.fullmatch(column_names.RATE_UNIT_WORD_PATTERN, word)
            )
            groups.setdefault(stem, {}).setdefault(parts[1], index)
    for column_by_axis in groups.values():
        is_quaternion_or_matrix = sum(map(str.isdigit, column_by_axis)) > 3
        for axes in _AXIS_SETS:
            if set(axes[:axis_count]) <= set(column_by_axis) and not is_quaternion_or_matrix:
                return [column_by_axis[axis] for axis in axes[:axis_count]]
    return []


def _has_other_unit(name: str) -> bool:
    """Return whether the words after the axis are a unit of acceleration, as in `x (g)` or `gx (m/s/s)`."""
    parts = split_axis(name)
    return bool(parts and {"g", "mg", "m"} & set(parts[2]))


def _is_gyro_name(name: str) -> bool:
    return (
        has_word(name, GYRO_PATTERN) and not has_word(name, _NOT_RATE_PATTERN) and not _has_other_unit(name)
    )


def _is_rate_name(name: str) -> bool:
    if column_names.has_explicit_rate_unit(name):
        return True
    is_euler_rate = has_word(name, "roll|pitch|yaw") and has_word(name, r"speed|vel\w*")
    is_rate = is_euler_rate or has_word(name, _RATE_PATTERN)
    return is_rate and not has_word(name, _NOT_RATE_PATTERN) and not _has_other_unit(name)


def _is_bare_axis_name(name: str) -> bool:
    """Return whether `name` is only an axis letter. Roll, pitch and yaw without a rate unit are angles."""
    words = [word for word in column_names.split_words(name) if not re.fullmatch(_NEUTRAL_PATTERN, word)]
    return len(words) == 1 and words[0] in "xyzpqr"


def _may_be_position_name(name: str) -> bool:
    return not (_is_gyro_name(name) or _is_rate_name(name) or has_word(name, "[aq]"))


def _list_value_columns(table: TableLayout, time_column: int, axis_count: int, fix: str) -> list[int]:
    """Return a headerless table's value columns: those after `time_column` if `axis_count` follow, or all."""
    for line_index, line in enumerate(table.preamble):
        if sum(map(_is_column_name, re.split(r"[,;|\s]+", line))) > axis_count:
            raise InputError(
                f"{table.path}: the header in line {line_index + 1}, {line[:60]!r}, does not have one "
                f"name for each of the {table.column_count} columns. Correct the header. {fix}",
                code="table.header_mismatch",
            )
    indices = [
        index
        for index in list_numeric_columns(table)
        if index != time_column and not is_row_counter(parse_sample_column(table, index))
    ]
    later_indices = [index for index in indices if index > time_column]
    return later_indices if len(later_indices) >= axis_count else indices


def _select_rates_by_position(table: TableLayout, time_column: int) -> list[int]:
    indices = _list_value_columns(table, time_column, 3, GYRO_COLUMNS_FIX)
    if len(indices) < 3:
        raise _create_not_found_error(table, "three gyro rates", GYRO_COLUMNS_FIX)
    rate_indices, other_indices = indices[:3], indices[3:6]
    is_gravity = [
        resembles_gravity(parse_sample_rows(table, group)) for group in (rate_indices, other_indices)
    ]
    if len(indices) == 6 and is_gravity == [True, False]:
        rate_indices, other_indices = other_indices, rate_indices
    # In a table with an orientation, three columns may be a position, unless an accelerometer follows them.
    orientation_indices = _find_orientation_columns(table, indices)
    is_imu = (
        len(other_indices) == 3
        and not orientation_indices & {*rate_indices, *other_indices}
        and any(is_gravity)
    )
    rates = parse_sample_rows(table, rate_indices)
    is_small_integer = np.isin(rates, np.arange(_MAX_INSTANCE_INDEX)).all(axis=0)
    starts_with_index = len(indices) % 3 != 0 and is_small_integer[0] and not is_small_integer.all()
    if (orientation_indices and not is_imu) or starts_with_index:
        raise InputError(
            f"{table.path}: has no header, and line {table.sample_line_numbers[0]}, "
            f"{', '.join(table.sample_rows[0])[:60]!r}, appears to contain "
            f"{'a quaternion or a rotation matrix' if orientation_indices else 'an index'}. "
            f"{GYRO_COLUMNS_FIX}",
            code="table.not_gyro_rates",
        )
    return rate_indices


def _find_orientation_columns(table: TableLayout, indices: list[int]) -> set[int]:
    """Return the runs of `indices` that are varying unit vectors: quaternions or rows of matrices."""
    rows = parse_sample_rows(table, indices)
    orientation_indices: set[int] = set()
    for length in (3, 4):
        for start in range(len(indices) - length + 1):
            vectors = rows[:, start : start + length]
            vectors = vectors[np.isfinite(vectors).all(axis=1)].clip(-2, 2)
            norm_errors = np.abs(np.linalg.norm(vectors, axis=1) - 1)
            if len(vectors) and norm_errors.max() < _MAX_UNIT_NORM_ERROR and np.ptp(vectors, axis=0).any():
                orientation_indices.update(indices[start : start + length])
    return orientation_indices


def _create_not_found_error(table: TableLayout, expected_columns: str, fix: str) -> InputError:
    location = f"line {table.sample_line_numbers[0]}, {', '.join(table.sample_rows[0])[:80]!r}"
    if _has_header(table):
        location = f"the header {', '.join(table.column_names)[:120]!r}"
    return InputError(
        f"{table.path}: could not find {expected_columns} in {location}. {fix}",
        code="table.columns_not_found",
    )
