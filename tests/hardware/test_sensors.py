import numpy as np
import pytest

from steadyedge.doctor import metrics
from steadyedge.doctor.metrics import GyroStatistics
from steadyedge.motion.timing_statistics import TimingStatistics

MAX_STATIONARY_FLOW_PX = 0.3


@pytest.fixture
def gyro(rig, stationary_run):
    if rig.gyro.chip == "none":
        pytest.skip("the rig has no gyro")
    if (samples := stationary_run.recorder.gyro) is None:
        pytest.fail(f"No gyro samples. {' '.join(stationary_run.board.notices)}", pytrace=False)
    return samples


@pytest.fixture
def ois(stationary_run, gyro):
    if stationary_run.board.rig.hall is None:
        pytest.skip("the rig has no Hall sensor")
    if (samples := stationary_run.recorder.ois) is None:
        pytest.fail(f"No Hall sensor samples. {' '.join(stationary_run.board.notices)}", pytrace=False)
    return samples


def test_gyro_rate_matches_nominal_rate(stationary_run, gyro, record_metric):
    rate_hz = record_metric("gyro_rate_hz", TimingStatistics(gyro.time_ns).fitted_rate_hz)
    nominal_hz = stationary_run.board.sensors.gyro.rate_hz
    assert rate_hz == pytest.approx(nominal_hz, rel=metrics.MAX_SENSOR_RATE_ERROR)


def test_gyro_jitter_is_within_limit(gyro, record_metric):
    assert (np.diff(gyro.time_ns) > 0).all()
    assert record_metric("gyro_jitter_s", TimingStatistics(gyro.time_ns).jitter_s) < metrics.MAX_JITTER_S


def test_gyro_loses_no_samples(stationary_run, gyro, record_metric):
    health = stationary_run.health["gyro"]
    lost_count = record_metric("gyro_samples_lost", health.samples_lost)
    assert (lost_count, health.bus_errors, health.resets) == (0, 0, 0)


def test_gyro_timestamps_use_monotonic_clock(stationary_run, gyro, record_metric):
    assert 0 < record_metric("gyro_age_s", stationary_run.recorder.gyro_age_ns / 1e9) < 0.1


def test_stationary_gyro_noise_and_bias_are_within_limits(stationary_run, gyro, record_metric):
    flows = stationary_run.recorder.window.flows
    displacements_px = [np.median(abs(flow.current_px - flow.previous_px)) for flow in flows if len(flow)]
    if displacements_px and np.percentile(displacements_px, 90) > MAX_STATIONARY_FLOW_PX:
        pytest.skip("the optical flow shows that the rig was not stationary")
    statistics = GyroStatistics.from_samples(gyro)
    assert not statistics.stuck_axes
    assert record_metric("gyro_noise_rad_s", statistics.std_rad_s) < metrics.MAX_NOISE_RAD_S
    assert record_metric("gyro_bias_rad_s", statistics.mean_rad_s) < metrics.MAX_BIAS_RAD_S


def test_accelerometer_measures_1_g(gyro, record_metric):
    gravity_g = GyroStatistics.from_samples(gyro).gravity_g
    if gravity_g is None:
        pytest.skip("the gyro has no accelerometer")
    assert record_metric("gravity_g", gravity_g) == pytest.approx(1, abs=metrics.MAX_GRAVITY_ERROR_G)


def test_bus_load_is_within_limit(stationary_run, gyro, record_metric):
    bus_load = sum(health.bus_load for health in stationary_run.health.values())
    assert record_metric("bus_load", bus_load) < metrics.MAX_BUS_LOAD


def test_hall_sensor_sustains_rate_without_loss(stationary_run, ois, record_metric):
    health = stationary_run.health["hall"]
    # A sensor without a FIFO is polled once per sample, and long gyro transfers delay those polls.
    assert record_metric("hall_rate_hz", health.rate_hz) > stationary_run.board.sensors.hall.rate_hz / 2
    assert (health.samples_lost, health.bus_errors, health.resets) == (0, 0, 0)
    assert (np.diff(ois.time_ns) > 0).all()
