import numpy as np
import pytest

from steadyedge.stills.denoising.dct_shrinkage import shrink_plane


@pytest.mark.parametrize("shape", [(16, 16), (37, 56), (64, 131)])
def test_shrink_plane_with_zero_variance_returns_input(shape):
    plane = np.random.default_rng(0).normal(size=shape).astype(np.float32)

    for guide in (None, plane):
        output_plane = shrink_plane(plane, np.zeros((8, 8)), guide, first_row=1, row_step=2)

        assert output_plane == pytest.approx(plane, abs=1e-4)
