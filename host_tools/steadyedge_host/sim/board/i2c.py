"""A simulated I2C bus with smbus2's `i2c_rdwr`, and the Raspberry Pi 4 controller's limits and errors."""

import ctypes
import errno
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable

from smbus2 import i2c_msg

from steadyedge_bridge.clock import Clock

READ_FLAG = 0x0001
MAX_MESSAGE_COUNT, MAX_MESSAGE_BYTES = 42, 8192


class ChipModel(ABC):
    """Base class of I2C device models. Faults may be injected from any thread."""

    def __init__(self, clock: Clock, address: int) -> None:
        self.clock = clock
        self.address = address
        self.lock = threading.Lock()
        self.busy_until_ns = 0
        """The chip is booting until this time, and does not acknowledge its address."""
        self.is_connected = True
        self.faults: deque[tuple[str, int] | None] = deque()
        """The (fault, duration_ns) of each upcoming transaction, or None if it has no fault."""

    @abstractmethod
    def power_on(self, time_ns: int) -> None:
        """Set the registers to their power-on state."""

    @abstractmethod
    def write(self, data: bytes, time_ns: int) -> None:
        """Receive the I2C message `data`, whose transfer ends at `time_ns`."""

    @abstractmethod
    def read(self, length: int, time_ns: int) -> bytes:
        """Return one message of `length` bytes that starts at `time_ns`."""

    def inject_nack(self, count: int = 1, after: int = 0) -> None:
        """NACK `count` transactions, starting after `after` successful ones."""
        self.faults.extend([None] * after + [("nack", 0)] * count)

    def inject_timeout(self, after: int = 0, duration_ns: int = 1_000_000_000) -> None:
        """Abort a transaction halfway through its read, and block the bus for `duration_ns`."""
        self.faults.extend([*[None] * after, ("timeout", duration_ns)])

    def inject_stall(self, duration_ns: int, after: int = 0) -> None:
        """Delay the caller by `duration_ns` before a transaction, to model preemption."""
        self.faults.extend([*[None] * after, ("stall", duration_ns)])

    def reset(self, after: int | None = None) -> None:
        """Model a brown-out, now or after `after` transactions: all registers reset with no bus error."""
        if after is None:
            with self.lock:
                self.power_on(self.clock.now_ns())
        else:
            self.faults.extend([*[None] * after, ("reset", 0)])

    def vanish(self) -> None:
        """Disconnect the chip from the bus until `reconnect` is called."""
        self.is_connected = False

    def reconnect(self) -> None:
        """Reconnect the chip in its power-on state."""
        self.reset()
        self.is_connected = True


class SimulatedBus:
    """A `Bus` that sleeps once per transaction, for the duration of the transfer."""

    def __init__(
        self, clock: Clock, chips: Iterable[ChipModel], speed_hz: int = 400_000, name: str = "simulated i2c-1"
    ) -> None:
        self.name = name
        self.speed_hz = speed_hz
        """The bus speed reported to drivers."""
        self.actual_speed_hz = speed_hz
        """The simulated SCL frequency. On a Pi 4 it is below `speed_hz` while the core clock is idle."""
        self.chips = {chip.address: chip for chip in chips}
        self.busy_ns = 0
        self.transaction_count = 0
        self._clock = clock
        self._lock = threading.Lock()

    def i2c_rdwr(self, *i2c_msgs: i2c_msg) -> None:
        if len(i2c_msgs) > MAX_MESSAGE_COUNT or any(message.len > MAX_MESSAGE_BYTES for message in i2c_msgs):
            raise _create_os_error(errno.EINVAL)
        if any(message.flags & READ_FLAG for message in i2c_msgs[:-1]):
            raise _create_os_error(errno.EOPNOTSUPP)
        with self._lock:
            self.transaction_count += 1
            chip = self.chips.get(i2c_msgs[0].addr)
            fault, fault_ns = (chip.faults.popleft() if chip and chip.faults else None) or ("", 0)
            if fault == "stall":
                self._clock.sleep_ns(fault_ns)
            elif chip and fault == "reset":
                chip.reset()
            start_ns = self._clock.now_ns()
            end_ns, error_number = self._transfer_messages(i2c_msgs, start_ns, fault)
            self.busy_ns += end_ns - start_ns
            self._clock.sleep_ns(end_ns + (fault_ns if fault == "timeout" else 0) - self._clock.now_ns())
        if error_number:
            raise _create_os_error(error_number)

    def close(self) -> None:
        """Do nothing: the model holds no resources and can be reopened."""

    def _transfer_messages(self, messages: Iterable[i2c_msg], time_ns: int, fault: str) -> tuple[int, int]:
        """Return the transaction's end time, and its errno or 0."""
        bit_ns = 1_000_000_000 // self.actual_speed_hz
        for message in messages:
            time_ns += 10 * bit_ns  # Start condition, address byte and ACK.
            chip = self.chips.get(message.addr)
            if chip is None or not chip.is_connected or time_ns < chip.busy_until_ns or fault == "nack":
                return time_ns + bit_ns, errno.EREMOTEIO
            end_ns = time_ns + 9 * bit_ns * message.len
            with chip.lock:
                if message.flags & READ_FLAG:
                    length = message.len // 2 + 1 if fault == "timeout" else message.len
                    ctypes.memmove(message.buf, chip.read(length, time_ns), min(length, message.len))
                else:
                    chip.write(bytes(message), end_ns)
            time_ns = end_ns
        return time_ns + bit_ns, errno.ETIMEDOUT if fault == "timeout" else 0


def _create_os_error(error_number: int) -> OSError:
    return OSError(error_number, os.strerror(error_number))
