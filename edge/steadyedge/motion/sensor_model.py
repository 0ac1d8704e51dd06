"""Applies a calibration to gyro and OIS samples, converting them to the camera's axes and clock."""

from dataclasses import dataclass

import numpy as np

from steadyedge.geometry.rotation import matrix_from_quaternion
from steadyedge.kernels.jit import kernel
from steadyedge.motion.records import FrameTiming
from steadyedge.motion.rolling_shutter import integrate_rates
from steadyedge.motion.sample_buffer import SampleBuffer, remove_spikes
from steadyedge.rig.schema import Calibration, Rig
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import Float64Array, GyroSamples, OisSamples, TimestampArray

_TRAJECTORY_PADDING_NS = 100_000_000


@dataclass(eq=False)
class SensorModel:
    """A `Calibration` as arrays, with defaults for the unknown values."""

    camera_from_reported: Float64Array | None
    """The gyro extrinsics times the gyro scale, or None if the extrinsics are unknown."""
    bias_rad_s: Float64Array
    """The gyro bias, in camera axes."""
    offset_s: float
    drift: float
    calibrated_readout_s: float | None
    ois_gain: Float64Array | None

    @classmethod
    def from_calibration(cls, calibration: Calibration) -> "SensorModel":
        has_extrinsics = calibration.camera_from_gyro is not None
        camera_from_gyro = np.array(calibration.camera_from_gyro) if has_extrinsics else np.eye(3)
        return cls(
            camera_from_gyro * (calibration.gyro_scale or 1.0) if has_extrinsics else None,
            camera_from_gyro @ (calibration.gyro_bias_rad_s or (0.0, 0.0, 0.0)),
            calibration.offset_s or 0.0,
            calibration.drift or 0.0,
            calibration.readout_s,
            None if calibration.ois_gain is None else np.array(calibration.ois_gain),
        )

    def get_readout_s(self, timing: FrameTiming) -> float | None:
        if self.calibrated_readout_s is not None:
            return self.calibrated_readout_s
        return None if timing.readout_ns is None else timing.readout_ns / 1e9

    def compute_mid_exposure_ns(self, timing: FrameTiming) -> int:
        """Return the mid-exposure time of the middle row, on the camera clock."""
        return timing.time_ns + timing.exposure_ns // 2 + round(abs(self.get_readout_s(timing) or 0.0) * 5e8)

    def sensor_ns_from_camera(self, camera_ns: int, drift_origin_ns: int) -> int:
        return camera_ns + round(self.offset_s * 1e9 + self.drift * (camera_ns - drift_origin_ns))

    def camera_s_from_sensor(self, sensor_ns: TimestampArray, origin_sensor_ns: int) -> Float64Array:
        return np.asarray((sensor_ns - origin_sensor_ns) * (1e-9 / (1 + self.drift)), np.float64)

    def interpolate_ois_shift(
        self, sample_times_s: Float64Array, position: Float64Array, query_s: Float64Array
    ) -> Float64Array:
        """Return the principal point shift at each time in `query_s`, in image widths."""
        if self.ois_gain is None or not len(sample_times_s):
            return np.zeros((len(query_s), 2))
        axis_positions = [np.interp(query_s, sample_times_s, position[:, axis]) for axis in range(2)]
        return np.transpose(axis_positions) @ self.ois_gain.T


@kernel
def compute_camera_rates_rad_s(
    reported_rates: Float64Array, camera_from_reported: Float64Array, bias_rad_s: Float64Array
) -> Float64Array:
    rate_rad_s = np.empty((len(reported_rates), 3))
    for i in range(len(reported_rates)):
        for axis in range(3):
            rate_rad_s[i, axis] = -bias_rad_s[axis]
            for column in range(3):
                rate_rad_s[i, axis] += camera_from_reported[axis, column] * reported_rates[i, column]
    remove_spikes(rate_rad_s)
    return rate_rad_s


def compute_sensor_trajectory(
    rig: Rig, gyro: GyroSamples, ois: OisSamples | None, time_ns: TimestampArray
) -> tuple[Float64Array, Float64Array]:
    """Return world_from_camera, shape (n, 3, 3), and the OIS shift in image widths, at camera-clock times.

    The rig's time offset applies at the earliest time in `time_ns`.
    """
    model = SensorModel.from_calibration(rig.calibration)
    if model.camera_from_reported is None:
        raise ConfigError(
            "The rig has no gyro extrinsics (camera_from_gyro). Run `steadyedge calibrate`.",
            code="gyro.extrinsics_unknown",
        )
    first_ns = int(np.min(time_ns))
    start_ns = model.sensor_ns_from_camera(first_ns, first_ns)
    stop_ns = model.sensor_ns_from_camera(int(np.max(time_ns)), first_ns)

    def select_window(sample_ns: TimestampArray, values: Float64Array) -> tuple[Float64Array, Float64Array]:
        buffer = SampleBuffer.create_empty(values.shape[1])
        buffer.add_samples(sample_ns, values)
        sample_ns, values = buffer.get_samples(
            start_ns - _TRAJECTORY_PADDING_NS, stop_ns + _TRAJECTORY_PADDING_NS
        )
        return model.camera_s_from_sensor(sample_ns, start_ns), values

    query_s = (np.asarray(time_ns) - first_ns) / 1e9
    sample_times_s, reported_rates = select_window(gyro.time_ns, gyro.rate_rad_s)
    if not len(sample_times_s):
        raise InputError(
            f"The gyro has no samples from {start_ns} to {stop_ns} ns, the time span of the frames. "
            "Check that the gyro and the frames use the same clock.",
            code="gyro.no_overlap",
        )
    ois_shift = (
        model.interpolate_ois_shift(*select_window(ois.time_ns, ois.position), query_s)
        if ois
        else np.zeros((len(query_s), 2))
    )
    rate_rad_s = compute_camera_rates_rad_s(reported_rates, model.camera_from_reported, model.bias_rad_s)
    return matrix_from_quaternion(integrate_rates(sample_times_s, rate_rad_s, query_s)), ois_shift
