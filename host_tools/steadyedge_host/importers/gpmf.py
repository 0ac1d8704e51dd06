"""Parses GoPro's GPMF: nested big-endian records with a key, a type, a sample size and a sample count."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from steadyedge_bridge.records import Float64Array

_RECORD_HEADER = struct.Struct(">4scBH")
_DTYPES = {
    b"b": ">i1", b"B": ">u1", b"s": ">i2", b"S": ">u2", b"l": ">i4", b"L": ">u4",
    b"j": ">i8", b"J": ">u8", b"f": ">f4", b"d": ">f8",
}  # fmt: skip


@dataclass(frozen=True)
class GpmfRecord:
    key: bytes
    type_code: bytes
    sample_size: int
    """The size of one sample, in bytes."""
    data: bytes

    def decode_numbers(self) -> Float64Array:
        """Return one row per sample. Raises ValueError unless the record contains finite numbers."""
        if self.type_code not in _DTYPES or not self.data:
            raise ValueError(f"record {self.key!r} is empty or has a non-numeric type")
        dtype = np.dtype(_DTYPES[self.type_code])
        values = np.frombuffer(self.data, dtype).reshape(-1, self.sample_size // dtype.itemsize)
        if not np.isfinite(values).all():
            raise ValueError(f"record {self.key!r} has a non-finite value")
        return values.astype(np.float64)


def iter_records(data: bytes) -> Iterator[GpmfRecord]:
    """Yield the top-level records in `data`, stopping at a truncated record."""
    offset = 0
    while offset + _RECORD_HEADER.size <= len(data):
        key, type_code, sample_size, sample_count = _RECORD_HEADER.unpack_from(data, offset)
        offset += _RECORD_HEADER.size
        data_size = sample_size * sample_count
        if offset + data_size > len(data):
            return
        yield GpmfRecord(key, type_code, sample_size, data[offset : offset + data_size])
        offset += data_size + -data_size % 4


def parse_first_device(data: bytes) -> list[GpmfRecord]:
    """Return the records of the first device in `data`, the camera. Later devices are accessories.

    An accessory, such as a gimbal, may have its own gyro.
    """
    devices = (list(iter_records(record.data)) for record in iter_records(data) if record.key == b"DEVC")
    return next(devices, [])
