"""A Jetson camera behind `nvarguscamerasrc`: no metadata, and timestamps with delay, jitter and offset."""

import re
import shlex
from collections import deque
from threading import Event
from types import SimpleNamespace
from typing import Any

from steadyedge_bridge.cameras.gstreamer import GStreamerBindings
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.records import Colour
from steadyedge_host.sim.board.cameras.common import (
    FULL_VIEW_FOCAL_RATIO,
    CameraFaults,
    DelayedRegister,
    ExposureEvent,
    FrameSource,
    Size,
    create_camera_system,
    wait_until,
)
from steadyedge_host.sim.board.cameras.usb import QueryOnlyNode, VideoModes

_IMX219_MODES = (  # Size, maximum frame rate and sensor window, by mode index, as in NVIDIA's driver.
    ((3280, 2464), 21, (3280, 2464)),
    ((3280, 1848), 28, (3280, 1848)),
    ((1920, 1080), 30, (1920, 1080)),
    ((1640, 1232), 30, (3280, 2464)),
    ((1280, 720), 60, (2560, 1440)),
)
_V4L2_MODES: VideoModes = {b"RG10": {size: (fps,) for size, fps, _ in _IMX219_MODES}}
_FOCAL_SENSOR_PX = FULL_VIEW_FOCAL_RATIO * 3280
_LINE_NS = 3448e3 / 182.4
_PARSE_ERROR_NO_SUCH_ELEMENT, _PARSE_ERROR_NO_SUCH_PROPERTY = 1, 2
_ELEMENT_PROPERTIES = {
    "nvarguscamerasrc": {
        "name", "sensor-id", "sensor-mode", "wbmode", "awblock", "aelock", "aeantibanding", "tnr-mode",
        "ee-mode", "exposuretimerange", "gainrange", "ispdigitalgainrange",
    },
    "nvvidconv": {"flip-method", "left", "right", "top", "bottom"},
    "appsink": {"name", "sync", "max-buffers", "drop"},
}  # fmt: skip
_PROPERTY_RANGES = {"exposuretimerange": (34_000, 358_733_000), "gainrange": (1, 16)}
_FLIP_METHODS = {"0": (False, False), "2": (True, True), "4": (True, False), "6": (False, True)}
_MAX_GAIN = 10.625


class _GLibError(Exception):
    def __init__(self, message: str, code: int = 0) -> None:
        self.message, self.code = message, code


class SimJetsonCamera:
    """An IMX219 model. A frame arrives `delay_ns` after its readout starts, plus random jitter.

    The mean of the jitter is `jitter_ns`.
    """

    readout_ns = 0
    focal_px = 0.0
    pixel_aspect_ratio = 1.0
    period_ns = 0.0
    """`readout_ns`, `focal_px`, `pixel_aspect_ratio` and `period_ns` are the open mode's ground truth."""

    def __init__(
        self,
        frame_source: FrameSource,
        clock: Clock,
        faults: CameraFaults | None = None,
        delay_ns: int = 45_000_000,
        jitter_ns: int = 2_500_000,
        clock_offset_ns: int = 29_000_000_000,
    ) -> None:
        self.frame_source, self.clock, self.faults = frame_source, clock, faults or CameraFaults()
        self.delay_ns, self.jitter_ns, self.clock_offset_ns = delay_ns, jitter_ns, clock_offset_ns
        self.latency_spike_probability = 0.01
        """Probability that a frame, and those queued after it, are delayed by up to 60 ms more."""
        self.rate_error = 3e-4
        """Relative error of the frame rate; positive is faster than reported."""
        self.active_pipeline: ArgusPipeline | None = None
        self.installed_elements = set(_ELEMENT_PROPERTIES)
        self.daemon_responsive = Event()
        """While this event is cleared, stopping a pipeline blocks."""
        self.daemon_responsive.set()
        self.rendered_exposures: deque[ExposureEvent] = deque(maxlen=100)
        gst_module = SimpleNamespace(
            parse_launch_full=lambda description, context, flags: ArgusPipeline(self, description),
            SystemClock=SimpleNamespace(obtain=lambda: None),
            ParseFlags=SimpleNamespace(FATAL_ERRORS=1),
            ParseError=SimpleNamespace(NO_SUCH_ELEMENT=_PARSE_ERROR_NO_SUCH_ELEMENT),
            State=SimpleNamespace(NULL=1, PLAYING=4),
            StateChangeReturn=SimpleNamespace(FAILURE=0),
            MessageType=SimpleNamespace(ERROR=2),
            MapFlags=SimpleNamespace(READ=1),
            Format=SimpleNamespace(TIME=3),
            CLOCK_TIME_NONE=2**64 - 1,
        )
        gst_video_module = SimpleNamespace(VideoInfo=SimpleNamespace(new_from_caps=lambda caps: caps))
        self.system = create_camera_system(
            load_gstreamer=lambda: GStreamerBindings(gst_module, gst_video_module, _GLibError),
            list_video_paths=lambda: [] if self.faults.unplugged else ["/dev/video0"],
            open_node=lambda path: QueryOnlyNode(
                b"tegra-video", b"vi-output, imx219 9-0010", _V4L2_MODES, self.faults
            ),
        )


class ArgusPipeline:
    """A fake `Gst.Pipeline` that also acts as its source element, appsink and bus."""

    def __init__(self, camera: SimJetsonCamera, description: str) -> None:
        self._camera = camera
        self.properties: dict[str, Any] = {}
        caps_sizes = []
        for element, *assignments in map(shlex.split, description.split("!")):
            element_properties = dict(assignment.split("=", 1) for assignment in assignments)
            if element.startswith("video/x-raw"):
                element_properties = dict(re.findall(r"(\w+)=(\w+)", element))
                if "width" in element_properties:
                    caps_sizes.append((int(element_properties["width"]), int(element_properties["height"])))
            elif element not in camera.installed_elements:
                raise _GLibError(f'no element "{element}"', _PARSE_ERROR_NO_SUCH_ELEMENT)
            elif unknown_names := element_properties.keys() - _ELEMENT_PROPERTIES[element]:
                raise _GLibError(f'no property {unknown_names} in "{element}"', _PARSE_ERROR_NO_SUCH_PROPERTY)
            self.properties |= element_properties
        self._size = caps_sizes[-1]
        self._configure_sensor_mode(caps_sizes[0])
        self._tnr_mode_register = DelayedRegister(int(self.properties.get("tnr-mode", 1)), 3)
        self._period_ns = 1e9 / int(self.properties["framerate"]) / (1 + camera.rate_error)
        camera.period_ns = self._period_ns
        self._exposure_register, self._gain_register = DelayedRegister(20e6, 3), DelayedRegister(2.0, 3)
        self._in_flight: deque[tuple[int, ExposureEvent]] = deque()
        self._sink_queue: deque[tuple[int, ExposureEvent]] = deque(maxlen=int(self.properties["max-buffers"]))
        self._frame_count = self._last_arrival_ns = 0

    def _configure_sensor_mode(self, stream_size: Size) -> None:
        """Select a sensor mode and set its ground truth.

        The mode's full image is scaled to `stream_size`, regardless of aspect ratio.
        """
        camera, properties, fps = self._camera, self.properties, int(self.properties["framerate"])
        # By default the element selects the narrowest mode that is large and fast enough.
        sufficient_indices = [
            index
            for index, (size, max_fps, _) in enumerate(_IMX219_MODES)
            if size[0] >= stream_size[0] and size[1] >= stream_size[1] and max_fps >= fps
        ]
        self.mode_index = int(properties.get("sensor-mode", max(sufficient_indices, default=0)))
        mode_size, max_fps, window_size = _IMX219_MODES[self.mode_index]
        self._is_fps_supported = fps <= max_fps
        width_fraction, height_fraction = (
            (int(properties.get(end, stream_px)) - int(properties.get(start, 0))) / stream_px
            for start, end, stream_px in zip(("left", "top"), ("right", "bottom"), stream_size, strict=True)
        )
        camera.focal_px = _FOCAL_SENSOR_PX * self._size[0] / (window_size[0] * width_fraction)
        vertical_focal_px = _FOCAL_SENSOR_PX * self._size[1] / (window_size[1] * height_fraction)
        camera.pixel_aspect_ratio = vertical_focal_px / camera.focal_px
        camera.readout_ns = round(mode_size[1] * height_fraction * _LINE_NS)

    def get_by_name(self, name: str) -> "ArgusPipeline":
        return self

    def get_bus(self) -> "ArgusPipeline":
        return self

    def use_clock(self, clock: None) -> None:
        pass

    def get_base_time(self) -> int:
        return self._start_ns + self._camera.clock_offset_ns

    def set_state(self, state: int) -> int:
        camera = self._camera
        if state == 4:
            self._start_ns: int = camera.clock.now_ns()
            self._has_start_failed = camera.faults.busy or camera.active_pipeline is not None
            camera.active_pipeline = camera.active_pipeline or self
        elif camera.active_pipeline is self:
            camera.daemon_responsive.wait()
            camera.active_pipeline, camera.faults.stalled = None, False
        return 1

    def pop_filtered(self, kinds: int) -> Any:
        if self._has_start_failed or not self._is_fps_supported or self._camera.faults.unplugged:
            return SimpleNamespace(parse_error=lambda: (_GLibError("DISCONNECTED"), "Argus Error Status"))
        return None

    def get_property(self, name: str) -> Any:
        return self.properties.get(name, False)

    def set_property(self, name: str, value: Any) -> None:
        if name not in _ELEMENT_PROPERTIES["nvarguscamerasrc"]:
            raise TypeError(f"the element has no property {name}")
        self._process_events()
        self.properties[name] = value
        if name == "tnr-mode":
            self._tnr_mode_register.written_value = value
        elif name in _PROPERTY_RANGES:
            min_value, max_value = map(float, value.split())
            if (
                _PROPERTY_RANGES[name][0] <= min_value and max_value <= _PROPERTY_RANGES[name][1]
            ):  # The real element only prints a warning for an out-of-range value.
                (
                    self._gain_register if name == "gainrange" else self._exposure_register
                ).written_value = max_value

    def emit(self, signal: str, timeout_ns: int) -> Any:
        assert signal == "try-pull-sample"
        if not wait_until(self._camera.clock, self._process_events, self._get_next_event_ns, timeout_ns):
            return None
        arrival_ns, exposure = self._sink_queue.popleft()
        self._camera.rendered_exposures.append(exposure)
        flips = _FLIP_METHODS[self.properties.get("flip-method", "0")]
        planes = exposure.render_planes(self._camera.frame_source, self._size, Colour(), flips)
        # GStreamer pads each row to a multiple of four bytes.
        strides = [-(-plane.shape[1] // 4) * 4 for plane in planes]
        plane_bytes = [
            plane.tobytes()
            if stride == plane.shape[1]
            else b"".join(bytes(row).ljust(stride) for row in plane)
            for plane, stride in zip(planes, strides, strict=True)
        ]
        map_info = SimpleNamespace(data=b"".join(plane_bytes))
        video_info = SimpleNamespace(
            width=self._size[0],
            height=self._size[1],
            fps_n=int(self.properties["framerate"]),
            fps_d=1,
            stride=strides,
            offset=[0, len(plane_bytes[0]), len(plane_bytes[0]) + len(plane_bytes[1])],
        )
        buffer = SimpleNamespace(
            pts=arrival_ns - self._start_ns, map=lambda flags: (True, map_info), unmap=lambda map_info: None
        )
        segment = SimpleNamespace(to_running_time=lambda unit, position: position)
        return SimpleNamespace(
            get_buffer=lambda: buffer, get_caps=lambda: video_info, get_segment=lambda: segment
        )

    def _get_next_readout_ns(self) -> int:
        return self._start_ns + 500_000_000 + round(self._frame_count * self._period_ns)

    def _get_next_event_ns(self) -> int:
        return self._in_flight[0][0] if self._in_flight else self._get_next_readout_ns()

    def _process_events(self) -> bool:
        """Process the readouts and arrivals up to the current time. Return whether a frame is queued."""
        camera, faults, now_ns = self._camera, self._camera.faults, self._camera.clock.now_ns()
        while self._get_next_readout_ns() <= now_ns:
            is_skipped = faults.should_inject_fault(faults.skip_probability)
            exposure_ns = min(self._exposure_register.advance_frame(is_skipped), 0.99 * self._period_ns)
            gain = min(self._gain_register.advance_frame(is_skipped), _MAX_GAIN)
            is_denoised = self._tnr_mode_register.advance_frame() != 0
            exposure = ExposureEvent(self._get_next_readout_ns(), round(exposure_ns), gain, is_denoised)
            extra_delay_ns = camera.jitter_ns * faults.rng.expovariate(1)
            extra_delay_ns += (
                faults.rng.uniform(0, 60e6)
                if faults.should_inject_fault(camera.latency_spike_probability)
                else 0
            )
            arrival_ns = exposure.readout_start_ns + camera.delay_ns + round(extra_delay_ns)
            self._last_arrival_ns = max(arrival_ns, self._last_arrival_ns + 1_000_000)
            if not (
                faults.stalled or faults.unplugged or faults.should_inject_fault(faults.drop_probability)
            ):
                self._in_flight.append((self._last_arrival_ns, exposure))
            self._frame_count += 1
        while self._in_flight and self._in_flight[0][0] <= now_ns:
            self._sink_queue.append(self._in_flight.popleft())
        return bool(self._sink_queue)
