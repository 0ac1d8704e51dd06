"""Runs replay jobs in parallel processes. A process that crashes fails only its own job."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from threading import Lock, get_ident

from steadyedge.runtime.files import get_temporary_path
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge.runtime.worker_process import WorkerProcess, WorkerProcessError
from steadyedge_bridge.diagnostics import publish_diagnostic
from steadyedge_host.replay.job import ReplayJob, ReplayResult, run_job


def run_jobs(
    jobs: Sequence[ReplayJob], max_process_count: int, progress: ProgressCallback = ignore_progress
) -> list[ReplayResult]:
    """Return the results in the order of `jobs`. Their diagnostics are published in this process."""
    if len(jobs) == 1:
        return [run_job(jobs[0])]
    # The pool closes first, so that after Ctrl-C the executor does not wait for the running jobs.
    with ThreadPoolExecutor(max_process_count) as executor, closing(_WorkerPool()) as pool:
        results = list(progress(executor.map(pool.run_job, jobs), "Replaying", len(jobs)))
    for result in results:
        for diagnostic in result.diagnostics:
            publish_diagnostic(diagnostic)
    return results


class _WorkerPool:
    """Runs one process per calling thread. A worker crash makes the stdlib's pools hang or fail every job."""

    def __init__(self) -> None:
        self._workers_by_thread: dict[int, WorkerProcess] = {}
        self._lock, self._is_closed = Lock(), False

    def run_job(self, job: ReplayJob) -> ReplayResult:
        worker = self._acquire_worker()
        try:
            result: ReplayResult = worker.call(job)
        except WorkerProcessError:
            if job.output_path:
                get_temporary_path(job.output_path, worker.pid).unlink(missing_ok=True)
            exit_status = worker.exit_status or 0
            cause = (
                f"was killed by signal {-exit_status}"
                if exit_status < 0
                else f"exited with status {exit_status}"
            )
            message = f"{job.log_path}: the worker process {cause}. If memory ran out, reduce --jobs."
            return ReplayResult(job.log_path, error=WorkerProcessError(message, code="replay.worker_died"))
        return result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._workers_by_thread.values():
                worker.close()

    def _acquire_worker(self) -> WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            worker = self._workers_by_thread.get(get_ident())
            if worker is None or not worker.is_alive:
                worker = self._workers_by_thread[get_ident()] = WorkerProcess(_get_job_function)
            return worker


def _get_job_function() -> Callable[[ReplayJob], ReplayResult]:
    return run_job
