"""Opens the Hall sensor that a rig specifies. There is no auto-detection: these chips have no common ID."""

from steadyedge_bridge.bus import Bus
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.hall.ads1x15 import Ads1x15
from steadyedge_bridge.hall.base import HallSensor
from steadyedge_bridge.hall.controller import BufferedControllerDriver, UnbufferedControllerDriver
from steadyedge_bridge.hall.settings import HallSettings


def open_hall_sensor(settings: HallSettings, bus: Bus, clock: Clock) -> HallSensor:
    sensor: HallSensor
    if settings.chip != "controller":
        sensor = Ads1x15(settings, bus, clock)
    elif settings.buffer:
        sensor = BufferedControllerDriver(settings, settings.buffer, bus, clock)
    else:
        sensor = UnbufferedControllerDriver(settings, bus, clock)
    sensor.open()
    return sensor
