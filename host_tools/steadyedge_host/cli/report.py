"""`steadyedge report`: measures a log or a video, and writes one HTML page."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.cli.progress import show_progress
from steadyedge.log.directories import find_logs
from steadyedge.runtime.files import atomic_output_path, check_output_file
from steadyedge_bridge.errors import ConfigError

_DEFAULT_DURATION_S = 30.0


def run_report(
    input: Annotated[Path, Parameter(help="A field log, a video or a clip directory.")],
    stabilized: Annotated[
        Path | None,
        Parameter(
            help="The stabilized video, from any program. By default, steadyedge stabilizes the input."
        ),
    ] = None,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The HTML file to write.")],
    start: Annotated[
        float | None, Parameter(help="The start of the measured video interval, in seconds. Default: 0.")
    ] = None,
    seconds: Annotated[float | None, Parameter(help="The duration of that interval. Default: 30.")] = None,
    model: Annotated[Path | None, Parameter(help="A planner model from `steadyedge convert`.")] = None,
    force: options.ForceOption = False,
) -> None:
    """Write a self-contained HTML report: trajectories, spectrum, margin, timing, events, frames and scores.

    The charts of a log cover all of it. Shake and the scores are measured on the decoded frames, which is
    slower, so they cover only --seconds from --start.
    """
    if stabilized and model:
        raise ConfigError(
            f"--model has no effect, because {stabilized} is already stabilized. Remove one of them.",
            code="option.conflict",
        )
    requires_images = any(value is not None for value in (stabilized, start, seconds, model))
    start, seconds = start or 0.0, _DEFAULT_DURATION_S if seconds is None else seconds
    if not (start >= 0 and seconds > 0):
        raise ConfigError(
            f"--start must be at least 0 and --seconds above 0, but they are {start:g} and {seconds:g}.",
            code="option.invalid_interval",
        )
    from steadyedge.inputs.recording import open_recording
    from steadyedge.inputs.ros_bags import reject_ros_bag
    from steadyedge.log.reader import Log
    from steadyedge_host.report.page import render_report
    from steadyedge_host.report.report_data import ReportOptions, collect_report_data

    reject_ros_bag(input)
    source = Log(input) if find_logs(input) else open_recording(input)
    input_paths = (
        source.segment_paths if isinstance(source, Log) else [source.footage.path, *source.input_paths]
    )
    stabilized_recording = open_recording(stabilized) if stabilized else None
    if stabilized_recording:
        input_paths = [*input_paths, stabilized_recording.footage.path, *stabilized_recording.input_paths]
    check_output_file(output, force=force, input_paths=[*input_paths, model])
    report = collect_report_data(
        source, ReportOptions(stabilized_recording, start, seconds, model, show_progress, requires_images)
    )
    html = render_report(report)
    with atomic_output_path(output) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")
