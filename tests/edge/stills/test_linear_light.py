import numpy as np
import pytest

from steadyedge.stills.linear_light import EncodedImage, encode_planes


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_srgb_round_trip_preserves_every_code(dtype):
    codes = np.arange(np.iinfo(dtype).max + 1, dtype=dtype).reshape(16, -1, 1)

    planes = EncodedImage(codes, is_linear=False).decode_planes()

    assert np.array_equal(encode_planes(planes, dtype, is_linear=False), codes)
