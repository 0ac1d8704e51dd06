"""Detects the delimiter, header and first data row of a numeric text table from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from steadyedge.inputs.tables.truncation import TableExtent, find_table_extent, open_table_text
from steadyedge.runtime.files import MAX_TABLE_BYTES, check_input_file
from steadyedge_bridge.errors import InputError

MAX_LINE_LENGTH = 1 << 16
_SAMPLE_CHARACTER_COUNT = 2 * MAX_LINE_LENGTH
SAMPLE_LINE_COUNT = 400
_DELIMITER_SAMPLE_LINE_COUNT = 20
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_SPREADSHEET_ERROR = re.compile(r"#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
MISSING_VALUE = re.compile(rf"|n/?a|null|none|{_SPREADSHEET_ERROR.pattern}", re.IGNORECASE)
"""Matches an empty cell, a null marker or a spreadsheet error value."""
_MALFORMED_NUMBER = re.compile(r"\d[.．]\d|(?<![\w\[(])\d{3,}\b")
_TIME_UNIT_CELL = re.compile(r"[(\[]?[mµun]?s(ec)?[)\]]?")
# In order of priority: a comma may be a decimal separator, and spaces may pad any other delimiter.
_DELIMITERS = ("\t", ";", "|", ",", None)


class RowFilter(NamedTuple):
    """Selects the rows that have `value` in one column."""

    column_index: int
    value: str

    def accepts(self, cells: list[str]) -> bool:
        """Return whether `cells` has `value`. A too short row is accepted, so that the parser reports it."""
        return self.column_index >= len(cells) or cells[self.column_index].strip() == self.value


@dataclass(frozen=True)
class TableLayout:
    path: Path
    extent: TableExtent
    delimiter: str | None
    """The cell delimiter, or None for runs of whitespace."""
    preamble: tuple[str, ...]
    """The lines before the first data row, including the header."""
    column_names: tuple[str, ...]
    """The column names from the header, or an empty tuple if there is no header."""
    sample_rows: tuple[list[str], ...]
    """The cells of the first data rows."""
    sample_line_numbers: tuple[int, ...]
    """The 1-based line number of each of `sample_rows`."""
    row_filters: tuple[RowFilter, ...] = ()

    @property
    def column_count(self) -> int:
        return len(self.sample_rows[0])

    def get_column_name(self, column_index: int) -> str:
        return self.column_names[column_index] if column_index < len(self.column_names) else ""

    def filter_rows(self, row_filter: RowFilter) -> "TableLayout":
        """Return the layout of the rows that `row_filter` accepts."""
        row_indices = [index for index, cells in enumerate(self.sample_rows) if row_filter.accepts(cells)]
        return replace(
            self,
            sample_rows=tuple(self.sample_rows[index] for index in row_indices),
            sample_line_numbers=tuple(self.sample_line_numbers[index] for index in row_indices),
            row_filters=(*self.row_filters, row_filter),
        )


def read_first_text(path: Path) -> str:
    """Return the start of a table file, from which its format and layout are detected."""
    check_input_file(path, MAX_TABLE_BYTES)
    with open_table_text(path, find_table_extent(path)) as file:
        return file.read(_SAMPLE_CHARACTER_COUNT)


def split_cells(line: str, delimiter: str | None) -> list[str]:
    line = line.replace("−", "-")  # U+2212 MINUS SIGN
    try:
        cells = (
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if delimiter
            else line.split()
        )
    except csv.Error:  # Python 3.10 rejects a line that contains NUL. Treat it as one non-numeric cell.
        cells = [line]
    return [cell.strip().strip("\"'") for cell in cells]


def is_comment_or_blank(line: str) -> bool:
    """Return whether `line` is a comment, or has no printable characters except delimiters and quotes."""
    text = line.lstrip()
    is_comment = text.startswith(("#", "//", "%")) and not _SPREADSHEET_ERROR.match(text)
    return is_comment or not any(character.isprintable() and character not in ' ,;|"' for character in line)


def detect_table_layout(path: Path, min_column_count: int, expected_columns: str) -> TableLayout:
    """Detect the layout of a table whose rows have at least `min_column_count` numbers.

    `expected_columns` describes those columns in the error message.
    """
    lines = read_first_text(path).split("\n")[:SAMPLE_LINE_COUNT]
    check_line_length(path, max(lines, key=len))
    content_lines = [(index, line) for index, line in enumerate(lines) if not is_comment_or_blank(line)]
    delimiter = _detect_delimiter(
        [line for _, line in content_lines[-_DELIMITER_SAMPLE_LINE_COUNT:]], min_column_count
    )
    split_lines = [(index, split_cells(line, delimiter)) for index, line in content_lines]
    data_rows = [(index, cells) for index, cells in split_lines if _count_numbers(cells) >= min_column_count]
    if not data_rows:
        hint = "Check that it is the correct file."
        if len(content_lines) > 1:
            index, line = content_lines[-2]  # The last line may be truncated.
            hint = f"Line {index + 1} is {line[:60]!r}. Write {min_column_count} or more numbers in each "
            hint += "row, without units or thousands separators."
        raise InputError(f"{path}: no row contains {expected_columns}. {hint}", code="table.no_rows")
    first_index, first_cells = _find_first_row(
        split_lines,
        [cells for _, cells in data_rows],
        split_cells(lines[split_lines[0][0] - 1], delimiter) if split_lines[0][0] else [],
    )
    preamble = lines[:first_index]
    if delimiter == "," and _has_decimal_comma(preamble, first_cells):
        delimiter = ";"
    sample_indices = [first_index, *(index for index, _ in data_rows if index > first_index)]
    sample_rows = tuple(split_cells(lines[index], delimiter) for index in sample_indices)
    column_names = _parse_header(preamble, delimiter, sample_rows[0])
    line_numbers = tuple(index + 1 for index in sample_indices)
    extent = find_table_extent(path)
    return TableLayout(path, extent, delimiter, tuple(preamble), column_names, sample_rows, line_numbers)


def check_line_length(path: Path, line: str) -> None:
    if len(line) >= MAX_LINE_LENGTH:
        raise InputError(
            f"{path}: a line exceeds the limit of {MAX_LINE_LENGTH} characters. Write one sample per line.",
            code="table.line_too_long",
        )


def _count_numbers(cells: list[str]) -> int:
    return sum(_NUMBER.fullmatch(cell) is not None for cell in cells)


def _find_first_row(
    split_lines: list[tuple[int, list[str]]], data_rows: list[list[str]], comment_cells: list[str]
) -> tuple[int, list[str]]:
    """Return the first line with the most common row shape. Titles and metadata may also contain numbers.

    `comment_cells` is the line before `split_lines`, which may be a header that starts with `#`.
    """
    shape_counts = Counter((len(cells), _count_numbers(cells)) for cells in data_rows)
    (column_count, number_count), _ = max(reversed(shape_counts.items()), key=lambda entry: entry[1])
    index = next(
        index
        for index, (_, cells) in enumerate(split_lines)
        if (len(cells) == column_count and 2 * _count_numbers(cells) > number_count)
        or _count_numbers(cells) >= max(number_count, 3)
    )
    # A corrupt first row must not be parsed as the header, or each frame would get the next one's timestamp.
    has_comment_header = len(comment_cells) == column_count > 1 and all(comment_cells)
    while (index > 1 and len(split_lines[index - 2][1]) == column_count) or (
        index == 1 and has_comment_header and len(split_lines[0][1]) == column_count
    ):
        previous_cells = split_lines[index - 1][1]
        has_number = _count_numbers(previous_cells) or _MALFORMED_NUMBER.search(" ".join(previous_cells))
        if not (has_number or all(map(MISSING_VALUE.fullmatch, previous_cells))):
            break
        index -= 1
    return split_lines[index]


def _detect_delimiter(lines: list[str], min_column_count: int) -> str | None:
    def count_data_rows(delimiter: str | None) -> int:
        candidate_lines = [line for line in lines if (delimiter in line if delimiter else ";" not in line)]
        return sum(
            _count_numbers(split_cells(line, delimiter)) >= min_column_count for line in candidate_lines
        )

    row_counts = [count_data_rows(delimiter) for delimiter in _DELIMITERS]
    if not any(row_counts) and any(";" in line for line in lines):  # Any spaces are thousands separators.
        return ";"
    return next(
        delimiter
        for delimiter, row_count in zip(_DELIMITERS, row_counts, strict=True)
        if 2 * row_count > max(row_counts) or delimiter is None
    )


def _has_decimal_comma(preamble: list[str], cells: list[str]) -> bool:
    """Return whether a row such as `3,25` is one number, which a single-column header implies."""
    header_lines = [line for line in preamble if not is_comment_or_blank(line)]
    is_integer_pair = len(cells) == 2 and all(cell.lstrip("-").isdigit() for cell in cells)
    return is_integer_pair and bool(header_lines) and "," not in header_lines[-1]


def _parse_header(preamble: list[str], delimiter: str | None, first_row: list[str]) -> tuple[str, ...]:
    """Return the column names. If a separate row has the units, append each unit to its name."""
    header_rows: list[list[str]] = []
    column_count = max((index + 1 for index, cell in enumerate(first_row) if cell), default=1)
    for line in reversed(preamble):
        if not header_rows and not any(map(str.isalpha, line)):  # Skip a separator or a row of dashes.
            continue
        text = line.lstrip("#%/ ")
        if delimiter is None:
            text = re.sub(r"(?<=\S) (?=[(\[])", "", text)
        cells = split_cells(text, delimiter)
        name_count = sum(bool(cell) for cell in cells)
        if len(cells) >= column_count and 2 * name_count >= column_count and not _count_numbers(cells):
            header_rows.insert(0, cells)
        elif header_rows:
            break
    has_units_row = len(header_rows) > 1 and any(map(_TIME_UNIT_CELL.fullmatch, header_rows[-1]))
    header_rows = header_rows[-2:] if has_units_row else header_rows[-1:]
    return tuple(" ".join(parts) for parts in zip(*header_rows, strict=False))[: len(first_row)]
