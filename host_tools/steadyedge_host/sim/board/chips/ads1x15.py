"""TI ADS1115 and ADS1015 ADCs in single-shot mode. Source: Linux ti-ads1015."""

from typing import ClassVar

import numpy as np

from steadyedge_bridge.clock import Clock
from steadyedge_host.sim.board.chips.oscillator import Signal
from steadyedge_host.sim.board.i2c import ChipModel

FULL_SCALES_MV = (6144, 4096, 2048, 1024, 512, 256, 256, 256)
WAKE_UP_NS = 25_000


class Ads1115(ChipModel):
    """An ADS1115. The signal `volts` has one column per connected input from AIN0; others are grounded."""

    rates_hz: ClassVar[tuple[int, ...]] = (8, 16, 32, 64, 128, 250, 475, 860)
    counts_per_lsb = 1
    """Quantization step of the left-aligned 16-bit result."""

    def __init__(
        self, clock: Clock, volts: Signal, *, address: int = 0x48, oscillator_error: float = 0.0
    ) -> None:
        super().__init__(clock, address)
        self._volts = volts
        self._clock_ratio = 1 + oscillator_error
        self.power_on(clock.now_ns())

    def power_on(self, time_ns: int) -> None:
        self._registers = [0x0000, 0x8583, 0x8000, 0x7FFF]
        self._register_pointer = 0
        self._conversion: tuple[int, int, int] | None = None
        """The conversion in progress: start time, end time and the config register at its start."""

    def write(self, data: bytes, time_ns: int) -> None:
        self._complete_conversion(time_ns)
        self._register_pointer = data[0] & 3
        if len(data) < 3 or self._register_pointer == 0:
            return
        value = self._registers[self._register_pointer] = int.from_bytes(data[1:3], "big")
        if self._register_pointer == 1:
            if not value & 0x0100:
                raise NotImplementedError("continuous conversion mode is not modelled")
            if value & 0x8000 and self._conversion is None:
                duration_ns = round(1e9 / self.rates_hz[value >> 5 & 7] / self._clock_ratio)
                self._conversion = time_ns + WAKE_UP_NS, time_ns + WAKE_UP_NS + duration_ns, value

    def read(self, length: int, time_ns: int) -> bytes:
        self._complete_conversion(time_ns)
        value = self._registers[self._register_pointer]
        if self._register_pointer == 1:
            value = value & 0x7FFF | (self._conversion is None) << 15
        return value.to_bytes(2, "big").ljust(length, b"\xff")[:length]

    def _complete_conversion(self, time_ns: int) -> None:
        if self._conversion is None or time_ns < self._conversion[1]:
            return
        start_ns, end_ns, config = self._conversion
        self._conversion = None
        pin_volts = [*self._volts(np.array([(start_ns + end_ns) // 2]))[0], 0.0, 0.0, 0.0, 0.0]
        multiplexer_volts = (
            pin_volts[0] - pin_volts[1],
            pin_volts[0] - pin_volts[3],
            pin_volts[1] - pin_volts[3],
            pin_volts[2] - pin_volts[3],
            *pin_volts[:4],
        )
        count = multiplexer_volts[config >> 12 & 7] * 1000 / FULL_SCALES_MV[config >> 9 & 7] * 32768
        self._registers[0] = (
            min(
                max(round(count / self.counts_per_lsb) * self.counts_per_lsb, -32768),
                32768 - self.counts_per_lsb,
            )
            & 0xFFFF
        )


class Ads1015(Ads1115):
    rates_hz = (128, 250, 490, 920, 1600, 2400, 3300, 3300)
    counts_per_lsb = 16
