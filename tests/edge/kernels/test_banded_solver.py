import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyedge.kernels.banded_solver import solve_banded


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 30), st.integers(1, 8), st.integers(0, 1000))
def test_solve_banded_matches_numpy(row_count, bandwidth, seed):
    rng = np.random.default_rng(seed)
    factor = np.triu(np.tril(rng.normal(size=(row_count, row_count)), bandwidth - 1))
    matrix, right_hand_sides = factor.T @ factor + np.eye(row_count), rng.normal(size=(2, row_count))
    band = np.array(
        [[matrix[i, i + k] if i + k < row_count else 0 for k in range(bandwidth)] for i in range(row_count)]
    )
    expected = np.linalg.solve(matrix, right_hand_sides.T).T

    solve_banded(band, right_hand_sides)

    assert right_hand_sides == pytest.approx(expected, abs=1e-8)
