"""Conversion between OpenCV images and YUV420 planes, for `Frame.from_bgr` and `Frame.to_bgr`."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from steadyedge_bridge.errors import InputError

_RED_BLUE_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
_STRIP_ROW_COUNT = 32
YuvPlanes = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


def convert_bgr_to_yuv420(image: NDArray[Any]) -> tuple[YuvPlanes, bool]:
    """Return a copy of `image` as BT.601 planes, and whether the planes are full-range."""
    _validate_image(image)
    height, width = image.shape[:2]
    chroma_height, chroma_width = (height + 1) // 2, (width + 1) // 2
    if image.size == height * width:
        neutral_chroma = np.full((chroma_height, chroma_width), 128, np.uint8)
        return (image.reshape(height, width).copy(), neutral_chroma, neutral_chroma.copy()), True
    if height % 2 or width % 2:
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    i420 = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420 if image.shape[2] == 3 else cv2.COLOR_BGRA2YUV_I420)
    u, v = i420[2 * chroma_height :].reshape(2, chroma_height, chroma_width)
    # OpenCV takes chroma from one pixel of each 2×2 block, which aliases. Convert the block means instead.
    for first_row in range(0, chroma_height, _STRIP_ROW_COUNT):
        row_slice = slice(first_row, first_row + _STRIP_ROW_COUNT)
        strip = image[2 * row_slice.start : 2 * row_slice.stop]
        block_means = cv2.resize(strip, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        _, u[row_slice], v[row_slice] = cv2.split(
            cv2.transform(block_means, _compute_yuv_from_bgr(image.shape[2]))
        )
    return (i420[:height, :width], u, v), False


def convert_yuv420_to_bgr(planes: YuvPlanes, matrix_name: str, is_full_range: bool) -> NDArray[Any]:
    """Convert 8-bit or 10-bit `planes` to an 8-bit BGR image with the colour matrix `matrix_name`."""
    y, u, v = planes
    height, width = y.shape
    if matrix_name == "bt601" and not is_full_range and y.dtype == np.uint8 and width % 2 == height % 2 == 0:
        return cv2.cvtColorTwoPlane(y, cv2.merge([u, v]), cv2.COLOR_YUV2BGR_NV12)
    u, v = (
        cv2.resize(plane, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)[:height, :width]
        for plane in (u, v)
    )
    image = np.empty((height, width, 3), np.uint8)
    # Convert in strips: the page faults of a full-size temporary would cost more than the arithmetic.
    for first_row in range(0, height, _STRIP_ROW_COUNT):
        row_slice = slice(first_row, first_row + _STRIP_ROW_COUNT)
        yuv = cv2.merge([y[row_slice], u[row_slice], v[row_slice]])
        if yuv.dtype != np.uint8:
            yuv = cv2.convertScaleAbs(yuv, alpha=0.25)
        cv2.transform(yuv, _compute_bgr_from_yuv(matrix_name, is_full_range), image[row_slice])
    return image


def _validate_image(image: object) -> None:
    if not isinstance(image, np.ndarray):
        raise InputError(
            f"Frame.from_bgr: `image` must be a numpy array, got {type(image).__name__}. "
            "Check that reading the image succeeded.",
            code="frame.invalid_type",
        )
    if image.dtype != np.uint8:
        raise InputError(
            f"Frame.from_bgr: `image` must have dtype uint8, got {image.dtype}. Scale it to 0-255.",
            code="frame.invalid_dtype",
        )
    if image.ndim < 2 or image.shape[2:] not in [(), (1,), (3,), (4,)] or not image.size:
        raise InputError(
            "Frame.from_bgr: `image` must be greyscale, BGR or BGRA with shape (height, width[, channels]), "
            f"got shape {image.shape}.",
            code="frame.invalid_shape",
        )


@cache
def _compute_yuv_from_bgr(channel_count: int) -> NDArray[np.float64]:
    """Return the affine transform from BGR to limited-range BT.601. It ignores a fourth input channel."""
    bgr_from_yuv = np.vstack([_compute_bgr_from_yuv("bt601", False), [0, 0, 0, 1]])
    return np.insert(np.linalg.inv(bgr_from_yuv)[:3], [3] * (channel_count - 3), 0, axis=1)


@cache
def _compute_bgr_from_yuv(matrix_name: str, is_full_range: bool) -> NDArray[np.float64]:
    """Return the 3×4 affine transform from YUV to BGR."""
    red_weight, blue_weight = _RED_BLUE_LUMA_WEIGHTS[matrix_name]
    green_weight = 1 - red_weight - blue_weight
    blue_per_u, red_per_v = 2 * (1 - blue_weight), 2 * (1 - red_weight)
    matrix = np.array(
        [
            [1, blue_per_u, 0],
            [1, -blue_per_u * blue_weight / green_weight, -red_per_v * red_weight / green_weight],
            [1, 0, red_per_v],
        ]
    )
    black_yuv = np.array([0 if is_full_range else 16, 128, 128])
    if not is_full_range:
        matrix *= [255 / 219, 255 / 224, 255 / 224]
    return np.column_stack([matrix, -matrix @ black_yuv])
