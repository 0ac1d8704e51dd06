"""Bins tracked features into the optical-flow grids that the networks take, in training and at run time.

The four channels are forward flow (x, y), binned by previous position, and backward flow (x, y), binned by
current position, in focal lengths per frame. A cell with no feature is zero.
"""

import numpy as np
from numpy.typing import NDArray

from steadyedge.geometry.lens import Lens
from steadyedge.kernels.jit import kernel
from steadyedge.motion.estimator import FrameMotion
from steadyedge_bridge.records import Float64Array

Float32Array = NDArray[np.float32]

GRID_SHAPES = {"edge": (4, 6), "paper": (9, 16)}
"""Row and column counts. The tracker has about 220 features, so a finer grid would be mostly empty."""
_TYPICAL_PARALLAX_HZ = 0.03


@kernel
def compute_rotational_flow(x: float, y: float, delta_rotation_rad: Float64Array) -> tuple[float, float]:
    """Return the optical flow that a small camera rotation causes at the point (x, y, 1)."""
    pitch, yaw, roll = delta_rotation_rad[0], delta_rotation_rad[1], delta_rotation_rad[2]
    return x * y * pitch - (1 + x * x) * yaw + y * roll, (1 + y * y) * pitch - x * y * yaw - x * roll


@kernel
def fill_parallax(
    previous_px: Float32Array, current_px: Float32Array, shift_px: Float64Array,
    period_count: int, delta_rotation_rad: Float64Array,
    size: tuple[int, int], focal_px: float, grid: Float32Array,
) -> None:  # fmt: skip
    """Fill the zeroed `grid` with the mean flow after subtracting the OIS shift and the rotation."""
    row_count, column_count = grid.shape[0], grid.shape[1]
    point_counts = np.zeros((row_count, column_count, 2))
    for i in range(len(previous_px)):
        x = (previous_px[i, 0] + current_px[i, 0] - size[0]) / (2 * focal_px)
        y = (previous_px[i, 1] + current_px[i, 1] - size[1]) / (2 * focal_px)
        rotational_flow = compute_rotational_flow(x, y, delta_rotation_rad)
        for direction, points_px in enumerate((previous_px, current_px)):
            row = min(max(int(points_px[i, 1] * row_count / size[1]), 0), row_count - 1)
            column = min(max(int(points_px[i, 0] * column_count / size[0]), 0), column_count - 1)
            point_counts[row, column, direction] += 1
            for axis in range(2):
                displacement = (current_px[i, axis] - previous_px[i, axis] - shift_px[axis]) / (
                    period_count * focal_px
                )
                residual = (1 - 2 * direction) * (displacement - rotational_flow[axis]) - grid[
                    row, column, 2 * direction + axis
                ]
                grid[row, column, 2 * direction + axis] += residual / point_counts[row, column, direction]


def compute_parallax_grid(motion: FrameMotion, lens: Lens, preset: str) -> Float32Array:
    """Return `motion.flow` minus the rotational flow, on the grid of `preset`."""
    grid, flow = np.zeros((*GRID_SHAPES[preset], 4), np.float32), motion.flow
    fill_parallax(
        flow.previous_px, flow.current_px, motion.ois_delta_px, motion.period_count,
        motion.delta_rotation_rad, (lens.width, lens.height), lens.focal_px[0], grid,
    )  # fmt: skip
    return grid


@kernel
def encode_edge_flow(grids: Float32Array, period_s: float) -> Float32Array:
    """Return the parallax `grids` as velocities compressed to ±1, the `edge` network's input."""
    flat_grids = grids.ravel()
    encoded = np.empty_like(flat_grids)
    for i in range(len(flat_grids)):
        encoded[i] = flat_grids[i] / (abs(flat_grids[i]) + _TYPICAL_PARALLAX_HZ * period_s)
    return encoded.reshape(grids.shape)


@kernel
def encode_paper_flow(
    grid: Float32Array, delta_rotation_rad: Float64Array, normalized_size: tuple[float, float]
) -> Float32Array:
    """Return the total OIS-free flow in pixels at a width of 480. `normalized_size` is in focal lengths."""
    row_count, column_count = grid.shape[0], grid.shape[1]
    total_flow = np.empty_like(grid)
    for row in range(row_count):
        for column in range(column_count):
            x, y = (
                ((column + 0.5) / column_count - 0.5) * normalized_size[0],
                ((row + 0.5) / row_count - 0.5) * normalized_size[1],
            )
            rotational_flow = compute_rotational_flow(x, y, delta_rotation_rad)
            for channel in range(4):
                displacement = (
                    grid[row, column, channel] + (1 if channel < 2 else -1) * rotational_flow[channel % 2]
                )
                total_flow[row, column, channel] = displacement * 480 / normalized_size[0]
    return total_flow
