import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyedge_bridge.gyros.probe import CHIPS
from steadyedge_bridge.sample_clock import SampleClock
from steadyedge_bridge.sensor import NS_PER_MS
from tests.support.sensor_testbed import SensorTestbed, compute_timestamp_errors_us


def measure_timestamp_jitter_us(testbed, duration_s, delay_position="after"):
    """Return the standard deviation of the timestamp error, with 0-5 ms of jitter per sleep and transfer."""
    testbed.open_sensors().clock.jitter_ns = 5 * NS_PER_MS
    original_transfer = testbed.bus.i2c_rdwr
    pre_transfer_jitter_ns = {"after": 0, "both": 5 * NS_PER_MS // 2, "before": 5 * NS_PER_MS}[delay_position]

    def transfer_with_jitter(*messages):
        testbed.clock.jitter_ns = pre_transfer_jitter_ns
        testbed.clock.sleep_ns(0)
        testbed.clock.jitter_ns = 5 * NS_PER_MS - pre_transfer_jitter_ns
        original_transfer(*messages)
        testbed.clock.jitter_ns = 5 * NS_PER_MS

    testbed.bus.i2c_rdwr = transfer_with_jitter
    initial_samples, _ = testbed.read_samples(5)
    gyro, _ = testbed.read_samples(duration_s)
    assert (np.diff(np.concatenate([initial_samples.time_ns, gyro.time_ns])) > 0).all()
    assert testbed.sensors.health()["gyro"].samples_lost == 0
    return compute_timestamp_errors_us(gyro.time_ns, gyro.rate_rad_s).std()


@pytest.mark.parametrize("chip_name", CHIPS)
@pytest.mark.parametrize(("oscillator_error", "delay_position"), [(-0.04, "after"), (0.04, "before")])
def test_timestamps_are_within_100_us_with_oscillator_error_and_jitter(
    chip_name, oscillator_error, delay_position
):
    testbed = SensorTestbed(chip_name, oscillator_error=oscillator_error)

    assert measure_timestamp_jitter_us(testbed, 4, delay_position) < 100


def test_timestamps_track_oscillator_drift():
    testbed = SensorTestbed("mpu6050", oscillator_error=0.01, oscillator_drift_per_s=5e-6)

    assert measure_timestamp_jitter_us(testbed, 20) < 100


def test_timestamps_are_within_100_us_with_delays_before_and_after_transfer():
    testbed = SensorTestbed("mpu9250", oscillator_error=0.04, seed=102)

    assert measure_timestamp_jitter_us(testbed, 25, "both") < 100


def test_timestamps_converge_with_oscillator_in_phase_with_polls():
    testbed = SensorTestbed("mpu6050", oscillator_error=2e-5).open_sensors()
    testbed.read_samples(2)
    gyro, _ = testbed.read_samples(5)
    assert np.abs(compute_timestamp_errors_us(gyro.time_ns, gyro.rate_rad_s)).max() < 50


@pytest.mark.soak
@pytest.mark.parametrize("delay_position", ["after", "before", "both"])
def test_timestamp_jitter_is_under_100_us_for_all_chips(delay_position):
    jitters_us = [
        measure_timestamp_jitter_us(
            SensorTestbed(chip_name, oscillator_error=oscillator_error, seed=seed), 25, delay_position
        )
        for seed, chip_name in enumerate(CHIPS, 100)
        for oscillator_error in (-0.04, 0.04)
    ]
    print(f"\nRMS µs, {delay_position=}: median {np.median(jitters_us):.0f}, worst {max(jitters_us):.0f}")
    assert max(jitters_us) < 100


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 900 * NS_PER_MS)), min_size=1, max_size=40))
def test_assign_timestamps_increases_for_arbitrary_observations(reads):
    clock, now_ns = SampleClock(1000), 0
    for sample_count, step_ns in reads:
        now_ns += step_ns
        clock.add_observation(sample_count, now_ns, now_ns + 1000)
        time_ns = clock.assign_timestamps(sample_count)
        assert len(time_ns) == sample_count
        assert (np.diff(time_ns) > 0.6 * NS_PER_MS).all()
