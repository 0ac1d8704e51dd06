"""Reads user-supplied tables of gyro rates, OIS positions and frame times."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from steadyedge.inputs.tables import ardupilot, axis_columns, gcsv, rpicam
from steadyedge.inputs.tables.column_names import (
    RATE_UNITS_RAD_S,
    TIME_UNITS_NS,
    has_word,
    parse_rate_unit,
    parse_time_unit,
)
from steadyedge.inputs.tables.dialect import TableLayout, detect_table_layout, read_first_text
from steadyedge.inputs.tables.gyro_format import GyroFormat, resolve_columns
from steadyedge.inputs.tables.parser import TimeColumn, read_rows
from steadyedge.inputs.tables.sample_rate import FRAME_RATE_RANGE_HZ, check_sample_rate, read_samples
from steadyedge.inputs.tables.sensor_rows import select_first_gyro
from steadyedge.inputs.tables.time_column import find_time_column, infer_time_unit
from steadyedge.media.recording import FrameTimes
from steadyedge.rig.schema import Calibration
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array, GyroSamples, OisSamples, TimestampArray

# Time units differ by a factor of 1000, so exactly one gives a rate of 1 to 1000 times these minimums.
_MIN_INFERRED_SENSOR_RATE_HZ = 18.0
_MIN_INFERRED_FRAME_RATE_HZ = 0.9
_MAX_DURATION_NS = 1e11
_DURATION_PATTERNS = {"readout": "readout|skew|rolling", "exposure": "exposure|shutter"}
"""The column name pattern of each duration, in priority order: `rolling_shutter_skew` is a readout time."""
_NOT_DURATION_PATTERN = r"start|end|mid\w*|(time)?stamp|gain|mode|bias|comp\w*|direction"
_TIME_COLUMN_FIX = "Name the time column in a header, such as `t_s`."


def read_gyro(path: Path, gyro_format: GyroFormat | None = None) -> tuple[GyroSamples, Calibration]:
    """Read a gyro table or a `.gcsv` log. Return its samples and the calibration values that it declares.

    Rates are converted by the unit that the file declares. `gyro_format.unit_rad_s` sets only `gyro_scale`,
    so a rig calibrated with `unit_rad_s` stays valid for the same logger's files when no unit is specified.
    """
    gyro_format = gyro_format or GyroFormat()
    if ardupilot.is_ardupilot_log(read_first_text(path)):
        table = ardupilot.detect_ardupilot_layout(path)
    else:
        table = detect_table_layout(path, 4, "a timestamp and three gyro rates")
    table = select_first_gyro(table)
    if gyro_format.columns:
        time_index, *rate_indices = resolve_columns(table, gyro_format.columns)
        is_named = True
    else:
        time_index = find_time_column(table, axis_columns.GYRO_COLUMNS_FIX)
        rate_indices, is_named = axis_columns.find_rate_columns(table, time_index)
    if gcsv.is_gcsv(table):
        time_unit_ns, unit_rad_s, calibration = gcsv.parse_metadata(table)
        time_column = TimeColumn(time_index, time_unit_ns)
    else:
        time_column = infer_time_unit(table, time_index, _MIN_INFERRED_SENSOR_RATE_HZ)
        unit_rad_s, calibration = _parse_rate_unit_rad_s(table, rate_indices), Calibration()
    time_ns, rates = read_samples(table, time_column, rate_indices)
    if not is_named and axis_columns.resembles_gravity(rates):
        raise InputError(
            f"{path}: {_describe_columns(table, rate_indices)} appear to be an accelerometer's or an "
            f"orientation: their magnitude stays near {np.nanmedian(np.linalg.norm(rates, axis=1)):.4g}. "
            f"{axis_columns.GYRO_COLUMNS_FIX}",
            code="table.not_gyro_rates",
        )
    rates *= unit_rad_s or 1
    actual_unit_rad_s = gyro_format.unit_rad_s or unit_rad_s
    unit = _format_unit(actual_unit_rad_s, RATE_UNITS_RAD_S, "rad/s") if actual_unit_rad_s else None
    _report_columns(table, time_column, {"rates": (rate_indices, unit or "unit from the rig or calibration")})
    gyro_scale = actual_unit_rad_s and actual_unit_rad_s / (unit_rad_s or 1)
    return GyroSamples(time_ns, rates), calibration.model_copy(update={"gyro_scale": gyro_scale})


def read_ois(path: Path) -> OisSamples:
    table = detect_table_layout(path, 3, "a timestamp and two OIS positions")
    time_index = find_time_column(table, _TIME_COLUMN_FIX)
    position_indices = axis_columns.find_ois_columns(table, time_index)
    time_column = infer_time_unit(table, time_index, _MIN_INFERRED_SENSOR_RATE_HZ)
    samples = OisSamples(*read_samples(table, time_column, position_indices))
    _report_columns(table, time_column, {"positions": (position_indices, "any unit")})
    return samples


def read_frame_times(path: Path) -> FrameTimes:
    """Read one row per frame: its timestamp, and its exposure and readout times if the header names them."""
    if rpicam.is_rpicam_metadata(first_text := read_first_text(path)):
        return rpicam.read_rpicam_metadata(path, first_text)
    table = detect_table_layout(path, 1, "a frame timestamp")
    time_index = find_time_column(table, _TIME_COLUMN_FIX)
    time_column = infer_time_unit(table, time_index, _MIN_INFERRED_FRAME_RATE_HZ)
    check_sample_rate(table, time_column, FRAME_RATE_RANGE_HZ)
    duration_columns = _find_duration_columns(table, time_index)
    duration_indices = [index for index, _ in duration_columns.values()]
    time_ns, durations = read_rows(table, time_column, duration_indices, require_timestamps=True)
    durations_ns = {
        quantity: convert_durations_to_ns(values, TIME_UNITS_NS[unit])
        for (quantity, (_, unit)), values in zip(duration_columns.items(), durations.T, strict=True)
    }
    _report_columns(
        table,
        time_column,
        {quantity: ([index], unit) for quantity, (index, unit) in duration_columns.items()},
    )
    return FrameTimes(path, time_ns, durations_ns.get("exposure"), durations_ns.get("readout"))


def convert_durations_to_ns(durations: Float64Array, unit_ns: float = 1.0) -> TimestampArray:
    """Convert exposure or readout times. A missing or out-of-range value becomes 0, which means unknown."""
    is_valid = (durations > 0) & (durations < _MAX_DURATION_NS / unit_ns)
    return np.rint(np.where(is_valid, durations, 0) * unit_ns).astype(np.int64)


def _parse_rate_unit_rad_s(table: TableLayout, rate_indices: Sequence[int]) -> float | None:
    units = {unit for index in rate_indices if (unit := parse_rate_unit(table.get_column_name(index)))}
    if len(units) > 1:
        raise InputError(
            f"{table.path}: {_describe_columns(table, rate_indices)} have different units. Use one unit.",
            code="table.mixed_units",
        )
    return RATE_UNITS_RAD_S[units.pop()] if units else None


def _find_duration_columns(table: TableLayout, time_index: int) -> dict[str, tuple[int, str]]:
    """Return the column index and the unit for each key of `_DURATION_PATTERNS` that the header names."""
    columns: dict[str, tuple[int, str]] = {}
    unitless_names: dict[str, str] = {}
    for index, name in enumerate(table.column_names):
        quantity = next((key for key, pattern in _DURATION_PATTERNS.items() if has_word(name, pattern)), None)
        if quantity is None or index == time_index or has_word(name, _NOT_DURATION_PATTERN):
            continue
        # A column of malformed numbers, such as `1 900`, is selected so that the parser reports it.
        if not any(map(str.isdigit, "".join("".join(row[index : index + 1]) for row in table.sample_rows))):
            continue
        if unit := parse_time_unit(name):
            columns.setdefault(quantity, (index, unit))
        else:
            unitless_names.setdefault(quantity, name)
    for quantity, name in unitless_names.items():
        if quantity not in columns:
            emit_diagnostic(
                "table.unit_missing",
                f"{table.path}: the column {name!r} has no unit and is ignored. Name it `{quantity}_us`, "
                "or with its actual unit.",
                path=str(table.path),
                column=name,
            )
    return columns


def _report_columns(
    table: TableLayout, time_column: TimeColumn, value_columns: Mapping[str, tuple[Sequence[int], str]]
) -> None:
    """Report the selected columns. `value_columns` maps each quantity to its column indices and unit."""
    time_unit = _format_unit(time_column.unit_ns, TIME_UNITS_NS, "ns")
    columns = {"time": (time_column.indices, time_unit), **value_columns}
    descriptions = [
        f"{key}: {_describe_columns(table, indices)} ({unit})" for key, (indices, unit) in columns.items()
    ]
    descriptions += [
        f"only rows where {_describe_columns(table, [row_filter.column_index])} is {row_filter.value}"
        for row_filter in table.row_filters
    ]
    emit_diagnostic(
        "table.columns",
        f"{table.path}: {'; '.join(descriptions)}.",
        level="ok",
        path=str(table.path),
        column_numbers={key: [index + 1 for index in indices] for key, (indices, _) in columns.items()},
        units={key: unit for key, (_, unit) in columns.items()},
    )


def _describe_columns(table: TableLayout, indices: Sequence[int]) -> str:
    names = [table.get_column_name(index).strip() for index in indices]
    if all(names):
        return ", ".join(map(repr, names))
    return f"column{'s' * (len(indices) > 1)} {', '.join(str(index + 1) for index in indices)}"


def _format_unit(value: float, units: Mapping[str, float], base_unit: str) -> str:
    return next((unit for unit, unit_value in units.items() if unit_value == value), f"{value:g} {base_unit}")
