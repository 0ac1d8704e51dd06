"""Polls a gyro and a Hall sensor round-robin: on a thread in real time, or synchronously on any clock."""

import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, Generic

from steadyedge_bridge.bus import Bus, LinuxBus, get_header_bus_number
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.gyros.factory import open_gyro
from steadyedge_bridge.gyros.iio import find_iio_gyros, open_iio_gyro
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.hall.factory import open_hall_sensor
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_bridge.records import GyroSamples, OisSamples
from steadyedge_bridge.sample_window import SampleBatch, SampleWindow, concatenate_samples
from steadyedge_bridge.sensor import NS_PER_MS, Sensor, SensorHealth

_REALTIME_PRIORITY = 20
"""The SCHED_FIFO priority: above every normal thread, and below the kernel's interrupt threads at 50."""
_SWITCH_INTERVAL_S = 0.0005
"""The thread switch interval. Each sleep and transfer releases the GIL, and at the default of 5 ms the wait
to reacquire it overflows a small FIFO."""
_RETENTION_NS = 30_000 * NS_PER_MS
_STOP_CHECK_INTERVAL_NS = 50 * NS_PER_MS


class _SensorChannel(Generic[SampleBatch]):
    """A sensor and its unconsumed samples."""

    def __init__(self, sensor: Sensor[SampleBatch]) -> None:
        self.sensor: Sensor[SampleBatch] = sensor
        self.window: SampleWindow[SampleBatch] = SampleWindow(_RETENTION_NS)


class SensorService:
    """A rig's open sensors. Call `start` in real time; otherwise `run_until` and `wait_for` poll them."""

    def __init__(
        self, gyro: Sensor[GyroSamples] | None, hall: Sensor[OisSamples] | None, clock: Clock
    ) -> None:
        self.gyro = gyro
        self.hall = hall
        self.has_realtime_priority = False
        """Whether the polling thread was granted SCHED_FIFO."""
        self.cleanup = ExitStack()
        """The callbacks that `close` runs."""
        self._clock = clock
        self._gyro_channel = _SensorChannel(gyro) if gyro else None
        self._hall_channel = _SensorChannel(hall) if hall else None
        channels = {"gyro": self._gyro_channel, "hall": self._hall_channel}
        self._channels: dict[str, _SensorChannel[Any]] = {
            name: channel for name, channel in channels.items() if channel
        }
        self._samples_available = threading.Condition(threading.Lock())
        self._stop_event = threading.Event()
        self._thread: threading.Thread | None = None
        self._consumed_diagnostics: set[Diagnostic] = set()
        for channel in self._channels.values():
            channel.sensor.start_publishing_diagnostics()

    def __enter__(self) -> "SensorService":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Every distinct diagnostic since the sensors were opened."""
        sensors = [channel.sensor for channel in self._channels.values()]
        return [diagnostic for sensor in sensors for diagnostic in sensor.diagnostics]

    def start(self) -> None:
        """Poll on a thread until `close`. The thread inherits the caller's diagnostic observers.

        Import and warm up large libraries before this call, because loading them holds the GIL.
        """
        if self._thread or not self._channels:
            return
        self.cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_INTERVAL_S))
        # A full garbage collection of all imported modules holds the GIL long enough to overflow a FIFO.
        gc.freeze()
        self.cleanup.callback(gc.unfreeze)
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._run_polling_loop,), name="sensors", daemon=True
        )
        self._thread.start()
        self.cleanup.callback(self._thread.join)

    def close(self) -> None:
        self._stop_event.set()
        self.cleanup.close()

    def run_until(self, time_ns: int) -> None:
        """Block until the clock reaches `time_ns`. Poll the sensors here unless `start` has been called."""
        while self._clock.now_ns() < time_ns:
            if self._thread:
                self._clock.sleep_ns(time_ns - self._clock.now_ns())
            else:
                self._poll_due_sensors(time_ns)

    def wait_for(self, sample_ns: int, deadline_ns: int) -> bool:
        """Wait until every connected sensor has a sample at or after `sample_ns`. Return False on timeout."""

        def is_ready() -> bool:
            return all(
                channel.window.newest_time_ns >= sample_ns or not channel.sensor.is_connected
                for channel in self._channels.values()
            )

        if self._thread:
            with self._samples_available:
                timeout_s = max(deadline_ns - self._clock.now_ns(), 0) / 1e9
                return self._samples_available.wait_for(is_ready, timeout_s)
        while not is_ready() and self._clock.now_ns() < deadline_ns:
            self._poll_due_sensors(deadline_ns)
        return is_ready()

    def take(self) -> tuple[GyroSamples | None, OisSamples | None]:
        """Drain and return the (gyro, OIS) samples since the last call. An empty batch is None."""
        with self._samples_available:
            gyro_batches = self._gyro_channel.window.drain_batches() if self._gyro_channel else []
            ois_batches = self._hall_channel.window.drain_batches() if self._hall_channel else []
        return concatenate_samples(gyro_batches), concatenate_samples(ois_batches)

    def health(self) -> dict[str, SensorHealth]:
        """Return the statistics of each open sensor, under the keys "gyro" and "hall"."""
        health_by_name = {name: channel.sensor.get_health() for name, channel in self._channels.items()}
        for name, channel in self._channels.items():
            health_by_name[name].samples -= channel.window.evicted_sample_count
            health_by_name[name].samples_lost += channel.window.evicted_sample_count
        return health_by_name

    def take_diagnostics(self) -> list[Diagnostic]:
        """Return the diagnostics since the last call of this method or of `take_notices`."""
        new_diagnostics = [
            diagnostic for diagnostic in self.diagnostics if diagnostic not in self._consumed_diagnostics
        ]
        self._consumed_diagnostics.update(new_diagnostics)
        return new_diagnostics

    def take_notices(self) -> list[str]:
        """Return the messages of `take_diagnostics`."""
        return [diagnostic.text for diagnostic in self.take_diagnostics()]

    def _run_polling_loop(self) -> None:
        with suppress(OSError):  # Fails unless RLIMIT_RTPRIO permits it. PID 0 means the calling thread.
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_REALTIME_PRIORITY))
            self.has_realtime_priority = True
        while not self._stop_event.is_set():
            self._poll_due_sensors(self._clock.now_ns() + _STOP_CHECK_INTERVAL_NS)

    def _poll_due_sensors(self, deadline_ns: int) -> None:
        """Sleep until a sensor is due, then poll each due sensor once, so that neither starves."""
        channels = self._channels.values()
        wake_ns = min([deadline_ns, *(channel.sensor.next_poll_ns for channel in channels)])
        delay_ns = wake_ns - self._clock.now_ns()
        if delay_ns > 0:
            self._clock.sleep_ns(delay_ns)
        for channel in channels:
            sensor = channel.sensor
            if sensor.next_poll_ns <= self._clock.now_ns() and (batch := sensor.poll()) is not None:
                with self._samples_available:
                    channel.window.add_batch(batch)
                    self._samples_available.notify_all()


def open_sensors(
    gyro_settings: GyroSettings,
    hall_settings: HallSettings | None,
    clock: Clock,
    open_bus: Callable[[int], Bus] = LinuxBus,
    root: Path | None = Path("/"),
) -> SensorService:
    """Open a rig's sensors, and divide the bandwidth of a shared bus. A simulated board passes root=None."""
    gyro_bus_number = gyro_settings.bus
    if gyro_bus_number is None:
        gyro_bus_number = get_header_bus_number(root) if root else 1
    buses: dict[int, Bus] = {}
    with ExitStack() as cleanup:

        def get_or_open_bus(number: int) -> Bus:
            if number not in buses:
                buses[number] = open_bus(number)
                cleanup.callback(buses[number].close)
                if number == gyro_bus_number and gyro_settings.bus_hz:
                    buses[number].speed_hz = gyro_settings.bus_hz
            return buses[number]

        hall = None
        reserved_utilization = 0.0
        if hall_settings:
            hall_bus_number = gyro_bus_number if hall_settings.bus is None else hall_settings.bus
            hall = open_hall_sensor(hall_settings, get_or_open_bus(hall_bus_number), clock)
            cleanup.callback(hall.close)
            reserved_utilization = hall.bus_utilization if hall_bus_number == gyro_bus_number else 0.0

        gyro: Sensor[GyroSamples] | None = None
        if root and should_use_iio(gyro_settings, root):
            gyro = open_iio_gyro(gyro_settings, clock, root)
        elif gyro_settings.chip != "none":
            gyro = open_gyro(gyro_settings, get_or_open_bus(gyro_bus_number), clock, reserved_utilization)
        if gyro:
            cleanup.callback(gyro.close)

        service = SensorService(gyro, hall, clock)
        service.cleanup = cleanup.pop_all()
        return service


def should_use_iio(settings: GyroSettings, root: Path) -> bool:
    """Return whether `settings` select a gyro with a kernel IIO driver on this machine."""
    if settings.chip != "auto":
        return settings.chip == "iio"
    # Prefer IIO: a chip that is bound to a kernel driver must not be reset from user space.
    specifies_i2c = settings.bus is not None or settings.address is not None
    return settings.device is not None or (not specifies_i2c and bool(find_iio_gyros(root)))
