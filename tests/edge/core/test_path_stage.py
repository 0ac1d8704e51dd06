import numpy as np
import pytest

from steadyedge.core.motion_stage import MeasuredFrame
from steadyedge.core.path_stage import PathStage
from steadyedge.geometry.lens import Lens
from steadyedge.geometry.rotation import IDENTITY
from steadyedge.motion.estimator import FrameMotion
from steadyedge.motion.records import NO_FLOW
from steadyedge.motion.rolling_shutter import KNOT_COUNT, row_poses_from_rotation
from steadyedge.motion.wobble import create_zero_field
from steadyedge.rig.stabilization import Stabilization

LENS = Lens.create_pinhole((320, 180))
PERIOD_S = 1 / 30


class FixedPosePlanner:
    """A planner stub that requests a static virtual camera and records its inputs."""

    def __init__(self):
        self.inputs = []

    def plan_pose(self, planner_input):
        self.inputs.append(planner_input)
        return np.zeros(3)


def create_frame(time_ns, yaw_rad):
    row_poses = row_poses_from_rotation(np.zeros(3), np.zeros((KNOT_COUNT, 2)))
    motion = FrameMotion(
        "gyro", np.array([0, yaw_rad, 0]), 1, row_poses, create_zero_field(), NO_FLOW, np.zeros(2)
    )
    return MeasuredFrame(time_ns, motion, LENS)


def run_stage(frames, planner, lookahead=0):
    stage, planned_frames = PathStage(Stabilization(lookahead=lookahead), LENS, planner), []
    for frame in frames:
        stage.add_frame(frame)
        planned_frames += stage.plan_frames(PERIOD_S, lookahead)
    return planned_frames + stage.plan_frames(PERIOD_S, 0)


def test_path_stage_passes_lookahead_window_to_planner():
    planner = FixedPosePlanner()

    planned_frames = run_stage([create_frame(index, 0.01) for index in range(5)], planner, lookahead=2)

    assert [frame.transform.time_ns for frame in planned_frames] == list(range(5))
    assert [frame.is_first for frame in planned_frames] == [True, False, False, False, False]
    assert [len(planner_input.motions) for planner_input in planner.inputs] == [3, 3, 3, 2, 1]
    assert planner.inputs[0].real_rad[:, 1] == pytest.approx([0.01, 0.02, 0.03])


def test_path_stage_plans_dropped_frame_without_output():
    planner = FixedPosePlanner()

    planned_frames = run_stage([create_frame(time_ns, 0.01) for time_ns in (0, None, 2)], planner)

    assert [frame.transform.time_ns for frame in planned_frames] == [0, 2]
    assert len(planner.inputs) == 3


def test_path_stage_overrides_planner_only_at_crop_limit():
    planned_frames = run_stage([create_frame(index, 0.02) for index in range(10)], FixedPosePlanner())

    assert not planned_frames[0].is_pose_adjusted
    assert planned_frames[0].transform.world_from_virtual == pytest.approx(IDENTITY)
    assert planned_frames[-1].is_pose_adjusted
    assert planned_frames[-1].transform.margin_used == pytest.approx(1, abs=0.01)


def test_path_stage_keeps_crop_fixed_for_rotations_below_noise_floor():
    planned_frames = run_stage([create_frame(index, 1e-4) for index in range(30)], FixedPosePlanner())

    first_mesh, last_mesh = planned_frames[0].transform.mesh, planned_frames[-1].transform.mesh
    assert last_mesh.input_px == pytest.approx(first_mesh.input_px, abs=1e-3)
