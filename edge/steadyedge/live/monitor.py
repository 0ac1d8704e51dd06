"""Once per second, samples the system metrics, reports new problems and logs a health message."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from steadyedge.board.hardware import Board
from steadyedge.live.log_controller import LogController
from steadyedge.live.status import LiveStatus, encode_stats
from steadyedge.live.system_metrics import SystemMetricsSampler
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.diagnostics import emit_diagnostic

_UPDATE_INTERVAL_NS = 1_000_000_000
_STOP_TIMEOUT_S = 2.0


class HealthMonitor:
    def __init__(
        self,
        board: Board,
        get_status: Callable[[], LiveStatus],
        metrics_sampler: SystemMetricsSampler,
        log_controller: LogController,
    ) -> None:
        self._clock, self._rig_path = board.clock, board.rig_path
        self._get_status, self._metrics_sampler = get_status, metrics_sampler
        self._log_controller = log_controller
        self._due_ns = 0
        self._reported_throttle_reasons: set[str] = set()
        self._has_reported_gyro_rejection = False
        self._stop_event = threading.Event()
        self._thread_future: Future[None] | None = None

    def start_thread(self) -> None:
        """Run `update_if_due` on a dedicated thread, because a free-space query can block on a slow disk."""
        self._thread_future = start_daemon_thread("monitor", self._run_update_loop)

    def stop_thread(self) -> None:
        self._stop_event.set()
        if self._thread_future and wait([self._thread_future], _STOP_TIMEOUT_S).done:
            self._thread_future.result()

    def update_if_due(self) -> None:
        if self._clock.now_ns() >= self._due_ns:
            self._due_ns = self._clock.now_ns() + _UPDATE_INTERVAL_NS
            self._metrics_sampler.sample_metrics()
            self._report_health()

    def close_log(self) -> None:
        """Log the final health message, close the log, and report any writer failure."""
        self._report_health()
        self._log_controller.stop_log()
        self._log_controller.poll_failure()

    def _run_update_loop(self) -> None:
        while not self._stop_event.is_set():
            self.update_if_due()
            self._stop_event.wait((self._due_ns - self._clock.now_ns()) / 1e9)

    def _report_health(self) -> None:
        self._log_controller.poll_failure()
        status = self._get_status()
        for reason in status.system.throttle_reasons:
            if reason not in self._reported_throttle_reasons:
                self._reported_throttle_reasons.add(reason)
                emit_diagnostic("board.throttled", f"CPU throttling: the board is {reason}.", reason=reason)
        if status.pipeline.is_gyro_rejected and not self._has_reported_gyro_rejection:
            self._has_reported_gyro_rejection = True
            hint = (
                f" If it was remounted, delete [calibration] in {self._rig_path}." if self._rig_path else ""
            )
            emit_diagnostic(
                "gyro.inconsistent",
                f"The gyro disagrees with optical flow, and is ignored until they agree again.{hint}",
            )
        if writer := self._log_controller.writer:
            writer.add_health(encode_stats(status))
