"""Reads lens positions from an OIS controller that runs its own firmware. The rig defines its registers."""

import errno
from collections.abc import Iterator

import numpy as np

from steadyedge_bridge.bus import NACK_ERRNOS, Bus, RegisterAccessor, count_read_clocks
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.hall.base import MAX_TRANSACTION_NS, HallSensor
from steadyedge_bridge.hall.settings import HallBuffer, HallSettings
from steadyedge_bridge.records import OisSamples
from steadyedge_bridge.sample_clock import SampleClock
from steadyedge_bridge.sensor import BROWN_OUT, NO_SAMPLES, NS_PER_MS

_SAMPLE_TIMEOUT_NS = 100 * NS_PER_MS
_MAX_POLL_INTERVAL_NS = 20 * NS_PER_MS


class OisControllerDriver(HallSensor):
    def __init__(self, settings: HallSettings, bus: Bus, clock: Clock) -> None:
        assert settings.address is not None
        super().__init__(settings, RegisterAccessor(bus, settings.address, settings.register_bytes), clock)
        self._word_dtype = np.dtype("i2" if settings.signed else "u2").newbyteorder(settings.byte_order)

    def _initialize_device(self) -> Iterator[int]:
        for register_write in self._settings.setup:
            self.registers.write(register_write.at, *register_write.data)
            yield round(register_write.wait_s * 1e9)
        if not self._is_check_register_valid():
            raise OSError(errno.ENODEV, "the `check` register does not contain the expected `data`")
        self.discard_pending_samples()

    def _is_check_register_valid(self) -> bool:
        check = self._settings.check
        return check is None or self.registers.read(check.at, len(check.data)) == bytes(check.data)


class UnbufferedControllerDriver(OisControllerDriver):
    """The driver for a controller that returns the current position on each read."""

    def __init__(self, settings: HallSettings, bus: Bus, clock: Clock) -> None:
        super().__init__(settings, bus, clock)
        x_register, y_register = settings.x_register, settings.y_register
        assert x_register is not None
        self._register_reads = [(x_register, 4)] if y_register is None else [(x_register, 2), (y_register, 2)]
        read_lengths = [length for _, length in self._register_reads] + (
            [len(settings.check.data)] if settings.check else []
        )
        self._limit_rate(sum(count_read_clocks(length, settings.register_bytes) for length in read_lengths))

    def discard_pending_samples(self) -> None:
        """Do nothing, since the controller has no buffer."""

    def _read_batch(self) -> OisSamples | None:
        request_times_ns = []
        position_bytes = b""
        for register, length in self._register_reads:
            request_times_ns.append(self._clock.now_ns())
            position_bytes += self.registers.read(register, length)
        self.next_poll_ns = request_times_ns[0] + round(self._period_ns)
        if self._clock.now_ns() - request_times_ns[0] > MAX_TRANSACTION_NS * len(self._register_reads):
            return None
        # Check after every read, because a controller that has reset still returns plausible values.
        if not self._is_check_register_valid():
            self._reinitialize_device(BROWN_OUT)
            return None
        time_ns = (request_times_ns[0] + request_times_ns[-1]) // 2 + self.registers.read_delay_ns
        return self._create_batch([time_ns], np.frombuffer(position_bytes, self._word_dtype)[None])


class BufferedControllerDriver(OisControllerDriver):
    """The driver for a controller that buffers positions at a fixed rate. `SampleClock` timestamps them."""

    max_gap_periods = 1.5

    def __init__(self, settings: HallSettings, buffer: HallBuffer, bus: Bus, clock: Clock) -> None:
        super().__init__(settings, bus, clock)
        self.rate_hz = buffer.rate_hz
        self._buffer = buffer
        self._sample_clock = SampleClock(buffer.rate_hz)
        # Every read transfers the whole block, so poll at a higher fill level on a slow bus.
        fill_fraction = 0.4 if bus.speed_hz >= 400_000 else 0.6
        self._poll_interval_ns = min(
            round(fill_fraction * buffer.capacity * 1e9 / buffer.rate_hz), _MAX_POLL_INTERVAL_NS
        )
        clock_count = count_read_clocks(buffer.length, settings.register_bytes)
        self.bus_utilization = clock_count * 1e9 / self._poll_interval_ns / bus.speed_hz
        self._is_stale = True
        self._last_data_ns = 0

    def discard_pending_samples(self) -> None:
        self._is_stale = True

    @property
    def _period_ns(self) -> float:
        return self._sample_clock.period_ns

    def _read_batch(self) -> OisSamples | None:
        buffer = self._buffer
        request_ns = self._clock.now_ns()
        block = self.registers.read(buffer.at, buffer.length)
        response_ns = self._clock.now_ns() - self.registers.compute_transfer_ns(buffer.length)
        self.next_poll_ns = request_ns + self._poll_interval_ns + self._sample_clock.generate_dither_ns()
        count_mask = buffer.count_mask
        sample_count = (block[buffer.count_offset] & count_mask) // (count_mask & -count_mask)
        if sample_count > buffer.capacity:
            raise OSError(errno.EPROTO, f"the sample count {sample_count} exceeds capacity={buffer.capacity}")
        if self._is_stale or sample_count == buffer.capacity:
            # Discard a full buffer: whether it holds the oldest or newest samples depends on the firmware.
            self._health.overflows += not self._is_stale
            self._is_stale = False
            self._last_data_ns = response_ns
            self._sample_clock.restart()
            return None
        if sample_count == 0:
            if request_ns - self._last_data_ns > _SAMPLE_TIMEOUT_NS:
                self._reinitialize_device(NO_SAMPLES)
            return None
        self._last_data_ns = response_ns
        self._sample_clock.add_observation(
            sample_count, request_ns + self.registers.read_delay_ns, response_ns
        )
        strides = (buffer.stride, buffer.y_offset - buffer.x_offset)
        raw_counts = np.ndarray((sample_count, 2), self._word_dtype, block, buffer.x_offset, strides)
        time_ns = self._sample_clock.assign_timestamps(sample_count)
        return self._create_batch(time_ns, raw_counts[::-1] if buffer.newest_first else raw_counts)

    def _handle_io_error(self, error: OSError) -> None:
        if error.errno not in NACK_ERRNOS:  # An aborted transfer may have cleared the buffer.
            self.discard_pending_samples()
        super()._handle_io_error(error)
