import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from steadyedge.motion.records import NO_FLOW
from steadyedge.planning.learned.model import read_model
from steadyedge.planning.learned.planner import LearnedPlanner
from steadyedge.planning.planner import HISTORY_S, PlannerInput
from steadyedge.stabilizer import Stabilizer, stabilize_stream
from steadyedge_convert.checkpoint import Checkpoint, TrainingConfig, read_checkpoint, write_checkpoint
from steadyedge_convert.dataset import Dataset
from steadyedge_convert.loss_plot import PLOT_FILENAME
from steadyedge_convert.trajectories import generate_trajectories
from steadyedge_host.sim import simulate
from tests.support.commands import run_command
from tests.support.paths import FORMAT_V1_DIRECTORY

pytestmark = [pytest.mark.usefixtures("tensorflow"), pytest.mark.slow]


def sample_held_out_clips(clip_count, frame_count):
    dataset, rng = Dataset(list(generate_trajectories(8, 99, "edge")), [], 99), np.random.default_rng(4)
    return [dataset.sample_clip(rng, frame_count, with_flow=False) for _ in range(clip_count)]


def run_training_rollout(network, preset, clips):
    """Run the training rollout of `network` on `clips`, and return the camera path and the loss terms."""
    import tensorflow as tf

    from steadyedge_convert import losses, rollout

    input_groups = zip(
        *(rollout.prepare_inputs(clip, preset, with_flow=False) for clip in clips), strict=True
    )
    constants, frames = (
        rollout.move_batch_axis_last(
            {name: np.stack([inputs[name] for inputs in group]) for name in group[0]}
        )
        for group in input_groups
    )
    frames["latent"] = tf.zeros((len(clips[0].lookaheads), len(clips), network.preset.latent_size))
    state = rollout.create_initial_state(network, len(clips))
    path, _ = tf.function(lambda: rollout.run_rollout(network, constants, frames, state), autograph=False)()
    return path, getattr(losses, f"compute_{preset}_terms")(constants, frames, path, state.deltas_rad[0])


@pytest.fixture(scope="module")
def short_run_directory(tensorflow, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    assert run_command("train", "-o", directory, "--steps", 80, "--batch", 8).exit_status == 0
    return directory


def test_train_reduces_loss_in_three_stages(short_run_directory):
    from steadyedge_convert.trainer import load_network

    checkpoint, clips = read_checkpoint(short_run_directory), sample_held_out_clips(16, 100)
    initial_loss, final_loss = (
        run_training_rollout(load_network(source), "edge", clips)[1]["c1"]
        for source in (Checkpoint(checkpoint.config), checkpoint)
    )
    assert np.mean(np.log(final_loss / initial_loss)) < np.log(0.9)
    assert sorted({losses["stage"] for losses in checkpoint.loss_history}) == [1, 2, 3]
    assert "flow" in checkpoint.loss_history[-1]
    assert (short_run_directory / PLOT_FILENAME).read_bytes().startswith(b"\x89PNG")


def test_train_resumes_version_1_checkpoint(tmp_path):
    shutil.copytree(FORMAT_V1_DIRECTORY / "training", tmp_path, dirs_exist_ok=True)
    original = read_checkpoint(tmp_path)
    assert run_command("train", "-o", tmp_path, "--steps", 12, "--batch", 2).exit_status == 0
    resumed = read_checkpoint(tmp_path)
    assert resumed.completed_step_count == 12
    assert resumed.loss_history[:8] == original.loss_history
    assert resumed.optimizer_state["0.count"] == original.optimizer_state["0.count"] + 4


def test_convert_writes_smallest_accepted_model_which_stabilizes(short_run_directory, tmp_path):
    result = run_command("convert", short_run_directory, "-o", tmp_path / "model.tflite", "--seconds", 2)
    assert result.diagnostic_codes == ["model.worse_than_optimizer"]
    quantization_rows = [line.split() for line in result.stdout.splitlines()[1:5]]
    accepted_sizes = {row[0]: float(row[1]) for row in quantization_rows if float(row[4].rstrip("%")) <= 2}
    assert [row[0] for row in quantization_rows] == ["float32", "float16", "int8-weights", "integer"]
    assert read_model(tmp_path / "model.tflite").quantization == min(accepted_sizes, key=accepted_sizes.get)

    simulation = simulate("walk", 1.5)
    stabilizer = Stabilizer(simulation.rig, model=tmp_path / "model.tflite")
    steady_frames = list(stabilize_stream(stabilizer, simulation.frames(), simulation.gyro))
    real_acceleration, virtual_acceleration = (
        np.abs(np.diff([getattr(frame, name) for frame in steady_frames], 2, axis=0)).mean()
        for name in ("world_from_real", "world_from_virtual")
    )
    assert virtual_acceleration < real_acceleration / 2
    assert (stabilizer.stats()["planner"], stabilizer.stats()["network_failures"]) == ("learned", 0)


@pytest.mark.parametrize(
    ("corrupt_matrix", "code"),
    [
        (lambda matrix: matrix * np.float32(np.nan), "model.quantization_rejected"),
        (lambda matrix: matrix[1:], "checkpoint.shape_mismatch"),
    ],
)
def test_convert_with_invalid_weights_writes_no_model(short_run_directory, tmp_path, corrupt_matrix, code):
    checkpoint, model_path = read_checkpoint(short_run_directory), tmp_path / "model.tflite"
    weights = [corrupt_matrix(weight) if weight.ndim == 2 else weight for weight in checkpoint.weights]
    write_checkpoint(replace(checkpoint, weights=weights), tmp_path)
    result = run_command("convert", tmp_path, "-o", model_path, "--seconds", 1, "--quantize", "int8-weights")
    assert (result.exit_status, result.error_code) == (1, code)
    assert not model_path.exists()


@pytest.mark.parametrize("preset", ["edge", "paper"])
def test_training_rollout_matches_production_planner(preset, monkeypatch):
    import tensorflow as tf

    from steadyedge_convert.trainer import load_network

    monkeypatch.setattr("steadyedge.planning.learned.planner.damp_pose_if_stationary", lambda *_: None)
    network = load_network(Checkpoint(TrainingConfig(preset, 1, 1, 0, "")))
    clips = sample_held_out_clips(5, 60)
    # An untrained network's outputs are too small to reveal an incorrect input feature.
    network.output_layer.kernel.assign(network.output_layer.kernel * (5 if preset == "edge" else 1))
    run_recurrent_layers = tf.function(network.run_recurrent_layers, autograph=False)

    class KerasInterpreter:
        model = SimpleNamespace(preset=preset, digest="")
        initial_recurrent_state = np.zeros(network.get_input_shapes()["memory"], np.float32)

        def __call__(self, flow, pose_features, recurrent_state):
            latent = np.zeros((1, network.preset.latent_size), np.float32)
            outputs, states = run_recurrent_layers(
                latent, pose_features, np.split(recurrent_state, 4, axis=1)
            )
            return {name: tensor.numpy() for name, tensor in outputs.items()} | {"memory": np.hstack(states)}

    offsets_rad = run_training_rollout(network, preset, clips)[0]["offset_rad"].numpy()
    motion = SimpleNamespace(
        flow=NO_FLOW, ois_delta_px=np.zeros(2), period_count=1, delta_rotation_rad=np.zeros(3)
    )
    lens = SimpleNamespace(width=640, height=360, focal_px=(500.0, 500.0))
    for clip_index, clip in enumerate(clips):
        planner, constraints = LearnedPlanner.from_interpreter(KerasInterpreter()), clip.camera.constraints
        # Each frame starts from the training rollout's path, so that rounding errors cannot accumulate.
        virtual_rad = offsets_rad[..., clip_index] + clip.real_rad[:60]
        for index, lookahead in enumerate(clip.lookaheads):
            start, stop = max(index - round(HISTORY_S / clip.period_s), 0), index + lookahead + 1
            origin_rad = virtual_rad[index - 1] * (index > 0)
            planner_input = PlannerInput(
                clip.real_rad[start:stop] - origin_rad, virtual_rad[start:index] - origin_rad,
                constraints.normals, clip.slack_rad[index:stop], constraints.margin_rad, clip.period_s,
                [motion], lens,
            )  # fmt: skip
            assert origin_rad + planner.plan_pose(planner_input) == pytest.approx(
                virtual_rad[index], abs=3e-6
            )


def test_paper_preset_has_layer_shapes_of_table_1():
    from steadyedge_convert.network import PRESETS, Network

    network = Network(PRESETS["paper"])
    assert [tuple(layer.output.shape[1:]) for layer in network.encoder.layers] == [
        (270, 480, 8), (270, 480, 16), (67, 120, 16), (67, 120, 32), (16, 30, 32), (16, 30, 64), (4, 7, 64),
        (4, 7, 128), (1, 1, 128), (128,), (64,),
    ]  # fmt: skip
    kernel_shapes = [tuple(layer.kernel.shape) for layer in (*network.cells, network.output_layer)]
    assert kernel_shapes == [(188, 4 * 512), (512, 4 * 512), (512, 4)]


@pytest.mark.soak
def test_train_after_interruption_gives_identical_weights(short_run_directory, tmp_path, monkeypatch):
    def interrupt_at_step_40(loss_history, directory):
        if len(loss_history) == 40:
            raise KeyboardInterrupt

    arguments = ("train", "-o", tmp_path, "--steps", 80, "--batch", 8)
    with monkeypatch.context() as patch:
        patch.setattr("steadyedge_convert.cli.train.CHECKPOINT_INTERVAL_S", 0)
        patch.setattr("steadyedge_convert.loss_plot.write_loss_plot", interrupt_at_step_40)
        assert run_command(*arguments).exit_status == 130
    assert read_checkpoint(tmp_path).completed_step_count == 40
    assert run_command(*arguments).exit_status == 0
    expected_weights = read_checkpoint(short_run_directory).weights
    assert all(map(np.array_equal, read_checkpoint(tmp_path).weights, expected_weights))


@pytest.mark.soak
def test_paper_preset_trains_converts_and_stabilizes_real_clip(shared_data, tmp_path):
    model_path, stats_path = tmp_path / "paper.tflite", tmp_path / "stats.json"
    clip_path, video_path = shared_data / "clips/running", tmp_path / "steady.mp4"
    for arguments in (
        ("train", "-o", tmp_path, "--preset", "paper", "--steps", 40, "--batch", 1),
        ("convert", tmp_path, "-o", model_path, "--quantize", "float16", "--seconds", 1),
        ("stabilize", clip_path, "-o", video_path, "--model", model_path, "--stats", stats_path),
    ):
        assert run_command(*arguments).exit_status == 0
    stats = json.loads(stats_path.read_text())
    assert (stats["planner"], stats["frames_out"], stats["network_failures"]) == ("learned", 588, 0)
