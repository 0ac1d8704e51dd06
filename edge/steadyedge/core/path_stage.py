"""The second stage of the pose core: computes each frame's virtual pose and mesh from camera motion."""

from typing import NamedTuple

import numpy as np

from steadyedge.core.motion_stage import MeasuredFrame
from steadyedge.core.records import FrameTransform
from steadyedge.core.state import PathState, PendingFrame, SourceGeometry
from steadyedge.geometry.lens import Lens
from steadyedge.geometry.rotation import (
    Quaternion,
    apply_rotation_vector,
    compute_relative_rotation,
    rotation_vector_from_quaternion,
)
from steadyedge.motion.wobble import create_zero_field
from steadyedge.planning.crop_guard import CropGuard
from steadyedge.planning.planner import Planner, PlannerInput
from steadyedge.rig.stabilization import Stabilization
from steadyedge_bridge.records import Float64Array

_MIN_SLACK_RAD = 1e-6


class PlannedFrame(NamedTuple):
    """The path stage's output for one frame."""

    transform: FrameTransform
    is_first: bool
    is_synthesized: bool
    is_pose_adjusted: bool
    """Whether the crop guard changed the planner's pose."""
    is_correction_reduced: bool
    """Whether the crop guard scaled down the rolling-shutter, OIS and wobble corrections."""


class PathStage:
    """Buffers the look-ahead, plans the virtual camera path, filters wobble and applies the crop guard.

    `PoseCore` passes `state`, which holds `planner`, in order to save and restore it. Other callers omit it.
    """

    def __init__(
        self, settings: Stabilization, lens: Lens, planner: Planner, *, state: PathState | None = None
    ) -> None:
        self._settings, self._state = settings, state or PathState(planner)
        self._guard = self._create_guard(lens)

    def add_frame(self, frame: MeasuredFrame) -> None:
        """Append `frame` to the look-ahead buffer."""
        if frame.lens is not self._guard.lens:
            self._guard = self._create_guard(frame.lens)
        constraints = self._guard.constraints
        slack_rad = constraints.compute_slack_rad(frame.motion.row_poses)
        if frame.source_from_real is not None:
            # A synthesized frame reuses an earlier image, whose edges do not rotate with the camera.
            slack_rad = slack_rad - constraints.normals @ rotation_vector_from_quaternion(
                frame.source_from_real
            )
        is_synthesized = frame.source_from_real is not None
        self._state.pending_frames.append(
            PendingFrame(frame.time_ns, frame.motion, slack_rad, is_synthesized)
        )

    def plan_frames(self, period_s: float, max_pending_count: int) -> list[PlannedFrame]:
        """Plan the oldest frames until `max_pending_count` remain: the look-ahead, or 0 to flush.

        Dropped frames are planned too, but are neither counted nor returned.
        """
        planned_frames = []
        while sum(frame.time_ns is not None for frame in self._state.pending_frames) > max_pending_count:
            if (planned_frame := self._plan_next_frame(period_s)) is not None:
                planned_frames.append(planned_frame)
        return planned_frames

    def _create_guard(self, lens: Lens) -> CropGuard:
        return CropGuard(lens, self._settings.size or (lens.width, lens.height), self._settings.crop)

    def _plan_next_frame(self, period_s: float) -> PlannedFrame | None:
        state, guard = self._state, self._guard
        window = state.pending_frames[: self._settings.lookahead + 1]
        frame = state.pending_frames.pop(0)
        deltas_rad, wobble_accelerations_px = self._advance_real_pose(window, period_s)
        world_from_target = self._run_planner(window, deltas_rad, period_s)
        wobble_px = state.wobble_filter.compute_correction(
            wobble_accelerations_px, period_s, guard.lens.width
        )
        if state.last_geometry is None or not frame.is_synthesized:
            state.last_geometry = SourceGeometry(
                frame.time_ns,
                state.world_from_real,
                frame.motion.row_poses,
                wobble_px,
                frame.constraint_slack_rad,
            )
        geometry = state.last_geometry
        requested_rad = compute_relative_rotation(geometry.world_from_real, world_from_target)
        constrained = guard.build_mesh(requested_rad, geometry.row_poses, geometry.wobble_px)
        world_from_virtual = apply_rotation_vector(geometry.world_from_real, constrained.offset_rad)
        virtual_delta_rad = compute_relative_rotation(state.world_from_virtual, world_from_virtual)
        state.history.append_rotations(deltas_rad[0], virtual_delta_rad, period_s)
        state.world_from_virtual = world_from_virtual
        if frame.time_ns is None:
            return None

        slack_rad = np.maximum(geometry.constraint_slack_rad, _MIN_SLACK_RAD)
        margin_used = float(np.max(guard.constraints.normals @ constrained.offset_rad / slack_rad))
        transform = FrameTransform(
            time_ns=frame.time_ns,
            mesh=constrained.mesh,
            lens=guard.output_lens,
            world_from_real=state.world_from_real,
            world_from_virtual=world_from_virtual,
            source=frame.motion.source,
            margin_used=min(margin_used, 1.0),
            source_time_ns=geometry.time_ns if frame.is_synthesized else None,
        )
        return PlannedFrame(
            transform,
            is_first=len(state.history.real_rad) == 1,
            is_synthesized=frame.is_synthesized,
            is_pose_adjusted=constrained.is_pose_adjusted,
            is_correction_reduced=constrained.correction_fraction < 1,
        )

    def _advance_real_pose(
        self, window: list[PendingFrame], period_s: float
    ) -> tuple[Float64Array, list[Float64Array]]:
        """Apply the rotation of `window[0]`; return the rotations and wobble accelerations of `window`."""
        state, world_from_previous = self._state, self._state.world_from_real
        deltas_rad = np.array([frame.motion.delta_rotation_rad for frame in window])
        state.world_from_real = apply_rotation_vector(
            world_from_previous, window[0].motion.delta_rotation_rad
        )
        if not state.history.is_stationary(deltas_rad, period_s, self._guard.lens):
            return deltas_rad, [frame.motion.wobble_acceleration_px for frame in window]
        # The measured rotations are noise, which would integrate to a random walk. Keep the crop fixed.
        offset_rad = compute_relative_rotation(world_from_previous, state.world_from_virtual)
        state.world_from_virtual = apply_rotation_vector(state.world_from_real, offset_rad)
        return 0 * deltas_rad, [create_zero_field()] * len(window)

    def _run_planner(
        self, window: list[PendingFrame], deltas_rad: Float64Array, period_s: float
    ) -> Quaternion:
        """Return the planner's world_from_virtual for the first frame of `window`."""
        state, constraints = self._state, self._guard.constraints
        real_pose_rad = compute_relative_rotation(state.world_from_virtual, state.world_from_real)
        planner_input = PlannerInput(
            real_rad=state.history.compute_real_path_rad(real_pose_rad, deltas_rad),
            virtual_rad=state.history.virtual_rad,
            constraint_normals=constraints.normals,
            constraint_slack_rad=np.array([frame.constraint_slack_rad for frame in window]),
            margin_rad=constraints.margin_rad,
            period_s=period_s,
            motions=[frame.motion for frame in window],
            lens=self._guard.lens,
        )
        return apply_rotation_vector(state.world_from_virtual, state.planner.plan_pose(planner_input))
