"""The training hyperparameters of each preset."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingStage:
    end_fraction: float
    """The fraction of all steps that is complete when the stage ends."""
    loss_weights: dict[str, float]
    """The weight of each loss term. The network receives optical flow only if there is a "flow" key."""


@dataclass(frozen=True)
class TrainingRecipe:
    step_count: int
    batch_size: int
    window_length: int
    """The number of frames in truncated backpropagation through time."""
    windows_per_clip: int
    """The number of windows per clip. Each is one step, and starts from the previous one's final state."""
    trajectory_count: int
    learning_rate: float
    stages: tuple[TrainingStage, TrainingStage, TrainingStage]

    def get_stage_index(self, step: int) -> int:
        """Return the stage index of the batch that starts at `step`."""
        # Even in a short run, the first and last stages each get at least one batch.
        last_batch_step = (self.step_count - 1) // self.windows_per_clip * self.windows_per_clip
        return sum(
            step >= min(max(round(stage.end_fraction * self.step_count), 1), last_batch_step)
            for stage in self.stages[:-1]
        )


_PAPER_WEIGHTS = {"c0": 10.0, "c1": 200.0}
_EDGE_WEIGHTS = {"c0": 0.12, "c1": 1.0, "sway": 0.35, "distortion": 0.005, "follow": 0.005}
RECIPES = {
    "paper": TrainingRecipe(
        step_count=6000, batch_size=2, window_length=30, windows_per_clip=2, trajectory_count=250,
        learning_rate=1e-4,
        stages=(
            TrainingStage(0.3, _PAPER_WEIGHTS | {"distortion": 1.0, "follow": 10.0}),
            TrainingStage(0.6, _PAPER_WEIGHTS | {"protrusion": 2.0}),
            TrainingStage(1.0, _PAPER_WEIGHTS | {"protrusion": 2.0, "flow": 0.1}),
        ),
    ),
    "edge": TrainingRecipe(
        step_count=15000, batch_size=48, window_length=80, windows_per_clip=4, trajectory_count=1500,
        learning_rate=4e-3,
        stages=(
            TrainingStage(0.02, _EDGE_WEIGHTS | {"distortion": 0.1, "follow": 0.3}),
            TrainingStage(0.88, _EDGE_WEIGHTS | {"protrusion": 0.15}),
            TrainingStage(1.0, _EDGE_WEIGHTS | {"protrusion": 0.15, "c1": 0.7, "flow": 0.3}),
        ),
    ),
}  # fmt: skip
