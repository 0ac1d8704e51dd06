"""Tests the parts of `train` and `convert` that run before TensorFlow starts."""

from dataclasses import replace

import numpy as np
import pytest

from steadyedge.media.recording import Presentation
from steadyedge.outputs.video_file import write_video
from steadyedge_convert.checkpoint import (
    CHECKPOINT_FILENAME,
    Checkpoint,
    TrainingConfig,
    read_checkpoint,
    write_checkpoint,
)
from steadyedge_convert.dataset import Dataset
from steadyedge_convert.recipes import RECIPES
from steadyedge_convert.soap_optimizer import SoapOptimizer
from steadyedge_convert.trajectories import PATH_RATE_HZ, generate_trajectories, read_trajectories
from steadyedge_host.sim import simulate
from tests.support.assertions import collect_diagnostics
from tests.support.commands import run_command
from tests.support.paths import FORMAT_V1_DIRECTORY


def write_gyro_csv(path, duration_s, yaw_rate=0.1):
    times_s = np.arange(0, duration_s, 0.01)
    path.write_text("t_s,wx,wy,wz\n" + "".join(f"{time_s:.2f},0,{yaw_rate},0\n" for time_s in times_s))
    return path


def test_read_trajectories_splits_long_log_and_reports_skipped_file(tmp_path):
    write_gyro_csv(tmp_path / "long.CSV", 50)
    (tmp_path / "notes.md").write_text("Not a log.")
    with collect_diagnostics() as collector:
        trajectories = list(read_trajectories([tmp_path], "edge"))
    assert len(trajectories) == 2
    assert trajectories[0].path_rad[10 * PATH_RATE_HZ] == pytest.approx([0, 1, 0], abs=0.01)
    assert trajectories[0].compute_parallax().any()
    assert collector.codes == ["table.columns", "training.input_skipped"]
    assert collector.diagnostics[-1].values["path"] == str(tmp_path / "notes.md")


def test_read_trajectories_reads_video_and_csv_in_one_directory(tmp_path):
    simulation = simulate("wave", 2.5, intensity=0.3, readout_s=0)
    frames = ((frame, frame.time_ns) for frame in simulation.frames())
    write_video(tmp_path / "clip.y4m", frames, Presentation())
    write_gyro_csv(tmp_path / "drone.csv", 3)
    csv_trajectory, video_trajectory = read_trajectories([tmp_path], "edge")
    assert csv_trajectory.path_rad[2 * PATH_RATE_HZ] == pytest.approx([0, 0.2, 0], abs=0.01)
    true_rad = (simulation.world_from_camera[0].inv() * simulation.world_from_camera).as_rotvec()
    estimated_yaw_rad = video_trajectory.path_rad[:: PATH_RATE_HZ // 30, 1]
    assert np.corrcoef(estimated_yaw_rad[:70], true_rad[:70, 1])[0, 1] > 0.95
    assert video_trajectory.compute_parallax()[1:].any()


@pytest.mark.parametrize(
    ("duration_s", "yaw_rate", "code"), [(1, 0.1, "training.no_motion"), (5, 90, "training.rate_too_high")]
)
def test_train_rejects_unusable_log(tmp_path, duration_s, yaw_rate, code):
    log_path = write_gyro_csv(tmp_path / "gyro.csv", duration_s, yaw_rate)
    result = run_command("train", log_path, "-o", tmp_path / "run")
    assert (result.exit_status, result.error_code) == (1, code)
    assert str(log_path) in result.stderr
    assert not (tmp_path / "run").exists()


def test_train_with_no_usable_file_reports_each_cause(tmp_path):
    write_gyro_csv(tmp_path / "degrees.csv", 5, 90)
    result = run_command("train", tmp_path, "-o", tmp_path / "run")
    assert result.error_code == "training.no_motion"
    assert result.diagnostics[-1].values["error_code"] == "training.rate_too_high"
    assert "degrees.csv" in result.stderr


def test_get_stage_index_gives_short_run_three_stages():
    recipe = replace(RECIPES["edge"], step_count=12)
    assert [recipe.get_stage_index(step) for step in range(0, 12, recipe.windows_per_clip)] == [0, 1, 2]


def test_train_does_not_overwrite_checkpoint_with_other_config(tmp_path):
    write_checkpoint(Checkpoint(TrainingConfig("edge", 8, 2, 5, "")), tmp_path)
    original_bytes = (tmp_path / CHECKPOINT_FILENAME).read_bytes()
    result = run_command("train", "-o", tmp_path, "--steps", 12, "--batch", 2)
    assert result.error_code == "checkpoint.config_mismatch"
    assert all(name in str(result.error) for name in ("steps", "seed", "logs"))
    assert (tmp_path / CHECKPOINT_FILENAME).read_bytes() == original_bytes


def test_convert_rejects_missing_or_corrupt_checkpoint(tmp_path):
    arguments = ("convert", tmp_path, "-o", tmp_path / "model.tflite")
    assert run_command(*arguments).error_code == "checkpoint.not_found"
    write_checkpoint(Checkpoint(TrainingConfig("edge", 8, 2, 5, "")), tmp_path)
    (tmp_path / CHECKPOINT_FILENAME).write_bytes((tmp_path / CHECKPOINT_FILENAME).read_bytes()[:-40])
    assert run_command(*arguments).error_code == "checkpoint.corrupt"


def test_version_1_checkpoint_round_trips_with_identical_keys_and_values(tmp_path):
    checkpoint = read_checkpoint(FORMAT_V1_DIRECTORY / "training")
    assert (checkpoint.config.step_count, checkpoint.completed_step_count) == (12, 8)
    write_checkpoint(checkpoint, tmp_path)
    with (
        np.load(FORMAT_V1_DIRECTORY / "training" / CHECKPOINT_FILENAME) as expected,
        np.load(tmp_path / CHECKPOINT_FILENAME) as actual,
    ):
        assert actual.files == expected.files
        assert all(np.array_equal(actual[key], expected[key]) for key in expected.files)


def test_sample_clip_depends_only_on_seed():
    def sample_path(seed):
        dataset = Dataset(list(generate_trajectories(3, seed, "edge")), [], seed)
        return dataset.sample_clip(np.random.default_rng(0), 50, with_flow=False).real_rad

    assert np.array_equal(sample_path(1), sample_path(1))
    assert not np.array_equal(sample_path(1), sample_path(2))


def test_soap_converges_faster_than_adam_on_correlated_inputs_despite_nan_gradient():
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(200, 1)) + 0.02 * rng.normal(size=(200, 8))).astype(np.float32)
    true_weights = rng.normal(size=(8, 2)).astype(np.float32)

    def compute_final_error(*, use_eigenbasis):
        optimizer, weights = SoapOptimizer({}, use_eigenbasis=use_eigenbasis), np.zeros_like(true_weights)
        for step in range(200):
            gradient = inputs.T @ inputs @ (weights - true_weights) * np.float32(np.nan if step == 9 else 1)
            weights -= 0.1 * (1 - step / 200) * optimizer.compute_updates([gradient])[0]
        return np.abs(weights - true_weights).max()

    assert compute_final_error(use_eigenbasis=True) < compute_final_error(use_eigenbasis=False) / 3
