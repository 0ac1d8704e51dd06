"""Supported image dimensions."""

from pathlib import Path

from steadyedge_bridge.errors import InputError

MIN_IMAGE_SIDE_PX = 32
MAX_IMAGE_SIDE_PX = 8192


def check_image_size(source: Path | str, size: tuple[int, int]) -> None:
    """Raise `InputError` if `size` is too small for feature tracking or too large for memory."""
    if min(size) < MIN_IMAGE_SIDE_PX or max(size) > MAX_IMAGE_SIDE_PX:
        raise InputError(
            f"{source}: the image size is {size[0]}×{size[1]}, "
            f"but width and height must be {MIN_IMAGE_SIDE_PX} to {MAX_IMAGE_SIDE_PX} pixels.",
            code="image.size_out_of_range",
        )
