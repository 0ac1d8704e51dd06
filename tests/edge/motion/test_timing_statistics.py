import numpy as np
import pytest

from steadyedge.motion.timing_statistics import TimingStatistics


def test_timing_statistics_count_gaps_and_exclude_them_from_fit():
    statistics = TimingStatistics(np.delete(np.arange(100) * 10**7, [10, 50, 51, 52]))

    gaps = statistics.find_gaps(1.5)

    assert (statistics.median_rate_hz, gaps.missing_sample_count) == (100, 4)
    assert (gaps.start_ns.tolist(), gaps.duration_s.tolist()) == ([9 * 10**7, 49 * 10**7], [0.02, 0.04])
    assert (statistics.fitted_rate_hz, statistics.jitter_s) == pytest.approx((100, 0))


@pytest.mark.parametrize("time_ns", [[], [5], [5, 5]])
def test_timing_statistics_have_no_rate_without_advancing_timestamps(time_ns):
    statistics = TimingStatistics(time_ns)

    assert (statistics.median_rate_hz, statistics.fitted_rate_hz, statistics.jitter_s) == (None, 0, 0)
    assert statistics.find_gaps(1.5).missing_sample_count == 0


def test_timing_statistics_measure_rate_and_jitter_despite_gap():
    jitter_ns = np.random.default_rng(0).normal(0, 50_000, 3000)
    time_ns = np.delete(np.arange(3000) * 1_010_000 + jitter_ns, slice(500, 540)).astype(np.int64)

    statistics = TimingStatistics(time_ns)

    assert statistics.fitted_rate_hz == pytest.approx(990.1, abs=0.1)
    assert statistics.jitter_s == pytest.approx(50e-6, rel=0.1)
