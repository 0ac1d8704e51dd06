"""Calibrates in the background during a live run, from the stabilizer's own flow and sensor records."""

import pickle
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait

from steadyedge.board.hardware import Board
from steadyedge.calibration.persistence import CalibrationStore
from steadyedge.calibration.policy import OPTIONAL_PARAMETERS, PARAMETER_LABELS, needs_calibration
from steadyedge.calibration.result import CalibrationResult
from steadyedge.calibration.window import MAX_WINDOW_FRAME_COUNT, WINDOW_DURATION_NS, CalibrationWindow
from steadyedge.core.records import FrameRecord, Record
from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Rig
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge.runtime.worker_process import WorkerProcess
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import SteadyEdgeError
from steadyedge_bridge.records import GyroSamples, OisSamples
from steadyedge_bridge.sample_window import concatenate_samples

_FIRST_ATTEMPT_S, _MAX_ATTEMPT_INTERVAL_S = 2.0, 5.0
_REFINEMENT_DURATION_S = 15.0
"""Attempts continue for this duration after the first result, which is applied immediately."""
_SOLVER_NICENESS = 5
_CLOSE_TIMEOUT_S = 5


def create_initial_rig(board: Board) -> Rig | None:
    """Return the initial rig for self-calibration, or None if `board` has no gyro or needs no calibration."""
    if board.sensors is None:
        return None
    rig, info = board.rig, board.camera.info
    if rig.calibration.drift is None:
        rig = rig.with_calibration(drift=0.0)
    # Drivers report rad/s. With the scale fixed, a nominal focal length can be corrected.
    if rig.calibration.gyro_scale is None and board.hardware:
        rig = rig.with_calibration(gyro_scale=1.0)
    if info.focal_px is not None and rig.lens == Lens.create_pinhole(info.size, info.focal_px):
        rig = rig.with_lens(None)
    has_ois, has_readout_time = "hall" in board.sensors.health(), info.readout_ns is not None
    return rig if needs_calibration(rig, has_ois=has_ois, has_readout_time=has_readout_time) else None


class SelfCalibration:
    """With `in_background`, the solver runs in a low-priority process, so it cannot delay the video."""

    def __init__(self, board: Board, initial_rig: Rig, *, in_background: bool) -> None:
        self.is_running = True
        self._initial_rig, self._nominal_lens = initial_rig, board.rig.lens
        self._frame_size, self._is_gyro_right_handed = board.camera.info.size, board.is_gyro_right_handed
        self._store = CalibrationStore(board.rig_path) if board.rig_path else None
        self._worker = WorkerProcess(load_solver, _SOLVER_NICENESS) if in_background else None
        self._pickled_batches: deque[tuple[int, bytes]] = deque()
        """For each frame, its timestamp and the pickled records since the previous frame."""
        self._retention_ns = min(WINDOW_DURATION_NS, MAX_WINDOW_FRAME_COUNT * board.camera.info.period_ns)
        self._pending_records: list[Record] = []
        self._first_frame_ns: int | None = None
        self._elapsed_s, self._next_attempt_s = 0.0, _FIRST_ATTEMPT_S
        self._first_success_s: float | None = None
        self._required_estimate_count = 0
        """The minimum number of non-optional estimates in a new result: the count of the current result."""
        self._has_reported_mismatch = False
        self._attempt: Future[None] | None = None
        self._calibrated_rigs: deque[Rig] = deque()

    def add_record(self, record: Record) -> None:
        if not self.is_running or isinstance(record, Rig):
            return
        if isinstance(record, FrameRecord) and record.is_synthesized:
            return  # The next captured frame's flow covers this interval, as for a dropped frame.
        self._pending_records.append(record)
        if isinstance(record, FrameRecord):
            time_ns = record.timing.time_ns
            if self._first_frame_ns is None:
                self._first_frame_ns = time_ns
            self._elapsed_s = (time_ns - self._first_frame_ns) / 1e9
            # Pickling a whole window at once would hold the GIL long enough to overflow the gyro's FIFO.
            self._pickled_batches.append((time_ns, pickle.dumps(self._pending_records)))
            self._pending_records = []
            while time_ns - self._pickled_batches[0][0] > self._retention_ns:
                self._pickled_batches.popleft()

    def poll(self) -> Rig | None:
        """Start a calibration attempt if one is due. Return the next calibrated rig, if there is one."""
        if self._attempt and self._attempt.done():
            self._attempt.result()
            self._attempt = None
        if not self.is_running:
            self._pickled_batches.clear()
        elif self._attempt is None and self._elapsed_s >= self._next_attempt_s:
            batches, elapsed_s = [batch for _, batch in self._pickled_batches], self._elapsed_s
            self._next_attempt_s = elapsed_s + min(elapsed_s, _MAX_ATTEMPT_INTERVAL_S)
            if self._worker:
                self._attempt = start_daemon_thread(
                    "calibration", lambda: self._run_attempt(batches, elapsed_s)
                )
            else:
                self._run_attempt(batches, elapsed_s)
        return self._calibrated_rigs.popleft() if self._calibrated_rigs else None

    def close(self) -> None:
        self._stop_solver()
        if self._attempt:
            wait([self._attempt], _CLOSE_TIMEOUT_S)

    def _stop_solver(self) -> None:
        self.is_running = False
        if self._worker:
            self._worker.close()

    def _run_attempt(self, batches: list[bytes], elapsed_s: float) -> None:
        solve_batches = self._worker.call if self._worker else solve_pickled_batches
        try:
            result: CalibrationResult = solve_batches(
                self._initial_rig, self._frame_size, self._nominal_lens, batches, self._is_gyro_right_handed
            )
        except SteadyEdgeError as error:
            if self.is_running:
                text = f"Self-calibration has stopped: {str(error).rstrip('.')}. Check the free memory."
                emit_diagnostic("calibration.solver_failed", text, cause=error.code)
            self._stop_solver()
            return
        estimate_count = len(result.estimates.keys() - OPTIONAL_PARAMETERS)
        if result.estimates and estimate_count >= self._required_estimate_count:
            self._required_estimate_count = estimate_count
            self._apply_result(result)
            self._first_success_s = self._first_success_s or elapsed_s
        elif (
            result.is_gyro_mismatched
            and not (self._required_estimate_count or self._has_reported_mismatch)
            and elapsed_s > WINDOW_DURATION_NS / 1e9
        ):
            self._has_reported_mismatch = True
            text = "The gyro does not match the optical flow. Check that it is mounted rigidly on the camera."
            emit_diagnostic("calibration.gyro_mismatch", text)
        if self._first_success_s is not None and elapsed_s - self._first_success_s >= _REFINEMENT_DURATION_S:
            self._stop_solver()

    def _apply_result(self, result: CalibrationResult) -> None:
        is_first_result = self._first_success_s is None
        self._calibrated_rigs.append(result.rig.with_lens(result.rig.lens or self._nominal_lens))
        if is_first_result:
            parameter_names = list(result.estimates)
            text = f"Calibrated: {', '.join(PARAMETER_LABELS[name] for name in parameter_names)}."
            emit_diagnostic("calibration.completed", text, level="ok", parameters=parameter_names)
        if self._store is None:
            return
        path = str(self._store.path)
        try:
            self._store.save_result(result)
        except SteadyEdgeError as error:
            self._store = None
            text = f"The calibration was not saved, and applies to this run only. {error}"
            emit_diagnostic("calibration.save_failed", text, path=path, cause=error.code)
        else:
            if is_first_result:
                emit_diagnostic(
                    "calibration.saved", f"Saved the calibration to {path}.", level="ok", path=path
                )


def load_solver() -> Callable[[Rig, tuple[int, int], Lens | None, list[bytes], bool], CalibrationResult]:
    """Import the solver in the worker process while the first frames are being collected."""
    import steadyedge.calibration.solver  # noqa: F401

    return solve_pickled_batches


def solve_pickled_batches(
    rig: Rig,
    frame_size: tuple[int, int],
    nominal_lens: Lens | None,
    batches: list[bytes],
    is_gyro_right_handed: bool,
) -> CalibrationResult:
    records = [record for batch in batches for record in pickle.loads(batch)]
    window = CalibrationWindow()
    for record in records:
        if isinstance(record, FrameRecord):
            window.add_flow(record.timing, record.flow)
    gyro = concatenate_samples([record for record in records if isinstance(record, GyroSamples)])
    ois = concatenate_samples([record for record in records if isinstance(record, OisSamples)])
    if gyro is None or len(window.timings) < 2:
        return CalibrationResult(rig)
    return window.estimate_parameters(
        rig, frame_size, gyro, ois, nominal_lens=nominal_lens, is_gyro_right_handed=is_gyro_right_handed
    )
