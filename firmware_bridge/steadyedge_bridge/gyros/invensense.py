"""TDK InvenSense: the MPU-6050 family, the ICM-20948 and the ICM-42688 family. Accelerometers run at ±8 g."""

from dataclasses import replace
from functools import partial

import numpy as np

from steadyedge_bridge.gyros.chip import (
    Chip,
    Int16Array,
    RegisterWrite,
    SamplingMode,
    estimate_filter_delay_s,
)

RANGES_DPS = (250, 500, 1000, 2000)
COUNTS_PER_DPS = (131, 65.5, 32.8, 16.4)
G_PER_COUNT = 8 / 32768
MPU_USABLE_FIFO_BYTES = 448 + 12
"""A limit below the FIFO's size: ArduPilot's driver reports corrupt samples above 448 pending bytes."""


def _decode_byte_count(level: bytes) -> int:
    return int.from_bytes(level, "big")


def _decode_mpu_samples(data: bytes) -> tuple[Int16Array, Int16Array]:
    words = np.frombuffer(data, ">i2").reshape(-1, 6)
    return words[:, 3:], words[:, :3]


def _create_mpu_mode(
    rate_hz: float, range_dps: int, *, is_6050: bool, errata_writes: tuple[RegisterWrite, ...] = ()
) -> SamplingMode:
    range_code = RANGES_DPS.index(range_dps)
    filter_code = 1 if rate_hz >= 500 else 2 if rate_hz >= 200 else 3  # About 188, 98 and 42 Hz.
    delays_ms = (1.9, 2.8, 4.8) if is_6050 else (2.9, 3.9, 5.9)
    writes = (
        RegisterWrite(0x6B, 0x03, 10),  # PWR_MGMT_1: wake, gyro PLL. The MPU-6500's default is 0x01.
        *errata_writes,
        RegisterWrite(0x1A, filter_code),  # CONFIG
        RegisterWrite(0x19, round(1000 / rate_hz) - 1),  # SMPLRT_DIV
        *(() if is_6050 else (RegisterWrite(0x1D, filter_code),)),  # ACCEL_CONFIG_2
        RegisterWrite(0x1B, range_code << 3),  # GYRO_CONFIG
        RegisterWrite(0x1C, 2 << 3, 100),  # ACCEL_CONFIG
    )
    return SamplingMode(
        writes, 1 / COUNTS_PER_DPS[range_code], G_PER_COUNT, delays_ms[filter_code - 1] / 1000
    )


MPU6050 = Chip(
    name="mpu6050",
    addresses=(0x68, 0x69),
    id_register=0x75,
    ids=(0x68,),
    rates_hz=(1000, 500, 250, 200, 100),
    reset_write=RegisterWrite(0x6B, 0x80, 100),
    create_mode=partial(_create_mpu_mode, is_6050=True),
    # The flush writes FIFO_EN and USER_CTRL. The FIFO can be reset only while disabled.
    flush_writes=(
        RegisterWrite(0x23, 0x00),
        RegisterWrite(0x6A, 0x04),
        RegisterWrite(0x6A, 0x40),
        RegisterWrite(0x23, 0x78),
    ),
    fifo_bytes=MPU_USABLE_FIFO_BYTES,
    sample_bytes=12,
    level_register=0x72,
    level_bytes=2,
    decode_level=_decode_byte_count,
    data_register=0x74,
    decode_samples=_decode_mpu_samples,
)
MPU6500 = replace(
    MPU6050,
    name="mpu6500",
    ids=(0x70, 0x72, 0x74, 0x75, 0x78),
    clone_ids=(0x72, 0x74, 0x75, 0x78),
    create_mode=partial(_create_mpu_mode, is_6050=False),
)
MPU9250 = replace(MPU6500, name="mpu9250", ids=(0x71, 0x73), clone_ids=())
ICM20689 = replace(MPU6500, name="icm20689", ids=(0x98, 0xA6), clone_ids=(0x98,))
ICM20608 = replace(
    MPU6500,
    name="icm20608",
    ids=(0xAE, 0xAF),
    clone_ids=(),
    # Register 0x11 is undocumented. Without 0xC9 in it, the accelerometer's Y axis can have a large offset.
    create_mode=partial(_create_mpu_mode, is_6050=False, errata_writes=(RegisterWrite(0x11, 0xC9),)),
)


def _create_icm20948_mode(rate_hz: float, range_dps: int) -> SamplingMode:
    range_code = RANGES_DPS.index(range_dps)
    filter_code, cutoff_hz = (1, 152) if rate_hz >= 500 else (2, 120) if rate_hz >= 250 else (3, 51)
    divider = round(1125 / rate_hz) - 1
    writes = (
        RegisterWrite(0x06, 0x01, 10),  # PWR_MGMT_1: wake, and select the gyro PLL.
        RegisterWrite(0x7F, 0x20),  # Bank 2.
        RegisterWrite(0x09, 0x01),  # ODR_ALIGN_EN: synchronize both sensors, for a fixed FIFO layout.
        RegisterWrite(0x01, filter_code << 3 | range_code << 1 | 1),  # GYRO_CONFIG_1
        RegisterWrite(0x14, filter_code << 3 | 2 << 1 | 1),  # ACCEL_CONFIG
        RegisterWrite(0x00, divider),  # GYRO_SMPLRT_DIV
        RegisterWrite(0x11, divider),  # ACCEL_SMPLRT_DIV_2
        RegisterWrite(0x7F, 0x00, 100),
    )
    return SamplingMode(
        writes, 1 / COUNTS_PER_DPS[range_code], G_PER_COUNT, estimate_filter_delay_s(cutoff_hz)
    )


ICM20948 = Chip(
    name="icm20948",
    addresses=(0x68, 0x69),
    id_register=0x00,
    ids=(0xEA,),
    id_bank_writes=(RegisterWrite(0x7F, 0x00),),
    rates_hz=(1125, 562.5, 375, 281.25, 225, 112.5),
    reset_write=RegisterWrite(0x06, 0x80, 100),
    create_mode=_create_icm20948_mode,
    # The flush writes the registers FIFO_EN_2, FIFO_RST and USER_CTRL.
    flush_writes=(
        RegisterWrite(0x67, 0x00),
        RegisterWrite(0x68, 0x1F),
        RegisterWrite(0x68, 0x00),
        RegisterWrite(0x03, 0x40),
        RegisterWrite(0x67, 0x1E),
    ),
    fifo_bytes=512,
    sample_bytes=12,
    level_register=0x70,
    level_bytes=2,
    decode_level=lambda level: _decode_byte_count(level) & 0x1FFF,
    data_register=0x72,
    decode_samples=_decode_mpu_samples,
)

ICM42688_CODE_AND_DELAY_MS: dict[float, tuple[int, float]] = {1000: (6, 2.1), 500: (15, 4.1), 200: (7, 5.1)}
ICM42688_PACKET = np.dtype([("header", "u1"), ("accel", ">i2", 3), ("gyro", ">i2", 3), ("trailer", "V3")])


def _create_icm42688_mode(rate_hz: float, range_dps: int) -> SamplingMode:
    rate_code, delay_ms = ICM42688_CODE_AND_DELAY_MS[rate_hz]
    writes = (
        RegisterWrite(0x5F, 0x07),  # FIFO_CONFIG1: accelerometer, gyro and temperature.
        RegisterWrite(0x4D, 0x51),  # INTF_CONFIG1: disable automatic ranging, which freezes the output.
        RegisterWrite(0x4F, (3 - RANGES_DPS.index(range_dps)) << 5 | rate_code),  # GYRO_CONFIG0
        RegisterWrite(0x50, 1 << 5 | rate_code),  # ACCEL_CONFIG0
        RegisterWrite(0x51, 0x16),  # GYRO_CONFIG1: second-order filter.
        RegisterWrite(0x52, 0x11),  # GYRO_ACCEL_CONFIG0: bandwidth = max(rate_hz, 400) / 4.
        RegisterWrite(0x16, 0x40),  # FIFO_CONFIG: stream.
        RegisterWrite(0x4E, 0x0F, 100),  # PWR_MGMT0: enable both sensors. Must be the last write.
    )
    return SamplingMode(writes, range_dps / 32768, G_PER_COUNT, delay_ms / 1000)


def _decode_icm42688_samples(data: bytes) -> tuple[Int16Array, Int16Array] | None:
    for offset in range(0, len(data), ICM42688_PACKET.itemsize):
        # The header must flag both sensors. A gyro value of -32768 marks invalid data.
        if data[offset] & 0xF0 != 0x60 or data.startswith(b"\x80\x00", offset + 7):
            return None
    packets = np.frombuffer(data, ICM42688_PACKET)
    return packets["gyro"], packets["accel"]


ICM42688 = Chip(
    name="icm42688",
    addresses=(0x68, 0x69),
    id_register=0x75,
    ids=(0x47, 0xDB),
    id_bank_writes=(RegisterWrite(0x76, 0x00),),
    rates_hz=tuple(ICM42688_CODE_AND_DELAY_MS),
    reset_write=RegisterWrite(0x11, 0x01, 10),
    create_mode=_create_icm42688_mode,
    flush_writes=(RegisterWrite(0x4B, 0x02),),  # SIGNAL_PATH_RESET
    fifo_bytes=2048,
    sample_bytes=16,
    level_register=0x2E,
    level_bytes=2,
    decode_level=_decode_byte_count,
    data_register=0x30,
    decode_samples=_decode_icm42688_samples,
    has_sample_headers=True,
    bus_setup_writes=(
        RegisterWrite(0x76, 0x01),  # Bank 1.
        RegisterWrite(0x7C, 0x10, mask=0x1F, may_nack=True),  # INTF_CONFIG6: enable the spike filter.
        RegisterWrite(0x7A, 0x00, mask=0x40),  # INTF_CONFIG4: the bus is not I3C-only.
        RegisterWrite(0x76, 0x00),
        RegisterWrite(0x13, 0x09, mask=0x3F),  # DRIVE_CONFIG: both slew rates 12 to 36 ns.
        RegisterWrite(0x4C, 0x02, mask=0x03),  # INTF_CONFIG0: disable SPI.
    ),
)
ICM42605 = replace(ICM42688, name="icm42605", ids=(0x42,))
IIM42652 = replace(ICM42688, name="iim42652", ids=(0x6F,))
