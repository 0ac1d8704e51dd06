"""The scalar warp: the fallback for very small cells or planes, and for out-of-range meshes."""

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.kernels.planes import PlaneLayout
from steadyedge_bridge.records import Float64Array, Plane


@kernel
def interpolate_cell_row(
    mesh: Float64Array, i: int, j: int, axis: int, row_fraction: float, cell_px: int
) -> tuple[float, float]:
    """Return coordinate `axis` at `row_fraction` of the left edge of cell (i, j), and its step per pixel."""
    left = mesh[i, j, axis] + row_fraction * (mesh[i + 1, j, axis] - mesh[i, j, axis])
    right = mesh[i, j + 1, axis] + row_fraction * (mesh[i + 1, j + 1, axis] - mesh[i, j + 1, axis])
    return left, (right - left) / cell_px


@kernel
def warp_pixels(
    source: Plane, layout: PlaneLayout, mesh: Float64Array, cell_px: int, y_offset_px: float, target: Plane
) -> None:
    """Fill `target`, whose first pixel is `y_offset_px` below the first mesh node. NaN is treated as 0."""
    width, height, stride = layout
    for row in range(target.shape[0]):
        i = row // cell_px
        row_fraction = (row - i * cell_px + y_offset_px) / cell_px
        for j in range(mesh.shape[1] - 1):
            left_x, step_x = interpolate_cell_row(mesh, i, j, 0, row_fraction, cell_px)
            left_y, step_y = interpolate_cell_row(mesh, i, j, 1, row_fraction, cell_px)
            for k in range(min(cell_px, target.shape[1] - j * cell_px)):
                x, y = left_x + k * step_x, left_y + k * step_y
                x = min(x, width - 1.0) if x > 0 else 0.0
                y = min(y, height - 1.0) if y > 0 else 0.0
                fraction_x, fraction_y = x - int(x), y - int(y)
                # Unsigned indices avoid numba's check for negative indices.
                top_index = np.uint64(int(y) * stride + int(x))
                bottom_index = top_index + np.uint64(stride if int(y) < height - 1 else 0)
                right_offset = np.uint64(int(x) < width - 1)
                top = source[top_index] * (1 - fraction_x) + source[top_index + right_offset] * fraction_x
                bottom = (
                    source[bottom_index] * (1 - fraction_x) + source[bottom_index + right_offset] * fraction_x
                )
                target[row, j * cell_px + k] = int(top + (bottom - top) * fraction_y + 0.5)
