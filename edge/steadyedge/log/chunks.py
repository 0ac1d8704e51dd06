"""Recovers every valid chunk from an MCAP file that may be truncated or corrupt at any offset.

The `mcap` package's readers stop at the first error, and need the summary section, which a power loss omits.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import zstandard
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from steadyedge_bridge.errors import InputError

RECORD_PREFIX = struct.Struct("<BQ")
"""The opcode and the content length at the start of every MCAP record."""
_CHUNK_HEADER = struct.Struct("<BQQQQI8sQ")
_ZSTD_FIELD = b"\x04\x00\x00\x00zstd"
_ZSTD_FIELD_OFFSET = 37
_DATA_END_LENGTH = 4
_MAX_CHUNK_BYTES = 1 << 30
_SEARCH_BLOCK_BYTES = 1 << 20
_SKIPPED_OPCODES = {Opcode.HEADER, Opcode.MESSAGE_INDEX, Opcode.METADATA, Opcode.SCHEMA, Opcode.CHANNEL}


@dataclass(frozen=True)
class CorruptRange:
    start_offset: int
    stop_offset: int | None
    """The offset of the next valid chunk, or None if no valid chunk follows."""
    is_file_closed: bool
    """Whether the file ends with the MCAP magic, which the writer appends on close."""


@dataclass(frozen=True)
class _Chunk:
    start_offset: int
    stop_offset: int
    records: bytes


def iter_chunks(path: Path) -> Iterator[bytes | CorruptRange]:
    """Yield the records of each chunk that passes its CRC, and the byte ranges that cannot be read."""
    try:
        yield from _iter_file_chunks(path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read: {error.strerror}. Check its permissions and the disk.",
            code="file.unreadable",
        ) from error


def _iter_file_chunks(path: Path) -> Iterator[bytes | CorruptRange]:
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        is_closed = _read_bytes(file, max(file_size - len(MCAP0_MAGIC), 1), len(MCAP0_MAGIC)) == MCAP0_MAGIC
        offset = valid_end_offset = min(len(MCAP0_MAGIC), file_size)
        while True:
            prefix = _read_bytes(file, offset, RECORD_PREFIX.size).ljust(RECORD_PREFIX.size, b"\xff")
            opcode, length = RECORD_PREFIX.unpack(prefix)
            is_data_end = opcode == Opcode.DATA_END and length == _DATA_END_LENGTH
            if is_data_end and _find_next_chunk(file, offset, file_size) is None:
                return
            chunk = _read_chunk(file, offset, file_size)  # No CRC covers `opcode`, so it is ignored here.
            if chunk is None and opcode in _SKIPPED_OPCODES and offset + length < file_size:
                offset += RECORD_PREFIX.size + length
                continue
            if chunk is None:
                # A corrupt length may have skipped valid chunks, so search from the last valid one.
                error_offset = min(offset, file_size)
                chunk = _find_next_chunk(file, valid_end_offset, file_size)
                if chunk is None:
                    yield CorruptRange(error_offset, None, is_closed)
                    return
                start_offset = error_offset if error_offset < chunk.start_offset else valid_end_offset
                yield CorruptRange(start_offset, chunk.start_offset, is_closed)
            yield chunk.records
            offset = valid_end_offset = chunk.stop_offset


def _read_chunk(file: BinaryIO, offset: int, file_size: int) -> _Chunk | None:
    header = _read_bytes(file, offset, _CHUNK_HEADER.size)
    if len(header) < _CHUNK_HEADER.size:
        return None
    _, length, _, _, uncompressed_size, crc, compression, compressed_size = _CHUNK_HEADER.unpack(header)
    stop_offset = offset + _CHUNK_HEADER.size + compressed_size
    if compression != _ZSTD_FIELD or stop_offset != offset + RECORD_PREFIX.size + length:
        return None
    if stop_offset > file_size or max(uncompressed_size, compressed_size) > _MAX_CHUNK_BYTES:
        return None
    try:
        records = (
            zstandard.ZstdDecompressor().stream_reader(file.read(compressed_size)).read(uncompressed_size)
        )
    except zstandard.ZstdError:
        return None
    return _Chunk(offset, stop_offset, records) if records and zlib.crc32(records) == crc else None


def _find_next_chunk(file: BinaryIO, start_offset: int, file_size: int) -> _Chunk | None:
    for block_offset in range(start_offset + _ZSTD_FIELD_OFFSET, file_size, _SEARCH_BLOCK_BYTES):
        block, match_index = _read_bytes(file, block_offset, _SEARCH_BLOCK_BYTES + len(_ZSTD_FIELD) - 1), -1
        while (match_index := block.find(_ZSTD_FIELD, match_index + 1)) >= 0:
            if chunk := _read_chunk(file, block_offset + match_index - _ZSTD_FIELD_OFFSET, file_size):
                return chunk
    return None


def _read_bytes(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)
