"""Plans the virtual path with the network, and falls back to the optimizer after a non-finite output."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from steadyedge.inference.interpreter import ModelInterpreter
from steadyedge.planning.learned import edge_features, paper_features
from steadyedge.planning.learned.flow_features import (
    compute_parallax_grid,
    encode_edge_flow,
    encode_paper_flow,
)
from steadyedge.planning.learned.model import DEFAULT_MODEL_PATH, read_model
from steadyedge.planning.learned.stationary import damp_pose_if_stationary
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge.planning.planner import PlannerInput
from steadyedge.rig.stabilization import PlannerName
from steadyedge_bridge.errors import ConfigError
from steadyedge_bridge.records import Float32Array, Float64Array

_FALLBACK_DURATION_S = 2.0
"""The duration for which the optimizer plans after a network failure, while the recurrent state warms up."""
_CROSSFADE_S = 0.2


@dataclass(eq=False)
class LearnedPlanner:
    """The saved state has only the model's digest. A restored planner binds the shipped model by default."""

    name: ClassVar[PlannerName] = "learned"
    model_digest: str
    recurrent_state: Float32Array | None = None
    fallback_planner: OptimizerPlanner | None = None
    fallback_remaining_s: float = 0.0
    fallback_weight: float = 0.0
    failure_count: int = 0
    fallback_frame_count: int = 0

    def __post_init__(self) -> None:
        self._interpreter: ModelInterpreter | None = None

    @classmethod
    def from_interpreter(cls, interpreter: ModelInterpreter) -> "LearnedPlanner":
        planner = cls(interpreter.model.digest)
        planner.bind_interpreter(interpreter)
        return planner

    def bind_interpreter(self, interpreter: ModelInterpreter) -> ModelInterpreter:
        model = interpreter.model
        if model.digest != self.model_digest:
            raise ConfigError(
                f"{model.source}: the model's digest is {model.digest}, but the saved state needs "
                f"{self.model_digest}. Set `model` to that file.",
                code="model.digest_mismatch",
            )
        self._interpreter = interpreter
        return interpreter

    def get_counters(self) -> dict[str, int]:
        return {"network_failures": self.failure_count, "frames_by_optimizer": self.fallback_frame_count}

    def plan_pose(self, planner_input: PlannerInput) -> Float64Array:
        pose_rad, period_s = self._run_network(planner_input), planner_input.period_s
        if pose_rad is None:
            self.failure_count += 1
            self.recurrent_state, self.fallback_remaining_s = None, _FALLBACK_DURATION_S
        elif self.fallback_planner is None:
            return pose_rad
        # The two planners may choose different velocities, so the optimizer is cross-faded in and out.
        extrapolated_rad = (
            -planner_input.virtual_rad[-2] if planner_input.past_frame_count > 1 else np.zeros(3)
        )
        optimizer = self.fallback_planner or OptimizerPlanner(
            np.array([extrapolated_rad, 2 * extrapolated_rad])
        )
        self.fallback_remaining_s -= period_s
        self.fallback_frame_count += 1
        self.fallback_weight = min(
            self.fallback_weight + period_s / _CROSSFADE_S, self.fallback_remaining_s / _CROSSFADE_S, 1.0
        )
        self.fallback_planner = optimizer if self.fallback_remaining_s > period_s else None
        weight = max(self.fallback_weight, 0.0)
        if pose_rad is None or self.fallback_remaining_s >= _CROSSFADE_S:
            pose_rad = extrapolated_rad
        blended_rad = weight * optimizer.plan_pose(planner_input) + (1 - weight) * pose_rad
        return _constrain_pose(blended_rad, planner_input)

    def _run_network(self, planner_input: PlannerInput) -> Float64Array | None:
        """Return the network's pose, or None if it is not finite."""
        interpreter = self._interpreter or self.bind_interpreter(
            ModelInterpreter(read_model(DEFAULT_MODEL_PATH))
        )
        state = interpreter.initial_recurrent_state if self.recurrent_state is None else self.recurrent_state
        run_preset = _run_edge_network if interpreter.model.preset == "edge" else _run_paper_network
        pose_rad, self.recurrent_state = run_preset(interpreter, planner_input, state)
        if not math.isfinite(pose_rad[0] + pose_rad[1] + pose_rad[2]):
            return None
        damp_pose_if_stationary(
            pose_rad, planner_input.real_rad, planner_input.virtual_rad, planner_input.margin_rad,
            planner_input.period_s,
        )  # fmt: skip
        return _constrain_pose(pose_rad, planner_input)


def _run_edge_network(
    interpreter: ModelInterpreter, planner_input: PlannerInput, recurrent_state: Float32Array
) -> tuple[Float64Array, Float32Array]:
    """Return the pose and the next recurrent state."""
    virtual_rad, margin_rad = planner_input.virtual_rad, planner_input.margin_rad
    period_s = planner_input.period_s
    grid = compute_parallax_grid(planner_input.motions[0], planner_input.lens, "edge")
    features, corrections = edge_features.compute_features(
        planner_input.real_rad, virtual_rad, planner_input.constraint_normals,
        planner_input.constraint_slack_rad, margin_rad, period_s,
    )  # fmt: skip
    outputs = interpreter(encode_edge_flow(grid[None], period_s), features, recurrent_state)
    pose_rad = edge_features.decode_output(
        outputs["push"], outputs["gates"], corrections, virtual_rad, margin_rad, period_s
    )
    return pose_rad, outputs["memory"]


def _run_paper_network(
    interpreter: ModelInterpreter, planner_input: PlannerInput, recurrent_state: Float32Array
) -> tuple[Float64Array, Float32Array]:
    """Return the pose and the next recurrent state."""
    import cv2

    motion, lens = planner_input.motions[0], planner_input.lens
    normalized_size = (lens.width / lens.focal_px[0], lens.height / lens.focal_px[0])
    grid = encode_paper_flow(
        compute_parallax_grid(motion, lens, "paper"), motion.delta_rotation_rad, normalized_size
    )
    dense_flow = np.asarray(cv2.resize(grid, paper_features.FLOW_SIZE)[None], np.float32)
    features = paper_features.compute_features(
        planner_input.real_rad, planner_input.virtual_rad, planner_input.period_s
    )
    outputs = interpreter(dense_flow, features, recurrent_state)
    return paper_features.decode_output(outputs["turn"]), outputs["memory"]


def _constrain_pose(pose_rad: Float64Array, planner_input: PlannerInput) -> Float64Array:
    edge_features.project_onto_constraints(
        pose_rad, planner_input.real_rad[planner_input.past_frame_count], planner_input.constraint_normals,
        planner_input.constraint_slack_rad[0], planner_input.margin_rad,
    )  # fmt: skip
    return pose_rad
