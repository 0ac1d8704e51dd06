"""Options that `run` and `record` share."""

from typing import Annotated, Literal

from cyclopts import Parameter

from steadyedge_bridge.errors import ConfigError

BoardOption = Annotated[
    str | None,
    Parameter(
        help="A rig file, `sim` for the simulated board, or a log or recording to play in real time. "
        "Default: the user's rig file, or the detected hardware."
    ),
]
SecondsOption = Annotated[float | None, Parameter(help="The duration of the run. Default: until Ctrl-C.")]
QualityOption = Annotated[
    Literal["none", "low", "standard", "high", "lossless"] | None,
    Parameter(help="The quality of the logged video. Default: standard."),
]
ServeOption = Annotated[bool, Parameter(negative=(), help="Serve a web UI with a preview and controls.")]
ListenOption = Annotated[
    str | None,
    Parameter(
        help="Serve the web UI at PORT or HOST:PORT instead of 127.0.0.1:8080. "
        "A non-loopback host, such as 0.0.0.0, requires a token."
    ),
]
LedOption = Annotated[
    str | None, Parameter(help="The GPIO line, such as 17, of an LED that indicates recording and faults.")
]
MAX_DURATION_S = 1e9


def resolve_listen_address(serve: bool, listen: str | None) -> str | None:
    return listen or ("127.0.0.1:8080" if serve or listen is not None else None)


def reject_unused_option(option: str, value: object, requirement: str) -> None:
    """Raise ConfigError unless `value` is None. `requirement` names the unmet prerequisite of `option`."""
    if value is not None:
        raise ConfigError(f"{option} {value}: has no effect without {requirement}.", code="option.unused")


def check_positive_option(option: str, value: float | None, max_value: float) -> None:
    if value is not None and not 0 < value <= max_value:
        raise ConfigError(
            f"{option} {value:g}: out of range. Specify a number above 0 and at most {max_value:g}.",
            code="option.out_of_range",
        )
