"""Reads frame times from `rpicam-vid --metadata`, in its json or txt format.

The fields are scanned for instead of parsed as JSON, because an interrupted recording lacks the closing
brackets, and an hour of metadata is about 100 MB.
"""

import re
from array import array
from pathlib import Path

import numpy as np

from steadyedge.inputs.tables.truncation import find_table_extent, open_table_text, report_truncated_line
from steadyedge.media.recording import FrameTimes
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import TimestampArray

_TIMESTAMP_KEY, _EXPOSURE_KEY = "SensorTimestamp", "ExposureTime"
_FIELD = rf'\b(?P<key>{_TIMESTAMP_KEY}|{_EXPOSURE_KEY})"?\s*[:=]\s*(?P<value>"[^"]*"|[^\s,}}]*(,\d+)*)'
_JSON_TOKEN, _TEXT_TOKEN = re.compile(rf"{_FIELD}|\}}"), re.compile(rf"{_FIELD}|^\s*$")
"""Each pattern matches a field or the end of a frame's record."""
_VALUE_PATTERNS = {_TIMESTAMP_KEY: re.compile(r"\d{1,18}"), _EXPOSURE_KEY: re.compile(r"\d{1,9}")}


def is_rpicam_metadata(first_text: str) -> bool:
    return _is_json(first_text) or re.search(rf"^{_TIMESTAMP_KEY}=", first_text, re.MULTILINE) is not None


def read_rpicam_metadata(path: Path, first_text: str) -> FrameTimes:
    token_pattern = _JSON_TOKEN if _is_json(first_text) else _TEXT_TOKEN
    timestamps_ns, exposures_us = array("q"), array("q")
    fields: dict[str, str] = {}
    line_number = 0
    with open_table_text(path, find_table_extent(path)) as file:
        for line_number, line in enumerate(file, 1):
            for token in token_pattern.finditer(line):
                if token["key"]:
                    fields[token["key"]] = token["value"].strip('"')
                elif fields or token_pattern is _JSON_TOKEN:
                    timestamps_ns.append(_parse_field(path, line_number, fields, _TIMESTAMP_KEY))
                    fields.setdefault(_EXPOSURE_KEY, "0")
                    exposures_us.append(_parse_field(path, line_number, fields, _EXPOSURE_KEY))
                    fields = {}
    if fields:
        report_truncated_line(path, line_number)
    time_ns, exposure_ns = np.array(timestamps_ns, np.int64), 1000 * np.array(exposures_us, np.int64)
    valid_indices = np.flatnonzero(time_ns)  # libcamera occasionally reports a timestamp of 0.
    if len(valid_indices) < 2 or np.median(np.diff(time_ns[valid_indices])) <= 0:
        raise InputError(
            f"{path}: does not have increasing {_TIMESTAMP_KEY} values for 2 or more frames. Specify the "
            "file that `rpicam-vid --metadata` wrote, or a table of frame times.",
            code="table.too_few_rows",
        )
    emit_diagnostic(
        "table.columns",
        f"{path}: time: {_TIMESTAMP_KEY} (ns); exposure: {_EXPOSURE_KEY} (µs).",
        level="ok",
        path=str(path),
    )
    # SensorTimestamp is the first row's readout time, at the end of its exposure, so subtract `exposure_ns`.
    return FrameTimes(path, _fill_zero_timestamps(time_ns, valid_indices) - exposure_ns, exposure_ns)


def _fill_zero_timestamps(time_ns: TimestampArray, valid_indices: TimestampArray) -> TimestampArray:
    """Extrapolate each zero from the previous valid timestamp, or from the first, at the median period."""
    period_ns = round(np.median(np.diff(time_ns[valid_indices]) / np.diff(valid_indices)))
    indices = np.arange(len(time_ns))
    source_indices = valid_indices[np.maximum(np.searchsorted(valid_indices, indices, "right") - 1, 0)]
    return time_ns[source_indices] + (indices - source_indices) * period_ns


def _is_json(first_text: str) -> bool:
    return re.match(r"\s*(\[\s*)?\{", first_text) is not None


def _parse_field(path: Path, line_number: int, fields: dict[str, str], key: str) -> int:
    if key not in fields:
        raise InputError(
            f"{path}: the frame that ends in line {line_number} has no {key}. Specify the file that "
            "`rpicam-vid --metadata` wrote, or a table of frame times.",
            code="table.missing_timestamp",
        )
    if not _VALUE_PATTERNS[key].fullmatch(fields[key]):
        raise InputError(
            f"{path}: in the frame that ends in line {line_number}, {key} is {fields[key][:40]!r}. "
            "Write it as an integer without separators.",
            code="table.invalid_number",
        )
    return int(fields[key])
