"""`steadyedge record`: writes a field log of a camera and its sensors."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import live_options, options


def run_record(
    directory: Annotated[Path, Parameter(help="The directory in which to create a numbered field log.")],
    /,
    *,
    rig: live_options.BoardOption = None,
    quality: live_options.QualityOption = None,
    seconds: live_options.SecondsOption = None,
    stats: options.StatsOption = None,
    serve: live_options.ServeOption = False,
    listen: live_options.ListenOption = None,
    led: live_options.LedOption = None,
) -> int:
    """Write a field log of the camera and its sensors, without stabilizing.

    The log remains readable after a power failure, and is closed before the disk is full. `stabilize`,
    `calibrate`, `replay` and `train` read it.
    """
    from steadyedge.cli.live_loop import run_live_loop
    from steadyedge.live.session import Live

    live_options.check_positive_option("--seconds", seconds, live_options.MAX_DURATION_S)
    open_live = partial(
        Live, rig, log=directory, seconds=seconds, stabilize=False, quality=quality or "standard"
    )
    listen_address = live_options.resolve_listen_address(serve, listen)
    return run_live_loop(open_live, stats_path=stats, listen_address=listen_address, led_line=led)
