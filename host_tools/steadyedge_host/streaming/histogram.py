"""Quantiles of a stream of values."""

import numpy as np

from steadyedge_bridge.records import Float64Array

_MAX_BIN_COUNT = 32_768
_INITIAL_DECIMAL_COUNT = 10


class Histogram:
    """Counts each distinct value. Beyond `_MAX_BIN_COUNT` of them, values are rounded to fewer decimals."""

    def __init__(self) -> None:
        self.values: Float64Array = np.empty(0)
        """The distinct values, in ascending order."""
        self.counts: Float64Array = np.empty(0)
        self._decimal_count: int | None = None

    def add_values(self, values: Float64Array) -> None:
        self.values, self.counts = np.r_[self.values, values], np.r_[self.counts, np.ones(len(values))]
        self._merge_bins()
        while len(self.values) > _MAX_BIN_COUNT:
            self._decimal_count = (
                _INITIAL_DECIMAL_COUNT if self._decimal_count is None else self._decimal_count - 1
            )
            self._merge_bins()

    def compute_quantile(self, fraction: float) -> float:
        """Return the `fraction` quantile, as `np.quantile` does. The histogram must not be empty."""
        cumulative_counts = np.cumsum(self.counts)
        rank = fraction * (cumulative_counts[-1] - 1)
        neighbours = self.values[cumulative_counts.searchsorted([np.floor(rank), np.ceil(rank)], "right")]
        return float(np.quantile(neighbours, rank % 1))

    def _merge_bins(self) -> None:
        values = self.values if self._decimal_count is None else self.values.round(self._decimal_count)
        self.values, bin_indices = np.unique(values, return_inverse=True)
        self.counts = np.asarray(np.bincount(bin_indices, self.counts), np.float64)
