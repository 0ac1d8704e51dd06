import numpy as np
import pytest

from steadyedge.log.entries import EVENTS_TOPIC, HEALTH_TOPIC, Note
from steadyedge.motion.timing_statistics import TimingStatistics
from steadyedge_bridge.records import GyroSamples
from steadyedge_host.report.run_summary import MAX_EVENT_ROW_COUNT, NoteSummary
from steadyedge_host.report.spectrum import MeanSpectrum, compute_velocity_spectrum
from steadyedge_host.streaming.histogram import Histogram
from steadyedge_host.streaming.peak_series import PeakSeries
from steadyedge_host.streaming.sensor_summary import SensorSummary
from tests.support.long_logs import create_gyro_samples


@pytest.mark.parametrize(("value_count", "tolerance"), [(1, 0), (5000, 1e-15), (200_000, 1e-4)])
def test_histogram_quantile_matches_numpy(value_count, tolerance):
    values, histogram = np.random.default_rng(0).random(value_count), Histogram()
    for block in np.array_split(values, 7):
        histogram.add_values(block)

    assert len(histogram.values) < 40_000
    for fraction in (0, 0.5, 0.99, 1):
        assert abs(histogram.compute_quantile(fraction) - np.quantile(values, fraction)) <= tolerance


def test_peak_series_is_exact_when_short_and_keeps_extrema_of_each_column_when_long():
    values, series = np.random.default_rng(0).random((100_000, 2)), PeakSeries(1000, (2,))
    spike_indices = [5, 31_007, 60_000, 99_999]
    values[spike_indices, [0, 1, 0, 1]] = 9, -9, -8, 8
    series.add_points(np.arange(1000), values[:1000])
    assert np.array_equal(series.get_points()[1], values[:1000])

    for indices in np.array_split(np.arange(1000, len(values)), 300):
        series.add_points(indices, values[indices])

    time_ns, kept_values = series.get_points()
    assert len(time_ns) <= 1000 and set(spike_indices) <= set(time_ns)
    assert np.array_equal(kept_values, values[time_ns])


def test_sensor_summary_counts_every_gap_and_lists_longest():
    intervals_ns = 1_000_000 + np.random.default_rng(0).integers(-50_000, 50_000, 200_000)
    intervals_ns[::20], intervals_ns[149_999] = 6_000_000, 50_000_000  # The long gap is between two blocks.
    time_ns, summary = np.r_[0, np.cumsum(intervals_ns)], SensorSummary(GyroSamples)
    for start in range(0, len(time_ns), 10_000):
        summary.add_block(create_gyro_samples(time_ns[start : start + 10_000]))

    (gaps, gap_count), expected_gaps = summary.find_gaps(4), TimingStatistics(time_ns).find_gaps(4)
    assert (gap_count, gaps.missing_sample_count) == (10_001, expected_gaps.missing_sample_count)
    assert time_ns[149_999] in gaps.start_ns and summary.interval_series_ns.get_points()[1].max() == 5e7
    assert summary.median_period_ns == pytest.approx(np.median(intervals_ns), abs=10)


def test_mean_spectrum_of_blocks_matches_spectrum_of_whole():
    time_s, spectrum = np.arange(9000) / 30, MeanSpectrum()
    trajectory = (np.sin(2 * np.pi * 3 * time_s) * (time_s > 200))[:, None]
    for row_indices in np.split(np.arange(9000), [4000, 8000]):
        spectrum.add_block(time_s[row_indices], trajectory[row_indices])

    expected_amplitude = compute_velocity_spectrum(time_s, trajectory).amplitude
    assert spectrum.result.amplitude.max() == pytest.approx(expected_amplitude.max(), rel=0.02)


def test_note_summary_keeps_late_error_and_health_peak():
    summary = NoteSummary()
    for index in range(5000):
        summary.add_note(Note(EVENTS_TOPIC, index, level="error" if index == 4999 else "warning"))
        summary.add_note(Note(HEALTH_TOPIC, index, values={"temperature_c": 90 if index == 17 else 50}))

    assert len(summary.events) == MAX_EVENT_ROW_COUNT + 1 and summary.events[-1][0] == "error"
    assert summary.event_counts.total() == 5000
    assert summary.health_series["temperature_c"].get_points()[1].max() == 90
