"""`steadyedge run`: stabilizes a camera in real time."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import live_options, options
from steadyedge.cli.progress import print_to_stderr
from steadyedge.runtime.files import check_output_directory

_MAX_BITRATE_MBIT_S = 1000


def run_live(
    *,
    rig: live_options.BoardOption = None,
    output: Annotated[
        list[str] | None,
        Parameter(
            name=["--output", "-o"],
            allow_leading_hyphen=True,
            help="An .mp4 or .y4m file, rtsp://HOST:PORT/PATH, udp://HOST:PORT, or - for Y4M on stdout. "
            "May be repeated.",
        ),
    ] = None,
    log: Annotated[
        Path | None, Parameter(help="A directory in which to create a numbered field log.")
    ] = None,
    quality: live_options.QualityOption = None,
    seconds: live_options.SecondsOption = None,
    stabilization: options.StabilizationOptions = None,
    bitrate: Annotated[
        float | None,
        Parameter(help="The maximum H.264 bit rate in Mbit/s. Default: 5.5 at 720p30, scaled by pixel rate."),
    ] = None,
    stats: options.StatsOption = None,
    serve: live_options.ServeOption = False,
    listen: live_options.ListenOption = None,
    led: live_options.LedOption = None,
    stills: Annotated[
        Path | None, Parameter(help="The output directory for stills. Default: stills.")
    ] = None,
    snap_every: Annotated[
        float | None, Parameter(help="Capture a still at this interval, in seconds.")
    ] = None,
    button: Annotated[
        str | None, Parameter(help="The GPIO line, such as 27, of a switch to ground that captures a still.")
    ] = None,
) -> int:
    """Stabilize a live camera.

    Starts with optical flow only, adds the gyro once self-calibration succeeds, and saves that calibration
    in the rig file. No file is overwritten: if an output exists, the next numbered name is used.

    The S key, SIGUSR1, the web UI and `steadyedge snap` each capture a deblurred still during the run.
    """
    from steadyedge.board.playback import is_recording_path
    from steadyedge.cli.live_loop import run_live_loop
    from steadyedge.live.session import Live
    from steadyedge.outputs.fan_out import has_h264_output

    live_options.check_positive_option("--seconds", seconds, live_options.MAX_DURATION_S)
    live_options.check_positive_option("--bitrate", bitrate, _MAX_BITRATE_MBIT_S)
    live_options.check_positive_option("--snap-every", snap_every, live_options.MAX_DURATION_S)
    listen_address = live_options.resolve_listen_address(serve, listen)
    if log is None and listen_address is None:
        live_options.reject_unused_option("--quality", quality, "a log. Add --log or --serve")
    if not has_h264_output(output or ()):
        live_options.reject_unused_option("--bitrate", bitrate, "an H.264 output. Add an MP4, RTSP or UDP -o")
    if is_recording_path(rig):
        for option, value in ("--stills", stills), ("--snap-every", snap_every), ("--button", button):
            live_options.reject_unused_option(option, value, "a camera: a recording cannot capture stills")
    stills = stills or Path("stills")
    check_output_directory(stills)
    open_live = partial(
        Live,
        rig,
        output or (),
        log=log,
        seconds=seconds,
        bit_rate=bitrate and bitrate * 1e6,
        quality=quality or "standard",
        stills=stills,
        snap_every_s=snap_every,
        **options.parse_stabilization_options(stabilization),
    )
    if not (output or log or listen_address or stats or snap_every or button):
        print_to_stderr("No output is configured. Add -o, --log or --serve to save or view the video.")
    return run_live_loop(
        open_live, stats_path=stats, listen_address=listen_address, led_line=led, button_line=button
    )
