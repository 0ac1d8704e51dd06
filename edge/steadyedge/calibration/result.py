"""The result of a calibration, and its printed table."""

from dataclasses import dataclass, field

from steadyedge.calibration.policy import PARAMETER_LABELS, find_missing_parameters
from steadyedge.rig.schema import Rig
from steadyedge_bridge.diagnostics import Diagnostic, publish_diagnostic


@dataclass(frozen=True)
class CalibrationResult:
    rig: Rig
    """The input rig, with the estimated values added."""
    estimates: dict[str, str] = field(default_factory=dict)
    """Each estimated parameter's value and standard error, formatted for display."""
    unobservable_parameters: tuple[str, ...] = ()
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """The solver's diagnostics. They are unpublished, because the caller may discard this result."""
    is_gyro_mismatched: bool = False
    """Whether the gyro's rotation is inconsistent with the optical flow."""

    @property
    def notices(self) -> list[str]:
        return [diagnostic.text for diagnostic in self.diagnostics]

    @property
    def failure(self) -> Diagnostic | None:
        """The reason why the solver estimated nothing. None if it succeeded, or if `rig` was complete."""
        return None if self.estimates else next(iter(self.diagnostics), None)

    def publish_diagnostics(self) -> None:
        for diagnostic in self.diagnostics:
            publish_diagnostic(diagnostic)

    def table(self) -> str:
        """Format one line for each parameter that was estimated, unobservable or provided."""
        lines, missing_parameters = [], find_missing_parameters(self.rig)
        for name, label in PARAMETER_LABELS.items():
            if name in self.estimates:
                lines.append(f"{label:<14}{self.estimates[name]}")
            elif name in self.unobservable_parameters:
                lines.append(f"{label:<14}unobservable in this video; the default is used")
            elif name not in missing_parameters:
                lines.append(f"{label:<14}provided")
        return "\n".join(lines)
