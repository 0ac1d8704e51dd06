"""The `[hall]` table of a rig file."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from steadyedge_bridge.gyros.settings import I2cAddress
from steadyedge_bridge.settings import Settings

RegisterAddress = Annotated[int, Field(ge=0, le=0xFFFF)]
Byte = Annotated[int, Field(ge=0, le=0xFF)]
AdcInput = Literal[0, 1, 2, 3]


class RegisterBytes(Settings):
    """The contents of one register, in transmission order."""

    at: RegisterAddress = 0
    data: tuple[Byte, ...] = ()
    wait_s: Annotated[float, Field(ge=0, le=1)] = 0
    """The delay after writing `data`."""


class HallBuffer(Settings):
    """The layout of a controller's sample buffer, which a read clears. Offsets are in bytes."""

    at: RegisterAddress = 0
    length: Annotated[int, Field(ge=1, le=8192)] = 52
    count_offset: NonNegativeInt = 0
    """The offset of the byte that holds the number of valid samples."""
    count_mask: Annotated[int, Field(ge=1, le=0xFF)] = 0xFF
    capacity: Annotated[int, Field(ge=2, le=255)] = 12
    x_offset: NonNegativeInt = 1
    """The offset of the first sample's X word."""
    y_offset: NonNegativeInt = 3
    stride: PositiveInt = 4
    newest_first: bool = False
    rate_hz: Annotated[float, Field(ge=20, le=4000)] = 500
    """The controller's sample rate, accurate to 8%."""

    @model_validator(mode="after")
    def _validate_length(self) -> "HallBuffer":
        end_offset = max(self.x_offset, self.y_offset) + (self.capacity - 1) * self.stride + 2
        if (min_length := max(end_offset, self.count_offset + 1)) > self.length:
            raise ValueError(
                f"the offsets, `stride` and `capacity` require length >= {min_length}, got {self.length}"
            )
        return self


class HallSettings(Settings):
    """Selects and configures the OIS lens-position sensor."""

    chip: Literal["ads1115", "ads1015", "controller"] = "ads1115"
    bus: NonNegativeInt | None = None
    """The N of /dev/i2c-N. Defaults to the gyro's bus."""
    address: I2cAddress | None = None
    """The I2C address. It defaults to 0x48 for an ADC, and is required for a controller."""
    rate_hz: Annotated[float, Field(ge=20, le=1000)] = 200
    """The maximum sample rate. A buffered controller uses `buffer.rate_hz` instead."""
    centre: tuple[float, float] | None = None
    """The raw counts of the centred lens. Defaults to their mean at start-up."""
    delay_s: Annotated[float, Field(ge=0, le=0.1)] = 0
    """The delay of any filter between the lens and the reading."""

    # ADC settings.
    inputs: tuple[AdcInput, AdcInput] = (0, 1)
    """The AIN pins of X and Y."""
    range_v: float = 4.096
    """The maximum input voltage."""

    # Controller settings. Positions are 16-bit words.
    register_bytes: Literal[1, 2] = 2
    byte_order: Literal["big", "little"] = "big"
    signed: bool = True
    x_register: RegisterAddress | None = None
    y_register: RegisterAddress | None = None
    """The register of the Y position. By default, Y follows X in the read of `x_register`."""
    buffer: HallBuffer | None = None
    setup: tuple[RegisterBytes, ...] = ()
    """The register writes that run at start-up and after each controller reset."""
    check: RegisterBytes | None = None
    """A register's expected contents in operation: a chip ID or, preferably, a value from `setup`."""

    @model_validator(mode="after")
    def _validate_chip_settings(self) -> "HallSettings":
        registers = [self.x_register, self.y_register]
        registers += [table.at for table in (self.buffer, self.check, *self.setup) if table]
        if self.chip != "controller":
            if any(register is not None for register in registers):
                raise ValueError('register settings require chip = "controller"')
            if self.inputs[0] == self.inputs[1] or not 0 < self.range_v <= 6.144:
                raise ValueError("an ADC requires two different `inputs`, and 0 < `range_v` <= 6.144")
        elif self.address is None or (self.x_register is None) == (self.buffer is None):
            raise ValueError("a controller requires `address`, and either `x_register` or a `buffer` table")
        elif any(register and register >= 256**self.register_bytes for register in registers):
            raise ValueError("a register address above 0xFF requires register_bytes = 2")
        elif self.check and not self.check.data:
            raise ValueError("`check` requires the expected `data`")
        return self
