"""Sliding-window 8 × 8 DCT shrinkage: the fast variant of the image prior.

The image is processed in strips of 64 blocks, which reuse one vertical transform. All scratch rows are in one
array at constant offsets, which lets the compiler vectorize across the strip.
"""

import cv2
import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.stills.denoising.transforms_8x8 import (
    BLOCK_SIZE,
    Vector8,
    apply_dct,
    compute_shrinkage_gain,
    invert_dct,
    load_vector8,
    store_vector8,
)
from steadyedge.stills.linear_light import ImageArray

_STRIP_WIDTH = 64
_ROW_STRIDE = 80
"""The length of a scratch row in floats: `_STRIP_WIDTH` plus `BLOCK_SIZE` of padding on each side."""
_IMAGE_OFFSET = 0
"""The scratch section for the vertical DCT of the image."""
_GUIDE_OFFSET = 8 * _ROW_STRIDE
"""The scratch section for the vertical DCT of the guide."""
_SUM_OFFSET = 16 * _ROW_STRIDE
"""The scratch section for the weighted sums."""
_GAIN_OFFSET = 24 * _ROW_STRIDE
"""The scratch section for the summed squared gains."""
_BLOCK_OFFSET = 25 * _ROW_STRIDE
"""The scratch section for the shrunk blocks."""
_STAGING_OFFSET, _SCRATCH_SIZE = 89 * _ROW_STRIDE, 97 * _ROW_STRIDE
_ONE = np.float32(1)


@kernel
def _apply_vertical_dct(
    scratch: ImageArray, image: ImageArray, top: int, left: int, output_offset: int
) -> None:
    for y in range(BLOCK_SIZE):
        row = image[top + y, left:]
        for x in range(_STRIP_WIDTH + BLOCK_SIZE):
            scratch[_STAGING_OFFSET + y * _ROW_STRIDE + x] = row[x]
    for x in range(_STRIP_WIDTH + BLOCK_SIZE):
        store_vector8(
            scratch,
            output_offset + x,
            _ROW_STRIDE,
            apply_dct(load_vector8(scratch, _STAGING_OFFSET + x, _ROW_STRIDE)),
        )


@kernel
def _shrink_band(scratch: ImageArray, band: int, variances: Vector8, has_guide: bool) -> None:
    """Shrink the eight coefficients of vertical frequency `band`, in each block of the strip."""
    is_thresholding = not has_guide
    for x in range(_STRIP_WIDTH):
        coefficients = apply_dct(load_vector8(scratch, _IMAGE_OFFSET + band * _ROW_STRIDE + x, 1))
        guide = (
            apply_dct(load_vector8(scratch, _GUIDE_OFFSET + band * _ROW_STRIDE + x, 1))
            if has_guide
            else coefficients
        )
        gain_0 = compute_shrinkage_gain(guide[0], variances[0], is_thresholding)
        gain_1 = compute_shrinkage_gain(guide[1], variances[1], is_thresholding)
        gain_2 = compute_shrinkage_gain(guide[2], variances[2], is_thresholding)
        gain_3 = compute_shrinkage_gain(guide[3], variances[3], is_thresholding)
        gain_4 = compute_shrinkage_gain(guide[4], variances[4], is_thresholding)
        gain_5 = compute_shrinkage_gain(guide[5], variances[5], is_thresholding)
        gain_6 = compute_shrinkage_gain(guide[6], variances[6], is_thresholding)
        gain_7 = compute_shrinkage_gain(guide[7], variances[7], is_thresholding)
        scratch[_GAIN_OFFSET + x] += (
            gain_0 * gain_0
            + gain_1 * gain_1
            + gain_2 * gain_2
            + gain_3 * gain_3
            + gain_4 * gain_4
            + gain_5 * gain_5
            + gain_6 * gain_6
            + gain_7 * gain_7
        )
        shrunk_coefficients = (
            coefficients[0] * gain_0, coefficients[1] * gain_1, coefficients[2] * gain_2,
            coefficients[3] * gain_3, coefficients[4] * gain_4, coefficients[5] * gain_5,
            coefficients[6] * gain_6, coefficients[7] * gain_7,
        )  # fmt: skip
        store_vector8(
            scratch,
            _BLOCK_OFFSET + band * BLOCK_SIZE * _ROW_STRIDE + BLOCK_SIZE + x,
            _ROW_STRIDE,
            invert_dct(shrunk_coefficients),
        )


@kernel
def _aggregate_blocks(
    scratch: ImageArray, weighted_sum: ImageArray, weights: ImageArray, top: int, left: int
) -> None:
    """Add the strip's blocks to `weighted_sum`. Sparse blocks retain less noise and have higher weights."""
    weight_row = weights[top, left:]
    for x in range(_STRIP_WIDTH):
        scratch[_STAGING_OFFSET + BLOCK_SIZE + x] = weight_row[x] = _ONE / (
            scratch[_GAIN_OFFSET + x] * scratch[_GAIN_OFFSET + x]
        )
    for x in range(BLOCK_SIZE):
        scratch[_STAGING_OFFSET + x] = scratch[_STAGING_OFFSET + BLOCK_SIZE + _STRIP_WIDTH + x] = 0
    for band in range(BLOCK_SIZE):
        for x in range(_STRIP_WIDTH + BLOCK_SIZE):
            v = load_vector8(
                scratch, _BLOCK_OFFSET + band * BLOCK_SIZE * _ROW_STRIDE + BLOCK_SIZE + x, _ROW_STRIDE - 1
            )
            taps = load_vector8(scratch, _STAGING_OFFSET + 1 + x, 1)
            scratch[_SUM_OFFSET + band * _ROW_STRIDE + x] = (
                v[0] * taps[7] + v[1] * taps[6] + v[2] * taps[5] + v[3] * taps[4]
                + v[4] * taps[3] + v[5] * taps[2] + v[6] * taps[1] + v[7] * taps[0]
            )  # fmt: skip
    for x in range(_STRIP_WIDTH + BLOCK_SIZE):
        store_vector8(
            scratch,
            _STAGING_OFFSET + x,
            _ROW_STRIDE,
            invert_dct(load_vector8(scratch, _SUM_OFFSET + x, _ROW_STRIDE)),
        )
    for y in range(BLOCK_SIZE):
        row = weighted_sum[top + y, left:]
        for x in range(_STRIP_WIDTH + BLOCK_SIZE):
            row[x] += scratch[_STAGING_OFFSET + y * _ROW_STRIDE + x]


@kernel
def _shrink_blocks(
    image: ImageArray,
    guide: ImageArray,
    variances: ImageArray,
    has_guide: bool,
    first_row: int,
    row_step: int,
) -> tuple[ImageArray, ImageArray]:
    weighted_sum, weights = np.zeros_like(image), np.zeros_like(image)
    scratch = np.zeros(_SCRATCH_SIZE, np.float32)
    for top in range(first_row, image.shape[0] - BLOCK_SIZE + 1, row_step):
        for left in range(0, image.shape[1] - BLOCK_SIZE, _STRIP_WIDTH):
            for x in range(_STRIP_WIDTH):
                scratch[_GAIN_OFFSET + x] = 0
            _apply_vertical_dct(scratch, image, top, left, _IMAGE_OFFSET)
            if has_guide:
                _apply_vertical_dct(scratch, guide, top, left, _GUIDE_OFFSET)
                for band in range(BLOCK_SIZE):
                    _shrink_band(scratch, band, load_vector8(variances, band * BLOCK_SIZE, 1), True)
            else:
                for band in range(BLOCK_SIZE):
                    _shrink_band(scratch, band, load_vector8(variances, band * BLOCK_SIZE, 1), False)
            _aggregate_blocks(scratch, weighted_sum, weights, top, left)
    return weighted_sum, weights


def shrink_plane(
    plane: ImageArray,
    variances: ImageArray,
    guide: ImageArray | None = None,
    first_row: int = 0,
    row_step: int = 1,
) -> ImageArray:
    """Denoise `plane`, using the blocks that start at `first_row` and at every `row_step` rows after it.

    `variances` (8 × 8) is the power at which each coefficient's gain is 0.5. With a `guide`, this is a Wiener
    filter that takes the signal power from `guide`. Otherwise it is a smooth threshold.
    """
    height, width = plane.shape
    right_padding = -(width + BLOCK_SIZE) % _STRIP_WIDTH + BLOCK_SIZE

    def pad_plane(array: ImageArray) -> ImageArray:
        return cv2.copyMakeBorder(
            array, BLOCK_SIZE, BLOCK_SIZE, BLOCK_SIZE, right_padding, cv2.BORDER_REFLECT
        )

    flat_variances = variances.astype(np.float32).ravel()
    flat_variances[0] = 0
    padded_plane = pad_plane(plane)
    weighted_sum, weights = _shrink_blocks(
        padded_plane,
        padded_plane if guide is None else pad_plane(guide),
        flat_variances,
        guide is not None,
        first_row,
        row_step,
    )
    box_filter = np.ones(BLOCK_SIZE, np.float32)
    weights = cv2.sepFilter2D(weights, -1, box_filter, box_filter, anchor=(BLOCK_SIZE - 1, BLOCK_SIZE - 1))
    unpadded_slices = np.s_[BLOCK_SIZE : BLOCK_SIZE + height, BLOCK_SIZE : BLOCK_SIZE + width]
    return weighted_sum[unpadded_slices] / weights[unpadded_slices]
