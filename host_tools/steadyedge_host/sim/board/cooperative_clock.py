"""Cooperative scheduling on a single-threaded virtual clock: sensors are polled while the camera sleeps."""

from steadyedge_bridge.service import SensorService
from steadyedge_host.sim.board.clock import VirtualClock


class CooperativeClock:
    """A `Clock` for the camera model that polls `active_sensors` during each sleep."""

    def __init__(self, clock: VirtualClock) -> None:
        self.clock = clock
        self.active_sensors: SensorService | None = None

    def now_ns(self) -> int:
        return self.clock.now_ns()

    def sleep_ns(self, duration_ns: int) -> None:
        if self.active_sensors:
            self.active_sensors.run_until(self.now_ns() + duration_ns)
        else:
            self.clock.sleep_ns(duration_ns)

    def wrap_sensors(self, sensors: SensorService) -> SensorService:
        """Return an equivalent `SensorService` whose `start` registers with this clock and starts no
        thread."""
        return _CooperativeSensors(sensors, self)


class _CooperativeSensors(SensorService):
    def __init__(self, sensors: SensorService, cooperative_clock: CooperativeClock) -> None:
        super().__init__(sensors.gyro, sensors.hall, cooperative_clock.clock)
        self.cleanup, self._cooperative_clock = sensors.cleanup, cooperative_clock

    def start(self) -> None:
        self._cooperative_clock.active_sensors = self
        self.cleanup.callback(setattr, self._cooperative_clock, "active_sensors", None)
