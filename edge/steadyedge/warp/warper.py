"""Warps complete frames, on one or more threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from steadyedge.kernels.planes import PlaneLayout, flatten_planes
from steadyedge.warp.buffer_pool import BufferPool
from steadyedge.warp.cpu.run_table import create_run_table
from steadyedge.warp.cpu.scalar_kernel import warp_pixels
from steadyedge.warp.cpu.simd_kernel import can_vectorize, warp_bands
from steadyedge_bridge.records import Float64Array, Frame, Plane

CELL_SIZES_PX = 2, 4, 8, 16, 32, 64
CHROMA_SITE_PX = 0.0, 0.5
"""The (x, y) luma position of chroma sample (0, 0): left-sited, as in H.264 and HEVC."""


class Warper:
    """Resamples frames bilinearly, with an error of at most one code value. It is not thread-safe."""

    def __init__(self, thread_count: int = 1) -> None:
        self._run_tables = [create_run_table() for _ in range(thread_count)]
        self._executor = ThreadPoolExecutor(thread_count, "warp")  # Threads start on the first submission.
        self._buffer_pool = BufferPool()

    def warp_frame(
        self, frame: Frame, mesh: NDArray[np.float32], cell_px: int, size: tuple[int, int]
    ) -> tuple[Plane, Plane, Plane]:
        """Return Y, U and V planes of `size` (width, height), which the caller owns.

        Output luma pixel (j * cell_px, i * cell_px) samples the input luma at mesh[i, j], an (x, y) position
        with pixel centres at integers. Positions are bilinear within a cell, and clamped to the input.
        """
        width, height, cell_px = int(size[0]), int(size[1]), int(cell_px)
        _validate_arguments(frame, mesh, cell_px, width, height)
        y, u, v = self._allocate_planes(width, height, frame.y.dtype)
        luma_mesh = np.array(mesh, np.float64, order="C")
        chroma_mesh = luma_mesh / 2
        chroma_mesh[..., 1] -= CHROMA_SITE_PX[1] / 2
        plane_jobs = (
            (*flatten_planes(frame.y), luma_mesh, cell_px, 0.0, [y]),
            (*flatten_planes(frame.u, frame.v), chroma_mesh, cell_px // 2, CHROMA_SITE_PX[1] / 2, [u, v]),
        )

        def run_jobs(thread_index: int) -> None:
            for job in plane_jobs:
                self._warp_partition(thread_index, *job)

        futures = [
            self._executor.submit(run_jobs, thread_index) for thread_index in range(1, len(self._run_tables))
        ]
        run_jobs(0)
        for future in futures:
            future.result()
        return y, u, v

    def close(self) -> None:
        """Stop the worker threads."""
        self._executor.shutdown()

    def _allocate_planes(
        self, width: int, height: int, dtype: np.dtype[np.generic]
    ) -> tuple[Plane, Plane, Plane]:
        chroma_shape = (height + 1) // 2, (width + 1) // 2
        luma_count, chroma_count = width * height, chroma_shape[0] * chroma_shape[1]
        pixels = self._buffer_pool.allocate_buffer((luma_count + 2 * chroma_count) * dtype.itemsize).view(
            dtype
        )
        u, v = pixels[luma_count:].reshape(2, *chroma_shape)
        return pixels[:luma_count].reshape(height, width), u, v

    def _warp_partition(
        self,
        thread_index: int,
        sources: list[Plane],
        layout: PlaneLayout,
        mesh: Float64Array,
        cell_px: int,
        y_offset_px: float,
        targets: list[Plane],
    ) -> None:
        """Warp the rows of cells that belong to `thread_index`. All `sources` have the same `layout`."""
        start_band, stop_band = (
            (len(mesh) - 1) * index // len(self._run_tables) for index in (thread_index, thread_index + 1)
        )
        # Test the whole mesh, so that all threads select the same kernel.
        use_simd = can_vectorize(sources[0], layout, mesh, cell_px)
        mesh = mesh[start_band : stop_band + 1]
        targets = [target[start_band * cell_px : stop_band * cell_px] for target in targets]
        if use_simd:
            source_pair, target_pair = (sources[0], sources[-1]), (targets[0], targets[-1])
            run_table = self._run_tables[thread_index]
            warp_bands(source_pair, layout, mesh, cell_px, y_offset_px, target_pair, len(targets), run_table)
        else:
            for source, target in zip(sources, targets, strict=True):
                warp_pixels(source, layout, mesh, cell_px, y_offset_px, target)


def _validate_arguments(
    frame: Frame, mesh: NDArray[np.float32], cell_px: int, width: int, height: int
) -> None:
    """Raise `ValueError` for arguments that would cause an out-of-bounds access in a kernel."""
    if cell_px not in CELL_SIZES_PX:
        raise ValueError(f"cell_px is {cell_px}; expected one of {CELL_SIZES_PX}")
    if min(width, height, *frame.size) < 1:
        raise ValueError(f"frame.size {frame.size} and size {(width, height)} must both be at least 1 × 1")
    expected_shape = -(-height // cell_px) + 1, -(-width // cell_px) + 1, 2
    if mesh.shape != expected_shape:
        raise ValueError(f"mesh.shape is {mesh.shape}; expected {expected_shape} for this size and cell_px")
    chroma_shape = (frame.size[1] + 1) // 2, (frame.size[0] + 1) // 2
    if not frame.u.shape == frame.v.shape == chroma_shape:
        raise ValueError(
            f"frame.u and frame.v have shapes {frame.u.shape} and {frame.v.shape}; expected {chroma_shape}"
        )
    if frame.y.dtype not in (np.uint8, np.uint16) or not frame.y.dtype == frame.u.dtype == frame.v.dtype:
        raise ValueError(
            f"the planes have dtypes {frame.y.dtype}, {frame.u.dtype} and {frame.v.dtype}; "
            "expected all uint8 or all uint16"
        )
