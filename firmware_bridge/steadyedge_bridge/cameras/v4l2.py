"""The driver for USB cameras, through V4L2."""

import ctypes
import errno
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from steadyedge_bridge.cameras.buffers import flip_frame, get_plane_view
from steadyedge_bridge.cameras.driver import (
    MAX_EXPOSURE_DUTY_CYCLE,
    CameraInfo,
    CameraStalled,
    Capture,
    StillMode,
)
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.cameras.v4l2_node import (
    BUF_TYPE_VIDEO_CAPTURE,
    V4l2Controls,
    V4l2Node,
    VideoMode,
    call_ioctl,
    decode_c_string,
    list_video_modes,
)
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.records import Colour, Frame, Plane

FOURCCS = {"yuyv": "YUYV", "mjpeg": "MJPG"}
_BUFFER_COUNT = 6
_MEMORY_MMAP = 1
_MMAP_CAPTURE_FIELDS = {"type": BUF_TYPE_VIDEO_CAPTURE, "memory": _MEMORY_MMAP}
_BUF_FLAG_ERROR = 0x40
_YCBCR_ENC_709, _QUANTIZATION_FULL_RANGE = 2, 1
_COLORSPACE_REC709, _COLORSPACE_JPEG = 3, 7
_EXPOSURE_MANUAL = 1
_EXPOSURE_UNIT_NS = 100_000
_LIFECAM_EXPOSURE_VALUES = (5, 10, 20, 39, 78, 156, 312, 625, 1250, 2500, 5000, 10000, 20000)
"""The only exposure values that a LifeCam HD-3000 or Cinema applies, though it reports a continuous range."""
_NOMINAL_MAX_GAIN = 8.0
"""The assumed gain at the maximum of V4L2's unitless gain control. Metering corrects any error."""
_SUFFICIENT_FPS_RATIO = 0.8
_COLOUR_TEMPERATURES_K = {"tungsten": 2800, "fluorescent": 4000, "daylight": 5500, "cloudy": 6500}
_CODE_AND_HINT_BY_ERRNO = {
    errno.EACCES: ("camera.permission_denied", "Run `sudo usermod -aG video $USER` and log in again."),
    errno.EBUSY: ("camera.busy", "Stop the other program that uses the camera."),
    errno.ENOSPC: (
        "camera.usb_bandwidth",
        'USB bandwidth is insufficient: set pixel_format = "mjpeg", or use another port.',
    ),
    errno.ENOTTY: ("camera.not_a_camera", "The device is not a camera; `steadyedge doctor` lists cameras."),
}
_DEFAULT_CODE_AND_HINT = ("camera.io_error", "Check the camera's cable; `steadyedge doctor` lists cameras.")


def translate_os_error(path: str, error: OSError, error_type: type[DeviceError] = DeviceError) -> DeviceError:
    code, hint = _CODE_AND_HINT_BY_ERRNO.get(error.errno or 0, _DEFAULT_CODE_AND_HINT)
    return error_type(f"{path}: {error.strerror}. {hint}", code=code)


def _list_exposure_values_ns(camera_name: str, limits: Any) -> tuple[int, ...]:
    """Return the discrete exposure times of a known camera, or () for any other `camera_name` or `limits`."""
    exposure_values = _LIFECAM_EXPOSURE_VALUES
    if (
        "LifeCam" in camera_name
        and limits
        and (limits.minimum, limits.maximum) == (exposure_values[0], exposure_values[-1])
    ):
        return tuple(exposure_value * _EXPOSURE_UNIT_NS for exposure_value in exposure_values)
    return ()


def _estimate_view_fraction(size: tuple[int, int], modes: list[VideoMode]) -> float:
    """Estimate `view_fraction`. UVC reports no crop, so assume a maximal centred crop of the largest mode."""
    full_width, full_height = max((mode.size for mode in modes), key=math.prod)
    return min(size[0] / size[1] * full_height / full_width, 1.0)


class V4l2Driver:
    info: CameraInfo

    def __init__(
        self, open_node: Callable[[str], V4l2Node], path: str, settings: CameraSettings, clock: Clock
    ) -> None:
        self._open_node, self._path, self._settings, self._clock = open_node, path, settings, clock
        self._node: V4l2Node | None = None
        self._mapped_buffers: list[Any] = []

    def open(self, still: StillMode | None = None) -> None:
        try:
            node = self._node = self._open_node(self._path)
            self._controls = V4l2Controls(node)
            card = decode_c_string(call_ioctl(node, "QUERYCAP", "v4l2_capability").card)
            modes = list_video_modes(node, self._settings.size, self._settings.fps)
            period_ns = self._set_mode(node, self._select_mode(modes, still))
            self._set_initial_controls(f"{self._path} ({card})", period_ns, still)
            self.info = replace(self.info, view_fraction=_estimate_view_fraction(self.info.size, modes))
            self._start_stream(node)
        except OSError as error:
            raise translate_os_error(self._path, error) from error

    def grab(self, timeout_ns: int) -> Capture | None:
        assert self._node is not None
        deadline_ns = self._clock.now_ns() + timeout_ns
        try:
            while self._node.wait_until_ready(max(deadline_ns - self._clock.now_ns(), 0)):
                if capture := self._dequeue_capture(self._node):
                    return capture
                if self._clock.now_ns() >= deadline_ns:
                    break
        except OSError as error:
            raise translate_os_error(self._path, error, CameraStalled) from error
        return None

    def expose(self, time_ns: int | None, gain: float | None) -> None:
        assert time_ns is not None and gain is not None
        self._controls.set_value("EXPOSURE_ABSOLUTE", time_ns / _EXPOSURE_UNIT_NS)
        if gain_limits := self._controls.query_limits("GAIN"):
            gain_fraction = (gain - 1) / (_NOMINAL_MAX_GAIN - 1)
            self._controls.set_value(
                "GAIN", gain_limits.minimum + gain_fraction * (gain_limits.maximum - gain_limits.minimum)
            )

    def hold_colour(self, held: bool) -> None:
        self._controls.set_value("AUTO_WHITE_BALANCE", not held and self._settings.white_balance == "auto")

    def close(self) -> None:
        node, self._node = self._node, None
        if node is not None:
            self._controls.restore_values()
            self._mapped_buffers.clear()  # Unmapping and closing stop the stream and free the buffers.
            node.close()

    def _select_mode(self, supported_modes: list[VideoMode], still: StillMode | None) -> VideoMode:
        settings = self._settings
        usable_fourccs = [FOURCCS[settings.pixel_format]] if settings.pixel_format else list(FOURCCS.values())
        candidates = [mode for mode in supported_modes if mode.fourcc in usable_fourccs]
        if not candidates:
            supported_fourccs = ", ".join(sorted({mode.fourcc for mode in supported_modes})) or "none"
            raise DeviceError(
                f"{self._path}: the device does not support {' or '.join(usable_fourccs)} (its formats: "
                f"{supported_fourccs}). Change `pixel_format` or `device`, or set a GStreamer `pipeline`.",
                code="camera.unsupported_format",
            )

        def compute_cost(mode: VideoMode) -> tuple[float, ...]:
            if still:
                exposure_ratio = min(MAX_EXPOSURE_DUTY_CYCLE * 1e9 / mode.fps / still.longest_ns, 1)
                return -math.prod(mode.size), -exposure_ratio, mode.fourcc != "YUYV", -mode.fps
            size_error = sum(
                abs(math.log(actual_px / requested_px))
                for actual_px, requested_px in zip(mode.size, settings.size, strict=True)
            )
            fps_ratio = mode.fps / settings.fps
            fps_error = round(abs(math.log(fps_ratio)), 2)
            return -min(fps_ratio, _SUFFICIENT_FPS_RATIO), size_error, fps_error, mode.fourcc != "YUYV"

        return min(candidates, key=compute_cost)

    def _set_mode(self, node: V4l2Node, mode: VideoMode) -> int:
        """Configure the device for `mode`, and return the negotiated frame period in nanoseconds."""
        from steadyedge_bridge.cameras import v4l2_abi

        stream_format = v4l2_abi.v4l2_format(type=BUF_TYPE_VIDEO_CAPTURE)
        self._pix_format = stream_format.fmt.pix
        self._pix_format.width, self._pix_format.height = mode.size
        self._pix_format.pixelformat = int.from_bytes(mode.fourcc.encode(), "little")
        node.ioctl(v4l2_abi.VIDIOC_S_FMT, stream_format)
        self._jpeg_decoder: Any = None
        if mode.fourcc == "MJPG":
            import av

            self._jpeg_decoder = av.CodecContext.create("mjpeg", "r")
        stream_parameters = v4l2_abi.v4l2_streamparm(type=BUF_TYPE_VIDEO_CAPTURE)
        interval = stream_parameters.parm.capture.timeperframe
        interval.numerator, interval.denominator = 1000, round(1000 * mode.fps)
        with suppress(OSError):  # A device with a single frame rate may not implement S_PARM.
            node.ioctl(v4l2_abi.VIDIOC_S_PARM, stream_parameters)
        return round(1e9 * interval.numerator / (interval.denominator or 1)) or round(1e9 / mode.fps)

    def _set_initial_controls(self, name: str, period_ns: int, still: StillMode | None) -> None:
        controls, settings = self._controls, self._settings
        controls.set_value("EXPOSURE_AUTO_PRIORITY", 0)  # Prevents a frame-rate reduction in low light.
        exposure_limits, exposure_range_ns = controls.query_limits("EXPOSURE_ABSOLUTE"), None
        if exposure_limits and controls.set_value("EXPOSURE_AUTO", _EXPOSURE_MANUAL):
            max_exposure_ns = min(
                exposure_limits.maximum * _EXPOSURE_UNIT_NS, round(MAX_EXPOSURE_DUTY_CYCLE * period_ns)
            )
            exposure_range_ns = (max(exposure_limits.minimum, 1) * _EXPOSURE_UNIT_NS, max_exposure_ns)
            controls.set_value("AUTOGAIN", 0)
        controls.set_value("AUTO_WHITE_BALANCE", settings.white_balance not in _COLOUR_TEMPERATURES_K)
        if settings.white_balance in _COLOUR_TEMPERATURES_K:
            controls.set_value("WHITE_BALANCE_TEMPERATURE", _COLOUR_TEMPERATURES_K[settings.white_balance])
        controls.set_value("FOCUS_AUTO", settings.focus == "auto")
        if settings.focus != "auto" and (focus_limits := controls.query_limits("FOCUS_ABSOLUTE")):
            controls.set_value(
                "FOCUS_ABSOLUTE", focus_limits.default_value if settings.focus == "locked" else settings.focus
            )
        if still:
            controls.set_value("SHARPNESS", 0)
        self.info = CameraInfo(
            name,
            (self._pix_format.width, self._pix_format.height),
            period_ns,
            exposure_range_ns=exposure_range_ns,
            gain_range=(1.0, _NOMINAL_MAX_GAIN if controls.query_limits("GAIN") else 1.0),
            gain_is_known=False,
            exposure_step_ns=_EXPOSURE_UNIT_NS * max(exposure_limits.step if exposure_limits else 1, 1),
            exposure_values_ns=_list_exposure_values_ns(name, exposure_limits),
        )

    def _start_stream(self, node: V4l2Node) -> None:
        from steadyedge_bridge.cameras import v4l2_abi

        allocation = call_ioctl(
            node, "REQBUFS", "v4l2_requestbuffers", count=_BUFFER_COUNT, **_MMAP_CAPTURE_FIELDS
        )
        for index in range(allocation.count):
            buffer = call_ioctl(node, "QUERYBUF", "v4l2_buffer", index=index, **_MMAP_CAPTURE_FIELDS)
            self._mapped_buffers.append(node.map_buffer(buffer.length, buffer.m.offset))
            node.ioctl(v4l2_abi.VIDIOC_QBUF, buffer)
        node.ioctl(v4l2_abi.VIDIOC_STREAMON, ctypes.c_int(BUF_TYPE_VIDEO_CAPTURE))

    def _dequeue_capture(self, node: V4l2Node) -> Capture | None:
        """Return the next capture, or None for a corrupt frame, which the sequence gap counts as dropped."""
        from steadyedge_bridge.cameras import v4l2_abi

        try:
            buffer = call_ioctl(node, "DQBUF", "v4l2_buffer", **_MMAP_CAPTURE_FIELDS)
        except BlockingIOError:
            return None
        timestamp_ns = (
            buffer.timestamp.tv_sec * 10**6 + buffer.timestamp.tv_usec
        ) * 1000 or self._clock.now_ns()
        sequence = buffer.sequence
        try:
            if buffer.flags & _BUF_FLAG_ERROR or not buffer.bytesused:
                return None
            frame_bytes = np.frombuffer(self._mapped_buffers[buffer.index], np.uint8, buffer.bytesused)
            decode_frame = self._decode_yuyv if self._jpeg_decoder is None else self._decode_jpeg
            frame = decode_frame(frame_bytes, timestamp_ns)
        finally:
            node.ioctl(v4l2_abi.VIDIOC_QBUF, buffer)
        if frame is None:
            return None
        return Capture(flip_frame(frame, self._settings.hflip, self._settings.vflip), sequence)

    def _decode_yuyv(self, data: Plane, timestamp_ns: int) -> Frame | None:
        import cv2

        pix_format, (width, height) = self._pix_format, self.info.size
        stride = pix_format.bytesperline or 2 * width
        if len(data) < stride * height:
            return None
        yuyv_rows = get_plane_view(data, 0, stride, 2 * width, height)
        y = cv2.extractChannel(yuyv_rows.reshape(height, width, 2), 0)
        u, v = (cv2.extractChannel(yuyv_rows[::2].reshape(-1, width // 2, 4), channel) for channel in (1, 3))
        # An encoding or quantization of zero selects the default of the colour space.
        encoding, quantization, colorspace = (
            pix_format.ycbcr_enc,
            pix_format.quantization,
            pix_format.colorspace,
        )
        is_bt709 = encoding == _YCBCR_ENC_709 if encoding else colorspace == _COLORSPACE_REC709
        is_full_range = (
            quantization == _QUANTIZATION_FULL_RANGE if quantization else colorspace == _COLORSPACE_JPEG
        )
        return Frame(y, u, v, timestamp_ns, colour=Colour("bt709" if is_bt709 else "bt601", is_full_range))

    def _decode_jpeg(self, data: Plane, timestamp_ns: int) -> Frame | None:
        """Decode the JPEG `data` directly to YUV. The returned frame owns the decoder's output planes."""
        import av

        try:
            av_frames = self._jpeg_decoder.decode(av.Packet(data.tobytes()))
        except av.FFmpegError:
            return None
        if not av_frames or (av_frames[0].width, av_frames[0].height) != self.info.size:
            return None
        av_frame = av_frames[0]
        if av_frame.format.name not in ("yuvj420p", "yuvj422p"):
            av_frame = av_frame.reformat(format="yuvj420p")
        y, u, v = (
            get_plane_view(np.frombuffer(plane, np.uint8), 0, plane.line_size, plane.width, plane.height)
            for plane in av_frame.planes
        )
        row_step = 2 if len(u) == len(y) else 1
        return Frame(y, u[::row_step], v[::row_step], timestamp_ns, colour=Colour(full_range=True))
