"""Running statistics whose memory use is independent of the length of the run."""

import math
from collections import deque

import numpy as np

from steadyedge_bridge.records import GyroSamples
from steadyedge_bridge.sample_window import SampleWindow

_MIN_DURATION_NS, _BIN_RATIO, _BIN_COUNT = 10_000, 1.01, 2000
_RATE_WINDOW_S, _RATE_TIMEOUT_PERIODS = 2, 3
_TRACE_DURATION_NS, _TRACE_INTERVAL_NS = 5_000_000_000, 10_000_000


class DurationHistogram:
    """A histogram with logarithmic bins. Percentiles are rounded up by at most 1%."""

    def __init__(self) -> None:
        self._bin_counts = np.zeros(_BIN_COUNT, np.int64)

    def add_duration(self, duration_ns: int) -> None:
        bin_index = math.ceil(math.log(max(duration_ns / _MIN_DURATION_NS, 1), _BIN_RATIO))
        self._bin_counts[min(bin_index, _BIN_COUNT - 1)] += 1

    def compute_percentile_ms(self, percentile: float) -> float | None:
        cumulative_counts = self._bin_counts.cumsum()
        if not cumulative_counts[-1]:
            return None
        bin_index = int(cumulative_counts.searchsorted(cumulative_counts[-1] * percentile / 100))
        return round(_MIN_DURATION_NS * _BIN_RATIO**bin_index / 1e6, 2)


class FrameRateMeter:
    """Measures the mean frame rate over about `_RATE_WINDOW_S`.

    The rate decays after `_RATE_TIMEOUT_PERIODS` frame periods without a frame.
    """

    def __init__(self, nominal_rate_hz: float) -> None:
        self._times_ns: deque[int] = deque(maxlen=max(round(_RATE_WINDOW_S * nominal_rate_hz), 2))
        self._timeout_ns = _RATE_TIMEOUT_PERIODS * 1e9 / nominal_rate_hz

    def add_frame(self, time_ns: int) -> None:
        self._times_ns.append(time_ns)

    def compute_rate_hz(self, now_ns: int) -> float:
        times_ns = self._times_ns.copy()
        if len(times_ns) < 2:
            return 0.0
        end_ns = max(times_ns[-1], now_ns - self._timeout_ns)
        return round((len(times_ns) - 1) * 1e9 / max(end_ns - times_ns[0], 1), 1)


class GyroTrace:
    """The last `_TRACE_DURATION_NS` of gyro samples, for the web UI's plot."""

    def __init__(self) -> None:
        self._window = SampleWindow[GyroSamples](_TRACE_DURATION_NS)

    def add_samples(self, samples: GyroSamples) -> None:
        self._window.add_batch(samples)

    def get_rows(self, now_ns: int) -> list[list[float]]:
        """Return rows of [time relative to `now_ns` in s, x, y, z in degrees/s], decimated to 100 Hz."""
        samples = self._window.get_samples()
        if samples is None:
            return []
        sample_indices = np.flatnonzero(np.diff(samples.time_ns // _TRACE_INTERVAL_NS))
        # During playback, sample timestamps can be later than `now_ns`.
        relative_time_s = (samples.time_ns[sample_indices] - max(now_ns, samples.time_ns[-1])) / 1e9
        rate_deg_s = np.degrees(samples.rate_rad_s[sample_indices])
        rows: list[list[float]] = np.column_stack([relative_time_s, rate_deg_s]).round(2).tolist()
        return rows
