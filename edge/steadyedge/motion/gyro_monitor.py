"""Checks the gyro's consistency with optical flow, and tracks its bias and time offset."""

import math
from dataclasses import dataclass

from steadyedge.motion.sensor_model import SensorModel
from steadyedge_bridge.records import Float64Array

_TIME_CONSTANT_S = 0.5
"""The decay time of the inconsistency score and of the shake estimate."""
_MAX_SCORE_GAIN = 0.2
_REJECT_THRESHOLD = 0.25
"""A valid gyro is rejected once `inconsistency_score` reaches this value."""
_ACCEPT_THRESHOLD = -0.3
"""A rejected gyro is accepted again once `inconsistency_score` is below this value."""
_SCORE_FLOOR_RAD = 0.001
"""The constant term of the noise floor, below which shake and residuals barely affect the score."""
_SCORE_FLOOR_NOISE_RATIO = 4
"""The noise floor's other term, as a multiple of the flow noise."""
_BIAS_PROCESS_NOISE_RAD2_S3 = 0.001**2
_BIAS_MEASUREMENT_NOISE_RAD_S = 0.004
_BIAS_NOISE_PER_PARALLAX = 10
_BIAS_GATE_SIGMAS = 3.0
_OFFSET_PROCESS_NOISE_S2_S = 0.0003**2
_OFFSET_NOISE_PER_RESIDUAL_ENERGY = 4
_MAX_OFFSET_SIGMA_S = 0.01


@dataclass(frozen=True, eq=False)
class GyroComparison:
    """One inter-frame rotation, as measured by optical flow and by the gyro."""

    rotation_vectors_rad: Float64Array
    """Three rows: the rotation, the gyro residual, and the gyro rotation's derivative by the time offset."""
    pairwise_residual_rad: Float64Array
    """The gyro residual according to the fit to this frame pair alone."""
    noise_rad: float
    parallax_rad: float


@dataclass(eq=False)
class GyroMonitor:
    is_gyro_valid: bool = True
    inconsistency_score: float = 0.0
    """The score ranges from -1 (the gyro explains all observed shake) to 1 (the gyro only adds shake)."""
    bias_variance_rad2_s2: float = 0.02**2
    offset_variance_s2: float = 0.002**2
    last_rotation_vectors_rad: Float64Array | None = None
    """`rotation_vectors_rad` of the previous frame's comparison."""
    last_delta_rotation_rad: Float64Array | None = None
    shake_rad: float = 0.0
    """The decaying peak of the gyro's angular acceleration, per frame period squared."""

    def update_shake_estimate(self, delta_rotation_rad: Float64Array, period_s: float) -> None:
        """Update `shake_rad` from `delta_rotation_rad`, the gyro rotation over one frame period."""
        previous_rad = self.last_delta_rotation_rad
        change_rad = 0.0 if previous_rad is None else math.dist(delta_rotation_rad, previous_rad)
        self.shake_rad = max(change_rad, self.shake_rad * math.exp(-period_s / _TIME_CONSTANT_S))
        self.last_delta_rotation_rad = delta_rotation_rad

    def skip_comparison(self) -> None:
        """Register a frame that lacks gyro samples or optical flow."""
        self.last_rotation_vectors_rad = None

    def add_comparison(self, comparison: GyroComparison, model: SensorModel, interval_s: float) -> None:
        """Update `is_gyro_valid`, and update the time offset and bias of `model`, each by a Kalman filter."""
        vectors_rad = comparison.rotation_vectors_rad.copy()
        if self.last_rotation_vectors_rad is not None:
            # Differencing between frames cancels gyro bias and constant translation.
            change_rad = vectors_rad - self.last_rotation_vectors_rad
            gram_matrix = (change_rad @ change_rad.T).tolist()
            (shake_energy, _, _), (_, residual_energy, _), (_, correlation, sensitivity) = gram_matrix
            floor_rad = _SCORE_FLOOR_NOISE_RATIO * comparison.noise_rad + _SCORE_FLOOR_RAD
            score = (residual_energy - shake_energy) / (residual_energy + shake_energy + floor_rad**2)
            score_gain = min(interval_s / _TIME_CONSTANT_S, _MAX_SCORE_GAIN)
            self.inconsistency_score += score_gain * (score - self.inconsistency_score)
            threshold = _REJECT_THRESHOLD if self.is_gyro_valid else _ACCEPT_THRESHOLD
            self.is_gyro_valid = self.inconsistency_score < threshold

            variance_s2 = min(
                self.offset_variance_s2 + _OFFSET_PROCESS_NOISE_S2_S * interval_s, _MAX_OFFSET_SIGMA_S**2
            )
            # The residual counts as measurement noise, which bounds the influence of any single frame.
            residual_noise = _OFFSET_NOISE_PER_RESIDUAL_ENERGY * residual_energy
            gain = variance_s2 / (variance_s2 * sensitivity + comparison.noise_rad**2 + residual_noise)
            model.offset_s += gain * correlation
            vectors_rad[1] -= gain * correlation * vectors_rad[2]
            self.offset_variance_s2 = variance_s2 * (1 - gain * sensitivity)
        self.last_rotation_vectors_rad = vectors_rad
        if self.is_gyro_valid:
            self._update_bias(comparison, model, interval_s)

    def _update_bias(self, comparison: GyroComparison, model: SensorModel, interval_s: float) -> None:
        innovation_rad_s = comparison.pairwise_residual_rad / interval_s
        variance = self.bias_variance_rad2_s2 + _BIAS_PROCESS_NOISE_RAD2_S3 * interval_s
        # Translation resembles bias and does not average out, so the noise increases with the parallax.
        parallax_noise_rad_s = _BIAS_NOISE_PER_PARALLAX * comparison.parallax_rad / interval_s
        innovation_variance = variance + _BIAS_MEASUREMENT_NOISE_RAD_S**2 + parallax_noise_rad_s**2
        gain = variance / max(
            innovation_variance, float(innovation_rad_s @ innovation_rad_s) / _BIAS_GATE_SIGMAS**2
        )
        model.bias_rad_s = model.bias_rad_s - gain * innovation_rad_s
        self.bias_variance_rad2_s2 = variance * (1 - gain)
