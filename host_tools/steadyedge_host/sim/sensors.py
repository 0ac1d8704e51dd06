"""Gyro and OIS models with bias, noise, delay, clock error and saturation."""

from dataclasses import dataclass

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.rig.schema import Calibration, Vector
from steadyedge_bridge.records import Float64Array, GyroSamples, OisSamples, TimestampArray
from steadyedge_host.sim.motion import Motion
from steadyedge_host.sim.spline import Spline

START_NS = 10_000_000_000
"""The camera clock at motion time 0. It is non-zero, like a real monotonic clock."""
_LOG_MARGIN_S = 0.5
"""Sensor logs extend by this duration before the first frame and after the last."""


@dataclass(frozen=True)
class GyroModel:
    """Gyro parameters. The defaults are a low-noise MEMS gyro with the camera's axes and clock."""

    rate_hz: float = 500.0
    camera_from_gyro: tuple[Vector, Vector, Vector] = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
    """The extrinsic rotation. It may include a reflection."""
    unit_rad_s: float = 1.0
    """The value of one reported unit: `math.radians(1)` for a gyro that reports degrees per second."""
    bias_rad_s: Vector = (0.004, -0.006, 0.003)
    noise_rad_s_rthz: float = 1e-4
    delay_s: float = 0.0
    """Low-pass filter delay, from the measured motion to the timestamp of its sample."""
    offset_s: float = 0.0
    """Gyro clock minus camera clock, at motion time 0."""
    drift: float = 0.0
    """Rate of change of the time offset, in seconds per second."""
    range_rad_s: float = 34.9
    accel_noise_m_s2_rthz: float = 1.5e-3

    def compute_timestamps_ns(self, t_s: Float64Array) -> TimestampArray:
        """Return the gyro timestamps of samples that measure the motion at times `t_s`."""
        total_offset_s = self.offset_s + self.delay_s + self.drift * t_s
        return np.asarray(START_NS + np.round((t_s + total_offset_s) * 1e9).astype(np.int64))

    def generate_samples(self, motion: Motion, seed: int = 0) -> GyroSamples:
        t_s = _compute_sample_times_s(motion, self.rate_hz)
        gyro_from_camera = np.linalg.inv(self.camera_from_gyro)
        noise = np.random.default_rng([seed, 1]).normal(0, np.sqrt(self.rate_hz / 2), (2, len(t_s), 3))
        rates = motion.rate_rad_s(t_s) @ gyro_from_camera.T + self.bias_rad_s
        rates = np.clip(rates + self.noise_rad_s_rthz * noise[0], -self.range_rad_s, self.range_rad_s)
        accel = motion.accel_m_s2(t_s) @ gyro_from_camera.T + self.accel_noise_m_s2_rthz * noise[1]
        return GyroSamples(self.compute_timestamps_ns(t_s), rates / self.unit_rad_s, accel)

    def get_true_calibration(self) -> Calibration:
        """Return the `Calibration` that exactly describes this model."""
        return Calibration(
            camera_from_gyro=self.camera_from_gyro,
            gyro_scale=self.unit_rad_s,
            gyro_bias_rad_s=self.bias_rad_s,
            offset_s=self.offset_s + self.delay_s,
            drift=self.drift,
        )


@dataclass(frozen=True)
class OisModel:
    """A lens-shift stabilizer that compensates pitch and yaw, re-centres itself and has limited travel."""

    limit: float = 0.015
    """Maximum shift in each direction, in image widths. The default is about 1°."""
    corner_hz: float = 1.0
    """High-pass corner frequency. Slower motion is not compensated."""
    strength: float = 0.9
    """The fraction of high-frequency shake that is compensated."""
    rate_hz: float = 200.0
    gain: tuple[tuple[float, float], tuple[float, float]] = ((1e-4, 0.0), (0.0, 1e-4))
    """Principal point shift in image widths per reported unit, as in the rig's `ois_gain`."""
    noise: float = 1e-5
    """Standard deviation of the Hall sensor noise, in image widths."""

    def compute_shift(self, motion: Motion, focal_ratio: float) -> Spline:
        """Return the principal point shift (x, y) in image widths. `focal_ratio` is focal length / width."""
        orientation = motion.quaternions
        pitch_rad_s, yaw_rad_s, _ = motion.rate_rad_s(orientation.times_s - 0.5 / orientation.rate_hz).T
        # Yaw to the right moves the image left, and pitch up moves it down. The lens shift cancels both.
        increments = (
            np.column_stack([yaw_rad_s, -pitch_rad_s]) * self.strength * focal_ratio / orientation.rate_hz
        )
        decay = float(np.exp(-2 * np.pi * self.corner_hz / orientation.rate_hz))
        return Spline(
            orientation.start_s,
            orientation.rate_hz,
            _integrate_with_decay(increments, decay, float(self.limit)),
        )

    def generate_samples(
        self, motion: Motion, shift: Spline, gyro_model: GyroModel, seed: int = 0
    ) -> OisSamples:
        """Return Hall sensor samples of `shift`, timestamped on the clock of `gyro_model`."""
        t_s = _compute_sample_times_s(motion, self.rate_hz)
        measured_shift = shift(t_s) + np.random.default_rng([seed, 2]).normal(0, self.noise, (len(t_s), 2))
        return OisSamples(gyro_model.compute_timestamps_ns(t_s), measured_shift @ np.linalg.inv(self.gain).T)


def _compute_sample_times_s(motion: Motion, rate_hz: float) -> Float64Array:
    return np.arange(-_LOG_MARGIN_S, motion.seconds + _LOG_MARGIN_S, 1 / rate_hz)


@kernel
def _integrate_with_decay(increments: Float64Array, decay: float, limit: float) -> Float64Array:
    shifts = np.zeros_like(increments)
    for i in range(1, len(increments)):
        for axis in range(2):
            shifts[i, axis] = min(max(decay * shifts[i - 1, axis] + increments[i, axis], -limit), limit)
    return shifts
