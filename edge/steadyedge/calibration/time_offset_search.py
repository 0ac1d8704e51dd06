"""Coarse grid search for the time offset and drift at which a linear map of the gyro fits the flow."""

from dataclasses import dataclass

import numpy as np

from steadyedge.calibration.feature_tracks import FeatureTracks
from steadyedge.rig.schema import OFFSET_SEARCH_RADIUS_S
from steadyedge_bridge.records import Float64Array

_DRIFT_CANDIDATES = (0.0, -0.003, 0.003, -0.006, 0.006, -0.01, 0.01)
_TREND_FRAME_COUNT = 7
_OFFSET_BATCH_SIZE = 128
_SEARCH_MARGIN_S = 0.1
_MIN_COARSE_STEP_S, _MAX_COARSE_STEP_S = 0.004, 0.01
_FINE_RADIUS_S, _FINE_STEP_S = 0.03, 0.001
_MIN_ZERO_DRIFT_SCORE = 0.7
"""Below this explained fraction, the coarse search is repeated for every drift candidate."""


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """A sensor's valid samples, timed in seconds from `FeatureTracks.start_ns` on the sensor's clock."""

    time_s: Float64Array
    values: Float64Array

    def interpolate(self, time_s: Float64Array) -> Float64Array:
        return np.stack([np.interp(time_s, self.time_s, column) for column in self.values.T], axis=-1)

    def integrate(self) -> "TimeSeries":
        areas = (self.values[1:] + self.values[:-1]) * (np.diff(self.time_s)[:, None] / 2)
        return TimeSeries(self.time_s, np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas, axis=0)]))


@dataclass(frozen=True, eq=False)
class TimeAlignment:
    offset_s: float
    """The middle row's gyro time minus the first row's camera time, at the middle of the window."""
    drift: float
    explained_fraction: float
    """The fraction of the flow's detrended rotation variance that the sensors explain."""
    flow_deltas_rad: Float64Array
    """Each tracked frame's inter-frame rotation, minus its trend and the OIS contribution."""
    gyro_deltas: Float64Array
    """The gyro's measurement of the rotations in `flow_deltas_rad`, in the gyro's axes and unit."""


def detrend_deltas(deltas: Float64Array, tracks: FeatureTracks) -> Float64Array:
    """Subtract the moving average from `deltas`, shape (..., frame_count - 1, k); keep tracked frames."""
    tracked_weight = tracks.is_tracked[1:, None].astype(float)

    def compute_moving_sum(values: Float64Array) -> Float64Array:
        radius = _TREND_FRAME_COUNT // 2
        padding = [(0, 0)] * (values.ndim - 2) + [(radius + 1, radius), (0, 0)]
        sums = np.cumsum(np.pad(values, padding), axis=-2)
        return np.asarray(sums[..., _TREND_FRAME_COUNT:, :] - sums[..., :-_TREND_FRAME_COUNT, :])

    trend = compute_moving_sum(deltas * tracked_weight) / np.maximum(compute_moving_sum(tracked_weight), 1)
    return np.asarray((deltas - trend)[..., tracks.is_tracked[1:], :])


def search_time_offset(
    tracks: FeatureTracks,
    gyro: TimeSeries,
    ois: TimeSeries | None,
    offset_s: float | None,
    drift: float | None,
) -> TimeAlignment:
    """Search for whichever of `offset_s` and `drift` is None."""
    flow_deltas_rad = detrend_deltas(tracks.delta_rotation_rad[1:], tracks)
    # The weights are robust, so that one impact or one mistracked frame cannot dominate the fit.
    magnitude_rad = np.linalg.norm(flow_deltas_rad, axis=1, keepdims=True)
    weight = 1 / np.hypot(magnitude_rad, 2 * np.percentile(magnitude_rad, 75) + 1e-9)
    flow_deltas_rad = flow_deltas_rad * weight
    gyro_angle, centred_time_s = gyro.integrate(), tracks.frame_time_s - tracks.frame_time_s.mean()

    def compute_sensor_deltas(offsets_s: Float64Array, drift: float) -> Float64Array:
        time_s = tracks.frame_time_s + drift * centred_time_s + offsets_s[:, None]
        trajectory = gyro_angle.interpolate(time_s)
        if ois is not None:
            trajectory = np.concatenate([trajectory, ois.interpolate(time_s)], axis=-1)
        return np.asarray(detrend_deltas(np.diff(trajectory, axis=-2), tracks) * weight)

    def fit_linear_maps(sensor_deltas: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the ridge regression coefficients, and the explained fractions."""
        transposed_deltas = np.swapaxes(sensor_deltas, -1, -2)
        normal_matrix = transposed_deltas @ sensor_deltas
        cross_products = transposed_deltas @ flow_deltas_rad
        ridge_diagonal = 1e-6 * np.diagonal(normal_matrix, axis1=-2, axis2=-1) + 1e-30
        ridge_matrix = ridge_diagonal[..., None] * np.eye(normal_matrix.shape[-1])
        linear_maps = np.linalg.solve(normal_matrix + ridge_matrix, cross_products)
        total_energy = max(np.square(flow_deltas_rad).sum(), 1e-30)
        return linear_maps, (linear_maps * cross_products).sum(axis=(-1, -2)) / total_energy

    def search_grid(offsets_s: Float64Array, drifts: tuple[float, ...]) -> tuple[float, float, float]:
        """Return the best offset and drift, and their explained fraction."""
        batches = np.array_split(offsets_s, -(-len(offsets_s) // _OFFSET_BATCH_SIZE))
        scores = np.array(
            [
                np.concatenate([fit_linear_maps(compute_sensor_deltas(batch, drift))[1] for batch in batches])
                for drift in drifts
            ]
        )
        drift_index, offset_index = np.unravel_index(scores.argmax(), scores.shape)
        return float(offsets_s[offset_index]), drifts[drift_index], float(scores[drift_index, offset_index])

    drifts = _DRIFT_CANDIDATES if drift is None else (drift,)
    if offset_s is None:
        period_s = float(np.median(np.diff(tracks.frame_time_s)[tracks.is_tracked[1:]]))
        step_s = max(min(period_s / 3, _MAX_COARSE_STEP_S), _MIN_COARSE_STEP_S)
        radius_s = OFFSET_SEARCH_RADIUS_S + _SEARCH_MARGIN_S
        offsets_s = np.arange(-radius_s, radius_s, step_s)
        # Most clocks have negligible drift, so the other candidates usually need only the fine search.
        coarse_offset_s, _, explained_fraction = search_grid(offsets_s, drifts[:1])
        if explained_fraction < _MIN_ZERO_DRIFT_SCORE and len(drifts) > 1:
            coarse_offset_s = search_grid(offsets_s, drifts)[0]
        offsets_s = coarse_offset_s + np.arange(-_FINE_RADIUS_S, _FINE_RADIUS_S, _FINE_STEP_S)
    else:
        offsets_s = np.array([offset_s])
    offset_s, drift, explained_fraction = search_grid(offsets_s, drifts)
    sensor_deltas = compute_sensor_deltas(np.array([offset_s]), drift)[0]
    ois_deltas_rad = sensor_deltas[:, 3:] @ fit_linear_maps(sensor_deltas)[0][3:]
    return TimeAlignment(
        offset_s,
        drift,
        explained_fraction,
        (flow_deltas_rad - ois_deltas_rad) / weight,
        sensor_deltas[:, :3] / weight,
    )
