"""Nonlinear refinement: minimizes the acceleration of feature tracks after gyro compensation.

Acceleration residuals are insensitive to gyro bias, and to camera or object motion at constant velocity.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steadyedge.calibration.feature_tracks import FeatureTracks
from steadyedge.calibration.time_offset_search import TimeSeries
from steadyedge.geometry.lens import Lens
from steadyedge.geometry.projection import project_ray
from steadyedge.geometry.rotation import (
    compose_rotations,
    invert_rotation,
    matrix_from_quaternion,
    quaternion_from_rotation_vector,
    rotate_vector,
)
from steadyedge.kernels.jit import kernel
from steadyedge.motion.rolling_shutter import (
    get_quaternion,
    integrate_rates,
    ray_from_pixel,
    row_poses_from_orientations,
)
from steadyedge_bridge.records import Float64Array

# Layout of the parameter vector.
TILT_SLICE = slice(0, 3)  # A rotation vector, applied after `camera_from_gyro`.
LOG_SCALE_INDEX = 3  # The logarithm of the gyro's scale.
OFFSET_INDEX, DRIFT_INDEX = 4, 5  # `TimeAlignment` defines these two parameters.
READOUT_INDEX = 6
LOG_FOCAL_INDEX = 7  # The logarithm of a factor on the focal length.
BARREL_INDEX = 8  # The argument of `Lens.with_barrel_distortion`.
OIS_GAIN_SLICE = slice(9, 13)
PARAMETER_COUNT = 13

NOISE_FLOOR_WIDTHS_S = 1e-3
"""The lower bound on the noise of a track's velocity, in image widths per second."""
_PRIOR_SIGMA = np.array([0.5, 0.5, 0.5, 1.0, 0.05, 0.01, 0.05, 1.0, 1.0, 0.1, 0.1, 0.1, 0.1])
_KNOT_READOUT_FRACTIONS = np.linspace(-0.5, 0.5, 17)
_MAX_ITERATIONS = 20
_STEP_LENGTHS = (1.6, 1.0, 0.3, 0.0)
"""Reweighted least squares underestimates the step, so the line search starts above 1."""
_CONVERGENCE_THRESHOLD = 0.01
"""Iteration stops once the squared Mahalanobis length of a step is below this value."""
_MEASUREMENTS_PER_FRAME = 4
"""Track errors within a frame are correlated, so a frame counts as this many independent measurements."""
_FRAMES_PER_BLOCK = 8
"""The covariance estimate assumes that errors are independent between blocks, but not within them."""


@dataclass(frozen=True, eq=False)
class RefinementProblem:
    """The measurements and the constants of a fit. Each method evaluates one parameter vector."""

    tracks: FeatureTracks
    gyro: TimeSeries
    ois: TimeSeries | None
    camera_from_gyro: Float64Array
    gyro_bias: Float64Array
    """The gyro bias, in the gyro's reported unit."""

    def compute_extrinsics(self, parameters: Float64Array) -> Float64Array:
        tilt_matrix = matrix_from_quaternion(quaternion_from_rotation_vector(*parameters[TILT_SLICE]))
        return np.asarray(tilt_matrix @ self.camera_from_gyro)

    def compute_lens(self, parameters: Float64Array) -> Lens:
        lens = self.tracks.lens.with_focal_scale(float(np.exp(parameters[LOG_FOCAL_INDEX])))
        barrel = float(parameters[BARREL_INDEX])
        return lens.with_barrel_distortion(barrel) if barrel else lens

    def compute_sensor_times_s(self, parameters: Float64Array) -> Float64Array:
        """Return the time of each frame's middle row on the sensors' clock."""
        time_s = self.tracks.frame_time_s
        return np.asarray(
            time_s + parameters[OFFSET_INDEX] + parameters[DRIFT_INDEX] * (time_s - time_s.mean())
        )

    def compute_velocities_px_s(self, parameters: Float64Array) -> Float64Array:
        """Return each track's rotation-compensated velocity before and after its middle frame."""
        tracks = self.tracks
        knot_offsets_s = _KNOT_READOUT_FRACTIONS * parameters[READOUT_INDEX]
        knots_s = (self.compute_sensor_times_s(parameters)[:, None] + knot_offsets_s).ravel()
        scale = np.exp(parameters[LOG_SCALE_INDEX]) / (1 + parameters[DRIFT_INDEX])
        rate_rad_s = (self.gyro.values - self.gyro_bias) @ (self.compute_extrinsics(parameters).T * scale)
        ois_shift_px = np.zeros((len(knots_s), 2))
        if self.ois is not None:
            ois_gain = parameters[OIS_GAIN_SLICE].reshape(2, 2)
            ois_shift_px = self.ois.interpolate(knots_s) @ ois_gain.T * tracks.lens.width
        return _compute_track_velocities(
            self.compute_lens(parameters).to_array(),
            tracks.lens.height,
            integrate_rates(self.gyro.time_s, rate_rad_s, knots_s),
            ois_shift_px,
            tracks.frame_time_s,
            tracks.points_px,
            tracks.middle_frame_index,
        )

    def compute_residuals_px_s(self, parameters: Float64Array) -> Float64Array:
        """Return each track's change in velocity at its middle frame."""
        velocity_px_s = self.compute_velocities_px_s(parameters)
        return np.asarray(velocity_px_s[:, 1] - velocity_px_s[:, 0])

    def compute_cost(self, parameters: Float64Array) -> float:
        """Return an approximate negative log-likelihood that counts each frame as one measurement."""
        squared_norms = _compute_squared_norms(self.compute_residuals_px_s(parameters))
        losses = np.log(squared_norms + (NOISE_FLOOR_WIDTHS_S * self.tracks.lens.width) ** 2)
        return float(np.average(losses, weights=self.tracks.weight) * self.tracks.is_tracked.sum())


def _compute_squared_norms(vectors: Float64Array) -> Float64Array:
    """Return each row's squared norm, ten times faster than numpy's sum along the short axis."""
    return vectors[:, 0] ** 2 + vectors[:, 1] ** 2


@kernel
def _compute_track_velocities(
    lens: Float64Array,
    height: int,
    orientations: Float64Array,
    ois_shift_px: Float64Array,
    frame_time_s: Float64Array,
    points_px: Float64Array,
    middle_frame_index: NDArray[np.int64],
) -> Float64Array:
    knot_count = len(orientations) // len(frame_time_s)
    row_poses_by_frame = [
        row_poses_from_orientations(orientations[k : k + knot_count], ois_shift_px[k : k + knot_count])
        for k in range(0, len(orientations), knot_count)
    ]
    velocity_px_s = np.empty((len(points_px), 2, 2))
    compensated_px, stop = np.empty((len(points_px), 3, 2)), 0
    while stop < len(points_px):  # A frame's tracks are contiguous, and use the same row poses and rotations.
        start, middle_index = stop, middle_frame_index[stop]
        while stop < len(points_px) and middle_frame_index[stop] == middle_index:
            stop += 1
        middle_from_world = invert_rotation(
            get_quaternion(orientations, middle_index * knot_count + knot_count // 2)
        )
        for k in range(3):
            frame_index = middle_index + k - 1
            row_poses = row_poses_by_frame[frame_index]
            middle_from_frame = compose_rotations(
                middle_from_world, get_quaternion(orientations, frame_index * knot_count + knot_count // 2)
            )
            for i in range(start, stop):
                ray = ray_from_pixel(lens, row_poses, height, points_px[i, k, 0], points_px[i, k, 1])
                x, y, z = rotate_vector(middle_from_frame, ray)
                compensated_px[i, k, 0], compensated_px[i, k, 1] = project_ray(lens, x, y, z)
        for k in range(2):
            rate_hz = 1 / (frame_time_s[middle_index + k] - frame_time_s[middle_index + k - 1])
            for i in range(start, stop):
                for axis in range(2):
                    displacement_px = compensated_px[i, k + 1, axis] - compensated_px[i, k, axis]
                    velocity_px_s[i, k, axis] = displacement_px * rate_hz
    return velocity_px_s


def refine_parameters(
    problem: RefinementProblem, initial_parameters: Float64Array, is_free: NDArray[np.bool_]
) -> tuple[Float64Array, Float64Array]:
    """Fit the free parameters by Gauss-Newton with a Cauchy loss.

    Return the whole parameter vector and its standard errors, which are 0 for fixed parameters.
    """
    parameters, standard_errors, tracks = initial_parameters.copy(), np.zeros(PARAMETER_COUNT), problem.tracks
    if not is_free.any():
        return parameters, standard_errors
    prior_sigma, perturbations = _PRIOR_SIGMA[is_free], np.diag(_PRIOR_SIGMA)[is_free] * 1e-4
    free_count = len(perturbations)
    noise_floor_px_s = NOISE_FLOOR_WIDTHS_S * tracks.lens.width
    frame_count = len(np.unique(tracks.middle_frame_index))
    weight_scale = _MEASUREMENTS_PER_FRAME * frame_count / tracks.weight.sum()
    residuals = problem.compute_residuals_px_s(parameters)
    for _ in range(_MAX_ITERATIONS):
        # The Jacobian is in units of `prior_sigma`, which equalizes the parameters' scales.
        differences = [
            problem.compute_residuals_px_s(parameters + delta) - residuals for delta in perturbations
        ]
        jacobian = np.array(differences) * 1e4
        noise_variance = np.median(_compute_squared_norms(residuals)) + noise_floor_px_s**2
        robust_weight = 1 / (noise_variance + _compute_squared_norms(residuals))
        weighted_jacobian = jacobian * (tracks.weight * robust_weight)[:, None]
        information_matrix = (
            weight_scale * weighted_jacobian.reshape(free_count, -1) @ jacobian.reshape(free_count, -1).T
        ) + np.eye(free_count)
        track_gradients = weight_scale * (weighted_jacobian * residuals).sum(axis=2)
        gradient = track_gradients.sum(axis=1) + (parameters - initial_parameters)[is_free] / prior_sigma
        step = -np.linalg.solve(information_matrix, gradient)
        cost = tracks.weight @ np.log(noise_variance + _compute_squared_norms(residuals))
        for step_length in _STEP_LENGTHS:
            trial_parameters = parameters.copy()
            trial_parameters[is_free] += step_length * step * prior_sigma
            residuals = problem.compute_residuals_px_s(trial_parameters)
            if tracks.weight @ np.log(noise_variance + _compute_squared_norms(residuals)) <= cost:
                break
        parameters = trial_parameters
        if step_length**2 * (step @ information_matrix @ step) < _CONVERGENCE_THRESHOLD:
            break
    block_indices = tracks.middle_frame_index // _FRAMES_PER_BLOCK
    block_gradients = np.array([np.bincount(block_indices, gradients) for gradients in track_gradients])
    covariance = np.linalg.inv(information_matrix)
    # The factor 4 compensates for reweighted least squares, which overestimates the curvature about twofold.
    sandwich_covariance = 4 * covariance @ block_gradients @ block_gradients.T @ covariance
    variances = np.maximum(np.diag(sandwich_covariance), np.diag(covariance))
    standard_errors[is_free] = np.sqrt(variances) * prior_sigma
    return parameters, standard_errors
