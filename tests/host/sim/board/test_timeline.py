import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyedge.rig.schema import Simulation
from steadyedge_host.sim.board.timeline import LOOP_S, MotionTimeline


@pytest.mark.parametrize("kind", ["walk", "rover", "pan"])
def test_timeline_rates_integrate_to_pose_across_loop_boundary_and_slew(kind):
    timeline = MotionTimeline(Simulation(motion=kind), False, 0)
    timeline.slew_time(round((LOOP_S - 0.2) * 1e9), 0.015, 100_000_000, 1.002)
    time_ns = round((LOOP_S - 0.5) * 1e9) + 500_000 * np.arange(2001)

    pose = timeline.world_from_camera(time_ns[0])
    for increment in Rotation.from_rotvec(timeline.compute_rate_rad_s(time_ns[:-1] + 250_000) * 0.0005):
        pose = pose * increment

    assert (pose.inv() * timeline.world_from_camera(time_ns[-1])).magnitude() < 5e-5
