import pytest

from steadyedge.calibration.window import CalibrationWindow
from steadyedge.motion.records import NO_FLOW, FrameTiming


def add_frame_timing(window, time_ns):
    window.add_flow(FrameTiming(time_ns, 0, None), NO_FLOW)


@pytest.mark.parametrize(("fps", "expected_frame_count"), [(2, 101), (25, 502), (100, 900)])
def test_window_is_full_at_duration_limit_within_frame_count_limits(fps, expected_frame_count):
    window = CalibrationWindow()

    while not window.is_full:
        add_frame_timing(window, len(window.timings) * 10**9 // fps)

    assert len(window.timings) == expected_frame_count


def test_window_with_retention_evicts_old_frames():
    window = CalibrationWindow(retention_ns=20)

    for time_ns in range(0, 50, 10):
        add_frame_timing(window, time_ns)

    assert ([timing.time_ns for timing in window.timings], len(window.flows)) == ([20, 30, 40], 3)
