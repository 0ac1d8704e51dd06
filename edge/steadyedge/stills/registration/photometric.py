"""Photometric registration: maps the short exposure to the long exposure's brightness and colour."""

from dataclasses import dataclass

import numpy as np

from steadyedge.stills.denoising.noise_model import NoiseModel
from steadyedge.stills.exposure_pair import MIN_VALID_FRACTION
from steadyedge.stills.linear_light import ImageArray, downsample_planes, to_float32
from steadyedge_bridge.records import Float64Array

_KNOT_FRACTIONS = np.array([0.07, 0.25, 0.6])
_TARGET_SAMPLE_COUNT = 16_000
_CELL_SIZE_PX = 4
_MIN_VALID_CELL_COUNT = 60
_MAX_RESIDUAL_RATIO_TO_GAIN = 0.7
"""A higher-order model's maximum residual relative to the gain model's. PSF errors alone exceed it."""
_MAX_RESIDUAL_RATIO_TO_AFFINE = 0.85
"""The piecewise-linear model must also have less than this fraction of the affine model's residual."""
_MIN_RELATIVE_SLOPE = 0.15
"""The minimum slope of a tone-curve segment, as a multiple of the initial gain."""
_MIN_RELATIVE_GAIN = 0.3
_MAX_RELATIVE_GAIN = 5
"""`_MIN_RELATIVE_GAIN` and `_MAX_RELATIVE_GAIN` bound the fitted gain, as multiples of the initial gain."""


@dataclass(frozen=True, eq=False)
class ToneCurve:
    """One channel's map from the short exposure's linear intensity to the long exposure's.

    It is a pure gain, unless the pair shows an in-camera black level or tone curve. It then has an offset,
    and may be piecewise linear.
    """

    gain: float
    offset: float = 0.0
    breakpoints: tuple[tuple[float, float], ...] = ()
    """Pairs of (knot intensity, slope change)."""
    shading_coefficients: tuple[float, ...] = ()
    """The spatial variation of the black level, as coefficients of x, y, x², xy and y²."""

    def __call__(self, intensity: ImageArray) -> ImageArray:
        mapped_intensity = intensity * self.gain + self.offset
        for knot, slope_change in self.breakpoints:
            mapped_intensity += slope_change * np.maximum(intensity - knot, 0)
        return mapped_intensity

    def compute_shading(self, shape: tuple[int, ...], rows: slice) -> ImageArray | float:
        """Return the black-level offset for `rows` of a plane of `shape`."""
        if not self.shading_coefficients:
            return 0.0
        (x, y), terms = _create_normalized_coordinates(shape), self.shading_coefficients
        return (terms[0] + terms[2] * x) * x + (terms[1] + terms[3] * x + terms[4] * y[rows]) * y[rows]

    def compute_slope(self, intensity: ImageArray) -> ImageArray:
        slope = np.full_like(intensity, self.gain)
        for knot, slope_change in self.breakpoints:
            slope += np.float32(slope_change) * (intensity > knot)
        return slope


def _create_normalized_coordinates(shape: tuple[int, ...]) -> tuple[ImageArray, ImageArray]:
    y, x = (np.linspace(-1, 1, length, dtype=np.float32) for length in shape)
    return x, y[:, None]


def estimate_gain(short_plane: ImageArray, long_plane: ImageArray, white_level: float) -> float:
    """Return the gain at which `short_plane`, clipped at `white_level`, has the mean of `long_plane`."""
    stride = max(round((short_plane.size / _TARGET_SAMPLE_COUNT) ** 0.5), 1)
    short_samples, long_mean = short_plane[::stride, ::stride].ravel(), max(float(long_plane.mean()), 1e-6)
    gain = long_mean / max(float(short_samples.mean()), 1e-6)
    for _ in range(8):
        scaled_samples = short_samples * gain
        mean_error = min(long_mean, 0.995 * white_level) - float(
            np.minimum(scaled_samples, white_level).mean()
        )
        gain *= 1 + min(
            max(mean_error, 0) / max(float((scaled_samples * (scaled_samples < white_level)).mean()), 1e-6), 1
        )
    return gain


def fit_tone_curve(
    blurred_plane: ImageArray,
    long_plane: ImageArray,
    in_bounds_mask: ImageArray,
    white_level: float,
    initial_gain: float,
) -> ToneCurve:
    """Fit one channel's tone curve. `blurred_plane` is the short exposure convolved with the PSF."""
    stride = max(round((long_plane.size / _TARGET_SAMPLE_COUNT) ** 0.5), 1)
    blurred_plane, long_plane, in_bounds_mask = (
        plane[::stride, ::stride] for plane in (blurred_plane, long_plane, in_bounds_mask)
    )
    min_intensity, max_intensity = np.quantile(blurred_plane, (0.02, 0.995))
    knots = (min_intensity + _KNOT_FRACTIONS * (max_intensity - min_intensity)).tolist()
    x, y = np.broadcast_arrays(*_create_normalized_coordinates(long_plane.shape))
    hinge_terms = [np.maximum(blurred_plane - knot, 0) for knot in knots]
    basis = np.stack([blurred_plane, np.ones_like(blurred_plane), x, y, x * x, x * y, y * y, *hinge_terms])
    target_means = downsample_planes(long_plane[None], _CELL_SIZE_PX).ravel()
    cell_weights = (
        downsample_planes(in_bounds_mask[None], _CELL_SIZE_PX).ravel() > MIN_VALID_FRACTION
    ) / np.sqrt(np.abs(target_means) + 0.3 * abs(target_means.mean()) + 1e-9)
    if np.count_nonzero(cell_weights) < _MIN_VALID_CELL_COUNT:
        return ToneCurve(initial_gain)
    gain_fit, gain_residual = _fit_cell_means(
        basis[:1], target_means, cell_weights, white_level, np.array([initial_gain])
    )
    affine_fit, affine_residual = _fit_cell_means(
        basis[:2], target_means, cell_weights, white_level, np.r_[gain_fit, 0]
    )
    curve_fit, curve_residual = _fit_cell_means(
        basis, target_means, cell_weights, white_level, np.r_[affine_fit, np.zeros(len(basis) - 2)]
    )
    relative_slopes = np.cumsum(np.r_[curve_fit[0], curve_fit[7:]]) / initial_gain
    if (
        curve_residual
        < min(_MAX_RESIDUAL_RATIO_TO_GAIN * gain_residual, _MAX_RESIDUAL_RATIO_TO_AFFINE * affine_residual)
        and _MIN_RELATIVE_SLOPE < relative_slopes.min() < relative_slopes.max() < _MAX_RELATIVE_GAIN
    ):
        gain, offset, *coefficients = curve_fit.tolist()
        return ToneCurve(
            gain, offset, tuple(zip(knots, coefficients[5:], strict=True)), tuple(coefficients[:5])
        )
    min_gain, max_gain = _MIN_RELATIVE_GAIN * initial_gain, _MAX_RELATIVE_GAIN * initial_gain
    if affine_residual < _MAX_RESIDUAL_RATIO_TO_GAIN * gain_residual and min_gain < affine_fit[0] < max_gain:
        return ToneCurve(*affine_fit.tolist())
    return ToneCurve(float(np.clip(gain_fit[0], min_gain, max_gain)))


def _fit_cell_means(
    basis: ImageArray,
    target_means: ImageArray,
    cell_weights: ImageArray,
    white_level: float,
    initial_coefficients: Float64Array,
) -> tuple[Float64Array, float]:
    """Fit `target_means` robustly, clipping each predicted pixel at `white_level`.

    Return the coefficients and the 75th percentile of the absolute residual.
    """
    coefficients, valid_mask = initial_coefficients, cell_weights > 0
    # Weak damping keeps coefficients that a textureless scene leaves unobservable at their initial values.
    damping = np.diag(
        1e-3 * (downsample_planes(basis, _CELL_SIZE_PX).reshape(len(basis), -1) ** 2 @ cell_weights**2)
        + 1e-12
    )
    for _ in range(4):
        prediction = np.einsum("i,i...", to_float32(coefficients), basis)
        cell_means = downsample_planes(
            np.vstack([np.minimum(prediction, white_level)[None], basis * (prediction < white_level)]),
            _CELL_SIZE_PX,
        )
        cell_means = (cell_means.reshape(len(cell_means), -1) * cell_weights)[:, valid_mask].astype(
            np.float64
        )
        residuals, jacobian = (target_means * cell_weights)[valid_mask] - cell_means[0], cell_means[1:]
        residual_scale = (
            float(np.quantile(np.abs(residuals[jacobian[0] != 0]), 0.75)) + 1e-9 if jacobian[0].any() else 1.0
        )
        weighted_jacobian = jacobian / (1 + (residuals / (3 * residual_scale)) ** 2) ** 2
        coefficients = coefficients + np.linalg.solve(
            weighted_jacobian @ jacobian.T + damping, weighted_jacobian @ residuals
        )
    return coefficients, residual_scale


def propagate_noise_model(
    noise_model: NoiseModel, tone_curves: list[ToneCurve], denoised_planes: ImageArray
) -> NoiseModel:
    """Return `noise_model` after `tone_curves`, fitted over the intensity range of `denoised_planes`."""
    intensities = np.quantile(denoised_planes[:, ::4, ::4], np.linspace(0.02, 0.98, 25), (1, 2)).T
    channel_parameters = []
    for tone_curve, intensity, variance in zip(
        tone_curves, intensities, noise_model.compute_variance(intensities[..., None])[..., 0], strict=True
    ):
        variance = variance * tone_curve.compute_slope(intensity) ** 2
        design_matrix = (
            np.c_[np.maximum(tone_curve(intensity), 0), np.ones_like(intensity)] / variance[:, None]
        )
        slope, floor = np.linalg.lstsq(design_matrix, np.ones_like(intensity), rcond=1e-6)[0]
        min_floor = min(0.05 * variance.mean(), 0.5 * variance.min())
        channel_parameters.append((slope, max(floor, min_floor)) if slope > 0 else (0, variance.mean()))
    slopes, floors = np.array(channel_parameters, np.float32).T[..., None, None]
    return NoiseModel(slopes, floors, noise_model.spectrum)
