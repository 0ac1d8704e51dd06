"""Saves a live run's calibration results to the rig file without overwriting the user's values."""

from pathlib import Path
from typing import Any

from steadyedge.calibration.policy import apply_parameter_values, get_parameter_values
from steadyedge.calibration.result import CalibrationResult
from steadyedge.rig.file import save_rig
from steadyedge.rig.schema import Rig
from steadyedge_bridge.errors import OutputError, SteadyEdgeError

_TABLE_COMMENT = "Estimated by `steadyedge run`. Delete this table to recalibrate."


class CalibrationStore:
    """Saves results to `path`.

    An existing value is replaced only if this object wrote it and it has not been edited since.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written_values: dict[str, Any] = {}

    def save_result(self, result: CalibrationResult) -> None:
        try:
            rig = Rig.load(self.path) if self.path.exists() else Rig()
        except SteadyEdgeError as error:
            raise type(error)(f"The rig file is no longer valid. {error}", code=error.code) from error
        file_values = get_parameter_values(rig)
        new_values = {
            name: value
            for name, value in get_parameter_values(result.rig).items()
            if name in result.estimates
            and value is not None
            and file_values[name] in (None, self._written_values.get(name))
        }
        try:
            save_rig(apply_parameter_values(rig, new_values), self.path, self.path, _TABLE_COMMENT)
        except OSError as error:
            raise OutputError(
                f"{self.path}: {error.strerror}. Make the rig file writable.", code="rig.unwritable"
            ) from error
        # Reload the file, because the next call compares against values that were parsed from the file.
        saved_values = get_parameter_values(Rig.load(self.path))
        self._written_values |= {name: saved_values[name] for name in new_values}
