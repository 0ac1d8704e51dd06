import numpy as np
import pytest

from steadyedge.stills.deconvolution.fourier import compute_dct_variances


def test_compute_dct_variances_of_white_spectrum_is_constant():
    assert compute_dct_variances(np.full((40, 33), 2, np.float32)) == pytest.approx(np.full((8, 8), 2))
