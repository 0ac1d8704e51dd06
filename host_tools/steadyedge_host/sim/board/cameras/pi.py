"""A fake picamera2, with delayed controls, unreported frame drops, padded rows and stalls."""

from collections import deque
from concurrent.futures import CancelledError, Future, TimeoutError
from dataclasses import replace
from functools import partial
from threading import Lock
from types import SimpleNamespace
from typing import Any

import numpy as np

from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.records import Colour, Frame, Plane
from steadyedge_host.sim.board.cameras.common import (
    CameraFaults,
    ExposureEvent,
    FrameSource,
    create_camera_system,
    wait_until,
)
from steadyedge_host.sim.board.cameras.pi_sensor import SENSORS, SensorMode, SensorStream

AnyDict = dict[str, Any]
_ROW_ALIGNMENT = 128
_COLOUR_SPACES = SimpleNamespace(
    Sycc=lambda: Colour("bt601", full_range=True), Rec709=lambda: Colour("bt709"), Smpte170m=Colour
)


def _create_transform(hflip: bool = False, vflip: bool = False) -> tuple[bool, bool]:
    return hflip, vflip


class SimPiCamera:
    """A Camera Module 3 (`imx708`) or 2 (`imx219`) on a Pi 5."""

    def __init__(
        self,
        frame_source: FrameSource,
        clock: Clock,
        model: str = "imx708",
        faults: CameraFaults | None = None,
    ) -> None:
        self.frame_source, self.clock, self.model = frame_source, clock, model
        self.faults = faults or CameraFaults()
        self.sensor = SENSORS[model]
        self.active_camera: Picamera2 | None = None
        self.focal_px = 0.0
        self.readout_ns = 0
        self.period_ns = 0.0
        """The current mode's ground-truth frame period. `focal_px` and `readout_ns` are also ground truth."""
        self.scene_dioptres: float | None = 0.15
        """The lens position at which the scene is in focus, or None if autofocus fails."""
        self.has_tuning_file = True
        self.is_libcamera_outdated = False
        """If True, libcamera predates the exposure mode controls, which picamera2 uses unconditionally."""
        self.loses_unlocked_controls = False
        """If True, another thread recycles a request during each `set_controls` without `request_lock`."""
        self.rendered_exposures: deque[ExposureEvent] = deque(maxlen=100)
        constructor: Any = partial(Picamera2, self)
        constructor.global_camera_info = partial(Picamera2.global_camera_info, self)
        constructor.load_tuning_file = partial(Picamera2.load_tuning_file, self)
        constructor.find_tuning_algo = Picamera2.find_tuning_algo
        self.module = SimpleNamespace(
            Picamera2=constructor,
            TimeoutError=TimeoutError,
            CancelledError=CancelledError,
            libcamera=SimpleNamespace(Transform=_create_transform, ColorSpace=_COLOUR_SPACES),
        )
        self.system = create_camera_system(load_picamera2=lambda: self.module)

    @property
    def active_controls(self) -> AnyDict:
        """The controls that the ISP currently applies. Empty unless the camera is streaming."""
        stream = self.active_camera._stream if self.active_camera else None
        return stream.controls if stream else {}


class CompletedRequest:
    def __init__(self, camera: "Picamera2", stream: SensorStream) -> None:
        self._camera, self._stream = camera, stream
        self._exposure = replace(stream.exposure, is_denoised=stream.controls["NoiseReductionMode"] != 0)
        self._focus_metadata = {"AfState": stream.focus.state, "LensPosition": stream.focus.position_dioptres}
        self._duration_ns, self._is_released = stream.duration_ns, False

    def get_metadata(self) -> AnyDict:
        assert not self._is_released
        camera, controls = self._camera, self._stream.controls
        metadata = {
            "SensorTimestamp": self._exposure.readout_start_ns,
            "ExposureTime": self._exposure.exposure_ns // 1000,
            "AnalogueGain": self._exposure.gain,
            "DigitalGain": 1.0,
            "FrameDuration": self._duration_ns // 1000,
            "ColourGains": controls.get("ColourGains", (2.1, 1.7)),
            "ScalerCrop": camera.camera_controls["ScalerCrop"][2],
        }
        has_focus = "LensPosition" in camera.camera_controls
        return metadata | (self._focus_metadata if has_focus else {})

    def make_buffer(self, name: str) -> Plane:
        assert not self._is_released
        return self._camera._render_buffer(self._stream, self._exposure, name)

    def release(self) -> None:
        if self._is_released:
            raise RuntimeError("a request was released twice")
        self._is_released = True
        self._camera._requeue_request(self._stream)


class Picamera2:
    """A subset of picamera2's `Picamera2`, with the same names and preconditions."""

    def __init__(self, board: SimPiCamera, camera_num: int = 0) -> None:
        if camera_num >= len(self.global_camera_info(board)):
            raise RuntimeError(f"camera_num={camera_num} does not exist")
        if board.faults.busy or board.active_camera:
            raise RuntimeError("failed to open the camera") from RuntimeError("Device or resource busy")
        self._board, board.active_camera = board, self
        self._mode = board.sensor.modes[-1]
        self.request_lock = Lock()
        self._config: AnyDict = {}
        self._pending_controls: AnyDict = {}  # Controls to attach to the next queued request.
        self._stream: SensorStream | None = None
        self._queued_requests: deque[AnyDict] = deque()  # The controls of each request that awaits a frame.
        self._completed_requests: deque[CompletedRequest] = deque()
        self._jobs: deque[Future[CompletedRequest]] = deque()
        self._is_processing_events = False

    @staticmethod
    def global_camera_info(board: SimPiCamera) -> list[AnyDict]:
        camera_info = {
            "Model": board.model,
            "Location": 2,
            "Rotation": 180,
            "Id": f"/sim/{board.model}",
            "Num": 0,
        }
        return [] if board.faults.unplugged else [camera_info]

    @staticmethod
    def load_tuning_file(board: SimPiCamera, tuning_file: str) -> AnyDict:
        if not board.has_tuning_file or tuning_file != f"{board.model}.json":
            raise RuntimeError(f"no tuning file {tuning_file}")
        normal_mode = {"gain": [gain for _, gain in board.sensor.agc_stages]}
        return {"algorithms": [{"rpi.agc": {"channels": [{"exposure_modes": {"normal": normal_mode}}]}}]}

    @staticmethod
    def find_tuning_algo(tuning: AnyDict, name: str) -> Any:
        return next(algorithm[name] for algorithm in tuning["algorithms"] if name in algorithm)

    @property
    def camera_properties(self) -> AnyDict:
        return {"Model": self._board.model, "SensorSensitivity": self._mode.sensitivity}

    @property
    def camera_controls(self) -> AnyDict:
        mode, sensor = self._mode, self._board.sensor
        crop = mode.compute_scaler_crop(self._config["main"]["size"]) if self._config else mode.crop
        focus_controls = {"AfMode": (0, 2, 0), "AfTrigger": (0, 1, 0), "LensPosition": (0.0, 15.0, 1.0)}
        return {
            "ExposureTime": (int(mode.line_ns / 1000), 11_000_000, 20000),
            "AnalogueGain": (*sensor.gain_range, 1.0),
            "FrameDurationLimits": (round(1e6 / mode.fps), 11_001_000, 33333),
            "ScalerCrop": ((0, 0, 64, 64), mode.crop, crop),
            "AwbEnable": (False, True, None),
            "AwbMode": (0, 7, 0),
            "ColourGains": (0.0, 32.0, None),
            "NoiseReductionMode": (0, 4, 0),
            "Sharpness": (0.0, 16.0, 1.0),
        } | (focus_controls if sensor.has_focus else {})

    @property
    def sensor_modes(self) -> list[AnyDict]:
        return [
            {"bit_depth": 10, "size": mode.size, "fps": mode.fps, "crop_limits": mode.crop}
            for mode in self._board.sensor.modes
        ]

    def create_video_configuration(
        self, main: AnyDict, transform: Any, colour_space: Any, buffer_count: int, sensor: AnyDict
    ) -> AnyDict:
        return {
            "main": {"format": "XBGR8888", "size": (1280, 720)} | main,
            "transform": transform,
            "colour_space": colour_space,
            "buffer_count": buffer_count,
            "sensor": sensor,
            "controls": {"NoiseReductionMode": 1, "FrameDurationLimits": (33333, 33333)},
        }

    def create_still_configuration(
        self, main: AnyDict, transform: Any, colour_space: Any, buffer_count: int, sensor: AnyDict
    ) -> AnyDict:
        main = {"format": "BGR888", "size": self._board.sensor.modes[-1].size} | main
        config = self.create_video_configuration(main, transform, colour_space, buffer_count, sensor)
        return config | {"controls": {"NoiseReductionMode": 2, "FrameDurationLimits": (100, 10**9)}}

    def configure(self, camera_config: AnyDict) -> None:
        board, main = self._board, camera_config["main"]
        width, height = main["size"]
        if self._stream or type(main["size"]) is not tuple or width % 2 or height % 2:
            raise RuntimeError(
                "configure requires a stopped camera, and a size that is a tuple of even values"
            )
        if main["format"] != "YUV420":
            raise NotImplementedError("only YUV420 is modelled")
        modes: dict[Any, SensorMode] = {mode.size: mode for mode in board.sensor.modes}
        self._mode = modes[camera_config["sensor"]["output_size"]]
        main["stride"] = -(-width // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        self._config, self._pending_controls = camera_config, dict(camera_config["controls"])
        crop = self._mode.compute_scaler_crop(main["size"])
        board.focal_px = board.sensor.focal_px * width / crop[2]
        row_count = self._mode.size[1] * crop[3] / self._mode.crop[3]
        # Frames are rendered upright and then flipped, so a vertical flip reverses the readout direction.
        readout_sign = -1 if camera_config["transform"][1] else 1
        board.readout_ns = readout_sign * round(row_count * self._mode.line_ns * (height - 1) / height)

    def camera_configuration(self) -> AnyDict:
        return self._config

    def set_controls(self, controls: AnyDict) -> None:
        if unknown_names := controls.keys() - self.camera_controls.keys():
            raise RuntimeError(f"unsupported libcamera controls: {unknown_names}")
        self._process_events()
        if not (self._stream and self._board.loses_unlocked_controls and not self.request_lock.locked()):
            self._pending_controls |= controls

    def start(self) -> None:
        board = self._board
        if board.is_libcamera_outdated and "ExposureTime" in self._pending_controls:
            raise AttributeError("type object 'controls' has no attribute 'ExposureTimeMode'")
        self._stream = SensorStream(board.sensor, self._mode, self._pending_controls, board.clock.now_ns())
        board.period_ns = self._stream.duration_ns
        self._pending_controls = {}
        self._queued_requests = deque({} for _ in range(self._config["buffer_count"]))

    def capture_request(self, wait: bool) -> Any:
        self._process_events()
        job: Future[CompletedRequest] = Future()
        self._jobs.append(job)
        self._dispatch_requests()
        return self.wait(job) if wait else job

    def wait(self, job: Future[CompletedRequest], timeout: float | None = None) -> CompletedRequest:
        def is_done() -> bool:
            self._process_events()
            return job.done()

        timeout_ns = 3600e9 if timeout is None else timeout * 1e9
        wait_until(
            self._board.clock,
            is_done,
            lambda: self._stream.completion_time_ns if self._stream else 2**62,
            timeout_ns,
        )
        return job.result(timeout=0)

    def cancel_all_and_flush(self) -> None:
        while self._jobs:
            self._jobs.pop().set_exception(CancelledError())

    def close(self) -> None:
        if self._jobs and self._board.faults.stalled:
            raise AssertionError("picamera2 would deadlock: close waits for pending jobs on a stalled camera")
        self._stream = self._board.active_camera = None
        self._board.faults.stalled = False

    def _process_events(self) -> None:
        stream, faults, now_ns = self._stream, self._board.faults, self._board.clock.now_ns()
        if stream is None or self._is_processing_events:
            return
        self._is_processing_events = True
        while stream.completion_time_ns <= now_ns:
            is_dropped = (
                faults.stalled or faults.unplugged or faults.should_inject_fault(faults.drop_probability)
            )
            if self._queued_requests and not is_dropped:
                stream.controls |= self._queued_requests.popleft()
                stream.focus.advance_frame(stream.controls, self._board.scene_dioptres)
                self._completed_requests.append(CompletedRequest(self, stream))
                self._dispatch_requests()
            stream.advance_frame(is_skipped=faults.should_inject_fault(faults.skip_probability))
        self._is_processing_events = False

    def _dispatch_requests(self) -> None:
        while self._jobs and self._completed_requests:
            self._jobs.popleft().set_result(self._completed_requests.popleft())
        while len(self._completed_requests) > (self._config["buffer_count"] > 1):
            self._completed_requests.popleft().release()

    def _requeue_request(self, stream: SensorStream) -> None:
        self._process_events()
        if stream is self._stream:
            self._queued_requests.append(self._pending_controls)
            self._pending_controls = {}

    def _render_buffer(self, stream: SensorStream, exposure: ExposureEvent, name: str) -> Plane:
        config, stream_config = self._config, self._config[name]
        (width, height), stride, colour = (
            stream_config["size"],
            stream_config["stride"],
            config["colour_space"],
        )
        # The frame source assumes the binned mode's sensitivity. Unbinned modes may be less sensitive.
        relative_sensitivity = self._mode.sensitivity / self._board.sensor.modes[0].sensitivity
        effective_exposure = ExposureEvent(
            exposure.readout_start_ns, exposure.exposure_ns, exposure.gain * relative_sensitivity
        )
        self._board.rendered_exposures.append(exposure)
        y, u, v = effective_exposure.render_planes(
            self._board.frame_source, stream_config["size"], colour, config["transform"]
        )
        stream.update_exposure_target(exposure, measure_brightness(Frame(y, u, v, 0, colour=colour)))
        buffer = np.zeros(stride * height * 3 // 2, np.uint8)
        buffer[: stride * height].reshape(height, stride)[:, :width] = y
        chroma = buffer[stride * height :].reshape(2, height // 2, stride // 2)
        chroma[0, :, : width // 2], chroma[1, :, : width // 2] = u, v
        return buffer
