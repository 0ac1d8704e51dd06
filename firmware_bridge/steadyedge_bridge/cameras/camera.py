"""The driver-independent camera interface, and its implementation on top of a `Driver`."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from threading import Lock
from typing import Protocol

from steadyedge_bridge.cameras.burst import Burst
from steadyedge_bridge.cameras.driver import (
    CameraInfo,
    CameraStalled,
    Capture,
    Driver,
    Exposure,
    FocusScanner,
    StillMode,
)
from steadyedge_bridge.cameras.exposure import ExposureControl, ShakeRateEstimator, create_exposure_control
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.cameras.timing import ArrivalTimestamper, ClockOffsetEstimator, SensorTimestamper
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.diagnostics import Diagnostic, publish_diagnostic
from steadyedge_bridge.errors import DeviceError, SteadyEdgeError
from steadyedge_bridge.records import Frame, GyroSamples

_START_TIMEOUT_NS = 8_000_000_000
_MIN_WARM_UP_FRAMES, _MAX_WARM_UP_FRAMES = 15, 45
_MAX_BACKLOG_FRAMES = 10
_FPS_RELATIVE_TOLERANCE = 0.01
_MAX_UNREPORTED_CROP_FACTOR = 1.1


class Camera(Protocol):
    """One thread reads the camera. Other threads may use `feed_gyro`, `start_burst` and the attributes."""

    info: CameraInfo
    frames_dropped: int
    """The number of dropped frames since the first `read`, except during `reopen` and `capture_stills`."""
    exposure: Exposure | None
    """The exposure of the latest video frame outside a burst."""
    shake_rad_s: float
    """The angular rate that limits exposure time: from `feed_gyro`, or assigned from optical flow."""
    diagnostics: list[Diagnostic]
    """The conditions detected when the camera was last opened, such as an unsupported `size`."""

    @property
    def notices(self) -> list[str]:
        """The messages of `diagnostics`."""

    @property
    def is_bursting(self) -> bool:
        """Whether a burst is in progress."""

    def read(self, timeout_s: float = 1.0) -> Frame:
        """Return the next frame, which owns its pixel buffers, or raise `CameraStalled`."""

    def feed_gyro(self, samples: GyroSamples) -> None:
        """Update `shake_rad_s` from `samples`, which may be in any coordinate frame."""

    def start_burst(self, exposures: Sequence[Exposure]) -> Burst:
        """Start a burst of `exposures` within the video stream. Each `read` advances the burst."""

    def capture_stills(self, exposures: Sequence[Exposure]) -> list[Frame]:
        """Interrupt the video to capture full-resolution frames, without denoising or sharpening."""

    def scan_focus(self) -> float | None:
        """Focus once on a distant scene, lock the lens there, and return its position in dioptres.

        Return None immediately unless `info.can_scan_focus`. A failed scan emits a diagnostic and
        returns None.
        """

    def reopen(self) -> None:
        """Close and open the device. The call may be retried after a failure."""

    def close(self) -> None:
        """Release the device."""


class _FrameStream:
    """The frames of one streaming session, with corrected timestamps and exposure metadata."""

    def __init__(
        self, driver: Driver, clock: Clock, offset_estimator: ClockOffsetEstimator, control: ExposureControl
    ) -> None:
        self.control = control
        self._driver, self._clock, self._offset_estimator = driver, clock, offset_estimator
        self._timestamper: SensorTimestamper | ArrivalTimestamper | None = None
        self._pending_captures: deque[tuple[Capture, tuple[int, int]]] = deque()

    def poll_frame(self, timeout_ns: int) -> tuple[Frame, int] | None:
        """Return a frame and the number of frames dropped before it, or None on timeout."""
        if not self._pending_captures:
            self._fetch_captures(timeout_ns)
        if not self._pending_captures:
            return None
        capture, (timestamp_ns, dropped_count) = self._pending_captures.popleft()
        frame = self.control.annotate_frame(capture.frame.as_owned())
        exposure_start_ns = timestamp_ns + self._offset_estimator.offset_ns - frame.exposure_ns
        return replace(frame, time_ns=exposure_start_ns), dropped_count

    def read_frame(self, timeout_ns: int) -> tuple[Frame, int]:
        """Like `poll_frame`, but raise `CameraStalled` on timeout."""
        if frame_and_drop_count := self.poll_frame(timeout_ns):
            return frame_and_drop_count
        raise CameraStalled(
            f"{self._driver.info.name}: no frame received within {timeout_ns / 1e9:.2g} s. "
            "Check the camera's cable and power.",
            code="camera.timeout",
        )

    def _fetch_captures(self, timeout_ns: int) -> None:
        capture = self._grab_capture(timeout_ns)
        if capture is None:
            return
        info = self._driver.info
        timestamper_type = SensorTimestamper if info.has_metadata else ArrivalTimestamper
        self._timestamper = self._timestamper or timestamper_type(info.period_ns)
        captures = [capture]
        if self._timestamper.is_late(capture):
            while len(captures) < _MAX_BACKLOG_FRAMES and (
                capture := self._grab_capture(info.period_ns // 2)
            ):
                captures.append(capture)
        self._pending_captures.extend(
            zip(captures, self._timestamper.assign_timestamps(captures), strict=True)
        )

    def _grab_capture(self, timeout_ns: int) -> Capture | None:
        capture = self._driver.grab(timeout_ns)
        if capture is not None:
            self._offset_estimator.add_observation(
                capture.frame.time_ns, self._clock.now_ns(), self._driver.info.period_ns
            )
        return capture


class DrivenCamera:
    """Implements `Camera` on a `Driver`. Construction estimates the clock offset and converges exposure."""

    def __init__(self, driver: Driver, settings: CameraSettings, clock: Clock) -> None:
        self.frames_dropped = 0
        self.shake_rad_s = 0.0
        self.exposure: Exposure | None = None
        self.diagnostics: list[Diagnostic] = []
        self._driver, self._settings, self._clock = driver, settings, clock
        self._shake_estimator = ShakeRateEstimator()
        self._stream: _FrameStream | None = None
        self._burst: Burst | None = None
        self._burst_lock = Lock()
        self._last_frame_ns: int | None = None
        self._is_first_read = True
        self._open_video()

    @property
    def notices(self) -> list[str]:
        return [diagnostic.text for diagnostic in self.diagnostics]

    @property
    def is_bursting(self) -> bool:
        return self._burst is not None and not self._burst.done.is_set()

    def read(self, timeout_s: float = 1.0) -> Frame:
        stream = self._require_stream()
        if self._is_first_read:
            # Discard the frames that were queued before the first read. They do not count as dropped.
            for _ in range(_MAX_BACKLOG_FRAMES):
                if stream.poll_frame(0) is None:
                    break
        frame, dropped_count = stream.read_frame(round(timeout_s * 1e9))
        self.frames_dropped = max(self.frames_dropped + (0 if self._is_first_read else dropped_count), 0)
        self._is_first_read = False
        if self._last_frame_ns is not None and frame.time_ns <= self._last_frame_ns:
            frame = replace(frame, time_ns=self._last_frame_ns + 1000)
        self._last_frame_ns = frame.time_ns
        burst = self._burst
        if burst is None or burst.done.is_set():
            self.exposure = stream.control.current_exposure
            stream.control.update_exposure(self.shake_rad_s)
        else:
            burst.process_frame(frame, stream.control)
        return frame

    def feed_gyro(self, samples: GyroSamples) -> None:
        self.shake_rad_s = self._shake_estimator.update(samples)

    def start_burst(self, exposures: Sequence[Exposure]) -> Burst:
        with self._burst_lock:
            if self.is_bursting:
                raise DeviceError(
                    f"{self.info.name}: a burst is already in progress. Wait for it to finish.",
                    code="burst.in_progress",
                )
            self._burst = Burst(exposures, self.info)
            return self._burst

    def capture_stills(self, exposures: Sequence[Exposure]) -> list[Frame]:
        Burst(exposures, self.info)  # Validates `exposures` before the video is interrupted.
        self._require_stream()
        max_exposure_ns = max(exposure.time_ns for exposure in exposures)
        self.close()
        with ExitStack() as cleanup:
            cleanup.callback(self._resume_video)
            self._driver.open(StillMode(exposures[0], max_exposure_ns))
            burst = Burst(exposures, self._driver.info)
            cleanup.callback(burst.abort)
            stream = self._create_stream(burst.exposures[0])
            while not (burst.frames or burst.done.is_set()):
                frame, _ = stream.read_frame(_START_TIMEOUT_NS + 2 * max_exposure_ns)
                burst.process_frame(frame, stream.control)
            return burst.result()

    def scan_focus(self) -> float | None:
        if not (self.info.can_scan_focus and isinstance(self._driver, FocusScanner)):
            return None
        focus_dioptres = self._driver.scan_focus(lambda: self.read(_START_TIMEOUT_NS / 1e9))
        self._is_first_read = True  # Frames missed before the next `read` do not count as dropped.
        return focus_dioptres

    def reopen(self) -> None:
        self.close()
        self._open_video()

    def close(self) -> None:
        self._stream = None
        try:
            if self._burst is not None:
                self._burst.abort()
        finally:
            self._driver.close()

    def _resume_video(self) -> None:
        with suppress(SteadyEdgeError):  # Return the stills regardless. The next read raises CameraStalled.
            self.reopen()

    def _require_stream(self) -> _FrameStream:
        if self._stream is None:
            raise CameraStalled(f"{self.info.name}: the camera is closed. Reopen it.", code="camera.closed")
        return self._stream

    def _create_stream(self, initial_exposure: Exposure | None) -> _FrameStream:
        control = create_exposure_control(self._driver, self._settings, initial_exposure)
        return _FrameStream(self._driver, self._clock, self._offset_estimator, control)

    def _open_video(self) -> None:
        self._offset_estimator = ClockOffsetEstimator()
        with ExitStack() as failure_cleanup:
            failure_cleanup.callback(self._driver.close)
            self._driver.open()
            stream = self._create_stream(self.exposure)
            for frame_index in range(_MAX_WARM_UP_FRAMES):
                stream.read_frame(_START_TIMEOUT_NS)
                stream.control.update_exposure(self.shake_rad_s)
                if frame_index >= _MIN_WARM_UP_FRAMES and stream.control.has_converged:
                    break
            if self._settings.white_balance == "locked":
                self._driver.hold_colour(True)
            failure_cleanup.pop_all()
        self.info = self._driver.info
        self._stream, self._is_first_read = stream, True
        self._update_diagnostics()

    def _update_diagnostics(self) -> None:
        """Recompute `diagnostics` and publish only new codes, since each still capture reopens the camera."""
        previous_codes = {diagnostic.code for diagnostic in self.diagnostics}
        self.diagnostics = list(_diagnose_camera(self.info, self._settings, self._offset_estimator.offset_ns))
        for diagnostic in self.diagnostics:
            if diagnostic.code not in previous_codes:
                publish_diagnostic(diagnostic)


def _diagnose_camera(info: CameraInfo, settings: CameraSettings, offset_ns: int) -> Iterator[Diagnostic]:
    if info.size != settings.size or abs(info.fps / settings.fps - 1) > _FPS_RELATIVE_TOLERANCE:
        yield Diagnostic(
            "camera.mode_substituted",
            "warning",
            f"{info.name}: using {info.size[0]}×{info.size[1]} at {info.fps:.3g} fps, the nearest supported "
            f"mode to the requested {settings.size[0]}×{settings.size[1]} at {settings.fps:.3g} fps.",
            {"size": list(info.size), "fps": info.fps},
        )
    if settings.sensor_mode is None and info.mode_crop_factor > _MAX_UNREPORTED_CROP_FACTOR:
        yield Diagnostic(
            "camera.mode_cropped",
            "warning",
            f"{info.name}: the sensor mode for {info.size[0]}×{info.size[1]} at {info.fps:.3g} fps crops the "
            f"field of view by a factor of {info.mode_crop_factor:.2f}. For a wider view, set `sensor_mode`, "
            "with a lower `size` or `fps` if it needs them, and run `steadyedge calibrate --afresh`.",
            {"crop_factor": info.mode_crop_factor},
        )
    if offset_ns:
        yield Diagnostic(
            "camera.clock_offset",
            "warning",
            f"{info.name}: frame timestamps are offset by {-offset_ns / 1e9:+.1f} s from the monotonic "
            "clock. The offset is corrected.",
            {"offset_s": -offset_ns / 1e9},
        )
    if info.exposure_range_ns is None:
        yield Diagnostic(
            "camera.no_exposure_control",
            "warning",
            f"{info.name}: no manual exposure control, so the motion-blur limit and bursts are disabled.",
        )
