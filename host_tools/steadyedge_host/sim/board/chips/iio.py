"""A fake IIO device below a temporary root directory: regular files for sysfs, and a FIFO for its node."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from steadyedge_bridge.clock import Clock
from steadyedge_host.sim.board.chips.oscillator import Oscillator, Signal

SCALES = {
    "anglvel": "0.000133090 0.000266181 0.000532362 0.001064724",
    "accel": "0.000598 0.001196 0.002392 0.004785",
}


class IioDevice:
    """A fake IIO device. It produces no data by itself, so call `generate_scans` before each poll.

    `signals` maps "accel" and "anglvel" to ground-truth signals, in scan order. Devices with the same `chip`
    share a parent directory in sysfs. `name` selects the kernel driver: st_lsm6dsx for an "lsm" name, and
    otherwise inv_mpu6050. `trigger_rate_hz` replaces the rate attributes with a fixed-rate trigger.
    """

    def __init__(
        self,
        root: Path,
        clock: Clock,
        signals: dict[str, Signal],
        *,
        number: int = 0,
        name: str = "mpu6050",
        chip: str = "1-0068",
        big_endian: bool = True,
        bits: int = 16,
        stored_bits: int = 16,
        shift: int = 0,
        oscillator_error: float = 0.0,
        trigger_rate_hz: float | None = None,
        is_interrupt_connected: bool = True,
    ) -> None:
        self._clock, self._signals = clock, signals
        self._format = big_endian, bits, stored_bits, shift
        self._oscillator = Oscillator(clock.now_ns(), oscillator_error)
        self._next_tick: int | None = None
        self._trigger_rate_hz, self._is_interrupt_connected = trigger_rate_hz, is_interrupt_connected
        self._has_chip_clock, self._is_left_handed = name.startswith("lsm6"), name.startswith("lsm9ds1")
        self._clock_origin_ns = clock.now_ns()
        self._trigger = f"{name}-dev{number}"
        self.sysfs_directory = root / f"sys/devices/{chip}/iio:device{number}"
        self._link = root / f"sys/bus/iio/devices/iio:device{number}"
        self._node = root / f"dev/iio:device{number}"
        self._channels = [f"{kind}_{axis}" for kind in signals for axis in "xyz"]
        attributes = {
            "name": name,
            "buffer/enable": "0",
            "buffer/length": "2",
            "buffer/watermark": "1",
            "trigger/current_trigger": "",
            "current_timestamp_clock": "realtime",
        }
        if trigger_rate_hz is None:
            rates = "12.5 26 52 104 208 416 833" if name.startswith("lsm") else "10 20 50 100 200 500"
            attributes |= {"sampling_frequency": rates.split()[2], "sampling_frequency_available": rates}
        for kind in signals:
            attributes |= {
                f"in_{kind}_scale": SCALES[kind].split()[0],
                f"in_{kind}_scale_available": SCALES[kind],
            }
        axis_type = f"{'be' if big_endian else 'le'}:s{bits}/{stored_bits}>>{shift}"
        channel_types = dict.fromkeys(self._channels, axis_type) | {"timestamp": "le:s64/64>>0"}
        for index, (channel, text) in enumerate(channel_types.items()):
            attribute_prefix = f"scan_elements/in_{channel}"
            attributes |= {
                f"{attribute_prefix}_en": "0",
                f"{attribute_prefix}_index": str(index),
                f"{attribute_prefix}_type": text,
            }
        file_contents = {
            self.sysfs_directory / attribute_name: text for attribute_name, text in attributes.items()
        }
        for path, text in (
            file_contents | {self._link.parent / f"trigger{number}/name": self._trigger}
        ).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        self._link.symlink_to(self.sysfs_directory)
        self._node.parent.mkdir(exist_ok=True)
        os.mkfifo(self._node)
        self._pipe = os.open(self._node, os.O_RDWR | os.O_NONBLOCK)

    def generate_scans(self, discard: bool = False) -> None:
        """Queue the scans since the last call. `discard` drops them, as a driver does after a bus error."""
        if (
            self._read_attribute("buffer/enable") != "1"
            or self._read_attribute("trigger/current_trigger") != self._trigger
            or not self._is_interrupt_connected
        ):
            self._next_tick = None
            self.resynchronize_clock()
            return
        rate_hz = self._trigger_rate_hz or float(self._read_attribute("sampling_frequency"))
        stop_tick = self._oscillator.count_ticks(self._clock.now_ns(), rate_hz)
        if self._has_chip_clock:  # The driver reads the FIFO at its watermark.
            stop_tick -= stop_tick % int(self._read_attribute("buffer/watermark"))
        first_tick, self._next_tick = self._next_tick or stop_tick, stop_tick
        if discard or first_tick == stop_tick:
            return
        time_ns = self._oscillator.compute_tick_times_ns(first_tick, stop_tick, rate_hz)
        scales = {kind: float(self._read_attribute(f"in_{kind}_scale")) for kind in self._signals}
        counts = np.hstack([signal(time_ns) / scales[kind] for kind, signal in self._signals.items()])
        counts[:, 2::3] *= -1 if self._is_left_handed else 1
        if self._has_chip_clock:
            drift_ns = (time_ns - self._clock_origin_ns) * self._oscillator.rate_error
            time_ns = time_ns + drift_ns.astype(np.int64)
        counts = counts[
            :, [self._read_attribute(f"scan_elements/in_{name}_en") == "1" for name in self._channels]
        ]
        if self._read_attribute("current_timestamp_clock") != "monotonic":
            time_ns = time_ns + time.time_ns()
        has_timestamp = self._read_attribute("scan_elements/in_timestamp_en") == "1"
        big_endian, bits, stored_bits, shift = self._format
        for row, timestamp_ns in zip(np.rint(counts).astype(int).tolist(), time_ns.tolist(), strict=True):
            # Bits outside the valid field are undefined, so set them to test the driver's mask.
            padding = (1 << stored_bits) - 1 & ~((1 << bits) - 1 << shift)
            words = [count % (1 << bits) << shift | padding for count in row]
            scan = b"".join(
                word.to_bytes(stored_bits // 8, "big" if big_endian else "little") for word in words
            )
            if has_timestamp:
                scan += bytes(-len(scan) % 8) + timestamp_ns.to_bytes(8, "little")
            with suppress(BlockingIOError):  # Like the kernel buffer, a full pipe drops the newest scan.
                os.write(self._pipe, scan)

    def resynchronize_clock(self) -> None:
        """Read the system clock, as st_lsm6dsx does when its buffer starts or the chip's counter wraps."""
        self._clock_origin_ns = self._clock.now_ns()

    def remove(self) -> None:
        """Remove the device's files, as when its kernel driver is unbound."""
        os.close(self._pipe)
        self._node.unlink()
        self._link.unlink()
        shutil.rmtree(self.sysfs_directory)

    def _read_attribute(self, name: str) -> str:
        return (self.sysfs_directory / name).read_text().strip()
