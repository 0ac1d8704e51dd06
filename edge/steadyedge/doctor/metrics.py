"""Gyro statistics, and the acceptance limits that `doctor` and the hardware tests both apply."""

from dataclasses import dataclass

import numpy as np

from steadyedge_bridge.gyros.chip import GRAVITY_M_S2
from steadyedge_bridge.records import Float64Array, GyroSamples

MAX_SENSOR_RATE_ERROR = 0.08
MAX_CAMERA_RATE_ERROR = 0.03
MAX_JITTER_S = 0.001
"""Under fast shake, a timing error of this size leaves about 1 px of residual motion."""
MAX_BUS_LOAD = 0.8
MAX_GRAVITY_ERROR_G = 0.2
"""An uncalibrated MEMS accelerometer can have an error of 0.1 g."""
MAX_NOISE_RAD_S = 0.02
MAX_BIAS_RAD_S = 0.55
"""This limit covers the bias of 30°/s that the LSM9DS1's datasheet allows."""
MIN_BRIGHTNESS, MAX_BRIGHTNESS = 0.005, 0.9
_GRAVITY_WINDOW_COUNT = 20


@dataclass(frozen=True)
class GyroStatistics:
    """Statistics of gyro samples. Each `_rad_s` field is the maximum over the three axes."""

    std_rad_s: float
    """The standard deviation of the rate: the noise of a stationary gyro, otherwise dominated by motion."""
    high_frequency_noise_rad_s: float
    """The noise estimated from second differences, which exclude smooth motion and low-frequency noise."""
    mean_rad_s: float
    gravity_g: float | None
    stuck_axes: str
    """The axes with a constant value, such as "xz"."""

    @classmethod
    def from_samples(cls, samples: GyroSamples) -> "GyroStatistics":
        rates_rad_s = samples.rate_rad_s
        return cls(
            float(rates_rad_s.std(axis=0).max()),
            float(np.diff(rates_rad_s, 2, axis=0).std(axis=0).max() / np.sqrt(6)),
            float(np.abs(rates_rad_s.mean(axis=0)).max()),
            None if samples.accel_m_s2 is None else _measure_gravity_g(samples.accel_m_s2),
            "".join(axis for axis, span in zip("xyz", np.ptp(rates_rad_s, axis=0), strict=True) if span == 0),
        )


def _measure_gravity_g(accel_m_s2: Float64Array) -> float:
    """Return the median magnitude in g of the windowed means of `accel_m_s2`.

    The windows are long enough to cancel vibration, and too short for significant rotation.
    """
    windows = np.array_split(accel_m_s2, min(_GRAVITY_WINDOW_COUNT, len(accel_m_s2)))
    return float(np.median([np.linalg.norm(window.mean(axis=0)) for window in windows]) / GRAVITY_M_S2)
