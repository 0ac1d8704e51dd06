"""The SIMD warp: byte shuffles for the runs that fit in a window, and gathers for the others."""

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.kernels.planes import PlaneLayout
from steadyedge.kernels.simd_int import SHUFFLE_LANE_COUNT
from steadyedge.warp.cpu.gather_kernel import gather_run
from steadyedge.warp.cpu.run_table import (
    GATHER_LIST_ROW,
    MAX_SIDE_PX,
    PARTIAL_RUN_ROW,
    RUN_LENGTH_PX,
    RunTable,
    initialize_band,
    is_mesh_representable,
)
from steadyedge.warp.cpu.shuffle_kernel import (
    RUNS_PER_BATCH,
    WINDOW_HEIGHT,
    WINDOW_WIDTH,
    interpolate_windows,
    locate_windows,
)
from steadyedge_bridge.records import Float64Array, Plane


def can_vectorize(source: Plane, layout: PlaneLayout, mesh: Float64Array, cell_px: int) -> bool:
    """Return whether the preconditions of `warp_bands` hold. Its memory safety depends on them."""
    width, height, _ = layout
    return (
        WINDOW_WIDTH <= width <= MAX_SIDE_PX
        and WINDOW_HEIGHT <= height <= MAX_SIDE_PX
        and source.nbytes < 2**31
        and is_mesh_representable(mesh, cell_px)
    )


@kernel
def warp_bands(
    sources: tuple[Plane, Plane],
    layout: PlaneLayout,
    mesh: Float64Array,
    cell_px: int,
    y_offset_px: float,
    targets: tuple[Plane, Plane],
    plane_count: int,
    table: RunTable,
) -> None:
    """Fill the first `plane_count` (1 or 2) of `targets`. Source positions are computed once for both."""
    height, width = targets[0].shape
    stride, pixel_bytes = layout[2], targets[0].itemsize
    run_count, remainder_px = width // RUN_LENGTH_PX, width % RUN_LENGTH_PX
    partial_run = table[PARTIAL_RUN_ROW].view(targets[0].dtype)
    table_address, source_addresses = table.ctypes.data, (sources[0].ctypes.data, sources[1].ctypes.data)
    target_addresses = targets[0].ctypes.data, targets[1].ctypes.data
    for row in range(height):
        if row & (cell_px - 1) == 0:
            initialize_band(table, mesh, row // cell_px, cell_px, y_offset_px)
        overflow_count = 0
        for first_run in range(0, run_count + (remainder_px > 0), RUNS_PER_BATCH):
            overflow_mask = locate_windows(table_address, first_run, layout)
            run = first_run
            while overflow_mask and run < run_count:
                table[GATHER_LIST_ROW, np.uint64(overflow_count)] = run
                overflow_count += overflow_mask & 1
                overflow_mask >>= 1
                run += 1

        row_addresses = (
            target_addresses[0] + row * width * pixel_bytes,
            target_addresses[1] + row * width * pixel_bytes,
        )
        use_windows = (
            pixel_bytes == 1 and 0 < SHUFFLE_LANE_COUNT <= run_count and 4 * overflow_count < 3 * run_count
        )
        # The last vector overlaps the previous one, so that it ends within the row.
        if use_windows and plane_count == 1:
            for first_run in range(0, run_count, SHUFFLE_LANE_COUNT):
                run = min(first_run, run_count - SHUFFLE_LANE_COUNT) if SHUFFLE_LANE_COUNT > 1 else first_run
                interpolate_windows(table_address, run, stride, (source_addresses[0],), (row_addresses[0],))
        elif use_windows:
            for first_run in range(0, run_count, SHUFFLE_LANE_COUNT):
                run = min(first_run, run_count - SHUFFLE_LANE_COUNT) if SHUFFLE_LANE_COUNT > 1 else first_run
                interpolate_windows(table_address, run, stride, source_addresses, row_addresses)

        gather_count = overflow_count if use_windows else run_count
        for plane_index in range(plane_count):
            for gather_index in range(gather_count):
                run = table[GATHER_LIST_ROW, np.uint64(gather_index)] if use_windows else gather_index
                run_address = row_addresses[plane_index] + run * RUN_LENGTH_PX * pixel_bytes
                gather_run(
                    table_address, run, layout, source_addresses[plane_index], run_address, pixel_bytes
                )
            if remainder_px:
                gather_run(
                    table_address,
                    run_count,
                    layout,
                    source_addresses[plane_index],
                    partial_run.ctypes.data,
                    pixel_bytes,
                )
                for pixel_index in range(remainder_px):
                    targets[plane_index][row, run_count * RUN_LENGTH_PX + pixel_index] = partial_run[
                        pixel_index
                    ]
