import cv2
import numpy as np

from steadyedge.stills.deconvolution.fourier import convolve_planes, to_spectrum
from steadyedge.stills.deconvolution.psf_variation import fit_psf_variation
from tests.support.dead_leaves import render_dead_leaves


def test_fit_psf_variation_with_roll_explains_most_of_residual():
    sharp_planes = render_dead_leaves(5, (160, 128))[None, ..., 1].astype(np.float32) / 255
    transforms = (
        cv2.getRotationMatrix2D((80, 64), 0.15 * shift_px, 1) + np.array([[0, 0, shift_px], [0, 0, 0]])
        for shift_px in range(-6, 7)
    )
    long_plane = np.mean(
        [cv2.warpAffine(sharp_planes[0], transform, (160, 128)) for transform in transforms], 0
    )
    psf = np.full((1, 13), 1 / 13, np.float32)
    valid_mask = np.pad(np.ones((1, 108, 140), np.float32), ((0, 0), (10, 10), (10, 10)))
    residual = long_plane - convolve_planes(sharp_planes, psf)

    variation = fit_psf_variation(
        psf, to_spectrum(sharp_planes), residual, np.ones_like(residual), valid_mask
    )

    assert np.sum(valid_mask * (residual - variation) ** 2) < 0.25 * np.sum(valid_mask * residual**2)
