import numpy as np
import pytest

from steadyedge.stills.denoising.block_matching import match_blocks, shrink_groups


@pytest.mark.parametrize("shape", [(16, 16), (37, 56), (64, 131)])
def test_shrink_groups_with_zero_variance_returns_input(shape):
    plane = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    groups = match_blocks(plane)

    for guide in (None, plane):
        assert shrink_groups(plane, np.zeros((8, 8)), guide, groups) == pytest.approx(plane, abs=1e-4)


def test_match_blocks_on_periodic_pattern_groups_identical_blocks():
    plane = np.tile(np.random.default_rng(0).normal(size=(3, 5)), (14, 9)).astype(np.float32)

    first_pixels = plane.ravel()[match_blocks(plane)[30:50]]

    assert (first_pixels == first_pixels[:, :1]).all()
