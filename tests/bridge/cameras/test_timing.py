import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyedge_bridge.cameras.driver import Capture
from steadyedge_bridge.cameras.exposure import ShakeRateEstimator
from steadyedge_bridge.cameras.timing import ArrivalTimestamper, ClockOffsetEstimator
from steadyedge_bridge.records import Frame, GyroSamples
from tests.support.camera_testbed import CameraTestbed

PERIOD_NS = 33_333_333
START_NS = 10**15


def create_capture(timestamp_ns, sequence=None):
    return Capture(Frame(None, None, None, int(timestamp_ns)), sequence)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), fps=st.sampled_from([24, 25, 29.97, 30, 30.5]), has_sequence=st.booleans())
def test_arrival_timestamper_filters_jitter_at_any_frame_rate(seed, fps, has_sequence):
    true_timestamps_ns = START_NS + np.arange(400) * 1e9 / fps
    timestamps_ns = true_timestamps_ns + np.random.default_rng(seed).exponential(2e6, 400)
    timestamper = ArrivalTimestamper(PERIOD_NS)

    timings = np.array(
        [
            timestamper.assign_timestamps([create_capture(timestamp_ns, index if has_sequence else None)])[0]
            for index, timestamp_ns in enumerate(timestamps_ns)
        ]
    )

    assert (timings[200:, 0] - true_timestamps_ns[200:]).std() < 2e5
    assert not timings[100:, 1].any()


def test_arrival_timestamper_does_not_count_backlog_as_drops():
    timestamper = ArrivalTimestamper(PERIOD_NS)
    for slot in range(50):
        timestamper.assign_timestamps([create_capture(START_NS + slot * PERIOD_NS)])
    backlog = [create_capture(START_NS + 52 * PERIOD_NS + index * 1000) for index in range(3)]

    assert timestamper.is_late(backlog[0])
    assert timestamper.assign_timestamps(backlog) == [
        (pytest.approx(START_NS + index * PERIOD_NS, abs=1e5), 0) for index in (50, 51, 52)
    ]


def test_arrival_timestamper_retracts_drop_that_was_delay():
    timestamper = ArrivalTimestamper(PERIOD_NS)
    slots = [*range(50), 51, 51.1, *range(52, 60)]

    timings = [
        timestamper.assign_timestamps([create_capture(START_NS + slot * PERIOD_NS)])[0] for slot in slots
    ]

    assert sum(dropped_count for _, dropped_count in timings) == 0
    assert timings[-1][0] == pytest.approx(START_NS + 59 * PERIOD_NS, abs=1e5)


@pytest.mark.parametrize("offset_ns", [29 * 10**9, -(10**12), 17 * 10**17, 10**8])
def test_clock_offset_estimator_tracks_drifting_clock(offset_ns):
    estimator, errors_ns = ClockOffsetEstimator(), []
    delays_ns = np.random.default_rng(0).exponential(2e6, 3000).astype(int).tolist()
    for slot, delay_ns in enumerate(delays_ns):
        true_ns = START_NS + slot * PERIOD_NS
        timestamp_ns = true_ns + offset_ns + slot * 1667  # A drift of 50 ppm totals 5 ms.
        estimator.add_observation(timestamp_ns, true_ns + 10_000_000 + delay_ns, PERIOD_NS)
        errors_ns.append(timestamp_ns + estimator.offset_ns - true_ns)

    np.testing.assert_allclose(errors_ns[100:], 10e6, atol=4e5)


@pytest.mark.parametrize("offset_ns", [0, 29 * 10**9])
def test_clock_offset_estimator_ignores_slow_start_and_reader_backlog(offset_ns):
    estimator = ClockOffsetEstimator()
    for age_ns in [2 * 10**9] * 6 + [60_000_000] * 20 + [900_000_000] * 400:
        estimator.add_observation(START_NS + offset_ns, START_NS + age_ns, PERIOD_NS)

    assert estimator.offset_ns == (offset_ns and 60_000_000 - offset_ns)


def test_usb_camera_with_clock_offset_is_corrected_and_reported():
    testbed = CameraTestbed("yuyv", clock_offset_ns=29 * 10**9)
    frame = testbed.open_camera().read()

    assert 0 < testbed.clock.now_ns() - frame.time_ns < 1e8
    diagnostic = testbed.camera.diagnostics[0]
    assert (diagnostic.code, round(diagnostic.values["offset_s"], 1)) == ("camera.clock_offset", 29.0)


def test_shake_rate_estimator_excludes_bias_and_pan_and_decays():
    estimator = ShakeRateEstimator()

    def feed_sinusoid(start_s, stop_s, amplitude_rad_s):
        for time_s in np.arange(start_s, stop_s, 0.001).reshape(-1, 10):
            rate_rad_s = np.outer(amplitude_rad_s * np.sin(50 * time_s), [1, 0, 0]) + np.array([0.02, 0.7, 0])
            shake_rad_s = estimator.update(GyroSamples((time_s * 1e9).astype(np.int64), rate_rad_s))
        return shake_rad_s

    assert feed_sinusoid(1, 2, 0) < 1e-6
    assert feed_sinusoid(2, 4, 0.4) == pytest.approx(0.4, rel=0.1)
    assert feed_sinusoid(4, 10, 0) < 0.03
