"""Runs the production sensor drivers against chip models on a simulated I2C bus.

The X and Y signals trace a circle, so the phase of each sample encodes its true time.
"""

import numpy as np

from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_bridge.service import open_sensors
from steadyedge_host.sim.board.chips.ads1x15 import Ads1015, Ads1115
from steadyedge_host.sim.board.chips.ois import OIS_SETTINGS, OisController
from steadyedge_host.sim.board.chips.registry import GYRO_MODELS
from steadyedge_host.sim.board.clock import VirtualClock
from steadyedge_host.sim.board.i2c import SimulatedBus

_SIGNAL_FREQUENCY_HZ = 2


def _compute_phase_rad(time_ns):
    return 2 * np.pi * _SIGNAL_FREQUENCY_HZ * (time_ns % 1_000_000_000) / 1e9


def compute_true_rate_rad_s(time_ns):
    phase_rad = _compute_phase_rad(time_ns)
    return np.column_stack([4 * np.cos(phase_rad), 4 * np.sin(phase_rad), time_ns * 0 - 1.5])


def compute_true_accel_m_s2(time_ns):
    return np.tile([3.0, -40.0, 9.8], (len(time_ns), 1))


def compute_true_position(time_ns):
    phase_rad = _compute_phase_rad(time_ns)
    return 8000 * np.column_stack([np.cos(phase_rad), np.sin(phase_rad)])


def _compute_hall_voltage(time_ns):
    return 1.65 + compute_true_position(time_ns) / 8000


def compute_timestamp_errors_us(time_ns, values):
    error_cycles = (_compute_phase_rad(time_ns) - np.arctan2(values[:, 1], values[:, 0])) / (2 * np.pi)
    return (error_cycles - np.rint(error_cycles)) / _SIGNAL_FREQUENCY_HZ * 1e6


def assert_rate_matches_truth(samples, tolerance_rad_s):
    np.testing.assert_allclose(
        samples.rate_rad_s, compute_true_rate_rad_s(samples.time_ns), atol=tolerance_rad_s
    )


def assert_accel_matches_truth(samples, tolerance_m_s2):
    np.testing.assert_allclose(
        samples.accel_m_s2, compute_true_accel_m_s2(samples.time_ns), atol=tolerance_m_s2
    )


class JitterClock(VirtualClock):
    """Extends every sleep, including that of a bus transfer, by a random delay of up to `jitter_ns`."""

    def __init__(self, seed):
        super().__init__()
        self.jitter_ns = 0
        self._rng = np.random.default_rng(seed)

    def sleep_ns(self, duration_ns):
        super().sleep_ns(max(duration_ns, 0) + int(self._rng.uniform(0, self.jitter_ns)))


class SensorTestbed:
    """A gyro model, a Hall sensor model or both, on one bus."""

    def __init__(
        self,
        gyro_name,
        hall_name=None,
        *,
        speed_hz=400_000,
        seed=0,
        clock=None,
        settings=None,
        **model_options,
    ):
        self.clock = clock or JitterClock(seed)
        self.gyro_model = self.hall_model = self.hall_settings = None
        if gyro_name == "lsm6dso32":  # Detecting it requires 1 g, which the test signal exceeds.
            settings = {"chip": gyro_name} | (settings or {})
        self.gyro_settings = GyroSettings(**(settings or {})) if gyro_name else GyroSettings(chip="none")
        if gyro_name:
            self.gyro_model = GYRO_MODELS[gyro_name](
                self.clock, compute_true_rate_rad_s, compute_true_accel_m_s2, noise_rad_s=0, **model_options
            )
        if hall_name in OIS_SETTINGS:
            self.hall_model = OisController(self.clock, compute_true_position, oscillator_error=0.03)
            self.hall_settings = OIS_SETTINGS[hall_name]
        elif hall_name:
            adc_type = {"ads1015": Ads1015, "ads1115": Ads1115}[hall_name]
            self.hall_model = adc_type(self.clock, _compute_hall_voltage, oscillator_error=-0.08)
            self.hall_settings = HallSettings(chip=hall_name, centre=(13_200, 13_200))
        self.bus = SimulatedBus(self.clock, filter(None, [self.gyro_model, self.hall_model]), speed_hz)

    def open_sensors(self):
        self.sensors = open_sensors(
            self.gyro_settings, self.hall_settings, self.clock, lambda _: self.bus, None
        )
        return self

    def read_samples(self, duration_s):
        """Poll for `duration_s`, and return the gyro and OIS samples."""
        self.sensors.run_until(self.clock.now_ns() + round(duration_s * 1e9))
        return self.sensors.take()

    @property
    def diagnostic_codes(self):
        return [diagnostic.code for diagnostic in self.sensors.diagnostics]
