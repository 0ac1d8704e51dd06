"""Third-party stabilizers that `steadyedge bench` times for comparison."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

from steadyedge.bench.results import BaselineCost
from steadyedge_bridge.errors import ConfigError

# Equivalent to steadyedge's defaults: a look-ahead of 10 frames and a crop of 0.1 from each side.
_DETECT_FILTER = "vidstabdetect=result=motion.trf"
_TRANSFORM_FILTER = "vidstabtransform=input=motion.trf:smoothing=10:optzoom=0:zoom=20:crop=black"
_NULL_FILTER = "null"


def time_vidstab(video_path: Path, frame_count: int, output_path: Path) -> BaselineCost:
    """Time ffmpeg's two vid.stab passes. `motion.trf` remains in the directory of `output_path`."""
    if not shutil.which("ffmpeg") or "vidstabdetect" not in _run_ffmpeg(["-filters"], output_path.parent):
        raise ConfigError(
            "Skipped vid.stab: it requires an ffmpeg built with libvidstab, such as Debian's.",
            code="baseline.not_installed",
        )

    def measure_passes_ms(first_filter: str, second_filter: str, max_frame_count: int) -> float:
        start_ms = _get_children_cpu_ms()
        input_arguments = ["-i", str(video_path.resolve()), "-frames:v", str(max_frame_count)]
        for video_filter, output_arguments in (
            (first_filter, ["-f", "null", "-"]),
            (second_filter, [str(output_path.resolve())]),
        ):
            filter_arguments = ["-vf", f"format=yuv420p,{video_filter}"]
            _run_ffmpeg([*input_arguments, *filter_arguments, *output_arguments], output_path.parent)
        output_path.unlink()
        return _get_children_cpu_ms() - start_ms

    startup_ms = measure_passes_ms(_NULL_FILTER, _NULL_FILTER, 1)
    copy_ms = measure_passes_ms(_NULL_FILTER, _NULL_FILTER, frame_count)
    total_ms = measure_passes_ms(_DETECT_FILTER, _TRANSFORM_FILTER, frame_count)
    return BaselineCost("vid.stab", (total_ms - copy_ms) / frame_count, (total_ms - startup_ms) / frame_count)


def _run_ffmpeg(arguments: list[str], working_directory: Path) -> str:
    # Idle OpenMP threads busy-wait, which would inflate vid.stab's CPU time.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = ["ffmpeg", "-nostdin", "-v", "error", *arguments]
    result = subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise ConfigError(
            f"Skipped vid.stab: ffmpeg exit status {result.returncode}: {result.stderr.strip()[-200:]}",
            code="baseline.failed",
        )
    return result.stdout


def _get_children_cpu_ms() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e3
