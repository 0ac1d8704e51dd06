"""Detects gyros on a bus by reading ID registers, by default only at the addresses of supported chips."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from steadyedge_bridge.bus import NACK_ERRNOS, Bus, RegisterAccessor
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.gyros import invensense, st
from steadyedge_bridge.gyros.chip import Chip

CHIPS = {
    chip.name: chip
    for chip in (
        invensense.MPU6050,
        invensense.MPU6500,
        invensense.MPU9250,
        invensense.ICM20608,
        invensense.ICM20689,
        invensense.ICM42605,
        invensense.ICM42688,
        invensense.IIM42652,
        invensense.ICM20948,  # After the other chips at its addresses: their register 0 is an arbitrary trim.
        st.LSM6DSOX,
        st.LSM6DSO32,
        st.ISM330DHCX,
        st.LSM9DS1,
    )
}
_UNSUPPORTED_CHIP_NAMES = {
    (0x75, 0x11): "ICM-20600",
    (0x75, 0x12): "ICM-20602",
    (0x75, 0x20): "ICM-20690",
    (0x75, 0x3B): "ICM-40609",
    (0x75, 0x44): "ICM-42686",
    (0x75, 0x67): "ICM-42670",
    (0x0F, 0x69): "LSM6DS3 or LSM6DS33",
    (0x0F, 0x6A): "LSM6DSL, LSM6DSM or LSM6DS3TR-C",
    (0x0F, 0x70): "LSM6DSV",
    (0x00, 0x05): "QMI8658",
    (0x00, 0x0F): "BMI088",
    (0x00, 0x24): "BMI270",
    (0x00, 0xD1): "BMI160",
}
"""Gyros that have no driver, by (ID register, ID)."""
GYRO_ADDRESSES = tuple(sorted({address for chip in CHIPS.values() for address in chip.addresses}))
_MAX_ATTEMPTS = 3
_ADC_CONFIG_MASK = 0x7F
"""The bits of an MCP342x's configuration byte that it reads back as written."""


@dataclass(frozen=True)
class ProbeResult:
    """A device that acknowledged its address."""

    address: int
    chip: Chip | None
    """The detected chip, or None if the device is not a supported gyro."""
    ids: dict[int, int]
    """The value of each ID register that was read."""

    def __str__(self) -> str:
        if self.chip:
            return f"{self.chip.name} at 0x{self.address:02x}"
        ids_text = ", ".join(
            f"register 0x{register:02x} is 0x{chip_id:02x}" for register, chip_id in self.ids.items()
        )
        name = _find_unsupported_chip_name(self.ids)
        description = f"a chip with the ID of the unsupported {name}" if name else "an unknown chip"
        return f"{description} at 0x{self.address:02x} ({ids_text})"


def probe_bus(bus: Bus, addresses: Iterable[int] = GYRO_ADDRESSES) -> list[ProbeResult]:
    """Return the devices that respond at `addresses`. No gyro register is written."""
    return [device for address in addresses if (device := _probe_address(RegisterAccessor(bus, address)))]


def _probe_address(registers: RegisterAccessor) -> ProbeResult | None:
    """Identify a device. Restore an MCP342x ADC's configuration, which a register address overwrites."""
    previous_config = _read_adc_config(registers)
    device = _identify_chip(registers)
    if device and device.chip is None and previous_config is not None:
        last_register = next(reversed(device.ids))
        if _read_adc_config(registers) == last_register != previous_config:
            with suppress(OSError):
                registers.write(previous_config)
    return device


def _read_adc_config(registers: RegisterAccessor) -> int | None:
    """Return the byte that follows an MCP342x's conversion result, which has at most three bytes."""
    try:
        return registers.read_unaddressed(4)[-1] & _ADC_CONFIG_MASK
    except OSError:
        return None


def _identify_chip(registers: RegisterAccessor) -> ProbeResult | None:
    # Behind an address translator, any chip can have the address that the rig specifies.
    candidates = [chip for chip in CHIPS.values() if registers.address in chip.addresses] or CHIPS.values()
    ids: dict[int, int] = {}
    for register in dict.fromkeys([*(chip.id_register for chip in candidates), 0x00]):
        if (chip_id := read_id(registers, register)) is None:
            continue
        ids[register] = chip_id
        for chip in candidates:
            if chip.id_register == register and chip_id in chip.ids:
                return ProbeResult(registers.address, chip, ids)
        if _find_unsupported_chip_name(ids):
            break
    return ProbeResult(registers.address, None, ids) if ids else None


def _find_unsupported_chip_name(ids: dict[int, int]) -> str | None:
    return next(filter(None, map(_UNSUPPORTED_CHIP_NAMES.get, ids.items())), None)


def read_id(registers: RegisterAccessor, register: int) -> int | None:
    for remaining_attempts in reversed(range(_MAX_ATTEMPTS)):
        try:
            return registers.read(register)[0]
        except OSError as error:
            if error.errno not in NACK_ERRNOS and not remaining_attempts:
                raise DeviceError(
                    f"{registers.bus.name}: the bus is stuck ({error.strerror}). Check that SDA and SCL are "
                    "not swapped or shorted, and that every chip on the bus is powered.",
                    code="i2c.stuck",
                ) from error
    return None
