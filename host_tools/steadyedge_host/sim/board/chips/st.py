"""ST IMUs. Sources: Linux st_lsm6dsx, PX4's register map and the ST datasheets."""

from typing import ClassVar

import numpy as np

from steadyedge_host.sim.board.chips.imu import (
    NS_PER_MS,
    CountArray,
    ImuModel,
    SamplingConfig,
    compute_butterworth_delay_ms,
)

WHO_AM_I = 0x0F
SW_RESET, ADDRESS_INCREMENT = 0x01, 0x04
MDPS_PER_COUNT = (8.75, 17.5, 35.0, 70.0)


class Lsm6dsox(ImuModel):
    FUNC_CFG_ACCESS, FIFO_CTRL3, FIFO_CTRL4, CTRL1_XL, CTRL2_G, CTRL3_C = 0x01, 0x09, 0x0A, 0x10, 0x11, 0x12
    FIFO_STATUS1, FIFO_STATUS2, FIFO_DATA_OUT_TAG = 0x3A, 0x3B, 0x78
    default_address = 0x6A
    id_register = WHO_AM_I
    reset_values: ClassVar[dict[int, int]] = {WHO_AM_I: 0x6C, CTRL3_C: ADDRESS_INCREMENT}
    fifo_capacity_bytes = 512 * 7
    start_up_ns = 70 * NS_PER_MS
    mg_per_count = (0.061, 0.488, 0.122, 0.244)
    bandwidths_hz = (0, 4.3, 8.3, 16.7, 33, 67, 133, 267)

    def resolve_banked_address(self, address: int) -> int:
        return address if address == self.FUNC_CFG_ACCESS else (self.registers[0x01] >> 6) << 8 | address

    def is_auto_increment_enabled(self) -> bool:
        return bool(self.registers[self.CTRL3_C] & ADDRESS_INCREMENT)

    def _get_batch_mask(self) -> list[bool]:
        """Return whether the gyro and the accelerometer are batched into the FIFO."""
        batch_codes = divmod(self.registers[self.FIFO_CTRL3], 16)
        rate_codes = self.registers[self.CTRL2_G] >> 4, self.registers[self.CTRL1_XL] >> 4
        if any(
            batch_code and rate_code and batch_code != rate_codes[0]
            for batch_code, rate_code in zip(batch_codes, rate_codes, strict=True)
        ):
            raise NotImplementedError("a batch rate other than the gyro's output rate is not modelled")
        return [
            bool(batch_code and rate_code)
            for batch_code, rate_code in zip(batch_codes, rate_codes, strict=True)
        ]

    def sampling_from_registers(self) -> SamplingConfig | None:
        registers = self.registers
        if not (rate_code := registers[self.CTRL2_G] >> 4):
            return None
        return SamplingConfig(
            20_000 / 3 / 2 ** (10 - rate_code),
            1000 / MDPS_PER_COUNT[registers[self.CTRL2_G] >> 2 & 3],
            1000 / self.mg_per_count[registers[self.CTRL1_XL] >> 2 & 3],
            compute_butterworth_delay_ms(self.bandwidths_hz[rate_code]),
            7 * sum(self._get_batch_mask()) if registers[self.FIFO_CTRL4] & 7 == 6 else 0,
        )

    def encode_packets(self, gyro: CountArray, accel: CountArray, first_tick: int) -> bytes:
        ticks = np.arange(first_tick, first_tick + len(gyro))
        words = np.empty((len(gyro), 2, 7), np.uint8)
        for slot, (tag, counts) in enumerate([(1, gyro), (2, accel)]):
            words[:, slot, 0] = tag << 3 | (ticks & 3) << 1
            words[:, slot, 1:] = np.ascontiguousarray(counts, "<i2").view(np.uint8)
        words = words[:, self._get_batch_mask()]
        # Only the tags identify the words, so vary their order within a time slot to test the decoder.
        words[ticks % 3 == 0] = words[ticks % 3 == 0, ::-1]
        return words.tobytes()

    def handle_write(self, register: int, value: int, time_ns: int) -> None:
        if register == self.CTRL3_C and value & SW_RESET:
            self.soft_reset(time_ns, 1 * NS_PER_MS)
        elif register == self.FIFO_CTRL4 and value & 7 == 0:
            self.clear_fifo()

    def read_status_register(self, register: int) -> int | None:
        high_byte, low_byte = divmod(self.fifo_level_bytes // 7, 256)
        return {self.FIFO_STATUS1: low_byte, self.FIFO_STATUS2: self.has_overflowed << 6 | high_byte}.get(
            register
        )

    def is_fifo_port(self, register: int) -> bool:
        return register == self.FIFO_DATA_OUT_TAG and self.is_auto_increment_enabled()


class Lsm6dso32(Lsm6dsox):
    mg_per_count = (0.122, 0.976, 0.244, 0.488)


class Ism330dhcx(Lsm6dsox):
    reset_values: ClassVar[dict[int, int]] = Lsm6dsox.reset_values | {WHO_AM_I: 0x6B}


class Lsm9ds1(ImuModel):
    """An LSM9DS1. Its axes are left-handed: the registers hold the negated z of the right-handed signals."""

    CTRL_REG1_G, OUT_X_L_G, CTRL_REG6_XL, CTRL_REG8, CTRL_REG9 = 0x10, 0x18, 0x20, 0x22, 0x23
    OUT_X_L_XL, FIFO_CTRL, FIFO_SRC = 0x28, 0x2E, 0x2F
    STOP_WHEN_FULL, CONTINUOUS = 1, 6
    default_address = 0x6A
    id_register = WHO_AM_I
    reset_values: ClassVar[dict[int, int]] = {WHO_AM_I: 0x68, CTRL_REG8: ADDRESS_INCREMENT}
    fifo_capacity_bytes = 32 * 12
    start_up_ns = 100 * NS_PER_MS
    mg_per_count = (0.061, 0.732, 0.122, 0.244)
    rates_hz = (0, 14.9, 59.5, 119, 238, 476, 952)
    bandwidths_hz = (0, 5, 19, 38, 76, 100, 100)

    def is_auto_increment_enabled(self) -> bool:
        return bool(self.registers[self.CTRL_REG8] & ADDRESS_INCREMENT)

    def sampling_from_registers(self) -> SamplingConfig | None:
        registers = self.registers
        if not (rate_code := registers[self.CTRL_REG1_G] >> 5):
            return None
        if (range_code := registers[self.CTRL_REG1_G] >> 3 & 3) == 2:
            raise NotImplementedError("range code 2 is reserved on the LSM9DS1")
        is_fifo_enabled = registers[self.CTRL_REG9] & 2 and self._fifo_mode in (
            self.STOP_WHEN_FULL,
            self.CONTINUOUS,
        )
        return SamplingConfig(
            self.rates_hz[rate_code],
            1000 / MDPS_PER_COUNT[range_code],
            1000 / self.mg_per_count[registers[self.CTRL_REG6_XL] >> 3 & 3],
            compute_butterworth_delay_ms(self.bandwidths_hz[rate_code]),
            12 if is_fifo_enabled else 0,
        )

    def encode_packets(self, gyro: CountArray, accel: CountArray, first_tick: int) -> bytes:
        gyro[:, 2] *= -1
        accel[:, 2] *= -1
        if first_tick == self.first_tick:  # Datasheet: the first sample after a FIFO mode change is invalid.
            gyro[0] = 12345
        return np.hstack([gyro, accel]).astype("<i2").tobytes()

    def handle_write(self, register: int, value: int, time_ns: int) -> None:
        if register == self.CTRL_REG8 and value & SW_RESET:
            self.soft_reset(time_ns, 50 * NS_PER_MS)
        elif register == self.FIFO_CTRL and value >> 5 == 0:
            self.clear_fifo()

    def read_status_register(self, register: int) -> int | None:
        slot_count = -(-self.fifo_level_bytes // 12)
        return self.has_overflowed << 6 | slot_count if register == self.FIFO_SRC else None

    def is_fifo_port(self, register: int) -> bool:
        return register in (self.OUT_X_L_G, self.OUT_X_L_XL) and self.is_auto_increment_enabled()

    def read(self, length: int, time_ns: int) -> bytes:
        self._fill_fifo(time_ns)
        if self.is_fifo_port(self.register_pointer) and self.fifo_level_bytes:
            # The oldest FIFO slot remains in the output registers until its last byte is read.
            self._head += (6 if self.register_pointer == self.OUT_X_L_XL else 0) - self._head % 12
        return super().read(length, time_ns)

    @property
    def _fifo_mode(self) -> int:
        return self.registers[self.FIFO_CTRL] >> 5

    def _fill_fifo(self, time_ns: int) -> None:
        if self._fifo_mode == self.STOP_WHEN_FULL and self.sampling and self.sampling.packet_bytes:
            self._tail = 12 * min(
                self.oscillator.count_ticks(time_ns, self.sampling.rate_hz), self.first_tick + 32
            )
        else:
            super()._fill_fifo(time_ns)
