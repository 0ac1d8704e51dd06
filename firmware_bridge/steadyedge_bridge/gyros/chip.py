"""The description of an IMU for the FIFO reader. A driver is one `Chip` value, and performs no I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GRAVITY_M_S2 = 9.80665
Int16Array = NDArray[np.int16]


class RegisterWrite(NamedTuple):
    register: int
    value: int
    delay_ms: int = 0
    """The required delay before the next access."""
    mask: int = 0xFF
    """The bits to replace. The register's other bits are preserved by a read-modify-write."""
    may_nack: bool = False
    """Whether the chip may apply the write without acknowledging it."""


@dataclass(frozen=True)
class SamplingMode:
    """The register configuration and the scale factors of one sample rate and range."""

    writes: tuple[RegisterWrite, ...]
    """The sequence from reset to valid samples. The first write is a sentinel that is read back to detect
    a brown-out, so its value must differ from the register's default and stay readable."""
    dps_per_count: float
    g_per_count: float
    delay_s: float
    """The group delay of the gyro's low-pass filter."""


@dataclass(frozen=True)
class SlotReadFallback:
    """The parameters of the multi-sample burst-read test, and of single-sample reads if the test fails."""

    one_shot_writes: tuple[RegisterWrite, ...]
    """The writes that empty the FIFO and configure it to stop when full."""
    level_mask: int
    """The bits of the FIFO level register that hold the sample count."""
    registers: tuple[int, ...]
    """The registers of the oldest sample's equal-sized parts, in read order."""
    max_rate_hz: float
    """The highest sample rate that is sustainable with one transaction per element of `registers`."""


@dataclass(frozen=True)
class Chip:
    name: str
    addresses: tuple[int, ...]
    id_register: int
    ids: tuple[int, ...]
    rates_hz: tuple[float, ...]
    """The supported sample rates, in descending order."""
    reset_write: RegisterWrite
    create_mode: Callable[[float, int], SamplingMode]
    """Creates the `SamplingMode` for one of `rates_hz` and a full-scale range in degrees per second."""
    flush_writes: tuple[RegisterWrite, ...]
    """The writes that empty the FIFO and leave it enabled."""
    fifo_bytes: int
    sample_bytes: int
    level_register: int
    level_bytes: int
    decode_level: Callable[[bytes], int]
    """Converts the FIFO level registers to a byte count, which is `fifo_bytes` if they flag an overflow."""
    data_register: int
    decode_samples: Callable[[bytes], tuple[Int16Array, Int16Array] | None]
    """Converts whole samples to gyro and accelerometer counts of shape (n, 3), or None if malformed."""
    id_bank_writes: tuple[RegisterWrite, ...] = ()
    """The writes that select the register bank that contains `id_register`."""
    slot_fallback: SlotReadFallback | None = None
    bus_setup_writes: tuple[RegisterWrite, ...] = ()
    """The writes that configure the I2C interface after each reset."""
    clone_ids: tuple[int, ...] = ()
    """The values in `ids` that clones of other chips report."""
    has_sample_headers: bool = False
    """Whether `decode_samples` detects a misaligned FIFO."""
    is_left_handed: bool = False
    """Whether the chip's native axes are left-handed, for both sensors."""


def estimate_filter_delay_s(cutoff_hz: float) -> float:
    """Return the group delay of a second-order Butterworth filter, for datasheets with only `cutoff_hz`."""
    return math.sqrt(2) / (2 * math.pi * cutoff_hz)
