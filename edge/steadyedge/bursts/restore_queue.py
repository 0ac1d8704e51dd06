"""Saves the bursts of a live run, and restores them sequentially in a low-priority process."""

import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from steadyedge.bursts.burst_data import BurstData
from steadyedge.runtime.disk import Disk, check_free_space
from steadyedge.runtime.files import iter_numbered_paths, reserve_numbered_path, write_durably
from steadyedge.runtime.worker_process import WorkerProcess, WorkerProcessError
from steadyedge_bridge.diagnostics import Diagnostic, emit_diagnostic, publish_diagnostic
from steadyedge_bridge.errors import OutputError, SteadyEdgeError

_STILL_NAME_PATTERN = re.compile(r"still-(\d{4,9})\.\w+", re.IGNORECASE)
_NICENESS = 19
_MAX_PENDING_SAVES = 4
_MAX_PENDING_RESTORES = 8
"""Bursts beyond this limit are saved but not restored, which bounds the shutdown time."""
_RESTORE_TIMEOUT_S = 1800.0
"""This timeout allows for the first restoration, which compiles its kernels at low CPU priority."""


@dataclass(frozen=True)
class RestoreStats:
    pending_still_count: int
    written_still_count: int


class BurstRestoreQueue:
    """Saves and restores bursts asynchronously.

    Each counter is incremented by only one thread, so no counter needs a lock.
    """

    def __init__(self, output_directory: Path, disk: Disk) -> None:
        self._output_directory, self._disk = output_directory, disk
        self._save_executor = ThreadPoolExecutor(1, "burst saver")
        self._restore_executor = ThreadPoolExecutor(1, "burst restorer")
        self._worker: WorkerProcess | None = None
        self._submitted_save_count = self._finished_save_count = 0
        self._submitted_restore_count = self._finished_restore_count = 0
        self._written_still_count = 0

    def submit_burst(self, burst: BurstData, still_future: "Future[Path]") -> None:
        """Enqueue `burst` without blocking. `still_future` receives the path of the still, or the error."""
        if self._pending_save_count >= _MAX_PENDING_SAVES:
            message = (
                f"{self._output_directory}: burst dropped, because {_MAX_PENDING_SAVES} writes are pending. "
                "Use faster storage or a lower burst rate."
            )
            _fail_still(still_future, OutputError(message, code="burst.save_queue_full"))
            return
        self._submitted_save_count += 1
        _submit_task(self._save_executor, partial(self._save_burst, burst, still_future), still_future)

    def get_stats(self) -> RestoreStats:
        return RestoreStats(self._pending_save_count + self._pending_restore_count, self._written_still_count)

    def close(self) -> None:
        """Wait for the pending stills. If the wait is interrupted, their bursts remain on disk."""
        try:
            self._save_executor.shutdown()
            self._restore_executor.submit(bool).result()
        finally:
            self._restore_executor.shutdown(wait=False, cancel_futures=True)
            if self._worker:
                self._worker.close()

    @property
    def _pending_save_count(self) -> int:
        return self._submitted_save_count - self._finished_save_count

    @property
    def _pending_restore_count(self) -> int:
        return self._submitted_restore_count - self._finished_restore_count

    def _save_burst(self, burst: BurstData, still_future: "Future[Path]") -> None:
        message_prefix = f"{self._output_directory}: burst not saved"
        try:
            self._output_directory.mkdir(parents=True, exist_ok=True)
            check_free_space(self._output_directory / "still", self._disk)
            burst_path = _write_numbered_burst(burst.encode_log(), self._output_directory)
        except OSError as error:
            message = f"{message_prefix}: {error.strerror}. Choose another directory for stills."
            _fail_still(still_future, OutputError(message, code="burst.save_failed"))
        except SteadyEdgeError as error:
            _fail_still(still_future, type(error)(f"{message_prefix}: {error}", code=error.code))
        else:
            self._submit_restore(burst_path, burst.format_exposures(), still_future)
        finally:
            self._finished_save_count += 1

    def _submit_restore(self, burst_path: Path, exposures_text: str, still_future: "Future[Path]") -> None:
        if self._pending_restore_count >= _MAX_PENDING_RESTORES:
            message = (
                f"Burst saved but not restored, because {_MAX_PENDING_RESTORES} restorations are pending. "
                + _format_replay_hint(burst_path)
            )
            _fail_still(still_future, OutputError(message, code="burst.restore_queue_full"))
            return
        self._submitted_restore_count += 1
        task = partial(self._restore_burst, burst_path, exposures_text, still_future)
        _submit_task(self._restore_executor, task, still_future)

    def _restore_burst(self, burst_path: Path, exposures_text: str, still_future: "Future[Path]") -> None:
        still_path = burst_path.with_suffix(".jpg")
        try:
            self._worker = self._worker or WorkerProcess(_load_restore_function, _NICENESS)
            diagnostics = self._worker.call(burst_path, still_path, timeout_s=_RESTORE_TIMEOUT_S)
        except (SteadyEdgeError, OSError) as error:
            if isinstance(error, WorkerProcessError):
                self._worker = None
            message = (
                f"{still_path}: not restored: {str(error).rstrip('.')}. {_format_replay_hint(burst_path)}"
            )
            if isinstance(error, SteadyEdgeError):
                _fail_still(still_future, type(error)(message, code=error.code))
            else:
                _fail_still(still_future, OutputError(message, code="burst.restore_failed"))
        else:
            for diagnostic in diagnostics:
                publish_diagnostic(diagnostic)
            emit_diagnostic(
                "still.written",
                f"Wrote {still_path} from {exposures_text}.",
                level="ok",
                path=str(still_path),
            )
            self._written_still_count += 1
            still_future.set_result(still_path)
        finally:
            self._finished_restore_count += 1


def _load_restore_function() -> Callable[[Path, Path], list[Diagnostic]]:
    """Import `restore_burst_file` in the worker process.

    In the parent process, the import would hold the GIL until the gyro FIFO overflows.
    """
    from steadyedge.bursts.restoration import restore_burst_file

    return restore_burst_file


def _submit_task(
    executor: ThreadPoolExecutor, task: Callable[[], None], still_future: "Future[Path]"
) -> None:
    """Run `task` with the caller's diagnostic observers, and forward its exception to `still_future`."""

    def forward_exception(task_future: "Future[None]") -> None:
        if not still_future.done() and not task_future.cancelled() and (error := task_future.exception()):
            still_future.set_exception(error)

    executor.submit(copy_context().run, task).add_done_callback(forward_exception)


def _fail_still(still_future: "Future[Path]", error: SteadyEdgeError) -> None:
    emit_diagnostic(error.code, str(error), level="error")
    still_future.set_exception(error)


def _write_numbered_burst(burst_log: bytes, output_directory: Path) -> Path:
    candidates = iter_numbered_paths(output_directory, "still", ".mcap", _STILL_NAME_PATTERN)
    path, _ = reserve_numbered_path(candidates, partial(Path.touch, exist_ok=False))
    try:
        write_durably(path, burst_log)
    except OSError:
        path.unlink()
        raise
    return path


def _format_replay_hint(burst_path: Path) -> str:
    return f"Restore it with `steadyedge replay {burst_path} --stills DIR`."
