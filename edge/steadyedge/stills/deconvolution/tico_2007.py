"""The `paper` method, the baseline for `best`: Algorithm 1 of Tico and Vehvilainen, "Image stabilization
based on fusing the visual information in differently exposed images" (ICIP 2007).

Symbols follow the paper: g1 is the long exposure, g2 the short exposure, f the sharp image, d the PSF, and e
the residual PSF between g2 and f. The input pair is already registered and scaled by α.
"""

from functools import partial

import cv2
import numpy as np

from steadyedge.stills.deconvolution import fourier
from steadyedge.stills.deconvolution.fourier import compute_power, from_spectrum, to_spectrum
from steadyedge.stills.exposure_pair import ExposurePair
from steadyedge.stills.linear_light import ImageArray, to_float32
from steadyedge.stills.tiles import Region, TileExecutor, compute_grid_shape, list_tiles

_MIN_PSF_RADIUS_PX = 15
_GAMMA_PRIOR_A, _GAMMA_PRIOR_B = 4.0, 1.0
_BETA_1 = _BETA_2 = 1.0
# The paper does not specify the following values.
_PRIOR_WHITE_LEVEL = 7
"""The intensity of white in the prior on γ. At 1 the result is noisy, and at 255 it is oversmoothed."""
_THRESHOLD_LEVEL_COUNT = 3
_THRESHOLD_SIGMAS = 1.0
_CONVERGENCE_TOLERANCE = 1e-4
_MAX_CG_ITERATION_COUNT = 150
_MAX_OUTER_ITERATION_COUNT = 5
_GRADIENT_EPSILON = 1 / 255


def restore_image(
    pair: ExposurePair, radii: tuple[int, int], executor: TileExecutor
) -> tuple[ImageArray, ImageArray]:
    """Return the restored planes and the global PSF. `radii` is an estimate of the PSF's (y, x) radii."""
    radii = (max(radii[0], _MIN_PSF_RADIUS_PX), max(radii[1], _MIN_PSF_RADIUS_PX))
    radii = (min(radii[0], pair.shape[1] // 3), min(radii[1], pair.shape[2] // 3))
    grey_pair = pair.to_grey()
    f, d, previous_error = to_float32(grey_pair.short_planes), None, np.inf
    for _ in range(_MAX_OUTER_ITERATION_COUNT):
        next_d = _threshold_psf(_estimate_psf(grey_pair, f, radii))  # Steps 1 to 3.
        next_f = _deconvolve_image(grey_pair, next_d, executor)  # Step 4.
        error = float(  # Step 5.
            np.linalg.norm(
                grey_pair.valid_mask
                * (fourier.convolve_planes(to_float32(next_f), next_d) - grey_pair.long_planes)
            )
        )
        if error >= previous_error:  # Step 6.
            break
        f, d, previous_error = next_f, next_d, error
    assert d is not None
    return (f if grey_pair is pair else _deconvolve_image(pair, d, executor)), d


def _compute_data_weights(pair: ExposurePair) -> list[tuple[float, float]]:
    """Return λ1 and λ2 for each channel."""
    variances = pair.noise_model.compute_variance(to_float32(pair.denoised_planes[:, ::8, ::8])).mean((1, 2))
    return [(1 / (float(variance) * pair.long_variance_ratio), 1 / float(variance)) for variance in variances]


def _estimate_psf(grey_pair: ExposurePair, f: ImageArray, radii: tuple[int, int]) -> ImageArray:
    """Solve for zero gradient in d and e at each frequency, and return d ∗ e cropped to `radii`."""
    ((lambda_1, lambda_2),) = _compute_data_weights(grey_pair)
    psf_sum = np.zeros((2 * radii[0] + 1, 2 * radii[1] + 1), np.float32)
    for tile in list_tiles(grey_pair.shape, compute_grid_shape(grey_pair.shape, 1024)):
        # Taper the edges, because the image is not periodic.
        region = fourier.expand_to_fft_size(tile)
        taper = to_float32(np.outer(*(np.minimum(np.hanning(length) * 6, 1) for length in region.shape)))
        crops = (
            region.extract_planes(planes)[0] for planes in (grey_pair.long_planes, grey_pair.short_planes, f)
        )
        g1, g2, f_spectrum = (to_spectrum((crop - crop.mean()) * taper + crop.mean()) for crop in crops)
        e = np.ones_like(g1)
        for _ in range(4):
            d = (
                lambda_1
                * f_spectrum.conj()
                * g1
                / (lambda_1 * compute_power(f_spectrum) + _BETA_1 * compute_power(e - 1) + 1e-12)
            )
            prior_weight = _BETA_1 * compute_power(d) + _BETA_2
            e = (lambda_2 * g2.conj() * f_spectrum + prior_weight) / (
                lambda_2 * compute_power(g2) + prior_weight
            )
        psf_sum += fourier.psf_from_otf(d * e, radii)
    return psf_sum


def _threshold_psf(d: ImageArray) -> ImageArray:
    """Zero the coefficients that are below the threshold at any smoothing level, and normalize the sum."""
    smoothed_psf, support_mask = d, d > 0
    for _ in range(_THRESHOLD_LEVEL_COUNT):
        support_mask &= smoothed_psf > _THRESHOLD_SIGMAS * smoothed_psf.std()
        smoothed_psf = cv2.GaussianBlur(smoothed_psf, (3, 3), 0, borderType=cv2.BORDER_CONSTANT)
    if not support_mask.any():
        support_mask[fourier.get_radii(d)], d = True, np.ones_like(d)
    return np.asarray(d * support_mask / d[support_mask].sum())


def _deconvolve_image(pair: ExposurePair, d: ImageArray, executor: TileExecutor) -> ImageArray:
    restored_planes = np.empty(pair.shape, pair.short_planes.dtype)
    tiles = list_tiles(pair.shape, compute_grid_shape(pair.shape, 768))
    for tile, planes in zip(
        tiles, executor.map_tiles("Restoring", partial(_deconvolve_tile, pair, d), tiles), strict=True
    ):
        restored_planes[tile.slices] = planes
    return restored_planes


def _deconvolve_tile(pair: ExposurePair, d: ImageArray, tile: Region) -> ImageArray:
    radius_y, radius_x = fourier.get_radii(d)
    region = fourier.expand_to_fft_size(tile.add_margin(2 * radius_y, 2 * radius_x))
    valid_mask = region.extract_planes(pair.valid_mask, cv2.BORDER_CONSTANT)
    valid_mask[:, :radius_y] = valid_mask[:, -radius_y:] = 0
    valid_mask[:, :, :radius_x] = valid_mask[:, :, -radius_x:] = 0
    otf = fourier.otf_from_psf(d, region.shape)
    channels = zip(
        region.extract_planes(pair.long_planes),
        region.extract_planes(pair.short_planes),
        valid_mask,
        _compute_data_weights(pair),
        strict=True,
    )
    planes = [
        _minimize_objective(g1, g2, otf, mask_plane * lambda_1, lambda_2)
        for g1, g2, mask_plane, (lambda_1, lambda_2) in channels
    ]
    return np.stack(planes)[tile.get_relative_slices(region)]


def _compute_differences(f: ImageArray) -> ImageArray:
    """Return the forward differences along y and x, with periodic borders."""
    return np.stack([np.roll(f, -1, axis) - f for axis in (0, 1)])


def _minimize_objective(
    g1: ImageArray, g2: ImageArray, otf: ImageArray, lambda_1: ImageArray, lambda_2: float
) -> ImageArray:
    """Run conjugate gradients from f = g1. The diffusivity and γ lag by one iteration."""
    f = g1.copy()
    residual = from_spectrum(to_spectrum(f) * otf) - g1
    direction, previous_gradient, previous_cost = np.zeros_like(f), None, np.inf
    for _ in range(_MAX_CG_ITERATION_COUNT):
        differences = _compute_differences(f)
        magnitude = np.sqrt((differences * differences).sum(0) + _GRADIENT_EPSILON**2)
        gamma = (  # Equation 9.
            _PRIOR_WHITE_LEVEL
            * (_GAMMA_PRIOR_A - 1)
            / (_GAMMA_PRIOR_B + _PRIOR_WHITE_LEVEL * float(magnitude.mean()))
        )
        cost = float((lambda_1 * residual**2 / 2 + lambda_2 * (f - g2) ** 2 / 2 + gamma * magnitude).sum())
        if abs(previous_cost - cost) < _CONVERGENCE_TOLERANCE * cost:
            break
        diffusivity = gamma / magnitude
        flux = diffusivity * differences
        # Equation 8.
        gradient = from_spectrum(to_spectrum(lambda_1 * residual) * otf.conj()) + lambda_2 * (f - g2)
        gradient += sum(np.roll(flux[axis], 1, axis) - flux[axis] for axis in (0, 1))
        if previous_gradient is not None:
            direction *= max(
                float(
                    np.vdot(gradient, gradient - previous_gradient)
                    / np.vdot(previous_gradient, previous_gradient)
                ),
                0,
            )
        direction -= gradient
        blurred_direction = from_spectrum(to_spectrum(direction) * otf)
        curvature = (
            lambda_1 * blurred_direction**2
            + lambda_2 * direction**2
            + diffusivity * (_compute_differences(direction) ** 2).sum(0)
        ).sum()
        if not curvature > 0:
            break
        step_length = float(-np.vdot(gradient, direction) / curvature)
        f += step_length * direction
        residual += step_length * blurred_direction
        previous_gradient, previous_cost = gradient, cost
    return f
