"""`steadyedge train`: trains the planner's network on generated and logged motion."""

import hashlib
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from steadyedge.cli.progress import print_to_stderr, show_progress
from steadyedge.runtime.files import check_output_directory
from steadyedge_bridge.errors import OutputError
from steadyedge_convert.recipes import RECIPES
from steadyedge_convert.tensorflow_setup import initialize_tensorflow

if TYPE_CHECKING:
    from steadyedge_convert.checkpoint import Checkpoint, TrainingConfig

CHECKPOINT_INTERVAL_S = 60


def run_train(
    *logs: Annotated[Path, Parameter(help="Gyro CSV files, recordings, field logs, or directories of them.")],
    output: Annotated[
        Path, Parameter(name=["--output", "-o"], help="Directory for the checkpoint and the loss plot.")
    ],
    preset: Annotated[Literal["edge", "paper"], Parameter(help="`paper` is too slow for a board.")] = "edge",
    steps: Annotated[
        int | None,
        Parameter(
            help="Number of training steps. Default: the preset's.", validator=validators.Number(gte=1)
        ),
    ] = None,
    batch: Annotated[
        int | None,
        Parameter(
            help="Clips per step. Default: the preset's.", validator=validators.Number(gte=1, lte=1024)
        ),
    ] = None,
    seed: Annotated[
        int,
        Parameter(
            help="The same seed and logs give the same weights.", validator=validators.Number(gte=0, lt=2**32)
        ),
    ] = 0,
    force: Annotated[
        bool, Parameter(negative=(), help="Train from scratch, replacing the directory's checkpoint.")
    ] = False,
) -> None:
    """Train the planner's network on generated motion and on any given logs.

    A checkpoint is saved every minute. The same command without --force resumes an interrupted run.
    """
    from steadyedge_convert.checkpoint import (
        CHECKPOINT_FILENAME,
        Checkpoint,
        TrainingConfig,
        write_checkpoint,
    )
    from steadyedge_convert.loss_plot import PLOT_FILENAME, write_loss_plot
    from steadyedge_convert.trajectories import PATH_RATE_HZ, generate_trajectories, read_trajectories

    check_output_directory(output)
    logged_trajectories = list(show_progress(read_trajectories(logs, preset), "Reading logs"))
    logged_paths_rad = [trajectory.path_rad for trajectory in logged_trajectories]
    if logged_paths_rad:
        print_to_stderr(f"Read {sum(map(len, logged_paths_rad)) / PATH_RATE_HZ:.0f} s of logged motion.")
    recipe = RECIPES[preset]
    recipe = replace(recipe, step_count=steps or recipe.step_count, batch_size=batch or recipe.batch_size)
    logs_digest = hashlib.sha256(b"".join(path_rad.tobytes() for path_rad in logged_paths_rad)).hexdigest()
    config = TrainingConfig(preset, recipe.step_count, recipe.batch_size, seed, logs_digest[:16])
    should_resume = (output / CHECKPOINT_FILENAME).exists() and not force
    checkpoint = _resume_checkpoint(output, config) if should_resume else Checkpoint(config)
    initialize_tensorflow()
    output.mkdir(parents=True, exist_ok=True)

    from steadyedge_convert.dataset import Dataset
    from steadyedge_convert.trainer import Trainer

    clip_count = recipe.step_count * recipe.batch_size // recipe.windows_per_clip + 1
    trajectory_count = min(recipe.trajectory_count, clip_count)
    generated_trajectories = list(
        show_progress(
            generate_trajectories(trajectory_count, seed, preset), "Generating motion", trajectory_count
        )
    )
    trainer = Trainer(checkpoint, recipe, Dataset(generated_trajectories, logged_trajectories, seed))
    last_save_s, saved_step_count = time.monotonic(), checkpoint.completed_step_count
    try:
        for _ in show_progress(
            range(saved_step_count, recipe.step_count, recipe.windows_per_clip), "Training"
        ):
            trainer.train_batch()
            is_complete = checkpoint.completed_step_count == recipe.step_count
            if is_complete or time.monotonic() > last_save_s + CHECKPOINT_INTERVAL_S:
                write_checkpoint(checkpoint, output)
                last_save_s, saved_step_count = time.monotonic(), checkpoint.completed_step_count
                write_loss_plot(checkpoint.loss_history, output)
    finally:
        if 0 < saved_step_count < recipe.step_count:
            print_to_stderr(
                f"{output}: {saved_step_count} steps are saved. To resume, rerun without --force."
            )
    print(f"Trained for {recipe.step_count} steps; {output / PLOT_FILENAME} shows the losses.")
    print(f"Next: steadyedge convert {output} -o model.tflite")


def _resume_checkpoint(directory: Path, config: "TrainingConfig") -> "Checkpoint":
    from steadyedge_convert.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(directory)
    saved_values = checkpoint.config.to_dict()
    if differing_keys := [key for key, value in config.to_dict().items() if saved_values[key] != value]:
        setting_names = ", ".join(key.removesuffix("_digest") for key in differing_keys)
        raise OutputError(
            f"{directory}: its checkpoint differs in {setting_names}. Change --output, or pass --force.",
            code="checkpoint.config_mismatch",
        )
    if checkpoint.completed_step_count:
        print_to_stderr(
            f"{directory}: resuming after {checkpoint.completed_step_count} of {config.step_count} steps."
        )
    return checkpoint
