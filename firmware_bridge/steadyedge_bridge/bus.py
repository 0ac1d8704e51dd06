"""Linux I2C buses, and access to the registers of an I2C chip."""

import errno
import fcntl
from pathlib import Path
from typing import Protocol

from smbus2 import SMBus, i2c_msg

from steadyedge_bridge.errors import DeviceError

NACK_ERRNOS = (errno.EREMOTEIO, errno.ENXIO)
"""The errno values for an unacknowledged address. After these errors, no FIFO data has been consumed."""
CLOCKS_PER_BYTE = 9
MAX_BUS_UTILIZATION = 0.75
"""The usable fraction of bus time. The remainder covers transfer gaps, fast oscillators and backlog."""
BUS_SPEED_HINT = (
    "On a Raspberry Pi, add dtparam=i2c_arm_baudrate=400000 to /boot/firmware/config.txt and reboot "
    "for the full rate."
)
_HEADER_BUS_NUMBERS = {b"nvidia,tegra194": 8, b"nvidia,tegra234": 7, b"nvidia,tegra264": 7}
"""The header's I2C bus on Jetson Xavier, Orin and Thor, keyed by the SoC's device-tree name."""


class Bus(Protocol):
    """The subset of smbus2's `SMBus` that drivers use, plus a name for messages and the clock rate."""

    name: str
    speed_hz: int

    def i2c_rdwr(self, *i2c_msgs: i2c_msg) -> None:
        """Transfer `i2c_msgs` as one transaction, or raise `OSError`."""

    def close(self) -> None:
        """Release the bus."""


class LinuxBus(SMBus):
    """A `/dev/i2c-N`, locked against other steadyedge processes: two readers would split a FIFO's samples."""

    def __init__(self, number: int | None = None, root: Path = Path("/")) -> None:
        super().__init__()
        number = get_header_bus_number(root) if number is None else number
        self.name = str(root / f"dev/i2c-{number}")
        self.speed_hz = read_bus_speed_hz(number, root)
        try:
            self.open(self.name)
            assert self.fd is not None
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            raise _translate_open_error(self.name, error) from error


def _translate_open_error(path: str, error: OSError) -> DeviceError:
    if isinstance(error, FileNotFoundError):
        return DeviceError(
            f"{path}: no such I2C bus. On a Raspberry Pi, enable it with `sudo raspi-config nonint do_i2c 0`"
            "; on other boards, set `bus` in the rig to a number that `i2cdetect -l` lists.",
            code="i2c.not_found",
        )
    if isinstance(error, PermissionError):
        return DeviceError(
            f"{path}: permission denied. Run `sudo usermod -aG i2c $USER`, then log in again.",
            code="i2c.permission_denied",
        )
    if isinstance(error, BlockingIOError):
        return DeviceError(
            f"{path}: the bus is locked by another steadyedge process. Stop that process.", code="i2c.locked"
        )
    return DeviceError(
        f"{path}: {error.strerror}. Check `bus` in the rig against `i2cdetect -l`.", code="i2c.open_failed"
    )


def get_header_bus_number(root: Path = Path("/")) -> int:
    """Return the number of the bus on pins 3 and 5 of the 40-pin header."""
    compatible_path = root / "proc/device-tree/compatible"
    compatible_names = compatible_path.read_bytes().split(b"\0") if compatible_path.exists() else []
    return next((_HEADER_BUS_NUMBERS[name] for name in compatible_names if name in _HEADER_BUS_NUMBERS), 1)


def read_bus_speed_hz(number: int, root: Path = Path("/")) -> int:
    """Return the clock rate of bus `number` from the device tree, or Linux's default if unspecified."""
    frequency_path = root / f"sys/bus/i2c/devices/i2c-{number}/of_node/clock-frequency"
    return int.from_bytes(frequency_path.read_bytes(), "big") if frequency_path.exists() else 100_000


def count_read_clocks(length: int, register_bytes: int = 1) -> int:
    """Return the SCL cycles to read `length` bytes, including the address, register and framing bits."""
    return (2 + register_bytes + length) * CLOCKS_PER_BYTE + 3


def count_write_clocks(length: int, register_bytes: int = 1) -> int:
    return (1 + register_bytes + length) * CLOCKS_PER_BYTE + 2


class RegisterAccessor:
    """Accesses one chip's registers. Each call is one transaction with the read last, as a Pi 4 requires."""

    def __init__(self, bus: Bus, address: int, register_bytes: int = 1) -> None:
        self.bus = bus
        self.address = address
        self.clock_count = 0
        """The cumulative number of SCL cycles."""
        self._register_bytes = register_bytes
        # The messages are cached, because building ctypes structures costs more than the system call.
        self._read_messages: dict[tuple[int, int], tuple[i2c_msg, i2c_msg]] = {}

    def __str__(self) -> str:
        return f"0x{self.address:02x} on {self.bus.name}"

    def read(self, register: int, length: int = 1) -> bytes:
        messages = self._read_messages.get((register, length))
        if messages is None:
            pointer = i2c_msg.write(self.address, register.to_bytes(self._register_bytes, "big"))
            messages = self._read_messages[register, length] = pointer, i2c_msg.read(self.address, length)
        self.clock_count += count_read_clocks(length, self._register_bytes)
        self.bus.i2c_rdwr(*messages)
        return bytes(messages[1])

    def read_unaddressed(self, length: int) -> bytes:
        """Read `length` bytes without writing a register address first."""
        message = i2c_msg.read(self.address, length)
        self.bus.i2c_rdwr(message)
        return bytes(message)

    def write(self, register: int, *values: int) -> None:
        self.clock_count += count_write_clocks(len(values), self._register_bytes)
        pointer = register.to_bytes(self._register_bytes, "big")
        self.bus.i2c_rdwr(i2c_msg.write(self.address, pointer + bytes(values)))

    def compute_transfer_ns(self, length: int) -> int:
        """Return the time to transfer `length` bytes at `bus.speed_hz`."""
        return length * CLOCKS_PER_BYTE * 1_000_000_000 // self.bus.speed_hz

    @property
    def read_delay_ns(self) -> int:
        """The minimum time from the start of a read to the chip's first data byte."""
        return self.compute_transfer_ns(2 + self._register_bytes)
