"""An image pyramid of the luma plane, with all levels in one padded buffer."""

import numpy as np
from numpy.typing import NDArray

from steadyedge.kernels.jit import kernel
from steadyedge.kernels.planes import flatten_planes
from steadyedge_bridge.records import Plane

Uint8Array = NDArray[np.uint8]
PADDING_PX = 16
"""The width of the replicated border, which lets a tracking window extend outside the image."""
_MAX_BASE_PIXEL_COUNT = 240_000
_MAX_LEVEL_COUNT = 4
_MIN_SIDE_PX = 12


class ImagePyramid:
    """`levels[k, PADDING_PX + y, PADDING_PX + x]` is a pixel of level k, whose size is `level_sizes[k]`."""

    def __init__(self, size: tuple[int, int]) -> None:
        width, height = size
        self.downsample_factor = 1
        """The ratio of the frame size to the size of level 0."""
        while (width // self.downsample_factor) * (height // self.downsample_factor) > _MAX_BASE_PIXEL_COUNT:
            self.downsample_factor *= 2
        width, height = width // self.downsample_factor, height // self.downsample_factor
        level_count = 1 + sum(min(width, height) >> k >= _MIN_SIDE_PX for k in range(1, _MAX_LEVEL_COUNT))
        self.level_sizes = np.array([(width >> k, height >> k) for k in range(level_count)])
        self.levels = np.zeros((level_count, height + 2 * PADDING_PX, width + 2 * PADDING_PX), np.uint8)

    def build_levels(self, luma: Plane) -> None:
        if luma.dtype != np.uint8:
            luma = (luma >> 2).astype(np.uint8)
        (flat_luma,), (_, _, stride) = flatten_planes(luma)
        _build_levels(flat_luma, stride, self.downsample_factor, self.levels, self.level_sizes)

    def get_level(self, index: int) -> Uint8Array:
        """Return level `index` without its padding."""
        width, height = self.level_sizes[index]
        return self.levels[index, PADDING_PX : PADDING_PX + height, PADDING_PX : PADDING_PX + width]


@kernel
def _average_blocks(
    luma: Uint8Array, stride: int, factor: int, level: Uint8Array, width: int, height: int
) -> None:
    """Fill `level` with the means of `factor` × `factor` blocks of `luma`."""
    # `sums` holds the column sums, then their pairwise sums, and so on. LLVM vectorizes the pairwise sums for
    # NEON only if each pair is loaded as one uint32.
    row_length = width * factor
    sum_pairs = np.empty(row_length, np.uint32)
    sums = sum_pairs.view(np.uint16)
    # Above factor 16 a block's sum would overflow uint16, so a subset of its rows is sampled.
    row_count = min(factor, 256 // factor)
    shift_bits = 0
    while 1 << shift_bits < row_count * factor:
        shift_bits += 1
    for y in range(height):
        for x in range(row_length):
            sums[x] = 0
        for k in range(row_count):
            row = luma[(y * factor + k * factor // row_count) * stride :]
            for x in range(row_length):
                sums[x] += row[x]
        start_index, sum_count = 0, row_length
        while sum_count > width:
            input_pairs, output_sums = sum_pairs[start_index // 2 :], sums[start_index + sum_count :]
            start_index, sum_count = start_index + sum_count, sum_count // 2
            for x in range(sum_count):
                output_sums[x] = input_pairs[x] + (input_pairs[x] >> np.uint32(16))
        block_sums = sums[start_index:]
        output_row = level[PADDING_PX + y, PADDING_PX:]
        for x in range(width):
            output_row[x] = np.uint16(block_sums[x] + ((1 << shift_bits) >> 1)) >> np.uint16(shift_bits & 15)


@kernel
def _downsample_level(fine_level: Uint8Array, coarse_level: Uint8Array, width: int, height: int) -> None:
    """Fill `coarse_level` from `fine_level`: apply the separable filter (1, 3, 3, 1) / 8, decimate by 2."""
    sums = np.empty(2 * width + 2, np.uint16)
    for y in range(height):
        top = PADDING_PX + 2 * y - 1
        row_0, row_1 = fine_level[top, PADDING_PX - 1 :], fine_level[top + 1, PADDING_PX - 1 :]
        row_2, row_3 = fine_level[top + 2, PADDING_PX - 1 :], fine_level[top + 3, PADDING_PX - 1 :]
        for x in range(len(sums)):
            sums[x] = row_0[x] + row_3[x] + 3 * (row_1[x] + row_2[x])
        output_row, shifted_sums = coarse_level[PADDING_PX + y, PADDING_PX:], sums[2:]
        for x in range(width):
            output_row[x] = (
                np.uint16(
                    sums[2 * x] + shifted_sums[2 * x + 1] + 3 * (sums[2 * x + 1] + shifted_sums[2 * x]) + 32
                )
                >> 6
            )


@kernel
def _replicate_borders(level: Uint8Array, width: int, height: int) -> None:
    for y in range(PADDING_PX, PADDING_PX + height):
        left_pixel, right_pixel = level[y, PADDING_PX], level[y, PADDING_PX + width - 1]
        right_padding = level[y, PADDING_PX + width :]
        for x in range(PADDING_PX):
            level[y, x], right_padding[x] = left_pixel, right_pixel
    top_row, bottom_row = level[PADDING_PX], level[PADDING_PX + height - 1]
    for y in range(PADDING_PX):
        top_padding, bottom_padding = level[y], level[PADDING_PX + height + y]
        for x in range(width + 2 * PADDING_PX):
            top_padding[x], bottom_padding[x] = top_row[x], bottom_row[x]


@kernel
def _build_levels(
    luma: Uint8Array, stride: int, factor: int, levels: Uint8Array, sizes: NDArray[np.int64]
) -> None:
    for k in range(len(levels)):
        if k == 0:
            _average_blocks(luma, stride, factor, levels[0], sizes[0, 0], sizes[0, 1])
        else:
            _downsample_level(levels[k - 1], levels[k], sizes[k, 0], sizes[k, 1])
        _replicate_borders(levels[k], sizes[k, 0], sizes[k, 1])
