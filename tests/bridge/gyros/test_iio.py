import numpy as np
import pytest

from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.service import open_sensors
from steadyedge_host.sim.board.chips.iio import IioDevice
from steadyedge_host.sim.board.clock import VirtualClock
from tests.support.assertions import expect_error
from tests.support.sensor_testbed import (
    assert_accel_matches_truth,
    assert_rate_matches_truth,
    compute_timestamp_errors_us,
    compute_true_accel_m_s2,
    compute_true_rate_rad_s,
)


class FakeIioKernel(VirtualClock):
    """A virtual clock whose IIO device models generate scans during each sleep."""

    def __init__(self, root):
        super().__init__()
        self.root, self.devices, self.is_dropping_scans = root, [], False

    def add_device(self, signals, **options):
        self.devices.append(IioDevice(self.root, self, signals, **options))

    def sleep_ns(self, duration_ns):
        super().sleep_ns(duration_ns)
        for device in self.devices:
            device.generate_scans(self.is_dropping_scans)

    def open_gyro(self, **settings):
        self.sensors = open_sensors(GyroSettings(**settings), None, self, root=self.root)

    def read_samples(self, duration_s):
        self.sensors.run_until(self.now_ns() + round(duration_s * 1e9))
        return self.sensors.take()[0]


@pytest.fixture
def kernel(tmp_path):
    kernel = FakeIioKernel(tmp_path)
    yield kernel
    for device in kernel.devices:
        device.remove()


@pytest.mark.parametrize(
    "layout",
    [{}, {"big_endian": False}, {"bits": 20, "stored_bits": 32, "shift": 4}, {"bits": 15, "shift": 1}],
)
def test_iio_gyro_applies_scale_axes_and_byte_order(kernel, layout):
    kernel.add_device(
        {"accel": compute_true_accel_m_s2, "anglvel": compute_true_rate_rad_s},
        oscillator_error=0.04,
        **layout,
    )
    kernel.open_gyro()
    gyro = kernel.read_samples(0.5)
    assert_rate_matches_truth(gyro, tolerance_rad_s=1e-3)
    assert_accel_matches_truth(gyro, tolerance_m_s2=5e-3)
    health = kernel.sensors.health()["gyro"]
    assert (round(health.rate_hz), health.samples_lost) == (520, 0)
    kernel.sensors.close()
    assert (kernel.devices[0].sysfs_directory / "buffer/enable").read_text() == "0\n"


@pytest.mark.parametrize(("accel_chip", "is_used"), [("1-006a", True), ("1-0019", False)])
def test_iio_gyro_uses_only_accelerometer_of_same_chip(kernel, accel_chip, is_used):
    kernel.add_device({"anglvel": compute_true_rate_rad_s}, name="lsm6dsox_gyro", chip="1-006a")
    kernel.add_device({"accel": compute_true_accel_m_s2}, name="lsm6dsox_accel", chip=accel_chip, number=1)
    kernel.open_gyro(device="lsm6dsox_gyro")
    gyro = kernel.read_samples(0.2)
    if is_used:
        assert_accel_matches_truth(gyro, tolerance_m_s2=5e-3)
    else:
        assert gyro.accel_m_s2 is None


def test_iio_gyro_counts_samples_dropped_by_kernel(kernel):
    kernel.add_device({"anglvel": compute_true_rate_rad_s})
    kernel.open_gyro()
    kernel.read_samples(0.1)
    for is_dropping_scans in (True, False, True, False):
        kernel.is_dropping_scans = is_dropping_scans
        kernel.sleep_ns(30_000_000)
    kernel.read_samples(0.1)
    assert kernel.sensors.health()["gyro"].samples_lost == 30


def test_iio_gyro_reconnects_under_different_device_number(kernel):
    kernel.add_device({"anglvel": compute_true_rate_rad_s})
    kernel.open_gyro()
    kernel.read_samples(0.1)
    kernel.devices.pop().remove()
    kernel.read_samples(1)
    assert not kernel.sensors.health()["gyro"].connected
    kernel.add_device({"anglvel": compute_true_rate_rad_s}, number=3)
    gyro = kernel.read_samples(0.5)
    assert_rate_matches_truth(gyro, tolerance_rad_s=1e-3)
    health = kernel.sensors.health()["gyro"]
    assert (health.connected, health.resets) == (True, 1)
    assert 500 < health.samples_lost < 625


def test_open_iio_gyro_without_device_or_trigger_raises(kernel):
    with expect_error(DeviceError, "iio.not_found"):
        kernel.open_gyro(chip="iio")
    kernel.add_device({"anglvel": compute_true_rate_rad_s})
    with expect_error(DeviceError, "iio.unknown_device", "bmi160", "iio:device0", "mpu6050"):
        kernel.open_gyro(device="bmi160")
    (kernel.root / "sys/bus/iio/devices/trigger0/name").write_text("another\n")
    with expect_error(DeviceError, "sensor.no_samples"):
        kernel.open_gyro()


def test_open_iio_gyro_with_unconnected_interrupt_pin_names_overlay(kernel):
    kernel.add_device({"anglvel": compute_true_rate_rad_s}, is_interrupt_connected=False)
    with expect_error(DeviceError, "sensor.no_samples", "dtoverlay=mpu6050", "config.txt"):
        kernel.open_gyro()


@pytest.mark.parametrize("oscillator_error", [-0.015, 0.00075, 0.015])
def test_iio_timestamps_from_chip_oscillator_are_fitted_to_monotonic_clock(kernel, oscillator_error):
    kernel.add_device(
        {"anglvel": compute_true_rate_rad_s}, name="lsm6dsox_gyro", oscillator_error=oscillator_error
    )
    kernel.open_gyro()
    for _ in range(2):
        kernel.read_samples(2)
        gyro = kernel.read_samples(1)
        assert np.abs(compute_timestamp_errors_us(gyro.time_ns, gyro.rate_rad_s)).max() < 300
        kernel.devices[0].resynchronize_clock()
    health = kernel.sensors.health()["gyro"]
    assert health.samples_lost < 20
    assert health.resets == 0


def test_iio_gyro_without_rate_attribute_measures_rate_of_trigger(kernel):
    kernel.add_device({"anglvel": compute_true_rate_rad_s}, trigger_rate_hz=200)
    kernel.open_gyro()
    assert_rate_matches_truth(kernel.read_samples(0.5), tolerance_rad_s=1e-3)
    assert kernel.sensors.gyro.rate_hz == pytest.approx(200)
    assert kernel.sensors.health()["gyro"].samples_lost == 0


def test_iio_lsm9ds1_axes_are_right_handed(kernel):
    kernel.add_device({"anglvel": compute_true_rate_rad_s}, name="lsm9ds1-imu_gyro")
    kernel.add_device({"accel": compute_true_accel_m_s2}, name="lsm9ds1-imu_accel", number=1)
    kernel.open_gyro()
    gyro = kernel.read_samples(0.2)
    assert_rate_matches_truth(gyro, tolerance_rad_s=1e-3)
    assert_accel_matches_truth(gyro, tolerance_m_s2=5e-3)
