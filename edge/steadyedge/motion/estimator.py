"""Fuses gyro samples, OIS samples and optical flow into the real camera's inter-frame rotation.

The gyro, or a constant-velocity model if there is no gyro, predicts the rotation, and optical flow corrects
the prediction. The corrections integrate differences and therefore drift, so a complementary filter moves the
estimate toward the gyro, or without a gyro toward the robust two-frame rotation fit. The remaining spatially
varying residual is wobble.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.geometry.rotation import (
    Quaternion,
    compose_rotations,
    invert_rotation,
    quaternion_from_rotation_vector,
    rotation_vector_from_quaternion,
)
from steadyedge.motion.flow_fit import MIN_POINT_COUNT, FlowFit
from steadyedge.motion.frame_period import FramePeriodEstimator
from steadyedge.motion.gyro_monitor import GyroComparison, GyroMonitor
from steadyedge.motion.records import Flow, FrameTiming, MotionSource
from steadyedge.motion.rolling_shutter import KNOT_COUNT, row_poses_from_rotation
from steadyedge.motion.sensor_feed import GyroReading, SensorFeed
from steadyedge.motion.sensor_model import SensorModel
from steadyedge.motion.wobble import create_zero_field
from steadyedge_bridge.records import Float64Array

_MIN_INTERVAL_PERIODS = 0.3
"""A frame interval below this many frame periods is treated as a timestamp error."""
_SCENE_CUT_INTERVAL_S = 0.5
"""A scene cut requires a frame interval above this duration."""
_SCENE_CUT_INTERVAL_PERIODS = 1.5
"""A scene cut also requires a frame interval above this many frame periods."""
_GYRO_TIME_CONSTANT_S = 1.0
"""The complementary filter's time constant when its reference is the gyro."""
_FLOW_TIME_CONSTANT_S = 0.3
"""The complementary filter's time constant when its reference is the two-frame rotation fit."""
_OUTLIER_RATE_RAD_S = 0.2
_EXTRAPOLATION_TIME_CONSTANT_S = 0.3
"""Extrapolated motion decays with this time constant, so that losing a source causes no discontinuity."""


@dataclass(frozen=True, eq=False)
class FrameMotion:
    """The motion of the real camera since the previous frame, and during this frame's readout."""

    source: MotionSource
    delta_rotation_rad: Float64Array
    """The rotation vector from the previous frame's middle row to this frame's, per frame period."""
    period_count: int
    """The number of frame periods since the previous frame; above 1 after dropped frames."""
    row_poses: Float64Array
    wobble_acceleration_px: Float64Array
    """The change of the wobble velocity, as spline field coefficients."""
    flow: Flow
    ois_delta_px: Float64Array
    """The change of the OIS shift at the middle row since the previous frame."""


@dataclass(eq=False)
class MotionEstimator:
    feed: SensorFeed
    gyro_monitor: GyroMonitor = field(default_factory=GyroMonitor)
    frame_period: FramePeriodEstimator = field(default_factory=FramePeriodEstimator)
    last_timing: FrameTiming | None = None
    last_row_poses: Float64Array | None = None
    delta_rotation_rad: Float64Array = field(default_factory=lambda: np.zeros(3))
    """The last inter-frame rotation, per frame period."""
    mean_delta_rotation_rad: Float64Array = field(default_factory=lambda: np.zeros(3))
    """The exponential moving average of `delta_rotation_rad`."""
    gyro_residual_rad: Float64Array | None = None
    """`delta_rotation_rad` minus the gyro's measurement of it, or None if the gyro was not used."""
    flow_residual_px: Float64Array = field(default_factory=lambda: np.empty((0, 2)))
    """The motion of each point of the last flow that `delta_rotation_rad` does not explain."""

    @property
    def is_using_gyro(self) -> bool:
        return self.gyro_residual_rad is not None

    def set_sensor_model(self, model: SensorModel) -> None:
        self.feed.model, self.gyro_monitor, self.gyro_residual_rad = model, GyroMonitor(), None

    def predict_rotation(self, previous_timing: FrameTiming | None, timing: FrameTiming) -> Quaternion:
        """Predict the rotation to `timing` from `previous_timing`, by default the last measured frame."""
        previous_timing = previous_timing or self.last_timing
        gyro = (
            self.feed.read_gyro(previous_timing, timing, np.zeros((KNOT_COUNT, 2)))
            if previous_timing and self.gyro_monitor.is_gyro_valid
            else None
        )
        return self._compute_prior(gyro, 1.0)

    def estimate_motion(self, timing: FrameTiming, flow: Flow, lens: Lens) -> FrameMotion:
        previous_timing, model, monitor = self.last_timing or timing, self.feed.model, self.gyro_monitor
        interval_s = (
            model.compute_mid_exposure_ns(timing) - model.compute_mid_exposure_ns(previous_timing)
        ) / 1e9
        period_count, period_s = self.frame_period.add_interval(interval_s), self.frame_period.period_s
        max_interval_s = max(_SCENE_CUT_INTERVAL_S, _SCENE_CUT_INTERVAL_PERIODS * period_s)
        is_continuous = (
            self.last_timing is None or _MIN_INTERVAL_PERIODS * period_s < interval_s <= max_interval_s
        )
        shift_px = self.feed.compute_ois_shift_px(timing, lens.width)
        # A rejected gyro is still read, so that the monitor can accept it again.
        reading = self.feed.read_gyro(previous_timing, timing, shift_px) if is_continuous else None
        gyro = reading if monitor.is_gyro_valid else None
        has_flow = len(flow) >= MIN_POINT_COUNT and self.last_row_poses is not None
        if not is_continuous or (
            period_count > 1 and has_flow and self._is_single_period_motion(flow, lens, gyro, period_count)
        ):
            period_count, reading, gyro = 1, None, None

        if reading is not None:
            gyro_delta_rad = np.array(rotation_vector_from_quaternion(reading.previous_from_current))
            monitor.update_shake_estimate(gyro_delta_rad / period_count, period_s)
        decay_fraction = min(period_s / _EXTRAPOLATION_TIME_CONSTANT_S, 1.0)
        rotation = self._compute_prior(gyro, period_count * (1.0 if has_flow else 1 - decay_fraction))
        row_poses = (
            gyro.row_poses if gyro else self._compute_row_poses(timing, rotation, period_count, shift_px)
        )
        residual_px, wobble_px = np.empty((0, 2)), create_zero_field()
        if has_flow and self.last_row_poses is not None:
            fit = FlowFit(lens, flow, self.last_row_poses, self.flow_residual_px * period_count)
            # Without the gyro the prior is inaccurate and the row poses depend on the result, so iterate.
            for _ in range(1 if gyro else 2):
                rotation = fit.correct_rotation(rotation, row_poses, monitor.shake_rad if gyro else None)
                if not gyro:
                    row_poses = self._compute_row_poses(timing, rotation, period_count, shift_px)
            correction_rad = self._run_complementary_filter(fit, rotation, row_poses, reading, interval_s)
            rotation = compose_rotations(quaternion_from_rotation_vector(*correction_rad.tolist()), rotation)
            residual_px, wobble_px = fit.compute_residual_and_wobble(correction_rad)
        if not (has_flow and reading):
            monitor.skip_comparison()

        previous_row_poses = row_poses if self.last_row_poses is None else self.last_row_poses
        ois_delta_px = (row_poses - previous_row_poses)[KNOT_COUNT // 2, 4:].copy()
        delta_rad = np.array(rotation_vector_from_quaternion(rotation)) / period_count
        self.delta_rotation_rad, self.flow_residual_px = delta_rad, residual_px / period_count
        mean_rad = self.mean_delta_rotation_rad
        self.mean_delta_rotation_rad = mean_rad + (delta_rad - mean_rad) * decay_fraction
        self.gyro_residual_rad = _compute_gyro_residual(rotation, gyro) / period_count if gyro else None
        self.last_timing, self.last_row_poses = timing, row_poses
        self.feed.finish_frame(timing, is_continuous=is_continuous)
        source: MotionSource = (
            ("gyro+flow" if has_flow else "gyro") if gyro else ("flow" if has_flow else "none")
        )
        return FrameMotion(
            source, delta_rad, period_count, row_poses, wobble_px / period_count, flow, ois_delta_px
        )

    def _run_complementary_filter(
        self,
        fit: FlowFit,
        rotation: Quaternion,
        row_poses: Float64Array,
        reading: GyroReading | None,
        interval_s: float,
    ) -> Float64Array:
        """Update the gyro monitor with a flow-corrected `rotation`, and return its drift correction."""
        period_s = self.frame_period.period_s
        pairwise_rad, parallax_rad = fit.fit_pairwise_rotation(rotation, row_poses)
        if reading is not None:
            residual_rad = _compute_gyro_residual(rotation, reading)
            vectors_rad = np.array(
                [rotation_vector_from_quaternion(rotation), residual_rad, reading.rate_change_rad_s]
            )
            comparison = GyroComparison(vectors_rad, residual_rad + pairwise_rad, fit.noise_rad, parallax_rad)
            self.gyro_monitor.add_comparison(comparison, self.feed.model, interval_s)
            if self.gyro_monitor.is_gyro_valid:
                # Cauchy weighting: a residual rate above _OUTLIER_RATE_RAD_S indicates a gyro error.
                gain_divisor = (
                    1 + float(residual_rad @ residual_rad) / (_OUTLIER_RATE_RAD_S * interval_s) ** 2
                )
                return -residual_rad * (min(period_s / _GYRO_TIME_CONSTANT_S, 1.0) / gain_divisor)
        return pairwise_rad * min(period_s / _FLOW_TIME_CONSTANT_S, 1.0)

    def _compute_prior(self, gyro: GyroReading | None, period_count: float) -> Quaternion:
        """Return the gyro rotation plus the extrapolated residual, or else the extrapolated rotation."""
        if gyro is None:
            return quaternion_from_rotation_vector(*(self.delta_rotation_rad * period_count).tolist())
        if self.gyro_residual_rad is None:
            return gyro.previous_from_current
        residual = quaternion_from_rotation_vector(*(self.gyro_residual_rad * period_count).tolist())
        return compose_rotations(residual, gyro.previous_from_current)

    def _is_single_period_motion(
        self, flow: Flow, lens: Lens, gyro: GyroReading | None, period_count: int
    ) -> bool:
        """Whether `flow` spans only one period. Some files have timestamp gaps without a dropped frame."""
        dx_px, dy_px = np.median(flow.current_px - flow.previous_px, axis=0)
        observed_rad = np.array([dy_px, -dx_px]) / lens.focal_px[0]
        extrapolated_rad = self.delta_rotation_rad + (period_count - 1) * self.mean_delta_rotation_rad
        gap_rad = (
            rotation_vector_from_quaternion(gyro.previous_from_current)[:2] if gyro else extrapolated_rad[:2]
        )
        return math.dist(observed_rad, self.delta_rotation_rad[:2]) < math.dist(observed_rad, gap_rad)

    def _compute_row_poses(
        self, timing: FrameTiming, rotation: Quaternion, period_count: int, shift_px: Float64Array
    ) -> Float64Array:
        """Return the row poses for a constant angular velocity."""
        # The readout time cannot exceed the frame period, even if the timestamps imply that it does.
        readout_s = self.feed.model.get_readout_s(timing) or 0.0
        readout_fraction = min(max(readout_s / self.frame_period.period_s, -1.0), 1.0)
        readout_rad = np.array(rotation_vector_from_quaternion(rotation)) * (readout_fraction / period_count)
        return row_poses_from_rotation(readout_rad, shift_px)


def _compute_gyro_residual(rotation: Quaternion, gyro: GyroReading) -> Float64Array:
    residual = compose_rotations(rotation, invert_rotation(gyro.previous_from_current))
    return np.array(rotation_vector_from_quaternion(residual))
