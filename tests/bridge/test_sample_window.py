import numpy as np
import pytest

from steadyedge_bridge.records import GyroSamples, OisSamples
from steadyedge_bridge.sample_window import SampleWindow, concatenate_samples


def create_gyro_batch(*time_ns, has_accel=True):
    rate_rad_s = np.outer(time_ns, [1.0, 2.0, 3.0])
    return GyroSamples(np.array(time_ns), rate_rad_s, -rate_rad_s if has_accel else None)


@pytest.fixture
def window():
    window = SampleWindow(retention_ns=20)
    for start_ns in (100, 110, 120):
        window.add_batch(create_gyro_batch(start_ns, start_ns + 5))
    return window


def test_concatenate_samples_joins_all_gyro_arrays():
    samples = concatenate_samples([create_gyro_batch(1, 2), create_gyro_batch(3)])

    np.testing.assert_equal(vars(samples), vars(create_gyro_batch(1, 2, 3)))


def test_concatenate_samples_omits_acceleration_if_one_batch_lacks_it():
    batches = [create_gyro_batch(1), create_gyro_batch(2, has_accel=False)]

    assert concatenate_samples(batches).accel_m_s2 is None


def test_concatenate_samples_joins_ois_positions():
    samples = concatenate_samples(
        [
            OisSamples(np.array([sample_number]), np.array([[sample_number, -sample_number]]))
            for sample_number in (1, 2)
        ]
    )

    assert (samples.time_ns.tolist(), samples.position.tolist()) == ([1, 2], [[1, -1], [2, -2]])


def test_add_batch_evicts_and_counts_batches_beyond_retention(window):
    assert window.evicted_sample_count == 0

    window.add_batch(create_gyro_batch(126))

    assert window.get_samples().time_ns.tolist() == [110, 115, 120, 125, 126]
    assert (window.evicted_sample_count, window.newest_time_ns) == (2, 126)


def test_add_batch_after_backward_time_jump_evicts_earlier_batches(window):
    window.add_batch(create_gyro_batch(1))

    assert window.get_samples().time_ns.tolist() == [1]


def test_evict_expired_batches_empties_window_of_silent_sensor(window):
    window.evict_expired_batches(now_ns=146)

    assert window.get_samples() is None


def test_get_samples_returns_whole_overlapping_batches(window):
    assert window.get_samples(105, 110).time_ns.tolist() == [100, 105, 110, 115]
    assert window.get_samples(106, 109) is None


def test_drain_batches_empties_window_without_counting_evictions(window):
    assert len(window.drain_batches()) == 3
    assert (window.get_samples(), window.evicted_sample_count, window.newest_time_ns) == (None, 0, 125)
