"""Captures bursts within the running video, and finds the frame periods that they displace."""

from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass

from steadyedge.board.hardware import Board
from steadyedge.bursts.burst_data import BurstAssembler, BurstData
from steadyedge.bursts.exposures import choose_exposures, fill_missing_gain, get_frame_exposure
from steadyedge.live.capture import ReceivedFrame
from steadyedge.live.log_controller import LogController
from steadyedge.rig.schema import Rig
from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.burst import Burst
from steadyedge_bridge.cameras.exposure import differs_by_factor
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import ConfigError, DeviceError, SteadyEdgeError
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples

_MAX_PENDING_REQUESTS = 4
_FLICKER_BRIGHTNESS_RATIO = 1.05
_MAX_SYNTHESIZED_PERIODS = 12
"""The maximum number of frames synthesized per received frame.

A longer interval indicates a camera fault, and remains a video gap.
"""


@dataclass(frozen=True)
class BurstStats:
    captured_burst_count: int
    failed_burst_count: int
    is_busy: bool


@dataclass
class _ActiveBurst:
    request: "Future[BurstData]"
    burst: Burst
    completion_ns: int | None = None


class BurstScheduler:
    """Any thread may call `request_burst` and `get_stats`. Only the pipeline calls the other methods."""

    def __init__(self, board: Board, log_controller: LogController) -> None:
        self._camera, self._clock, self._log_controller = board.camera, board.clock, log_controller
        self._period_ns = board.camera.info.period_ns
        self._assembler = BurstAssembler()
        self._requests: deque[Future[BurstData]] = deque()
        self._active_burst: _ActiveBurst | None = None
        self._last_video_frame: Frame | None = None
        self._synthesized_period_count = 0
        self._captured_burst_count = self._failed_burst_count = 0
        self._is_in_gap = self._has_ended = False

    @property
    def is_busy(self) -> bool:
        return bool(self._requests or self._active_burst)

    def request_burst(self) -> "Future[BurstData]":
        if len(self._requests) >= _MAX_PENDING_REQUESTS:
            raise DeviceError(
                f"{_MAX_PENDING_REQUESTS} stills are already queued for the camera. Try again shortly.",
                code="burst.request_queue_full",
            )
        request: Future[BurstData] = Future()
        self._requests.append(request)
        if self._has_ended and not request.done():
            raise ConfigError("Cannot capture a still, because the run has ended.", code="run.ended")
        return request

    def get_stats(self) -> BurstStats:
        return BurstStats(self._captured_burst_count, self._failed_burst_count, self.is_busy)

    def add_samples(self, samples: GyroSamples | OisSamples) -> None:
        self._assembler.add_samples(samples)

    def classify_frame(self, frame: Frame) -> tuple[list[int], bool]:
        """Return the timestamps of the frames to synthesize now, and whether `frame` is a video frame."""
        active_burst, last_frame = self._active_burst, self._last_video_frame
        is_video_frame = not (active_burst and (active_burst.burst.owns(frame) or self._has_flicker(frame)))
        times_ns = []
        if last_frame and (self._is_in_gap or not is_video_frame):
            # Compare the ends of the exposures, since readout is periodic at any exposure time.
            elapsed_ns = frame.time_ns + frame.exposure_ns - last_frame.time_ns - last_frame.exposure_ns
            missing_period_count = round(elapsed_ns / self._period_ns) - is_video_frame
            if 0 < missing_period_count - self._synthesized_period_count <= _MAX_SYNTHESIZED_PERIODS:
                period_indices = range(self._synthesized_period_count, missing_period_count)
                times_ns = [last_frame.time_ns + (index + 1) * self._period_ns for index in period_indices]
                self._synthesized_period_count = missing_period_count
        self._is_in_gap = not is_video_frame
        if is_video_frame:
            self._last_video_frame, self._synthesized_period_count = frame, 0
        return times_ns, is_video_frame

    def advance_burst(
        self,
        received: ReceivedFrame | None,
        rig: Rig,
        pan_rate_rad_s: float,
        camera_error_message: str | None,
    ) -> None:
        """Complete the active burst or start the next. Call this after each frame or read timeout."""
        if (active_burst := self._active_burst) and active_burst.burst.done.is_set():
            if active_burst.completion_ns is None:
                active_burst.completion_ns = self._clock.now_ns()
            # Frames that arrived before completion may still belong to the burst.
            if received is None or received.arrival_ns >= active_burst.completion_ns:
                self._complete_burst(active_burst, rig)
        if self._active_burst or not self._requests:
            return
        if camera_error_message:
            error = DeviceError(camera_error_message, code="burst.camera_unavailable")
            self._fail_request(self._requests.popleft(), error)
        elif received and received.frame is self._last_video_frame:
            shake_rad_s = self._camera.shake_rad_s + pan_rate_rad_s
            self._start_burst(self._requests.popleft(), received.frame, shake_rad_s, rig)

    def finish_requests(self, rig: Rig) -> None:
        """Resolve every pending request at the end of the run. Closing the camera aborts an active burst."""
        self._has_ended = True
        if active_burst := self._active_burst:
            self._active_burst = None
            if active_burst.burst.frames:
                self._fulfil_request(active_burst.request, active_burst.burst.frames, rig)
            else:
                self._requests.append(active_burst.request)
        while self._requests:
            error = DeviceError("The run ended before the capture.", code="burst.cancelled")
            self._fail_request(self._requests.popleft(), error)

    def _has_flicker(self, frame: Frame) -> bool:
        """Detect a brightness step in `frame`.

        Without frame metadata, a burst detects only large exposure changes, and the exposure time and the
        gain may take effect one frame apart.
        """
        if self._camera.info.has_metadata or self._last_video_frame is None:
            return False
        return differs_by_factor(
            measure_brightness(frame), measure_brightness(self._last_video_frame), _FLICKER_BRIGHTNESS_RATIO
        )

    def _start_burst(self, request: "Future[BurstData]", frame: Frame, shake_rad_s: float, rig: Rig) -> None:
        camera_info, metered_frame = self._camera.info, fill_missing_gain(frame, self._camera)
        exposures = choose_exposures(camera_info, metered_frame, shake_rad_s)
        if exposures == [get_frame_exposure(metered_frame)] or camera_info.exposure_range_ns is None:
            self._fulfil_request(request, [frame], rig)  # A burst would not improve on the video frame.
            return
        try:
            burst = self._camera.start_burst(exposures)
        except SteadyEdgeError as error:
            self._fail_request(request, error)
        else:
            self._active_burst = _ActiveBurst(request, burst)

    def _complete_burst(self, active_burst: _ActiveBurst, rig: Rig) -> None:
        self._active_burst = None
        try:
            frames = active_burst.burst.result()
        except SteadyEdgeError as error:
            self._fail_request(active_burst.request, error)
        else:
            self._fulfil_request(active_burst.request, frames, rig)

    def _fulfil_request(self, request: "Future[BurstData]", frames: list[Frame], rig: Rig) -> None:
        burst = self._assembler.assemble_burst(frames, rig)
        if writer := self._log_controller.writer:
            for still in burst.to_stills():
                writer.add_still(still.frame, still.metadata)
        self._captured_burst_count += 1
        request.set_result(burst)

    def _fail_request(self, request: "Future[BurstData]", cause: SteadyEdgeError) -> None:
        self._failed_burst_count += 1
        message = f"No still was captured. {cause}"
        emit_diagnostic("burst.failed", message, level="error", cause=cause.code)
        request.set_exception(type(cause)(message, code=cause.code))
