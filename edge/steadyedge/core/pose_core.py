"""Connects the motion stage to the path stage, counts their events, and saves and restores their state."""

from steadyedge.core.motion_stage import MeasuredFrame, MotionStage, create_motion_state
from steadyedge.core.path_stage import PathStage, PlannedFrame
from steadyedge.core.records import FrameRecord, FrameTransform, Record
from steadyedge.core.snapshot import deserialize_state, serialize_state
from steadyedge.core.state import CoreState, PathState, StatisticsState
from steadyedge.core.status import CoreStatus
from steadyedge.motion.records import FrameTiming
from steadyedge.planning.factory import create_planner, rebind_planner
from steadyedge.planning.planner import Planner
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import Float64Array

ALGORITHM_VERSION = 1
"""Identifies the mapping from records to meshes. `replay --verify` needs a log with the same version.

Increment it for any change that alters the results by more than rounding, the shipped model included, then
run `python -m tests.support.reference_output`. A test compares the results with that reference.
"""

COUNTER_KEYS = (
    "frames_with_gyro", "frames_with_flow", "source_changes", "gyro_set_aside", "frames_guarded",
    "frames_with_correction_cut", "frames_synthesized",
)  # fmt: skip
"""The core's keys in `Stabilizer.stats`, in output order. The planner adds its own."""


class PoseCore:
    """Computes one `FrameTransform` for each `FrameRecord`, `lookahead` frames later.

    `planner` defaults to the one that the rig selects. `drift_origin_ns` is the frame time at which the rig's
    time offset is exact; by default, the first frame's. Only `from_state_json` passes `state`.
    """

    def __init__(
        self,
        rig: Rig,
        size: tuple[int, int],
        *,
        planner: Planner | None = None,
        drift_origin_ns: int | None = None,
        state: CoreState | None = None,
    ) -> None:
        settings = rig.stabilization
        state = state or CoreState(
            create_motion_state(rig, size, drift_origin_ns),
            PathState(planner or create_planner(settings)),
            StatisticsState(),
        )
        self._state, self._lookahead = state, settings.lookahead
        self._motion_stage = MotionStage(rig, size, state=state.motion)
        self._path_stage = PathStage(settings, state.motion.lens, state.path.planner, state=state.path)

    @classmethod
    def from_state_json(cls, rig: Rig, state_json: str) -> "PoseCore":
        """Resume from `serialize_state`. `rig` must have the stabilization settings of the saved core."""
        state = deserialize_state(state_json)
        rebind_planner(state.path.planner, rig.stabilization)
        return cls(rig, (state.motion.lens.width, state.motion.lens.height), state=state)

    def serialize_state(self) -> str:
        return serialize_state(self._state)

    @property
    def status(self) -> CoreStatus:
        motion, path = self._state.motion, self._state.path
        estimator, feed = motion.estimator, motion.estimator.feed
        return CoreStatus(
            lens=motion.lens,
            planner_name=path.planner.name,
            drift_origin_ns=feed.drift_origin_ns,
            has_gyro_extrinsics=feed.model.camera_from_reported is not None,
            is_gyro_valid=bool(estimator.gyro_monitor.is_gyro_valid),
            is_using_gyro=estimator.is_using_gyro,
            delta_rotation_rad=tuple(estimator.delta_rotation_rad.tolist()),
            mean_delta_rotation_rad=tuple(estimator.mean_delta_rotation_rad.tolist()),
            time_offset_s=feed.model.offset_s,
            gyro_bias_rad_s=tuple(feed.model.bias_rad_s.tolist()),
            buffered_gyro_sample_count=feed.gyro.sample_count,
            rejected_gyro_sample_count=feed.gyro.rejected_count,
            pending_times_ns=(
                *(frame.time_ns for frame in path.pending_frames if frame.time_ns is not None),
                *(record.timing.time_ns for record in motion.pending_records),
            ),
            counters=self._state.statistics.counters | path.planner.get_counters(),
        )

    @property
    def is_using_gyro(self) -> bool:
        """`status.is_using_gyro`, without the cost of copying the other values."""
        return self._state.motion.estimator.is_using_gyro

    def push_record(self, record: Record) -> list[FrameTransform]:
        """Add `record` without copying its arrays, and return the transforms that are now complete."""
        frames = self._motion_stage.push_record(record)
        if not isinstance(record, FrameRecord):
            return []
        # Frames that wait for the gyro use part of the look-ahead, so the total delay is constant.
        return self._plan_frames(frames, self._lookahead - self._motion_stage.pending_frame_count)

    def flush(self) -> list[FrameTransform]:
        """Return the transforms of all frames in the look-ahead buffer."""
        return self._plan_frames(self._motion_stage.flush(), 0)

    def predict_points_px(self, timing: FrameTiming, points_px: Float64Array) -> Float64Array:
        """Predict the positions of the last frame's `points_px` in the frame at `timing`."""
        return self._motion_stage.predict_points_px(timing, points_px)

    def compute_window_end_ns(self, timing: FrameTiming) -> int:
        """Return the sensor-clock time of the last sample that the frame at `timing` can use."""
        return self._state.motion.estimator.feed.compute_window_end_ns(timing)

    def _plan_frames(self, frames: list[MeasuredFrame], max_pending_count: int) -> list[FrameTransform]:
        for frame in frames:
            self._count_event("gyro_set_aside", frame.is_gyro_newly_rejected)
            self._path_stage.add_frame(frame)
        planned_frames = self._path_stage.plan_frames(self._motion_stage.period_s, max_pending_count)
        for planned_frame in planned_frames:
            self._count_output(planned_frame)
        return [planned_frame.transform for planned_frame in planned_frames]

    def _count_output(self, frame: PlannedFrame) -> None:
        statistics, source = self._state.statistics, frame.transform.source
        self._count_event("frames_with_gyro", "gyro" in source)
        self._count_event("frames_with_flow", "flow" in source)
        self._count_event("frames_guarded", frame.is_pose_adjusted)
        self._count_event("frames_with_correction_cut", frame.is_correction_reduced)
        self._count_event("frames_synthesized", frame.is_synthesized)
        # The first frame and synthesized frames never have optical flow, which is not a source change.
        if not (frame.is_first or frame.is_synthesized):
            self._count_event("source_changes", statistics.last_source not in (None, source))
            statistics.last_source = source

    def _count_event(self, key: str, has_occurred: bool) -> None:
        counters = self._state.statistics.counters
        counters[key] = counters.get(key, 0) + bool(has_occurred)
