"""The driver for any GStreamer source."""

import ctypes
from dataclasses import dataclass, replace
from fractions import Fraction
from threading import Thread
from typing import Any

import numpy as np

from steadyedge_bridge.cameras.buffers import flip_frame, get_plane_view
from steadyedge_bridge.cameras.driver import (
    CameraInfo,
    CameraStalled,
    Capture,
    StillMode,
)
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import ConfigError, DeviceError
from steadyedge_bridge.records import Colour, Frame

APPSINK = "appsink name=steadyedge_sink max-buffers=4 drop=true"
_STOP_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class GStreamerBindings:
    """The modules `Gst` and `GstVideo`, and the exception type that they raise."""

    core: Any
    video: Any
    error: type[Exception]


def load_gstreamer() -> GStreamerBindings:
    try:
        import gi

        # Load libgcc first. GStreamer loads libunwind into the global symbol scope, where it would override
        # part of libgcc's C++ exception handling and abort any later library that throws.
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
        gi.require_version("Gst", "1.0")
        gi.require_version("GstVideo", "1.0")
        from gi.repository import GLib, Gst, GstVideo
    except (ImportError, ValueError) as error:
        raise ConfigError(
            f"GStreamer: {error}. Run `sudo apt install python3-gi gir1.2-gst-plugins-base-1.0 "
            "gstreamer1.0-plugins-base` and create the virtual environment with --system-site-packages.",
            code="gstreamer.not_installed",
        ) from error
    Gst.init([])
    return GStreamerBindings(Gst, GstVideo, GLib.Error)


class PipelineDriver:
    """Reads a user-supplied pipeline. Exposure and white balance are not controlled."""

    info: CameraInfo
    _troubleshooting_hint = "Test the source with gst-launch-1.0."
    _installation_hint = (
        "Check its name with gst-inspect-1.0, or install its package, such as gstreamer1.0-plugins-good."
    )

    def __init__(self, gst: GStreamerBindings, settings: CameraSettings) -> None:
        self._gst, self._settings = gst, settings
        self._pipeline: Any = None
        self._sink: Any = None

    def open(self, still: StillMode | None = None) -> None:
        settings = self._settings
        frame_rate = Fraction(settings.fps).limit_denominator(1001)
        self.info = CameraInfo("the GStreamer pipeline", settings.size, round(1e9 / frame_rate))
        # List the caps in order of preference, so that a source with a fixed rate or size still negotiates.
        format_caps = "video/x-raw,format=I420"
        size_caps = f"{format_caps},width={settings.size[0]},height={settings.size[1]}"
        caps = (
            f"{size_caps},framerate={frame_rate.numerator}/{frame_rate.denominator};{size_caps};{format_caps}"
        )
        # The sink synchronizes to the clock, which rate-limits a non-live source.
        self._launch_pipeline(f'{settings.pipeline} ! videoconvert ! capsfilter caps="{caps}" ! {APPSINK}')

    def grab(self, timeout_ns: int) -> Capture | None:
        core = self._gst.core
        self._raise_bus_error()
        sample = self._sink.emit("try-pull-sample", timeout_ns)
        if sample is None:
            self._raise_bus_error()
            if self._sink.get_property("eos"):
                raise CameraStalled(self._format_error("end of stream"), code="gstreamer.end_of_stream")
            return None
        buffer, video_info = sample.get_buffer(), self._gst.video.VideoInfo.new_from_caps(sample.get_caps())
        if buffer.pts == core.CLOCK_TIME_NONE:
            timestamp_ns = core.SystemClock.obtain().get_time()
        else:
            running_time_ns = sample.get_segment().to_running_time(core.Format.TIME, buffer.pts)
            timestamp_ns = self._pipeline.get_base_time() + running_time_ns
        _, map_info = buffer.map(core.MapFlags.READ)
        try:
            # PyGObject returns either a copy or a view of the buffer. bytes() copies only a view.
            pixel_bytes = np.frombuffer(bytes(map_info.data), np.uint8)
        finally:
            buffer.unmap(map_info)
        size = (video_info.width, video_info.height)
        chroma_size = ((video_info.width + 1) // 2, (video_info.height + 1) // 2)
        period_ns = (
            round(1e9 * video_info.fps_d / video_info.fps_n) if video_info.fps_n else self.info.period_ns
        )
        if (size, period_ns) != (self.info.size, self.info.period_ns):
            self.info = replace(self.info, size=size, period_ns=period_ns)
        y, u, v = (
            get_plane_view(pixel_bytes, video_info.offset[index], video_info.stride[index], *plane_size)
            for index, plane_size in enumerate((size, chroma_size, chroma_size))
        )
        return Capture(self._postprocess_frame(Frame(y, u, v, timestamp_ns), video_info))

    def expose(self, time_ns: int | None, gain: float | None) -> None:
        """Do nothing: an arbitrary pipeline has no standard exposure control."""

    def hold_colour(self, held: bool) -> None:
        """Do nothing: an arbitrary pipeline has no standard white-balance control."""

    def close(self) -> None:
        pipeline, self._pipeline, self._sink = self._pipeline, None, None
        if pipeline is None:
            return
        # nvarguscamerasrc joins its threads without a timeout, and they block if its daemon hangs.
        thread = Thread(
            target=pipeline.set_state, args=[self._gst.core.State.NULL], name="pipeline stop", daemon=True
        )
        thread.start()
        thread.join(_STOP_TIMEOUT_S)
        if thread.is_alive():
            text = self._format_error(f"the pipeline did not stop within {_STOP_TIMEOUT_S:g} s")
            emit_diagnostic("gstreamer.stop_timeout", text, level="error", timeout_s=_STOP_TIMEOUT_S)

    def _postprocess_frame(self, frame: Frame, video_info: Any) -> Frame:
        video, colorimetry = self._gst.video, video_info.colorimetry
        is_bt709 = colorimetry.matrix == video.VideoColorMatrix.BT709
        colour = Colour("bt709" if is_bt709 else "bt601", full_range=int(colorimetry.range) == 1)
        return flip_frame(replace(frame, colour=colour), self._settings.hflip, self._settings.vflip)

    def _launch_pipeline(self, description: str) -> None:
        core = self._gst.core
        try:
            self._pipeline = core.parse_launch_full(description, None, core.ParseFlags.FATAL_ERRORS)
        except self._gst.error as error:
            cause = vars(error)["message"]
            if vars(error)["code"] == core.ParseError.NO_SUCH_ELEMENT:
                raise DeviceError(
                    f"{self.info.name}: {cause}. {self._installation_hint}", code="gstreamer.missing_element"
                ) from error
            raise DeviceError(self._format_error(cause), code="gstreamer.invalid_pipeline") from error
        self._sink = self._pipeline.get_by_name("steadyedge_sink")
        # Force the monotonic system clock, because some sources provide their own clock.
        self._pipeline.use_clock(core.SystemClock.obtain())
        if self._pipeline.set_state(core.State.PLAYING) == core.StateChangeReturn.FAILURE:
            self._raise_bus_error()
            raise DeviceError(
                self._format_error("the pipeline failed to start"), code="gstreamer.start_failed"
            )

    def _raise_bus_error(self) -> None:
        """Raise `CameraStalled` for a pending bus error. Discard other messages, which would accumulate."""
        if message := self._pipeline.get_bus().pop_filtered(self._gst.core.MessageType.ERROR):
            cause = message.parse_error()[0].message.rstrip(".")
            raise CameraStalled(self._format_error(cause), code="gstreamer.pipeline_error")

    def _format_error(self, cause: str) -> str:
        return f"{self.info.name}: {cause}. {self._troubleshooting_hint}"
