from steadyedge.live.statistics import DurationHistogram


def test_histogram_percentiles_are_rounded_up_by_at_most_one_percent():
    histogram = DurationHistogram()
    assert histogram.compute_percentile_ms(99) is None

    for duration_ms in range(1, 1001):
        histogram.add_duration(duration_ms * 10**6)

    assert 500 <= histogram.compute_percentile_ms(50) <= 505
    assert 990 <= histogram.compute_percentile_ms(99) <= 1000
