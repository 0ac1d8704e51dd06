import pytest

from steadyedge.doctor import metrics
from steadyedge.motion.timing_statistics import TimingStatistics
from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.driver import Exposure
from steadyedge_bridge.diagnostics import DiagnosticCollector


@pytest.fixture
def frame_timing(stationary_run):
    return TimingStatistics.from_frame_timings(stationary_run.recorder.window.timings)


def test_frame_size_matches_rig(rig, stationary_run):
    assert stationary_run.recorder.latest_frame.size == rig.camera.size


def test_frame_rate_matches_rig(rig, frame_timing, record_metric):
    rate_hz = record_metric("camera_fps", frame_timing.fitted_rate_hz)
    assert rate_hz == pytest.approx(rig.camera.fps, rel=metrics.MAX_CAMERA_RATE_ERROR)


def test_frame_jitter_is_within_limit(frame_timing, record_metric):
    assert record_metric("camera_jitter_s", frame_timing.jitter_s) < metrics.MAX_JITTER_S


def test_camera_drops_no_frames(stationary_run, record_metric):
    assert record_metric("frames_dropped", stationary_run.recorder.dropped_frame_count) == 0


def test_frame_timestamps_use_monotonic_clock(stationary_run, record_metric):
    age_s = record_metric("frame_age_s", stationary_run.recorder.frame_age_ns / 1e9)
    assert -0.002 < age_s < 0.25 + 2 / stationary_run.board.camera.info.fps


def test_frame_brightness_is_within_limits(stationary_run, record_metric):
    brightness = record_metric("brightness", measure_brightness(stationary_run.recorder.latest_frame))
    assert metrics.MIN_BRIGHTNESS < brightness < metrics.MAX_BRIGHTNESS


def test_burst_applies_requested_exposures(rig, open_test_board):
    with open_test_board(rig) as board:
        camera = board.camera
        if camera.info.exposure_range_ns is None:
            pytest.skip("this camera's exposure cannot be set")
        frame = camera.read()
        exposures = [Exposure(round(frame.exposure_ns * ratio), frame.gain or 1) for ratio in (0.25, 1)]
        burst = camera.start_burst(exposures)
        while not burst.done.is_set():
            camera.read(timeout_s=5)
        short_frame, long_frame = burst.result()
    expected_ns = [exposure.time_ns for exposure in burst.exposures]
    actual_ns = [short_frame.exposure_ns, long_frame.exposure_ns]
    assert actual_ns == pytest.approx(expected_ns, rel=0.05, abs=60_000)
    assert measure_brightness(short_frame) < 0.7 * measure_brightness(long_frame)


def test_camera_delivers_frames_after_reopen(rig, open_test_board):
    with open_test_board(rig) as board:
        first_frame = board.camera.read()
        board.camera.reopen()
        second_frame = board.camera.read()
    assert second_frame.size == first_frame.size
    assert second_frame.time_ns > first_frame.time_ns


@pytest.mark.soak
def test_camera_survives_one_hundred_reopenings(rig, open_test_board):
    collector = DiagnosticCollector()
    with open_test_board(rig) as board, collector.capture():
        for _ in range(100):
            board.camera.reopen()
            board.camera.read()
    assert "gstreamer.stop_timeout" not in collector.codes
