"""Auto-exposure for video that limits motion blur from the measured shake, within the available gain."""

import math
from dataclasses import replace

import numpy as np

from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.driver import MAX_EXPOSURE_DUTY_CYCLE, Driver, Exposure
from steadyedge_bridge.cameras.settings import DEFAULT_FOCAL_RATIO, CameraSettings
from steadyedge_bridge.records import Float64Array, Frame, GyroSamples

MAX_LATENCY_FRAMES_WITH_METADATA = 16
"""The maximum latency of a control change. In picamera2 it is the buffer count plus 3 or 4 frames."""
MAX_LATENCY_FRAMES_WITHOUT_METADATA = 10

_PAN_TIME_CONSTANT_S = 0.5
_PEAK_DECAY_TIME_CONSTANT_S = 2.0
_MIN_EXPOSURE_LIMIT_NS = 500_000
_HYSTERESIS_FACTOR = 1.25

_SATURATED_GAIN_FRACTION, _TARGET_GAIN_FRACTION = 0.97, 0.8
_MIN_GAIN_HEADROOM_FACTOR = 1.15

_TARGET_BRIGHTNESS = 0.18
_CLIPPED_BLACK_BRIGHTNESS, _CLIPPED_WHITE_BRIGHTNESS = 1e-4, 0.8
_DEADBAND_FACTOR, _LARGE_ERROR_FACTOR, _MAX_CORRECTION_FACTOR = 1.15, 2, 8
_CONVERGED_EXPOSURE_FACTOR = 1.05
_MAX_UNITLESS_GAIN_STEP = 0.4
_MIN_DETECTABLE_LOG_CHANGE = 0.3


def differs_by_factor(first: float, second: float, factor: float) -> bool:
    """Return whether the larger of `first` and `second` exceeds `factor` times the smaller."""
    return first > second * factor or second > first * factor


class ShakeRateEstimator:
    """Estimates camera shake as the decaying peak of the high-pass-filtered angular rate.

    Pans are excluded because the stabilized output follows them, so their motion blur looks natural.
    """

    def __init__(self) -> None:
        self._pan_rad_s: Float64Array | None = None
        self._last_sample_ns = 0
        self._shake_rad_s = 0.0

    def update(self, samples: GyroSamples) -> float:
        if len(samples.time_ns) == 0:
            return self._shake_rad_s
        mean_rad_s = samples.rate_rad_s.mean(axis=0)
        pan_rad_s = mean_rad_s if self._pan_rad_s is None else self._pan_rad_s
        elapsed_s = max(int(samples.time_ns[-1]) - self._last_sample_ns, 0) / 1e9
        self._last_sample_ns = int(samples.time_ns[-1])
        self._pan_rad_s = mean_rad_s + (pan_rad_s - mean_rad_s) * math.exp(-elapsed_s / _PAN_TIME_CONSTANT_S)
        rms_rad_s = math.sqrt(3 * np.square(samples.rate_rad_s - self._pan_rad_s).mean())
        decay = math.exp(-elapsed_s / _PEAK_DECAY_TIME_CONSTANT_S)
        self._shake_rad_s = max(rms_rad_s, self._shake_rad_s * decay)
        return self._shake_rad_s


class ExposureControl:
    """The base class of exposure controllers, and the no-op controller if exposure is not controllable."""

    def __init__(self, driver: Driver, settings: CameraSettings) -> None:
        self.driver = driver
        self.current_exposure: Exposure | None = None
        """The exposure of the latest frame."""
        self.has_converged = True
        self._settings = settings
        self._fixed_time_ns = round(settings.exposure_s * 1e9) if settings.exposure_s else None

    def annotate_frame(self, frame: Frame) -> Frame:
        """Return `frame` with its `exposure_ns` and `gain`, and update `current_exposure`."""
        return frame

    def update_exposure(self, shake_rad_s: float) -> None:
        """Run one iteration of the control loop. Called once per video frame."""

    def request_exposure(self, exposure: Exposure) -> None:
        self.driver.expose(exposure.time_ns, exposure.gain)

    def resume_control(self, exposure: Exposure) -> None:
        """Resume after a burst. `exposure` is the video exposure at the start of the burst."""

    def _compute_time_limit_ns(self, shake_rad_s: float) -> float:
        info = self.driver.info
        speed_px_s = shake_rad_s * (info.focal_px or DEFAULT_FOCAL_RATIO * info.size[0])
        if not (speed_px_s > 0 and self._settings.max_blur_px):
            return math.inf
        return max(1e9 * self._settings.max_blur_px / speed_px_s, _MIN_EXPOSURE_LIMIT_NS)


class CameraAutoExposure(ExposureControl):
    """Uses the camera's auto-exposure, but overrides an excessive exposure time. The gain compensates."""

    def __init__(self, driver: Driver, settings: CameraSettings) -> None:
        super().__init__(driver, settings)
        self._override_ns = self._fixed_time_ns
        self._holdoff_frame_count = 0

    def annotate_frame(self, frame: Frame) -> Frame:
        self.current_exposure = Exposure(frame.exposure_ns, frame.gain or 1.0)
        return frame

    def update_exposure(self, shake_rad_s: float) -> None:
        self._holdoff_frame_count -= 1
        current_exposure, info = self.current_exposure, self.driver.info
        if (
            self._holdoff_frame_count > 0
            or self._fixed_time_ns
            or self._settings.gain
            or current_exposure is None
        ):
            return
        max_gain = min(self._settings.max_gain, info.gain_range[1], info.max_auto_gain)
        # A saturated gain hides the amount of underexposure, so leave headroom below max_gain.
        is_gain_saturated = current_exposure.gain > _SATURATED_GAIN_FRACTION * max_gain
        min_time_ns = 2 * current_exposure.time_ns if self._override_ns and is_gain_saturated else 0
        target_ns = max(
            self._compute_time_limit_ns(shake_rad_s),
            current_exposure.total_exposure / (_TARGET_GAIN_FRACTION * max_gain),
            min_time_ns,
        )
        if self._override_ns is None:
            if current_exposure.time_ns > _HYSTERESIS_FACTOR * target_ns:
                self._set_time_override(round(target_ns))
        elif target_ns >= min(
            MAX_EXPOSURE_DUTY_CYCLE * info.period_ns,
            current_exposure.total_exposure / (_MIN_GAIN_HEADROOM_FACTOR * info.gain_range[0]),
        ):
            self._set_time_override(None)  # Shake is low, light is very low, or gain is at its minimum.
        elif differs_by_factor(target_ns, self._override_ns, _HYSTERESIS_FACTOR):
            self._set_time_override(round(target_ns))

    def resume_control(self, exposure: Exposure) -> None:
        self._set_time_override(self._override_ns)

    def _set_time_override(self, time_ns: int | None) -> None:
        self._override_ns, self._holdoff_frame_count = time_ns, MAX_LATENCY_FRAMES_WITH_METADATA
        self.driver.expose(time_ns, self._settings.gain)


class SoftwareAutoExposure(ExposureControl):
    """Auto-exposure for a camera without metadata. Detects from frame brightness when a request applies."""

    def __init__(self, driver: Driver, settings: CameraSettings, initial_exposure: Exposure | None) -> None:
        super().__init__(driver, settings)
        self.pending_exposure: Exposure | None = None
        self.was_request_ignored = False
        """Whether the last request should have changed the brightness detectably, and did not."""
        self.brightness = self._brightness_at_request = _TARGET_BRIGHTNESS
        self.has_converged = False
        self._latency_frames = 3  # Updated at each detectable exposure change.
        self._frames_since_change = 0
        self._initial_exposure = initial_exposure or driver.info.clamp_exposure(
            Exposure(self._fixed_time_ns or 8_000_000, settings.gain or 1)
        )
        self.request_exposure(self._initial_exposure)

    def annotate_frame(self, frame: Frame) -> Frame:
        self.brightness = measure_brightness(frame)
        self._frames_since_change += 1
        pending_exposure = self.pending_exposure
        if self.current_exposure is None:
            # Repeat the request, because some USB cameras reset their controls when streaming starts.
            self.current_exposure = self._initial_exposure
            self.request_exposure(self._initial_exposure)
        elif pending_exposure is not None and self._detect_exposure_change(
            pending_exposure.total_exposure / self.current_exposure.total_exposure
        ):
            self.current_exposure, self.pending_exposure, self._frames_since_change = (
                pending_exposure,
                None,
                0,
            )
        gain = self.current_exposure.gain if self.driver.info.gain_is_known else None
        return replace(frame, exposure_ns=self.current_exposure.time_ns, gain=gain)

    def request_exposure(self, exposure: Exposure) -> None:
        super().request_exposure(exposure)
        self.pending_exposure, self._frames_since_change = exposure, 0
        self._brightness_at_request = self.brightness

    def resume_control(self, exposure: Exposure) -> None:
        if (self.pending_exposure or self.current_exposure) != exposure:
            self.request_exposure(exposure)

    def update_exposure(self, shake_rad_s: float) -> None:
        # Gain and exposure time may apply one frame apart, so skip the first frame after a change.
        if (
            self.pending_exposure is not None
            or self._frames_since_change == 0
            or self.current_exposure is None
        ):
            return
        current_exposure, correction = self.current_exposure, _TARGET_BRIGHTNESS / self.brightness
        if differs_by_factor(correction, 1, _LARGE_ERROR_FACTOR):
            correction = (
                min(max(correction, 1 / _MAX_CORRECTION_FACTOR), _MAX_CORRECTION_FACTOR)
                if self.brightness < _CLIPPED_WHITE_BRIGHTNESS
                else 1 / _MAX_CORRECTION_FACTOR
            )
        else:
            # Damp small corrections, so that they cause no visible flicker.
            correction = correction**0.5 if differs_by_factor(correction, 1, _DEADBAND_FACTOR) else 1
        total_exposure = current_exposure.total_exposure * correction
        gain = self._compute_gain(total_exposure, self._compute_time_limit_ns(shake_rad_s))
        target_exposure = self._compute_exposure(total_exposure, gain)
        self.has_converged = not (
            differs_by_factor(
                target_exposure.total_exposure, current_exposure.total_exposure, _CONVERGED_EXPOSURE_FACTOR
            )
            or differs_by_factor(target_exposure.gain, current_exposure.gain, _HYSTERESIS_FACTOR)
        )
        if self.has_converged:
            return
        if not (self.driver.info.gain_is_known or differs_by_factor(correction, 1, _LARGE_ERROR_FACTOR)):
            # The gain curve is unknown. Small steps keep the resulting brightness error invisible.
            gain = min(
                max(gain, current_exposure.gain - _MAX_UNITLESS_GAIN_STEP),
                current_exposure.gain + _MAX_UNITLESS_GAIN_STEP,
            )
            target_exposure = self._compute_exposure(total_exposure, gain)
        self.request_exposure(target_exposure)

    def _compute_gain(self, total_exposure: float, time_limit_ns: float) -> float:
        info, settings = self.driver.info, self._settings
        time_ns = self._fixed_time_ns or min(time_limit_ns, MAX_EXPOSURE_DUTY_CYCLE * info.period_ns)
        return settings.gain or min(max(total_exposure / time_ns, 1), settings.max_gain, info.gain_range[1])

    def _compute_exposure(self, total_exposure: float, gain: float) -> Exposure:
        time_ns = self._fixed_time_ns or round(total_exposure / gain)
        return Exposure(self.driver.info.clamp_exposure(Exposure(time_ns)).time_ns, gain)

    def _detect_exposure_change(self, expected_ratio: float) -> bool:
        """Return whether the pending request, which scales brightness by `expected_ratio`, has applied."""
        expected_change = math.log(expected_ratio)
        observed_change = math.log(self.brightness / self._brightness_at_request)
        self.was_request_ignored = False
        if abs(expected_change) < _MIN_DETECTABLE_LOG_CHANGE:
            return self._frames_since_change >= self._latency_frames
        threshold = min(abs(expected_change) / 2, _MIN_DETECTABLE_LOG_CHANGE)
        if observed_change * math.copysign(1, expected_change) > threshold:
            self._latency_frames = self._frames_since_change
            return True
        self.was_request_ignored = True
        # The change is not observable in an image that is clipped to black or white.
        is_clipped = not _CLIPPED_BLACK_BRIGHTNESS < self.brightness < _CLIPPED_WHITE_BRIGHTNESS
        timeout_frames = self._latency_frames + 1 if is_clipped else MAX_LATENCY_FRAMES_WITHOUT_METADATA
        return self._frames_since_change >= timeout_frames


def create_exposure_control(
    driver: Driver, settings: CameraSettings, initial_exposure: Exposure | None
) -> ExposureControl:
    """Return the controller for an open driver. Only `SoftwareAutoExposure` uses `initial_exposure`."""
    if driver.info.has_metadata:
        return CameraAutoExposure(driver, settings)
    if driver.info.exposure_range_ns:
        return SoftwareAutoExposure(driver, settings, initial_exposure)
    return ExposureControl(driver, settings)
