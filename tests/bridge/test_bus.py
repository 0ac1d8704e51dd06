import errno

import pytest
from smbus2 import SMBus, i2c_msg

from steadyedge_bridge.bus import (
    LinuxBus,
    RegisterAccessor,
    count_read_clocks,
    get_header_bus_number,
    read_bus_speed_hz,
)
from steadyedge_bridge.errors import DeviceError
from tests.support.assertions import expect_error
from tests.support.sensor_testbed import (
    SensorTestbed,
)


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def test_header_bus_number_and_speed_come_from_device_tree(tmp_path):
    assert (get_header_bus_number(tmp_path), read_bus_speed_hz(7, tmp_path)) == (1, 100_000)
    write_file(tmp_path / "proc/device-tree/compatible", b"nvidia,p3767-0005\0nvidia,tegra234\0")
    write_file(tmp_path / "sys/bus/i2c/devices/i2c-7/of_node/clock-frequency", bytes.fromhex("00061a80"))
    assert (get_header_bus_number(tmp_path), read_bus_speed_hz(7, tmp_path)) == (7, 400_000)


@pytest.mark.parametrize(
    ("soc_name", "expected_number"), [(b"nvidia,tegra194", 8), (b"nvidia,tegra264", 7), (b"brcm,bcm2712", 1)]
)
def test_header_bus_number_depends_on_soc(tmp_path, soc_name, expected_number):
    write_file(tmp_path / "proc/device-tree/compatible", b"vendor,board\0" + soc_name + b"\0")
    assert get_header_bus_number(tmp_path) == expected_number


def test_linux_bus_with_missing_device_raises_with_setup_command(tmp_path):
    with expect_error(DeviceError, "i2c.not_found", "i2c-1", "raspi-config"):
        LinuxBus(root=tmp_path)


def test_linux_bus_rejects_second_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(SMBus, "_get_funcs", lambda _: 1)  # A regular file has no I2C_FUNCS ioctl.
    write_file(tmp_path / "dev/i2c-1", b"")
    with LinuxBus(1, tmp_path), expect_error(DeviceError, "i2c.locked"):
        LinuxBus(1, tmp_path)
    LinuxBus(1, tmp_path).close()


def test_simulated_bus_models_transfer_time_and_pi_4_limits():
    testbed = SensorTestbed("mpu6050", speed_hz=100_000)
    start_ns = testbed.clock.now_ns()
    assert RegisterAccessor(testbed.bus, 0x68).read(0x75) == b"\x68"
    assert testbed.clock.now_ns() - start_ns == count_read_clocks(1) * 10_000 == 390_000
    for messages, expected_errno in [
        ((i2c_msg.read(0x68, 1), i2c_msg.write(0x68, [0])), errno.EOPNOTSUPP),
        ((i2c_msg.read(0x68, 8193),), errno.EINVAL),
        ((i2c_msg.read(0x50, 1),), errno.EREMOTEIO),
    ]:
        with pytest.raises(
            OSError, check=lambda error, expected_errno=expected_errno: error.errno == expected_errno
        ):
            testbed.bus.i2c_rdwr(*messages)


def test_mpu_model_overflow_misaligns_fifo():
    testbed = SensorTestbed("mpu9250")
    registers = RegisterAccessor(testbed.bus, 0x68)
    for register, value in [(0x1A, 1), (0x1C, 0x10), (0x6A, 0x40), (0x23, 0x78)]:
        registers.write(register, value)
    testbed.clock.sleep_ns(200_000_000)
    assert registers.read(0x72, 2) == b"\x02\x00"
    # 512 % 12 == 8, so the oldest remaining word is the accelerometer's Z, which reads about 1 g.
    assert int.from_bytes(registers.read(0x74, 2), "big") == pytest.approx(4096, abs=50)
