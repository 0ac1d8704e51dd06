"""The hardware-in-the-loop suite: `pytest tests/hardware --rig FILE [--stage FILE]`. See docs/hardware.md.

It is installed as the package `steadyedge_hardware_tests`, so it must not import `tests.support`.
"""

import runpy
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from steadyedge_bridge.errors import SteadyEdgeError

JUNIT_FILE = "hardware-tests.xml"
STATIONARY_DURATION_S, MOTION_DURATION_S = 5, 10


def pytest_addoption(parser):
    group = parser.getgroup("steadyedge", "hardware-in-the-loop tests")
    group.addoption("--rig", help="a rig file, `board` for this board's rig file, or `sim` (the default)")
    group.addoption("--stage", help="a Python file whose start() and stop() control a motion stage")
    group.addoption("--real-time", action="store_true", help="run a simulated board on the real clock")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.getoption("rig") and not config.option.xmlpath:
        config.option.xmlpath = JUNIT_FILE


@pytest.fixture(scope="session")
def rig(pytestconfig, record_testsuite_property):
    from steadyedge.board.hardware import resolve_rig

    rig_name = pytestconfig.getoption("rig") or "sim"
    record_testsuite_property("rig", rig_name)
    with _fail_without_traceback():
        rig, _ = resolve_rig(None if rig_name == "board" else rig_name)
    if rig_name == "sim":  # Use small frames for speed, and enable OIS for the Hall sensor tests.
        return rig.with_table("camera", size=(320, 180)).with_table("simulation", ois=True)
    return rig


@pytest.fixture(scope="session")
def record_metric(record_testsuite_property):
    """Return a function that writes a measured value to the JUnit file and returns the value."""

    def record_value(name, value):
        record_testsuite_property(name, f"{value:.6g}")
        return value

    return record_value


@pytest.fixture(scope="session")
def open_test_board(pytestconfig):
    """Return a context manager factory that opens a rig's devices.

    Without --real-time, a simulated board uses a virtual clock, so that CPU load cannot fail a test.
    """
    from steadyedge.board import open_board

    @contextmanager
    def open_rig(rig):
        clock = None
        if rig.simulation and not pytestconfig.getoption("real_time"):
            from steadyedge_host.sim.board.clock import VirtualClock

            clock = VirtualClock()
        with _fail_without_traceback(), open_board(rig, clock=clock) as board:
            yield board

    return open_rig


@pytest.fixture(scope="session")
def stationary_run(rig, open_test_board):
    """The board, recorder and sensor health of a run without motion. The devices are already closed."""
    with open_test_board(rig.with_table("simulation", motion="still") if rig.simulation else rig) as board:
        return _record_run(board, STATIONARY_DURATION_S)


@pytest.fixture(scope="session")
def motion_run(rig, open_test_board, pytestconfig):
    """The board, recorder and sensor health of a run with the motion stage running."""
    stage_path = pytestconfig.getoption("stage")
    if rig.gyro.chip == "none":
        pytest.skip("the rig has no gyro")
    if not stage_path and (rig.simulation is None or rig.simulation.motion == "still"):
        pytest.skip("needs motion: pass --stage FILE, whose start() and stop() control a motion stage")
    hooks = runpy.run_path(stage_path) if stage_path else {"start": lambda: None, "stop": lambda: None}
    if not all(callable(hooks.get(name)) for name in ("start", "stop")):
        pytest.fail(f"{stage_path}: a stage file must define start() and stop().", pytrace=False)
    with open_test_board(rig) as board:
        if board.sensors is None:
            pytest.fail(" ".join(board.notices), pytrace=False)
        try:
            return _record_run(board, MOTION_DURATION_S, hooks["start"])
        finally:
            hooks["stop"]()


def _record_run(board, duration_s, on_ready=lambda: None):
    from steadyedge.board.recorder import BoardRecorder

    recorder = BoardRecorder(board.camera, board.sensors, board.clock, track_features=True)
    on_ready()
    recorder.record_for(duration_s)
    health = board.sensors.health() if board.sensors else {}
    return SimpleNamespace(board=board, recorder=recorder, health=health)


@contextmanager
def _fail_without_traceback():
    """Convert a `SteadyEdgeError`, whose message already names the fix, to a test failure."""
    try:
        yield
    except SteadyEdgeError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
