"""The base class of gyro and Hall sensor drivers: non-blocking start-up, recovery and loss counting."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple

from steadyedge_bridge.bus import RegisterAccessor
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.diagnostics import Diagnostic, Level, publish_diagnostic
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.sample_window import SampleBatch

NS_PER_MS = 1_000_000
_DISCONNECT_ERROR_COUNT = 5
_RETRY_INTERVAL_NS = 2 * NS_PER_MS
_RECONNECT_INTERVAL_NS = 200 * NS_PER_MS
_OPEN_TIMEOUT_NS = 2000 * NS_PER_MS
_SELF_TEST_DURATION_NS = 100 * NS_PER_MS


class SensorFault(NamedTuple):
    """The cause of missing samples. It is raised as an error in `open`, and is a diagnostic afterwards."""

    code: str
    description: str


BROWN_OUT = SensorFault("sensor.reset", "its configuration was reset, possibly by a supply brown-out")
NO_SAMPLES = SensorFault("sensor.no_samples", "no samples received")


@dataclass
class SensorHealth:
    """Statistics since the sensor was opened."""

    samples: int = 0
    samples_lost: int = 0
    """The number of lost samples, estimated from timestamp gaps, including a gap still in progress."""
    overflows: int = 0
    bus_errors: int = 0
    resets: int = 0
    """The number of reinitializations after a chip reset or a disconnection."""
    connected: bool = True
    rate_hz: float = 0.0
    """The measured sample rate."""
    bus_load: float = 0.0
    """The fraction of bus time that this sensor has used."""


class Sensor(ABC, Generic[SampleBatch]):
    """A polled device. After `open` it raises nothing: it counts and reports faults, and recovers."""

    max_gap_periods = 1.5
    """The maximum interval between two samples, in sample periods. A longer interval counts as a loss."""
    troubleshooting_hint = "Check its wiring and power."

    def __init__(self, name: str, rate_hz: float, clock: Clock, registers: RegisterAccessor | None) -> None:
        self.name = name
        self.rate_hz = rate_hz
        """The configured nominal rate."""
        self.next_poll_ns = 0
        self.diagnostics: list[Diagnostic] = []
        """Every distinct diagnostic of this sensor, in order."""
        self._is_publishing = False
        self._clock = clock
        self._registers = registers
        self._health = SensorHealth()
        self._initialization: Iterator[int] | None = None
        self._consecutive_error_count = 0
        self._last_fault = NO_SAMPLES
        self._first_sample_ns = self._last_sample_ns = self._initial_clock_count = 0

    @abstractmethod
    def _initialize_device(self) -> Iterator[int]:
        """Configure the device from any state, yielding each required delay in nanoseconds."""

    @abstractmethod
    def _read_batch(self) -> SampleBatch | None:
        """Read the new samples, and set `next_poll_ns`."""

    @abstractmethod
    def discard_pending_samples(self) -> None:
        """Make the next poll drop the samples that the device has buffered."""

    def close(self) -> None:
        """Stop the device. The bus stays open."""

    @property
    def is_connected(self) -> bool:
        """False from the detection of a disconnection or reset until the next sample."""
        return self._health.connected

    @property
    def _period_ns(self) -> float:
        return 1e9 / self.rate_hz

    def poll(self) -> SampleBatch | None:
        """Return the samples since the last call, if any. It blocks only on bus transfers."""
        try:
            if self._initialization is not None:
                self._advance_initialization(self._initialization)
                return None
            batch = self._read_batch()
        except OSError as error:
            self._handle_io_error(error)
            return None
        if batch is None:
            return None
        self._consecutive_error_count = 0
        self._register_batch(batch)
        return batch

    def open(self) -> list[SampleBatch]:
        """Initialize the device, and return its first 0.1 s of samples as a self-test."""
        self._initialization = self._initialize_device()
        deadline_ns = self._clock.now_ns() + _OPEN_TIMEOUT_NS
        batches: list[SampleBatch] = []
        try:
            while not batches or batches[-1].time_ns[-1] - batches[0].time_ns[0] < _SELF_TEST_DURATION_NS:
                if self._clock.now_ns() > deadline_ns:
                    if batches:
                        break
                    raise DeviceError(
                        f"{self.name}: {self._last_fault.description}. {self.troubleshooting_hint}",
                        code=self._last_fault.code,
                    )
                self._clock.sleep_ns(self.next_poll_ns - self._clock.now_ns())
                if (batch := self.poll()) is not None:
                    batches.append(batch)
        except DeviceError:
            self.close()
            raise
        # There is no consumer yet, so an overflow before the first poll does not count as a loss.
        self._health = SensorHealth()
        self.discard_pending_samples()
        return batches

    def start_publishing_diagnostics(self) -> None:
        """Publish the accumulated `diagnostics`, and publish each later diagnostic when it occurs.

        Publishing is deferred until this call, so that a failure to open the sensors reports only its error.
        """
        self._is_publishing = True
        for diagnostic in self.diagnostics:
            publish_diagnostic(diagnostic)

    def get_health(self) -> SensorHealth:
        health = replace(self._health)
        now_ns = self._clock.now_ns()
        if health.samples > 1:
            span_ns = self._last_sample_ns - self._first_sample_ns
            health.rate_hz = (health.samples + health.samples_lost - 1) * 1e9 / span_ns
            if not health.connected:
                health.samples_lost += int((now_ns - self._last_sample_ns) / self._period_ns)
            if self._registers is not None:
                clock_count = self._registers.clock_count - self._initial_clock_count
                busy_s = clock_count / self._registers.bus.speed_hz
                health.bus_load = busy_s * 1e9 / (now_ns - self._first_sample_ns)
        return health

    def _report_diagnostic(self, code: str, text: str, *, level: Level = "warning", **values: Any) -> None:
        """Record a diagnostic. Repetitions are ignored, since a fault can recur at every poll."""
        diagnostic = Diagnostic(code, level, f"{self.name}: {text}", {"sensor": self.name, **values})
        if all(previous_diagnostic.text != diagnostic.text for previous_diagnostic in self.diagnostics):
            self.diagnostics.append(diagnostic)
            if self._is_publishing:
                publish_diagnostic(diagnostic)

    def _reinitialize_device(self, fault: SensorFault) -> None:
        self._last_fault = fault
        if self._health.connected and self._health.samples:
            self._health.resets += 1
            self._report_diagnostic(
                fault.code, f"{fault.description}; reinitializing it. {self.troubleshooting_hint}"
            )
        self._health.connected = False
        self._initialization = self._initialize_device()
        self.next_poll_ns = self._clock.now_ns()

    def _advance_initialization(self, delays_ns: Iterator[int]) -> None:
        if self._clock.now_ns() >= self.next_poll_ns:
            delay_ns = next(delays_ns, None)
            self.next_poll_ns = self._clock.now_ns() + (delay_ns or 0)
            if delay_ns is None:
                self._initialization = None

    def _handle_io_error(self, error: OSError) -> None:
        self._health.bus_errors += 1
        self._consecutive_error_count += 1
        cause = error.strerror or str(error)
        is_disconnected = self._consecutive_error_count >= _DISCONNECT_ERROR_COUNT
        if is_disconnected or self._initialization is not None:
            self._reinitialize_device(SensorFault("sensor.disconnected", f"not responding ({cause})"))
        self._last_fault = SensorFault("sensor.io_error", cause)
        interval_ns = _RECONNECT_INTERVAL_NS if is_disconnected else _RETRY_INTERVAL_NS
        self.next_poll_ns = self._clock.now_ns() + interval_ns

    def _register_batch(self, batch: SampleBatch) -> None:
        """Update the health counters, and make `batch.time_ns` strictly increasing in place."""
        health = self._health
        if health.samples == 0:
            self._first_sample_ns = int(batch.time_ns[0])
            self._initial_clock_count = self._registers.clock_count if self._registers else 0
        else:
            gap_ns = int(batch.time_ns[0]) - self._last_sample_ns
            if gap_ns <= 0:
                # After a restart of the sample clock, new timestamps can overlap the previous ones.
                previous_ns = self._last_sample_ns
                for index in range(len(batch.time_ns)):
                    previous_ns = batch.time_ns[index] = max(batch.time_ns[index], previous_ns + 1000)
            elif gap_ns > self.max_gap_periods * self._period_ns:
                health.samples_lost += round(gap_ns / self._period_ns) - 1
            if not health.connected:
                self._report_diagnostic("sensor.recovered", "recovered; receiving samples.", level="ok")
        health.connected = True
        self._last_sample_ns = int(batch.time_ns[-1])
        health.samples += len(batch.time_ns)
