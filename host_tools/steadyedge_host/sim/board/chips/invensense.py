"""TDK InvenSense IMUs. Sources: Linux inv_mpu6050 and inv_icm42600, PX4's register maps and DS-000347."""

import errno
import os
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from steadyedge_host.sim.board.chips.imu import (
    NS_PER_MS,
    CountArray,
    ImuModel,
    SamplingConfig,
    compute_butterworth_delay_ms,
)

COUNTS_PER_DPS = (131.0, 65.5, 32.8, 16.4)
COUNTS_PER_G = (16384, 8192, 4096, 2048)
SLEEP = 0x40
MAX_RELIABLE_FIFO_BYTES = 448


class _ByteStreamImu(ImuModel):
    """An IMU whose FIFO has no headers: big-endian accelerometer, temperature and gyro words, if enabled."""

    default_address = 0x68
    overwrites_bytes = True
    start_up_ns = 35 * NS_PER_MS
    fifo_count_register: ClassVar[int]
    """Address of FIFO_COUNTH. FIFO_COUNTL and FIFO_R_W are the next two addresses."""

    @abstractmethod
    def get_word_mask(self) -> list[bool]:
        """Return which of the seven words are written to the FIFO."""

    def encode_packets(self, gyro: CountArray, accel: CountArray, first_tick: int) -> bytes:
        words = np.hstack([accel, np.zeros((len(gyro), 1), np.int16), gyro])
        return words[:, self.get_word_mask()].astype(">i2").tobytes()

    def read_status_register(self, register: int) -> int | None:
        high_byte, low_byte = divmod(self.fifo_level_bytes, 256)
        return {self.fifo_count_register: high_byte, self.fifo_count_register + 1: low_byte}.get(register)

    def is_fifo_port(self, register: int) -> bool:
        return register == self.fifo_count_register + 2


class Mpu6050(_ByteStreamImu):
    SMPLRT_DIV, CONFIG, GYRO_CONFIG, ACCEL_CONFIG, FIFO_EN = 25, 26, 27, 28, 35
    USER_CTRL, PWR_MGMT_1, PWR_MGMT_2, WHO_AM_I = 106, 107, 108, 117
    reset_values: ClassVar[dict[int, int]] = {PWR_MGMT_1: SLEEP, WHO_AM_I: 0x68}
    id_register = WHO_AM_I
    fifo_capacity_bytes = 1024
    fifo_count_register = 114
    delays_ms: ClassVar[tuple[float, ...]] = (0.98, 1.9, 2.8, 4.8, 8.3, 13.4, 18.6, 0.98)

    def _read_fifo(self, length: int) -> bytes:
        """Read `length` bytes, and corrupt those past `MAX_RELIABLE_FIFO_BYTES`, as ArduPilot describes."""
        data = super()._read_fifo(length)
        return data[:MAX_RELIABLE_FIFO_BYTES] + data[MAX_RELIABLE_FIFO_BYTES:][::-1]

    def get_word_mask(self) -> list[bool]:
        return [bool(self.registers[self.FIFO_EN] >> bit & 1) for bit in (3, 3, 3, 7, 6, 5, 4)]

    def sampling_from_registers(self) -> SamplingConfig | None:
        registers = self.registers
        if registers[self.PWR_MGMT_1] & SLEEP or registers[self.PWR_MGMT_2] & 7:
            return None
        filter_setting = registers[self.CONFIG] & 7
        return SamplingConfig(
            (8000 if filter_setting in (0, 7) else 1000) / (1 + registers[self.SMPLRT_DIV]),
            COUNTS_PER_DPS[registers[self.GYRO_CONFIG] >> 3 & 3],
            COUNTS_PER_G[registers[self.ACCEL_CONFIG] >> 3 & 3],
            self.delays_ms[filter_setting],
            2 * sum(self.get_word_mask()) if registers[self.USER_CTRL] & 0x40 else 0,
        )

    def handle_write(self, register: int, value: int, time_ns: int) -> None:
        if register == self.PWR_MGMT_1 and value & 0x80:
            self.soft_reset(time_ns, 100 * NS_PER_MS)
        elif register == self.USER_CTRL and value & 0x44 == 0x04:
            self.clear_fifo()
            self.registers[register] &= ~0x04


class Mpu6500(Mpu6050):
    """An MPU-6500. After a reset it samples at 8 kHz and ±250 °/s, whereas the MPU-6050 is in sleep mode."""

    # Register 0 holds factory trim. This value equals the ICM-20948's ID, to test chip detection.
    reset_values: ClassVar[dict[int, int]] = {0: 0xEA, Mpu6050.PWR_MGMT_1: 0x01, Mpu6050.WHO_AM_I: 0x70}
    fifo_capacity_bytes = 512
    delays_ms = (0.97, 2.9, 3.9, 5.9, 9.9, 17.85, 33.48, 0.17)


class Mpu9250(Mpu6500):
    reset_values: ClassVar[dict[int, int]] = Mpu6500.reset_values | {Mpu6050.WHO_AM_I: 0x71}


class Icm20608(Mpu6500):
    reset_values: ClassVar[dict[int, int]] = Mpu6500.reset_values | {Mpu6050.WHO_AM_I: 0xAF}


class Icm20689(Mpu6500):
    reset_values: ClassVar[dict[int, int]] = Mpu6500.reset_values | {Mpu6050.WHO_AM_I: 0x98}


class Icm20948(_ByteStreamImu):
    USER_CTRL, PWR_MGMT_1, FIFO_EN_2, FIFO_RST, REG_BANK_SEL = 0x03, 0x06, 0x67, 0x68, 0x7F
    GYRO_SMPLRT_DIV, GYRO_CONFIG_1, ACCEL_SMPLRT_DIV_2, ACCEL_CONFIG = 0x200, 0x201, 0x211, 0x214
    reset_values: ClassVar[dict[int, int]] = {0: 0xEA, PWR_MGMT_1: 0x41, GYRO_CONFIG_1: 1, ACCEL_CONFIG: 1}
    fifo_capacity_bytes = 512
    id_register = 0x00
    fifo_count_register = 0x70
    bandwidths_hz = (196.6, 151.8, 119.5, 51.2, 23.9, 11.6, 5.7, 361.4)

    def resolve_banked_address(self, address: int) -> int:
        return address if address == self.REG_BANK_SEL else (self.registers[0x7F] >> 4 & 3) << 8 | address

    def get_word_mask(self) -> list[bool]:
        return [bool(self.registers[self.FIFO_EN_2] >> bit & 1) for bit in (4, 4, 4, 0, 1, 2, 3)]

    def sampling_from_registers(self) -> SamplingConfig | None:
        registers = self.registers
        if registers[self.PWR_MGMT_1] & SLEEP:
            return None
        gyro_config, divider = registers[self.GYRO_CONFIG_1], registers[self.GYRO_SMPLRT_DIV]
        is_fifo_enabled = registers[self.USER_CTRL] & 0x40 and not registers[self.FIFO_RST] & 1
        if (
            is_fifo_enabled
            and registers[self.FIFO_EN_2] & 0x10
            and registers[self.ACCEL_SMPLRT_DIV_2] != divider
        ):
            raise NotImplementedError("different gyro and accelerometer rates are not modelled")
        return SamplingConfig(
            1125 / (1 + divider) if gyro_config & 1 else 9000,
            COUNTS_PER_DPS[gyro_config >> 1 & 3],
            COUNTS_PER_G[registers[self.ACCEL_CONFIG] >> 1 & 3],
            compute_butterworth_delay_ms(self.bandwidths_hz[gyro_config >> 3 & 7]),
            2 * sum(self.get_word_mask()) if is_fifo_enabled else 0,
        )

    def handle_write(self, register: int, value: int, time_ns: int) -> None:
        if register == self.PWR_MGMT_1 and value & 0x80:
            self.soft_reset(time_ns, 10 * NS_PER_MS)
        elif register == self.FIFO_RST and value & 1:
            self.clear_fifo()


class Icm42688(ImuModel):
    DEVICE_CONFIG, FIFO_CONFIG, FIFO_COUNTH, FIFO_DATA, SIGNAL_PATH_RESET = 0x11, 0x16, 0x2E, 0x30, 0x4B
    INTF_CONFIG1, PWR_MGMT0, GYRO_CONFIG0, ACCEL_CONFIG0, GYRO_CONFIG1 = 0x4D, 0x4E, 0x4F, 0x50, 0x51
    GYRO_ACCEL_CONFIG0, FIFO_CONFIG1, WHO_AM_I, REG_BANK_SEL = 0x52, 0x5F, 0x75, 0x76
    DRIVE_CONFIG, INTF_CONFIG0, INTF_CONFIG4, INTF_CONFIG6 = 0x13, 0x4C, 0x17A, 0x17C
    default_address = 0x68
    reset_values: ClassVar[dict[int, int]] = {
        DRIVE_CONFIG: 0x05,
        INTF_CONFIG0: 0x30,
        INTF_CONFIG1: 0x91,
        INTF_CONFIG4: 0x83,
        INTF_CONFIG6: 0x5F,
        GYRO_CONFIG0: 0x06,
        ACCEL_CONFIG0: 0x06,
        GYRO_CONFIG1: 0x16,
        GYRO_ACCEL_CONFIG0: 0x11,
        WHO_AM_I: 0x47,
    }
    id_register = WHO_AM_I
    fifo_capacity_bytes = 2048
    start_up_ns = 60 * NS_PER_MS
    rates_hz: ClassVar[dict[int, int]] = {6: 1000, 15: 500, 7: 200, 8: 100}
    delays_ms: ClassVar[dict[int, tuple[tuple[float, float], ...]]] = {
        1000: ((0.6, 1.8), (0.7, 2.1), (0.8, 2.3)),
        500: ((1.1, 3.6), (1.3, 4.1), (1.6, 4.6)),
        200: ((2.7, 4.4), (3.3, 5.1), (4.0, 5.8)),
        100: ((5.3, 4.4), (6.5, 5.1), (8.0, 5.8)),
    }
    """Filter delay by output rate, filter order and bandwidth setting (the two widest only)."""

    def resolve_banked_address(self, address: int) -> int:
        return address if address == self.REG_BANK_SEL else (self.registers[0x76] & 7) << 8 | address

    def sampling_from_registers(self) -> SamplingConfig | None:
        registers = self.registers
        if registers[self.PWR_MGMT0] >> 2 & 3 != 3:
            return None
        rate_hz = self.rates_hz[registers[self.GYRO_CONFIG0] & 0x0F]
        filter_order, bandwidth_setting = (
            registers[self.GYRO_CONFIG1] >> 2 & 3,
            registers[self.GYRO_ACCEL_CONFIG0] & 0x0F,
        )
        sensor_count = (registers[self.FIFO_CONFIG1] & 3).bit_count()
        return SamplingConfig(
            rate_hz,
            32768 / (2000 / 2 ** (registers[self.GYRO_CONFIG0] >> 5)),
            2048 << (registers[self.ACCEL_CONFIG0] >> 5),
            self.delays_ms[rate_hz][filter_order][bandwidth_setting],
            8 * sensor_count if registers[self.FIFO_CONFIG] >> 6 else 0,
        )

    def encode_packets(self, gyro: CountArray, accel: CountArray, first_tick: int) -> bytes:
        sensor_mask = self.registers[self.FIFO_CONFIG1] & 3
        if not self.registers[self.PWR_MGMT0] & 2:
            accel = np.full_like(accel, -32768)
        if self.registers[self.INTF_CONFIG1] >> 6 != 1:
            # Automatic range switching repeats the previous sample when the rate crosses 100 °/s.
            assert self.sampling is not None
            is_high_range = np.abs(gyro) > 100 * self.sampling.counts_per_dps
            gyro[1:] = np.where(is_high_range[1:] != is_high_range[:-1], gyro[:-1], gyro[1:])
        header, words = {1: (0x40, [accel]), 2: (0x20, [gyro]), 3: (0x68, [accel, gyro])}[sensor_mask]
        packets = np.zeros((len(gyro), 8 * len(words)), np.uint8)
        packets[:, 0] = header
        packets[:, 1 : 1 + 6 * len(words)] = np.hstack(words).astype(">i2").view(np.uint8)
        return packets.tobytes()

    def handle_write(self, register: int, value: int, time_ns: int) -> None:
        if register == self.DEVICE_CONFIG and value & 1:
            self.soft_reset(time_ns, 1 * NS_PER_MS)
        elif register == self.SIGNAL_PATH_RESET and value & 2:
            self.clear_fifo()
            self.registers[register] = 0
        elif register == self.INTF_CONFIG6:  # Switching the spike filter can suppress the acknowledgement.
            raise OSError(errno.EREMOTEIO, os.strerror(errno.EREMOTEIO))

    def read_status_register(self, register: int) -> int | None:
        high_byte, low_byte = divmod(self.fifo_level_bytes, 256)
        return {self.FIFO_COUNTH: high_byte, self.FIFO_COUNTH + 1: low_byte}.get(register)

    def is_fifo_port(self, register: int) -> bool:
        return register == self.FIFO_DATA


class Icm42605(Icm42688):
    reset_values: ClassVar[dict[int, int]] = Icm42688.reset_values | {Icm42688.WHO_AM_I: 0x42}


class Iim42652(Icm42688):
    reset_values: ClassVar[dict[int, int]] = Icm42688.reset_values | {Icm42688.WHO_AM_I: 0x6F}
