"""`steadyedge doctor`: checks a board's devices, prints a report and writes a rig file."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.runtime.files import check_output_file
from steadyedge_bridge.errors import ConfigError


def run_doctor(
    *,
    rig: Annotated[
        str | None,
        Parameter(help="A rig file, or `sim` for a simulated board. By default, this board's rig file."),
    ] = None,
    output: Annotated[
        Path | None,
        Parameter(
            name=["--output", "-o"],
            help="The rig file to write. By default, this board's rig file, if it does not exist yet.",
        ),
    ] = None,
    force: options.ForceOption = False,
) -> int:
    """Discover the camera and the sensors, measure them for a few seconds, and report what to fix.

    Keep the board stationary during the measurement. The exit status is 1 if a check fails.
    """
    if force and output is None:
        raise ConfigError(
            "--force requires --output. Without it, an existing rig file is never replaced.",
            code="option.requires_output",
        )

    from steadyedge.board.hardware import create_hardware, resolve_rig
    from steadyedge.calibration.policy import has_essential_parameters
    from steadyedge.doctor.checks import check_board
    from steadyedge.doctor.report import DoctorReport
    from steadyedge.rig.file import save_rig

    initial_rig, rig_path = resolve_rig(rig)
    if output:
        check_output_file(output, force=force, input_paths=[rig_path])
    elif rig_path and not rig_path.exists():
        output = rig_path
    report = DoctorReport(lambda line: print(line, flush=True))
    discovered_rig = check_board(initial_rig, create_hardware(initial_rig), report)

    print()
    if report.failure_count:
        print(f"{report.failure_count} to fix. Then run this again.")
    if discovered_rig is None:
        print("Without a camera, no rig file is written. `steadyedge doctor --rig sim` needs no hardware.")
        return 1
    if output:
        save_rig(discovered_rig, output, rig_path)
        print(f"Wrote {output}.")
    if not report.failure_count:
        rig_name = rig if output is None or output == rig_path else str(output)
        is_ready = discovered_rig.gyro.chip == "none" or has_essential_parameters(discovered_rig)
        has_rig_file = output is not None or rig_path is not None
        command = "calibrate" if has_rig_file and not is_ready else "run"
        rig_option = f" --rig {shlex.quote(rig_name)}" if rig_name else ""
        print(f"Nothing to fix. Next: steadyedge {command}{rig_option}")
    return int(report.failure_count > 0)
