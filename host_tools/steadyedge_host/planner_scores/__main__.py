"""Prints a Markdown table that compares the planners."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from steadyedge.cli.progress import print_diagnostics, show_progress
from steadyedge.inference.interpreter import ModelInterpreter
from steadyedge.inference.model_file import ModelFile
from steadyedge.inputs.recording import open_recording
from steadyedge.inputs.tables.sensors import read_gyro
from steadyedge.planning.learned.edge_features import MAX_LOOKAHEAD
from steadyedge.planning.learned.model import DEFAULT_MODEL_PATH, read_model
from steadyedge.planning.learned.planner import LearnedPlanner
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge_bridge.errors import ConfigError, SteadyEdgeError
from steadyedge_host.planner_scores.clips import MeasuredClip, measure_recording, measure_simulation
from steadyedge_host.planner_scores.evaluation import PathScore, PlannerEvaluation, compute_geometric_mean
from steadyedge_host.sim import Motion

ScoreFunction = Callable[[PlannerEvaluation, int], PathScore]
"""Scores one planner on a clip at a look-ahead."""


def print_planner_scores(
    *inputs: Annotated[Path, Parameter(help="Gyro CSV files that drive the simulator, or recordings.")],
    model: Annotated[
        tuple[Path, ...], Parameter(help="Additional models to score.", consume_multiple=True)
    ] = (),
    lookahead: Annotated[
        tuple[int, ...], Parameter(help="Look-aheads to score, in frames.", consume_multiple=True)
    ] = (0, 3, 10),
    seconds: Annotated[float, Parameter(help="Maximum duration to use from each gyro CSV file.")] = 100.0,
) -> None:
    """Compare planners by the shake and sway of the virtual path, as geometric means over the inputs."""
    if not inputs:
        raise ConfigError(
            "No input was given. Pass a gyro CSV file or a recording.", code="option.missing_input"
        )
    if not all(0 <= frame_count <= MAX_LOOKAHEAD for frame_count in lookahead):
        raise ConfigError(
            f"--lookahead: the learned planner supports 0 to {MAX_LOOKAHEAD} frames.",
            code="option.out_of_range",
        )
    default_model = read_model(DEFAULT_MODEL_PATH)
    score_functions: dict[str, ScoreFunction] = {
        OptimizerPlanner.name: lambda evaluation, frame_count: evaluation.score_planner(
            OptimizerPlanner(), frame_count
        ),
        f"{LearnedPlanner.name}, without flow": partial(_score_model, default_model, with_flow=False),
        f"{LearnedPlanner.name}, with flow": partial(_score_model, default_model),
    }
    for model_path in model:
        model_file = read_model(model_path)
        score_functions[f"{model_path.name} ({model_file.quantization})"] = partial(_score_model, model_file)
    evaluations = [PlannerEvaluation(clip) for clip in _measure_inputs(inputs, seconds)]
    print("Shake (relative to the optimizer) / sway, in thousandths of the width.\n")
    print("| Planner |", *(f"Look-ahead {frame_count} |" for frame_count in lookahead))
    print("|---" * (1 + len(lookahead)) + "|")
    scores = {"input": [[evaluation.score_input() for evaluation in evaluations]] * len(lookahead)}
    for name, compute_score in show_progress(score_functions.items(), "Planning"):
        scores[name] = [
            [compute_score(evaluation, frame_count) for evaluation in evaluations]
            for frame_count in lookahead
        ]
    scores["whole-clip optimum"] = [[evaluation.score_optimum() for evaluation in evaluations]] * len(
        lookahead
    )
    for name, row_scores in scores.items():
        print(f"| {name} |", *map(_format_cell, row_scores, scores[OptimizerPlanner.name]))


def _score_model(
    model: ModelFile, evaluation: PlannerEvaluation, lookahead: int, *, with_flow: bool = True
) -> PathScore:
    planner = LearnedPlanner.from_interpreter(ModelInterpreter(model))
    return evaluation.score_planner(planner, lookahead, with_flow=with_flow)


def _measure_inputs(input_paths: tuple[Path, ...], max_duration_s: float) -> Iterator[MeasuredClip]:
    for path in show_progress(input_paths, "Measuring"):
        if path.suffix.lower() == ".csv":
            motion = Motion.from_gyro(read_gyro(path)[0], speed_m_s=1.0)
            yield measure_simulation(motion, min(motion.seconds - 0.1, max_duration_s))
        else:
            yield measure_recording(open_recording(path))


def _format_cell(scores: list[PathScore], baseline_scores: list[PathScore]) -> str:
    shake = compute_geometric_mean([score.shake for score in scores])
    baseline_shake = compute_geometric_mean([score.shake for score in baseline_scores])
    sway = compute_geometric_mean([score.sway for score in scores])
    return f"{shake:.3f} ({shake / baseline_shake:.2f}) / {sway:.1f} |"


if __name__ == "__main__":
    app = App(
        name="python -m steadyedge_host.planner_scores", default_parameter=Parameter(negative_iterable=())
    )
    app.default(print_planner_scores)
    try:
        with print_diagnostics():
            app()
    except SteadyEdgeError as error:
        sys.exit(str(error))
