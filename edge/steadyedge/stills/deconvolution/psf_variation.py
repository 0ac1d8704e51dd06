"""Spatial variation of the PSF within a tile, as caused by camera roll.

Each point of the PSF's path is displaced in proportion to the distance from the tile centre. The displacement
is modelled as a quadratic function of the position in the PSF, which gives a linear fit with 36 parameters.
"""

import numpy as np
from scipy import fft

from steadyedge.stills.deconvolution import fourier
from steadyedge.stills.exposure_pair import MIN_VALID_FRACTION
from steadyedge.stills.linear_light import ImageArray, compute_local_mean, downsample_planes, to_float32

_MIN_VALID_PIXEL_COUNT = 1000
"""The minimum number of valid pixels, at half resolution, for fitting the PSF variation."""
_OUTLIER_RATIO = 4.0
"""The local residual energy, as a multiple of the median, at which a pixel's weight is 0.5."""
_RIDGE_WEIGHT = 1e-3


def fit_psf_variation(
    psf: ImageArray,
    sharp_spectra: ImageArray,
    residual: ImageArray,
    variance: ImageArray,
    valid_mask: ImageArray,
) -> ImageArray:
    """Return the component of `residual` that the spatial variation of `psf` explains.

    Args:
        sharp_spectra: The spectra of the current estimate of the sharp image.
        residual: The long exposure minus that estimate convolved with `psf`.
        variance: The noise variance, up to a constant factor.
        valid_mask: 1 where the long exposure is valid.
    """
    shape = residual.shape[1:]
    fit_mask = downsample_planes(valid_mask.min(0, keepdims=True), 2)[0] > MIN_VALID_FRACTION
    if fit_mask.sum() < _MIN_VALID_PIXEL_COUNT:
        return np.zeros_like(residual)
    energy = compute_local_mean(
        downsample_planes((valid_mask * residual * residual / variance).mean(0, keepdims=True), 2)[0], 5
    )
    energy /= _OUTLIER_RATIO * float(np.median(energy[fit_mask])) + 1e-9
    weights = np.sqrt(fit_mask / (1 + energy * energy) / variance[:, ::2, ::2].mean(0))

    # Fit at half resolution. The blurred image has little energy in the discarded frequencies.
    psf_derivatives = _compute_psf_derivatives(psf)
    row_indices, column_indices = (
        np.fft.ifftshift(np.arange(len(fit_mask)) - len(fit_mask) // 2),
        np.arange(fit_mask.shape[1] // 2 + 1),
    )
    dft_y, dft_x = (
        np.exp(-2j * np.pi / length * np.outer(bins, np.arange(-radius, radius + 1))).astype(np.complex64)
        for bins, length, radius in zip(
            (row_indices, column_indices), shape, fourier.get_radii(psf_derivatives), strict=True
        )
    )
    responses = fft.irfft2(
        dft_y
        @ (psf_derivatives @ dft_x.T)
        * (sharp_spectra[:, row_indices, : len(column_indices)].mean(0) / 4),
        fit_mask.shape,
    )
    responses *= weights
    y, x = (np.linspace(-1, 1, length, dtype=np.float32) for length in shape)
    jacobian = np.vstack([responses, responses * x[::2], responses * y[::2, None]]).reshape(
        3 * len(psf_derivatives), -1
    )
    normal_matrix = (jacobian @ jacobian.T).astype(np.float64)
    normal_matrix += np.eye(len(normal_matrix)) * (_RIDGE_WEIGHT * normal_matrix.diagonal().mean() + 1e-9)
    coefficients = np.linalg.solve(
        normal_matrix, jacobian @ (residual[:, ::2, ::2].mean(0) * weights).ravel()
    )

    constant_term, x_term, y_term = (
        fourier.from_spectrum(sharp_spectra * fourier.otf_from_psf(psf_delta, shape))
        for psf_delta in np.tensordot(to_float32(coefficients).reshape(3, -1), psf_derivatives, 1)
    )
    return np.asarray(constant_term + x_term * x + y_term * y[:, None])


def _compute_psf_derivatives(psf: ImageArray) -> ImageArray:
    """Return the derivatives of `psf` with respect to the six terms of its y and x displacements."""
    psf = np.pad(psf, 1)
    v, u = (coordinate - (coordinate * psf).sum() for coordinate in np.indices(psf.shape, np.float32))
    rms_radius = np.sqrt((psf * (u * u + v * v)).sum()) + 1
    u, v = u / rms_radius, v / rms_radius
    weighted_terms = psf * np.stack([np.ones_like(u), u, v, u * u, u * v, v * v])
    return np.vstack(
        [np.roll(weighted_terms, 1, axis) - np.roll(weighted_terms, -1, axis) for axis in (1, 2)]
    )
