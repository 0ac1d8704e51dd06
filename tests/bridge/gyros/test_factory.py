import numpy as np
import pytest

from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.gyros.factory import open_gyro
from steadyedge_bridge.gyros.probe import probe_bus
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_host.sim.board.chips.registry import GYRO_MODELS
from steadyedge_host.sim.board.clock import VirtualClock
from steadyedge_host.sim.board.i2c import ChipModel, SimulatedBus
from tests.support.assertions import expect_error
from tests.support.sensor_testbed import (
    SensorTestbed,
    assert_accel_matches_truth,
    assert_rate_matches_truth,
    compute_true_rate_rad_s,
)


def create_testbed(model_name, reset_values, **settings):
    testbed = SensorTestbed(model_name, settings=settings)
    testbed.gyro_model.reset_values = testbed.gyro_model.reset_values | reset_values
    testbed.gyro_model.reset()
    return testbed


def assert_samples_match_truth(testbed):
    testbed.read_samples(2)
    gyro, _ = testbed.read_samples(0.2)
    assert_rate_matches_truth(gyro, tolerance_rad_s=0.02)
    assert_accel_matches_truth(gyro, tolerance_m_s2=0.15)


@pytest.mark.parametrize("chip_id", [0x72, 0x74, 0x75, 0x78, 0x98])
def test_open_gyro_accepts_mpu_clone_with_diagnostic(chip_id):
    testbed = create_testbed("mpu6500", {0x75: chip_id}).open_sensors()
    assert_samples_match_truth(testbed)
    assert testbed.diagnostic_codes == ["gyro.possible_clone"]


@pytest.mark.parametrize("trim", [0x33, 0xEA], ids=["ordinary trim", "trim equal to the ICM-20948's ID"])
def test_open_gyro_with_unknown_id_requires_chip_and_address(trim):
    reset_values = {0x00: trim, 0x75: 0x7C}
    with expect_error(DeviceError, "gyro.chip_mismatch", "0x7c", "`address`"):
        create_testbed("mpu6500", reset_values).open_sensors()

    testbed = create_testbed("mpu6500", reset_values, chip="mpu6500", address=0x68).open_sensors()
    testbed.gyro_model.reset()
    assert_samples_match_truth(testbed)
    assert testbed.diagnostic_codes[0] == "gyro.id_overridden"


@pytest.mark.parametrize(
    ("model_name", "chip_name", "address"),
    [("icm42688", "mpu6050", 0x68), ("mpu6050", "icm42688", 0x68), ("lsm6dsox", "lsm9ds1", 0x6A)],
)
def test_open_gyro_with_override_for_incompatible_chip_names_detected_chip(model_name, chip_name, address):
    with expect_error(DeviceError, "gyro.chip_mismatch", model_name, chip_name):
        SensorTestbed(model_name, settings={"chip": chip_name, "address": address}).open_sensors()


def test_open_gyro_rejects_override_for_chip_with_temperature_in_fifo():
    testbed = create_testbed("mpu6500", {0x75: 0x12}, chip="mpu6500", address=0x68)
    model = testbed.gyro_model
    model.get_word_mask = lambda: [bool(model.registers[model.FIFO_EN])] * 7
    with expect_error(DeviceError, "gyro.chip_mismatch", "ICM-20602"):
        testbed.open_sensors()


@pytest.mark.parametrize(
    ("model_name", "reset_values", "expected_name"),
    [
        ("mpu6500", {0x75: 0x12}, "ICM-20602"),
        ("mpu6050", {0x75: 0x00, 0x00: 0xD1}, "BMI160"),
        ("lsm6dsox", {0x0F: 0x6A}, "LSM6DSL"),
        ("lsm6dsox", {0x0F: 0x00, 0x00: 0x05}, "QMI8658"),
    ],
)
def test_open_gyro_names_unsupported_chip(model_name, reset_values, expected_name):
    with expect_error(DeviceError, "gyro.chip_mismatch", expected_name):
        create_testbed(model_name, reset_values).open_sensors()


@pytest.mark.parametrize("chip_name", ["lsm6dsox", "lsm6dso32"])
def test_open_gyro_distinguishes_lsm6dso32_by_gravity(chip_name):
    clock = VirtualClock()
    bus = SimulatedBus(clock, [GYRO_MODELS[chip_name](clock, compute_true_rate_rad_s)])
    gyro = open_gyro(GyroSettings(), bus, clock)
    assert gyro.chip.name == chip_name
    assert np.linalg.norm(gyro.open()[-1].accel_m_s2, axis=1).mean() == pytest.approx(9.81, abs=0.1)


class Mcp3424(ChipModel):
    """A model of an ADC without registers. A write sets `config`, which a read repeats after the result."""

    def power_on(self, time_ns):
        self.config = 0x10

    def write(self, data, time_ns):
        self.config = data[0] & 0x7F

    def read(self, length, time_ns):
        return bytes([0x01, 0x23, *[self.config | 0x80] * length])[:length]


@pytest.mark.parametrize("address", [0x68, 0x6A])
def test_probe_bus_restores_configuration_of_adc(address):
    clock = VirtualClock()
    adc = Mcp3424(clock, address)
    adc.config = 0x39
    (device,) = probe_bus(SimulatedBus(clock, [adc]))
    assert (device.chip, adc.config) == (None, 0x39)
