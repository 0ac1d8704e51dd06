"""The base class of Hall sensor drivers: bus bandwidth limit, centre offset and delay compensation."""

import numpy as np
from numpy.typing import ArrayLike

from steadyedge_bridge.bus import BUS_SPEED_HINT, RegisterAccessor
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_bridge.records import OisSamples
from steadyedge_bridge.sensor import NS_PER_MS, Sensor

_MAX_HALL_UTILIZATION = 0.25
"""The fraction of bus time for a sensor with an adjustable rate. The gyro has priority."""
MAX_TRANSACTION_NS = 7 * NS_PER_MS
"""A transaction longer than this has no valid timestamp: the delay may precede or follow the sample."""


class HallSensor(Sensor[OisSamples]):
    max_gap_periods = 5.0
    """A late read still has a correct timestamp, so only a long gap counts as a loss."""
    troubleshooting_hint = "Check its wiring and power, and the [hall] table."

    def __init__(self, settings: HallSettings, registers: RegisterAccessor, clock: Clock) -> None:
        super().__init__(f"{settings.chip} at {registers}", settings.rate_hz, clock, registers)
        self.registers = registers
        self.bus_utilization = 0.0
        """The fraction of bus time that this sensor requires."""
        self.centre = np.array(settings.centre or (0.0, 0.0))
        """The raw counts that correspond to position zero."""
        self._settings = settings

    def open(self) -> list[OisSamples]:
        batches = super().open()
        if self._settings.centre is None:
            self.centre = np.concatenate([batch.position for batch in batches]).mean(axis=0)
        return batches

    def _limit_rate(self, clocks_per_sample: int, max_rate_hz: float = 1000) -> None:
        speed_hz = self.registers.bus.speed_hz
        requested_hz = min(self.rate_hz, max_rate_hz)
        self.rate_hz = min(requested_hz, _MAX_HALL_UTILIZATION * speed_hz / clocks_per_sample)
        self.bus_utilization = self.rate_hz * clocks_per_sample / speed_hz
        if self.rate_hz < requested_hz:
            hint = f" {BUS_SPEED_HINT}" if speed_hz < 400_000 else ""
            self._report_diagnostic(
                "hall.rate_limited",
                f"sampling at {self.rate_hz:.0f} Hz instead of {requested_hz:.0f} Hz, to reserve bandwidth "
                f"for the gyro on a {speed_hz // 1000} kHz bus.{hint}",
                rate_hz=self.rate_hz,
                requested_hz=requested_hz,
                bus_hz=speed_hz,
            )

    def _create_batch(self, time_ns: ArrayLike, raw_counts: ArrayLike) -> OisSamples:
        delay_ns = round(self._settings.delay_s * 1e9)
        return OisSamples(np.asarray(time_ns, np.int64) - delay_ns, np.asarray(raw_counts) - self.centre)
