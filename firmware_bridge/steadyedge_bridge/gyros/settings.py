"""The `[gyro]` table of a rig file."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PrivateAttr

from steadyedge_bridge.settings import Settings

I2cAddress = Annotated[int, Field(ge=0x08, le=0x77)]
ChipName = Literal[
    "mpu6050",
    "mpu6500",
    "mpu9250",
    "icm20608",
    "icm20689",
    "icm20948",
    "icm42605",
    "icm42688",
    "iim42652",
    "lsm6dsox",
    "lsm6dso32",
    "ism330dhcx",
    "lsm9ds1",
]


class GyroSettings(Settings):
    """Selects and configures the IMU."""

    chip: Literal["auto", "none", "iio"] | ChipName = "auto"
    """The gyro's chip. "auto" selects a kernel IIO gyro if one exists, otherwise the first on the bus."""
    bus: NonNegativeInt | None = None
    """The N of /dev/i2c-N. Defaults to the bus on header pins 3 and 5."""
    address: I2cAddress | None = None
    """The I2C address. By default, all of the chip's addresses are probed.

    Setting both `address` and `chip` overrides the chip's ID.
    """
    bus_hz: Annotated[int, Field(ge=10_000, le=3_400_000)] | None = None
    """The I2C clock rate, for adapters that the device tree does not describe."""
    device: str | None = None
    """An IIO device's name or sysfs directory name, such as "iio:device1". Defaults to the first gyro."""
    rate_hz: Annotated[float, Field(ge=50, le=2000)] = 1000
    """The requested sample rate. The nearest supported rate is used, or a lower rate on a slow bus."""
    range_dps: Literal[250, 500, 1000, 2000] = 1000
    """The full-scale angular rate, in degrees per second."""
    _uses_native_axes: bool = PrivateAttr(default=False)

    @property
    def uses_native_axes(self) -> bool:
        """Whether a left-handed chip's z axis is left unconverted. A rig derives it from its extrinsics."""
        return self._uses_native_axes

    def with_native_axes(self, uses_native_axes: bool) -> "GyroSettings":
        settings = self.model_copy()
        settings._uses_native_axes = uses_native_axes
        return settings
