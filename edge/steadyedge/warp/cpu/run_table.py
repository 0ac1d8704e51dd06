"""The table of source positions for the runs of one output row.

A *run* is eight adjacent output pixels, and has one int32 column in the table. A *band* is a row of mesh
cells; within it, the entries change by a constant per output row. Qn is fixed point with n fractional bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadyedge.kernels.jit import kernel
from steadyedge.kernels.simd_int import IntVector
from steadyedge.warp.cpu.scalar_kernel import interpolate_cell_row
from steadyedge_bridge.records import Float64Array

RunTable = NDArray[np.int32]

RUN_LENGTH_PX = 8
POSITION_BITS, STEP_BITS = 18, 24
MAX_SIDE_PX = 1 << 31 - POSITION_BITS
_MAX_STEP_PX = 64

X_ROW, Y_ROW, STEP_X_ROW, STEP_Y_ROW = range(4)
"""`X_ROW` and `Y_ROW` hold the source position of the run's first pixel (Q18). `STEP_X_ROW` and `STEP_Y_ROW`
hold the step between its pixels (Q24)."""
INCREMENT_ROW = 4
"""Row INCREMENT_ROW + n is the increment of row n per output row."""
WINDOW_POSITION_ROW = 8
"""The first of two rows that hold each run's values of rows 0 to 3 as int16, relative to the run's window."""
WINDOW_OFFSET_ROW = 10
"""The row that holds the byte offset of each run's window in the source plane."""
GATHER_LIST_ROW = 11
"""The row that holds the indices of the runs that do not fit in their windows."""
PARTIAL_RUN_ROW = 12
"""Scratch memory for the pixels of a partial run at the end of the output row."""
RAMP_ROW = 13
"""The row of repeated int16 values 0 to 7. An immediate constant costs five instructions per loop on ARM."""
_ROW_COUNT = 14
_COLUMN_COUNT = MAX_SIDE_PX // RUN_LENGTH_PX + 16  # The padding maps the rows to different cache sets.


def create_run_table() -> RunTable:
    """Allocate the table for one thread, aligned so that no vector crosses a cache line boundary."""
    storage = np.zeros(_ROW_COUNT * _COLUMN_COUNT + 16, np.int32)
    start_index = -storage.ctypes.data % 64 // 4
    table = storage[start_index : start_index + _ROW_COUNT * _COLUMN_COUNT].reshape(_ROW_COUNT, _COLUMN_COUNT)
    table[RAMP_ROW].view(np.int16).reshape(-1, RUN_LENGTH_PX)[:] = np.arange(RUN_LENGTH_PX)
    return table


def is_mesh_representable(mesh: Float64Array, cell_px: int) -> bool:
    """Return whether `cell_px` is at least `RUN_LENGTH_PX` and `mesh` is within the fixed-point range."""
    return bool(
        cell_px >= RUN_LENGTH_PX
        and (mesh.shape[1] - 1) * cell_px <= MAX_SIDE_PX
        and np.abs(mesh).max() < MAX_SIDE_PX - 1  # False if the mesh contains NaN.
        and np.abs(mesh[:, 1:] - mesh[:, :-1]).max() < _MAX_STEP_PX * cell_px
    )


@kernel
def initialize_band(table: RunTable, mesh: Float64Array, band: int, cell_px: int, y_offset_px: float) -> None:
    """Fill `table` for the output row that precedes `band`."""
    runs_per_cell = cell_px // RUN_LENGTH_PX
    for axis in range(2):
        for j in range(mesh.shape[1] - 1):
            position, step = interpolate_cell_row(mesh, band, j, axis, (y_offset_px - 1) / cell_px, cell_px)
            next_position, next_step = interpolate_cell_row(
                mesh, band, j, axis, y_offset_px / cell_px, cell_px
            )
            position_increment, step_increment = next_position - position, next_step - step
            # Convert through int64: the preceding row may overflow int32, and the first increment wraps back.
            step_q24 = np.int64(step * (1 << STEP_BITS))
            step_increment_q24 = np.int64(np.rint(step_increment * (1 << STEP_BITS)))
            for k in range(runs_per_cell):
                run = np.uint64(j * runs_per_cell + k)
                table[X_ROW + axis, run] = np.int64(position * (1 << POSITION_BITS))
                table[INCREMENT_ROW + X_ROW + axis, run] = np.int64(
                    np.rint(position_increment * (1 << POSITION_BITS))
                )
                table[STEP_X_ROW + axis, run] = step_q24
                table[INCREMENT_ROW + STEP_X_ROW + axis, run] = step_increment_q24
                position += RUN_LENGTH_PX * step
                position_increment += RUN_LENGTH_PX * step_increment


def compute_entry_address(builder: Any, table: Any, row: int, run: Any) -> Any:
    return builder.add(table, builder.mul(builder.add(run, run.type(row * _COLUMN_COUNT)), run.type(4)))


def load_entries(builder: Any, table: Any, row: int, run: Any, entry_count: int) -> IntVector:
    return IntVector.load(builder, compute_entry_address(builder, table, row, run), 32, entry_count)
