"""`steadyedge snap`: captures one deblurred still."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.cli.progress import print_to_stderr, show_progress
from steadyedge.runtime.files import check_output_file, write_durably


def run_snap(
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The output image: .png, .jpg or .tif.")],
    rig: Annotated[
        str | None,
        Parameter(help="A rig file, or `sim`. Default: the user's rig file, or the detected hardware."),
    ] = None,
    force: options.ForceOption = False,
) -> None:
    """Capture a sharp still in low light.

    Captures a short and a long exposure at the sensor's full resolution, and fuses them. In bright light it
    captures one frame. The frames and their sensor samples are saved beside the image as NAME.mcap. If
    `steadyedge run` is using the camera, that process captures the frames, at the video's resolution.
    """
    from steadyedge.stills.image_io import get_image_format

    get_image_format(output)
    burst_path = output.with_suffix(".mcap")
    for path in (output, burst_path):
        check_output_file(path, force=force)

    from steadyedge.board.hardware import create_hardware, open_devices, resolve_rig
    from steadyedge.bursts.full_resolution import capture_full_resolution_burst
    from steadyedge.bursts.restoration import read_burst, write_still
    from steadyedge.live.burst_ipc import compute_socket_address, request_burst_log

    resolved_rig, rig_path = resolve_rig(rig)
    if burst_log := request_burst_log(compute_socket_address(resolved_rig, rig_path)):
        print_to_stderr("A run is using the camera, so the still comes from its video.")
        write_durably(burst_path, burst_log)
    else:
        with open_devices(resolved_rig, create_hardware(resolved_rig), rig_path) as board:
            print_to_stderr("Keep the camera stationary.")
            write_durably(burst_path, capture_full_resolution_burst(board).encode_log())
    burst = read_burst(burst_path)
    print_to_stderr(f"Captured {burst.format_exposures()}.")
    write_still(burst, output, progress=show_progress)
    width, height = burst.frames[0].size
    print_to_stderr(f"Wrote {output}, {width}×{height}.")
