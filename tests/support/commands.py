"""Runs the `steadyedge` command in the test's process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from steadyedge.cli.main import main
from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.errors import SteadyEdgeError
from tests.support.assertions import collect_diagnostics


@dataclass(frozen=True)
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str
    diagnostics: list[Diagnostic]
    error: SteadyEdgeError | None
    """The error that ended the command, if any."""

    @property
    def diagnostic_codes(self):
        return [diagnostic.code for diagnostic in self.diagnostics]

    @property
    def error_code(self):
        return self.error and self.error.code


def run_command(*arguments):
    stdout, stderr, exit_status, error = io.StringIO(), io.StringIO(), 0, None
    with redirect_stdout(stdout), redirect_stderr(stderr), collect_diagnostics() as collector:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            exit_status = exit_request.code or 0
            if isinstance(exit_request.__context__, SteadyEdgeError):
                error = exit_request.__context__
    return CommandResult(exit_status, stdout.getvalue(), stderr.getvalue(), collector.diagnostics, error)
