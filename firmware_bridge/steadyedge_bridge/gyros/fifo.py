"""The reader for every I2C gyro. A poll is two transactions: the FIFO level, then all of its samples."""

import errno
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from steadyedge_bridge.bus import (
    BUS_SPEED_HINT,
    CLOCKS_PER_BYTE,
    MAX_BUS_UTILIZATION,
    NACK_ERRNOS,
    RegisterAccessor,
    count_read_clocks,
)
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.gyros.chip import GRAVITY_M_S2, Chip, RegisterWrite, SlotReadFallback
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.records import GyroSamples, TimestampArray
from steadyedge_bridge.sample_clock import SampleClock
from steadyedge_bridge.sensor import BROWN_OUT, NS_PER_MS, Sensor

_MAX_POLL_INTERVAL_NS = 10 * NS_PER_MS
_EMPTY_FIFO_TIMEOUT_NS = 40 * NS_PER_MS
"""A FIFO that is empty for this duration is assumed disabled by a brown-out, which causes no bus error."""
_SATURATION_OVERFLOW_COUNT = 4
"""The number of consecutive FIFO overflows over which bus saturation is measured."""
_SATURATION_READ_FRACTION = 0.7
"""The bus is saturated if FIFO reads take more than this fraction of the elapsed time."""
_MAX_SELF_TEST_MISALIGNMENT_COUNT = 2
_REFERENCE_SLOT_COUNT = 6


def _compute_poll_interval_ns(chip: Chip, rate_hz: float) -> int:
    """Return an interval that leaves at least three quarters of the FIFO as headroom for stalls."""
    return min(_MAX_POLL_INTERVAL_NS, round(chip.fifo_bytes // chip.sample_bytes * 1e9 / rate_hz / 4))


def _compute_bus_utilization(chip: Chip, rate_hz: float, speed_hz: int) -> float:
    poll_rate_hz = 1e9 / _compute_poll_interval_ns(chip, rate_hz)
    overhead_hz = poll_rate_hz * (count_read_clocks(chip.level_bytes) + count_read_clocks(0))
    return (overhead_hz + rate_hz * chip.sample_bytes * CLOCKS_PER_BYTE) / speed_hz


class FifoGyro(Sensor[GyroSamples]):
    def __init__(
        self,
        chip: Chip,
        registers: RegisterAccessor,
        clock: Clock,
        settings: GyroSettings,
        reserved_utilization: float,
    ) -> None:
        speed_hz = registers.bus.speed_hz
        requested_hz = min(chip.rates_hz, key=lambda rate_hz: abs(math.log(rate_hz / settings.rate_hz)))
        max_utilization = MAX_BUS_UTILIZATION - reserved_utilization
        feasible_rates_hz = (
            rate_hz
            for rate_hz in chip.rates_hz
            if rate_hz <= requested_hz
            and _compute_bus_utilization(chip, rate_hz, speed_hz) <= max_utilization
        )
        name = f"{chip.name} at {registers}"
        super().__init__(name, next(feasible_rates_hz, chip.rates_hz[-1]), clock, registers)
        if self.rate_hz < requested_hz:
            self._report_diagnostic(
                "gyro.rate_limited",
                f"sampling at {self.rate_hz:.0f} Hz instead of {requested_hz:.0f} Hz, because the I2C clock "
                f"is {speed_hz // 1000} kHz. {BUS_SPEED_HINT}",
                rate_hz=self.rate_hz,
                requested_hz=requested_hz,
                bus_hz=speed_hz,
            )
        self.chip = chip
        self.registers = registers
        self._level_transfer_ns = registers.compute_transfer_ns(chip.level_bytes)
        self._range_dps = settings.range_dps
        self._negates_z = chip.is_left_handed and not settings.uses_native_axes
        self._misalignment_count = 0
        self._untested_fallback = chip.slot_fallback
        self._slot_registers: tuple[int, ...] = ()
        """The registers for single-sample reads. Empty unless the chip failed the burst-read test."""
        self._needs_flush = True
        self._is_first_sample = True
        self._last_data_ns = 0
        self._total_read_ns = 0
        """The cumulative duration of FIFO data reads."""
        self._recent_overflows: deque[tuple[int, int]] = deque(maxlen=_SATURATION_OVERFLOW_COUNT)
        """The (time_ns, total_read_ns) of each recent FIFO overflow."""
        self._set_rate(self.rate_hz)

    def open(self) -> list[GyroSamples]:
        batches = super().open()
        if self._misalignment_count > _MAX_SELF_TEST_MISALIGNMENT_COUNT:
            self.close()
            raise DeviceError(
                f"{self.name}: its FIFO does not contain {self.chip.sample_bytes}-byte samples. It may be an "
                "incompatible clone: replace it.",
                code="gyro.fifo_layout",
            )
        return batches

    def report_uncertain_id(self, chip_id: int, *, is_overridden: bool) -> None:
        cause = "is overridden by `chip` and `address`" if is_overridden else "is also that of a clone"
        self._report_diagnostic(
            "gyro.id_overridden" if is_overridden else "gyro.possible_clone",
            f"its ID 0x{chip_id:02x} {cause}. It is decoded correctly if `steadyedge doctor` measures 1 g.",
            chip_id=chip_id,
        )

    def discard_pending_samples(self) -> None:
        self._needs_flush = True
        self.next_poll_ns = self._clock.now_ns()

    def close(self) -> None:
        with suppress(OSError):  # A reset puts the chip to sleep. A disconnected chip needs none.
            self._write_registers((*self.chip.id_bank_writes, self.chip.reset_write))
            self._clock.sleep_ns(self.chip.reset_write.delay_ms * NS_PER_MS)

    @property
    def _period_ns(self) -> float:
        return self._sample_clock.period_ns

    def _set_rate(self, rate_hz: float) -> None:
        self.rate_hz = rate_hz
        self._mode = self.chip.create_mode(rate_hz, self._range_dps)
        self._poll_interval_ns = _compute_poll_interval_ns(self.chip, rate_hz)
        self._sample_clock = SampleClock(rate_hz)

    def _write_registers(self, writes: Iterable[RegisterWrite]) -> None:
        for register_write in writes:
            register_value = register_write.value
            if register_write.mask != 0xFF:
                register_value |= self.registers.read(register_write.register)[0] & ~register_write.mask
            try:
                self.registers.write(register_write.register, register_value)
            except OSError as error:
                if not (register_write.may_nack and error.errno in NACK_ERRNOS):
                    raise

    def _initialize_device(self) -> Iterator[int]:
        chip = self.chip
        self._write_registers(chip.id_bank_writes)
        if self.registers.read(chip.id_register)[0] not in chip.ids:
            raise OSError(errno.ENODEV, "a chip with a different ID responds at this address")
        with suppress(OSError):  # A chip may reset before it acknowledges the write.
            self._write_registers([chip.reset_write])
        yield chip.reset_write.delay_ms * NS_PER_MS
        self._write_registers(chip.bus_setup_writes)
        for write in self._mode.writes:
            self._write_registers([write])
            yield write.delay_ms * NS_PER_MS
        if self._untested_fallback:
            yield from self._test_burst_read(self._untested_fallback)
        self._needs_flush = True

    def _test_burst_read(self, fallback: SlotReadFallback) -> Iterator[int]:
        """Use `fallback` unless a burst read pops the expected number of distinct, well-formed samples."""
        chip, sample_bytes = self.chip, self.chip.sample_bytes
        fifo_depth = chip.fifo_bytes // sample_bytes
        sample_count = fifo_depth * 3 // 4
        self._write_registers(fallback.one_shot_writes)
        yield round(1.25 * fifo_depth * 1e9 / self.rate_hz)
        level_before = self.registers.read(chip.level_register)[0] & fallback.level_mask
        burst_data = self.registers.read(chip.data_register, sample_count * sample_bytes)
        level_after = self.registers.read(chip.level_register)[0] & fallback.level_mask
        reference_data = self._read_slots(fallback.registers, _REFERENCE_SLOT_COUNT)
        if not self._is_configured():
            raise OSError(errno.EIO, BROWN_OUT.description)
        self._untested_fallback = None
        distinct_samples = {
            burst_data[offset : offset + sample_bytes] for offset in range(0, len(burst_data), sample_bytes)
        }
        # The FIFO level may or may not include the sample in the output registers.
        if (
            abs(level_before - level_after - sample_count) <= 1
            and len(distinct_samples) > sample_count // 2
            and self._has_same_acceleration(burst_data, reference_data)
        ):
            return
        self._slot_registers = fallback.registers
        self._set_rate(min(self.rate_hz, fallback.max_rate_hz))
        self._report_diagnostic(
            "gyro.burst_read_unsupported",
            f"FIFO burst reads are not supported; reading one sample at a time, at {self.rate_hz:.0f} Hz.",
            rate_hz=self.rate_hz,
        )
        yield from self._initialize_device()

    def _has_same_acceleration(self, data: bytes, reference_data: bytes) -> bool:
        """Return whether `data` and `reference_data` measure the same gravity, allowing for vibration."""
        counts, reference_counts = map(self.chip.decode_samples, (data, reference_data))
        if counts is None or reference_counts is None:
            return False
        accel, reference_accel = counts[1].astype(np.float64), reference_counts[1].astype(np.float64)
        gravity_counts = reference_accel.mean(axis=0)
        tolerance_counts = np.linalg.norm(gravity_counts) / 2 + np.linalg.norm(
            np.ptp(reference_accel, axis=0)
        )
        return bool(np.percentile(np.linalg.norm(accel - gravity_counts, axis=1), 75) <= tolerance_counts)

    def _is_configured(self) -> bool:
        sentinel = self._mode.writes[0]
        return self.registers.read(sentinel.register)[0] == sentinel.value

    def _read_batch(self) -> GyroSamples | None:
        chip, now_ns = self.chip, self._clock.now_ns
        if self._needs_flush:
            self._flush_fifo()
            return None
        request_ns = now_ns()
        pending_bytes = self._read_fifo_level()
        if self._is_misaligned(pending_bytes):  # The chip may have been writing a sample.
            request_ns, pending_bytes = now_ns(), self._read_fifo_level()
        response_ns = now_ns()
        self.next_poll_ns = request_ns + self._poll_interval_ns + self._sample_clock.generate_dither_ns()
        sample_count = pending_bytes // chip.sample_bytes
        if pending_bytes + chip.sample_bytes > chip.fifo_bytes:
            self._handle_overflow()
            return None
        if self._is_misaligned(pending_bytes):
            self._misalignment_count += 1
            self._health.bus_errors += 1
            self.discard_pending_samples()
            return None
        if sample_count == 0:
            if request_ns - self._last_data_ns > _EMPTY_FIFO_TIMEOUT_NS:
                self._reinitialize_device(BROWN_OUT)
            return None
        self._last_data_ns = response_ns
        self._sample_clock.add_observation(
            sample_count, request_ns + self.registers.read_delay_ns, response_ns - self._level_transfer_ns
        )

        fifo_data = self._read_fifo_data(sample_count)
        read_end_ns = now_ns()
        self._total_read_ns += read_end_ns - response_ns
        time_ns = self._sample_clock.assign_timestamps(sample_count, round(self._mode.delay_s * 1e9))
        stall_ns = read_end_ns - request_ns - self.registers.compute_transfer_ns(len(fifo_data))
        may_be_full = sample_count + 1 + stall_ns / self._period_ns >= chip.fifo_bytes // chip.sample_bytes
        if may_be_full and not self._is_fifo_intact():
            self._handle_overflow()
            return None
        return self._decode_batch(time_ns, fifo_data)

    def _read_fifo_level(self) -> int:
        """Return the number of bytes in the FIFO."""
        return self.chip.decode_level(self.registers.read(self.chip.level_register, self.chip.level_bytes))

    def _is_misaligned(self, pending_bytes: int) -> bool:
        """Return whether `pending_bytes` includes a partial sample, for a chip without sample headers."""
        return not self.chip.has_sample_headers and pending_bytes % self.chip.sample_bytes != 0

    def _read_slots(self, slot_registers: tuple[int, ...], sample_count: int) -> bytes:
        part_bytes = self.chip.sample_bytes // len(slot_registers)
        return b"".join(
            [self.registers.read(register, part_bytes) for register in slot_registers * sample_count]
        )

    def _read_fifo_data(self, sample_count: int) -> bytes:
        if slot_registers := self._slot_registers:
            self._needs_flush = True  # Stays set if a read fails, since earlier reads consumed samples.
            fifo_data = self._read_slots(slot_registers, sample_count)
            if not self._is_configured():  # A reset between two parts produces a plausible corrupt sample.
                raise OSError(errno.EIO, BROWN_OUT.description)
            self._needs_flush = False
            return fifo_data
        try:
            return self.registers.read(self.chip.data_register, sample_count * self.chip.sample_bytes)
        except OSError as error:
            # An aborted transfer has consumed an unknown number of bytes.
            self._needs_flush = error.errno not in NACK_ERRNOS
            raise

    def _is_fifo_intact(self) -> bool:
        """Return whether a stall followed the data read. A stall before the read overwrites samples."""
        self._needs_flush = True  # Stays set if the read fails.
        request_ns = self._clock.now_ns()
        sample_count, remainder_bytes = divmod(self._read_fifo_level(), self.chip.sample_bytes)
        self._needs_flush = False
        self.next_poll_ns = request_ns
        return not remainder_bytes and self._sample_clock.has_all_samples(sample_count, request_ns)

    def _decode_batch(self, time_ns: TimestampArray, data: bytes) -> GyroSamples | None:
        # A chip that resets or disconnects during a read returns a constant byte, with no bus error.
        is_constant = len(set(data[-self.chip.sample_bytes :])) == 1
        raw_counts = None if is_constant else self.chip.decode_samples(data)
        if raw_counts is None:
            self._health.bus_errors += 1
            self.discard_pending_samples()
            return None
        rate_rad_s = raw_counts[0].astype(np.float64)
        accel_m_s2 = raw_counts[1].astype(np.float64)
        rate_rad_s *= math.radians(self._mode.dps_per_count)
        accel_m_s2 *= self._mode.g_per_count * GRAVITY_M_S2
        if self._negates_z:
            rate_rad_s[:, 2] *= -1
            accel_m_s2[:, 2] *= -1
        if not self._is_first_sample:
            return GyroSamples(time_ns, rate_rad_s, accel_m_s2)
        # The LSM9DS1's first sample after a flush is invalid. Dropping it is harmless on the other chips.
        self._is_first_sample = False
        return GyroSamples(time_ns[1:], rate_rad_s[1:], accel_m_s2[1:]) if len(time_ns) > 1 else None

    def _flush_fifo(self) -> None:
        self._write_registers(self.chip.flush_writes)
        # After a brown-out, the flush would enable an MPU-6500's FIFO at the wrong rate and range.
        if not self._is_configured():
            self._reinitialize_device(BROWN_OUT)
            return
        self._needs_flush = False
        self._is_first_sample = True
        self._sample_clock.restart()
        self._last_data_ns = self._clock.now_ns()
        self.next_poll_ns = self._last_data_ns + self._poll_interval_ns // 2

    def _handle_overflow(self) -> None:
        """Discard the FIFO, whose bytes may be misaligned. Reduce the rate if the bus is saturated."""
        self._health.overflows += 1
        self.discard_pending_samples()
        overflows = self._recent_overflows
        overflows.append((self._clock.now_ns(), self._total_read_ns))
        (first_ns, first_read_ns), (last_ns, last_read_ns) = overflows[0], overflows[-1]
        is_bus_bound = last_read_ns - first_read_ns > _SATURATION_READ_FRACTION * (last_ns - first_ns)
        lower_rates_hz = [rate_hz for rate_hz in self.chip.rates_hz if rate_hz < self.rate_hz]
        if len(overflows) == overflows.maxlen and is_bus_bound and lower_rates_hz:
            overflows.clear()
            self._set_rate(lower_rates_hz[0])
            self._initialization = self._initialize_device()
            self._report_diagnostic(
                "gyro.bus_saturated",
                f"sample rate reduced to {self.rate_hz:.0f} Hz, because the I2C bus is slower or busier than "
                "expected. On a Raspberry Pi 4, add core_freq_min=500 to /boot/firmware/config.txt.",
                rate_hz=self.rate_hz,
            )
        elif self._health.samples:
            self._report_diagnostic(
                "gyro.fifo_overflow",
                "samples were lost in a FIFO overflow. If this recurs, allow real-time priority "
                "(see docs/sensors.md) or reduce `rate_hz` under [gyro].",
            )
