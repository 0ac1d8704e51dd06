"""The first stage of the pose core: estimates the real camera's motion in each frame period from records."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadyedge.core.records import FrameRecord, Record
from steadyedge.core.state import MotionState
from steadyedge.geometry.lens import Lens
from steadyedge.geometry.rotation import (
    IDENTITY,
    Quaternion,
    apply_rotation_vector,
    compute_relative_rotation,
    quaternion_from_rotation_vector,
    rotation_vector_from_quaternion,
)
from steadyedge.motion.estimator import FrameMotion, MotionEstimator
from steadyedge.motion.records import NO_FLOW, FrameTiming
from steadyedge.motion.rotation_fit import rotate_points
from steadyedge.motion.sensor_feed import SensorFeed
from steadyedge.motion.sensor_model import SensorModel
from steadyedge.motion.wobble import create_zero_field
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import Float64Array, GyroSamples, OisSamples

_MAX_GYRO_DELAY_FRAMES = 2
"""A frame waits at most this many look-ahead frames for late gyro samples, then is measured without them."""
_MAX_FOCAL_CHANGE_PER_FRAME = 0.004
"""The relative rate of the ramp to a newly calibrated focal length. A step would be visible in the output."""


class MeasuredFrame(NamedTuple):
    """The motion stage's output for one frame period."""

    time_ns: int | None
    """The frame timestamp, or None for a dropped frame."""
    motion: FrameMotion
    lens: Lens
    source_from_real: Quaternion | None = None
    """For a synthesized frame, the predicted camera rotation since the image that it reuses."""
    is_gyro_newly_rejected: bool = False


def create_motion_state(rig: Rig, size: tuple[int, int], drift_origin_ns: int | None = None) -> MotionState:
    """`drift_origin_ns` is the time at which `rig`'s time offset is exact (default: the first frame's)."""
    lens = _scale_rig_lens(rig, size)
    feed = SensorFeed(SensorModel.from_calibration(rig.calibration), drift_origin_ns=drift_origin_ns)
    return MotionState(lens, lens, MotionEstimator(feed))


class MotionStage:
    """Estimates camera motion from gyro samples, OIS samples and optical flow, for frames of `size`.

    `PoseCore` passes `state` in order to save and restore it. Other callers omit it.
    """

    def __init__(self, rig: Rig, size: tuple[int, int], *, state: MotionState | None = None) -> None:
        self._state, self._size = state or create_motion_state(rig, size), size
        self._max_pending_count = min(_MAX_GYRO_DELAY_FRAMES, rig.stabilization.lookahead)

    @property
    def lens(self) -> Lens:
        return self._state.lens

    @property
    def period_s(self) -> float:
        """The current estimate of the frame period."""
        return self._state.estimator.frame_period.period_s

    @property
    def pending_frame_count(self) -> int:
        """The number of frames that wait for late gyro samples."""
        return len(self._state.pending_records)

    def push_record(self, record: Record) -> list[MeasuredFrame]:
        """Add `record` without copying its arrays, and return the frames that can now be measured."""
        state, feed = self._state, self._state.estimator.feed
        if isinstance(record, GyroSamples):
            feed.add_samples(feed.gyro, record.time_ns, record.rate_rad_s)
        elif isinstance(record, OisSamples):
            feed.add_samples(feed.ois, record.time_ns, record.position)
        elif isinstance(record, Rig):
            state.estimator.set_sensor_model(SensorModel.from_calibration(record.calibration))
            state.target_lens = _scale_rig_lens(record, self._size)
        else:
            state.pending_records.append(record)
            return self._process_pending_records(self._max_pending_count)
        return []

    def flush(self) -> list[MeasuredFrame]:
        """Measure the frames that wait for late gyro samples."""
        return self._process_pending_records(0)

    def predict_points_px(self, timing: FrameTiming, points_px: Float64Array) -> Float64Array:
        """Predict the positions of the last frame's `points_px` in the frame at `timing`."""
        image_timings = [record.timing for record in self._state.pending_records if not record.is_synthesized]
        rotation = self._state.estimator.predict_rotation(
            image_timings[-1] if image_timings else None, timing
        )
        return rotate_points(self._state.lens.to_array(), rotation, points_px)

    def _process_pending_records(self, max_pending_count: int) -> list[MeasuredFrame]:
        records, estimator, frames = self._state.pending_records, self._state.estimator, []
        while records and (
            len(records) > max_pending_count or not estimator.feed.is_gyro_late(records[0].timing)
        ):
            record = records.pop(0)
            if record.is_synthesized and estimator.last_row_poses is not None:
                frames.append(self._predict_frame(record.timing, estimator.last_row_poses))
            else:
                frames += self._measure_frame(record)
        return frames

    def _measure_frame(self, record: FrameRecord) -> list[MeasuredFrame]:
        """Return the frame for `record`, preceded by one entry for each frame that was dropped before it."""
        state, estimator = self._state, self._state.estimator
        if state.lens is not state.target_lens and state.lens != state.target_lens:
            state.lens = _ramp_focal_length(state.lens, state.target_lens)
        was_gyro_valid = estimator.gyro_monitor.is_gyro_valid
        predicted_motion = state.prediction and self._predict_motion(record.timing, np.empty(0))
        motion = estimator.estimate_motion(record.timing, record.flow, state.lens)
        if predicted_motion and state.prediction:
            # `motion` spans all synthesized frames, so this frame absorbs their prediction error.
            gap_rad = motion.delta_rotation_rad * motion.period_count
            delta_rad = compute_relative_rotation(
                state.prediction[1], quaternion_from_rotation_vector(*gap_rad.tolist())
            )
            motion = replace(
                predicted_motion,
                source=motion.source,
                delta_rotation_rad=predicted_motion.delta_rotation_rad
                if motion.source == "none"
                else delta_rad,
                row_poses=motion.row_poses,
            )
            state.prediction = None
        is_rejected = was_gyro_valid and not estimator.gyro_monitor.is_gyro_valid
        return [
            *(MeasuredFrame(None, motion, state.lens) for _ in range(motion.period_count - 1)),
            MeasuredFrame(record.timing.time_ns, motion, state.lens, is_gyro_newly_rejected=is_rejected),
        ]

    def _predict_frame(self, timing: FrameTiming, row_poses: Float64Array) -> MeasuredFrame:
        """Return a synthesized frame. The estimator is not updated, so that optical flow can span the gap."""
        state = self._state
        motion = self._predict_motion(timing, row_poses)
        source_from_previous = state.prediction[1] if state.prediction else IDENTITY
        source_from_real = apply_rotation_vector(source_from_previous, motion.delta_rotation_rad)
        state.prediction = timing, source_from_real
        return MeasuredFrame(timing.time_ns, motion, state.lens, source_from_real)

    def _predict_motion(self, timing: FrameTiming, row_poses: Float64Array) -> FrameMotion:
        estimator, previous_timing = (
            self._state.estimator,
            self._state.prediction and self._state.prediction[0],
        )
        if estimator.is_using_gyro:
            rotation = estimator.predict_rotation(previous_timing, timing)
            delta_rad = np.array(rotation_vector_from_quaternion(rotation))
        else:
            delta_rad = estimator.mean_delta_rotation_rad
        return FrameMotion(
            source="gyro" if estimator.is_using_gyro else "none",
            delta_rotation_rad=delta_rad,
            period_count=1,
            row_poses=row_poses,
            wobble_acceleration_px=create_zero_field(),
            flow=NO_FLOW,
            ois_delta_px=np.zeros(2),
        )


def _scale_rig_lens(rig: Rig, size: tuple[int, int]) -> Lens:
    return (rig.lens or Lens.create_pinhole(size)).scale_to_size(size)


def _ramp_focal_length(lens: Lens, target_lens: Lens) -> Lens:
    focal_ratio = lens.focal_px[0] / target_lens.focal_px[0]
    if abs(focal_ratio - 1) <= _MAX_FOCAL_CHANGE_PER_FRAME:
        return target_lens
    focal_ratio *= 1 + (_MAX_FOCAL_CHANGE_PER_FRAME if focal_ratio < 1 else -_MAX_FOCAL_CHANGE_PER_FRAME)
    return target_lens.with_focal_scale(focal_ratio)
