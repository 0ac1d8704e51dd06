"""Access to a V4L2 device file, and the queries and controls that need no stream."""

import ctypes
import errno
import fcntl
import mmap
import os
import select
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

BUF_TYPE_VIDEO_CAPTURE = 1
_TYPE_DISCRETE = 1
_CONTROL_DISABLED_OR_READ_ONLY = 0x1 | 0x4


class V4l2Node(Protocol):
    """The system calls on an open device. Structures and request numbers come from `v4l2_abi`."""

    def ioctl(self, request: int, argument: Any) -> None: ...

    def map_buffer(self, length: int, offset: int) -> Any: ...

    def wait_until_ready(self, timeout_ns: int) -> bool:
        """Wait for a filled buffer or an error. Return False on timeout."""

    def close(self) -> None: ...


class DeviceNode:
    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._poller = select.poll()
        self._poller.register(self._fd, select.POLLIN)

    def ioctl(self, request: int, argument: Any) -> None:
        fcntl.ioctl(self._fd, request, argument)

    def map_buffer(self, length: int, offset: int) -> Any:
        return mmap.mmap(self._fd, length, offset=offset)

    def wait_until_ready(self, timeout_ns: int) -> bool:
        return bool(self._poller.poll(timeout_ns / 1e6))

    def close(self) -> None:
        os.close(self._fd)


@dataclass(frozen=True)
class VideoMode:
    fourcc: str
    size: tuple[int, int]
    fps: float
    size_index: int
    """The index of `size` in the device's enumeration for `fourcc`."""


def list_video_paths() -> list[str]:
    return sorted(map(str, Path("/dev").glob("video[0-9]*")), key=lambda path: (len(path), path))


def call_ioctl(node: V4l2Node, request: str, structure: str, **fields: Any) -> Any:
    """Issue an ioctl and return its argument. `request` and `structure` are names from videodev2.h."""
    from steadyedge_bridge.cameras import v4l2_abi

    argument = getattr(v4l2_abi, structure)(**fields)
    node.ioctl(getattr(v4l2_abi, f"VIDIOC_{request}"), argument)
    return argument


def decode_c_string(characters: Any) -> str:
    """Decode a structure's NUL-terminated `c_uint8` array."""
    from steadyedge_bridge.cameras import v4l2_abi

    return str(v4l2_abi.arr_to_str(characters, errors="replace"))


def list_video_modes(node: V4l2Node, size: tuple[int, int], fps: float) -> list[VideoMode]:
    """List a device's modes. A continuous range contributes the mode that is nearest to `size` and `fps`."""
    modes = []
    for format_description in _enumerate_ioctl(node, "ENUM_FMT", "v4l2_fmtdesc", type=BUF_TYPE_VIDEO_CAPTURE):
        format_code = format_description.pixelformat
        fourcc = format_code.to_bytes(4, "little").decode("latin-1")
        for frame_size in _enumerate_ioctl(
            node, "ENUM_FRAMESIZES", "v4l2_frmsizeenum", pixel_format=format_code
        ):
            width, height = frame_size.discrete.width, frame_size.discrete.height
            if frame_size.type != _TYPE_DISCRETE:
                width, height = (
                    min(size[0], frame_size.stepwise.max_width),
                    min(size[1], frame_size.stepwise.max_height),
                )
            intervals = _enumerate_ioctl(
                node,
                "ENUM_FRAMEINTERVALS",
                "v4l2_frmivalenum",
                pixel_format=format_code,
                width=width,
                height=height,
            )
            frame_rates = [
                interval.discrete.denominator / interval.discrete.numerator
                for interval in intervals
                if interval.type == _TYPE_DISCRETE
                and interval.discrete.numerator
                and interval.discrete.denominator
            ]
            modes += [
                VideoMode(fourcc, (width, height), frame_rate, frame_size.index)
                for frame_rate in frame_rates or [fps]
            ]
    return modes


def read_control_64(node: V4l2Node, control_id: int) -> int:
    """Read an integer control of any width. A 32-bit value occupies the low half of the result."""
    from steadyedge_bridge.cameras import v4l2_abi

    control = v4l2_abi.v4l2_ext_control(id=control_id)
    call_ioctl(node, "G_EXT_CTRLS", "v4l2_ext_controls", count=1, controls=ctypes.pointer(control))
    return int(control.value64)


class V4l2Controls:
    """Accesses controls by `V4L2_CID_` suffix. Changes persist after exit unless `restore_values` runs."""

    def __init__(self, node: V4l2Node) -> None:
        self._node = node
        self._original_values: dict[int, int] = {}
        self._limits: dict[str, Any] = {}

    def query_limits(self, name: str) -> Any:
        """Return the `v4l2_queryctrl` of the control `name`, or None if the control is not writable."""
        from steadyedge_bridge.cameras import v4l2_abi

        if name not in self._limits:
            self._limits[name] = None
            with suppress(OSError):
                control_id = getattr(v4l2_abi, f"V4L2_CID_{name}")
                limits = call_ioctl(self._node, "QUERYCTRL", "v4l2_queryctrl", id=control_id)
                self._limits[name] = None if limits.flags & _CONTROL_DISABLED_OR_READ_ONLY else limits
        return self._limits[name]

    def set_value(self, name: str, value: float) -> bool:
        """Round and clamp `value`, and set control `name`. Return False if it is missing or rejected.

        Many cameras reject controls that they list.
        """
        limits = self.query_limits(name)
        if limits is None:
            return False
        try:
            if limits.id not in self._original_values:
                control = call_ioctl(self._node, "G_CTRL", "v4l2_control", id=limits.id)
                self._original_values[limits.id] = control.value
            value = min(max(round(value), limits.minimum), limits.maximum)
            call_ioctl(self._node, "S_CTRL", "v4l2_control", id=limits.id, value=value)
        except OSError:
            return False
        return True

    def restore_values(self) -> None:
        # Restore in reverse order: a camera rejects a manual value once its automatic mode is re-enabled.
        for control_id, original_value in reversed(self._original_values.items()):
            with suppress(OSError):
                call_ioctl(self._node, "S_CTRL", "v4l2_control", id=control_id, value=original_value)


def _enumerate_ioctl(node: V4l2Node, request: str, structure: str, **fields: Any) -> Iterator[Any]:
    for index in range(256):
        try:
            yield call_ioctl(node, request, structure, index=index, **fields)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOTTY):
                return
            raise
