import time
from itertools import groupby

import pytest

from steadyedge.live.capture import QUEUE_DURATION_S
from steadyedge.live.load_shedding import FramePlan, LoadShedder
from steadyedge.live.session import Live
from steadyedge.stabilizer import Stabilizer
from tests.support.assertions import collect_diagnostics, wait_until
from tests.support.live import create_small_rig


def simulate_load(flow_cost, output_cost, log_cost, frame_count, lookahead=10):
    """Return (level name, backlog) for each frame. Costs and backlogs are in frame periods."""
    shedder, pending_outputs, backlog, history = LoadShedder(30, lookahead), [True] * lookahead, 0.0, []
    for _ in range(frame_count):
        plan = shedder.plan_frame(backlog / 30, needs_flow=False)
        pending_outputs.append(plan.render_output)
        cost = (
            0.1 + flow_cost * plan.use_flow + output_cost * pending_outputs.pop(0) + log_cost * plan.log_image
        )
        backlog = min(max(backlog + cost - 1, 0), 9)
        history.append((shedder.level.name, backlog))
    return history


def test_shedder_sheds_in_documented_order_and_recovers_in_reverse():
    shedder, level_names = LoadShedder(30, 10), []

    with collect_diagnostics() as collector:
        for backlog_s in [0.3] * 300 + [0] * 600:
            shedder.plan_frame(backlog_s, needs_flow=False)
            level_names.append(shedder.level.name)

    expected_order = ["nothing", "preview", "flow", "output frames", "logged frames"]
    assert [name for name, _ in groupby(level_names)] == expected_order + expected_order[-2::-1]
    assert collector.codes == ["load.shedding"] * 4 + ["load.recovered"]


def test_shedder_keeps_flow_when_it_is_the_only_motion_source():
    shedder = LoadShedder(30, 0)

    plans = [shedder.plan_frame(0.3, needs_flow=True) for _ in range(300)]

    assert all(plan.use_flow for plan in plans) and not all(plan.log_image for plan in plans)


def test_shedder_ignores_transient_backlog():
    shedder = LoadShedder(30, 10)

    plans = {shedder.plan_frame(max(0.3 - index % 100 / 60, 0), needs_flow=False) for index in range(1000)}

    assert plans == {FramePlan()} and not shedder.level.is_shedding


@pytest.mark.parametrize(
    ("costs", "expected_level"),
    [
        ((0.2, 0.4, 0.2), "nothing"),
        ((0.4, 0.4, 0.3), "flow"),
        ((0.3, 1.0, 0.3), "output frames"),
        ((0.3, 1, 1), "logged frames"),
    ],
)
def test_shedder_under_constant_load_converges_to_lowest_sufficient_level(costs, expected_level):
    steady_state = simulate_load(*costs, frame_count=6000)[3000:]

    assert sum(name == expected_level for name, _ in steady_state) > 0.85 * len(steady_state)
    assert sum(backlog > 2.4 for _, backlog in steady_state) < 0.1 * len(steady_state)


@pytest.mark.slow
def test_run_under_severe_overload_keeps_capture_queue_bounded(monkeypatch):
    with Live(create_small_rig(), lookahead=0) as live:
        push_frame, queue_lengths = Stabilizer.push_frame, []

        def push_frame_slowly(stabilizer, frame, **options):
            queue_lengths.append(live.get_status().capture.queued_frame_count)
            time.sleep(0.05)
            return push_frame(stabilizer, frame, **options)

        monkeypatch.setattr(Stabilizer, "push_frame", push_frame_slowly)
        wait_until(
            lambda: live.stats()["output_frames_shed"] > 3 and live.stats()["frames_overrun"],
            "shed and overrun frames",
        )

    stats = live.stats()
    assert max(queue_lengths) <= QUEUE_DURATION_S * 30 + 0.5
    assert stats["frames_dropped"] >= stats["frames_overrun"] + stats["output_frames_shed"]
    assert {"shedding": "output frames"} in [diagnostic.values for diagnostic in live.take_notices()]
