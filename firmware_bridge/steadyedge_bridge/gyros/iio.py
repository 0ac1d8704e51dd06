"""The reader for any gyro with a Linux IIO driver. The kernel drains the FIFO and timestamps the samples."""

import errno
import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from steadyedge_bridge.clock import Clock
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.gyros.chip import GRAVITY_M_S2
from steadyedge_bridge.gyros.iio_buffer import IIO_DEVICES_PATH, IioBuffer, has_xyz_channels, read_attribute
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.records import Float64Array, GyroSamples, TimestampArray
from steadyedge_bridge.sample_clock import ArrivalClock
from steadyedge_bridge.sensor import NO_SAMPLES, NS_PER_MS, Sensor

_POLL_INTERVAL_NS = 10 * NS_PER_MS
_SAMPLE_TIMEOUT_NS = 500 * NS_PER_MS
_MAX_CLOCK_OFFSET_NS = 60_000 * NS_PER_MS
_ACCEL_RANGE = {"accel": 8 * GRAVITY_M_S2}
_RATE_MEASUREMENT_SAMPLE_COUNT = 8
_CHIP_CLOCK_NAME_PREFIXES = ("lsm6ds", "ism330", "asm330")
"""Name prefixes of the devices that the st_lsm6dsx driver timestamps from the chip's oscillator."""
_LEFT_HANDED_NAME_PREFIX = "lsm9ds1"


def find_iio_gyros(root: Path = Path("/")) -> dict[str, str]:
    """Return the buffered IIO gyros, as a map from device ID ("iio:device0") to device name."""
    directories = sorted((root / IIO_DEVICES_PATH).glob("iio:device*"))
    return {
        directory.name: read_attribute(directory / "name")
        for directory in directories
        if has_xyz_channels(directory, "anglvel")
    }


def open_iio_gyro(settings: GyroSettings, clock: Clock, root: Path = Path("/")) -> "IioGyro":
    gyros = find_iio_gyros(root)
    for device_id, name in gyros.items():
        if settings.device in (None, device_id, name):
            gyro = IioGyro(device_id, name, settings, clock, root)
            gyro.open()
            return gyro
    if gyros:
        available_devices = ", ".join(f"{device_id} ({name})" for device_id, name in gyros.items())
        raise DeviceError(
            f"{settings.device}: no such IIO gyro. Set `device` to one of: {available_devices}.",
            code="iio.unknown_device",
        )
    raise DeviceError(
        f'{root / IIO_DEVICES_PATH}: no buffered IIO gyro found. Set chip = "auto" under [gyro] to read a '
        "supported chip over I2C. IIO needs a device-tree overlay, the chip's interrupt pin and a kernel "
        "driver, and Raspberry Pi OS includes only those for the MPU-6050 family and the BNO055.",
        code="iio.not_found",
    )


class IioGyro(Sensor[GyroSamples]):
    max_gap_periods = 1.8
    troubleshooting_hint = (
        "Check that its sysfs directory is writable and its /dev node is readable (see docs/sensors.md), "
        "that no other program has it open, and that its interrupt pin is connected or a trigger is set. "
        "To read a supported chip over I2C instead, with four wires, remove its overlay (such as "
        'dtoverlay=mpu6050) from /boot/firmware/config.txt, set chip = "auto" under [gyro], and reboot.'
    )

    def __init__(self, device_id: str, name: str, settings: GyroSettings, clock: Clock, root: Path) -> None:
        super().__init__(f"{name} ({device_id})", settings.rate_hz, clock, None)
        self._root = root
        self._settings = settings
        self._device_name = name
        self._device_id = device_id
        self._gyro_buffer: IioBuffer | None = None
        self._accel_buffer: IioBuffer | None = None
        """The accelerometer's buffer, if the driver exposes the accelerometer as a separate IIO device."""
        self._accel_time_ns: TimestampArray = np.empty(0, np.int64)
        self._accel_m_s2: Float64Array = np.empty((0, 3))
        self._last_data_ns = self._newest_time_ns = 0
        self._should_discard = False
        self._negates_z = name.startswith(_LEFT_HANDED_NAME_PREFIX) and not settings.uses_native_axes
        self._arrival_clock = ArrivalClock() if name.startswith(_CHIP_CLOCK_NAME_PREFIXES) else None
        self._rate_measurement_times_ns: list[int] | None = None
        """The first timestamps, while the rate of a device with no rate attribute is being measured."""
        self._rng = random.Random(0)

    def discard_pending_samples(self) -> None:
        self._should_discard = True

    def close(self) -> None:
        for buffer in (self._gyro_buffer, self._accel_buffer):
            if buffer:
                buffer.close()
        self._gyro_buffer = self._accel_buffer = None

    def _initialize_device(self) -> Iterator[int]:
        self.close()
        # Match by name, because a reconnected device may have a different ID.
        gyros = find_iio_gyros(self._root)
        matching_ids = [device_id for device_id, name in gyros.items() if name == self._device_name]
        if not matching_ids:
            raise OSError(errno.ENODEV, "the IIO device was removed")
        device_id = self._device_id if self._device_id in matching_ids else matching_ids[0]
        directory = self._root / IIO_DEVICES_PATH / device_id
        ranges = {"anglvel": math.radians(self._settings.range_dps)}
        ranges |= _ACCEL_RANGE if has_xyz_channels(directory, "accel") else {}
        self._gyro_buffer = IioBuffer(self._root, directory, ranges, self._settings.rate_hz)
        self.rate_hz = self._gyro_buffer.rate_hz
        self._rate_measurement_times_ns = None if self._gyro_buffer.is_rate_known else []
        if "accel" not in ranges:
            self._start_accelerometer(directory)
        self._last_data_ns = self._clock.now_ns()
        yield 0

    def _start_accelerometer(self, gyro_directory: Path) -> None:
        chip_directory = gyro_directory.resolve().parent
        for directory in gyro_directory.parent.glob("iio:device*"):
            if has_xyz_channels(directory, "accel") and directory.resolve().parent == chip_directory:
                try:
                    self._accel_buffer = IioBuffer(
                        self._root, directory, _ACCEL_RANGE, min(self.rate_hz, 200)
                    )
                except OSError as error:
                    self._report_diagnostic(
                        "iio.accelerometer_unavailable",
                        f"continuing without the accelerometer {directory.name}: {error.strerror}.",
                        device=directory.name,
                    )
                return

    def _read_batch(self) -> GyroSamples | None:
        assert self._gyro_buffer is not None
        now_ns = self._clock.now_ns()
        self.next_poll_ns = now_ns + _POLL_INTERVAL_NS
        time_ns, channel_values = self._gyro_buffer.read()
        if self._accel_buffer and len(time_ns):  # Resample while both buffers use the driver's clock.
            accel_m_s2 = self._resample_acceleration(time_ns, self._accel_buffer)
            channel_values = np.hstack([channel_values, accel_m_s2]) if accel_m_s2.size else channel_values
        if self._arrival_clock and len(time_ns):
            time_ns = self._arrival_clock.convert_timestamps(time_ns, self._clock.now_ns(), self._period_ns)
            channel_values = channel_values[-len(time_ns) :]
            # Polls in phase with the driver's interrupts would never observe its minimum latency.
            self.next_poll_ns -= self._rng.randrange(_POLL_INTERVAL_NS // 2)
        if (
            len(time_ns)
            and abs(int(time_ns[-1]) - now_ns) > _MAX_CLOCK_OFFSET_NS
            and not self._should_discard
        ):
            raise OSError(errno.ETIME, "its timestamps are not on the monotonic clock")
        # Timestamps can repeat or decrease when a kernel driver corrects its timestamp estimate.
        previous_ns = np.concatenate([[self._newest_time_ns], time_ns[:-1]])
        increasing_mask = time_ns > np.maximum.accumulate(previous_ns)
        time_ns, channel_values = time_ns[increasing_mask], channel_values[increasing_mask]
        if len(time_ns) == 0:
            if now_ns - self._last_data_ns > _SAMPLE_TIMEOUT_NS:
                self._reinitialize_device(NO_SAMPLES)
            return None
        self._last_data_ns, self._newest_time_ns = now_ns, int(time_ns[-1])
        if (measured_times_ns := self._rate_measurement_times_ns) is not None:
            measured_times_ns += time_ns.tolist()
            if len(measured_times_ns) >= _RATE_MEASUREMENT_SAMPLE_COUNT:
                self.rate_hz = 1e9 / float(np.median(np.diff(measured_times_ns)))
                self._rate_measurement_times_ns = None
            return None
        if self._should_discard:
            self._should_discard = False
            return None
        # The base class counts gaps between batches, but the kernel can also drop samples within a batch.
        gap_periods = np.diff(time_ns) / self._period_ns
        self._health.samples_lost += int((np.rint(gap_periods[gap_periods > self.max_gap_periods]) - 1).sum())
        if self._negates_z:
            channel_values[:, 2::3] *= -1
        return GyroSamples(
            time_ns, channel_values[:, :3], channel_values[:, 3:] if channel_values.shape[1] > 3 else None
        )

    def _resample_acceleration(self, time_ns: TimestampArray, buffer: IioBuffer) -> Float64Array:
        new_time_ns, new_accel_m_s2 = buffer.read()
        self._accel_time_ns = np.concatenate([self._accel_time_ns[-8:], new_time_ns])
        self._accel_m_s2 = np.concatenate([self._accel_m_s2[-8:], new_accel_m_s2])
        if len(self._accel_time_ns) == 0:
            return self._accel_m_s2
        return np.column_stack(
            [np.interp(time_ns, self._accel_time_ns, axis_m_s2) for axis_m_s2 in self._accel_m_s2.T]
        )
