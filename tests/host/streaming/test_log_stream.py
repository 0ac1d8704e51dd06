import numpy as np
import pytest

from steadyedge.calibration.policy import reset_calibration
from steadyedge.log import samples
from steadyedge.log.reader import Log
from steadyedge.log.recording import read_log_recording
from steadyedge_host.replay import trajectories
from steadyedge_host.replay.job import ReplayJob, run_job
from steadyedge_host.replay.video_replay import VideoReplay
from steadyedge_host.streaming.log_stream import LogStream

pytestmark = pytest.mark.slow


def test_streamed_replay_equals_replay_with_all_samples_loaded(log_walk, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "BLOCK_SAMPLE_COUNT", 40)
    directory = log_walk(
        tmp_path, stabilize=False, filter_gyro=lambda index, batch: None if 70 <= index < 75 else batch
    ).directory
    recording = read_log_recording(directory)
    rig = reset_calibration(recording.rig, keep_lens=True)

    streamed, loaded = VideoReplay(LogStream(Log(directory)), rig), VideoReplay(recording, rig)

    assert streamed.rig == loaded.rig and streamed.rig.calibration.camera_from_gyro is not None
    for actual, expected in zip(streamed.iter_transforms(), loaded.iter_transforms(), strict=True):
        assert np.array_equal(actual.mesh.input_px, expected.mesh.input_px)
    assert streamed.get_stats() == loaded.get_stats()


def test_replay_statistics_do_not_depend_on_block_size(log_walk, tmp_path, monkeypatch):
    job = ReplayJob(log_walk(tmp_path, quality="none").directory)
    expected_stats = run_job(job).stats
    monkeypatch.setattr(trajectories, "BLOCK_FRAME_COUNT", 13)

    stats = run_job(job).stats

    for key in ("seconds", "jolt_real_mrad", "jolt_virtual_mrad", "margin_used_p99"):
        assert stats[key] == pytest.approx(expected_stats[key], rel=1e-12)
