"""Runs all measurements of the benchmark."""

from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path

from steadyedge.bench.clip import BenchmarkClip, ClipSource, write_clip
from steadyedge.bench.results import BaselineCost, BenchmarkResults
from steadyedge.bench.timing import time_stabilize_file, time_stabilizer, time_warps
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError, SteadyEdgeError

MIN_FRAME_COUNT = 30
_SHORT_CLIP_FRAME_COUNT = 15
"""The short clip's length. It exceeds the look-ahead, so that the clip exercises every stage."""


def run_benchmark(
    source: ClipSource, frame_count: int, directory: Path, *, include_baselines: bool
) -> BenchmarkResults:
    """Benchmark the first `frame_count` frames of `source`. `directory` must have space for two copies."""
    emit_diagnostic("bench.preparing", "Preparing the clip. The first run also compiles kernels.", level="ok")
    clip = write_clip(directory / "long", source, frame_count)
    if clip.frame_count < MIN_FRAME_COUNT:
        raise InputError(
            f"{source.name}: has only {clip.frame_count} frames. Use a clip with at least {MIN_FRAME_COUNT}.",
            code="bench.clip_too_short",
        )
    recording, output_path = clip.open(), directory / "output.y4m"
    short_source = replace(source, iter_frames=recording.frames)
    short_clip = write_clip(directory / "short", short_source, _SHORT_CLIP_FRAME_COUNT)
    for use_gyro in True, False:  # Load or compile the kernels before timing.
        time_stabilizer(short_clip, use_gyro=use_gyro)

    emit_diagnostic("bench.timing", "Timing steadyedge.", level="ok", name="steadyedge")
    cost_with_gyro = time_stabilizer(clip, use_gyro=True)[0] if source.gyro else None
    cost_without_gyro, mesh = time_stabilizer(clip, use_gyro=False)
    return BenchmarkResults(
        source_name=source.name,
        size=recording.size,
        frame_count=clip.frame_count,
        cost_with_gyro=cost_with_gyro,
        cost_without_gyro=cost_without_gyro,
        warp=time_warps(clip, mesh),
        command_ms=time_stabilize_file(short_clip, clip, output_path),
        baselines=_time_baselines(clip, output_path) if include_baselines else [],
    )


def _time_baselines(clip: BenchmarkClip, output_path: Path) -> list[BaselineCost]:
    costs = []
    for entry_point in entry_points(group="steadyedge.baselines"):
        emit_diagnostic("bench.timing", f"Timing {entry_point.name}.", level="ok", name=entry_point.name)
        try:
            costs.append(entry_point.load()(clip.video_path, clip.frame_count, output_path))
        except SteadyEdgeError as error:
            emit_diagnostic(
                "bench.baseline_skipped", str(error), name=entry_point.name, error_code=error.code
            )
    return costs
