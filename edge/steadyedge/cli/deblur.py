"""`steadyedge deblur`: fuses a short and a long exposure into a deblurred still."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from steadyedge.cli.options import ForceOption
from steadyedge.cli.progress import show_progress
from steadyedge.runtime.files import check_output_file
from steadyedge_bridge.errors import ConfigError


def run_deblur(
    short: Path,
    long: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=("--output", "-o"))],
    linear: Annotated[bool, Parameter(negative=())] = False,
    method: Literal["best", "paper", "short"] = "best",
    psfs: Path | None = None,
    threads: int | None = None,
    force: ForceOption = False,
) -> None:
    """Fuse a short and a long exposure into a sharp still.

    The output has the short exposure's geometry, and the long exposure's brightness, colour, bit depth and
    metadata.

    Args:
        short: The short (dark or noisy) exposure: an 8- or 16-bit PNG, JPEG or TIFF, greyscale or colour.
        long: The long (motion-blurred) exposure, of the same scene and size.
        output: The output image: .png, .jpg or .tif.
        linear: Treat pixel values as linear intensity instead of sRGB.
        method: `paper` is the published algorithm, for comparison. `short` only denoises the short exposure.
        psfs: Also write an image of each tile's estimated point spread function (PSF) to this file.
        threads: Thread count. Default: the CPU count, at most 4, or 1 above 9 MP in colour to limit memory.
    """
    from steadyedge.stills.image_io import get_image_format, read_image, write_image

    if psfs is not None and psfs.resolve() == output.resolve():
        raise ConfigError(
            f"{psfs}: --psfs and --output are the same file. Use a different path for --psfs.",
            code="deblur.duplicate_output",
        )
    for path in filter(None, (output, psfs)):
        get_image_format(path)
        check_output_file(path, force=force, input_paths=(short, long))
    first_image, second_image = read_image(short), read_image(long)

    from steadyedge.stills import restore

    result = restore.deblur(
        first_image, second_image, method=method, linear=linear, threads=threads, progress=show_progress
    )
    write_image(output, result.image, (first_image if result.swapped else second_image).metadata)
    if psfs is not None:
        write_image(psfs, result.psf_picture())
