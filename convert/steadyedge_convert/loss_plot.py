"""Plots a training run's loss terms."""

from pathlib import Path

import numpy as np

from steadyedge.runtime.files import atomic_output_path

PLOT_FILENAME = "losses.png"
_MAX_POINT_COUNT = 60


def write_loss_plot(loss_history: list[dict[str, float]], directory: Path) -> None:
    from matplotlib.figure import Figure

    term_names = [name for name in loss_history[-1] if name != "stage"]
    figure = Figure(figsize=(12, 6), layout="constrained")
    step_bins = np.array_split(np.arange(len(loss_history)), min(len(loss_history), _MAX_POINT_COUNT))
    stage_boundaries = np.flatnonzero(np.diff([losses["stage"] for losses in loss_history]))
    for index, name in enumerate(sorted(term_names, key=lambda name: name != "loss")):
        term_losses = np.array([losses.get(name, np.nan) for losses in loss_history])
        axes = figure.add_subplot(2, 4, index + 1, title=name, xlim=(0, len(term_losses)))
        axes.plot(
            [step_indices.mean() for step_indices in step_bins],
            [term_losses[step_indices].mean() for step_indices in step_bins],
            ".-",
        )
        for step in stage_boundaries:
            axes.axvline(float(step), color="grey", linestyle=":")
    figure.supxlabel("Step. Dotted lines separate the stages, which have different loss weights.")
    with atomic_output_path(directory / PLOT_FILENAME) as temporary_path:
        figure.savefig(temporary_path)
