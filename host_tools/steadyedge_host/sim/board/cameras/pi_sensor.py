"""Model of a Pi's image sensor and ISP under libcamera: sensor modes, auto-exposure and control delays."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from steadyedge_host.sim.board.cameras.common import ExposureEvent, Size

Rectangle = tuple[int, int, int, int]
_CONTROL_DELAY_FRAME_COUNT = 2
"""Additional control delay, counted from the frame after the request that carries the control."""
_AGC_STAGES = ((10e6, 2.0), (30e6, 4.0), (60e6, 6.0))
"""The (exposure ns, gain) stages of the "normal" exposure mode, except the last stage.

Each stage raises the exposure time before the gain.
"""
_AGC_MAX_EXPOSURE_NS = 66.666e6
_AF_MODE_MANUAL, _AF_MODE_AUTO = 0, 1
_AF_STATE_IDLE, _AF_STATE_SCANNING, _AF_STATE_FOCUSED, _AF_STATE_FAILED = range(4)
_AF_SCAN_FRAME_COUNT = 20


@dataclass(frozen=True)
class SensorMode:
    size: Size
    crop: Rectangle
    line_ns: float
    fps: float
    sensitivity: float = 1.0

    def compute_scaler_crop(self, output_size: Size) -> Rectangle:
        """Return the largest centred crop with the aspect ratio of `output_size`."""
        left, top, width, height = self.crop
        crop_size = (
            min(width, height * output_size[0] // output_size[1]),
            min(height, width * output_size[1] // output_size[0]),
        )
        return left + (width - crop_size[0]) // 2, top + (height - crop_size[1]) // 2, *crop_size


@dataclass(frozen=True)
class ImageSensor:
    modes: tuple[SensorMode, ...]
    focal_px: float
    gain_range: tuple[float, float]
    margin_line_count: int
    has_focus: bool
    max_auto_gain: float
    """The last gain of the tuning file's exposure mode. It differs between releases of libcamera."""

    @property
    def agc_stages(self) -> tuple[tuple[float, float], ...]:
        return *_AGC_STAGES, (_AGC_MAX_EXPOSURE_NS, self.max_auto_gain)


SENSORS = {
    "imx708": ImageSensor(
        (
            SensorMode((1536, 864), (768, 432, 3072, 1728), 5216e3 / 566.4, 120.13, 2.0),
            SensorMode((2304, 1296), (0, 0, 4608, 2592), 7824e3 / 585.6, 56.03, 2.0),
            SensorMode((4608, 2592), (0, 0, 4608, 2592), 15648e3 / 595.2, 14.35),
        ),
        focal_px=4.74e-3 / 1.4e-6,
        gain_range=(1.1228, 16.0),
        margin_line_count=48,
        has_focus=True,
        max_auto_gain=16.0,
    ),
    "imx219": ImageSensor(
        (
            SensorMode((640, 480), (1000, 752, 1280, 960), 3448e3 / 364.8, 206.65),
            SensorMode((1640, 1232), (0, 0, 3280, 2464), 3448e3 / 182.4, 41.85),
            SensorMode((1920, 1080), (680, 692, 1920, 1080), 3448e3 / 182.4, 47.57),
            SensorMode((3280, 2464), (0, 0, 3280, 2464), 3448e3 / 182.4, 21.19),
        ),
        focal_px=3.04e-3 / 1.12e-6,
        gain_range=(1.0, 10.667),
        margin_line_count=4,
        has_focus=False,
        max_auto_gain=10.0,
    ),
}


class FocusActuator:
    """libcamera's autofocus state and lens position. The lens starts at the tuning file's default."""

    def __init__(self) -> None:
        self.state, self.position_dioptres = _AF_STATE_IDLE, 1.0
        self._remaining_scan_frame_count = 0

    def advance_frame(self, controls: dict[str, Any], scene_dioptres: float | None) -> None:
        """Consume the one-shot controls in `controls`. `scene_dioptres` is None for a textureless scene."""
        mode = controls.get("AfMode", _AF_MODE_MANUAL)
        if controls.pop("AfTrigger", None) == 0 and mode == _AF_MODE_AUTO:
            self.state, self._remaining_scan_frame_count = _AF_STATE_SCANNING, _AF_SCAN_FRAME_COUNT
        if mode == _AF_MODE_MANUAL:
            self.state = _AF_STATE_IDLE
            self.position_dioptres = controls.get("LensPosition", self.position_dioptres)
        elif self.state == _AF_STATE_SCANNING:
            self._remaining_scan_frame_count -= 1
            self.position_dioptres = (scene_dioptres or 0) + self._remaining_scan_frame_count / 2
            if not self._remaining_scan_frame_count:
                self.state = _AF_STATE_FAILED if scene_dioptres is None else _AF_STATE_FOCUSED


class SensorStream:
    """Sensor and auto-exposure state between one start and stop of the camera."""

    def __init__(self, sensor: ImageSensor, mode: SensorMode, controls: dict[str, Any], now_ns: int) -> None:
        self.controls = controls
        """The controls that are currently active in the ISP."""
        self.focus = FocusActuator()
        self._sensor, self._mode = sensor, mode
        self._total_exposure_ns = self._target_exposure_ns = 20e6
        # Controls that are set before the camera starts apply from the first frame.
        self._pending_registers = deque([self._compute_registers()] * _CONTROL_DELAY_FRAME_COUNT)
        self.exposure, self.duration_ns = ExposureEvent(now_ns + 100_000_000, 0, 1.0), 0
        self.advance_frame(is_skipped=False)

    @property
    def completion_time_ns(self) -> int:
        """The time at which the ISP finishes the current frame."""
        return self.exposure.readout_start_ns + round(self._mode.size[1] * self._mode.line_ns) + 6_000_000

    def update_exposure_target(self, exposure: ExposureEvent, mean_intensity: float) -> None:
        self._target_exposure_ns = exposure.exposure_ns * exposure.gain * min(0.18 / mean_intensity, 10)

    def advance_frame(self, is_skipped: bool) -> None:
        self._pending_registers.append(
            self._pending_registers[-1] if is_skipped else self._compute_registers()
        )
        exposure_ns, gain, self.duration_ns = self._pending_registers.popleft()
        self.exposure = ExposureEvent(self.exposure.readout_start_ns + self.duration_ns, exposure_ns, gain)

    def _compute_registers(self) -> tuple[int, float, int]:
        line_ns, (min_gain, max_gain) = self._mode.line_ns, self._sensor.gain_range
        margin_ns = self._sensor.margin_line_count * line_ns
        min_duration_ns, max_duration_ns = (
            max(limit_us * 1e3, 1e9 / self._mode.fps) for limit_us in self.controls["FrameDurationLimits"]
        )
        manual_exposure_ns, manual_gain = (
            self.controls.get("ExposureTime", 0) * 1e3,
            self.controls.get("AnalogueGain", 0),
        )
        self._total_exposure_ns += 0.2 * (self._target_exposure_ns - self._total_exposure_ns)
        exposure_ns, gain = (
            min(manual_exposure_ns or 1e5, max_duration_ns - margin_ns),
            manual_gain or min_gain,
        )
        for stage_ns, stage_gain in self._sensor.agc_stages:
            if not manual_exposure_ns:
                exposure_ns = max(
                    exposure_ns, min(self._total_exposure_ns / gain, stage_ns, max_duration_ns - margin_ns)
                )
            if not manual_gain:
                gain = max(gain, min(self._total_exposure_ns / exposure_ns, stage_gain))
        self._total_exposure_ns = (
            exposure_ns * gain if manual_exposure_ns and manual_gain else self._total_exposure_ns
        )
        exposure_ns = max(exposure_ns // line_ns, 1) * line_ns
        duration_ns = max(min_duration_ns, exposure_ns + margin_ns) // line_ns * line_ns
        return round(exposure_ns), min(max(gain, min_gain), max_gain), round(duration_ns)
