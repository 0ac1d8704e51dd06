"""Little-endian CDR, the serialization format of ROS 2.

General CDR libraries interpret a schema field by field. At an IMU's sample rate, that would hold the GIL for
a large fraction of the capture thread's time.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ENCAPSULATION_HEADER = b"\x00\x01\x00\x00"


class CdrWriter:
    """The methods can be chained. A number is aligned to its size, counted after the encapsulation header."""

    def __init__(self) -> None:
        self._body = bytearray()

    def write_numbers(self, type_code: str, *values: float) -> "CdrWriter":
        """`type_code` is a `struct` format character."""
        self._body += bytes(-len(self._body) % struct.calcsize(type_code))
        self._body += struct.pack(f"<{len(values)}{type_code}", *values)
        return self

    def write_time(self, time_ns: int) -> "CdrWriter":
        """Write `time_ns`, with the seconds modulo 2**32.

        ROS's seconds overflow in 2038, and an incorrect clock must not stop a log.
        """
        return self.write_numbers("I", time_ns // 10**9 % 2**32, time_ns % 10**9)

    def write_header(self, time_ns: int, frame_id: str) -> "CdrWriter":
        """Write a `std_msgs/Header`."""
        return self.write_time(time_ns).write_string(frame_id)

    def write_string(self, text: str) -> "CdrWriter":
        return self.write_sequence(text.encode(errors="replace") + b"\0")

    def write_sequence(self, data: bytes, element_count: int | None = None) -> "CdrWriter":
        self.write_numbers("I", len(data) if element_count is None else element_count)
        self._body += data
        return self

    def write_array(self, values: NDArray[Any], dtype: DTypeLike) -> "CdrWriter":
        """Write a sequence. `dtype` must be at most 4 bytes wide, so that it needs no padding."""
        return self.write_sequence(values.astype(dtype, copy=False).tobytes(), values.size)

    def to_bytes(self) -> bytes:
        return ENCAPSULATION_HEADER + self._body


class CdrReader:
    def __init__(self, data: bytes) -> None:
        self._body, self._offset = memoryview(data)[len(ENCAPSULATION_HEADER) :], 0

    def read_numbers(self, type_code: str, count: int) -> tuple[Any, ...]:
        element_bytes = struct.calcsize(type_code)
        aligned_offset = self._offset + -self._offset % element_bytes
        self._offset = aligned_offset + element_bytes * count
        return struct.unpack_from(f"<{count}{type_code}", self._body, aligned_offset)

    def read_number(self, type_code: str) -> Any:
        return self.read_numbers(type_code, 1)[0]

    def read_time_ns(self) -> int:
        return int(self.read_number("i") * 10**9 + self.read_number("I"))

    def read_header_time_ns(self) -> int:
        """Read a `std_msgs/Header`, and discard its frame ID."""
        time_ns = self.read_time_ns()
        self.read_sequence()
        return time_ns

    def read_string(self) -> str:
        return str(self.read_sequence()[:-1], "utf-8")

    def read_sequence(self, element_bytes: int = 1) -> memoryview:
        byte_count = self.read_number("I") * element_bytes
        self._offset += byte_count
        return self._body[self._offset - byte_count : self._offset]

    def read_array(self, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self.read_sequence(np.dtype(dtype).itemsize), dtype).copy()
