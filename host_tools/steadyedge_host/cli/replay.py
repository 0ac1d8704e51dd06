"""`steadyedge replay`: runs field logs through the stabilizer again."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.cli.progress import print_to_stderr, show_progress
from steadyedge.log.directories import find_logs, find_single_log, list_segments
from steadyedge.runtime.files import check_output_file
from steadyedge.runtime.progress import ignore_progress
from steadyedge_bridge.errors import ConfigError

if TYPE_CHECKING:
    from steadyedge_host.replay.job import ReplayResult

_HEADINGS = ("log", "seconds", "frames", "gyro", "planner", "jolt in", "jolt out", "margin", "speed")
_EXIT_FAILED, _EXIT_UNVERIFIABLE = 1, 3


def run_replay(
    *logs: Annotated[Path, Parameter(help="Log directories, segment files, or directories of logs.")],
    output: Annotated[
        Path | None, Parameter(name=["--output", "-o"], help="Output video, or a directory for several logs.")
    ] = None,
    verify: Annotated[
        bool,
        Parameter(
            negative=(),
            help="Compare each pose with the logged one. Exit status 1 means a mismatch, and 3 a log from "
            "another algorithm version, which cannot be verified.",
        ),
    ] = False,
    tolerance: Annotated[
        float | None,
        Parameter(
            help="Tolerance of --verify, in pixels. Default: 0, or 0.1 if the log is from another processor "
            "model or other library versions."
        ),
    ] = None,
    rig: Annotated[Path | None, Parameter(help="Rig file whose values override the log's.")] = None,
    stabilization: options.ReplayStabilizationOptions = None,
    jobs: Annotated[
        int | None, Parameter(help="Number of logs to replay in parallel. Default: the CPU count.")
    ] = None,
    stills: Annotated[
        Path | None,
        Parameter(help="Output directory for stills restored from bursts. Used alone, it skips the replay."),
    ] = None,
    stats: options.StatsOption = None,
    force: options.ForceOption = False,
) -> int:
    """Run field logs through the stabilizer again, and print a table of statistics.

    The logged settings apply unless an option overrides them. Jolt is the mean angular acceleration of the
    real (in) and the virtual (out) camera, in mrad per frame squared. Margin is the 99th percentile of the
    fraction of the crop margin in use.
    """
    from steadyedge.inputs.ros_bags import reject_ros_bag

    for path in logs:
        reject_ros_bag(path)
    log_paths = list(
        dict.fromkeys(log_path for path in logs for log_path in find_logs(path) or [find_single_log(path)])
    )
    if not log_paths:
        raise ConfigError(
            "No log was given. Pass one or more, such as logs/log-0001.", code="option.missing_log"
        )
    if tolerance is not None and not (verify and tolerance >= 0):
        raise ConfigError(
            f"--tolerance {tolerance:g}: requires --verify, and must not be negative.",
            code="option.invalid_tolerance",
        )
    if jobs is not None and jobs < 1:
        raise ConfigError(f"--jobs {jobs}: must be at least 1.", code="option.out_of_range")

    from steadyedge.rig.schema import Rig
    from steadyedge_host.replay.batch import run_jobs
    from steadyedge_host.replay.job import ReplayJob

    settings = options.parse_stabilization_options(stabilization)
    is_stills_only = stills is not None and not (output or verify or stats or settings)
    if is_stills_only and jobs is not None:
        raise ConfigError(
            "--jobs has no effect, because --stills alone skips the replay. Remove --jobs.",
            code="option.conflict",
        )
    Rig().with_stabilization(**settings)  # Report an invalid setting once, not once per log.
    override_rig = Rig.load(rig) if rig else None
    video_paths = _get_video_paths(log_paths, output)
    segment_paths = [segment_path for log_path in log_paths for segment_path in list_segments(log_path)]
    for output_path in filter(None, [*video_paths, stats]):
        check_output_file(output_path, force=force, input_paths=[rig, settings.get("model"), *segment_paths])
    if stats and any(video_path and video_path.resolve() == stats.resolve() for video_path in video_paths):
        raise ConfigError(
            f"{stats}: is both the output video and the --stats file. Use two different paths.",
            code="option.conflict",
        )
    if stills:
        from steadyedge_host.replay.stills import restore_stills

        for log_path, name in zip(log_paths, _get_output_names(log_paths), strict=True):
            for still_path, burst in restore_stills(
                log_path, stills, name, override_rig, force=force, progress=show_progress
            ):
                print(f"{still_path}: from {burst.format_exposures()}")
        if is_stills_only:
            return 0
    is_single_log = len(log_paths) == 1
    job_progress = show_progress if is_single_log else ignore_progress
    replay_jobs = [
        ReplayJob(log_path, video_path, settings, override_rig, verify, tolerance, job_progress)
        for log_path, video_path in zip(log_paths, video_paths, strict=True)
    ]
    results = run_jobs(replay_jobs, jobs or os.cpu_count() or 1, show_progress)
    errors = [result.error for result in results if result.error]
    if is_single_log and errors:
        raise errors[0]
    print(_format_table(results, verify))
    for error in errors:
        print_to_stderr(f"steadyedge: {error}")
    if stats:
        stats_by_log = {
            str(result.log_path): {"error": str(result.error)} if result.error else result.stats
            for result in results
        }
        options.write_stats(stats, results[0].stats if is_single_log else stats_by_log)
    if errors:
        return _EXIT_FAILED
    return _EXIT_UNVERIFIABLE if any(result.is_unverifiable for result in results) else 0


def _get_video_paths(log_paths: Sequence[Path], output: Path | None) -> list[Path | None]:
    """Return the output video path for each of `log_paths`. Create `output` if it denotes a directory."""
    from steadyedge.outputs.video_file import check_video_suffix

    if output is None:
        return [None] * len(log_paths)
    if len(log_paths) == 1 and not output.is_dir():
        check_video_suffix(output)
        return [output]
    if not output.is_dir() and (output.suffix or output.exists()):
        raise ConfigError(
            f"{output}: --output must be a directory, because there are {len(log_paths)} logs.",
            code="option.directory_required",
        )
    output.mkdir(parents=True, exist_ok=True)
    return [output / f"{name}.mp4" for name in _get_output_names(log_paths)]


def _get_output_names(log_paths: Sequence[Path]) -> list[str]:
    """Return the stem of each of `log_paths`. If any two are equal, prefix each with its number."""
    names = [log_path.resolve().stem for log_path in log_paths]
    if len(set(names)) == len(names):
        return names
    return [f"{number}-{name}" for number, name in enumerate(names, 1)]


def _format_table(results: Sequence["ReplayResult"], verify: bool) -> str:
    rows = [[*_HEADINGS, *["verified"] * verify]]
    for result in results:
        cells = ["-"] * (len(rows[0]) - 2) + ["FAILED"] if result.error else _format_cells(result)
        rows.append([str(result.log_path), *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def _format_cells(result: "ReplayResult") -> list[str]:
    stats = result.stats
    cells = [
        f"{stats['seconds']:.1f}",
        str(stats["frames_out"]),
        f"{stats['frames_with_gyro'] / stats['frames_out']:.0%}",
        stats["planner"],
        *(
            "-" if stats[key] is None else f"{stats[key]:.3f}"
            for key in ("jolt_real_mrad", "jolt_virtual_mrad")
        ),
        f"{stats['margin_used_p99']:.0%}",
        f"{stats['times_real_time']:.1f}×",
    ]
    if result.is_unverifiable:
        cells.append("unverifiable")
    elif "poses_verified" in stats:
        accuracy = f"within {stats['worst_px']:.2g} px" if stats["worst_px"] else "exact"
        skipped_suffix = f", {stats['poses_skipped']} skipped" if stats["poses_skipped"] else ""
        cells.append(f"{stats['poses_verified']} {accuracy}{skipped_suffix}")
    return cells
