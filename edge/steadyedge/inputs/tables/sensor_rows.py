"""Selects the rows of one gyro in a table that interleaves several sensors or IMU instances."""

import re
from itertools import pairwise

from steadyedge.inputs.tables.column_names import GYRO_PATTERN, has_word, split_words
from steadyedge.inputs.tables.dialect import RowFilter, TableLayout
from steadyedge.inputs.tables.parser import list_numeric_columns

_INSTANCE_NAME = re.compile(r"(imu |gyro |sensor )?instance|(imu|gyro|sensor|device) (id|index|idx|no)|imu")
_POSSIBLE_INSTANCE_NAME = re.compile(r"i|id|idx|index|device|source|(sensor )?type|sensor|(.* )?frame id")
"""Matches names of columns that may be counters, and so select rows only if their values alternate."""
_MAX_INSTANCE_COUNT = 8


def select_first_gyro(table: TableLayout) -> TableLayout:
    """Return `table` with row filters for its first gyro, or unchanged if all rows are from one sensor."""
    numeric_columns = list_numeric_columns(table)
    for column_index in range(table.column_count):
        cells = [row[column_index] for row in table.sample_rows if column_index < len(row)]
        cells = [cell for cell in cells if cell]
        distinct_values = sorted(set(cells), key=lambda value: (len(value), value))
        if not distinct_values or len(distinct_values) > _MAX_INSTANCE_COUNT:
            continue
        name = table.get_column_name(column_index)
        words = " ".join(split_words(name))
        change_count = sum(cell != next_cell for cell, next_cell in pairwise(cells))
        is_interleaved = change_count >= 2 * len(distinct_values) - 1 and len(distinct_values) > 1
        is_label = column_index not in numeric_columns
        gyro_labels = [value for value in distinct_values if has_word(value, GYRO_PATTERN)]
        if is_label and gyro_labels and is_interleaved:
            table = table.filter_rows(RowFilter(column_index, gyro_labels[0]))
        elif (
            _INSTANCE_NAME.fullmatch(words)
            or (
                name == "I" and distinct_values[0] == "0" and len(cells) > len(distinct_values)
            )  # ArduPilot's IMU index.
            or (is_interleaved and _POSSIBLE_INSTANCE_NAME.fullmatch(words))
            or (is_interleaved and is_label and all(has_word(value, "imu") for value in distinct_values))
        ):
            table = table.filter_rows(RowFilter(column_index, distinct_values[0]))
    return table
