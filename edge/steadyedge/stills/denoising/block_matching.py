"""Collaborative shrinkage of similar blocks, which recovers edges and patterns that single blocks cannot.

A group is eight 8 × 8 blocks with a separable 3D transform. The group is the innermost index of a batch, so
that the transforms vectorize. Thresholding uses the Haar basis and Wiener filtering uses the DCT basis, so
that the Wiener filter does not reinforce the errors of its guide.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.stills.denoising.transforms_8x8 import (
    BLOCK_SIZE,
    apply_dct,
    apply_haar,
    compute_shrinkage_gain,
    invert_dct,
    invert_haar,
    load_vector8,
    store_vector8,
)
from steadyedge.stills.linear_light import ImageArray, to_float32

_REFERENCE_STEP_PX = 4
_SEARCH_RADIUS_PX = 8
_GROUPS_PER_BATCH = 32
_ROW_STRIDE = BLOCK_SIZE * _GROUPS_PER_BATCH
_BLOCK_STRIDE = BLOCK_SIZE * _ROW_STRIDE + 16
"""The distance between a group's blocks, in floats. The padding maps them to different cache sets."""
_BATCH_BUFFER_SIZE = BLOCK_SIZE * _BLOCK_STRIDE
_KAISER_WINDOW = to_float32(np.kaiser(BLOCK_SIZE, 2.0))


@cache
def _compute_haar_from_dct_power() -> ImageArray:
    """Return the matrix that maps the variances of DCT coefficients to those of Haar coefficients."""
    haar_matrix, dct_matrix = (
        np.array([transform(tuple(unit_vector)) for unit_vector in np.eye(BLOCK_SIZE)])
        for transform in (apply_haar, apply_dct)
    )
    return np.asarray((haar_matrix.T @ dct_matrix) ** 2)


def _list_block_starts(length: int) -> ImageArray:
    return np.asarray(np.r_[0 : length - BLOCK_SIZE : _REFERENCE_STEP_PX, length - BLOCK_SIZE])


@kernel
def _find_similar_blocks(guide: ImageArray, block_tops: ImageArray, block_lefts: ImageArray) -> ImageArray:
    """Return each group's blocks as flat indices, sorted by squared distance from the reference block."""
    height, width = guide.shape
    groups = np.empty((len(block_tops), len(block_lefts), BLOCK_SIZE), np.uint32)
    distances, max_distances = (
        np.empty((len(block_lefts), BLOCK_SIZE), np.float32),
        np.empty(len(block_lefts), np.float32),
    )
    column_sums, block_sums = np.empty(width, np.float32), np.empty(width, np.float32)
    flat_guide = guide.ravel()
    for row, top in enumerate(block_tops):
        matches = groups[row]
        for i, left in enumerate(block_lefts):
            matches[i], distances[i], max_distances[i] = top * width + left, np.inf, np.inf
            distances[i, 0] = -1
        for dy in range(max(-_SEARCH_RADIUS_PX, -top), min(_SEARCH_RADIUS_PX, height - BLOCK_SIZE - top) + 1):
            for dx in range(-_SEARCH_RADIUS_PX, _SEARCH_RADIUS_PX + 1):
                if not dy and not dx:
                    continue
                first_column, column_count = max(-dx, 0), width - abs(dx)
                reference, candidate = (
                    flat_guide[top * width + first_column :],
                    flat_guide[(top + dy) * width + first_column + dx :],
                )
                for x in range(column_count):
                    column_sum = np.float32(0)
                    for y in range(BLOCK_SIZE):
                        index = np.uint64(y * width + x)
                        column_sum += (reference[index] - candidate[index]) ** 2
                    column_sums[x] = column_sum
                block_sums[:] = np.inf
                valid_sums = block_sums[first_column:]
                for x in range(column_count - BLOCK_SIZE + 1):
                    sums = load_vector8(column_sums, x, 1)
                    valid_sums[x] = (
                        sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7]
                    )
                for i in range(len(block_lefts)):
                    distance = block_sums[np.uint64(block_lefts[i])]
                    if distance < max_distances[i]:
                        rank = BLOCK_SIZE - 1
                        while distance < distances[i, rank - 1]:
                            distances[i, rank], matches[i, rank] = (
                                distances[i, rank - 1],
                                matches[i, rank - 1],
                            )
                            rank -= 1
                        distances[i, rank], matches[i, rank] = (
                            distance,
                            (top + dy) * width + block_lefts[i] + dx,
                        )
                        max_distances[i] = distances[i, BLOCK_SIZE - 1]
    return groups.reshape(-1, BLOCK_SIZE)


@kernel
def _transform_axis(
    batch: ImageArray, start: int, vector_count: int, stride: int, use_dct: bool, is_inverse: bool
) -> None:
    view = batch[start:]
    if use_dct:
        for x in range(vector_count):
            store_vector8(
                view,
                x,
                stride,
                invert_dct(load_vector8(view, x, stride))
                if is_inverse
                else apply_dct(load_vector8(view, x, stride)),
            )
    else:
        for x in range(vector_count):
            store_vector8(
                view,
                x,
                stride,
                invert_haar(load_vector8(view, x, stride))
                if is_inverse
                else apply_haar(load_vector8(view, x, stride)),
            )


@kernel
def _transform_batch(batch: ImageArray, use_dct: bool, is_inverse: bool) -> None:
    for block in range(BLOCK_SIZE):
        for row in range(BLOCK_SIZE):
            _transform_axis(
                batch,
                block * _BLOCK_STRIDE + row * _ROW_STRIDE,
                _GROUPS_PER_BATCH,
                _GROUPS_PER_BATCH,
                use_dct,
                is_inverse,
            )
        _transform_axis(batch, block * _BLOCK_STRIDE, _ROW_STRIDE, _ROW_STRIDE, use_dct, is_inverse)
    _transform_axis(batch, 0, BLOCK_SIZE * _ROW_STRIDE, _BLOCK_STRIDE, False, is_inverse)


@kernel
def _load_batch(batch: ImageArray, plane: ImageArray, width: int, groups: ImageArray, use_dct: bool) -> None:
    """Copy the blocks of `groups` from the flat `plane` into `batch`, and apply the forward transform."""
    for block in range(BLOCK_SIZE):
        for lane in range(len(groups)):
            source, destination = plane[groups[lane, block] :], batch[block * _BLOCK_STRIDE + lane :]
            for y in range(BLOCK_SIZE):
                for x in range(BLOCK_SIZE):
                    destination[y * _ROW_STRIDE + x * _GROUPS_PER_BATCH] = source[np.uint64(y * width + x)]
    _transform_batch(batch, use_dct, False)


@kernel
def _filter_groups(
    plane: ImageArray,
    guide: ImageArray,
    variances: ImageArray,
    width: int,
    groups: ImageArray,
    has_guide: bool,
) -> tuple[ImageArray, ImageArray]:
    weighted_sum, weights = np.zeros_like(plane), np.zeros_like(plane)
    batch, guide_batch = np.zeros(_BATCH_BUFFER_SIZE, np.float32), np.zeros(_BATCH_BUFFER_SIZE, np.float32)
    squared_gain_sums = np.empty(_GROUPS_PER_BATCH, np.float32)
    for start in range(0, len(groups), _GROUPS_PER_BATCH):
        batch_groups = groups[start : start + _GROUPS_PER_BATCH]
        _load_batch(batch, plane, width, batch_groups, has_guide)
        if has_guide:
            _load_batch(guide_batch, guide, width, batch_groups, has_guide)
        else:
            for i in range(_BATCH_BUFFER_SIZE):
                guide_batch[i] = batch[i]
        squared_gain_sums[:] = 0
        for block in range(BLOCK_SIZE):
            for index in range(BLOCK_SIZE * BLOCK_SIZE):
                coefficients, guide_coefficients = (
                    batch[block * _BLOCK_STRIDE + index * _GROUPS_PER_BATCH :],
                    guide_batch[block * _BLOCK_STRIDE + index * _GROUPS_PER_BATCH :],
                )
                variance: Any = variances[index] if block or index else np.float32(0)
                for lane in range(len(squared_gain_sums)):
                    gain = compute_shrinkage_gain(guide_coefficients[lane], variance, not has_guide)
                    coefficients[lane] *= gain
                    squared_gain_sums[lane] += gain * gain
        _transform_batch(batch, has_guide, True)
        for block in range(BLOCK_SIZE):
            for lane in range(len(batch_groups)):
                group_weight = np.float32(1) / squared_gain_sums[lane]
                destination, source = (
                    weighted_sum[batch_groups[lane, block] :],
                    batch[block * _BLOCK_STRIDE + lane :],
                )
                weights[batch_groups[lane, block]] += group_weight
                for y in range(BLOCK_SIZE):
                    for x in range(BLOCK_SIZE):
                        destination[np.uint64(y * width + x)] += source[
                            y * _ROW_STRIDE + x * _GROUPS_PER_BATCH
                        ] * (group_weight * _KAISER_WINDOW[y] * _KAISER_WINDOW[x])
    return weighted_sum, weights


def match_blocks(guide: ImageArray) -> ImageArray:
    """Group each reference block of `guide` with the seven most similar blocks in its search window."""
    return _find_similar_blocks(np.ascontiguousarray(guide), *map(_list_block_starts, guide.shape))


def shrink_groups(
    plane: ImageArray, variances: ImageArray, guide: ImageArray | None, groups: ImageArray
) -> ImageArray:
    """Denoise `plane` with `groups` from `match_blocks`. `variances` and `guide` are as in `shrink_plane`."""
    if guide is None:
        variances = _compute_haar_from_dct_power() @ variances @ _compute_haar_from_dct_power().T
    arrays = (plane, plane if guide is None else guide, variances)
    flat_plane, flat_guide, flat_variances = (to_float32(array).ravel() for array in arrays)
    accumulators = _filter_groups(
        flat_plane, flat_guide, flat_variances, plane.shape[1], groups, guide is not None
    )
    weighted_sum, weights = (accumulator.reshape(plane.shape) for accumulator in accumulators)
    anchor = (BLOCK_SIZE - 1, BLOCK_SIZE - 1)
    return weighted_sum / cv2.sepFilter2D(
        weights, -1, _KAISER_WINDOW, _KAISER_WINDOW, anchor=anchor, borderType=cv2.BORDER_CONSTANT
    )
