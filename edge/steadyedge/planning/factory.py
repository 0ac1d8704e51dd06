"""Creates the planner that the stabilization settings select."""

from steadyedge.inference.interpreter import ModelInterpreter
from steadyedge.inference.model_file import ModelFile
from steadyedge.planning.learned.edge_features import MAX_LOOKAHEAD
from steadyedge.planning.learned.model import DEFAULT_MODEL_PATH, read_model
from steadyedge.planning.learned.planner import LearnedPlanner
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge.planning.planner import Planner
from steadyedge.rig.stabilization import Stabilization
from steadyedge_bridge.errors import ConfigError

LEARNED_LOOKAHEADS = range(MAX_LOOKAHEAD + 1)
"""The look-aheads at which the shipped model has less shake than the optimizer, and so is the default."""


def select_model(settings: Stabilization) -> ModelFile | None:
    """Return the model that `settings` selects, or None if it selects a planner that has no model."""
    if settings.planner is None:
        is_learned = settings.model is not None or settings.lookahead in LEARNED_LOOKAHEADS
    else:
        is_learned = settings.planner == LearnedPlanner.name
    if not is_learned:
        return None
    if settings.lookahead > MAX_LOOKAHEAD:
        raise ConfigError(
            f"lookahead={settings.lookahead} exceeds the learned planner's maximum of {MAX_LOOKAHEAD}. "
            f"Reduce lookahead, or set planner to {OptimizerPlanner.name}.",
            code="planner.lookahead_too_long",
        )
    return read_model(settings.model or DEFAULT_MODEL_PATH)


def get_model_digest(settings: Stabilization) -> str | None:
    """Return the digest that identifies the selected model in a log header, or None if there is no model."""
    model = select_model(settings)
    return model.digest if model else None


def create_planner(settings: Stabilization) -> Planner:
    model = select_model(settings)
    return OptimizerPlanner() if model is None else LearnedPlanner.from_interpreter(ModelInterpreter(model))


def rebind_planner(planner: Planner, settings: Stabilization) -> None:
    """Attach the model of `settings` to the deserialized `planner`. The model digests must match."""
    if isinstance(planner, LearnedPlanner):
        planner.bind_interpreter(ModelInterpreter(read_model(settings.model or DEFAULT_MODEL_PATH)))
