"""Finds the IMU messages in an ArduPilot text log, whose `FMT` lines name each message's columns."""

from pathlib import Path

from steadyedge.inputs.tables.dialect import (
    MAX_LINE_LENGTH,
    SAMPLE_LINE_COUNT,
    RowFilter,
    TableLayout,
    split_cells,
)
from steadyedge.inputs.tables.truncation import find_table_extent, open_table_text
from steadyedge_bridge.errors import InputError

_MESSAGE_NAME = "IMU"
_FORMAT_NAME_INDEX, _FORMAT_COLUMNS_INDEX = 3, 5


def is_ardupilot_log(first_text: str) -> bool:
    return first_text.lstrip().startswith("FMT,")


def detect_ardupilot_layout(path: Path) -> TableLayout:
    """Return the layout of the `IMU` rows, which may follow thousands of other messages."""
    extent = find_table_extent(path)
    column_names: tuple[str, ...] = ()
    rows_by_line_number: dict[int, list[str]] = {}
    with open_table_text(path, extent) as file:
        for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
            if _MESSAGE_NAME not in line:
                continue
            cells = split_cells(line, ",")
            if cells[0] == "FMT" and cells[_FORMAT_NAME_INDEX:][:1] == [_MESSAGE_NAME]:
                names = ("message", *cells[_FORMAT_COLUMNS_INDEX:])
                column_names = tuple(f"{name} (rad/s)" if name.startswith("Gyr") else name for name in names)
            elif cells[0] == _MESSAGE_NAME and len(cells) == len(column_names):
                rows_by_line_number[line_number] = cells
                if len(rows_by_line_number) == SAMPLE_LINE_COUNT:
                    break
    if not rows_by_line_number:
        raise InputError(
            f"{path}: this ArduPilot log has no IMU messages. Enable them in the LOG_BITMASK parameter.",
            code="table.no_rows",
        )
    sample_rows, line_numbers = tuple(rows_by_line_number.values()), tuple(rows_by_line_number)
    row_filters = (RowFilter(0, _MESSAGE_NAME),)
    return TableLayout(path, extent, ",", (), column_names, sample_rows, line_numbers, row_filters)
