"""The driver for two analogue Hall elements on a TI ADS1015 or ADS1115.

The chip has one ADC, so X and Y are multiplexed. Single-shot mode gives each conversion a known time,
whereas an input change in continuous mode would waste a conversion. X is interpolated to Y's timestamp.
"""

import errno
from collections import deque
from collections.abc import Iterator

from steadyedge_bridge.bus import Bus, RegisterAccessor, count_read_clocks, count_write_clocks
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.hall.base import MAX_TRANSACTION_NS, HallSensor
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_bridge.records import OisSamples
from steadyedge_bridge.sensor import BROWN_OUT

_CONVERSION_REGISTER, _CONFIG_REGISTER = 0, 1
_START_FLAG = _IDLE_FLAG = 0x8000
_SINGLE_SHOT_WITHOUT_COMPARATOR = 0x0103
_RANGES_V = (6.144, 4.096, 2.048, 1.024, 0.512, 0.256)
_RATE_CODE_AND_HZ = {"ads1015": (5, 2400), "ads1115": (7, 860)}


class Ads1x15(HallSensor):
    """Reports positions in counts of the 16-bit conversion register. On both chips, 32768 is full scale."""

    def __init__(self, settings: HallSettings, bus: Bus, clock: Clock) -> None:
        super().__init__(settings, RegisterAccessor(bus, settings.address or 0x48), clock)
        rate_code, conversion_rate_hz = _RATE_CODE_AND_HZ[settings.chip]
        gain_code = max(code for code, range_v in enumerate(_RANGES_V) if range_v >= settings.range_v)
        common_bits = gain_code << 9 | rate_code << 5 | _SINGLE_SHOT_WITHOUT_COMPARATOR
        self._axis_configs = [_START_FLAG | (4 + pin) << 12 | common_bits for pin in settings.inputs]
        self._conversion_ns = round(1e9 / conversion_rate_hz)
        # The margin allows for an oscillator that is 10% slow, and for the wake-up time.
        self._max_conversion_ns = round(1.12 * self._conversion_ns) + 50_000
        axis_cycle_ns = self._max_conversion_ns + self.registers.compute_transfer_ns(10)
        self._limit_rate(
            2 * (count_read_clocks(2) + count_write_clocks(2)), max_rate_hz=1e9 / (2 * axis_cycle_ns)
        )
        self._active_conversion: tuple[int, int] | None = None
        """The (axis, midpoint time in ns) of the conversion in progress."""
        self._conversion_end_ns = 0
        self._recent_results: deque[tuple[int, int]] = deque(maxlen=3)
        """The (time_ns, raw_count) of the last three conversions, which alternate between the axes."""

    def discard_pending_samples(self) -> None:
        self._active_conversion = None

    def _initialize_device(self) -> Iterator[int]:
        # The chip has no ID register, so identify it by the configuration read-back and conversion time.
        self._start_conversion(0)
        yield self._max_conversion_ns
        config = self._read_config()
        if config | _IDLE_FLAG != self._axis_configs[0]:
            raise OSError(errno.ENODEV, "the chip at this address is not an ADS1015 or ADS1115")
        if not config & _IDLE_FLAG:
            raise OSError(errno.ETIME, 'the conversion is too slow for an ADS1015; try chip = "ads1115"')
        self.discard_pending_samples()

    def _read_batch(self) -> OisSamples | None:
        now_ns = self._clock.now_ns()
        if now_ns < self._conversion_end_ns:  # The chip ignores a start command during a conversion.
            self.next_poll_ns = self._conversion_end_ns
            return None
        # Clear `_active_conversion` before any I/O: after an error, the converted input is unknown.
        conversion, self._active_conversion = self._active_conversion, None
        if conversion is None:
            self._recent_results.clear()
            axis = 0
        else:
            raw_count = int.from_bytes(self.registers.read(_CONVERSION_REGISTER, 2), "big", signed=True)
            if raw_count == 0 and self._read_config() | _IDLE_FLAG != self._axis_configs[conversion[0]]:
                self._reinitialize_device(BROWN_OUT)
                return None
            self._recent_results.append((conversion[1], raw_count))
            axis = 1 - conversion[0]
        self._start_conversion(axis)
        self.next_poll_ns = max(self._conversion_end_ns, now_ns + round(self._period_ns / 2))
        if axis == 0 or len(self._recent_results) < 3:
            return None
        (previous_ns, previous_x), (time_ns, y), (next_ns, next_x) = self._recent_results
        if next_ns - previous_ns > self.max_gap_periods * self._period_ns:
            return None
        x = previous_x + (next_x - previous_x) * (time_ns - previous_ns) / (next_ns - previous_ns)
        return self._create_batch([time_ns], [[x, y]])

    def _read_config(self) -> int:
        return int.from_bytes(self.registers.read(_CONFIG_REGISTER, 2), "big")

    def _start_conversion(self, axis: int) -> None:
        start_ns = self._clock.now_ns() + self.registers.compute_transfer_ns(4)
        try:
            self.registers.write(_CONFIG_REGISTER, *self._axis_configs[axis].to_bytes(2, "big"))
        finally:
            self._conversion_end_ns = self._clock.now_ns() + self._max_conversion_ns
        if self._clock.now_ns() - start_ns <= MAX_TRANSACTION_NS:
            self._active_conversion = axis, start_ns + self._conversion_ns // 2
