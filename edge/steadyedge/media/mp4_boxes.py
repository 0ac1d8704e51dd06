"""Parses MP4 box headers, for information that FFmpeg does not expose."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def is_truncated(path: Path) -> bool:
    """Return whether `path` is an MP4 that has no moov box, or has a box that extends past the file end."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        if file.read(8)[4:] != b"ftyp":
            return False
        end_offsets = {box_type: end_offset for box_type, _, end_offset in _iter_boxes(file, 0, file_size)}
    return b"moov" not in end_offsets or any(
        end_offsets.get(box_type, 0) > file_size for box_type in (b"moov", b"moof", b"mdat")
    )


def find_last_fragment_offset(path: Path) -> int | None:
    """Return the byte offset of the last moof box, or None if the MP4 is not fragmented."""
    with path.open("rb") as file:
        boxes = _iter_boxes(file, 0, path.stat().st_size)
        offsets = [payload_offset - 8 for box_type, payload_offset, _ in boxes if box_type == b"moof"]
    return offsets[-1] if offsets else None


def read_box(path: Path, box_types: tuple[bytes, ...], max_bytes: int) -> bytes:
    """Return the payload of a nested box, or b"" if it is absent. `box_types` starts at the top level."""
    start_offset, end_offset = 0, path.stat().st_size
    with path.open("rb") as file:
        for target_type in box_types:
            matching_ranges = (
                (child_start, min(child_end, end_offset))
                for box_type, child_start, child_end in _iter_boxes(file, start_offset, end_offset)
                if box_type == target_type
            )
            start_offset, end_offset = next(matching_ranges, (0, 0))
        file.seek(start_offset)
        return file.read(min(end_offset - start_offset, max_bytes))


def _iter_boxes(file: BinaryIO, offset: int, end_offset: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield each box's type and the start and end offsets of its payload."""
    while offset + 16 <= end_offset:
        file.seek(offset)
        box_size, box_type, extended_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        header_size, box_size = (16, extended_size) if box_size == 1 else (8, box_size or end_offset - offset)
        if box_size < header_size:
            return
        yield box_type, offset + header_size, offset + box_size
        offset += box_size
