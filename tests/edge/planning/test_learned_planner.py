from dataclasses import replace

import numpy as np
import pytest

from steadyedge.core.pose_core import PoseCore
from steadyedge.core.records import FrameRecord
from steadyedge.geometry.lens import Lens
from steadyedge.inference.interpreter import ModelInterpreter
from steadyedge.motion.records import NO_FLOW, FrameTiming
from steadyedge.planning.crop_constraints import CropConstraints
from steadyedge.planning.learned.edge_features import compute_features
from steadyedge.planning.learned.flow_features import compute_parallax_grid
from steadyedge.planning.learned.model import DEFAULT_MODEL_PATH, read_model
from steadyedge.planning.learned.planner import LearnedPlanner
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge.planning.path_history import PathHistory
from steadyedge_bridge.errors import ConfigError
from steadyedge_host.planner_scores.clips import measure_simulation
from steadyedge_host.planner_scores.evaluation import PlannerEvaluation
from steadyedge_host.sim import START_NS, Motion, generate_motion, simulate
from tests.support.assertions import expect_error

FOCAL_1080P_PX = 1900


def create_learned_planner(interpreter_class=ModelInterpreter):
    return LearnedPlanner.from_interpreter(interpreter_class(read_model(DEFAULT_MODEL_PATH)))


def create_evaluation(kind, duration_s, fps=30, crop=0.1):
    return PlannerEvaluation(
        measure_simulation(generate_motion(kind, duration_s, 2**31 + 7), duration_s, fps), crop
    )


@pytest.fixture(autouse=True)
def _disable_core_stationary_detection(monkeypatch):
    """Disable `PathHistory.is_stationary`, which would bypass the planner's own stationary detector."""
    monkeypatch.setattr(PathHistory, "is_stationary", lambda *_: False)


@pytest.fixture(scope="module")
def walk_evaluation():
    return create_evaluation("walk", 12)


@pytest.mark.parametrize(("lookahead", "max_shake_ratio"), [(0, 0.4), (3, 0.2), (10, 0.15)])
def test_planner_reduces_walk_shake_and_rarely_triggers_crop_guard(
    walk_evaluation, lookahead, max_shake_ratio
):
    score = walk_evaluation.score_planner(create_learned_planner(), lookahead)
    assert score.shake < max_shake_ratio * walk_evaluation.score_input().shake
    assert score.guarded_frame_count <= 3


@pytest.mark.parametrize(("fps", "crop"), [(8, 0.1), (120, 0.1), (240, 0.1), (30, 0.03), (30, 0.35)])
def test_planner_matches_optimizer_at_any_frame_rate_and_crop(fps, crop):
    evaluation = create_evaluation("walk", 5, fps, crop)
    assert (
        evaluation.score_planner(create_learned_planner(), 5).shake
        < 1.3 * evaluation.score_planner(OptimizerPlanner(), 5).shake + 0.05
    )


def test_planner_with_zero_crop_gives_finite_poses():
    planner = create_learned_planner()
    assert np.isfinite(create_evaluation("walk", 2, crop=0).score_planner(planner, 3).shake)
    assert planner.failure_count == 0


@pytest.mark.parametrize("lookahead", [0, 3, 10])
def test_planner_with_stationary_camera_gives_constant_pose(lookahead):
    delta_rotations_rad = (
        create_evaluation("still", 10).score_planner(create_learned_planner(), lookahead).delta_rotations_rad
    )
    assert np.abs(np.cumsum(delta_rotations_rad[1:], axis=0)).max() * FOCAL_1080P_PX < 0.05


@pytest.mark.parametrize("lookahead", [0, 10])
def test_planner_follows_pan_and_stops_after_it(lookahead):
    times_s = np.arange(-100, 1700) / 100
    angles_rad = np.outer(np.clip(times_s - 1, 0, 5), [0, 0.3, 0])
    motion = Motion.from_angles(-1, 100, angles_rad, np.tile([0, -1.5, 0], (len(times_s), 1)))
    delta_rotations_rad = (
        PlannerEvaluation(measure_simulation(motion, 16))
        .score_planner(create_learned_planner(), lookahead)
        .delta_rotations_rad
    )
    assert delta_rotations_rad[120:165, 1] * 30 == pytest.approx(0.3, rel=0.05)
    assert np.abs(delta_rotations_rad[-200:]).sum() * FOCAL_1080P_PX < 0.05


def test_compute_features_swaps_direction_rows_for_mirrored_motion():
    lens = Lens.create_pinhole((640, 360))
    constraints, rng = CropConstraints(lens, lens.scale_to_size((640, 360), 0.1)), np.random.default_rng(0)
    real_rad, virtual_rad = rng.normal(0, 0.02, (24, 3)), rng.normal(0, 0.001, (20, 3))
    constraint_arguments = (
        constraints.normals,
        np.tile(constraints.stationary_slack_rad, (4, 1)),
        constraints.margin_rad,
        1 / 30,
    )
    mirror = np.array([1, -1, -1])
    features, mirrored_features = (
        compute_features(real_rad * signs, virtual_rad * signs, *constraint_arguments)[0]
        for signs in (1.0, mirror)
    )
    assert mirrored_features == pytest.approx(features[[0, 4, 5, 3, 1, 2]], abs=1e-4)


def test_compute_parallax_grid_excludes_rotation_and_keeps_translation():
    def measure_mean_parallax_px(kind):
        clip = measure_simulation(generate_motion(kind, 2, seed=3), 2)
        return (
            np.mean([np.abs(compute_parallax_grid(motion, clip.lens, "edge")) for motion in clip.motions])
            * 500
        )

    assert measure_mean_parallax_px("hold") < 0.1 < 0.5 < measure_mean_parallax_px("vehicle")


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_planner_falls_back_smoothly_and_counts_non_finite_output(walk_evaluation, invalid_value):
    class FailingInterpreter(ModelInterpreter):
        call_count = 0

        def __call__(self, *inputs):
            self.call_count += 1
            outputs = super().__call__(*inputs)
            return (
                outputs | {"push": outputs["push"] + np.float32(invalid_value)}
                if self.call_count == 150
                else outputs
            )

    planner = create_learned_planner(FailingInterpreter)
    accelerations_rad = [
        np.linalg.norm(
            np.diff(walk_evaluation.score_planner(candidate, 10).delta_rotations_rad[1:], axis=0), axis=1
        )
        for candidate in (planner, create_learned_planner(), OptimizerPlanner())
    ]
    assert planner.get_counters() == {"network_failures": 1, "frames_by_optimizer": pytest.approx(60, abs=1)}
    assert accelerations_rad[0].max() < 1.3 * max(accelerations_rad[1].max(), accelerations_rad[2].max())


@pytest.mark.parametrize("use_custom_model", [False, True])
def test_restored_core_with_learned_planner_gives_identical_poses(custom_model_path, use_custom_model):
    simulation = simulate("walk", 2)
    rig = simulation.rig.with_stabilization(
        planner="learned", lookahead=3, model=custom_model_path if use_custom_model else None
    )
    frames = [FrameRecord(FrameTiming(START_NS + round(t * 1e9)), NO_FLOW) for t in simulation.times_s]
    core = PoseCore(rig, (320, 180))
    for record in (simulation.gyro, *frames[:30]):
        core.push_record(record)
    state_json = core.serialize_state()
    if use_custom_model:
        with expect_error(ConfigError, "model.digest_mismatch"):
            PoseCore.from_state_json(simulation.rig, state_json)
        rig = rig.with_stabilization(
            model=custom_model_path.rename(custom_model_path.with_name("moved.tflite"))
        )
    poses = [
        [transform.world_from_virtual for record in frames[30:] for transform in instance.push_record(record)]
        for instance in (core, PoseCore.from_state_json(rig, state_json))
    ]
    assert len(poses[0]) == 30
    assert poses[0] == poses[1]


@pytest.mark.soak
@pytest.mark.parametrize(("kind", "lookahead"), [("walk", 10), ("walk", 0), ("still", 3)])
def test_planner_does_not_drift_in_one_hour(kind, lookahead):
    """Repeat one minute of motion 60 times. The camera paths of minutes 2 and 60 must be equal."""
    one_minute_clip = measure_simulation(generate_motion(kind, 60, 2**31 + 9), 60)
    # Subtract the mean angular velocity, which would otherwise accumulate into a slow pan.
    mean_rad = np.mean([motion.delta_rotation_rad for motion in one_minute_clip.motions], axis=0)
    motions = [
        replace(motion, delta_rotation_rad=motion.delta_rotation_rad - mean_rad)
        for motion in one_minute_clip.motions
    ]
    planner = create_learned_planner()
    score = PlannerEvaluation(replace(one_minute_clip, motions=motions * 60)).score_planner(
        planner, lookahead
    )
    second_minute_rad, last_minute_rad = score.delta_rotations_rad.reshape(60, -1, 3)[[1, -1], :-20]
    drift_px = np.abs(np.cumsum(second_minute_rad - last_minute_rad, axis=0)).max() * FOCAL_1080P_PX
    print(f"{kind}, look-ahead {lookahead}: the last minute is within {drift_px:.2g} px of the second")
    assert planner.failure_count == 0
    assert drift_px < 0.5
