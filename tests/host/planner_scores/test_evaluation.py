import numpy as np
import pytest

from steadyedge.core.pose_core import PoseCore
from steadyedge.core.records import FrameRecord
from steadyedge.geometry.rotation import compute_relative_rotation
from steadyedge.motion.records import NO_FLOW, FrameTiming
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge_host.planner_scores.__main__ import print_planner_scores
from steadyedge_host.planner_scores.clips import measure_records
from steadyedge_host.planner_scores.evaluation import PlannerEvaluation
from steadyedge_host.sim import START_NS, simulate


@pytest.mark.parametrize("motion_name", ["run", "still"])
def test_score_planner_gives_same_path_as_pose_core(motion_name):
    simulation = simulate(motion_name, 3)
    rig = simulation.rig.with_stabilization(planner="optimizer", lookahead=3)
    frame_records = [
        FrameRecord(FrameTiming(START_NS + round(time_s * 1e9)), NO_FLOW) for time_s in simulation.times_s
    ]
    core = PoseCore(rig, (320, 180))
    transforms = [
        transform for record in (simulation.gyro, *frame_records) for transform in core.push_record(record)
    ]
    poses = [transform.world_from_virtual for transform in transforms + core.flush()]
    evaluation = PlannerEvaluation(measure_records(rig, (320, 180), [simulation.gyro], frame_records))

    score = evaluation.score_planner(OptimizerPlanner(), 3)

    expected_rad = np.array(list(map(compute_relative_rotation, poses, poses[1:])))
    assert score.delta_rotations_rad[1:] == pytest.approx(expected_rad, abs=1e-5)


def test_print_planner_scores_ranks_planners_between_optimum_and_input(tmp_path, capsys):
    gyro, csv_path = simulate("run", 5).gyro, tmp_path / "run.csv"
    samples = np.column_stack([gyro.time_ns / 1e9, gyro.rate_rad_s])
    np.savetxt(csv_path, samples, "%.6f", ",", header="t_s,wx,wy,wz", comments="")

    print_planner_scores(csv_path, lookahead=(3,))

    score_rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[4:]]
    shake_by_name = {row[1].strip(): float(row[2].split()[0]) for row in score_rows}
    planner_shakes = [
        shake_by_name[name] for name in ("optimizer", "learned, without flow", "learned, with flow")
    ]
    assert shake_by_name["whole-clip optimum"] < min(planner_shakes)
    assert max(planner_shakes) < shake_by_name["input"] / 2
