"""`steadyedge calibrate`: writes a rig file from a recording or from the live board."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.cli.progress import show_progress
from steadyedge.runtime.files import check_output_file
from steadyedge_bridge.errors import ConfigError, InputError

_DEFAULT_TIMEOUT_S = 60


def run_calibrate(
    input: Annotated[
        Path | None, Parameter(help="A video with camera shake, or a clip directory. By default, the board.")
    ] = None,
    /,
    *,
    output: Annotated[
        Path | None,
        Parameter(name=["--output", "-o"], help="The rig file to write. A board's file is updated in place."),
    ] = None,
    gyro: options.GyroOption = None,
    gyro_columns: options.GyroColumnsOption = None,
    gyro_unit: options.GyroUnitOption = None,
    frames: options.FramesOption = None,
    ois: options.OisOption = None,
    lens: options.LensOption = None,
    rig: Annotated[
        Path | None,
        Parameter(help="A rig to complete, or `sim`. For a recording, the time offset is re-estimated."),
    ] = None,
    seconds: Annotated[
        float | None,
        Parameter(
            help=f"For the live board: the timeout for sufficient motion. Default: {_DEFAULT_TIMEOUT_S}."
        ),
    ] = None,
    afresh: Annotated[
        bool, Parameter(negative=(), help="Recalibrate from scratch, ignoring the rig's or the log's values.")
    ] = False,
    force: options.ForceOption = False,
) -> None:
    """Estimate the gyro's axes, unit, bias and timing, the readout time, the focal length and the OIS gain.

    Prints each value with its standard error, and writes a rig file for --rig. Rotation about all three axes
    makes the most parameters observable. With no input, wave the board's camera for ten seconds, or drive it.
    """
    if input is None:
        recording_options = {
            "--gyro": gyro,
            "--gyro-columns": gyro_columns,
            "--gyro-unit": gyro_unit,
            "--frames": frames,
            "--ois": ois,
        }
        for name, value in recording_options.items():
            if value is not None:
                raise ConfigError(
                    f"{name} {value}: requires a recording. Specify the video too.",
                    code="option.requires_input",
                )
        if force and output is None:
            raise ConfigError(
                "--force requires --output. To replace the values in the board's rig file, pass --afresh.",
                code="option.requires_output",
            )
        from steadyedge.cli.calibrate_live import calibrate_live_board

        timeout_s = _DEFAULT_TIMEOUT_S if seconds is None else seconds
        calibrate_live_board(rig, output, lens, timeout_s=timeout_s, from_scratch=afresh, force=force)
        return
    if seconds is not None:
        raise ConfigError(
            f"--seconds {seconds:g}: applies only to the live board. Remove it to calibrate from {input}.",
            code="option.requires_board",
        )
    if output is None:
        raise ConfigError(
            f"{input}: specify the rig file to write with --output.", code="option.output_required"
        )

    from steadyedge.inputs.recording import open_recording

    recording = open_recording(
        input,
        gyro=gyro,
        gyro_columns=gyro_columns,
        gyro_unit=gyro_unit,
        frames=frames,
        ois=ois,
        lens=lens,
        rig=rig,
    )
    check_output_file(output, force=force, input_paths=[recording.footage.path, *recording.input_paths])
    if recording.gyro is None:
        raise InputError(
            f"{input}: has no gyro data to calibrate against. Specify a gyro log with --gyro.",
            code="calibration.no_gyro",
        )

    from steadyedge.calibration.policy import reset_calibration, reset_recording_parameters
    from steadyedge.offline.stabilization import calibrate_recording
    from steadyedge.rig.file import save_rig

    initial_rig = recording.rig
    if afresh:
        initial_rig = reset_calibration(initial_rig, keep_lens=lens is not None)
        if gyro_unit is not None:
            initial_rig = initial_rig.with_calibration(gyro_scale=recording.rig.calibration.gyro_scale)
    elif rig:
        initial_rig = reset_recording_parameters(initial_rig)
    result = calibrate_recording(recording, initial_rig, show_progress)
    if failure := result.failure:
        raise InputError(
            f"{input}: calibration failed for the reason above, so {output} was not written.",
            code=failure.code,
        )
    save_rig(result.rig, output, rig)
    print(result.table())
