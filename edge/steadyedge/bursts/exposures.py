"""Chooses a burst's exposure times and gains from the metered brightness and the angular rate."""

from dataclasses import replace

from steadyedge.board.protocols import BoardCamera
from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.driver import MAX_EXPOSURE_DUTY_CYCLE, CameraInfo, Exposure
from steadyedge_bridge.cameras.exposure import differs_by_factor
from steadyedge_bridge.cameras.settings import DEFAULT_FOCAL_RATIO
from steadyedge_bridge.records import Frame

_MAX_SHORT_BLUR_PX = 1.5
"""The short exposure's maximum motion blur at the peak angular rate, which few exposures reach."""
_MAX_LONG_BLUR_PX = 50.0
"""The long exposure's maximum motion blur at the peak angular rate. Restoration handles about 100 px."""
_MAX_SHORT_EXPOSURE_NS = 33_000_000
"""This exposure time limit bounds the blur of moving objects when the camera is stationary."""
_MAX_SINGLE_FRAME_GAIN = 4.0
"""Up to this multiple of the minimum gain, the short frame has too little noise to need restoration."""
_MIN_EXPOSURE_RATIO = 2.0
"""Below this ratio of long to short exposure time, the long frame does not improve the result."""
_MIN_SHORT_BRIGHTNESS_RATIO = 1 / 8
"""The minimum brightness ratio of short to long frame.

A darker short frame loses too much detail to 8-bit quantization.
"""
_EXPOSURE_LIMITED_FRACTION = 0.9
"""Above this fraction of its maximum exposure time, the video may be underexposed."""
_TARGET_BRIGHTNESS, _MAX_BRIGHTNESS_BOOST = 0.15, 64.0
_MIN_DETECTABLE_TIME_RATIO = 1.15
"""A burst cannot detect a smaller exposure time ratio, so the change would appear as video flicker."""
_MIN_DETECTABLE_GAIN_RATIO = 1.5
"""A burst cannot detect a smaller gain ratio, so the change would appear as video flicker."""
_FULL_RESOLUTION_MAX_EXPOSURE_NS = 1_000_000_000
_FULL_RESOLUTION_WIDTH_PX = 3000
"""The assumed sensor width; the true width is unknown until the video stops.

The blur limits allow for wider sensors.
"""
_FULL_RESOLUTION_MAX_GAIN = 8.0
"""The maximum gain at full resolution.

The remaining gain range compensates for an unbinned pixel, which may collect half the light of a video pixel.
"""


def choose_exposures(
    info: CameraInfo, metered_frame: Frame, shake_rad_s: float, *, in_video: bool = True
) -> list[Exposure]:
    """Return a short and a long exposure, or a single exposure if a second would not improve the still."""
    min_gain, max_gain = info.gain_range
    if not in_video:
        max_gain = max(min(max_gain, _FULL_RESOLUTION_MAX_GAIN), min_gain)
    video_exposure = get_frame_exposure(metered_frame)
    total_exposure = video_exposure.total_exposure
    if metered_frame.exposure_ns > _EXPOSURE_LIMITED_FRACTION * MAX_EXPOSURE_DUTY_CYCLE * info.period_ns:
        brightness_boost = _TARGET_BRIGHTNESS / measure_brightness(metered_frame)
        total_exposure *= min(max(brightness_boost, 1), _MAX_BRIGHTNESS_BOOST)
    focal_ratio = info.focal_px / info.size[0] if info.focal_px else DEFAULT_FOCAL_RATIO
    width_px = info.size[0] if in_video else _FULL_RESOLUTION_WIDTH_PX * info.view_fraction
    speed_px_s = max(shake_rad_s, 1e-6) * focal_ratio * width_px
    max_exposure_ns = _FULL_RESOLUTION_MAX_EXPOSURE_NS
    if in_video and info.exposure_range_ns:
        max_exposure_ns = info.exposure_range_ns[1]
    long_ns = min(total_exposure / min_gain, max_exposure_ns)

    def create_exposure(time_ns: float) -> Exposure:
        exposure = Exposure(max(round(time_ns), 1), min(max(total_exposure / time_ns, min_gain), max_gain))
        is_time_changed = differs_by_factor(
            exposure.time_ns, video_exposure.time_ns, _MIN_DETECTABLE_TIME_RATIO
        )
        is_gain_changed = differs_by_factor(exposure.gain, video_exposure.gain, _MIN_DETECTABLE_GAIN_RATIO)
        return video_exposure if in_video and not (is_time_changed or is_gain_changed) else exposure

    short_ns = min(1e9 * _MAX_SHORT_BLUR_PX / speed_px_s, _MAX_SHORT_EXPOSURE_NS, long_ns)
    if total_exposure / short_ns <= _MAX_SINGLE_FRAME_GAIN * min_gain:
        return [create_exposure(short_ns)]
    # Brightness has priority over the blur limits: the long frame sets the brightness of the still, and the
    # short frame must be bright enough to contain detail.
    long_ns = min(long_ns, max(1e9 * _MAX_LONG_BLUR_PX / speed_px_s, total_exposure / max_gain))
    if in_video and long_ns > MAX_EXPOSURE_DUTY_CYCLE * info.period_ns:
        long_ns = _align_to_frame_period(long_ns, max_exposure_ns, info.period_ns)
    short_ns = max(short_ns, _MIN_SHORT_BRIGHTNESS_RATIO * min(total_exposure / max_gain, long_ns))
    if long_ns < _MIN_EXPOSURE_RATIO * short_ns:
        return [create_exposure(min(max(short_ns, total_exposure / max_gain), long_ns))]
    return [create_exposure(short_ns), create_exposure(long_ns)]


def get_frame_exposure(frame: Frame) -> Exposure:
    return Exposure(max(frame.exposure_ns, 1), frame.gain or 1.0)


def fill_missing_gain(frame: Frame, camera: BoardCamera) -> Frame:
    """Return `frame` with a missing `gain` derived from `camera.exposure`.

    Frames omit a unitless gain, but a burst needs the gain.
    """
    camera_exposure = camera.exposure
    if frame.gain is not None or camera_exposure is None:
        return frame
    return replace(frame, gain=camera_exposure.total_exposure / get_frame_exposure(frame).time_ns)


def _align_to_frame_period(time_ns: float, max_exposure_ns: int, period_ns: int) -> float:
    """Round `time_ns` down to `max_exposure_ns` minus a multiple of `period_ns`, to preserve frame phase."""
    return max(
        max_exposure_ns + (time_ns - max_exposure_ns) // period_ns * period_ns,
        min(MAX_EXPOSURE_DUTY_CYCLE * period_ns, time_ns),
    )
