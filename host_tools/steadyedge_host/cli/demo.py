"""`steadyedge demo`: stabilizes a simulated walk and writes a side-by-side comparison."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.cli.progress import print_to_stderr, show_progress
from steadyedge.runtime.files import check_output_directory, check_output_file
from steadyedge_bridge.errors import ConfigError

_MIN_DURATION_S, _MAX_DURATION_S = 2, 60


def run_demo(
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="Output directory.")] = Path("demo"),
    seconds: Annotated[float, Parameter(help="Duration of the simulated walk, 2 to 60.")] = 6.0,
    force: options.ForceOption = False,
) -> None:
    """Stabilize a simulated walk and compare it with the original.

    The lens, gyro extrinsics and time offset are calibrated from the video. The command writes a side-by-side
    video and a summary image, and prints the shake before and after. It then fuses a short and a long
    exposure into a sharp still, and writes an image of all three.
    """
    if not _MIN_DURATION_S <= seconds <= _MAX_DURATION_S:
        raise ConfigError(
            f"--seconds {seconds:g} is out of range. Use {_MIN_DURATION_S} to {_MAX_DURATION_S}.",
            code="option.out_of_range",
        )
    check_output_directory(output)
    output.mkdir(parents=True, exist_ok=True)
    video_path, summary_path = output / "side_by_side.mp4", output / "before_after.png"
    burst_path = output / "low_light_burst.png"
    for path in (video_path, summary_path, burst_path):
        check_output_file(path, force=force)

    print_to_stderr(f"Simulating a {seconds:g} s walk. The first run is slower, because it compiles kernels.")
    from steadyedge_host.demo import run_burst_demo, run_stabilization_demo

    print(*run_stabilization_demo(seconds, video_path, summary_path, show_progress), sep="\n")
    print_to_stderr("Simulating a hand-held burst in low light.")
    print("", *run_burst_demo(burst_path, show_progress), sep="\n")
    print(f"\nWrote {video_path}, {summary_path} and {burst_path}.")
