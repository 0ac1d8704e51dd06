"""The layout of a contiguous I420 buffer, for `Frame.from_i420`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadyedge_bridge.errors import InputError


def split_i420_buffer(
    buffer: NDArray[Any], size: tuple[int, int]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the Y, U and V planes without their row padding. A chroma row has half the luma stride."""
    _validate_buffer(buffer, size)
    width, height = size
    u, v = buffer[height:].reshape(2, height // 2, -1)[..., : width // 2]
    return buffer[:height, :width], u, v


def _validate_buffer(buffer: object, size: tuple[int, int]) -> None:
    if not isinstance(buffer, np.ndarray):
        raise InputError(
            f"Frame.from_i420: `buffer` must be a numpy array, got {type(buffer).__name__}.",
            code="frame.invalid_type",
        )
    if buffer.dtype != np.uint8:
        raise InputError(
            f"Frame.from_i420: `buffer` must have dtype uint8, got {buffer.dtype}.",
            code="frame.invalid_dtype",
        )
    if (
        np.shape(size) != (2,)
        or np.asarray(size).dtype.kind not in "iu"
        or any(side_px < 2 or side_px % 2 for side_px in size)
    ):
        raise InputError(
            f"Frame.from_i420: `size` must be (width, height), both positive and even, got {size}.",
            code="frame.invalid_shape",
        )
    width, row_count = size[0], size[1] * 3 // 2
    if buffer.ndim != 2 or len(buffer) != row_count or buffer.shape[1] < width or buffer.shape[1] % 2:
        raise InputError(
            f"Frame.from_i420: for `size` {size}, `buffer` must have shape ({row_count}, stride) with an "
            f"even stride of at least {width}, got {buffer.shape}. Check that its format is YUV420.",
            code="frame.invalid_shape",
        )
