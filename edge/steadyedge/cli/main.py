"""Entry point of the `steadyedge` command: imports one subcommand, runs it and prints its errors."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from types import FrameType
from typing import NoReturn

from steadyedge.cli.progress import print_diagnostics, print_to_stderr
from steadyedge_bridge.errors import ConfigError, SteadyEdgeError

_BUILTIN_COMMANDS = {
    "stabilize": "steadyedge.cli.stabilize:run_stabilize",
    "calibrate": "steadyedge.cli.calibrate:run_calibrate",
    "doctor": "steadyedge.cli.doctor:run_doctor",
    "run": "steadyedge.cli.run:run_live",
    "record": "steadyedge.cli.record:run_record",
    "snap": "steadyedge.cli.snap:run_snap",
    "deblur": "steadyedge.cli.deblur:run_deblur",
    "bench": "steadyedge.cli.bench:run_bench",
}
"""The `module:function` of each built-in command. Other commands are `steadyedge.commands` entry points."""
_SELF_REPORTING_COMMANDS = ("run", "record", "doctor")
"""Commands that print their own diagnostics: `doctor` in its report, `run` and `record` from the main loop,
because a terminal can block the emitting thread."""
# The summaries are defined here so that `--help` imports no command module.
_COMMAND_SUMMARIES = {
    "demo": "Stabilize a simulated clip, and write a side-by-side comparison.",
    "stabilize": "Stabilize a recording.",
    "calibrate": "Estimate gyro extrinsics, time offset and focal length, and write a rig file.",
    "doctor": "Detect and test a board's camera and sensors.",
    "run": "Stabilize a live camera.",
    "record": "Record a field log.",
    "replay": "Replay field logs through the stabilizer.",
    "report": "Write an HTML report with the metrics of a recording or a result.",
    "export": "Export a field log for other tools.",
    "snap": "Capture a deblurred still in low light.",
    "deblur": "Restore a sharp still from a short and a long exposure.",
    "train": "Train the learned planner.",
    "convert": "Convert a trained network to a LiteRT model.",
    "bench": "Measure CPU time per frame on this machine.",
}
_EXTRA_BY_MODULE = {"jinja2": "host", "matplotlib": "host", "keras": "convert", "tensorflow": "convert"}
_USAGE_ERROR_STATUS = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `steadyedge` command. A subcommand's non-zero integer result is the exit status."""
    name, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    _configure_process()
    try:
        if name in ("-h", "--help"):
            print(_format_help())
        elif name == "--version":
            from importlib.metadata import version

            print(version("steadyedge"))
        else:
            with nullcontext() if name in _SELF_REPORTING_COMMANDS else print_diagnostics():
                _run_command(name, command_arguments)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except SteadyEdgeError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _configure_process() -> None:
    # The matrices are small: BLAS threads would only busy-wait, and take CPU time from the video pipeline.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports allocate many long-lived objects, which the garbage collector would otherwise scan repeatedly.
    gc.set_threshold(100_000)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is signal.SIG_DFL:  # Preserve the SIG_IGN that `nohup` sets.
            signal.signal(signal_number, _exit_on_signal)


def _run_command(name: str, arguments: list[str]) -> None:
    from cyclopts import App, CycloptsError, Parameter

    module_name, _, function_name = _resolve_command(name).partition(":")
    app = App(
        name=f"steadyedge {name}",
        version_flags=(),
        default_parameter=Parameter(negative_iterable=()),
        result_action="return_value",
    )
    app["--help"].group = "Parameters"
    try:
        app.default(getattr(import_module(module_name), function_name))
        exit_status = app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        _exit_with_error(f"{error}\nSee `steadyedge {name} --help`.", _USAGE_ERROR_STATUS)
    except ModuleNotFoundError as error:
        extra = _EXTRA_BY_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        raise ConfigError(
            f"`{name}` requires {error.name}. In the steadyedge checkout, run: pip install '.[{extra}]'",
            code="command.missing_extra",
        ) from error
    except SystemError as error:
        # numba wraps an exception from a signal handler in SystemError while a kernel is returning arrays.
        root_cause: BaseException = error
        while root_cause.__cause__:
            root_cause = root_cause.__cause__
        if isinstance(root_cause, KeyboardInterrupt | SystemExit):
            raise root_cause from None
        raise
    if isinstance(exit_status, int) and exit_status:
        sys.exit(exit_status)


def _resolve_command(name: str) -> str:
    """Return a command's `module:function` reference, or exit with a usage error."""
    if name in _BUILTIN_COMMANDS:
        return _BUILTIN_COMMANDS[name]
    plugin_commands = _find_plugin_commands()
    if name not in plugin_commands:
        from difflib import get_close_matches

        suggestions = get_close_matches(name, [*_BUILTIN_COMMANDS, *plugin_commands], n=1)
        hint = f"Did you mean `{suggestions[0]}`?" if suggestions else "See `steadyedge --help`."
        _exit_with_error(f"unknown command `{name}`. {hint}", _USAGE_ERROR_STATUS)
    return plugin_commands[name]


def _find_plugin_commands() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point.value for entry_point in entry_points(group="steadyedge.commands")}


def _format_help() -> str:
    names = dict.fromkeys([*_COMMAND_SUMMARIES, *_find_plugin_commands()])
    return "\n".join(
        [
            "Usage: steadyedge COMMAND [OPTIONS]",
            "",
            "Live video stabilization and two-exposure deblurring for Raspberry Pi and Jetson.",
            "",
            *(f"  {name:<10} {_COMMAND_SUMMARIES.get(name, '')}" for name in names),
            "",
            "`steadyedge COMMAND --help` lists a command's options. `--version` prints the version.",
        ]
    )


def _exit_on_signal(signal_number: int, _frame: FrameType | None) -> NoReturn:
    """Unwind the stack as Ctrl-C does, so that devices are closed and partial files are removed."""
    sys.exit(128 + signal_number)


def _exit_with_error(message: str, exit_status: int = 1) -> NoReturn:
    print_to_stderr(f"steadyedge: {message}")
    sys.exit(exit_status)
