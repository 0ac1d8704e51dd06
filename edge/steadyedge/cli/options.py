"""Options that several commands share."""

import json
import re
from collections.abc import Mapping
from dataclasses import make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from steadyedge.geometry.limits import check_image_size
from steadyedge.rig.stabilization import Stabilization
from steadyedge.runtime.files import atomic_output_path
from steadyedge_bridge.errors import ConfigError

GyroOption = Annotated[
    Path | None, Parameter(help="A CSV table of timestamps and three angular rates, or a .gcsv log.")
]
GyroColumnsOption = Annotated[
    str | None,
    Parameter(help="T,X,Y,Z: the time and rate columns of --gyro, by name or by number from 1."),
]
GyroUnitOption = Annotated[
    str | None,
    Parameter(help="The rate unit of --gyro: rad/s, deg/s, mrad/s, mdeg/s, rpm, or a multiple: 0.061deg/s."),
]
FramesOption = Annotated[
    Path | None,
    Parameter(help="Frame timestamps on the gyro's clock: a CSV table or `rpicam-vid --metadata`."),
]
OisOption = Annotated[Path | None, Parameter(help="A CSV table of timestamps and two OIS lens positions.")]
LensOption = Annotated[
    Path | None, Parameter(help="A lens calibration from Gyroflow, Kalibr, ROS or OpenCV.")
]
RigOption = Annotated[Path | None, Parameter(help="A rig file, as written by `steadyedge calibrate`.")]
StatsOption = Annotated[Path | None, Parameter(help="A JSON file to write statistics to.")]
ForceOption = Annotated[bool, Parameter(negative=(), help="Overwrite existing output files.")]


def _create_stabilization_arguments_type(default_text: str | None = None) -> type:
    """Create a dataclass with one option for each `Stabilization` field. None means not given.

    `default_text` replaces the sentence about the default in each option's help.
    """
    option_fields = []
    for name, field in Stabilization.model_fields.items():
        value_type: Any = str if name == "size" else field.annotation  # --size is one token, WIDTHxHEIGHT.
        help_text = field.description or ""
        if default_text:
            help_text = f"{help_text.partition(' By default')[0]} {default_text}"
        elif field.default is not None:
            help_text += f" Default: the rig's value, or {field.default}."
        option_fields.append((name, Annotated[value_type | None, Parameter(help=help_text)], None))
    # Before Python 3.12 the default module is `types`, and cyclopts expands no class of the standard library.
    return make_dataclass(
        "StabilizationArguments", option_fields, namespace={"__module__": __name__}, frozen=True, kw_only=True
    )


if TYPE_CHECKING:
    _StabilizationArguments = object
    _ReplayArguments = object
else:
    _StabilizationArguments = _create_stabilization_arguments_type()
    _ReplayArguments = _create_stabilization_arguments_type("Default: the log's value.")

StabilizationOptions = Annotated[_StabilizationArguments | None, Parameter(name="*")]
"""Expands to one option for each `Stabilization` field. Read it with `parse_stabilization_options`."""
ReplayStabilizationOptions = Annotated[_ReplayArguments | None, Parameter(name="*")]


def parse_stabilization_options(arguments: StabilizationOptions) -> dict[str, Any]:
    """Return the `arguments` that the user specified, as keywords for `Rig.with_stabilization`."""
    settings = {name: getattr(arguments, name, None) for name in Stabilization.model_fields}
    settings["size"] = parse_size(settings["size"])
    if settings["planner"] == "optimizer" and settings["model"] is not None:
        raise ConfigError(
            f"--model {settings['model']}: has no effect with --planner optimizer. Omit one of them.",
            code="option.conflict",
        )
    return {name: value for name, value in settings.items() if value is not None}


def parse_size(text: str | None) -> tuple[int, int] | None:
    """Parse a `--size` value into (width, height)."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})[x×:,](\d{1,9})", text.lower())
    if match is None:
        raise ConfigError(
            f"--size {text}: invalid size. Use WIDTHxHEIGHT, such as 1280x720.", code="option.invalid_size"
        )
    size = int(match[1]), int(match[2])
    check_image_size("--size", size)
    return size


def write_stats(path: Path, stats: Mapping[str, object]) -> None:
    with atomic_output_path(path) as temporary_path:
        temporary_path.write_text(json.dumps(stats, indent=2) + "\n", encoding="utf-8")
