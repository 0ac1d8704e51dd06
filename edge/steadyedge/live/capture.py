"""Reads the camera on a dedicated thread, and reopens it after a stall."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from steadyedge.board.hardware import Board
from steadyedge.board.playback import EndOfFrames
from steadyedge.runtime.bounded_queue import BoundedQueue
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.cameras.driver import CameraStalled
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import SteadyEdgeError
from steadyedge_bridge.records import Frame

QUEUE_DURATION_S = 0.3
"""The queue drops its oldest frames beyond this duration, which bounds the latency."""
_MIN_READ_TIMEOUT_S, _READ_TIMEOUT_PERIODS = 1.0, 5
_REOPEN_INTERVAL_NS = 500_000_000
_CLOSE_TIMEOUT_S = 10.0


@dataclass(frozen=True, eq=False)
class ReceivedFrame:
    frame: Frame
    arrival_ns: int


@dataclass(frozen=True, kw_only=True)
class CaptureStats:
    camera_dropped_frame_count: int
    overrun_frame_count: int
    queued_frame_count: int
    reopen_count: int
    error_message: str | None


class FrameCapture:
    """A frame source with a capture thread. Before `start`, `get_frame` reads on the caller's thread."""

    def __init__(self, board: Board) -> None:
        self.error_message: str | None = None
        """The camera's current error message, or None while the camera delivers frames."""
        self.heartbeat_s = time.monotonic()
        """The start time of the last camera driver call. It stops advancing if the driver hangs."""
        self._camera, self._clock = board.camera, board.clock
        fps = board.camera.info.fps
        self._read_timeout_s = max(_MIN_READ_TIMEOUT_S, _READ_TIMEOUT_PERIODS / fps)
        self._queue = BoundedQueue[ReceivedFrame](max(round(QUEUE_DURATION_S * fps), 2), "drop_oldest")
        self._reopen_count = 0
        self._is_stop_requested = self._needs_reopen = False
        self._thread_future: Future[None] | None = None

    def start(self, on_first_frame: Callable[[Frame], None]) -> None:
        """Read one frame and, unless that fails, pass it to `on_first_frame`. Then start the thread."""
        if received := self._read_frame():
            on_first_frame(received.frame)
            self._queue.put(ReceivedFrame(received.frame, self._clock.now_ns()))
        self._thread_future = start_daemon_thread("capture", self._run_capture_loop)

    def get_frame(self, timeout_s: float) -> ReceivedFrame | None:
        """Return the oldest frame, or None after `timeout_s`. Raise `EndOfFrames` when a recording ends."""
        if self._thread_future is None:
            return self._read_frame()
        received = self._queue.get(timeout_s)
        if received is None and self._thread_future.done() and not self._queue:
            self._thread_future.result()
        return received

    def get_stats(self) -> CaptureStats:
        return CaptureStats(
            camera_dropped_frame_count=self._camera.frames_dropped,
            overrun_frame_count=self._queue.dropped_count,
            queued_frame_count=len(self._queue),
            reopen_count=self._reopen_count,
            error_message=self.error_message,
        )

    def request_stop(self) -> None:
        self._is_stop_requested = True

    def close(self) -> None:
        self.request_stop()
        if self._thread_future:
            wait([self._thread_future], _CLOSE_TIMEOUT_S)

    def _run_capture_loop(self) -> None:
        while not self._is_stop_requested:
            if received := self._read_frame():
                self._queue.put(received)
        raise EndOfFrames

    def _read_frame(self) -> ReceivedFrame | None:
        self.heartbeat_s = time.monotonic()
        if self._needs_reopen:
            self._reopen_camera()
            return None
        try:
            frame = self._camera.read(self._read_timeout_s)
        except CameraStalled as error:
            self._needs_reopen = True
            self._report_error("camera.stalled", error)
            return None
        if self.error_message:
            self.error_message = None
            emit_diagnostic("camera.recovered", f"{self._camera.info.name}: recovered.", level="ok")
        return ReceivedFrame(frame, self._clock.now_ns())

    def _reopen_camera(self) -> None:
        try:
            self._camera.reopen()
        except (SteadyEdgeError, OSError) as error:
            self._report_error("camera.reopen_failed", error)
            self._clock.sleep_ns(_REOPEN_INTERVAL_NS)
        else:
            self._needs_reopen = False
            self._reopen_count += 1

    def _report_error(self, code: str, error: Exception) -> None:
        """Emit a diagnostic only if `error` differs from `error_message`, since each retry raises again."""
        if str(error) != self.error_message:
            self.error_message = str(error)
            cause = error.code if isinstance(error, SteadyEdgeError) else None
            emit_diagnostic(code, f"{error} Reopening the camera.", level="error", cause=cause)
