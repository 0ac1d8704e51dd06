"""Random signals for the motion profiles. Three-axis signals have shape (3, sample_count)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from steadyedge_bridge.records import Float64Array

Range = tuple[float, float]
OCTAVES_HZ = 2.0 ** np.arange(-4, 7)
"""Centre frequencies of the octave bands of `generate_jitter`: 1/16 Hz to 64 Hz."""
_MIN_NOISE_PERIOD_S = 32.0


def _interpolate_smoothstep(
    t_s: Float64Array, times_s: Sequence[float] | Float64Array, values: Sequence[float] | Float64Array
) -> Float64Array:
    """Interpolate `values` with smoothstep, so that the slope is zero at each of `times_s`."""
    indices = np.arange(len(times_s))
    position = np.interp(t_s, times_s, indices)
    fraction = position - np.floor(position)
    return np.interp(position + fraction * (fraction * (3 - 2 * fraction) - 1), indices, values)


@dataclass(frozen=True, eq=False)
class RandomSignalGenerator:
    """Generates random signals at the uniformly spaced times `t_s`."""

    rng: np.random.Generator
    t_s: Float64Array
    rate_hz: float

    def sample_log_uniform(self, low: float, high: float) -> float:
        """Return a log-uniform sample between `low` and `high`."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def sample_log_normal(self, *means: float, log_sigma: float = 0.25) -> Float64Array:
        """Return a column vector of log-normal samples whose expected values are `means`."""
        return np.reshape(self.rng.lognormal(-(log_sigma**2) / 2, log_sigma, len(means)) * means, (-1, 1))

    def integrate_rate(self, rate: Float64Array) -> Float64Array:
        """Return the cumulative integral of `rate`, which is zero at time 0."""
        cumulative_sum = np.cumsum(rate, axis=-1) / self.rate_hz
        return np.asarray(cumulative_sum - cumulative_sum[..., np.searchsorted(self.t_s, 0), None])

    def generate_drift(self, period_s: float) -> Float64Array:
        """Return a smooth signal of about unit RMS, with one random knot per `period_s` on average."""
        span_s = self.t_s[-1] - self.t_s[0]
        intervals_s = self.rng.uniform(0.5, 1.5, int(2 * span_s / period_s) + 5) * period_s
        times_s = self.t_s[0] - 1.5 * period_s + np.cumsum(intervals_s)
        return _interpolate_smoothstep(
            self.t_s, times_s, self.rng.normal(0, 1.15, len(times_s)).clip(-2.5, 2.5)
        )

    def generate_envelope(self, period_s: float, log_sigma: float) -> Float64Array:
        """Return a log-normal amplitude envelope near 1, since real shake is not stationary."""
        return np.asarray(np.exp(log_sigma * self.generate_drift(period_s) - log_sigma**2))

    def generate_jitter(
        self, levels_rad_s: Sequence[float], axis_weights: tuple[float, float, float] = (1, 1, 0.7)
    ) -> Float64Array:
        """Return angles whose RMS rate over all axes is about `levels_rad_s` in the bands of `OCTAVES_HZ`."""
        fft_length = fft.next_fast_len(max(len(self.t_s), int(_MIN_NOISE_PERIOD_S * self.rate_hz)), real=True)
        frequencies_hz = fft.rfftfreq(fft_length, 1 / self.rate_hz)[1:]
        log_frequencies = np.log2(frequencies_hz)
        axis_scales = (
            self.sample_log_normal(*axis_weights) / np.linalg.norm(axis_weights) * self.sample_log_normal(1.0)
        )
        spectra = np.zeros((3, len(frequencies_hz) + 1), np.complex64)
        spectra[:, 1:] = self.rng.standard_normal((3, 2 * len(frequencies_hz)), np.float32).view(np.complex64)
        bin_amplitudes = (
            fft_length
            / 2
            * np.sqrt(frequencies_hz[0] / (frequencies_hz * np.log(2)))
            / (2 * np.pi * frequencies_hz)
        )
        for spectrum, axis_scale in zip(spectra, axis_scales, strict=True):
            levels = axis_scale * self.sample_log_normal(*levels_rad_s)[:, 0]
            spectrum[1:] *= bin_amplitudes * np.interp(
                log_frequencies, np.log2(OCTAVES_HZ), levels, left=0, right=0
            )
        return np.asarray(fft.irfft(spectra, fft_length)[:, : len(self.t_s)] * self.generate_envelope(4, 0.3))

    def generate_phase(
        self, frequency_hz: float | Float64Array, frequency_deviation: float, period_s: float
    ) -> Float64Array:
        """Return the phase of an oscillation whose frequency varies by the fraction `frequency_deviation`."""
        cycles = self.integrate_rate(frequency_hz * (1 + frequency_deviation * self.generate_drift(period_s)))
        return 2 * np.pi * (cycles + self.rng.random())

    def generate_harmonics(self, phase_rad: Float64Array, amplitudes: Float64Array) -> Float64Array:
        """Return one waveform per row of `amplitudes`. Column k is the amplitude of harmonic k + 1."""
        # float32 sines are several times faster, and precise enough for a phase wrapped to [0, 2π).
        wrapped_phase_rad = (phase_rad - 2 * np.pi * np.floor(phase_rad / (2 * np.pi))).astype(np.float32)
        harmonic_phases_rad = (
            np.arange(1, amplitudes.shape[1] + 1, dtype=np.float32)[:, None] * wrapped_phase_rad
        )
        phase_offsets_rad = self.rng.uniform(0, 2 * np.pi, amplitudes.shape)
        sine_weights, cosine_weights = (
            np.float32(amplitudes * np.cos(phase_offsets_rad)),
            np.float32(amplitudes * np.sin(phase_offsets_rad)),
        )
        return np.asarray(
            sine_weights @ np.sin(harmonic_phases_rad) + cosine_weights @ np.cos(harmonic_phases_rad),
            np.float64,
        )

    def generate_vibration(
        self, frequency_hz: float, rate_rad_s: float, frequency_deviation: float = 0.02
    ) -> Float64Array:
        """Return the angles of a narrow-band vibration whose RMS rate is about `rate_rad_s`."""
        amplitudes = (
            self.sample_log_normal(1, 1, 1, log_sigma=0.5)
            * np.sqrt(2 / 3)
            * rate_rad_s
            / (2 * np.pi * frequency_hz)
        )
        return self.generate_harmonics(
            self.generate_phase(frequency_hz, frequency_deviation, 1.0), amplitudes
        ) * self.generate_envelope(1.5, 0.3)

    def generate_impulses(
        self, mean_interval_s: float, resonance_range_hz: Range, impulse_scale_rad_s: float
    ) -> Float64Array:
        """Return the angles caused by Poisson-distributed impulses, each a damped oscillation."""
        angles_rad = np.zeros((3, len(self.t_s)))
        impulse_count = self.rng.poisson(len(self.t_s) / self.rate_hz / mean_interval_s)
        for start_index in self.rng.integers(0, len(self.t_s), impulse_count):
            resonance_hz = self.sample_log_uniform(*resonance_range_hz)
            cycles = (
                np.arange(min(int(5 / resonance_hz * self.rate_hz), len(self.t_s) - start_index))
                * resonance_hz
                / self.rate_hz
            )
            response = np.sin(2 * np.pi * cycles) * np.exp(-1.8 * cycles) * (1 - np.exp(-12 * cycles))
            impulse_rad_s = self.rng.laplace(0, impulse_scale_rad_s, (3, 1)) * [[1], [0.4], [0.7]]
            angles_rad[:, start_index : start_index + len(response)] += (
                impulse_rad_s / (2 * np.pi * resonance_hz) * response
            )
        return angles_rad

    def generate_manoeuvres(
        self,
        speed_range: Range,
        duration_range_s: Range,
        pause_range_s: Range,
        limit: float,
        ramp_range_s: Range,
    ) -> Float64Array:
        """Return a position signal within about ±`limit`, with constant-speed moves, pauses and reversals."""
        time_s, position = self.rng.uniform(0, pause_range_s[0]), 0.0
        times_s, speeds = [time_s], [0.0]
        while time_s < self.t_s[-1]:
            speed, ramp_s = self.sample_log_uniform(*speed_range), self.sample_log_uniform(*ramp_range_s)
            direction = 1 if self.rng.uniform(-limit, limit) > position else -1
            hold_s = max(
                min(
                    self.sample_log_uniform(*duration_range_s),
                    (limit - direction * position) / speed - ramp_s,
                ),
                0.01,
            )
            pause_s = self.sample_log_uniform(*pause_range_s) if self.rng.random() < 0.75 else 0.01
            for segment_s, end_speed in ((ramp_s, speed), (hold_s, speed), (ramp_s, 0.0), (pause_s, 0.0)):
                time_s += segment_s
                times_s.append(time_s)
                speeds.append(direction * end_speed)
            position += direction * speed * (hold_s + ramp_s)
        return self.integrate_rate(_interpolate_smoothstep(self.t_s, times_s, speeds))
