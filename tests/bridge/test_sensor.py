"""Conformance tests that every I2C sensor driver must pass against its chip model."""

import numpy as np
import pytest

from steadyedge_bridge.gyros.probe import CHIPS
from steadyedge_bridge.sensor import NS_PER_MS
from tests.support.sensor_testbed import (
    SensorTestbed,
    assert_accel_matches_truth,
    assert_rate_matches_truth,
    compute_timestamp_errors_us,
    compute_true_position,
)

GYRO_NAMES = [name for name in CHIPS if name not in ("icm20689", "icm42605", "iim42652")]
"""The gyros under test. Each omitted chip differs from one of them only in its IDs."""
HALL_SENSOR_NAMES = ["ads1015", "ads1115", "position", "two_registers", "short_buffer", "long_buffer"]


class SensorUnderTest:
    """An open sensor whose samples are all checked against the ground truth."""

    def __init__(self, chip_name):
        self.is_gyro = chip_name in CHIPS
        self.is_polled = not self.is_gyro and "buffer" not in chip_name
        self.testbed = (
            SensorTestbed(chip_name, oscillator_error=0.02)
            if self.is_gyro
            else SensorTestbed(None, chip_name)
        ).open_sensors()
        self.model = self.testbed.gyro_model or self.testbed.hall_model
        self.time_ns = np.empty(0, np.int64)
        self.read_samples(0.4)

    def read_samples(self, duration_s):
        gyro, ois = self.testbed.read_samples(duration_s)
        if gyro:
            assert_rate_matches_truth(gyro, tolerance_rad_s=0.05)
            assert_accel_matches_truth(gyro, tolerance_m_s2=0.15)
        if ois:
            np.testing.assert_allclose(ois.position, compute_true_position(ois.time_ns), atol=200)
        if samples := gyro or ois:
            self.time_ns = np.concatenate([self.time_ns, samples.time_ns])
        assert (np.diff(self.time_ns) > 0).all()
        return samples

    @property
    def health(self):
        return self.testbed.sensors.health()["gyro" if self.is_gyro else "hall"]

    def assert_recovers(self):
        self.read_samples(0.8)
        assert self.health.connected
        assert self.testbed.clock.now_ns() - self.time_ns[-1] < 40 * NS_PER_MS
        gap_periods = np.diff(self.time_ns) / np.median(np.diff(self.time_ns))
        expected_lost_count = (gap_periods[gap_periods > (5 if self.is_polled else 1.5)] - 1).sum()
        assert self.health.samples_lost == pytest.approx(expected_lost_count, rel=0.03, abs=1)
        assert self.health.samples == len(self.time_ns)


@pytest.fixture(params=[*GYRO_NAMES, *HALL_SENSOR_NAMES])
def sensor(request):
    return SensorUnderTest(request.param)


def test_driver_applies_scale_axes_byte_order_and_filter_delay(sensor):
    sensor.read_samples(2)
    samples = sensor.read_samples(0.5)
    signal_values = samples.rate_rad_s if sensor.is_gyro else samples.position
    assert np.hypot(signal_values[:, 0], signal_values[:, 1]).mean() == pytest.approx(
        4 if sensor.is_gyro else 8000, 5e-4
    )
    assert abs(compute_timestamp_errors_us(samples.time_ns, signal_values).mean()) < 100
    health = sensor.health
    assert (health.samples_lost, health.overflows, health.bus_errors, health.resets) == (0, 0, 0, 0)
    assert health.rate_hz == pytest.approx(len(samples.time_ns) / 0.5, rel=0.05)
    assert sensor.testbed.sensors.take_notices() == []


def test_driver_recovers_from_overflow_between_polls(sensor):
    sensor.testbed.clock.sleep_ns(500 * NS_PER_MS)
    sensor.assert_recovers()
    assert sensor.health.overflows == (0 if sensor.is_polled else 1)
    assert sensor.health.samples_lost > 90


@pytest.mark.parametrize("transaction_index", [0, 1])
def test_driver_recovers_from_overflow_within_poll(sensor, transaction_index):
    sensor.model.inject_stall(430 * NS_PER_MS, transaction_index)
    sensor.assert_recovers()
    assert sensor.health.samples_lost > 80


@pytest.mark.parametrize("transaction_index", [0, 1])
def test_driver_loses_no_samples_after_nack(sensor, transaction_index):
    sensor.model.inject_nack(1, transaction_index)
    sensor.assert_recovers()
    assert (sensor.health.bus_errors, sensor.health.samples_lost, sensor.health.resets) == (1, 0, 0)


@pytest.mark.parametrize("transaction_index", [0, 1])
@pytest.mark.parametrize("duration_ms", [1, 1000])
def test_driver_recovers_from_bus_timeout(sensor, transaction_index, duration_ms):
    sensor.model.inject_timeout(transaction_index, duration_ms * NS_PER_MS)
    sensor.read_samples(duration_ms / 1000)
    sensor.assert_recovers()
    assert sensor.health.bus_errors == 1


@pytest.mark.parametrize("transaction_index", [0, 1])
def test_driver_recovers_from_silent_reset(sensor, transaction_index):
    sensor.model.reset(transaction_index)
    sensor.assert_recovers()
    # An ADC is reconfigured for every conversion, so a reset just before a conversion has no effect.
    if sensor.health.resets or not sensor.is_polled:
        assert sensor.health.resets == 1
        assert sensor.testbed.diagnostic_codes[0] in ("sensor.reset", "sensor.no_samples")


def test_driver_reports_disconnection_and_recovery(sensor):
    sensor.model.vanish()
    sensor.read_samples(0.1)
    initial_transaction_count = sensor.testbed.bus.transaction_count
    assert sensor.read_samples(2) is None
    assert sensor.testbed.bus.transaction_count - initial_transaction_count < 15
    assert not sensor.health.connected
    assert sensor.health.samples_lost > 380

    sensor.model.reconnect()
    sensor.assert_recovers()
    assert sensor.health.resets == 1
    assert [(diagnostic.code, diagnostic.level) for diagnostic in sensor.testbed.sensors.diagnostics] == [
        ("sensor.disconnected", "warning"),
        ("sensor.recovered", "ok"),
    ]


@pytest.mark.parametrize("chip_name", CHIPS)
def test_driver_restores_scale_after_brown_out_during_initialization(chip_name):
    for transaction_index in range(2, 16):
        sensor = SensorUnderTest(chip_name)
        sensor.model.vanish()
        sensor.read_samples(0.05)
        sensor.model.reconnect()
        sensor.model.reset(transaction_index)
        sensor.read_samples(0.5)
        sensor.assert_recovers()
