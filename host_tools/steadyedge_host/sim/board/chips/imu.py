"""Base class of the IMU models: a register file, an oscillator and a FIFO.

The FIFO is a pair of offsets into the chip's unbounded output stream, so samples are generated only when they
are read. A low-pass filter is modelled as a pure delay.
"""

import math
from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from steadyedge_bridge.clock import Clock
from steadyedge_bridge.records import Float64Array, TimestampArray
from steadyedge_host.sim.board.chips.oscillator import Oscillator, Signal
from steadyedge_host.sim.board.i2c import ChipModel

STANDARD_GRAVITY = 9.80665
NS_PER_MS = 1_000_000
CountArray = NDArray[np.int16]


def compute_level_accel_m_s2(time_ns: TimestampArray) -> Float64Array:
    return np.tile([0.0, 0.0, STANDARD_GRAVITY], (len(time_ns), 1))


def compute_butterworth_delay_ms(bandwidth_hz: float) -> float:
    """Return the group delay of a second-order Butterworth filter with cutoff `bandwidth_hz`.

    It is used for chips whose filter delay is not published.
    """
    return 1000 / (math.sqrt(2) * math.pi * bandwidth_hz)


@dataclass(frozen=True)
class SamplingConfig:
    """The sampling configuration that the registers select."""

    rate_hz: float
    counts_per_dps: float
    counts_per_g: float
    delay_ms: float
    packet_bytes: int
    """Bytes added to the FIFO per sample; 0 while the FIFO is disabled."""


class ImuModel(ChipModel):
    """An IMU model. The signals `rate_rad_s` and `accel_m_s2` are the ground truth in the chip's axes."""

    default_address: ClassVar[int]
    id_register: ClassVar[int]
    reset_values: ClassVar[dict[int, int]]
    """Non-zero register values after a reset. A banked register's key is 0x100 × bank + address."""
    fifo_capacity_bytes: ClassVar[int]
    overwrites_bytes: ClassVar[bool] = False
    """True if an overflow drops single bytes, which breaks packet alignment; False if it drops packets."""
    start_up_ns: ClassVar[int]
    """Time from gyro wake-up to the first valid sample."""

    def __init__(
        self,
        clock: Clock,
        rate_rad_s: Signal,
        accel_m_s2: Signal = compute_level_accel_m_s2,
        *,
        address: int | None = None,
        oscillator_error: float = 0.0,
        oscillator_drift_per_s: float = 0.0,
        bias_rad_s: tuple[float, float, float] = (0.0, 0.0, 0.0),
        noise_rad_s: float = 0.001,
        noise_m_s2: float = 0.02,
        seed: int = 0,
    ) -> None:
        super().__init__(clock, address or self.default_address)
        self.oscillator = Oscillator(clock.now_ns(), oscillator_error, oscillator_drift_per_s)
        self._rate_rad_s, self._accel_m_s2 = rate_rad_s, accel_m_s2
        self._bias_rad_s, self._noise_rad_s, self._noise_m_s2 = np.array(bias_rad_s), noise_rad_s, noise_m_s2
        self._rng = np.random.default_rng(seed)
        self.register_pointer = 0
        self.power_on(clock.now_ns())

    @abstractmethod
    def sampling_from_registers(self) -> SamplingConfig | None:
        """Return the current configuration, or None while the gyro is powered down."""

    @abstractmethod
    def encode_packets(self, gyro: CountArray, accel: CountArray, first_tick: int) -> bytes:
        """Encode `gyro` and `accel` as FIFO packets. `first_tick` is the first sample's oscillator tick."""

    @abstractmethod
    def handle_write(self, register: int, value: int, time_ns: int) -> None:
        """Apply the side effects of a write to `register`, after `value` is stored."""

    @abstractmethod
    def read_status_register(self, register: int) -> int | None:
        """Return the computed value of `register`, or None if it has only a stored value."""

    @abstractmethod
    def is_fifo_port(self, register: int) -> bool:
        """Return whether a burst read from `register` reads the FIFO."""

    def resolve_banked_address(self, address: int) -> int:
        return address

    def is_auto_increment_enabled(self) -> bool:
        return True

    def power_on(self, time_ns: int) -> None:
        self.registers: defaultdict[int, int] = defaultdict(int, self.reset_values)
        self.sampling: SamplingConfig | None = None
        self._valid_from_ns = 0
        self._head = self._tail = self.first_tick = 0
        self.has_overflowed = False

    def soft_reset(self, time_ns: int, duration_ns: int) -> None:
        self.power_on(time_ns)
        self.busy_until_ns = time_ns + duration_ns

    def clear_fifo(self) -> None:
        self._head = self._tail
        self.has_overflowed = False

    @property
    def fifo_level_bytes(self) -> int:
        return self._tail - self._head

    def write(self, data: bytes, time_ns: int) -> None:
        self.register_pointer = data[0] & 0x7F
        for value in data[1:]:
            self._fill_fifo(time_ns)
            register = self.resolve_banked_address(self.register_pointer)
            if register != self.id_register:
                self.registers[register] = value
            self.handle_write(register, value, time_ns)
            self._apply_sampling(self.sampling_from_registers(), time_ns)
            self.register_pointer += self.is_auto_increment_enabled()

    def read(self, length: int, time_ns: int) -> bytes:
        self._fill_fifo(time_ns)
        if self.is_fifo_port(self.resolve_banked_address(self.register_pointer)):
            return self._read_fifo(length)
        values = bytearray()
        for _ in range(length):
            register = self.resolve_banked_address(self.register_pointer)
            value = self.read_status_register(register)
            values.append(self.registers[register] if value is None else value)
            self.register_pointer += self.is_auto_increment_enabled()
        return bytes(values)

    def _apply_sampling(self, sampling: SamplingConfig | None, time_ns: int) -> None:
        if sampling == self.sampling:
            return
        if self.sampling is None:
            self._valid_from_ns = time_ns + self.start_up_ns
        # Disabling the FIFO does not clear it: the remaining bytes precede later packets and misalign them.
        remaining_bytes = self.fifo_level_bytes
        self.sampling = sampling
        if sampling and sampling.packet_bytes:
            self.first_tick = self.oscillator.count_ticks(time_ns, sampling.rate_hz)
            self._tail = self.first_tick * sampling.packet_bytes
            self._head = self._tail - remaining_bytes

    def _fill_fifo(self, time_ns: int) -> None:
        if self.sampling and (packet_bytes := self.sampling.packet_bytes):
            self._tail = max(
                self._tail, self.oscillator.count_ticks(time_ns, self.sampling.rate_hz) * packet_bytes
            )
            usable_bytes = self.fifo_capacity_bytes - (
                0 if self.overwrites_bytes else self.fifo_capacity_bytes % packet_bytes
            )
            if self.fifo_level_bytes > usable_bytes:
                self._head = self._tail - usable_bytes
                self.has_overflowed = True

    def _read_fifo(self, length: int) -> bytes:
        sampling, byte_count = self.sampling, min(length, self.fifo_level_bytes)
        if not (sampling and sampling.packet_bytes and byte_count):
            return b"\xff" * length
        first_tick, packet_offset = divmod(self._head, sampling.packet_bytes)
        self._head += byte_count
        self.has_overflowed = False
        sample_times_ns = self.oscillator.compute_tick_times_ns(
            first_tick, -(-self._head // sampling.packet_bytes), sampling.rate_hz
        )
        motion_times_ns = sample_times_ns - round(sampling.delay_ms * NS_PER_MS)
        noise = self._rng.standard_normal((2, len(motion_times_ns), 3))
        rate_dps = np.degrees(
            self._rate_rad_s(motion_times_ns) + self._bias_rad_s + self._noise_rad_s * noise[0]
        )
        accel_g = (self._accel_m_s2(motion_times_ns) + self._noise_m_s2 * noise[1]) / STANDARD_GRAVITY
        gyro = _quantize_counts(rate_dps * sampling.counts_per_dps)
        gyro[sample_times_ns < self._valid_from_ns] = -32768
        data = self.encode_packets(gyro, _quantize_counts(accel_g * sampling.counts_per_g), first_tick)
        return data[packet_offset : packet_offset + byte_count].ljust(length, b"\xff")


def _quantize_counts(counts: Float64Array) -> CountArray:
    return np.minimum(np.maximum(np.rint(counts), -32766), 32767).astype(np.int16)
