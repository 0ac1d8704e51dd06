import numpy as np
import pytest
from pydantic import ValidationError

from steadyedge.rig.schema import Rig
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_host.sim.board.chips.ads1x15 import Ads1015
from steadyedge_host.sim.board.chips.ois import OIS_SETTINGS, OisController
from tests.support.assertions import expect_error
from tests.support.sensor_testbed import (
    SensorTestbed,
    compute_true_position,
)


@pytest.mark.parametrize("speed_hz", [100_000, 400_000])
@pytest.mark.parametrize("hall", ["ads1015", "ads1115", "position", "short_buffer"])
@pytest.mark.parametrize("gyro", ["lsm9ds1", "icm42688"])
def test_hall_sensor_and_gyro_share_bus_without_loss(gyro, hall, speed_hz):
    testbed = SensorTestbed(gyro, hall, speed_hz=speed_hz, oscillator_error=0.04).open_sensors()
    testbed.read_samples(1)
    _, ois = testbed.read_samples(1)
    health = testbed.sensors.health()
    assert health["gyro"].samples_lost == health["hall"].samples_lost == 0
    assert health["gyro"].rate_hz > (950 if speed_hz == 400_000 else 115)
    assert health["hall"].rate_hz > (140 if speed_hz == 400_000 else 80)
    assert health["gyro"].bus_load + health["hall"].bus_load < 0.8
    np.testing.assert_allclose(ois.position, compute_true_position(ois.time_ns), atol=60)


def test_adc_estimates_centre_and_applies_inputs_range_and_delay():
    testbed = SensorTestbed(None, "ads1015")
    step_time_ns = testbed.clock.now_ns() + 1_000_000_000
    testbed.bus.chips[0x48] = Ads1015(
        testbed.clock,
        lambda time_ns: (
            np.array([[0, 1.0, 0, 1.5]]) + (time_ns[0] > step_time_ns) * np.array([0, 0.1, 0, -0.2])
        ),
    )
    testbed.hall_settings = HallSettings(chip="ads1015", inputs=(3, 1), range_v=2, delay_s=0.05)
    _, ois = testbed.open_sensors().read_samples(1.5)
    np.testing.assert_allclose(ois.position[[0, -1]], [[0, 0], [-3200, 1600]], atol=16)
    step_index = np.argmax(ois.position[:, 1] > 800)
    assert ois.time_ns[step_index] == pytest.approx(step_time_ns - 50e6, abs=6e6)


def test_controller_decodes_unsigned_little_endian_words():
    testbed = SensorTestbed(None, "position")
    testbed.bus.chips[0x72] = OisController(testbed.clock, lambda _: np.array([[0x01F0, 0x0203]]))
    testbed.hall_settings = HallSettings(
        **dict(testbed.hall_settings) | {"byte_order": "little", "signed": False}
    )
    assert testbed.open_sensors().read_samples(0.1)[1].position[0].tolist() == [0xF001, 0x0302]


@pytest.mark.parametrize(
    ("hall", "overrides", "code", "expected_value"),
    [
        ("ads1115", {"chip": "ads1015"}, "sensor.io_error", 'chip = "ads1115"'),
        ("ads1115", {"address": 0x49}, "sensor.io_error", "0x49"),
        ("position", {"setup": ()}, "sensor.io_error", "`check`"),
        ("short_buffer", {"setup": ()}, "sensor.no_samples", "controller"),
    ],
)
def test_open_hall_sensor_with_mismatched_settings_raises(hall, overrides, code, expected_value):
    testbed = SensorTestbed(None, hall)
    testbed.hall_settings = HallSettings(**dict(testbed.hall_settings) | overrides)
    with expect_error(DeviceError, code, expected_value):
        testbed.open_sensors()


@pytest.mark.parametrize(
    "table",
    [
        {"chip": "controller", "x_register": 1},
        {"chip": "controller", "address": 0x24},
        {"chip": "controller", "address": 0x24, "x_register": 0x100, "register_bytes": 1},
        {"chip": "controller", "address": 0x24, "buffer": {"length": 20}},
        {"x_register": 0},
        {"inputs": (1, 1)},
        {"range_v": 12},
    ],
)
def test_hall_settings_reject_invalid_table(table):
    with pytest.raises(ValidationError):
        HallSettings(**table)


@pytest.mark.parametrize("hall", [HallSettings(), *OIS_SETTINGS.values()])
def test_hall_settings_round_trip_through_toml(hall):
    assert Rig.from_toml(Rig(hall=hall).to_toml(), "rig").hall == hall
