"""`steadyedge calibrate` without an input: prompts for motion, and updates the board's rig file."""

import math
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from steadyedge.board.hardware import Board, create_hardware, open_devices, resolve_rig
from steadyedge.calibration.excitation import AXIS_LABELS
from steadyedge.calibration.policy import needs_calibration, reset_calibration
from steadyedge.calibration.result import CalibrationResult
from steadyedge.cli.progress import print_to_stderr
from steadyedge.doctor.interactive_calibration import ROUND_DURATION_S, InteractiveCalibration
from steadyedge.inputs.lens_profiles import read_lens_profile
from steadyedge.rig.file import save_rig
from steadyedge.rig.schema import Rig
from steadyedge.runtime.files import check_output_file
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import ConfigError, OutputError

_MIN_TIMEOUT_S = 2.0


def calibrate_live_board(
    rig_name: Path | None,
    output_path: Path | None,
    lens_path: Path | None,
    *,
    timeout_s: float,
    from_scratch: bool,
    force: bool,
) -> None:
    if not _MIN_TIMEOUT_S <= timeout_s < math.inf:
        raise ConfigError(
            f"--seconds {timeout_s:g}: must be finite and at least {_MIN_TIMEOUT_S:g}.",
            code="option.invalid_seconds",
        )
    rig, rig_path = resolve_rig(rig_name)
    if (
        rig_path
        and rig_path.exists()
        and (output_path is None or output_path.resolve() == rig_path.resolve())
    ):
        check_output_file(rig_path.resolve(), force=True)
    elif output_path:
        if rig_name is None and output_path.is_file() and not force:
            raise OutputError(
                f"{output_path}: already exists. Pass it as --rig to update it, or --force to replace it.",
                code="output.exists",
            )
        check_output_file(output_path, force=force, input_paths=[rig_path, lens_path])
    if from_scratch:
        rig = reset_calibration(rig, keep_lens=bool(rig.lens and rig.lens.needs_profile))
    if lens_path:
        # The profile's extrinsics and timing apply to another driver, so only its lens is used.
        rig = rig.with_lens(read_lens_profile(lens_path, rig.camera.size, rig.camera.fps).lens)
    with open_devices(rig, create_hardware(rig), rig_path) as board:
        rig = rig.with_values(hall=board.rig.hall)
        has_ois, has_readout_time = rig.hall is not None, board.camera.info.readout_ns is not None
        if needs_calibration(
            rig, has_ois=has_ois, has_readout_time=has_readout_time, retry_unobservable=True
        ):
            rig = _scan_focus(board, rig)
            result = _run_with_progress_bars(InteractiveCalibration(board, rig), timeout_s)
        else:
            result = CalibrationResult(rig)
            text = "The rig is already calibrated. Pass --afresh to recalibrate."
            emit_diagnostic("calibration.not_needed", text, level="ok")
    if save_path := output_path or (rig_path if result.estimates or lens_path else None):
        save_rig(result.rig, save_path, rig_path)
        print_to_stderr(f"Wrote {save_path}.")
    elif result.estimates:
        print_to_stderr("The values were not saved. Specify a rig file with --output to save them.")
    print(result.table())


def _scan_focus(board: Board, rig: Rig) -> Rig:
    """Autofocus a motorized lens, and return `rig` with the focus position to use for calibration."""
    if not (board.sensors and board.camera.info.can_scan_focus):
        return rig
    print_to_stderr("Hold the camera still while it focuses, aimed at a scene several metres away.")
    focus_dioptres = board.camera.scan_focus()
    return rig if focus_dioptres is None else rig.with_table("camera", focus=focus_dioptres)


def _run_with_progress_bars(calibration: InteractiveCalibration, timeout_s: float) -> CalibrationResult:
    print_to_stderr(
        "Aim at a textured scene several metres away, and wave the camera quickly for ten seconds: tilt, pan "
        "and roll it.\nOn a vehicle, drive through turns and over bumps."
    )
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task_ids = [progress.add_task(label, total=1) for label in ("time", *AXIS_LABELS)]

        def update_bars(elapsed_s: float) -> None:
            round_fraction = elapsed_s % ROUND_DURATION_S / ROUND_DURATION_S
            fractions = [round_fraction, *calibration.excitation.completion_fractions]
            for task_id, fraction in zip(task_ids, fractions, strict=True):
                progress.update(task_id, completed=fraction)

        return calibration.run_rounds(
            timeout_s, update_bars, lambda reason: print_to_stderr(f"Keep moving. {reason}")
        )
