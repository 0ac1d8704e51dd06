"""Buffers gyro and OIS samples, and integrates or interpolates them over each frame."""

from dataclasses import dataclass, field

import numpy as np

from steadyedge.geometry.rotation import IDENTITY, Quaternion, Vector, compose_rotations, invert_rotation
from steadyedge.kernels.jit import kernel
from steadyedge.motion.records import FrameTiming
from steadyedge.motion.rolling_shutter import (
    KNOT_COUNT,
    KNOT_FRACTIONS,
    get_quaternion,
    integrate_rates,
    row_poses_from_orientations,
)
from steadyedge.motion.sample_buffer import SampleBuffer, find_max_gap_s, has_glitch
from steadyedge.motion.sensor_model import SensorModel, compute_camera_rates_rad_s
from steadyedge_bridge.records import Float64Array, TimestampArray

_SPIKE_FILTER_HISTORY_NS = 100_000_000
"""The spike filter also reads the samples in this interval before a frame."""
_RETENTION_NS = 500_000_000
_CLOCK_MISMATCH_NS = 60_000_000_000
_MAX_TIME_NS = np.iinfo(np.int64).max
_MAX_GYRO_PERIOD_S = 0.04
_MIN_PERIOD_SAMPLE_COUNT, _MAX_PERIOD_SAMPLE_COUNT = 5, 128
_INTERPOLATED_GAP_S = 0.015
"""A gap in the gyro samples of up to this duration is interpolated."""
_INTERPOLATED_GAP_PERIODS = 4
"""A gap of up to this many gyro periods is interpolated, even if it exceeds `_INTERPOLATED_GAP_S`."""
_FINITE_DIFFERENCE_STEP_S = 0.002


@dataclass(frozen=True, eq=False)
class GyroReading:
    row_poses: Float64Array
    previous_from_current: Quaternion
    rate_change_rad_s: Vector
    """The change of rate since the previous frame: the derivative of the rotation by the time offset."""


@dataclass(eq=False)
class SensorFeed:
    model: SensorModel
    gyro: SampleBuffer = field(default_factory=lambda: SampleBuffer.create_empty(3))
    ois: SampleBuffer = field(default_factory=lambda: SampleBuffer.create_empty(2))
    drift_origin_ns: int | None = None
    """The frame time at which `model.offset_s` is exact; by default, the first frame's."""
    gyro_period_s: float = 0.01
    last_window_end_ns: int | None = None
    """The sensor-clock time of the last sample that the last measured frame could use."""

    def add_samples(self, buffer: SampleBuffer, time_ns: TimestampArray, values: Float64Array) -> None:
        end_ns = self.last_window_end_ns
        # Samples on a different clock would never be consumed, so the buffer would grow without bound.
        if (
            end_ns is not None
            and time_ns.min(initial=_MAX_TIME_NS) > end_ns + _CLOCK_MISMATCH_NS
            and not len(buffer.get_samples(end_ns - _RETENTION_NS, end_ns + _CLOCK_MISMATCH_NS)[0])
        ):
            buffer.rejected_count += len(time_ns)
        else:
            buffer.add_samples(time_ns, values)

    def _compute_sensor_time_ns(self, timing: FrameTiming) -> int:
        """Return the mid-exposure time of the middle row, on the sensor clock."""
        origin_ns = timing.time_ns if self.drift_origin_ns is None else self.drift_origin_ns
        return self.model.sensor_ns_from_camera(self.model.compute_mid_exposure_ns(timing), origin_ns)

    def _compute_window_extent_ns(self, timing: FrameTiming) -> int:
        """Return the time from a frame's middle row to the last sample that the frame can use."""
        return round(abs(self.model.get_readout_s(timing) or 0.0) * 5e8 + 1.5e9 * self.gyro_period_s)

    def compute_window_end_ns(self, timing: FrameTiming) -> int:
        """Return the sensor-clock time of the last sample that the frame at `timing` can use."""
        return self._compute_sensor_time_ns(timing) + self._compute_window_extent_ns(timing)

    def is_gyro_late(self, timing: FrameTiming) -> bool:
        """Whether the gyro has recent samples, but they end before the frame's last row."""
        if self.model.camera_from_reported is None:
            return False
        end_ns = self.compute_window_end_ns(timing)
        time_ns, _ = self.gyro.get_samples(end_ns - _RETENTION_NS, end_ns)
        return len(time_ns) > 0 and bool(time_ns[-1] < end_ns - 2e9 * self.gyro_period_s)

    def compute_ois_shift_px(self, timing: FrameTiming, width: int) -> Float64Array:
        """Return the principal point shift at each knot of the row poses."""
        if self.model.ois_gain is None:
            return np.zeros((KNOT_COUNT, 2))
        middle_ns = self._compute_sensor_time_ns(timing)
        time_ns, position = self.ois.get_samples(
            middle_ns - _RETENTION_NS, self.compute_window_end_ns(timing)
        )
        knot_times_s = KNOT_FRACTIONS * (self.model.get_readout_s(timing) or 0.0)
        sample_times_s = self.model.camera_s_from_sensor(time_ns, middle_ns)
        return self.model.interpolate_ois_shift(sample_times_s, position, knot_times_s) * width

    def read_gyro(
        self, previous_timing: FrameTiming, timing: FrameTiming, shift_px: Float64Array
    ) -> GyroReading | None:
        """Integrate from `previous_timing` to `timing`. Return None without extrinsics or valid samples."""
        if self.model.camera_from_reported is None:
            return None
        model, middle_ns = self.model, self._compute_sensor_time_ns(timing)
        previous_s = (
            model.compute_mid_exposure_ns(previous_timing) - model.compute_mid_exposure_ns(timing)
        ) / 1e9
        readout_s = model.get_readout_s(timing) or 0.0
        start_s = min(previous_s, -abs(readout_s) / 2)
        time_ns, reported_rates = self.gyro.get_samples(
            middle_ns + round(start_s * 1e9) - _SPIKE_FILTER_HISTORY_NS,
            middle_ns + self._compute_window_extent_ns(timing),
        )
        row_poses, rotation, rate_change_rad_s = _integrate_frame(
            model.camera_s_from_sensor(time_ns, middle_ns),
            compute_camera_rates_rad_s(reported_rates, self.model.camera_from_reported, model.bias_rad_s),
            (start_s, previous_s, readout_s),
            max(_INTERPOLATED_GAP_PERIODS * self.gyro_period_s, _INTERPOLATED_GAP_S),
            shift_px,
        )
        return GyroReading(row_poses, rotation, rate_change_rad_s) if len(row_poses) else None

    def finish_frame(self, timing: FrameTiming, *, is_continuous: bool) -> None:
        """Update the gyro period estimate, and allow the buffers to discard older samples."""
        if self.drift_origin_ns is None:
            self.drift_origin_ns = timing.time_ns
        self.last_window_end_ns = end_ns = self.compute_window_end_ns(timing)
        time_ns = self.gyro.get_samples(end_ns - _RETENTION_NS, end_ns)[0][-_MAX_PERIOD_SAMPLE_COUNT:]
        if len(time_ns) >= _MIN_PERIOD_SAMPLE_COUNT:
            # The two longest intervals may be gaps. A third long interval indicates batched timestamps.
            intervals_ns = np.sort(time_ns[1:] - time_ns[:-1])
            period_ns = max(intervals_ns[len(intervals_ns) // 2], 0.6 * intervals_ns[-3])
            self.gyro_period_s = min(float(period_ns) / 1e9, _MAX_GYRO_PERIOD_S)
        # Only `get_samples` discards old OIS samples, and without `ois_gain` nothing else calls it.
        if self.ois.pending_batches:
            self.ois.get_samples(end_ns, end_ns)
        if is_continuous:
            start_ns = end_ns - _RETENTION_NS - _SPIKE_FILTER_HISTORY_NS
            self.gyro.retention_start_ns = self.ois.retention_start_ns = start_ns


@kernel
def _integrate_frame(
    sample_times_s: Float64Array, rate_rad_s: Float64Array, frame_times_s: Vector, max_gap_s: float,
    shift_px: Float64Array,
) -> tuple[Float64Array, Quaternion, Vector]:  # fmt: skip
    """Return the fields of a `GyroReading`, with no row poses if the samples have a gap or a glitch.

    Times are relative to the frame's middle row.
    """
    start_s, previous_s, readout_s = frame_times_s
    gap_s = find_max_gap_s(sample_times_s, start_s, abs(readout_s) / 2)
    if gap_s > max_gap_s or has_glitch(sample_times_s, rate_rad_s, start_s):
        return np.empty((0, 6)), IDENTITY, (0.0, 0.0, 0.0)
    query_s = np.empty(3 + KNOT_COUNT)
    query_s[0], query_s[1], query_s[2] = (
        previous_s - _FINITE_DIFFERENCE_STEP_S,
        previous_s,
        -_FINITE_DIFFERENCE_STEP_S,
    )
    for k in range(KNOT_COUNT):
        query_s[3 + k] = KNOT_FRACTIONS[k] * readout_s
    poses = integrate_rates(sample_times_s, rate_rad_s, query_s)
    rotation = compose_rotations(
        invert_rotation(get_quaternion(poses, 1)), get_quaternion(poses, 3 + KNOT_COUNT // 2)
    )
    shifted_rotation = compose_rotations(invert_rotation(get_quaternion(poses, 0)), get_quaternion(poses, 2))
    scale = 2 / _FINITE_DIFFERENCE_STEP_S
    rate_change_rad_s = (
        (rotation[1] - shifted_rotation[1]) * scale,
        (rotation[2] - shifted_rotation[2]) * scale,
        (rotation[3] - shifted_rotation[3]) * scale,
    )
    return row_poses_from_orientations(poses[3:], shift_px), rotation, rate_change_rad_s
