"""The spectrum of a camera trajectory's velocity."""

from typing import NamedTuple

import numpy as np
from matplotlib.mlab import psd

from steadyedge_bridge.records import Float64Array

_WINDOW_S = 4.0
_MIN_WINDOW_LENGTH = 8
_MIN_INTERVAL_COUNT = 16
_MAX_GAP_PERIODS = 10


class Spectrum(NamedTuple):
    frequency_hz: Float64Array
    amplitude: Float64Array
    """Amplitude spectral density, in trajectory units per second per √Hz."""


class MeanSpectrum:
    """The length-weighted mean power spectrum of a trajectory's blocks, at the first block's frequencies."""

    def __init__(self) -> None:
        self.result: Spectrum | None = None
        self._sample_count = 0

    def add_block(self, time_s: Float64Array, trajectory: Float64Array) -> None:
        if (spectrum := compute_velocity_spectrum(time_s, trajectory)) is None:
            return
        self._sample_count += len(time_s)
        if self.result is not None:
            frequency_hz, amplitude = self.result
            power = np.interp(frequency_hz, spectrum.frequency_hz, spectrum.amplitude**2)
            weight = len(time_s) / self._sample_count
            spectrum = Spectrum(frequency_hz, np.sqrt((1 - weight) * amplitude**2 + weight * power))
        self.result = spectrum


def compute_velocity_spectrum(time_s: Float64Array, trajectory: Float64Array) -> Spectrum | None:
    """Return the velocity spectrum of `trajectory`, with power summed over columns. None if too short."""
    intervals_s = np.diff(time_s)
    if len(intervals_s) < _MIN_INTERVAL_COUNT or (period_s := float(np.median(intervals_s))) <= 0:
        return None
    # Dropped frames are interpolated. Long gaps are shortened, since they would count as zero velocity.
    time_s = np.r_[0, np.cumsum(np.clip(intervals_s, period_s / 100, _MAX_GAP_PERIODS * period_s))]
    uniform_time_s = np.arange(0, time_s[-1], period_s)
    velocities = np.diff([np.interp(uniform_time_s, time_s, column) for column in trajectory.T]) / period_s
    window_length = max(min(round(_WINDOW_S / period_s), velocities.shape[1] // 2), _MIN_WINDOW_LENGTH)
    # Use Matplotlib's Welch estimator: importing SciPy's takes longer than drawing the charts.
    powers, frequencies_hz = zip(
        *(
            psd(velocity, window_length, 1 / period_s, "mean", noverlap=window_length // 2)
            for velocity in velocities
        ),
        strict=True,
    )
    return Spectrum(frequencies_hz[0][1:], np.sqrt(np.sum(powers, axis=0))[1:])
