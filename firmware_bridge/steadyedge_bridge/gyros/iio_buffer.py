"""The buffer of a Linux IIO device: configured through sysfs, and read from its character device."""

import errno
import math
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from steadyedge_bridge.records import Float64Array, TimestampArray

IIO_DEVICES_PATH = "sys/bus/iio/devices"
_SCAN_TYPE_PATTERN = re.compile(r"([bl])e:([su])(\d+)/(8|16|32|64)>>(\d+)")
_BUFFER_SCAN_COUNT = 4096
_MIN_RANGE_RATIO = 0.95
"""The minimum ratio of actual to requested range. Drivers round scales, so ±1000 °/s can be slightly less."""


def has_xyz_channels(directory: Path, channel_type: str) -> bool:
    """Return whether a device can buffer all three axes of `channel_type`, "anglvel" or "accel"."""
    return all((directory / f"scan_elements/in_{channel_type}_{axis}_en").exists() for axis in "xyz")


def read_attribute(path: Path) -> str:
    return path.read_text().strip()


class IioBuffer:
    """An enabled IIO buffer. Every failure raises `OSError`."""

    def __init__(self, root: Path, directory: Path, ranges: dict[str, float], rate_hz: float) -> None:
        """Stream each channel type in `ranges`, at the finest scale that covers its range in SI units."""
        self._directory = directory
        self._channels = [f"{channel_type}_{axis}" for channel_type in ranges for axis in "xyz"]
        # Open before configuring: the kernel allows one reader, so EBUSY protects another program's stream.
        self._descriptor = os.open(root / "dev" / directory.name, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self._write_attribute("buffer/enable", 0)
            self._enable_channels()
            for channel_type, full_scale in ranges.items():
                self._select_scale(channel_type, full_scale)
            rates_hz = [self._select_rate(channel_type, rate_hz) for channel_type in ranges]
            self.rate_hz = rates_hz[0] or rate_hz
            self.is_rate_known = rates_hz[0] is not None
            """False if the device has no rate attribute, so that its trigger determines the rate."""
            self._scales = np.array([self._read_float(channel, "scale", 1.0) for channel in self._channels])
            self._offsets = np.array([self._read_float(channel, "offset", 0.0) for channel in self._channels])
            self._select_trigger()
            self._write_attribute("current_timestamp_clock", "monotonic")
            self._write_attribute("buffer/length", _BUFFER_SCAN_COUNT)
            with suppress(OSError):  # Optional: it avoids one interrupt per sample on chips with a FIFO.
                self._write_attribute("buffer/watermark", max(1, round(self.rate_hz / 200)))
            self._write_attribute("buffer/enable", 1)
        except OSError:
            os.close(self._descriptor)
            raise

    def read(self) -> tuple[TimestampArray, Float64Array]:
        """Return the timestamps and SI values of the pending scans, with three columns per channel type."""
        try:
            scan_bytes = os.read(self._descriptor, _BUFFER_SCAN_COUNT * self._scan_dtype.itemsize)
        except BlockingIOError:
            scan_bytes = b""
        scans = np.frombuffer(scan_bytes, self._scan_dtype)
        raw_counts = np.empty((len(scans), len(self._channels)))
        for column, channel in enumerate(self._channels):
            is_signed, bit_count, shift = self._formats[channel]
            # The left shift drops the unused high bits, and the right shift sign-extends.
            left_aligned = scans[channel].astype(np.int64 if is_signed else np.uint64) << (
                64 - bit_count - shift
            )
            raw_counts[:, column] = left_aligned >> (64 - bit_count)
        return scans["timestamp"].astype(np.int64), (raw_counts + self._offsets) * self._scales

    def close(self) -> None:
        with suppress(OSError):
            self._write_attribute("buffer/enable", 0)
        os.close(self._descriptor)

    def _write_attribute(self, name: str, value: object) -> None:
        (self._directory / name).write_text(f"{value}\n")

    def _find_attribute(self, channel: str, name: str) -> Path | None:
        """Find the attribute `name` of `channel`, of its channel type or of the device, in that order."""
        file_names = (f"in_{channel}_{name}", f"in_{channel.split('_')[0]}_{name}", name)
        paths = (self._directory / file_name for file_name in file_names)
        return next((path for path in paths if path.exists()), None)

    def _read_float(self, channel: str, name: str, default: float) -> float:
        path = self._find_attribute(channel, name)
        return float(read_attribute(path)) if path else default

    def _list_available_values(self, channel_type: str, name: str) -> list[str]:
        """Return an attribute's supported positive values in ascending order, in the kernel's formatting."""
        path = self._find_attribute(f"{channel_type}_x", f"{name}_available")
        attribute_text = read_attribute(path) if path else ""
        is_range = attribute_text.startswith("[")
        return (
            []
            if is_range
            else sorted((token for token in attribute_text.split() if float(token) > 0), key=float)
        )

    def _enable_channels(self) -> None:
        scan_directory = self._directory / "scan_elements"
        channels = [*self._channels, "timestamp"]
        for enable_path in scan_directory.glob("in_*_en"):
            enable_path.write_text("0\n")
        self._formats: dict[str, tuple[bool, int, int]] = {}
        dtype_fields = []
        channels.sort(key=lambda channel: int(read_attribute(scan_directory / f"in_{channel}_index")))
        for channel in channels:
            scan_type = read_attribute(scan_directory / f"in_{channel}_type")
            if not (match := _SCAN_TYPE_PATTERN.fullmatch(scan_type)):
                raise OSError(errno.ENOTSUP, f"channel {channel} has the unsupported scan type {scan_type}")
            endianness, sign, bit_count, storage_bit_count, shift = match.groups()
            self._formats[channel] = sign == "s", int(bit_count), int(shift)
            dtype_fields.append(
                (channel, f"{'>' if endianness == 'b' else '<'}u{int(storage_bit_count) // 8}")
            )
            self._write_attribute(f"scan_elements/in_{channel}_en", 1)
        self._scan_dtype = np.dtype(dtype_fields, align=True)  # The kernel aligns a scan like a C struct.

    def _select_scale(self, channel_type: str, full_scale: float) -> None:
        scales = self._list_available_values(channel_type, "scale")
        full_scale_count = 2 ** (self._formats[f"{channel_type}_x"][1] - 1)
        sufficient_scales = [
            scale for scale in scales if float(scale) * full_scale_count >= _MIN_RANGE_RATIO * full_scale
        ] or scales[-1:]
        for path in {self._find_attribute(f"{channel_type}_{axis}", "scale") for axis in "xyz"}:
            if path and sufficient_scales:
                path.write_text(f"{sufficient_scales[0]}\n")

    def _select_rate(self, channel_type: str, rate_hz: float) -> float | None:
        path = self._find_attribute(f"{channel_type}_x", "sampling_frequency")
        if path is None:
            return None
        rates = self._list_available_values(channel_type, "sampling_frequency") or [f"{rate_hz:.0f}"]
        nearest_rate = min(rates, key=lambda rate: abs(math.log(float(rate) / rate_hz)))
        with suppress(OSError):  # A driver that rejects the value retains its current rate.
            path.write_text(f"{nearest_rate}\n")
        return float(read_attribute(path)) or None

    def _select_trigger(self) -> None:
        """Attach the device's data-ready trigger, if the device supports triggers and none is set."""
        trigger_path = self._directory / "trigger/current_trigger"
        if not trigger_path.exists() or read_attribute(trigger_path):
            return
        device_name = read_attribute(self._directory / "name")
        device_number = self._directory.name.removeprefix("iio:device")
        trigger_names = (f"{device_name}-dev{device_number}", f"{device_name}-trigger")
        for path in self._directory.parent.glob("trigger*/name"):
            if read_attribute(path) in trigger_names:
                trigger_path.write_text(path.read_text())
