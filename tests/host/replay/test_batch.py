import os
import signal

import pytest

from steadyedge_host.replay.batch import run_jobs
from steadyedge_host.replay.job import ReplayJob


def kill_process_midway(items, *_):
    """Yield `items` as a progress callback, and send SIGKILL to this worker at index 40, like an OOM kill."""
    for index, item in enumerate(items):
        if index == 40:
            os.kill(os.getpid(), signal.SIGKILL)
        yield item


@pytest.mark.slow
@pytest.mark.parametrize("process_count", [1, 2])
def test_dead_worker_fails_only_its_log_and_leaves_no_partial_file(log_walk, tmp_path, process_count):
    log_directory, video_directory = log_walk(tmp_path).directory, tmp_path / "videos"
    video_directory.mkdir()
    jobs = [
        ReplayJob(log_directory, video_directory / "a.y4m", progress=kill_process_midway),
        ReplayJob(log_directory, video_directory / "b.y4m"),
    ]

    failed_result, result = run_jobs(jobs, process_count)

    assert failed_result.error.code == "replay.worker_died" and str(log_directory) in str(failed_result.error)
    assert result.error is None and result.stats["frames_out"] == 90
    assert [path.name for path in video_directory.iterdir()] == ["b.y4m"]
