"""A banded Cholesky solver for kernels. For systems this small, LAPACK's call overhead dominates."""

import math

from steadyedge.kernels.jit import kernel
from steadyedge_bridge.records import Float64Array


@kernel
def solve_banded(band: Float64Array, right_hand_sides: Float64Array) -> None:
    """Solve a positive definite system for each row of `right_hand_sides`, in place.

    `band[i, d]` is the matrix entry (i, i + d). It is overwritten by the Cholesky factor, with the diagonal
    inverted.
    """
    row_count, bandwidth = band.shape
    for i in range(row_count):
        row_length = min(bandwidth, row_count - i)
        inverse_pivot = 1 / math.sqrt(max(band[i, 0], 1e-300))
        band[i, 0] = inverse_pivot
        for d in range(1, row_length):
            band[i, d] *= inverse_pivot
        for d in range(1, row_length):
            factor = band[i, d]
            for e in range(d, row_length):
                band[i + d, e - d] -= factor * band[i, e]
    for system in range(len(right_hand_sides)):
        for i in range(row_count):
            value = right_hand_sides[system, i] * band[i, 0]
            right_hand_sides[system, i] = value
            for d in range(1, min(bandwidth, row_count - i)):
                right_hand_sides[system, i + d] -= band[i, d] * value
        for i in range(row_count - 1, -1, -1):
            value = right_hand_sides[system, i]
            for d in range(1, min(bandwidth, row_count - i)):
                value -= band[i, d] * right_hand_sides[system, i + d]
            right_hand_sides[system, i] = value * band[i, 0]
