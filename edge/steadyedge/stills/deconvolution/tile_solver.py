"""Solves the two-exposure objective in one tile: the sharp image given a PSF, and the PSF's normal equations.

Both exposures' noise variances have the same dependence on intensity, so their ratio at each frequency is
constant over the tile. All powers are relative to the short exposure's local noise variance.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.stills.deconvolution import fourier
from steadyedge.stills.deconvolution.fourier import RING_COUNT, compute_power, from_spectrum, to_spectrum
from steadyedge.stills.deconvolution.psf_fitting import NormalEquations
from steadyedge.stills.deconvolution.psf_variation import fit_psf_variation
from steadyedge.stills.denoising.block_matching import match_blocks
from steadyedge.stills.denoising.image_prior import shrink_opponent_planes
from steadyedge.stills.denoising.noise_model import from_opponent, to_opponent
from steadyedge.stills.denoising.transforms_8x8 import BLOCK_SIZE
from steadyedge.stills.exposure_pair import ExposurePair
from steadyedge.stills.linear_light import ImageArray, compute_local_mean, smooth_plane, to_float32
from steadyedge.stills.tiles import Region

TILE_OVERLAP_PX = 8
_THRESHOLD_SCALE = 0.8
"""The shrinkage threshold, as a fraction of the threshold for white noise."""
_PRIOR_ERROR_FRACTION = 0.4
"""The previous estimate's error variance, as a fraction of the variance that the coupling weight implies."""
_INITIAL_COUPLING, _COUPLING_GROWTH = 0.15, 2.5
_OUTLIER_RATIO = 3.0
"""The local residual energy, as a multiple of the noise power, at which the inlier weight is 0.5."""
_PROVISIONAL_BASELINE_QUANTILE = 0.8
_BASELINE_QUANTILE = 0.5
"""The quantile of a tile's residual energy that is attributed to PSF error."""
_MAX_BASELINE_ENERGY = 4.0
"""The upper limit of the residual energy that is attributed to a final PSF's error."""
_LOW_PASS_SIGMA_PX = 2.0
_LOW_PASS_TOLERANCE = 3.0
_NEAR_WHITE_INTENSITY = 0.98
"""A long-exposure pixel above this intensity may be clipped."""
_MAX_CLIPPED_OVERSHOOT = 1.1
"""A clipped pixel is valid if its predicted intensity is below this multiple of its value."""
_INITIAL_ESTIMATE_WEIGHT = 0.2
_MIN_COVERAGE = 0.15
"""The coverage (PSF-weighted mean inlier weight) up to which the fusion weight is 0."""
_COVERAGE_RAMP_WIDTH = 0.45
"""The fusion weight ramps to 1 over this range of coverage above `_MIN_COVERAGE`."""
_MAX_DEVIATION_RATIO = 1.6
"""The limit on the ratio of deviation to expected deviation: 1 + 4 standard errors of a 9 × 9 mean power."""
_DEVIATION_RAMP_WIDTH = 0.6
"""The fusion weight ramps to 0 over this range of the ratio above `_MAX_DEVIATION_RATIO`."""
_MAX_LONG_POWER_RATIOS = np.array([0.1, 0.5, *[100] * (RING_COUNT - 2)], np.float32)


@dataclass(frozen=True)
class IterationSchedule:
    """Half-quadratic splitting iterations: thresholding, then Wiener filtering guided by the estimate."""

    threshold_count: int
    wiener_count: int
    block_matching_start: int | None = None
    """The index of the first iteration that shrinks groups of similar blocks."""


@kernel
def _estimate_ring_powers(
    measured_power: ImageArray,
    otf_power: ImageArray,
    short_power: ImageArray,
    ring_indices: ImageArray,
    long_variance_ratio: float,
    independent_fraction: float,
) -> ImageArray:
    """Return the long exposure's error power in each ring.

    It is the maximum-likelihood estimate minus a confidence margin, and at least the exposure's noise power.
    """
    sums = np.zeros((4, RING_COUNT))
    for i in range(len(ring_indices)):
        sums[0, ring_indices[i]] += short_power[i]
        sums[1, ring_indices[i]] += 1
    ring_powers = np.empty(RING_COUNT, np.float32)
    for ring in range(RING_COUNT):
        ring_powers[ring] = sums[0, ring] = (
            long_variance_ratio * (sums[0, ring] + 1e-6) / (sums[1, ring] + 1e-6)
        )
    for _ in range(2):
        sums[2:] = 1e-20
        for i in range(len(ring_indices)):
            blurred_short_power = otf_power[i] * short_power[i]
            weight = 1 / (blurred_short_power + ring_powers[ring_indices[i]]) ** 2
            sums[2, ring_indices[i]] += weight * (measured_power[i] - 1.15 * blurred_short_power)
            sums[3, ring_indices[i]] += weight
        for ring in range(RING_COUNT):
            confidence_margin = 1.5 / np.sqrt(sums[3, ring] * independent_fraction)
            ring_powers[ring] = max(sums[0, ring], sums[2, ring] / sums[3, ring] - confidence_margin)
    return ring_powers


class TileSolver:
    """Holds one tile with the margin that deconvolution needs."""

    def __init__(
        self,
        pair: ExposurePair,
        tile: Region,
        psf: ImageArray,
        *,
        is_psf_provisional: bool = False,
        is_psf_varying: bool = False,
    ) -> None:
        """Compute the tile's spectra and inlier weights.

        Args:
            is_psf_provisional: `psf` is still being estimated, so only the largest residuals are outliers.
            is_psf_varying: Fit the variation of `psf` in the tile, and subtract it from the long exposure.
        """
        self._pair, self._tile, self._psf = pair, tile, psf
        radius_y, radius_x = fourier.get_radii(psf)
        self.output_region = tile.add_margin(TILE_OVERLAP_PX, TILE_OVERLAP_PX).clip_to_shape(pair.shape)
        self._solved_region = self.output_region.add_margin(BLOCK_SIZE // 2, BLOCK_SIZE // 2).clip_to_shape(
            pair.shape
        )
        data_region = self._solved_region.add_margin(radius_y // 2, radius_x // 2).clip_to_shape(pair.shape)
        self._fft_region = fft_region = fourier.expand_to_fft_size(data_region.add_margin(radius_y, radius_x))
        self._initial_estimate, self._short_planes, self._long_planes = (
            fft_region.extract_planes(planes)
            for planes in (pair.denoised_planes, pair.short_planes, pair.long_planes)
        )

        self._otf = fourier.otf_from_psf(psf, fft_region.shape)
        self._otf_power = compute_power(self._otf)
        self._cycles_per_px, self._ring_indices = fourier.compute_radial_frequencies(fft_region.shape)
        frequency_indices = (self._cycles_per_px * 128).astype(np.intp)
        # White noise has one spectrum for all channels. In-camera filters give chroma separate spectra.
        self._spectrum_count = 1 if pair.noise_model.is_white_in_all_channels else len(self._short_planes)
        self._short_power = to_float32(
            pair.noise_model.interpolate_power((np.arange(96) + 0.5) / 128)[: self._spectrum_count]
        ).take(frequency_indices, 1)
        initial_spectra = to_spectrum(self._initial_estimate)
        self._predicted_long = from_spectrum(initial_spectra * self._otf)
        self._variance = pair.noise_model.compute_variance(self._predicted_long)
        valid_mask = self._compute_valid_mask()
        if is_psf_varying:
            self._long_planes -= fit_psf_variation(
                psf, initial_spectra, self._long_planes - self._predicted_long, self._variance, valid_mask
            )
        residual = valid_mask * (
            self._long_planes - from_spectrum(to_spectrum(self._short_planes) * self._otf)
        )
        normalized_residual = residual / np.sqrt(self._variance)
        self._inlier_weights = valid_mask * self._compute_inlier_weights(
            normalized_residual, valid_mask, is_psf_provisional
        )
        self._weighted_residual = self._inlier_weights * residual
        self._long_power = self._estimate_long_power(
            to_opponent(self._inlier_weights * normalized_residual)[: self._spectrum_count]
        )

    def _compute_valid_mask(self) -> ImageArray:
        valid_mask = self._fft_region.extract_planes(self._pair.valid_mask, cv2.BORDER_CONSTANT)
        # A clipped pixel is still accurate if the short exposure predicts an intensity near or below white.
        for mask_plane, long_plane, predicted_plane in zip(
            valid_mask, self._long_planes, self._predicted_long, strict=True
        ):
            if long_plane.max() > _NEAR_WHITE_INTENSITY:
                mask_plane[
                    cv2.dilate(long_plane, np.ones((3, 3), np.uint8))
                    > np.maximum(predicted_plane / _MAX_CLIPPED_OVERSHOOT, _NEAR_WHITE_INTENSITY)
                ] = 1
        # Exclude the border, where circular convolution wraps around.
        (radius_y, radius_x), (height, width) = fourier.get_radii(self._psf), self._fft_region.shape
        valid_mask[:, :radius_y] = valid_mask[:, height - radius_y :] = 0
        valid_mask[:, :, :radius_x] = valid_mask[:, :, width - radius_x :] = 0
        return valid_mask

    def _compute_inlier_weights(
        self, normalized_residual: ImageArray, valid_mask: ImageArray, is_psf_provisional: bool
    ) -> ImageArray:
        """Return weights from 1, where the long exposure matches the blurred short one, to 0 for outliers."""
        expected_power = (
            self._otf_power[::2, ::2] * self._short_power[:, ::2, ::2].mean(0)
            + self._pair.long_variance_ratio
        )
        low_pass_response = np.exp(-((2 * np.pi * _LOW_PASS_SIGMA_PX * self._cycles_per_px[::2, ::2]) ** 2))
        full_band_energy = (normalized_residual * normalized_residual).mean(0) / float(expected_power.mean())
        low_pass_energy = np.mean(
            [smooth_plane(plane, _LOW_PASS_SIGMA_PX) ** 2 for plane in normalized_residual], 0
        )
        low_pass_energy /= float((expected_power * low_pass_response).mean())
        energy = np.maximum(
            compute_local_mean(full_band_energy, 7),
            compute_local_mean(low_pass_energy, 9) / _LOW_PASS_TOLERANCE,
        )
        valid_energy = energy[::4, ::4][valid_mask[:, ::4, ::4].any(0)]
        # A residual over the whole tile is PSF error, which `_estimate_long_power` models per frequency.
        quantile = _PROVISIONAL_BASELINE_QUANTILE if is_psf_provisional else _BASELINE_QUANTILE
        baseline_energy = max(float(np.quantile(valid_energy, quantile)), 1.0) if valid_energy.size else 1.0
        energy /= _OUTLIER_RATIO * (
            baseline_energy if is_psf_provisional else min(baseline_energy, _MAX_BASELINE_ENERGY)
        )
        energy = np.square(cv2.dilate(energy, np.ones((5, 5), np.uint8)))
        return compute_local_mean(1 / (1 + (energy if is_psf_provisional else energy * energy)), 5)

    def _estimate_long_power(self, normalized_residual: ImageArray) -> ImageArray:
        """Return the long exposure's noise power at each frequency, including the error of the PSF."""
        inlier_count = float((self._inlier_weights**2).sum()) / len(self._inlier_weights) + 1
        otf_power, ring_indices = self._otf_power.ravel(), self._ring_indices.ravel()
        ring_powers = [
            _estimate_ring_powers(
                measured_power.ravel() / inlier_count,
                otf_power,
                short_power.ravel(),
                ring_indices,
                self._pair.long_variance_ratio,
                min(inlier_count / normalized_residual[0].size, 1),
            )
            for measured_power, short_power in zip(
                compute_power(to_spectrum(normalized_residual)), self._short_power, strict=True
            )
        ]
        return np.take(ring_powers, self._ring_indices, 1)

    def estimate_image(self, schedule: IterationSchedule) -> ImageArray:
        """Minimize the objective by half-quadratic splitting. Return the estimate over the FFT region."""
        noise_model, solved_slices = (
            self._pair.noise_model,
            self._solved_region.get_relative_slices(self._fft_region),
        )
        # The long exposure defines brightness and colour, so limit its low-frequency error power.
        long_power = np.minimum(
            self._long_power, self._short_power * _MAX_LONG_POWER_RATIOS.take(self._ring_indices)
        )
        long_weight, short_weight = self._otf.conj() / long_power, 1 / self._short_power
        precision = self._otf_power / long_power + short_weight
        coupling_scale = np.sqrt(np.mean(short_weight / long_power, (1, 2), keepdims=True))
        to_solver_basis, from_solver_basis = (
            (to_opponent, from_opponent) if self._spectrum_count > 1 else (np.asarray, np.asarray)
        )
        channel_power_ratios = to_float32(
            noise_model.spectrum[:, :1, None] / noise_model.spectrum[: self._spectrum_count, :1, None]
        )
        estimate, predicted_long = self._initial_estimate.copy(), self._predicted_long
        residual_weights = self._inlier_weights / np.sqrt(self._variance)
        groups = None
        iteration_count = schedule.threshold_count + schedule.wiener_count
        for iteration in range(iteration_count):
            if iteration:
                predicted_long = from_spectrum(to_spectrum(estimate) * self._otf)
            coupling = (
                coupling_scale
                * _INITIAL_COUPLING
                * _COUPLING_GROWTH ** (iteration / max(iteration_count - 1, 1))
            )
            inverse_hessian = 1 / (precision + coupling)
            # Normalize each exposure's residual by its own local noise. Otherwise a shadow would receive the
            # noise that the blur spreads into it from an adjacent highlight.
            update = to_spectrum(to_solver_basis(residual_weights * (self._long_planes - predicted_long)))
            update *= long_weight
            update += (
                to_spectrum(
                    to_solver_basis(
                        (self._short_planes - estimate) / np.sqrt(noise_model.compute_variance(estimate))
                    )
                )
                * short_weight
            )
            update *= inverse_hessian
            dct_variances = (
                fourier.compute_dct_variances(
                    (precision + _PRIOR_ERROR_FRACTION * coupling) * inverse_hessian**2
                )
                * channel_power_ratios
            )
            guides = noise_model.apply_vst(estimate[solved_slices])
            vst_planes = to_opponent(guides + from_solver_basis(from_spectrum(update)[solved_slices]))
            if iteration == schedule.block_matching_start and noise_model.is_white:
                groups = match_blocks(vst_planes[0])
            if iteration < schedule.threshold_count:
                vst_planes = shrink_opponent_planes(
                    vst_planes, dct_variances * _THRESHOLD_SCALE, None, groups, iteration % 2
                )
            else:
                vst_planes = shrink_opponent_planes(
                    vst_planes, dct_variances, to_opponent(guides), groups, iteration % 2
                )
            estimate[solved_slices] = noise_model.invert_vst(np.maximum(from_opponent(vst_planes), 0))
            self._reflect_borders(estimate)
        if len(estimate) > 1 and noise_model.is_white:
            # Colour uses one block-matching iteration, whose errors differ from the initial estimate's, so
            # blending reduces the error. With filtered sensor noise, blending would restore speckle.
            estimate += (
                _INITIAL_ESTIMATE_WEIGHT
                * float((short_weight / precision).mean())
                * (self._initial_estimate - estimate)
            )
        return estimate

    def _reflect_borders(self, estimate: ImageArray) -> None:
        """Update the part of `estimate` that is outside the image, by reflection."""
        image_region = self._fft_region.clip_to_shape(self._pair.shape)
        if image_region != self._fft_region:
            _, row_slice, column_slice = self._fft_region.get_relative_slices(image_region)
            estimate[:] = Region(
                row_slice.start, row_slice.stop, column_slice.start, column_slice.stop
            ).extract_planes(estimate[image_region.get_relative_slices(self._fft_region)])

    def blend_with_fallback(self, estimate: ImageArray) -> tuple[ImageArray, ImageArray]:
        """Blend `estimate` with the denoised short exposure where the long exposure is unreliable.

        Return the planes and the weight of `estimate`, both over `output_region`.
        """
        output_slices = self.output_region.get_relative_slices(self._fft_region)
        estimate, fallback, short_planes = (
            estimate[output_slices],
            self._initial_estimate[output_slices],
            self._short_planes[output_slices],
        )
        coverage = from_spectrum(to_spectrum(self._inlier_weights) * self._otf.conj())[output_slices]
        fusion_weights = np.clip((coverage - _MIN_COVERAGE) / _COVERAGE_RAMP_WIDTH, 0, 1)
        # Detect ringing as a deviation from the short exposure that exceeds its noise.
        variance = self._pair.noise_model.compute_variance(np.maximum(fallback, estimate))
        deviation = compute_local_mean(((estimate - short_planes) ** 2 / variance).mean(0), 9)
        expected_deviation = np.maximum(
            compute_local_mean(((fallback - short_planes) ** 2 / variance).mean(0), 9),
            float(self._short_power.mean()),
        )
        fusion_weights *= compute_local_mean(
            np.clip(
                1 - (deviation / expected_deviation - _MAX_DEVIATION_RATIO) / _DEVIATION_RAMP_WIDTH, 0, 1
            ),
            5,
        )
        return fallback + fusion_weights * (estimate - fallback), fusion_weights.mean(0)

    def build_normal_equations(self, estimate: ImageArray | None) -> NormalEquations:
        """Return the normal equations for the PSF of a greyscale tile.

        At the true PSF, long − PSF ∗ short is noise that is independent of the optimally weighted fusion of
        both exposures. Correlating it with such an `estimate` therefore avoids the bias of fitting to a noisy
        or oversmoothed image. If `estimate` is None, the denoised short exposure is treated as the true
        image, which is less accurate but converges from any initial PSF.
        """
        residual = self._weighted_residual
        if estimate is None:
            estimate, residual = (
                self._initial_estimate,
                self._inlier_weights * (self._long_planes - self._predicted_long),
            )
        whitening_filter = 1 / np.sqrt(self._otf_power * self._short_power[0] + self._long_power[0])
        # Apply a high-pass filter: illumination and tone errors dominate the lowest frequencies.
        squared_frequency = (self._cycles_per_px * (3 * max(self._psf.shape))) ** 2
        whitening_filter *= squared_frequency / (1 + squared_frequency)
        weights = np.zeros(self._fft_region.shape, np.float32)
        tile_slices = self._tile.get_relative_slices(self._fft_region)
        weights[tile_slices] = (self._inlier_weights[tile_slices] / self._variance[tile_slices])[0]
        # Clip highlights, which would dominate the fit. Any image correlated with the scene is valid here.
        sharp_spectrum = (
            to_spectrum(np.minimum(estimate[0], max(1.5 * float(self._long_planes.max()), 1)))
            * whitening_filter
        )
        residual_spectrum = to_spectrum(weights * from_spectrum(to_spectrum(residual[0]) * whitening_filter))
        sharp_weights = np.sqrt(np.maximum(from_spectrum(to_spectrum(weights) * self._otf.conj()), 0))
        radius_y, radius_x = fourier.get_radii(self._psf)
        weighted_power = compute_power(to_spectrum(sharp_weights * from_spectrum(sharp_spectrum)))
        gram = fourier.psf_from_otf(weighted_power, (2 * radius_y, 2 * radius_x))
        return NormalEquations(
            gram,
            fourier.psf_from_otf(
                residual_spectrum * sharp_spectrum.conj() + weighted_power * self._otf, (radius_y, radius_x)
            ),
        )

    def compute_cost(self) -> float:
        """Return the mean logarithm of the local residual energy of the PSF in this tile."""
        tile_slices = self._tile.get_relative_slices(self._fft_region)
        energy = (
            self._pair.valid_mask[self._tile.slices]
            * (self._long_planes - self._predicted_long)[tile_slices] ** 2
            / self._variance[tile_slices]
        )
        return float(np.log(compute_local_mean(energy.mean(0), 9) + self._pair.long_variance_ratio).mean())
