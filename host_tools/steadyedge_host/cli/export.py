"""`steadyedge export`: converts a field log to files for Gyroflow or Kalibr."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.cli.progress import show_progress
from steadyedge.runtime.files import atomic_output_path, check_output_directory, check_output_file
from steadyedge_bridge.errors import ConfigError, OutputError

if TYPE_CHECKING:
    from steadyedge_host.streaming.log_stream import LogStream


def run_export(
    log: Annotated[Path, Parameter(help="A log directory, or one segment file.")],
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The output directory.")],
    format: Annotated[
        Literal["gyroflow", "euroc"],
        Parameter(help="MP4, .gcsv and lens profile, or the directory layout that Kalibr reads."),
    ] = "gyroflow",
    lens: options.LensOption = None,
    rig: options.RigOption = None,
    force: options.ForceOption = False,
) -> None:
    """Convert a field log to files for Gyroflow, or to the EuRoC layout for Kalibr.

    For Gyroflow, the video is copied without re-encoding. Any gyro extrinsics, time offset and lens
    parameters that the log lacks are first estimated from the video. If the export fails, no file changes.
    """
    from steadyedge.inputs.recording import apply_rig_options
    from steadyedge.inputs.ros_bags import reject_ros_bag
    from steadyedge.log.reader import Log
    from steadyedge_host.streaming.log_stream import LogStream

    reject_ros_bag(log)
    source_log = Log(log)
    check_output_directory(output)
    stream = LogStream(source_log)
    apply_rig_options(stream.recording, lens=lens, rig=rig)
    stream.align_clocks()
    if format == "euroc":
        written_paths = [_export_euroc(stream, output, lens, force=force)]
    else:
        written_paths = _export_gyroflow(stream, output, force=force)
    print(*written_paths, sep="\n")


def _export_euroc(
    stream: "LogStream", output_directory: Path, lens_path: Path | None, *, force: bool
) -> Path:
    from steadyedge_host.export.euroc import can_describe_camera, write_euroc

    recording, mav0_directory = stream.recording, output_directory / "mav0"
    if lens_path and not can_describe_camera(recording.rig):
        raise ConfigError(
            f"--lens {lens_path}: cannot be written to cam0/sensor.yaml, which needs the gyro extrinsics and "
            "at most 4 distortion coefficients. Remove --lens, or add a calibrated --rig.",
            code="export.lens_unused",
        )
    if any(mav0_directory.resolve() in path.resolve().parents for path in recording.input_paths):
        raise OutputError(
            f"{mav0_directory}: contains an input file. Choose another output directory.",
            code="output.is_input",
        )
    check_output_directory(mav0_directory)
    if mav0_directory.exists() and not force:
        raise OutputError(
            f"{mav0_directory}: already exists. Pass --force to replace it.", code="output.exists"
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    with atomic_output_path(mav0_directory) as temporary_directory:
        write_euroc(stream, recording.rig, temporary_directory, show_progress)
    return mav0_directory


def _export_gyroflow(stream: "LogStream", output_directory: Path, *, force: bool) -> list[Path]:
    from steadyedge_host.export.gyroflow import OUTPUT_SUFFIXES, write_gyroflow

    log_path = stream.log.path.resolve()
    stem = log_path.name if log_path.is_dir() else log_path.stem
    video_path, gcsv_path, profile_path = (output_directory / (stem + suffix) for suffix in OUTPUT_SUFFIXES)
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in (video_path, gcsv_path, profile_path):
        check_output_file(path, force=force, input_paths=stream.recording.input_paths)
    rig = stream.calibrate_rig(stream.recording.rig, show_progress)
    return write_gyroflow(stream, rig, video_path, gcsv_path, profile_path)
