"""Ground-truth camera trajectories. World axes: x right, y down, z along the street. Time is in seconds."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from steadyedge.kernels.jit import kernel
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import Float64Array, GyroSamples
from steadyedge_host.sim.motion_profiles import CAMERA_HEIGHT_M, MOTION_PROFILES, MotionKind
from steadyedge_host.sim.signals import RandomSignalGenerator
from steadyedge_host.sim.spline import Spline

GRAVITY_M_S2 = np.array([0.0, 9.80665, 0.0])
MARGIN_S = 1.0
"""Generated motion extends by this duration before time 0 and after its end."""
MOTION_KINDS: tuple[MotionKind, ...] = get_args(MotionKind)
_LOG_KNOT_RATE_HZ = 500.0


@dataclass(frozen=True, eq=False)
class Motion:
    """Pose as a function of time, constant outside its range. Methods take a scalar time or an array."""

    seconds: float
    quaternions: Spline
    """`world_from_camera` as (x, y, z, w) quaternions, with continuous sign."""
    positions_m: Spline
    """The camera position in world axes. The ground is at y = 0, so a camera above it has negative y."""

    def world_from_camera(self, t_s: ArrayLike) -> Rotation:
        return Rotation.from_quat(self.quaternions(t_s))

    def rate_rad_s(self, t_s: ArrayLike) -> Float64Array:
        """Return the angular velocity in camera axes at times `t_s`."""
        quaternion, derivative = self.quaternions(t_s), self.quaternions(t_s, 1)
        half_rate = (
            quaternion[..., 3:] * derivative[..., :3]
            - derivative[..., 3:] * quaternion[..., :3]
            - np.cross(quaternion[..., :3], derivative[..., :3])
        )
        return np.asarray(2 * half_rate / np.sum(quaternion * quaternion, axis=-1, keepdims=True))

    def position_m(self, t_s: ArrayLike) -> Float64Array:
        return self.positions_m(t_s)

    def accel_m_s2(self, t_s: ArrayLike) -> Float64Array:
        """Return the specific force in camera axes at `t_s`: (0, -9.8, 0) when level and stationary."""
        world_force_m_s2 = self.positions_m(t_s, 2) - GRAVITY_M_S2
        return np.asarray(self.world_from_camera(t_s).apply(world_force_m_s2, inverse=True))

    @classmethod
    def from_angles(
        cls, start_s: float, rate_hz: float, angles_rad: Float64Array, positions_m: Float64Array
    ) -> "Motion":
        """Create a motion from `positions_m` and `angles_rad`, sampled at `rate_hz` from `start_s`.

        The angles are pitch (up), yaw (right) and roll (clockwise).
        """
        (sp, sy, sr), (cp, cy, cr) = np.sin(angles_rad.T / 2), np.cos(angles_rad.T / 2)
        # Apply yaw, then pitch, then roll. The expanded form is many times faster than `Rotation.from_euler`.
        quaternions = np.column_stack(
            [
                cy * sp * cr + sy * cp * sr,
                sy * cp * cr - cy * sp * sr,
                cy * cp * sr - sy * sp * cr,
                cy * cp * cr + sy * sp * sr,
            ]
        )
        seconds = 2 * start_s + (len(angles_rad) - 1) / rate_hz
        return cls(seconds, Spline(start_s, rate_hz, quaternions), Spline(start_s, rate_hz, positions_m))

    @classmethod
    def from_gyro(
        cls, samples: GyroSamples, camera_from_gyro: ArrayLike | None = None, speed_m_s: float = 0.0
    ) -> "Motion":
        """Integrate the gyro `samples` from a level initial pose, moving along z at `speed_m_s`."""
        is_finite = np.isfinite(samples.rate_rad_s).all(axis=1)
        time_ns, unique_indices = np.unique(samples.time_ns[is_finite], return_index=True)
        if len(time_ns) < 2:
            raise InputError(
                f"The gyro log needs 2 finite samples with distinct timestamps, but has {len(time_ns)}. "
                "Use a longer log.",
                code="motion.too_few_samples",
            )
        rates = samples.rate_rad_s[is_finite][unique_indices]
        if camera_from_gyro is not None:
            rates = rates @ np.transpose(np.asarray(camera_from_gyro))
        sample_times_s = (time_ns - time_ns[0]) / 1e9
        t_s = np.arange(int(sample_times_s[-1] * _LOG_KNOT_RATE_HZ) + 2) / _LOG_KNOT_RATE_HZ
        midpoints_s = (t_s[1:] + t_s[:-1]) / 2
        rotation_vectors = (
            np.column_stack([np.interp(midpoints_s, sample_times_s, axis_rates) for axis_rates in rates.T])
            / _LOG_KNOT_RATE_HZ
        )
        quaternions = _accumulate_quaternions(Rotation.from_rotvec(rotation_vectors).as_quat())
        positions_m = np.outer(t_s, [0, 0, speed_m_s]) - [0, CAMERA_HEIGHT_M, 0]
        return cls(
            float(sample_times_s[-1]),
            Spline(0, _LOG_KNOT_RATE_HZ, quaternions),
            Spline(0, _LOG_KNOT_RATE_HZ, positions_m),
        )


@kernel
def _accumulate_quaternions(increments: Float64Array) -> Float64Array:
    """Return the cumulative product of the quaternions `increments`, starting with the identity."""
    products = np.zeros((len(increments) + 1, 4))
    products[0, 3] = 1
    for i in range(len(increments)):
        x, y, z, w = products[i]
        a, b, c, d = increments[i]
        products[i + 1, 0] = w * a + x * d + y * c - z * b
        products[i + 1, 1] = w * b + y * d + z * a - x * c
        products[i + 1, 2] = w * c + z * d + x * b - y * a
        products[i + 1, 3] = w * d - x * a - y * b - z * c
    return products


def generate_motion(kind: MotionKind, seconds: float, seed: int = 0, intensity: float = 1.0) -> Motion:
    """Generate a random motion. `intensity` scales the shake but not the intended rotation or translation."""
    if kind not in MOTION_PROFILES:
        raise ConfigError(
            f"Unknown motion kind {kind!r}. Use one of: {', '.join(MOTION_KINDS)}.",
            code="motion.unknown_kind",
        )
    if not 0 < seconds < np.inf:
        raise ConfigError(
            f"seconds={seconds} is not a valid duration. Use a positive, finite value.",
            code="motion.invalid_duration",
        )
    generate_components, rate_hz = MOTION_PROFILES[kind]
    t_s = np.arange(int(np.ceil((seconds + 2 * MARGIN_S) * rate_hz)) + 1) / rate_hz - MARGIN_S
    components = generate_components(
        RandomSignalGenerator(np.random.default_rng([seed, MOTION_KINDS.index(kind)]), t_s, rate_hz)
    )
    angles_rad = components.intended_rad + intensity * components.shake_rad
    positions_m = components.intended_m + intensity * components.shake_m
    motion = Motion.from_angles(-MARGIN_S, rate_hz, angles_rad.T, np.ascontiguousarray(positions_m.T))
    return Motion(seconds, motion.quaternions, motion.positions_m)
