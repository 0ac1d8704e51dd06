"""Frequency-domain convolution. A PSF has odd height and width, and its centre is zero displacement."""

from functools import lru_cache

import cv2
import numpy as np
from scipy import fft

from steadyedge.stills.denoising.transforms_8x8 import BLOCK_SIZE
from steadyedge.stills.linear_light import ImageArray, to_float32
from steadyedge.stills.tiles import Region

RING_COUNT = 9
"""The number of radial frequency bands."""


def to_spectrum(planes: ImageArray) -> ImageArray:
    spectra: ImageArray = fft.rfft2(planes)
    return spectra


def from_spectrum(spectra: ImageArray) -> ImageArray:
    """Invert `to_spectrum`. The width must be even, which `expand_to_fft_size` ensures."""
    planes: ImageArray = fft.irfft2(spectra)
    return planes


def compute_power(spectra: ImageArray) -> ImageArray:
    return np.asarray(spectra.real**2 + spectra.imag**2)


def get_radii(psf: ImageArray) -> tuple[int, int]:
    """Return the (y, x) radii of the array that holds `psf`."""
    return psf.shape[-2] // 2, psf.shape[-1] // 2


def expand_to_fft_size(region: Region) -> Region:
    """Expand `region` about its centre to even dimensions that have a fast FFT."""
    height, width = (2 * fft.next_fast_len((length + 1) // 2, real=True) for length in region.shape)
    top, left = region.top - (height - region.shape[0]) // 2, region.left - (width - region.shape[1]) // 2
    return Region(top, top + height, left, left + width)


def _compute_lag_indices(radii: tuple[int, int], shape: tuple[int, ...]) -> tuple[ImageArray, ImageArray]:
    row_indices, column_indices = (
        np.arange(-radius, radius + 1) % length for radius, length in zip(radii, shape[-2:], strict=True)
    )
    return row_indices[:, None], column_indices


def otf_from_psf(psf: ImageArray, shape: tuple[int, ...]) -> ImageArray:
    """Return the optical transfer function (OTF) of `psf`, for planes of `shape`."""
    wrapped_psf = np.zeros(shape[-2:], np.float32)
    wrapped_psf[_compute_lag_indices(get_radii(psf), shape)] = psf
    return to_spectrum(wrapped_psf)


def psf_from_otf(otf: ImageArray, radii: tuple[int, int]) -> ImageArray:
    """Invert `otf_from_psf`, and crop the result to `radii`."""
    plane = from_spectrum(otf)
    return plane[_compute_lag_indices(radii, plane.shape)]


def convolve_planes(planes: ImageArray, psf: ImageArray) -> ImageArray:
    """Convolve each plane with `psf`, with reflected borders."""
    flipped_psf = to_float32(psf[::-1, ::-1].copy())
    return np.stack([cv2.filter2D(plane, -1, flipped_psf, borderType=cv2.BORDER_REFLECT) for plane in planes])


@lru_cache(maxsize=8)
def compute_radial_frequencies(shape: tuple[int, int]) -> tuple[ImageArray, ImageArray]:
    """Return each bin's frequency in cycles per pixel, and its ring index. Rings widen with frequency."""
    cycles_per_px = to_float32(np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])))
    return cycles_per_px, np.minimum(np.sqrt(cycles_per_px / 0.55) * RING_COUNT, RING_COUNT - 1).astype(
        np.intp
    )


@lru_cache(maxsize=32)
def _compute_dct_responses(length: int) -> ImageArray:
    dct_basis = fft.dct(np.eye(BLOCK_SIZE), norm="ortho", axis=0)
    return to_float32(compute_power(fft.fft(dct_basis, length)) / length)


def compute_dct_variances(power_spectrum: ImageArray) -> ImageArray:
    """Return the variance of each block DCT coefficient, for noise with `power_spectrum`."""
    height, column_count = power_spectrum.shape[-2:]
    x_responses = _compute_dct_responses(2 * column_count - 2)[:, :column_count] * to_float32(
        np.r_[1, np.full(column_count - 2, 2), 1]
    )
    return np.asarray(_compute_dct_responses(height) @ power_spectrum @ x_responses.T)
