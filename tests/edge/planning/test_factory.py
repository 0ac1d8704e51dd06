from typing import get_args

import pytest

from steadyedge.planning.factory import create_planner
from steadyedge.rig.stabilization import PlannerName, Stabilization


@pytest.mark.parametrize("planner_name", get_args(PlannerName))
def test_create_planner_supports_every_declared_name(planner_name):
    assert create_planner(Stabilization(planner=planner_name)).name == planner_name
