import errno
import os
from typing import get_args

import numpy as np
import pytest

from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.gyros.probe import CHIPS, probe_bus
from steadyedge_bridge.gyros.settings import ChipName, GyroSettings
from steadyedge_bridge.sensor import NS_PER_MS
from steadyedge_host.sim.board.chips.registry import GYRO_MODELS
from tests.support.assertions import expect_error
from tests.support.sensor_testbed import (
    SensorTestbed,
    assert_accel_matches_truth,
    assert_rate_matches_truth,
)

parametrize_chips = pytest.mark.parametrize("chip_name", CHIPS)


def test_every_chip_has_settings_name_and_model():
    assert set(CHIPS) == set(get_args(ChipName)) == set(GYRO_MODELS)


@parametrize_chips
def test_probe_bus_identifies_chip_without_register_writes(chip_name):
    testbed = SensorTestbed(chip_name, address=CHIPS[chip_name].addresses[1])
    transactions = []
    original_transfer = testbed.bus.i2c_rdwr
    testbed.bus.i2c_rdwr = lambda *messages: (transactions.append(messages), original_transfer(*messages))
    testbed.gyro_model.inject_nack()

    (device,) = probe_bus(testbed.bus)

    assert (device.chip.ids, device.address) == (CHIPS[chip_name].ids, testbed.gyro_model.address)
    messages = [message for transaction in transactions for message in transaction]
    assert {message.addr for message in messages} == {0x68, 0x69, 0x6A, 0x6B}
    assert {bytes(message) for message in messages if not message.flags} <= {b"\x00", b"\x0f", b"\x75"}


@parametrize_chips
def test_gyro_supports_every_rate_and_range(chip_name):
    rates_hz = CHIPS[chip_name].rates_hz
    for index in range(max(len(rates_hz), 4)):
        rate_hz, range_dps = rates_hz[index % len(rates_hz)], (250, 500, 1000, 2000)[index % 4]
        testbed = SensorTestbed(
            chip_name, settings={"rate_hz": rate_hz, "range_dps": range_dps}
        ).open_sensors()
        testbed.read_samples(3 if rate_hz >= 200 else 8)  # The clock fit's error is a fraction of a period.
        gyro, _ = testbed.read_samples(0.3)
        assert np.diff(gyro.time_ns).mean() == pytest.approx(1e9 / rate_hz, rel=1e-3)
        assert_rate_matches_truth(gyro, tolerance_rad_s=0.015)
        assert 32768 / testbed.gyro_model.sampling.counts_per_dps > 0.99 * range_dps


@parametrize_chips
def test_gyro_on_slow_bus_limits_rate_and_retains_accelerometer(chip_name):
    testbed = SensorTestbed(chip_name, speed_hz=100_000, oscillator_error=0.04).open_sensors()
    gyro, _ = testbed.read_samples(2)
    health = testbed.sensors.health()["gyro"]
    assert health.samples_lost == 0
    assert 200 <= health.rate_hz < 600
    assert 0.3 < health.bus_load < 0.8
    assert_accel_matches_truth(gyro, tolerance_m_s2=0.15)
    assert testbed.diagnostic_codes[0] == "gyro.rate_limited"
    assert "i2c_arm_baudrate=400000" in testbed.sensors.take_notices()[0]


@pytest.mark.parametrize("chip_name", ["mpu9250", "icm42688", "lsm9ds1"])
def test_gyro_on_bus_slower_than_declared_reduces_rate(chip_name):
    testbed = SensorTestbed(chip_name)
    testbed.bus.actual_speed_hz = 80_000
    testbed.open_sensors().read_samples(15)
    lost_sample_count = testbed.sensors.health()["gyro"].samples_lost
    gyro, _ = testbed.read_samples(2)
    assert testbed.sensors.health()["gyro"].samples_lost == lost_sample_count
    assert_rate_matches_truth(gyro, tolerance_rad_s=0.05)
    assert "gyro.bus_saturated" in testbed.diagnostic_codes


@pytest.mark.parametrize("chip_name", ["mpu9250", "lsm9ds1"])
def test_gyro_stalled_for_about_fifo_duration_returns_no_corrupt_sample(chip_name):
    testbed = SensorTestbed(chip_name, oscillator_error=0.01).open_sensors()
    testbed.read_samples(2.5)
    for stall_us in range(20_000, 38_000, 400):
        testbed.gyro_model.inject_stall(stall_us * 1000, after=1)
        gyro, _ = testbed.read_samples(0.15)
        assert_rate_matches_truth(gyro, tolerance_rad_s=0.06)
    assert 0 < testbed.sensors.health()["gyro"].overflows < 45


def test_mpu6050_with_nearly_full_fifo_returns_no_corrupt_sample():
    testbed = SensorTestbed("mpu6050").open_sensors()
    testbed.read_samples(2.5)
    testbed.clock.sleep_ns(50 * NS_PER_MS)
    assert_rate_matches_truth(testbed.read_samples(0.2)[0], tolerance_rad_s=0.06)


@pytest.mark.parametrize("chip_name", ["mpu6050", "icm20948"])
@pytest.mark.parametrize("lost_byte_count", [1, 6])
def test_headerless_fifo_that_loses_bytes_is_realigned(chip_name, lost_byte_count):
    testbed = SensorTestbed(chip_name).open_sensors()
    testbed.read_samples(2.5)
    testbed.clock.sleep_ns(2 * NS_PER_MS)
    testbed.sensors.gyro.registers.read(CHIPS[chip_name].data_register, lost_byte_count)
    gyro, _ = testbed.read_samples(0.3)
    assert len(gyro.time_ns) > 250
    assert_rate_matches_truth(gyro, tolerance_rad_s=0.06)


def test_icm42688_configures_i2c_interface_after_each_reset():
    testbed = SensorTestbed("icm42688").open_sensors()
    model = testbed.gyro_model
    for _ in range(2):
        assert testbed.read_samples(0.5)[0] is not None
        registers = (model.DRIVE_CONFIG, model.INTF_CONFIG0, model.INTF_CONFIG4, model.INTF_CONFIG6)
        assert [model.registers[register] for register in registers] == [0x09, 0x32, 0x83, 0x50]
        model.reset()


@pytest.mark.parametrize("uses_native_axes", [False, True])
def test_lsm9ds1_axes_are_right_handed_unless_native_axes_are_selected(uses_native_axes):
    testbed = SensorTestbed("lsm9ds1")
    testbed.gyro_settings = GyroSettings().with_native_axes(uses_native_axes)
    gyro, _ = testbed.open_sensors().read_samples(0.2)
    z_sign = -1 if uses_native_axes else 1
    assert gyro.rate_rad_s[:, 2].mean() == pytest.approx(-1.5 * z_sign, abs=0.01)
    assert gyro.accel_m_s2[:, 2].mean() == pytest.approx(9.8 * z_sign, abs=0.1)


def test_lsm9ds1_whose_burst_reads_swap_sensors_falls_back_to_slot_reads():
    testbed = SensorTestbed("lsm9ds1")
    original_read = testbed.gyro_model.read

    def read_with_swapped_sensors(length, time_ns):
        data = original_read(length, time_ns)
        return data[6:] + data[:6] if length > 12 else data

    testbed.gyro_model.read = read_with_swapped_sensors
    assert_accel_matches_truth(testbed.open_sensors().read_samples(0.5)[0], tolerance_m_s2=0.15)
    assert testbed.diagnostic_codes == ["gyro.burst_read_unsupported"]


def corrupt_burst_reads(model, slot_bytes):
    """Make burst reads of `model` return `slot_bytes` per slot, or repeat one slot if `slot_bytes` is 0."""
    original_read = model.read

    def read_with_wrong_stride(length, time_ns):
        if length <= 12:
            return original_read(length, time_ns)
        if not slot_bytes:
            return original_read(length, time_ns)[-12:] * (length // 12)
        slots = [original_read(12, time_ns).ljust(slot_bytes, b"\0") for _ in range(length // slot_bytes)]
        return b"".join(slot[:slot_bytes] for slot in slots).ljust(length, b"\0")

    model.read = read_with_wrong_stride


@pytest.mark.parametrize("speed_hz", [100_000, 400_000])
@pytest.mark.parametrize(
    "slot_bytes",
    [6, 14, 22, 1000, 0],
    ids=["gyro_only", "with_temperature", "with_control_registers", "no_advance", "repeated_slot"],
)
def test_lsm9ds1_with_corrupt_burst_reads_falls_back_to_slot_reads(slot_bytes, speed_hz):
    testbed = SensorTestbed("lsm9ds1", speed_hz=speed_hz, oscillator_error=0.04)
    corrupt_burst_reads(testbed.gyro_model, slot_bytes)
    testbed.open_sensors().read_samples(2)
    gyro, _ = testbed.read_samples(0.5)
    assert_rate_matches_truth(gyro, tolerance_rad_s=0.02)
    assert_accel_matches_truth(gyro, tolerance_m_s2=0.15)
    health = testbed.sensors.health()["gyro"]
    assert (health.samples_lost, health.rate_hz) == (0, pytest.approx(238 * 1.04, rel=0.01))
    diagnostic = testbed.sensors.diagnostics[-1]
    assert (diagnostic.code, diagnostic.values["rate_hz"]) == ("gyro.burst_read_unsupported", 238)


@pytest.mark.parametrize("fault_method", ["inject_nack", "reset"])
def test_lsm9ds1_fault_between_slot_reads_does_not_misalign_samples(fault_method):
    testbed = SensorTestbed("lsm9ds1")
    corrupt_burst_reads(testbed.gyro_model, 22)
    testbed.open_sensors().read_samples(2)
    for transaction_index in range(7):
        getattr(testbed.gyro_model, fault_method)(after=transaction_index)
        gyro, _ = testbed.read_samples(0.8)
        assert_rate_matches_truth(gyro, tolerance_rad_s=0.15)
        assert_accel_matches_truth(gyro, tolerance_m_s2=0.15)
        assert testbed.clock.now_ns() - gyro.time_ns[-1] < 40 * NS_PER_MS


@pytest.mark.parametrize("fault_method", ["inject_nack", "reset"])
def test_lsm9ds1_fault_during_open_does_not_disable_burst_reads(fault_method):
    for transaction_index in range(20):
        testbed = SensorTestbed("lsm9ds1")
        getattr(testbed.gyro_model, fault_method)(after=transaction_index)
        assert testbed.open_sensors().sensors.gyro.rate_hz == 952


def test_gyro_overflow_before_first_poll_is_not_counted():
    testbed = SensorTestbed("lsm9ds1").open_sensors()
    testbed.clock.sleep_ns(3000 * NS_PER_MS)
    testbed.read_samples(0.2)
    health = testbed.sensors.health()["gyro"]
    assert health.samples > 150
    assert (health.samples_lost, health.overflows) == (0, 0)


def test_open_gyro_in_other_register_bank_requires_chip_and_address():
    testbed = SensorTestbed("icm20948")
    testbed.gyro_model.registers[0x7F] = 0x30
    with expect_error(DeviceError, "gyro.chip_mismatch", "0x68", "`address`"):
        testbed.open_sensors()
    testbed.gyro_settings = GyroSettings(chip="icm20948", address=0x68)
    assert testbed.open_sensors().read_samples(0.1)[0] is not None


def test_open_gyro_with_different_chip_raises_chip_mismatch():
    with expect_error(DeviceError, "gyro.chip_mismatch", "i2c-1", "lsm9ds1", "0x6a, 0x6b", "lsm6dsox"):
        SensorTestbed("lsm6dsox", settings={"chip": "lsm9ds1"}).open_sensors()


def test_open_gyro_without_device_raises_not_found():
    testbed = SensorTestbed("mpu6050")
    testbed.gyro_model.vanish()
    with expect_error(DeviceError, "gyro.not_found", "0x68, 0x69, 0x6a, 0x6b"):
        testbed.open_sensors()


def test_open_gyro_with_repeated_timeouts_raises_stuck_bus():
    testbed = SensorTestbed("mpu6050")
    for _ in range(4):
        testbed.gyro_model.inject_timeout()
    with expect_error(DeviceError, "i2c.stuck"):
        testbed.open_sensors()


def test_open_gyro_with_nacks_after_probe_raises_io_error():
    testbed = SensorTestbed("mpu6050")
    testbed.gyro_model.inject_nack(1000, after=4)
    with expect_error(DeviceError, "sensor.io_error", "mpu6050", "0x68", os.strerror(errno.EREMOTEIO)):
        testbed.open_sensors()


@parametrize_chips
def test_gyro_close_stops_fifo_and_allows_reopening(chip_name):
    testbed = SensorTestbed(chip_name).open_sensors()
    testbed.sensors.close()
    assert not (testbed.gyro_model.sampling and testbed.gyro_model.sampling.packet_bytes)
    assert testbed.open_sensors().read_samples(0.1)[0] is not None
