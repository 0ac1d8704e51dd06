"""Excludes the last row of a table if a power failure interrupted it.

Such a row has no line terminator, and may end in file system padding or within a multi-byte character.
It is not table data, so it is never decoded.
"""

import io
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from steadyedge.runtime.files import open_utf8
from steadyedge_bridge.diagnostics import emit_diagnostic

_SEARCH_BLOCK_BYTES = 1 << 16
_ROW_FINAL_BYTES = b"\t\n\r" + bytes(range(0x20, 0x7F))
"""A complete row ends in a line terminator, or else in a number or a delimiter, which are ASCII."""


@dataclass(frozen=True)
class TableExtent:
    byte_count: int
    """The length of the file prefix that contains table data."""
    has_interrupted_row: bool = False
    """Whether the excluded bytes start with a row, as opposed to padding only."""


def find_table_extent(path: Path) -> TableExtent:
    """Locate the end of the table data in a non-empty file."""
    with path.open("rb") as file:
        file_size = file.seek(-1, io.SEEK_END) + 1
        if file.read(1) in _ROW_FINAL_BYTES:
            return TableExtent(file_size)
        line_offset = file.seek(_find_last_line_offset(file, file_size))
        return TableExtent(line_offset, has_interrupted_row=file.read(1) >= b" ")


def open_table_text(path: Path, extent: TableExtent) -> AbstractContextManager[TextIO]:
    return open_utf8(path, io.BufferedReader(_FilePrefix(path, extent.byte_count)))


def report_truncated_line(path: Path, line_number: int) -> None:
    emit_diagnostic(
        "table.truncated",
        f"{path}: the file is truncated in line {line_number}, which was skipped.",
        path=str(path),
        line_number=line_number,
    )


def _find_last_line_offset(file: BinaryIO, file_size: int) -> int:
    for end_offset in range(file_size, 0, -_SEARCH_BLOCK_BYTES):
        start_offset = file.seek(max(end_offset - _SEARCH_BLOCK_BYTES, 0))
        block = file.read(end_offset - start_offset)
        if (terminator_index := max(block.rfind(b"\n"), block.rfind(b"\r"))) >= 0:
            return start_offset + terminator_index + 1
    return 0


class _FilePrefix(io.RawIOBase):
    """A stream of the first `byte_count` bytes of a file."""

    def __init__(self, path: Path, byte_count: int) -> None:
        self._file, self._byte_count = io.FileIO(path), byte_count

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: self._byte_count - self.tell()]) or 0

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        super().close()
