"""STMicroelectronics: the LSM6DSOX family and the Sense HAT's LSM9DS1. Accelerometers run at ±8 g."""

from dataclasses import replace
from functools import partial

import numpy as np

from steadyedge_bridge.gyros.chip import (
    Chip,
    Int16Array,
    RegisterWrite,
    SamplingMode,
    SlotReadFallback,
    estimate_filter_delay_s,
)

RANGES_DPS = (250, 500, 1000, 2000)
DPS_PER_COUNT = (0.00875, 0.0175, 0.035, 0.07)
"""The datasheet sensitivities, which differ from range_dps / 32768."""
G_PER_COUNT = 0.000244
FIFO_OVERRUN_FLAG = 0x40

LSM6_CODE_AND_CUTOFF_HZ = {833.3: (7, 267), 416.7: (6, 133), 208.3: (5, 67), 104.2: (4, 33)}
LSM6_WORD_BYTES = 7
LSM6_FIFO_BYTES = 512 * LSM6_WORD_BYTES
GYRO_TAG, ACCEL_TAG = 1, 2


def _create_lsm6_mode(rate_hz: float, range_dps: int, *, accel_range_code: int = 3) -> SamplingMode:
    rate_code, cutoff_hz = LSM6_CODE_AND_CUTOFF_HZ[rate_hz]
    range_code = RANGES_DPS.index(range_dps)
    writes = (
        RegisterWrite(0x09, rate_code << 4 | rate_code),  # FIFO_CTRL3: batch both sensors at their full rate.
        RegisterWrite(0x12, 0x44),  # CTRL3_C: block data update and address increment.
        RegisterWrite(0x18, 0xE2),  # CTRL9_XL: disable I3C.
        RegisterWrite(0x10, rate_code << 4 | accel_range_code << 2),  # CTRL1_XL
        RegisterWrite(0x11, rate_code << 4 | range_code << 2, 150),  # CTRL2_G
    )
    return SamplingMode(writes, DPS_PER_COUNT[range_code], G_PER_COUNT, estimate_filter_delay_s(cutoff_hz))


def _decode_lsm6_level(status: bytes) -> int:
    return (
        LSM6_FIFO_BYTES
        if status[1] & FIFO_OVERRUN_FLAG
        else ((status[1] & 3) << 8 | status[0]) * LSM6_WORD_BYTES
    )


def _decode_lsm6_samples(data: bytes) -> tuple[Int16Array, Int16Array] | None:
    """Demultiplex FIFO words (a tag and three axes) by tag. Their order within a time slot varies."""
    gyro_words, accel_words = [], []
    for offset in range(0, len(data), LSM6_WORD_BYTES):
        tag, axis_bytes = data[offset] >> 3, data[offset + 1 : offset + LSM6_WORD_BYTES]
        if tag == GYRO_TAG:
            gyro_words.append(axis_bytes)
        elif tag == ACCEL_TAG:
            accel_words.append(axis_bytes)
    if not len(gyro_words) == len(accel_words) == len(data) // (2 * LSM6_WORD_BYTES):
        return None
    words = np.frombuffer(b"".join(gyro_words + accel_words), "<i2").reshape(2, -1, 3)
    return words[0], words[1]


LSM6DSOX = Chip(
    name="lsm6dsox",
    addresses=(0x6A, 0x6B),
    id_register=0x0F,
    ids=(0x6C,),
    id_bank_writes=(RegisterWrite(0x01, 0x00),),
    rates_hz=tuple(LSM6_CODE_AND_CUTOFF_HZ),
    reset_write=RegisterWrite(0x12, 0x01, 50),
    create_mode=_create_lsm6_mode,
    # FIFO_CTRL4: bypass, then continuous.
    flush_writes=(RegisterWrite(0x0A, 0x00), RegisterWrite(0x0A, 0x06)),
    fifo_bytes=LSM6_FIFO_BYTES,
    sample_bytes=2 * LSM6_WORD_BYTES,
    level_register=0x3A,
    level_bytes=2,
    decode_level=_decode_lsm6_level,
    data_register=0x78,
    decode_samples=_decode_lsm6_samples,
    has_sample_headers=True,
)
LSM6DSO32 = replace(LSM6DSOX, name="lsm6dso32", create_mode=partial(_create_lsm6_mode, accel_range_code=2))
"""The LSM6DSO32 has the LSM6DSOX's ID, but each accelerometer range code selects twice the range."""
ISM330DHCX = replace(LSM6DSOX, name="ism330dhcx", ids=(0x6B,))

LSM9DS1_CODE_AND_CUTOFF_HZ = {952.0: (6, 100), 476.0: (5, 100), 238.0: (4, 76), 119.0: (3, 38)}


def _create_lsm9ds1_mode(rate_hz: float, range_dps: int) -> SamplingMode:
    rate_code, cutoff_hz = LSM9DS1_CODE_AND_CUTOFF_HZ[rate_hz]
    range_code = {250: 0, 500: 1}.get(range_dps, 3)  # The chip has no ±1000 °/s range.
    writes = (
        RegisterWrite(0x23, 0x02),  # CTRL_REG9: enable the FIFO.
        RegisterWrite(0x22, 0x44),  # CTRL_REG8: block data update and address increment.
        RegisterWrite(0x20, rate_code << 5 | 3 << 3),  # CTRL_REG6_XL
        RegisterWrite(0x10, rate_code << 5 | range_code << 3, 150),  # CTRL_REG1_G
    )
    return SamplingMode(writes, DPS_PER_COUNT[range_code], G_PER_COUNT, estimate_filter_delay_s(cutoff_hz))


def _decode_lsm9ds1_samples(data: bytes) -> tuple[Int16Array, Int16Array]:
    words = np.frombuffer(data, "<i2").reshape(-1, 6)
    return words[:, :3], words[:, 3:]


LSM9DS1 = Chip(
    name="lsm9ds1",
    addresses=(0x6A, 0x6B),
    id_register=0x0F,
    ids=(0x68,),
    rates_hz=tuple(LSM9DS1_CODE_AND_CUTOFF_HZ),
    reset_write=RegisterWrite(0x22, 0x05, 100),
    create_mode=_create_lsm9ds1_mode,
    # FIFO_CTRL: bypass, then continuous.
    flush_writes=(RegisterWrite(0x2E, 0x00), RegisterWrite(0x2E, 0xC0)),
    fifo_bytes=32 * 12,
    sample_bytes=12,
    level_register=0x2F,
    level_bytes=1,
    decode_level=lambda status: (32 if status[0] & FIFO_OVERRUN_FLAG else status[0] & 0x3F) * 12,
    # A burst read from gyro X continues at the accelerometer and wraps (datasheet, section 3.3). However,
    # the figure there includes the temperature, and PX4 and ArduPilot read each sensor of a slot separately.
    data_register=0x18,
    decode_samples=_decode_lsm9ds1_samples,
    is_left_handed=True,
    slot_fallback=SlotReadFallback(
        (RegisterWrite(0x2E, 0x00), RegisterWrite(0x2E, 0x20)), 0x3F, (0x18, 0x28), 238.0
    ),
)
