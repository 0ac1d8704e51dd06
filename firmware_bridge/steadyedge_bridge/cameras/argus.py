"""The driver for Jetson CSI cameras, through GStreamer's `nvarguscamerasrc`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from steadyedge_bridge.cameras.driver import MAX_EXPOSURE_DUTY_CYCLE, CameraInfo, StillMode
from steadyedge_bridge.cameras.gstreamer import APPSINK, GStreamerBindings, PipelineDriver
from steadyedge_bridge.cameras.sensor_modes import ModeGeometry, Size
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.cameras.v4l2_node import VideoMode
from steadyedge_bridge.errors import ConfigError, DeviceError
from steadyedge_bridge.records import Frame

_EXPOSURE_RANGE_NS = (34_000, 358_000_000)
"""`nvarguscamerasrc` ignores an `exposuretimerange` outside these limits."""
_MAX_GAIN = 10.0
"""The gain limit is just below the IMX219's maximum, which is the lowest among the common sensors."""
_WHITE_BALANCE_MODES = {"tungsten": 2, "fluorescent": 3, "daylight": 5, "cloudy": 6}
_TNR_MODE_OFF, _TNR_MODE_FAST = 0, 1
_NVVIDCONV_FLIP_METHODS = {(False, False): 0, (True, True): 2, (True, False): 4, (False, True): 6}
_BINNING_FACTORS = (4, 2, 1)
_WINDOW_SIZE_TOLERANCE = 1.01
"""A binned mode's window may be slightly wider than the largest mode: 1640×1232 versus 3264×2464."""
_FULL_MODE_READOUT_FRACTION = 0.98
"""The ratio of the largest mode's readout time to its minimum frame period, which readout determines."""


class ArgusDriver(PipelineDriver):
    """Uses manual exposure, since `nvarguscamerasrc` has only arrival timestamps and no exposure metadata."""

    _troubleshooting_hint = "Check its cable and mode, then run `sudo systemctl restart nvargus-daemon`."
    _installation_hint = (
        "Run `sudo apt install gstreamer1.0-plugins-base "
        "nvidia-l4t-gstreamer=$(dpkg-query -W -f='${Version}' nvidia-l4t-core)`. "
        "The pinned version prevents a kernel upgrade."
    )

    def __init__(
        self, gst: GStreamerBindings, sensor_id: int, modes: Sequence[VideoMode], settings: CameraSettings
    ) -> None:
        """`modes` comes from the sensor's V4L2 node, which lists frame sizes in the same order as Argus."""
        super().__init__(gst, settings)
        self._sensor_id, self._name = sensor_id, f"Jetson camera {sensor_id}"
        if not modes:
            raise DeviceError(
                f"{self._name}: its kernel driver lists no sensor mode. Set a GStreamer `pipeline`.",
                code="camera.unsupported_format",
            )
        self._modes = _infer_mode_geometries(modes)
        self._full_mode = max(self._modes, key=lambda mode: math.prod(mode.size))

    def open(self, still: StillMode | None = None) -> None:
        settings = self._settings
        # The source has a fixed integer frame rate, so the frame period must cover `still.longest_ns`.
        max_exposure_ns_per_s = MAX_EXPOSURE_DUTY_CYCLE * 1e9
        if still:
            mode_index, size = self._modes.index(self._full_mode), self._full_mode.size
            max_fps = min(int(self._full_mode.max_fps), 10)
            fps = min(max(int(max_exposure_ns_per_s / still.longest_ns), 2), max_fps)
        else:
            size, fps = settings.size, round(settings.fps)
            mode_index = self._select_mode_index(fps)
        mode = self._modes[mode_index]
        max_exposure_ns = min(round(max_exposure_ns_per_s / fps), _EXPOSURE_RANGE_NS[1])
        self.info = CameraInfo(
            self._name,
            size,
            round(1e9 / fps),
            readout_ns=round(_FULL_MODE_READOUT_FRACTION * 1e9 / mode.max_fps) if still else None,
            exposure_range_ns=(_EXPOSURE_RANGE_NS[0], max_exposure_ns),
            gain_range=(1.0, _MAX_GAIN),
            view_fraction=mode.compute_view_width_px(size) / self._full_mode.window_size[0],
            mode_crop_factor=mode.compute_crop_factor(self._full_mode, size),
        )
        self._tnr_mode = _TNR_MODE_OFF if still else _TNR_MODE_FAST
        properties = (
            f"sensor-id={self._sensor_id} sensor-mode={mode_index} tnr-mode={self._tnr_mode} "
            f"wbmode={_WHITE_BALANCE_MODES.get(settings.white_balance, 1)}{' ee-mode=0' if still else ''}"
        )
        # The source sets no clip rectangle, so request the mode's aspect ratio and crop in nvvidconv.
        (width, height), (left, top) = size, _compute_crop_margins_px(mode.size, size)
        crop = f" left={left} right={left + width} top={top} bottom={top + height}" if left or top else ""
        self._launch_pipeline(
            f'nvarguscamerasrc name=source {properties} aeantibanding=0 ispdigitalgainrange="1 1"'
            f" ! video/x-raw(memory:NVMM),format=NV12,width={width + 2 * left},height={height + 2 * top}"
            f",framerate={fps}/1"
            f" ! nvvidconv flip-method={_NVVIDCONV_FLIP_METHODS[settings.hflip, settings.vflip]}{crop}"
            f" ! video/x-raw,format=I420,width={width},height={height} ! {APPSINK} sync=false"
        )

    def expose(self, time_ns: int | None, gain: float | None) -> None:
        self._set_source_property("exposuretimerange", f"{time_ns} {time_ns}")
        self._set_source_property("gainrange", f"{gain:.3f} {gain:.3f}")

    def hold_colour(self, held: bool) -> None:
        self._set_source_property("awblock", held or self._settings.white_balance == "locked")

    def suspend_denoising(self, is_suspended: bool) -> None:
        self._set_source_property("tnr-mode", _TNR_MODE_OFF if is_suspended else self._tnr_mode)

    def _set_source_property(self, name: str, value: object) -> None:
        self._pipeline.get_by_name("source").set_property(name, value)

    def _select_mode_index(self, fps: int) -> int:
        requested_index, modes = self._settings.sensor_mode, self._modes
        indices = range(len(modes))
        if isinstance(requested_index, int) and requested_index in indices:
            return requested_index
        if requested_index is not None:
            choices = ", ".join(
                f"{index} ({mode.size[0]}×{mode.size[1]})" for index, mode in enumerate(modes)
            )
            raise ConfigError(
                f"{self._name}: `sensor_mode` {requested_index} is not a mode index. "
                f"Select one of: {choices}.",
                code="camera.invalid_sensor_mode",
            )
        if all(round(mode.max_fps) < fps for mode in modes):
            # V4L2 reports the first mode's rate for all modes of one size, so a later mode may be faster.
            return max(indices, key=lambda index: (modes[index].max_fps, index))
        # Select the narrowest sufficient mode, as nvarguscamerasrc does: existing calibrations assume it.
        return min(
            indices,
            key=lambda index: (
                *modes[index].compute_shortfall(self._settings.size, fps),
                modes[index].size[0],
            ),
        )

    def _postprocess_frame(self, frame: Frame, video_info: Any) -> Frame:
        # nvvidconv has flipped `frame`, and outputs limited-range BT.601 regardless of the caps.
        return replace(frame, readout_ns=self.info.readout_ns)


def _infer_mode_geometries(modes: Sequence[VideoMode]) -> list[ModeGeometry]:
    """Return the geometries by mode index, assuming maximal binning: no interface reports the window.

    The assumption holds for each IMX219 mode in NVIDIA's register tables.
    """
    max_width, max_height = (
        max(mode.size[axis] for mode in modes) * _WINDOW_SIZE_TOLERANCE for axis in (0, 1)
    )
    geometries: dict[int, ModeGeometry] = {}
    for mode in sorted(modes, key=lambda mode: mode.fps):  # Keeps the highest fps per `size_index`.
        width, height = mode.size
        binning = next(
            factor
            for factor in _BINNING_FACTORS
            if factor * width <= max_width and factor * height <= max_height
        )
        geometries[mode.size_index] = ModeGeometry(mode.size, (binning * width, binning * height), mode.fps)
    return [geometries[index] for index in sorted(geometries)]


def _compute_crop_margins_px(mode_size: Size, size: Size) -> tuple[int, int]:
    """Return the even margins, per side, that extend `size` to the aspect ratio of `mode_size`."""
    scale = max(size[0] / mode_size[0], size[1] / mode_size[1])
    left, top = (2 * round((scale * mode_size[axis] - size[axis]) / 4) for axis in (0, 1))
    return left, top
