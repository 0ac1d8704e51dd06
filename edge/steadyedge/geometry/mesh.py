"""The warp mesh, which maps output pixels to input pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steadyedge_bridge.records import Float64Array

_MAX_CELL_PX, _MIN_CELL_PX = 32, 2
_MAX_SMALL_CELL_PX = 16
_MIN_SMALL_CELL_COUNT = 12
"""The minimum cell count along the image's short side, for cells of up to `_MAX_SMALL_CELL_PX`."""
_MIN_LARGE_CELL_COUNT = 22
"""The minimum cell count along the image's short side, for cells above `_MAX_SMALL_CELL_PX`."""


def compute_cell_size_px(size: tuple[int, int]) -> int:
    """Return the cell side for `size`: a power of two that keeps the interpolation error below 0.1 px."""
    cell_px = _MAX_CELL_PX
    while cell_px > _MIN_CELL_PX and min(size) < cell_px * (
        _MIN_LARGE_CELL_COUNT if cell_px > _MAX_SMALL_CELL_PX else _MIN_SMALL_CELL_COUNT
    ):
        cell_px //= 2
    return cell_px


def compute_node_positions_px(size: tuple[int, int]) -> Float64Array:
    """Return each node's output pixel, shape (row_count + 1, column_count + 1, 2).

    The last row and column of nodes lie outside the image.
    """
    cell_px = compute_cell_size_px(size)
    x_px, y_px = (np.arange(-(-side_px // cell_px) + 1.0) * cell_px for side_px in size)
    return np.stack(np.meshgrid(x_px, y_px), axis=-1)


@dataclass(frozen=True, eq=False)
class Mesh:
    input_px: NDArray[np.float32]
    """The input position of each node. Within a cell the mapping is bilinear."""
    cell_px: int

    def input_from_output(self, points_px: ArrayLike) -> Float64Array:
        """Map the output positions `points_px`, of shape (..., 2), to input positions."""
        grid_position = np.asarray(points_px, np.float64) / self.cell_px
        max_cell_index = np.array(self.input_px.shape[1::-1]) - 2
        cell_index = np.clip(np.nan_to_num(np.floor(grid_position)), 0, max_cell_index).astype(int)
        column, row = cell_index[..., 0], cell_index[..., 1]
        weight_x, weight_y = (grid_position - cell_index)[..., :1], (grid_position - cell_index)[..., 1:]
        nodes_px = self.input_px
        top_px = nodes_px[row, column] * (1 - weight_x) + nodes_px[row, column + 1] * weight_x
        bottom_px = nodes_px[row + 1, column] * (1 - weight_x) + nodes_px[row + 1, column + 1] * weight_x
        return np.asarray(top_px * (1 - weight_y) + bottom_px * weight_y)
