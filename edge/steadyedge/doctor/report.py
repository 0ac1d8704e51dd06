"""The report of `steadyedge doctor`: one line for each check."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.errors import SteadyEdgeError

Verdict = Literal["ok", "note", "FIX"]
"""`note` marks a check that passed with a possible improvement, and `FIX` marks a failed check."""


@dataclass(frozen=True)
class ReportLine:
    verdict: Verdict
    subject: str
    code: str
    """The identifier of the check or the error, such as "gyro.gravity"."""
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:<6}{self.subject:<9}{self.text}"


@dataclass
class DoctorReport:
    """Calls `on_line` as each line is added, so that the output shows which device hangs."""

    on_line: Callable[[ReportLine], object] = print
    lines: list[ReportLine] = field(default_factory=list)

    @property
    def failure_count(self) -> int:
        return sum(line.verdict == "FIX" for line in self.lines)

    def add_line(self, verdict: Verdict, code: str, text: str, *, subject: str | None = None) -> None:
        """Append a line and pass it to `on_line`. `subject` defaults to the first component of `code`."""
        line = ReportLine(verdict, subject or code.partition(".")[0], code, text)
        self.lines.append(line)
        self.on_line(line)

    def add_check(self, code: str, measurement: str, *, has_passed: bool, hint: str) -> None:
        if has_passed:
            self.add_line("ok", code, measurement)
        else:
            self.add_line("FIX", code, f"{measurement}. {hint}")

    def add_error(self, subject: str, error: SteadyEdgeError, verdict: Verdict = "FIX") -> None:
        self.add_line(verdict, error.code, str(error), subject=subject)

    def add_diagnostic(self, subject: str, diagnostic: Diagnostic) -> None:
        verdict: Verdict = "ok" if diagnostic.level == "ok" else "note"
        self.add_line(verdict, diagnostic.code, diagnostic.text, subject=subject)
