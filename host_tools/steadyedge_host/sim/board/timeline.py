"""Maps the simulated board's clock to its ground-truth motion."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from steadyedge.rig.schema import Simulation
from steadyedge_bridge.records import Float64Array, TimestampArray
from steadyedge_host.sim.motion import Motion, generate_motion
from steadyedge_host.sim.sensors import OisModel
from steadyedge_host.sim.spline import Spline

LOOP_S = 3.0
"""Loop duration. It exceeds calibration's time offset search range, so that the offset is unambiguous."""
_CROSS_FADE_S = 0.7
_UNLOOPED_DURATION_S = 180.0
_LOOKUP_TABLE_RATE_HZ = 4000.0
_MAX_KNOT_COUNT = 64
_MAX_ELAPSED_NS = 10**15
OIS_MODEL = OisModel()
_OIS_FOCAL_RATIO = 0.75


class MotionTimeline:
    """Ground-truth motion at any clock time. One thread may call `slew_time` while others read.

    Motion time advances at approximately the clock's rate. `slew_time` adjusts that rate so that camera
    frames coincide with pre-rendered frames, and the gyro rates include the adjustment.
    """

    def __init__(self, settings: Simulation, has_ois: bool, now_ns: int) -> None:
        self.is_looping = settings.loop
        seconds = LOOP_S + _CROSS_FADE_S if self.is_looping else _UNLOOPED_DURATION_S
        motion = generate_motion(settings.motion, seconds, settings.seed, settings.intensity)
        self.motion = _create_periodic_motion(motion) if self.is_looping else motion
        self.ois_shift = OIS_MODEL.compute_shift(self.motion, _OIS_FOCAL_RATIO) if has_ois else None
        self._start_ns = now_ns
        self._knots = np.array([[-_MAX_ELAPSED_NS, 0, _MAX_ELAPSED_NS]] * 2, float) * [[1], [1e-9]]
        """Piecewise-linear time map. Row 0 is nanoseconds since `_start_ns`, and row 1 is motion seconds."""
        if (
            self.is_looping
        ):  # Lookup tables make each gyro poll several times cheaper than evaluating the motion.
            t_s = np.arange(-2, LOOP_S * _LOOKUP_TABLE_RATE_HZ + 3) / _LOOKUP_TABLE_RATE_HZ
            self._rate_table = Spline(t_s[0], _LOOKUP_TABLE_RATE_HZ, self.motion.rate_rad_s(t_s))
            self._accel_table = Spline(t_s[0], _LOOKUP_TABLE_RATE_HZ, self.motion.accel_m_s2(t_s))

    def motion_s_from_clock_ns(self, time_ns: ArrayLike) -> Float64Array:
        """Convert clock time `time_ns` to motion time, which wraps at `LOOP_S` if the motion is looping."""
        t_s = np.interp(np.asarray(time_ns) - self._start_ns, *self._knots)
        return np.asarray(t_s % LOOP_S if self.is_looping else t_s)

    def slew_time(self, now_ns: int, correction_s: float, duration_ns: int, time_scale: float) -> None:
        """From `now_ns`, advance motion time at `time_scale`, plus `correction_s` over `duration_ns`."""
        elapsed_ns = now_ns - self._start_ns
        knot_offsets_ns = np.array([0, duration_ns, _MAX_ELAPSED_NS], float)
        motion_times_s = (
            np.interp(elapsed_ns, *self._knots)
            + time_scale * knot_offsets_ns / 1e9
            + [0, correction_s, correction_s]
        )
        past_knots = self._knots[:, self._knots[0] < elapsed_ns][:, -_MAX_KNOT_COUNT:]
        self._knots = np.hstack([past_knots, [elapsed_ns + knot_offsets_ns, motion_times_s]])

    def world_from_camera(self, time_ns: ArrayLike) -> Rotation:
        return self.motion.world_from_camera(self.motion_s_from_clock_ns(time_ns))

    def compute_rate_rad_s(self, time_ns: TimestampArray) -> Float64Array:
        """Return the angular velocity in camera axes at the clock times `time_ns`."""
        t_s = self.motion_s_from_clock_ns(time_ns)
        if not self.is_looping:
            return self.motion.rate_rad_s(t_s)
        time_scale = (self.motion_s_from_clock_ns(time_ns + 100_000) - t_s) % LOOP_S * 1e4
        return np.asarray(self._rate_table(t_s) * time_scale[:, None])

    def compute_accel_m_s2(self, time_ns: TimestampArray) -> Float64Array:
        return (self._accel_table if self.is_looping else self.motion.accel_m_s2)(
            self.motion_s_from_clock_ns(time_ns)
        )

    def compute_ois_counts(self, time_ns: TimestampArray) -> Float64Array:
        assert self.ois_shift is not None
        return np.asarray(self.ois_shift(self.motion_s_from_clock_ns(time_ns)) / np.diagonal(OIS_MODEL.gain))


def _create_periodic_motion(motion: Motion) -> Motion:
    """Return a seamless periodic motion with the shake of `motion` and no net displacement."""
    rate_hz = motion.quaternions.rate_hz
    loop_knot_count, fade_knot_count = round(LOOP_S * rate_hz), round(_CROSS_FADE_S * rate_hz)
    t_s = np.arange(loop_knot_count + fade_knot_count) / rate_hz
    poses = np.hstack([motion.world_from_camera(t_s).as_rotvec(), motion.position_m(t_s)])
    poses -= np.outer(t_s / LOOP_S, (poses[loop_knot_count:] - poses[:fade_knot_count]).mean(axis=0))
    fade_weights = np.sin(np.linspace(0, np.pi / 2, fade_knot_count))[:, None] ** 2
    poses[:fade_knot_count] = (
        fade_weights * poses[:fade_knot_count] + (1 - fade_weights) * poses[loop_knot_count:]
    )
    # Add a period on each side, for exposures that cross the loop boundary and for the OIS to converge.
    poses = np.tile(poses[:loop_knot_count], (3, 1))
    quaternions = Rotation.from_rotvec(poses[:, :3]).as_quat()
    return Motion(
        LOOP_S, Spline(-LOOP_S, rate_hz, quaternions), Spline(-LOOP_S, rate_hz, poses[:, 3:].copy())
    )
