import subprocess
import sys

import pytest

from steadyedge.core.pose_core import PoseCore
from steadyedge.motion.records import FrameTiming
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge.rig.schema import Rig


def test_pose_core_uses_planner_argument():
    assert PoseCore(Rig(), (320, 180)).status.planner_name == "learned"
    assert PoseCore(Rig(), (320, 180), planner=OptimizerPlanner()).status.planner_name == "optimizer"


def test_pose_core_applies_clock_drift_since_drift_origin():
    rig, timing = Rig().with_calibration(drift=1e-3), FrameTiming(10 * 10**9)

    default_end_ns = PoseCore(rig, (320, 180)).compute_window_end_ns(timing)
    drifted_end_ns = PoseCore(rig, (320, 180), drift_origin_ns=0).compute_window_end_ns(timing)

    assert drifted_end_ns - default_end_ns == 10_000_000


@pytest.mark.slow
def test_records_module_does_not_import_numba():
    script = "import sys; sys.modules['numba'] = None; import steadyedge.core.records, steadyedge.core.status"

    subprocess.run([sys.executable, "-c", script], check=True)
