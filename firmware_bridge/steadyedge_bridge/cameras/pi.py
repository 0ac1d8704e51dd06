"""The driver for Raspberry Pi CSI cameras, through picamera2."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from steadyedge_bridge.cameras.buffers import get_plane_view
from steadyedge_bridge.cameras.driver import MAX_EXPOSURE_DUTY_CYCLE, CameraInfo, Capture, StillMode
from steadyedge_bridge.cameras.pi_sensors import (
    FOCAL_LENGTHS_SENSOR_PX,
    SensorMode,
    estimate_readout_ns,
    get_mode_geometry,
    read_max_auto_gain,
    select_sensor_mode,
)
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import ConfigError, DeviceError
from steadyedge_bridge.records import Colour, Frame

# Values of libcamera's enums.
AWB_MODES = {"tungsten": 2, "fluorescent": 3, "daylight": 5, "cloudy": 6}
AF_MODE_MANUAL, AF_MODE_AUTO, AF_MODE_CONTINUOUS = 0, 1, 2
AF_TRIGGER_START = 0
AF_STATE_SCANNING, AF_STATE_FOCUSED = 1, 2
NOISE_REDUCTION_OFF, NOISE_REDUCTION_FAST = 0, 1

_DEFAULT_FOCUS_DIOPTRES = 0.3
"""The hyperfocal focus of Camera Module 3 for 0.75 px of blur at 720p. libcamera's default is 1 dioptre."""
_MAX_SCANNED_FOCUS_DIOPTRES = 1.0
"""A scan result above this value in dioptres means that the camera was not aimed at a distant scene."""
_MAX_FOCUS_SCAN_FRAMES = 300
_BLANKING_US = 5000
_MAX_BURST_EXPOSURE_PERIODS = 4
_PENDING_JOB_COUNT = 3
"""picamera2 queues one frame, plus one per pending job, so a short reader stall drops no frame."""


def load_picamera2() -> Any:
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:WARN")  # The default logs a dozen lines per start.
    try:
        import picamera2
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"picamera2: module {error.name} not found. On a Pi, run `sudo apt install python3-picamera2` "
            "and create the virtual environment with --system-site-packages.",
            code="picamera2.not_installed",
        ) from error
    except (ImportError, ValueError) as error:  # A numpy ABI mismatch raises either type.
        raise ConfigError(
            f"picamera2: import failed ({str(error).strip().splitlines()[0]}). If pip has replaced the "
            "system's numpy, run `pip uninstall numpy` in the virtual environment.",
            code="picamera2.import_failed",
        ) from error
    return picamera2


class PiDriver:
    info: CameraInfo

    def __init__(self, picamera2: Any, camera_index: int, settings: CameraSettings) -> None:
        self._picamera2, self._camera_index, self._settings = picamera2, camera_index, settings
        self._camera: Any = None
        self._jobs: deque[Any] = deque()
        self._modes: list[SensorMode] = []
        self._metadata: dict[str, Any] = {}
        self._video_sensitivity = 1.0
        self._focus_dioptres = _DEFAULT_FOCUS_DIOPTRES if isinstance(settings.focus, str) else settings.focus

    def open(self, still: StillMode | None = None) -> None:
        try:
            self._camera = self._picamera2.Picamera2(self._camera_index)
            self._configure_stream(still)
            self._start_stream()
        except (RuntimeError, OSError, IndexError) as error:
            raise DeviceError(
                f"Pi camera {self._camera_index}: {error.__cause__ or error}. Stop any other program that "
                "uses the camera, and check it with `rpicam-hello --list-cameras`.",
                code="camera.open_failed",
            ) from error
        self._crop: tuple[int, int, int, int] | None = None
        self._timestamp_ns = 0

    def grab(self, timeout_ns: int) -> Capture | None:
        while len(self._jobs) < _PENDING_JOB_COUNT:
            self._jobs.append(self._camera.capture_request(wait=False))
        try:
            request = self._camera.wait(self._jobs[0], timeout=timeout_ns / 1e9)
        except self._picamera2.TimeoutError:
            return None
        self._jobs.popleft()
        try:
            metadata = self._metadata = request.get_metadata()
            buffer = request.make_buffer("main")  # A copy, so that `request` can be released immediately.
        finally:
            request.release()
        if metadata["ScalerCrop"] != self._crop:
            self._update_crop_geometry(metadata["ScalerCrop"])
        duration_ns = metadata["FrameDuration"] * 1000
        # SensorTimestamp can be zero. In that case, extrapolate from the previous timestamp.
        self._timestamp_ns = metadata["SensorTimestamp"] or self._timestamp_ns + duration_ns
        (width, height), stride = self.info.size, self._stride
        chroma_layout = (stride // 2, width // 2, height // 2)
        frame = Frame(
            get_plane_view(buffer, 0, stride, width, height),
            get_plane_view(buffer, stride * height, *chroma_layout),
            get_plane_view(buffer, stride * height + stride // 2 * (height // 2), *chroma_layout),
            self._timestamp_ns,
            metadata["ExposureTime"] * 1000,
            self.info.readout_ns,
            metadata["AnalogueGain"] * metadata.get("DigitalGain", 1.0) * self._relative_sensitivity,
            self._colour,
        )
        return Capture(frame, duration_ns=duration_ns)

    def expose(self, time_ns: int | None, gain: float | None) -> None:
        time_us, period_us = round((time_ns or 0) / 1000), round(self.info.period_ns / 1000)
        # libcamera silently clips an exposure time that exceeds the frame duration.
        max_duration_us = (
            period_us if time_us <= MAX_EXPOSURE_DUTY_CYCLE * period_us else time_us + _BLANKING_US
        )
        self._set_controls(
            ExposureTime=time_us,  # Zero selects automatic control, as it does for AnalogueGain.
            AnalogueGain=float(gain or 0) / self._relative_sensitivity,
            FrameDurationLimits=(period_us, max(max_duration_us, period_us)),
        )

    def hold_colour(self, held: bool) -> None:
        if held and "ColourGains" in self._metadata:
            self._set_controls(AwbEnable=False, ColourGains=self._metadata["ColourGains"])
        elif self._settings.white_balance != "locked":
            self._set_controls(AwbEnable=True)

    def suspend_denoising(self, is_suspended: bool) -> None:
        # On a Pi 5, every mode except NOISE_REDUCTION_OFF includes temporal denoising.
        self._set_controls(NoiseReductionMode=NOISE_REDUCTION_OFF if is_suspended else self._denoising_mode)

    def scan_focus(self, read_frame: Callable[[], object]) -> float | None:
        self._set_controls(AfMode=AF_MODE_AUTO, AfTrigger=AF_TRIGGER_START)
        try:
            position_dioptres = self._wait_for_focus_scan(read_frame)
            if position_dioptres is not None and position_dioptres <= _MAX_SCANNED_FOCUS_DIOPTRES:
                self._focus_dioptres = round(position_dioptres, 2)
                return self._focus_dioptres
        finally:
            self._lock_focus(self._focus_dioptres)
        cause = (
            "autofocus failed"
            if position_dioptres is None
            else f"the scene is only {1 / position_dioptres:.2g} m away"
        )
        emit_diagnostic(
            "camera.focus_scan_failed",
            f"{self.info.name}: {cause}, so the lens stays at {self._focus_dioptres:g} dioptres. "
            "Aim at a textured scene several metres away, or set `focus`.",
            scanned_dioptres=position_dioptres,
        )
        return None

    def close(self) -> None:
        camera, self._camera = self._camera, None
        if camera is None:
            return
        camera.cancel_all_and_flush()  # Stopping blocks on pending jobs, indefinitely after a stall.
        while self._jobs:
            with suppress(self._picamera2.CancelledError, self._picamera2.TimeoutError):
                camera.wait(self._jobs.popleft(), timeout=0.1).release()
        camera.close()

    def _start_stream(self) -> None:
        try:
            self._camera.start()
        except AttributeError as error:  # picamera2 uses controls that libcamera added in 0.5.
            raise ConfigError(
                f"libcamera is older than picamera2 requires ({error}). Run `sudo apt update && "
                "sudo apt install python3-libcamera python3-picamera2`.",
                code="picamera2.libcamera_outdated",
            ) from error

    def _wait_for_focus_scan(self, read_frame: Callable[[], object]) -> float | None:
        """Return the lens position in dioptres, or None if the scan fails or times out."""
        has_started = False
        for _ in range(_MAX_FOCUS_SCAN_FRAMES):
            read_frame()
            autofocus_state = self._metadata.get("AfState")
            if autofocus_state == AF_STATE_SCANNING:
                has_started = True
            elif has_started and autofocus_state is not None:
                return self._metadata.get("LensPosition") if autofocus_state == AF_STATE_FOCUSED else None
        return None

    def _lock_focus(self, position_dioptres: float) -> None:
        self._set_controls(AfMode=AF_MODE_MANUAL, LensPosition=float(position_dioptres))

    def _configure_stream(self, still: StillMode | None) -> None:
        camera, settings, libcamera = self._camera, self._settings, self._picamera2.libcamera
        self._model = camera.camera_properties["Model"]
        self._modes = self._modes or camera.sensor_modes  # Cached, because the query configures every mode.
        self._full_mode = max(
            self._modes, key=lambda mode: (mode["size"][0] * mode["size"][1], mode["bit_depth"])
        )
        mode = self._mode = self._full_mode if still else self._select_video_mode()
        create_configuration = (
            camera.create_still_configuration if still else camera.create_video_configuration
        )
        camera.configure(
            create_configuration(
                main={"format": "YUV420", "size": mode["size"] if still else settings.size},
                sensor={"output_size": mode["size"], "bit_depth": mode["bit_depth"]},
                transform=libcamera.Transform(hflip=settings.hflip, vflip=settings.vflip),
                colour_space=libcamera.ColorSpace.Sycc() if still else libcamera.ColorSpace.Rec709(),
                buffer_count=3 if still else 6,
            )
        )
        self._colour = Colour("bt601", full_range=True) if still else Colour("bt709")
        stream_config, control_limits = camera.camera_configuration()["main"], camera.camera_controls
        self._stride = stream_config["stride"]
        # A binned mode may be more sensitive. Gains are relative to the video mode, to apply to stills too.
        sensitivity = camera.camera_properties.get("SensorSensitivity", 1.0)
        self._video_sensitivity = self._video_sensitivity if still else sensitivity
        self._relative_sensitivity: float = sensitivity / self._video_sensitivity
        min_duration_us, max_duration_us = control_limits["FrameDurationLimits"][:2]
        period_ns = max(0 if still else round(1e9 / settings.fps), min_duration_us * 1000)
        max_duration_ns = max_duration_us * 1000 if still else _MAX_BURST_EXPOSURE_PERIODS * period_ns
        min_gain, max_gain, _ = control_limits["AnalogueGain"]
        self.info = CameraInfo(
            f"Pi camera {self._camera_index} ({self._model})",
            tuple(stream_config["size"]),
            period_ns,
            exposure_range_ns=(
                max(control_limits["ExposureTime"][0], 1) * 1000,
                max_duration_ns - _BLANKING_US * 1000,
            ),
            gain_range=(min_gain * self._relative_sensitivity, max_gain * self._relative_sensitivity),
            has_metadata=True,
            max_auto_gain=read_max_auto_gain(self._picamera2, self._model) or CameraInfo.max_auto_gain,
            mode_crop_factor=get_mode_geometry(mode).compute_crop_factor(
                get_mode_geometry(self._full_mode), stream_config["size"]
            ),
            can_scan_focus=settings.focus == "locked" and "AfTrigger" in control_limits,
        )
        self._set_initial_controls(still)

    def _select_video_mode(self) -> SensorMode:
        modes, requested_size = self._modes, self._settings.sensor_mode
        candidates = [mode for mode in modes if requested_size in (None, tuple(mode["size"]))]
        if not candidates:
            sizes = ", ".join(str(list(size)) for size in sorted({mode["size"] for mode in modes}))
            raise ConfigError(
                f"{self._model}: `sensor_mode` {requested_size} is not supported. Select one of: {sizes}.",
                code="camera.invalid_sensor_mode",
            )
        return select_sensor_mode(candidates, self._settings.size, self._settings.fps)

    def _set_initial_controls(self, still: StillMode | None) -> None:
        settings = self._settings
        self._set_controls(AwbMode=AWB_MODES.get(settings.white_balance, 0))
        self._denoising_mode = NOISE_REDUCTION_OFF if still else NOISE_REDUCTION_FAST
        self._set_controls(NoiseReductionMode=self._denoising_mode)
        if settings.focus != "auto":
            self._lock_focus(self._focus_dioptres)
        elif still:
            self._lock_focus(self._metadata.get("LensPosition", self._focus_dioptres))
        else:
            self._set_controls(AfMode=AF_MODE_CONTINUOUS)
        if still:
            initial_exposure = self.info.clamp_exposure(still.first)
            self.expose(initial_exposure.time_ns, initial_exposure.gain)
            self.hold_colour(True)
            self._set_controls(Sharpness=0.0)
        else:
            self.expose(round((settings.exposure_s or 0) * 1e9), settings.gain)

    def _set_controls(self, **controls: Any) -> None:
        """Set the supported `controls`. A fixed lens has no focus, and a mono sensor no white balance."""
        supported_controls = self._camera.camera_controls
        # When picamera2's thread recycles a request, it reads the pending controls and then clears them,
        # holding only `request_lock`. A control that was set between the two steps would be lost.
        with self._camera.request_lock:
            self._camera.set_controls(
                {name: value for name, value in controls.items() if name in supported_controls}
            )

    def _update_crop_geometry(self, crop: tuple[int, int, int, int]) -> None:
        """Compute the focal length and the readout time for the sensor region `crop`."""
        self._crop = crop
        width, height = self.info.size
        sensor_focal_px = FOCAL_LENGTHS_SENSOR_PX.get(self._model.removesuffix("_noir"))
        camera_id = self._picamera2.Picamera2.global_camera_info()[self._camera_index]["Id"]
        readout_ns = estimate_readout_ns(self._model, camera_id, self._mode)
        row_fraction = crop[3] / self._mode["crop_limits"][3] * (height - 1) / height
        self.info = replace(
            self.info,
            focal_px=None if sensor_focal_px is None else sensor_focal_px * width / crop[2],
            readout_ns=None if readout_ns is None else round(readout_ns * row_fraction),
            view_fraction=crop[2] / self._full_mode["crop_limits"][2],
        )
