"""Parses the `key,value` metadata lines that precede the table in a Gyroflow `.gcsv` log."""

import math
from pathlib import Path

import numpy as np

from steadyedge.inputs.tables.dialect import TableLayout, split_cells
from steadyedge.rig.schema import Calibration, validate_settings
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array

# Gyroflow's x, y and z axes point up, left and backwards.
_CAMERA_FROM_GYROFLOW = np.array([[0.0, -1, 0], [-1, 0, 0], [0, 0, -1]])
_READOUT_SIGNS = {"0": 1, "toptobottom": 1, "1": -1, "180": -1, "bottomtotop": -1}
_MIN_TIME_UNIT_S, _MAX_TIME_UNIT_S, _DEFAULT_TIME_UNIT_S = 1e-12, 1, 1e-3


def find_sidecar(video_path: Path) -> Path | None:
    """Return the `.gcsv` file with the same stem as `video_path`, if it exists."""
    return next(
        (path for suffix in (".gcsv", ".GCSV") if (path := video_path.with_suffix(suffix)).is_file()), None
    )


def is_gcsv(table: TableLayout) -> bool:
    return any("IMU LOG" in line.upper() or "tscale" in line.lower() for line in table.preamble)


def parse_metadata(table: TableLayout) -> tuple[float, float | None, Calibration]:
    """Return the time unit in ns, the rate unit in rad/s if declared, and the declared calibration values."""
    metadata = {}
    for line in table.preamble:
        key, value, extra_cell, *_ = *split_cells(line, table.delimiter), "", "", ""
        if (
            table.delimiter == "," and value.isdecimal() and extra_cell.isdecimal()
        ):  # An unquoted decimal comma.
            value += f",{extra_cell}"
        if value:
            metadata[key.lower()] = value
    time_unit_s, rate_unit_rad_s = (_parse_number(table.path, metadata, key) for key in ("tscale", "gscale"))
    if rate_unit_rad_s == 0 or not (
        time_unit_s is None or _MIN_TIME_UNIT_S <= time_unit_s <= _MAX_TIME_UNIT_S
    ):
        raise InputError(
            f"{table.path}: tscale={time_unit_s} or gscale={rate_unit_rad_s} is out of range. "
            "They must convert the columns to seconds and rad/s.",
            code="gcsv.scale_out_of_range",
        )
    # Round the unit, because 0.000001 × 1e9 is not exactly 1000 in floating point.
    time_unit_ns = round((time_unit_s or _DEFAULT_TIME_UNIT_S) * 1e9, 6)
    orientation = metadata.get("orientation")
    try:
        camera_from_gyro = camera_from_orientation(orientation).tolist() if orientation else None
    except ValueError as error:
        raise InputError(f"{table.path}: {error}", code="gcsv.invalid_orientation") from error
    readout_ms = _parse_number(table.path, metadata, "frame_readout_time")
    calibration_values = {
        "camera_from_gyro": camera_from_gyro,
        "readout_s": convert_readout_to_s(readout_ms, metadata.get("frame_readout_direction")),
    }
    return time_unit_ns, rate_unit_rad_s, validate_settings(Calibration, calibration_values, str(table.path))


def camera_from_orientation(orientation: str) -> Float64Array:
    """Return `camera_from_gyro`. Letter i selects the column for Gyroflow's axis i; lower case negates it."""
    if sorted(orientation.lower()) != ["x", "y", "z"]:
        raise ValueError(
            f"the orientation {orientation[:20]!r} must contain X, Y and Z once each, as in YxZ."
        )
    rows = [np.eye(3)["xyz".index(axis.lower())] * (1 if axis.isupper() else -1) for axis in orientation]
    return np.asarray(_CAMERA_FROM_GYROFLOW @ rows, np.float64)


def convert_readout_to_s(readout_ms: float | None, direction: object) -> float | None:
    """Convert `readout_ms` to signed seconds. Return None if it is unset or `direction` is horizontal.

    A horizontal readout is not modelled.
    """
    sign = _READOUT_SIGNS.get(str(direction or 0).lower())
    return sign * readout_ms / 1e3 if sign and readout_ms else None


def _parse_number(path: Path, metadata: dict[str, str], key: str) -> float | None:
    if key not in metadata:
        return None
    try:
        number = float(metadata[key].replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{path}: {key} is {metadata[key][:40]!r}, which is not a number. Correct that line.",
            code="gcsv.invalid_number",
        )
    return number
