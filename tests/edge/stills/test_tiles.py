import numpy as np
import pytest

from steadyedge.stills.tiles import list_tiles


def test_blend_weights_of_overlapping_tiles_sum_to_one():
    shape = 101, 157
    weight_sum = np.zeros(shape)
    for tile in list_tiles(shape, (3, 4)):
        weight_sum[tile.add_margin(8, 8).clip_to_shape(shape).slices] += tile.compute_blend_weights(8, shape)

    assert weight_sum == pytest.approx(1, abs=1e-6)
