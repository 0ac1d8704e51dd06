"""Non-negative least-squares PSF estimation, with priors that favour thin, connected paths."""

from dataclasses import dataclass

import cv2
import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.stills.deconvolution.fourier import get_radii
from steadyedge.stills.linear_light import ImageArray, to_float32
from steadyedge_bridge.records import Float64Array

_MAX_SWEEP_COUNT = 12
_CONVERGENCE_TOLERANCE = 2e-3
"""Coordinate descent stops when no coefficient changes by this fraction of the peak."""
_MIN_PSF_SUM = 1e-3
"""A solution with a smaller sum is degenerate, and the initial PSF is returned instead."""
_MIN_TILE_WEIGHT = 0.02
_ENVELOPE_THRESHOLD = 0.015
"""Coefficients are fixed at 0 where the smoothed PSF is below this fraction of its peak."""
_SUPPORT_THRESHOLD = 0.02
"""The fraction of the peak that delimits a PSF's support."""
_PRIOR_SIGMA_RATIO = 1.5
"""The prior's standard deviation, as a multiple of the envelope."""
_ENVELOPE_SIGMA_PX = 0.7
_MIN_IMPULSE_PEAK = 0.35
"""A PSF whose largest coefficient exceeds this value is treated as an impulse."""
_MIN_ADAPTATION_SIGNIFICANCE = 1
"""A tile's PSF is refitted only if its error is at least this many standard errors."""
_LOBE_SUPPORT_THRESHOLD = 0.05
"""Negative lobes are fitted within 2 px of the coefficients above this fraction of the peak."""
_LOBE_SIGMA = 0.05
"""The prior standard deviation of a negative lobe."""
_MIN_LOBE_CHI_SQUARED = 5.0
"""The χ² reduction per coefficient that negative lobes require."""
_SPARSITY_WEIGHT = 3.0
_SMOOTHNESS_WEIGHT = 4.0
_LAPLACIAN = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], np.float32)


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The χ² of a PSF k is k·(gram ∗ k) − 2 k·right_hand_side, plus a constant."""

    gram: ImageArray
    right_hand_side: ImageArray

    @staticmethod
    def from_weighted_sum(
        tile_equations: list["NormalEquations"], weights: Float64Array
    ) -> "NormalEquations":
        terms = [
            (float(weight), equations)
            for weight, equations in zip(weights, tile_equations, strict=True)
            if weight > _MIN_TILE_WEIGHT
        ]
        return NormalEquations(
            np.sum([weight * equations.gram for weight, equations in terms], 0),
            np.sum([weight * equations.right_hand_side for weight, equations in terms], 0),
        )

    @property
    def precision(self) -> float:
        """The inverse variance of one coefficient, conditional on all the others."""
        return max(float(self.gram[get_radii(self.gram)]), 1e-6)

    def compute_residual(self, psf: ImageArray) -> ImageArray:
        """Return the residual of the equations at `psf`, which is the direction of steepest descent of χ²."""
        return self.right_hand_side - _convolve_with_gram(psf, self.gram)


def _convolve_with_gram(psf: ImageArray, gram: ImageArray) -> ImageArray:
    radius_y, radius_x = get_radii(psf)
    convolution = cv2.filter2D(gram, -1, psf[::-1, ::-1].copy(), borderType=cv2.BORDER_CONSTANT)
    return convolution[radius_y : 3 * radius_y + 1, radius_x : 3 * radius_x + 1]


@kernel
def _run_coordinate_descent(
    gram: ImageArray,
    offsets: ImageArray,
    right_hand_side: ImageArray,
    ridge: ImageArray,
    psf: ImageArray,
    max_sweep_count: int,
) -> None:
    """Solve a non-negative least-squares problem for `psf`, in place.

    Differences of `offsets` index the flat `gram` from its centre. Most coefficients stay at zero, so matrix
    rows are gathered on first use.
    """
    coefficient_count, centre_index = len(offsets), len(gram) // 2
    matrix, is_row_loaded = (
        np.empty((coefficient_count, coefficient_count), np.float32),
        np.zeros(coefficient_count, np.bool_),
    )
    residual, previous_psf = right_hand_side.copy(), np.zeros(coefficient_count, np.float32)
    for sweep in range(max_sweep_count + 1):
        max_delta = 0.0
        for step in range(coefficient_count):
            i = step if sweep % 2 else coefficient_count - 1 - step
            if sweep:
                psf[i] = max(psf[i] + (residual[i] - ridge[i] * psf[i]) / (gram[centre_index] + ridge[i]), 0)
            delta = psf[i] - previous_psf[i]
            if delta == 0:
                continue
            row = matrix[i]
            if not is_row_loaded[i]:
                is_row_loaded[i] = True
                for j in range(coefficient_count):
                    row[j] = gram[np.uint32(centre_index + offsets[j] - offsets[i])]
            for j in range(coefficient_count):
                residual[j] -= delta * row[j]
            previous_psf[i] = psf[i]
            max_delta = max(max_delta, abs(delta))
        if sweep and max_delta < _CONVERGENCE_TOLERANCE * psf.max():
            break


def _solve_with_prior(
    equations: NormalEquations,
    initial_psf: ImageArray,
    prior_mean: ImageArray,
    prior_sigma: ImageArray,
    l1_weight: ImageArray | float = 0.0,
) -> ImageArray:
    """Fit a PSF with a Gaussian prior and an L1 penalty. Coefficients are 0 where `prior_sigma` is 0."""
    row_indices, column_indices = support = np.nonzero(prior_sigma)
    ridge = to_float32(1 / prior_sigma[support] ** 2)
    coefficients = to_float32(initial_psf[support])
    right_hand_side = to_float32(
        (equations.right_hand_side - l1_weight)[support] + ridge * prior_mean[support]
    )
    # Penalize the gradient of the deviation from `prior_mean`, so that noise does not create holes.
    smoothness_kernel = _LAPLACIAN * (_SMOOTHNESS_WEIGHT / float(prior_sigma.max()) ** 2)
    right_hand_side += cv2.filter2D(prior_mean, -1, smoothness_kernel, borderType=cv2.BORDER_CONSTANT)[
        support
    ]
    gram, (radius_y, radius_x) = equations.gram.astype(np.float32), get_radii(equations.gram)
    gram[radius_y - 1 : radius_y + 2, radius_x - 1 : radius_x + 2] += smoothness_kernel
    _run_coordinate_descent(
        gram.ravel(),
        row_indices * equations.gram.shape[1] + column_indices,
        right_hand_side,
        ridge,
        coefficients,
        _MAX_SWEEP_COUNT,
    )
    if not coefficients.sum() > _MIN_PSF_SUM:
        return initial_psf
    psf = np.zeros_like(initial_psf)
    psf[support] = coefficients / coefficients.sum()
    return psf


def _compute_envelope(psf: ImageArray, sigma_px: float) -> ImageArray:
    """Return the expected magnitude of each coefficient: `psf` smoothed at two scales, then thresholded."""
    narrow_envelope, wide_envelope = (
        cv2.GaussianBlur(psf, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
        for sigma in (sigma_px, 2 * sigma_px)
    )
    envelope = 0.8 * narrow_envelope + 0.2 * wide_envelope
    return np.where(envelope > _ENVELOPE_THRESHOLD * envelope.max(), envelope, np.float32(0))


def fit_initial_psf(equations: NormalEquations, initial_psf: ImageArray) -> ImageArray:
    """Fit a PSF whose support may be anywhere in the array."""
    standard_error = equations.precision**-0.5
    psf = _solve_with_prior(
        equations, initial_psf, initial_psf, np.full_like(initial_psf, 0.2), 1.5 / standard_error
    )
    return _remove_isolated_components(refine_psf(equations, refine_psf(equations, psf)))


def refine_psf(equations: NormalEquations, psf: ImageArray) -> ImageArray:
    """Refit near `psf`. The reweighted L1 penalty suppresses isolated coefficients, which are noise."""
    envelope = _compute_envelope(psf, _ENVELOPE_SIGMA_PX)
    # A smooth prior mean would widen an impulse-like PSF, which oversharpens the result.
    prior_mean = psf if psf.max() > _MIN_IMPULSE_PEAK else envelope
    return _solve_with_prior(
        equations,
        psf,
        prior_mean,
        _PRIOR_SIGMA_RATIO * envelope,
        _SPARSITY_WEIGHT / (envelope + equations.precision**-0.5),
    )


def fit_negative_lobes(equations: NormalEquations, psf: ImageArray) -> ImageArray:
    """Refit a compact `psf` without the non-negativity constraint, if that reduces χ² significantly.

    A subpixel shift of a sharp image is not a non-negative combination of integer shifts.
    """
    dilated_psf = cv2.dilate(psf, np.ones((5, 5), np.uint8))
    row_indices, column_indices = support = np.nonzero(dilated_psf > _LOBE_SUPPORT_THRESHOLD * psf.max())
    radius_y, radius_x = get_radii(equations.gram)
    gram = equations.gram[
        radius_y + row_indices[:, None] - row_indices, radius_x + column_indices[:, None] - column_indices
    ]
    residual = equations.compute_residual(psf)[support]
    delta = np.linalg.solve(gram + np.eye(len(gram)) / _LOBE_SIGMA**2, residual)
    if delta @ residual < _MIN_LOBE_CHI_SQUARED * len(delta):
        return psf
    signed_psf = psf.copy()
    signed_psf[support] += delta
    return np.asarray(signed_psf / signed_psf.sum())


def _remove_isolated_components(psf: ImageArray) -> ImageArray:
    """Retain only the connected component with the largest sum, because camera motion is continuous."""
    smoothed_psf = cv2.GaussianBlur(psf, (0, 0), 1.0, borderType=cv2.BORDER_CONSTANT)
    support_mask = cv2.dilate(
        (smoothed_psf > _SUPPORT_THRESHOLD * smoothed_psf.max()).astype(np.uint8), np.ones((5, 5), np.uint8)
    )
    labels: ImageArray = cv2.connectedComponents(support_mask)[1]
    main_component = psf * (labels == np.argmax(np.bincount(labels.ravel(), psf.ravel())[1:]) + 1)
    return np.asarray(main_component / main_component.sum())


def estimate_psf_error(equations: NormalEquations, psf: ImageArray) -> tuple[float, float]:
    """Return the relative error of `psf` in `equations`, and its significance in standard errors."""
    variance = _compute_envelope(psf, _ENVELOPE_SIGMA_PX) ** 2
    excess_energy = float((variance * (equations.compute_residual(psf) ** 2 - equations.precision)).sum())
    normalizer = max(float((variance * _convolve_with_gram(variance, equations.gram**2)).sum()), 1e-12)
    return (max(excess_energy, 0) / normalizer) ** 0.5, excess_energy / (2 * normalizer) ** 0.5


def adapt_psf(equations: NormalEquations, prior_psf: ImageArray, envelope_sigma_px: float) -> ImageArray:
    """Refit `prior_psf` to one tile, with a prior sigma proportional to its estimated error there."""
    relative_error, significance = estimate_psf_error(equations, prior_psf)
    if significance < _MIN_ADAPTATION_SIGNIFICANCE:
        return prior_psf
    return _solve_with_prior(
        equations,
        prior_psf,
        prior_psf,
        min(1.5 * relative_error, 1.5) * _compute_envelope(prior_psf, envelope_sigma_px),
    )


def resample_psfs(
    psfs: ImageArray, radii: tuple[int, int], scale: float = 1.0, shift_px: Float64Array | None = None
) -> ImageArray:
    """Translate `psfs` by `-shift_px`, magnify them by `scale`, and return them in arrays with `radii`."""
    origin = np.array(get_radii(psfs)[::-1]) + (0 if shift_px is None else shift_px)
    output_from_input = np.c_[np.eye(2) * scale, np.array(radii[::-1]) - scale * origin]
    output_size = (2 * radii[1] + 1, 2 * radii[0] + 1)
    resampled_psfs = np.stack([cv2.warpAffine(psf, output_from_input, output_size) for psf in psfs])
    return np.asarray(resampled_psfs / resampled_psfs.sum((1, 2), keepdims=True))


def downsample_psfs(psfs: ImageArray, factor: int) -> ImageArray:
    """Return `psfs` for images that are downsampled by `factor`."""
    radius_y, radius_x = get_radii(psfs)
    smoothed_psfs = np.stack(
        [cv2.GaussianBlur(psf, (0, 0), 0.4 * factor, borderType=cv2.BORDER_CONSTANT) for psf in psfs]
    )
    return resample_psfs(smoothed_psfs, (radius_y // factor + 1, radius_x // factor + 1), 1 / factor)


def upsample_psfs(psfs: ImageArray) -> ImageArray:
    """Return `psfs` at twice the resolution, sharpened to compensate for the interpolation."""
    upsampled_psfs = crop_to_support(psfs, 2, 2)
    smoothed_psfs = np.stack(
        [cv2.GaussianBlur(psf, (0, 0), 1.2, borderType=cv2.BORDER_CONSTANT) for psf in upsampled_psfs]
    )
    sharpened_psfs = upsampled_psfs * upsampled_psfs / (smoothed_psfs + 1e-9)
    # Refinement widens a PSF in one iteration but narrows it slowly, so initialize impulses as impulses.
    for psf, coarse_psf in zip(sharpened_psfs, psfs, strict=True):
        if coarse_psf.max() > _MIN_IMPULSE_PEAK:
            row, column = np.rint((np.indices(psf.shape) * psf).sum((1, 2)) / psf.sum()).astype(int)
            psf[:] = 0
            psf[row, column] = 1
    return np.asarray(sharpened_psfs / sharpened_psfs.sum((1, 2), keepdims=True))


def compute_support_bounds_px(psfs: ImageArray) -> tuple[Float64Array, Float64Array]:
    """Return the minimum and maximum (x, y) of the combined support of `psfs`, relative to the centre."""
    support_mask = (np.abs(psfs) >= _SUPPORT_THRESHOLD * psfs.max((1, 2), keepdims=True)).any(0)
    positions_px = (np.argwhere(support_mask) - get_radii(psfs))[:, ::-1].astype(np.float64)
    return positions_px.min(0), positions_px.max(0)


def crop_to_support(psfs: ImageArray, scale: float, margin_px: int) -> ImageArray:
    """Magnify `psfs` by `scale`, and crop them to their support plus `margin_px`."""
    radius_x, radius_y = (
        np.ceil(np.abs(compute_support_bounds_px(psfs)).max(0) * scale).astype(int) + margin_px
    )
    return resample_psfs(psfs, (int(radius_y), int(radius_x)), scale)
