"""A time series for a chart, which is decimated as it grows."""

import math
from array import array

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steadyedge_bridge.records import Float64Array, TimestampArray

_DEFAULT_MAX_POINT_COUNT = 8192


class PeakSeries:
    """Keeps every point up to `max_point_count`, and then the minimum and the maximum of equal bins.

    With a `value_shape` of (n,), a point has n values, and is kept if any of them is an extremum.
    """

    def __init__(
        self, max_point_count: int = _DEFAULT_MAX_POINT_COUNT, value_shape: tuple[int, ...] = ()
    ) -> None:
        self._value_shape = value_shape
        self._max_point_count, self._bin_size, self._input_count = max_point_count, 1, 0
        self._indices, self._times_ns, self._values = array("q"), array("q"), array("d")

    def add_points(self, time_ns: ArrayLike, values: ArrayLike) -> None:
        start_index = self._input_count
        self._input_count += np.size(time_ns)
        self._indices.frombytes(np.arange(start_index, self._input_count, dtype=np.int64).tobytes())
        self._times_ns.frombytes(np.asarray(time_ns, np.int64).tobytes())
        self._values.frombytes(np.asarray(values, np.float64).tobytes())
        if len(self._times_ns) > self._max_point_count:
            # Leave at least half of the capacity free, so that decimation is infrequent.
            max_bin_count = self._max_point_count // (4 * math.prod(self._value_shape))
            while self._input_count > self._bin_size * max_bin_count:
                self._bin_size *= 2
            self._decimate_points()

    def get_points(self) -> tuple[TimestampArray, Float64Array]:
        if self._bin_size > 1:
            self._decimate_points()
        return np.array(self._times_ns, np.int64), np.array(self._values).reshape(-1, *self._value_shape)

    def _decimate_points(self) -> None:
        indices, values = np.array(self._indices), np.array(self._values).reshape(len(self._indices), -1)
        bin_indices = indices // self._bin_size
        row_indices = np.unique(
            np.concatenate([find_peak_indices(bin_indices, column) for column in values.T])
        )
        self._indices = array("q", indices[row_indices].tobytes())
        self._times_ns = array("q", np.array(self._times_ns)[row_indices].tobytes())
        self._values = array("d", values[row_indices].tobytes())


def find_peak_indices(bin_indices: NDArray[np.int64], values: Float64Array) -> NDArray[np.int64]:
    """Return the sorted indices of each bin's first minimum and first maximum. `bin_indices` is sorted."""
    bin_start_indices = np.flatnonzero(np.diff(bin_indices, prepend=-1))
    bin_lengths = np.diff(bin_start_indices, append=len(values))
    peak_indices = []
    for extremum in (np.fmin, np.fmax):
        match_indices = np.flatnonzero(
            values == np.repeat(extremum.reduceat(values, bin_start_indices), bin_lengths)
        )
        peak_indices.append(match_indices[np.diff(bin_indices[match_indices], prepend=-1) > 0])
    return np.union1d(*peak_indices)
