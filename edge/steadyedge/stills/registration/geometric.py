"""Geometric registration of a blurred and a noisy image: downsampled grey planes of similar brightness."""

import cv2
import numpy as np
from scipy import fft

from steadyedge.stills.linear_light import (
    ImageArray,
    compute_local_mean,
    downsample_planes,
    smooth_plane,
    to_float32,
)
from steadyedge.stills.polynomial_warp import (
    AFFINE_TERM_COUNT,
    QUADRATIC_TERM_COUNT,
    TRANSLATION_TERM_COUNT,
    PolynomialWarp,
)
from steadyedge_bridge.records import Float64Array

_ROLL_CANDIDATES_DEG = (0, -2, 2, -4, 4, -6, 6, -9, 9)
_SEARCH_SIZE_PX = 140
"""The target long side of the planes that the search correlates."""
_MIN_SEARCH_SIDE_PX = 32
"""The minimum short side of the planes that the search correlates."""
_MIN_CORRELATION_PEAK = 1e-2
"""Below this correlation peak per pixel, as in a textureless scene, the search starts from the identity."""
_CELL_SIZE_PX = 8
_TERM_PENALTY = 25.0
"""The cost reduction required per warp term, in mean cell costs. It is high because cell errors correlate."""


def _extract_structure(plane: ImageArray) -> ImageArray:
    """Band-pass filter `plane` and normalize its contrast, so that noise and highlights cannot dominate."""
    compressed_plane = np.sqrt(np.maximum(plane, 0) / max(float(plane.mean()), 1e-9) + 0.02)
    band_pass = smooth_plane(compressed_plane, 1.2) - smooth_plane(compressed_plane, 5)
    energy = compute_local_mean(band_pass * band_pass, 15)
    return np.asarray(band_pass / np.sqrt(energy + float(np.median(energy)) + 1e-4))


def search_warp(
    short_plane: ImageArray, long_plane: ImageArray, downsample_factor: int, image_shape: tuple[int, int]
) -> PolynomialWarp:
    """Search translation and roll with no initial estimate, to about one pixel of the input planes."""
    search_factor = (
        max(round(max(short_plane.shape) / _SEARCH_SIZE_PX), 1)
        if min(short_plane.shape) > 2 * _MIN_SEARCH_SIDE_PX
        else 1
    )
    search_factor = min(search_factor, max(min(short_plane.shape) // _MIN_SEARCH_SIDE_PX, 1))
    fixed_plane, moving_plane = (
        _extract_structure(plane)
        for plane in downsample_planes(np.stack([short_plane, long_plane]), search_factor)
    )
    height, width = fixed_plane.shape
    search_radii = (height // 3, width // 3)
    fft_shape = [
        fft.next_fast_len(length + radius, real=True)
        for length, radius in zip(fixed_plane.shape, search_radii, strict=True)
    ]
    moving_spectrum = fft.rfft2(moving_plane, fft_shape)
    best_peak, best_roll_rad, best_shift = _MIN_CORRELATION_PEAK * fixed_plane.size, 0.0, np.zeros(2)
    for roll_deg in _ROLL_CANDIDATES_DEG:
        rotation = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -roll_deg, 1)
        rotated_spectrum = fft.rfft2(cv2.warpAffine(fixed_plane, rotation, (width, height)), fft_shape)
        correlation = np.roll(
            fft.irfft2(moving_spectrum * rotated_spectrum.conj(), fft_shape), search_radii, (0, 1)
        )
        _, peak, _, peak_position = cv2.minMaxLoc(
            correlation[: 2 * search_radii[0] + 1, : 2 * search_radii[1] + 1]
        )
        if peak > best_peak:
            best_peak, best_roll_rad = peak, np.radians(roll_deg)
            best_shift = np.subtract(peak_position, search_radii[::-1])
    cos, sin, half_size_px = np.cos(best_roll_rad), np.sin(best_roll_rad), max(image_shape) / 2
    coefficients_px = np.zeros((QUADRATIC_TERM_COUNT, 2))
    coefficients_px[:AFFINE_TERM_COUNT] = (
        best_shift * search_factor * downsample_factor,
        half_size_px * np.r_[cos - 1, sin],
        half_size_px * np.r_[-sin, cos - 1],
    )
    return _optimize_warp(
        fixed_plane,
        moving_plane,
        PolynomialWarp(image_shape, coefficients_px),
        search_factor * downsample_factor,
        (AFFINE_TERM_COUNT,),
        4,
    )


def refine_warp(
    blurred_short_plane: ImageArray, long_plane: ImageArray, warp: PolynomialWarp, downsample_factor: int
) -> PolynomialWarp:
    """Refine `warp`, given the short exposure convolved with the long exposure's PSF.

    Select the lowest-order model that fits, because a pure translation needs no resampling.
    """
    intensity_offset = 0.1 * max(float(long_plane.mean()), 1e-9)
    fixed_plane, moving_plane = (
        np.sqrt(np.maximum(plane, 0) + intensity_offset) for plane in (blurred_short_plane, long_plane)
    )
    fixed_plane, moving_plane = (
        smooth_plane(plane, 0.8) - compute_local_mean(plane, 17) for plane in (fixed_plane, moving_plane)
    )
    return _optimize_warp(
        fixed_plane,
        moving_plane,
        warp,
        downsample_factor,
        (TRANSLATION_TERM_COUNT, AFFINE_TERM_COUNT, QUADRATIC_TERM_COUNT),
        3,
    )


def _optimize_warp(
    fixed_plane: ImageArray,
    moving_plane: ImageArray,
    warp: PolynomialWarp,
    downsample_factor: int,
    term_counts: tuple[int, ...],
    iteration_count: int,
) -> PolynomialWarp:
    """Refine `warp` by Gauss-Newton, down-weighting cells with large residuals, as on moving objects."""
    if min(fixed_plane.shape) < 3 * _CELL_SIZE_PX:
        return warp
    row_indices, column_indices = np.indices(np.array(fixed_plane.shape) // _CELL_SIZE_PX)
    basis = warp.evaluate_basis(
        (np.c_[column_indices.ravel(), row_indices.ravel()] + 0.5) * _CELL_SIZE_PX * downsample_factor - 0.5
    )
    for iteration in range(iteration_count):
        (warped_plane,), in_bounds_mask = warp.warp_planes(moving_plane[None], downsample_factor)
        interior_mask = cv2.erode(to_float32(in_bounds_mask), np.ones((5, 5)), borderValue=0)
        dx, dy = (
            cv2.Sobel(fixed_plane + warped_plane, -1, *order, scale=1 / 16 / downsample_factor)
            * interior_mask
            for order in ((1, 0), (0, 1))
        )
        residual = (fixed_plane - warped_plane) * interior_mask
        products = np.stack([dx * dx, dx * dy, dy * dy, dx * residual, dy * residual, residual * residual])
        moments = downsample_planes(products, _CELL_SIZE_PX).reshape(6, -1).astype(np.float64)
        if not (moments[5] > 0).any():
            break
        moments /= moments[5] + np.median(moments[5][moments[5] > 0])
        hessians = moments[[0, 1, 1, 2]].T.reshape(-1, 2, 2)
        hessians += 1e-3 * np.eye(2) * (moments[0] + moments[2] + 1e-6)[:, None, None]
        displacements_px = (
            basis @ warp.coefficients_px + np.linalg.solve(hessians, moments[3:5].T[..., None])[..., 0]
        )
        warp = PolynomialWarp(
            warp.image_shape,
            _fit_lowest_order_model(
                basis,
                hessians,
                displacements_px,
                term_counts if iteration == iteration_count - 1 else term_counts[-1:],
            ),
        )
    return warp


def _fit_lowest_order_model(
    basis: Float64Array, hessians: Float64Array, displacements_px: Float64Array, term_counts: tuple[int, ...]
) -> Float64Array:
    """Fit a model for each of `term_counts`, and return the coefficients with the lowest penalized cost."""
    basis_products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    normal_matrix = (
        (basis_products.T @ hessians.reshape(-1, 4)).reshape(6, 6, 2, 2).swapaxes(1, 2).reshape(12, 12)
    )
    # Weak regularization toward a pure translation constrains the warp in textureless regions.
    normal_matrix += np.diag(np.repeat([1e-9, 1e-4, 1e-4, 3e-4, 3e-4, 3e-4], 2)) * (
        normal_matrix[0, 0] + normal_matrix[1, 1]
    )
    right_hand_side = (basis.T @ np.einsum("nij,nj->ni", hessians, displacements_px)).ravel()
    candidates, costs = np.zeros((len(term_counts), QUADRATIC_TERM_COUNT, 2)), np.zeros(len(term_counts))
    for index, term_count in enumerate(term_counts):
        candidates[index, :term_count] = np.linalg.solve(
            normal_matrix[: 2 * term_count, : 2 * term_count], right_hand_side[: 2 * term_count]
        ).reshape(-1, 2)
        residuals_px = displacements_px - basis @ candidates[index]
        costs[index] = np.einsum("ni,nij,nj->", residuals_px, hessians, residuals_px)
    coefficients_px: Float64Array = candidates[
        np.argmin(costs + _TERM_PENALTY * np.array(term_counts) * costs[-1] / len(basis))
    ]
    return coefficients_px


def compute_similarity(
    blurred_short_plane: ImageArray, long_plane: ImageArray, valid_mask: ImageArray
) -> float:
    """Return 1 for registered planes that match or are both textureless, and about 0 for unrelated ones."""
    factor = max(min(max(long_plane.shape) // 200, min(long_plane.shape) // 16), 1)
    short_structure, long_structure, weights = downsample_planes(
        np.stack([blurred_short_plane, long_plane, to_float32(valid_mask)]), factor
    )
    short_structure, long_structure = _extract_structure(short_structure), _extract_structure(long_structure)
    return 1 - float(
        (weights * (short_structure - long_structure) ** 2).sum()
        / ((weights * (short_structure**2 + long_structure**2 + 0.05)).sum() + 1)
    )
