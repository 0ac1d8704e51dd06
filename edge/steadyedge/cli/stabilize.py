"""`steadyedge stabilize`: stabilizes a recording into a video file."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.cli.progress import show_progress


def run_stabilize(
    input: Annotated[Path, Parameter(help="A video, a clip directory, numbered images or a field log.")],
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="An .mp4, .mov, .mkv or .y4m file.")],
    gyro: options.GyroOption = None,
    gyro_columns: options.GyroColumnsOption = None,
    gyro_unit: options.GyroUnitOption = None,
    frames: options.FramesOption = None,
    ois: options.OisOption = None,
    lens: options.LensOption = None,
    rig: options.RigOption = None,
    stabilization: options.StabilizationOptions = None,
    stats: options.StatsOption = None,
    force: options.ForceOption = False,
) -> None:
    """Stabilize a recording, using its gyro data if it has any.

    A .gcsv sidecar file and embedded GoPro telemetry are detected automatically. Missing calibration values
    (gyro extrinsics, time offset, focal length) are estimated from the video first.
    """
    from steadyedge.offline.stabilization import stabilize_file

    stabilizer_stats = stabilize_file(
        input,
        output,
        gyro=gyro,
        gyro_columns=gyro_columns,
        gyro_unit=gyro_unit,
        frames=frames,
        ois=ois,
        lens=lens,
        rig=rig,
        force=force,
        extra_output_paths=[stats] if stats else [],
        progress=show_progress,
        **options.parse_stabilization_options(stabilization),
    )
    if stats:
        options.write_stats(stats, stabilizer_stats)
