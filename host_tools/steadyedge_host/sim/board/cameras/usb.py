"""Model of a USB camera at the level of uvcvideo's ioctls."""

import errno
import os
from collections import deque
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from steadyedge_bridge.cameras import v4l2_abi
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.records import Colour, Frame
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

VideoModes = dict[bytes, dict[Size, tuple[int, ...]]]
WEBCAM_MODES: VideoModes = {  # USB 2 bandwidth limits the rate of large uncompressed frames.
    b"YUYV": {(640, 480): (30, 15, 5), (320, 180): (30, 15, 5), (1280, 720): (10, 5), (1920, 1080): (5,)},
    b"MJPG": {(640, 480): (30, 15, 5), (320, 180): (30, 15), (1280, 720): (30, 15), (1920, 1080): (30, 15)},
}
AUTO_WHITE_BALANCE, GAIN, WHITE_BALANCE_TEMPERATURE, SHARPNESS = 0x98090C, 0x980913, 0x98091A, 0x98091B
EXPOSURE_AUTO, EXPOSURE_ABSOLUTE, EXPOSURE_AUTO_PRIORITY = 0x9A0901, 0x9A0902, 0x9A0903
FOCUS_ABSOLUTE, FOCUS_AUTO = 0x9A090A, 0x9A090C
_CONTROL_RANGES = {  # (minimum, maximum, default)
    AUTO_WHITE_BALANCE: (0, 1, 1),
    GAIN: (0, 255, 0),
    WHITE_BALANCE_TEMPERATURE: (2000, 6500, 4000),
    SHARPNESS: (0, 255, 128),
    EXPOSURE_AUTO: (0, 3, 3),
    EXPOSURE_ABSOLUTE: (3, 2047, 250),
    EXPOSURE_AUTO_PRIORITY: (0, 1, 1),
    FOCUS_ABSOLUTE: (0, 250, 0),
    FOCUS_AUTO: (0, 1, 1),
}
_MANUAL_MODE_CONDITIONS = {
    EXPOSURE_ABSOLUTE: (EXPOSURE_AUTO, 1),
    FOCUS_ABSOLUTE: (FOCUS_AUTO, 0),
    WHITE_BALANCE_TEMPERATURE: (AUTO_WHITE_BALANCE, 0),
}
_PAGE_BYTES = 4096
_REQUEST_NAMES = {
    getattr(v4l2_abi, name): name.removeprefix("VIDIOC_").lower()
    for name in dir(v4l2_abi)
    if name.startswith("VIDIOC_")
}


def create_os_error(error_number: int) -> OSError:
    return OSError(error_number, os.strerror(error_number))


class QueryOnlyNode:
    """A V4L2 node that supports only capability and format queries. A method implements each ioctl."""

    def __init__(self, driver: bytes, card: bytes, modes: VideoModes, faults: CameraFaults) -> None:
        self._driver, self._card, self._modes, self._faults = driver, card, modes, faults
        if faults.unplugged:
            raise create_os_error(errno.ENOENT)

    def ioctl(self, request: int, argument: Any) -> None:
        if self._faults.unplugged:
            raise create_os_error(errno.ENODEV)
        handler = getattr(self, f"_{_REQUEST_NAMES[request]}", None)
        if handler is None:
            raise create_os_error(errno.ENOTTY)
        try:
            handler(argument)
        except LookupError:
            raise create_os_error(errno.EINVAL) from None

    def close(self) -> None:
        pass

    def _querycap(self, capability: Any) -> None:
        capability.driver, capability.card = tuple(self._driver), tuple(self._card)
        capability.device_caps = 0x4200000 | (
            0x1 if self._modes else 0x800000
        )  # VIDEO_CAPTURE or META_CAPTURE.

    def _enum_fmt(self, entry: Any) -> None:
        entry.pixelformat = int.from_bytes(list(self._modes)[entry.index], "little")

    def _enum_framesizes(self, entry: Any) -> None:
        entry.type = 1
        entry.discrete.width, entry.discrete.height = list(self._get_sizes(entry.pixel_format))[entry.index]

    def _enum_frameintervals(self, entry: Any) -> None:
        fps = self._get_sizes(entry.pixel_format)[entry.width, entry.height][entry.index]
        entry.type, entry.discrete.numerator, entry.discrete.denominator = 1, 1, fps

    def _get_sizes(self, pixel_format: int) -> dict[Size, tuple[int, ...]]:
        return self._modes[pixel_format.to_bytes(4, "little")]


class SimUsbCamera:
    """A webcam at /dev/video0, with its metadata node at /dev/video1."""

    readout_ns = 25_000_000
    period_ns = 0.0
    """The ground-truth frame period, set when streaming starts."""
    focal_px = 0.0
    """The ground-truth focal length. The frame is the largest centred crop of a 16:9 sensor."""

    def __init__(
        self,
        frame_source: FrameSource,
        clock: Clock,
        faults: CameraFaults | None = None,
        clock_offset_ns: int = 0,
    ) -> None:
        self.frame_source, self.clock, self.clock_offset_ns = frame_source, clock, clock_offset_ns
        self.faults = faults or CameraFaults()
        self.modes = WEBCAM_MODES
        self.card = b"Simulated webcam"
        self.control_ranges = dict(_CONTROL_RANGES)
        self.exposure_values: tuple[int, ...] = ()
        """If not empty, an `EXPOSURE_ABSOLUTE` value outside this tuple selects the longest exposure."""
        self.rate_error = -0.002
        """Relative error of the frame rate; positive is faster than reported."""
        self.truncation_probability = 0.0
        """Probability that a frame is truncated in transfer."""
        self.controls = {control: default for control, (_, _, default) in _CONTROL_RANGES.items()}
        """Control values by ID, which persist across opens as on a real camera. Delete a key to omit it."""
        self.streaming_node: UsbCaptureNode | None = None
        self.system = create_camera_system(list_video_paths=self._list_video_paths, open_node=self._open_node)

    def _list_video_paths(self) -> list[str]:
        return [] if self.faults.unplugged else ["/dev/video0", "/dev/video1"]

    def _open_node(self, path: str) -> QueryOnlyNode:
        if path not in self._list_video_paths():
            raise create_os_error(errno.ENOENT)
        return (
            UsbCaptureNode(self)
            if path == "/dev/video0"
            else QueryOnlyNode(b"uvcvideo", b"", {}, self.faults)
        )


@dataclass(frozen=True)
class _FilledBuffer:
    index: int
    sequence: int
    timestamp_ns: int
    exposure: ExposureEvent


class UsbCaptureNode(QueryOnlyNode):
    def __init__(self, camera: SimUsbCamera) -> None:
        super().__init__(b"uvcvideo", camera.card, camera.modes, camera.faults)
        self._camera = camera
        self._buffers: list[bytearray] = []
        self._empty_indices: deque[int] = deque()
        self._filled_buffers: deque[_FilledBuffer] = deque()

    def map_buffer(self, length: int, offset: int) -> bytearray:
        return self._buffers[offset // _PAGE_BYTES]

    def wait_until_ready(self, timeout_ns: int) -> bool:
        def is_ready() -> bool:
            self._process_events()
            return bool(self._filled_buffers) or self._faults.unplugged

        return wait_until(self._camera.clock, is_ready, self._get_completion_time_ns, timeout_ns)

    def close(self) -> None:
        if self._camera.streaming_node is self:
            self._camera.streaming_node, self._faults.stalled = None, False

    def _s_fmt(self, video_format: Any) -> None:
        if self._faults.busy or self._camera.streaming_node:
            raise create_os_error(errno.EBUSY)
        pix = video_format.fmt.pix
        sizes = self._get_sizes(pix.pixelformat)
        self._size = min(sizes, key=lambda size: abs(size[0] - pix.width) + abs(size[1] - pix.height))
        self._is_jpeg, self._supported_fps = (
            pix.pixelformat.to_bytes(4, "little") == b"MJPG",
            sizes[self._size],
        )
        self._fps = self._supported_fps[0]
        pix.width, pix.height = self._size
        self._camera.focal_px = FULL_VIEW_FOCAL_RATIO * max(pix.width, pix.height * 16 / 9)
        pix.bytesperline, pix.sizeimage = 0 if self._is_jpeg else 2 * pix.width, 2 * pix.width * pix.height
        pix.colorspace = 8  # V4L2_COLORSPACE_SRGB, which implies limited-range BT.601.

    def _s_parm(self, stream_parameters: Any) -> None:
        interval = stream_parameters.parm.capture.timeperframe
        self._fps = min(
            self._supported_fps, key=lambda fps: abs(1 / fps - interval.numerator / interval.denominator)
        )
        interval.numerator, interval.denominator = 1, self._fps

    def _queryctrl(self, query: Any) -> None:
        if query.id not in self._camera.controls:
            raise create_os_error(errno.EINVAL)
        query.minimum, query.maximum, query.default_value = self._camera.control_ranges[query.id]
        query.step = 1

    def _g_ctrl(self, control: Any) -> None:
        control.value = self._camera.controls[control.id]

    def _s_ctrl(self, control: Any) -> None:
        self._process_events()
        controls, (minimum, maximum, _) = self._camera.controls, self._camera.control_ranges[control.id]
        if (
            control.id in _MANUAL_MODE_CONDITIONS
            and controls.get(_MANUAL_MODE_CONDITIONS[control.id][0]) != _MANUAL_MODE_CONDITIONS[control.id][1]
        ):
            raise create_os_error(errno.EACCES)
        controls[control.id] = min(max(control.value, minimum), maximum)

    def _reqbufs(self, request: Any) -> None:
        self._buffers = [bytearray(2 * self._size[0] * self._size[1]) for _ in range(request.count)]

    def _querybuf(self, buffer: Any) -> None:
        buffer.length, buffer.m.offset = len(self._buffers[buffer.index]), buffer.index * _PAGE_BYTES

    def _qbuf(self, buffer: Any) -> None:
        self._process_events()
        memory = np.frombuffer(self._buffers[buffer.index], np.uint8)
        memory[:] = 0  # The kernel owns a queued buffer. Zero it to expose frames that still reference it.
        self._empty_indices.append(buffer.index)

    def _streamon(self, _: Any) -> None:
        self._camera.streaming_node = self
        self._first_readout_ns, self._sequence = self._camera.clock.now_ns() + 300_000_000, 0
        self._period_ns = self._camera.period_ns = 1e9 / self._fps / (1 + self._camera.rate_error)
        exposure_ns, gain = self._get_requested_exposure()
        self._exposure_register, self._gain_register = (
            DelayedRegister(exposure_ns, 3),
            DelayedRegister(gain, 2),
        )

    def _dqbuf(self, buffer: Any) -> None:
        self._process_events()
        if not self._filled_buffers:
            raise create_os_error(errno.EAGAIN)
        filled_buffer = self._filled_buffers.popleft()
        data = self.encode_frame(filled_buffer.exposure)
        # TIMESTAMP_MONOTONIC | TSTAMP_SRC_SOE, which uvcvideo sets even when they are inaccurate.
        buffer.flags = 0x12000
        if self._faults.should_inject_fault(self._camera.truncation_probability):
            data, buffer.flags = data[: len(data) // 2], buffer.flags | 0x40
        self._buffers[filled_buffer.index][: len(data)] = data
        buffer.index, buffer.sequence, buffer.bytesused = (
            filled_buffer.index,
            filled_buffer.sequence,
            len(data),
        )
        buffer.timestamp.tv_sec, buffer.timestamp.tv_usec = divmod(filled_buffer.timestamp_ns // 1000, 10**6)

    def _get_requested_exposure(self) -> tuple[float, float]:
        controls = self._camera.controls
        value, applied_values = controls.get(EXPOSURE_ABSOLUTE, 100), self._camera.exposure_values
        if applied_values and value not in applied_values:
            value = applied_values[-1]
        exposure_ns = min(value * 1e5, 0.99 * self._period_ns)
        return exposure_ns, 12 ** (controls.get(GAIN, 0) / 255)  # The gain curve is vendor-specific.

    def _get_completion_time_ns(self) -> int:
        return self._first_readout_ns + round((self._sequence + 0.95) * self._period_ns)

    def _process_events(self) -> None:
        camera, faults = self._camera, self._faults
        while camera.streaming_node is self and self._get_completion_time_ns() <= camera.clock.now_ns():
            self._exposure_register.written_value, self._gain_register.written_value = (
                self._get_requested_exposure()
            )
            is_skipped = faults.should_inject_fault(faults.skip_probability)
            exposure = ExposureEvent(
                self._first_readout_ns + round(self._sequence * self._period_ns),
                round(self._exposure_register.advance_frame(is_skipped)),
                self._gain_register.advance_frame(is_skipped),
            )
            # The kernel timestamps a frame when it processes the 4 ms packet batch in which the frame starts.
            timestamp_ns = (exposure.readout_start_ns // 4_000_000 + 2) * 4_000_000 + camera.clock_offset_ns
            if (
                self._empty_indices
                and not faults.stalled
                and not faults.should_inject_fault(faults.drop_probability)
            ):
                self._filled_buffers.append(
                    _FilledBuffer(self._empty_indices.popleft(), self._sequence, timestamp_ns, exposure)
                )
            self._sequence += 1

    def encode_frame(self, exposure: ExposureEvent) -> bytes:
        y, u, v = exposure.render_planes(self._camera.frame_source, self._size, Colour(), (False, False))
        if self._is_jpeg:
            jpeg_parameters = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422]
            return cv2.imencode(".jpg", Frame(y, u, v, 0).to_bgr(), jpeg_parameters)[1].tobytes()
        return np.dstack([y[:, ::2], u.repeat(2, axis=0), y[:, 1::2], v.repeat(2, axis=0)]).tobytes()
