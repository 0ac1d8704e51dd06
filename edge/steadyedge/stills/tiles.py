"""Tile geometry, overlap blending and parallel processing of tiles."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import cv2
import numpy as np

from steadyedge.runtime.progress import ProgressCallback
from steadyedge.stills.linear_light import ImageArray, to_float32
from steadyedge_bridge.records import Float64Array

TileResult = TypeVar("TileResult")


@dataclass(frozen=True)
class Region:
    """A rectangle of pixels, which may extend outside the image. `bottom` and `right` are exclusive."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[Any, slice, slice]:
        """The index of this region in a plane or a stack of planes."""
        return ..., slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def centre_px(self) -> tuple[float, float]:
        """The centre as (x, y)."""
        return (self.left + self.right - 1) / 2, (self.top + self.bottom - 1) / 2

    def add_margin(self, margin_y: int, margin_x: int) -> "Region":
        return Region(
            self.top - margin_y, self.bottom + margin_y, self.left - margin_x, self.right + margin_x
        )

    def clip_to_shape(self, shape: tuple[int, ...]) -> "Region":
        """Return the intersection with an image of `shape`."""
        return Region(
            max(self.top, 0), min(self.bottom, shape[-2]), max(self.left, 0), min(self.right, shape[-1])
        )

    def get_relative_slices(self, outer_region: "Region") -> tuple[Any, slice, slice]:
        """Return the index of this region in an array that covers `outer_region`."""
        top, left = outer_region.top, outer_region.left
        return Region(self.top - top, self.bottom - top, self.left - left, self.right - left).slices

    def extract_planes(self, planes: ImageArray, border_type: int = cv2.BORDER_REFLECT) -> ImageArray:
        """Return this region of `planes` as float32. Pixels outside the image follow `border_type`."""
        valid_region = self.clip_to_shape(planes.shape)
        border_widths = (
            valid_region.top - self.top,
            self.bottom - valid_region.bottom,
            valid_region.left - self.left,
            self.right - valid_region.right,
        )
        return np.stack(
            [
                cv2.copyMakeBorder(to_float32(plane), *border_widths, border_type)
                for plane in planes[valid_region.slices]
            ]
        )

    def compute_blend_weights(self, overlap_px: int, shape: tuple[int, ...]) -> ImageArray:
        """Return the cross-fade weights of this tile with a margin of `overlap_px`, clipped to `shape`."""

        def compute_ramp(start: int, stop: int, length: int) -> ImageArray:
            positions = (
                np.arange(max(start - overlap_px, 0), min(stop + overlap_px, length), dtype=np.float32) + 0.5
            )
            fade_in = (
                (positions - start + overlap_px) / (2 * overlap_px) if start else np.ones_like(positions)
            )
            fade_out = (
                (stop + overlap_px - positions) / (2 * overlap_px)
                if stop < length
                else np.ones_like(positions)
            )
            return np.minimum(np.minimum(fade_in, fade_out), 1)

        return np.outer(
            compute_ramp(self.top, self.bottom, shape[-2]), compute_ramp(self.left, self.right, shape[-1])
        )


def compute_grid_shape(shape: tuple[int, ...], tile_size_px: float) -> tuple[int, int]:
    """Return the row and column counts that give square tiles of approximately `tile_size_px`."""
    return max(round(shape[-2] / tile_size_px), 1), max(round(shape[-1] / tile_size_px), 1)


def list_tiles(shape: tuple[int, ...], grid_shape: tuple[int, ...]) -> list[Region]:
    """Return the tiles of an image of `shape`, in row-major order."""
    y_edges, x_edges = (
        [length * index // tile_count for index in range(tile_count + 1)]
        for length, tile_count in zip(shape[-2:], grid_shape, strict=True)
    )
    return [Region(*y_range, *x_range) for y_range in pairwise(y_edges) for x_range in pairwise(x_edges)]


def compute_tile_centres_px(shape: tuple[int, ...], grid_shape: tuple[int, ...]) -> Float64Array:
    return np.array([tile.centre_px for tile in list_tiles(shape, grid_shape)])


class TileExecutor:
    """Maps a function over tiles. Results are ordered, so the output is independent of `thread_count`."""

    def __init__(self, thread_count: int = 1, progress: ProgressCallback | None = None) -> None:
        self._thread_count = thread_count
        self._progress = progress

    def map_tiles(
        self, description: str, function: Callable[..., TileResult], *argument_lists: Any
    ) -> Iterable[TileResult]:
        tile_results = self._iter_results(function, argument_lists)
        return (
            self._progress(tile_results, description, len(argument_lists[0]))
            if self._progress
            else tile_results
        )

    def _iter_results(
        self, function: Callable[..., TileResult], argument_lists: tuple[Any, ...]
    ) -> Iterator[TileResult]:
        if self._thread_count == 1 or len(argument_lists[0]) == 1:
            yield from map(function, *argument_lists)
            return
        with ThreadPoolExecutor(self._thread_count) as thread_pool:
            yield from thread_pool.map(function, *argument_lists)
