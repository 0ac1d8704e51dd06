"""Cubic B-splines of time, with analytic derivatives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from steadyedge.kernels.jit import kernel
from steadyedge_bridge.records import Float64Array

# `_DERIVATIVE_BASES[d]` gives the four knot weights of derivative d, as cubics in the fractional index.
_BASIS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_DERIVATIVE_MATRIX = np.diag([1.0, 2.0, 3.0], -1)
_DERIVATIVE_BASES = np.stack(
    [_BASIS, _BASIS @ _DERIVATIVE_MATRIX, _BASIS @ _DERIVATIVE_MATRIX @ _DERIVATIVE_MATRIX]
)


@kernel
def _evaluate_spline(knots: Float64Array, positions: Float64Array, weights: Float64Array) -> Float64Array:
    last_index = len(knots) - 1
    values = np.zeros((len(positions), knots.shape[1]))
    for i in range(len(positions)):
        position = min(positions[i], last_index + 2.0) if positions[i] > -2.0 else -2.0
        index = int(np.floor(position))
        x = position - index
        for tap in range(4):
            weight = weights[tap, 0] + x * (weights[tap, 1] + x * (weights[tap, 2] + x * weights[tap, 3]))
            knot_index = min(max(index + tap - 1, 0), last_index)
            for channel in range(knots.shape[1]):
                values[i, channel] += weight * knots[knot_index, channel]
    return values


@dataclass(frozen=True, eq=False)
class Spline:
    """A uniform cubic B-spline, constant outside its time range. Unlike SciPy's, it needs no knot search."""

    start_s: float
    rate_hz: float
    knots: Float64Array
    """The control points, with shape (knot_count, channel_count)."""

    @property
    def times_s(self) -> Float64Array:
        return self.start_s + np.arange(len(self.knots), dtype=np.float64) / self.rate_hz

    def __call__(self, t_s: ArrayLike, derivative: int = 0) -> Float64Array:
        """Return the value or `derivative` (1 or 2) at `t_s`, with shape (*t_s.shape, channel_count)."""
        positions = (np.asarray(t_s, np.float64) - self.start_s) * self.rate_hz
        weights = _DERIVATIVE_BASES[derivative] * self.rate_hz**derivative
        values = _evaluate_spline(np.ascontiguousarray(self.knots), positions.ravel(), weights)
        return values.reshape(*positions.shape, self.knots.shape[1])
