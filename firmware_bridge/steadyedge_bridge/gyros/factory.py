"""Selects the driver of an I2C gyro from its ID and the rig, and starts it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from steadyedge_bridge.bus import Bus, RegisterAccessor
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.gyros.chip import GRAVITY_M_S2, Chip
from steadyedge_bridge.gyros.fifo import FifoGyro
from steadyedge_bridge.gyros.invensense import ICM20948, MPU6500
from steadyedge_bridge.gyros.probe import CHIPS, GYRO_ADDRESSES, ProbeResult, probe_bus, read_id
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.gyros.st import LSM6DSO32, LSM6DSOX
from steadyedge_bridge.records import GyroSamples

_HALF_GRAVITY_TOLERANCE_G = 0.08
_OVERRIDE_HINT = (
    "If it is a clone of a supported chip, set both `chip` and `address` under [gyro], which overrides its ID"
)


def open_gyro(settings: GyroSettings, bus: Bus, clock: Clock, reserved_utilization: float = 0.0) -> FifoGyro:
    """Detect and start a gyro. `reserved_utilization` is the fraction of bus time that other chips need."""
    chip, device = _select_chip(settings, bus)
    registers = RegisterAccessor(bus, device.address)
    chip_id = device.ids[chip.id_register]
    is_overridden = chip_id not in chip.ids
    driven_chip = replace(chip, ids=(chip_id,)) if is_overridden else chip
    gyro = FifoGyro(driven_chip, registers, clock, settings, reserved_utilization)
    try:
        batches = gyro.open()
    except DeviceError as error:
        if is_overridden:
            raise DeviceError(
                f'{bus.name}: {device} does not work with chip = "{chip.name}". Remove `chip` under [gyro] '
                f"to detect the chip. The driver reported: {error}",
                code="gyro.chip_mismatch",
            ) from error
        if chip is ICM20948 and (mpu_id := device.ids.get(MPU6500.id_register)):
            raise DeviceError(
                f"{error} It may instead be an MPU with the unknown ID 0x{mpu_id:02x}, whose trim in "
                f"register 0 equals the ICM-20948's ID. {_OVERRIDE_HINT}.",
                code="gyro.chip_mismatch",
            ) from error
        raise
    if settings.chip == "auto" and chip is LSM6DSOX and _measures_half_gravity(batches):
        gyro = FifoGyro(LSM6DSO32, registers, clock, settings, reserved_utilization)
        gyro.open()
    if is_overridden or chip_id in chip.clone_ids:
        gyro.report_uncertain_id(chip_id, is_overridden=is_overridden)
    return gyro


def _select_chip(settings: GyroSettings, bus: Bus) -> tuple[Chip, ProbeResult]:
    """Return the `Chip` for `settings`, and the probe result that includes its `id_register` value."""
    requested_chip = CHIPS.get(settings.chip)
    default_addresses = requested_chip.addresses if requested_chip else GYRO_ADDRESSES
    addresses = (settings.address,) if settings.address else default_addresses
    devices = probe_bus(bus, addresses)
    for device in devices:
        if device.chip and requested_chip is None:
            return device.chip, device
        if requested_chip and device.ids.get(requested_chip.id_register) in requested_chip.ids:
            return requested_chip, device
    if requested_chip and settings.address and devices:
        # Another program may have selected a bank without `id_register`. Writing to an unknown device is
        # safe only because the rig specifies both `chip` and `address`.
        registers = RegisterAccessor(bus, settings.address)
        with suppress(OSError):
            for register_write in requested_chip.id_bank_writes:
                registers.write(register_write.register, register_write.value)
        if (chip_id := read_id(registers, requested_chip.id_register)) is not None:
            return requested_chip, replace(
                devices[0], ids=devices[0].ids | {requested_chip.id_register: chip_id}
            )
    address_list = ", ".join(f"0x{address:02x}" for address in addresses)
    summary = (
        f"{bus.name}: no {requested_chip.name if requested_chip else 'supported gyro'} at {address_list}"
    )
    if devices:
        raise DeviceError(
            f"{summary}; detected {' and '.join(map(str, devices))}. Supported chips: {', '.join(CHIPS)}. "
            f"{_OVERRIDE_HINT}. Any other chip needs a kernel IIO driver, and Raspberry Pi OS includes only "
            "those for the MPU-6050 family and the BNO055.",
            code="gyro.chip_mismatch",
        )
    raise DeviceError(
        f"{summary}: no device responds, and no other address was probed. SPI gyros, the BNO055 and the "
        "BNO085 are not supported. Check the wiring (3.3 V to pin 1, SDA to 3, SCL to 5, ground to 6), "
        'or set chip = "none" under [gyro] to stabilize from optical flow only.',
        code="gyro.not_found",
    )


def _measures_half_gravity(batches: list[GyroSamples]) -> bool:
    """Return whether the acceleration is a constant 0.5 g, as on an LSM6DSO32 configured as an LSM6DSOX."""
    accel_m_s2 = np.concatenate([batch.accel_m_s2 for batch in batches if batch.accel_m_s2 is not None])
    errors_g = np.linalg.norm(accel_m_s2, axis=1) / GRAVITY_M_S2 - 0.5
    return bool(np.sqrt(np.mean(errors_g**2)) < _HALF_GRAVITY_TOLERANCE_G)
