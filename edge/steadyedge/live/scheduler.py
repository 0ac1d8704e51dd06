"""Drives the pipeline and the health monitor: on threads in real time, or stepwise on a virtual clock."""

import time
from abc import ABC, abstractmethod
from concurrent.futures import wait
from typing import TYPE_CHECKING

from steadyedge.board.hardware import Board
from steadyedge.live.burst_scheduler import BurstScheduler
from steadyedge.live.frame_queue import ConsumerFrameQueue
from steadyedge.live.monitor import HealthMonitor
from steadyedge.live.pipeline import Pipeline
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.service import SensorService

if TYPE_CHECKING:
    from steadyedge.stabilizer import SteadyFrame

_HANG_TIMEOUT_S = 30.0


class Scheduler(ABC):
    def __init__(
        self, board: Board, pipeline: Pipeline, frame_queue: ConsumerFrameQueue, monitor: HealthMonitor
    ) -> None:
        self.has_ended = False
        self._board, self._pipeline, self._frame_queue, self._monitor = board, pipeline, frame_queue, monitor
        self._is_stop_requested = False

    @property
    def is_responsive(self) -> bool:
        return time.monotonic() - self._pipeline.heartbeat_s < _HANG_TIMEOUT_S

    @abstractmethod
    def wait_for_end(self, timeout_s: float | None) -> bool:
        """Return whether the run ended within `timeout_s`. Raises the pipeline's exception, if any."""

    @abstractmethod
    def get_frame(self) -> "SteadyFrame | None":
        """Wait for and return the next stabilized frame, or None after the last frame."""

    def request_stop(self) -> None:
        """Request the end of the run. This method takes no lock, so a signal handler may call it."""
        self._is_stop_requested = True

    def close(self) -> None:
        self.request_stop()
        self.wait_for_end(_HANG_TIMEOUT_S)


class ThreadedScheduler(Scheduler):
    """A real-time scheduler, whose constructor starts the sensor, pipeline and monitor threads."""

    def __init__(
        self, board: Board, pipeline: Pipeline, frame_queue: ConsumerFrameQueue, monitor: HealthMonitor
    ) -> None:
        super().__init__(board, pipeline, frame_queue, monitor)
        if board.sensors:
            board.sensors.start()
        self._pipeline_future = start_daemon_thread("stabilizer", self._run_pipeline)
        monitor.start_thread()

    def wait_for_end(self, timeout_s: float | None) -> bool:
        if wait([self._pipeline_future], timeout_s).done:
            self._pipeline_future.result()
        return self.has_ended

    def get_frame(self) -> "SteadyFrame | None":
        return self._frame_queue.get_frame()

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._monitor.stop_thread()

    def _run_pipeline(self) -> None:
        try:
            while not self._is_stop_requested and self._pipeline.process_next_frame():
                pass
            self._pipeline.flush()
        finally:
            self.has_ended = True
            self._frame_queue.close()


class SteppedScheduler(Scheduler):
    """Runs the sensors, pipeline and monitor on the thread that calls `wait_for_end` or `get_frame`."""

    def __init__(
        self,
        board: Board,
        pipeline: Pipeline,
        frame_queue: ConsumerFrameQueue,
        monitor: HealthMonitor,
        burst_scheduler: BurstScheduler,
    ) -> None:
        super().__init__(board, pipeline, frame_queue, monitor)
        self._burst_scheduler = burst_scheduler

    def wait_for_end(self, timeout_s: float | None) -> bool:
        clock = self._board.clock
        deadline_ns = clock.now_ns() + (timeout_s or 0) * 1e9
        while not self.has_ended and (timeout_s is None or clock.now_ns() < deadline_ns):
            self._run_step()
        return self.has_ended

    def get_frame(self) -> "SteadyFrame | None":
        while (steady_frame := self._frame_queue.get_frame(timeout_s=0)) is None and not self.has_ended:
            self._run_step()
        return steady_frame

    def _run_step(self) -> None:
        self._poll_sensors()
        is_running = False
        try:
            is_running = not self._is_stop_requested and self._pipeline.process_next_frame()
        finally:
            self.has_ended = not is_running  # An exception also ends the run.
        if is_running:
            self._monitor.update_if_due()
        else:
            self._pipeline.flush()

    def _poll_sensors(self) -> None:
        """Advance the clock by 3/4 of a frame period. The camera's read advances it to the next frame."""
        board = self._board
        if not isinstance(board.sensors, SensorService):
            return
        if board.rig.simulation and self._burst_scheduler.is_busy:
            # The simulated board starts no thread: it polls the sensors cooperatively during a long exposure.
            board.sensors.start()
        board.sensors.run_until(board.clock.now_ns() + board.camera.info.period_ns * 3 // 4)
