"""Estimates a `NoiseModel` from the DCTs of blocks sampled over an image.

A ring is the set of a block's DCT coefficients whose radial frequency rounds to the same integer.
"""

import numpy as np
from scipy import fft

from steadyedge.stills.denoising.noise_model import (
    RADIAL_FREQUENCIES,
    NoiseModel,
    compute_clipped_moments,
    to_opponent,
)
from steadyedge.stills.denoising.transforms_8x8 import BLOCK_SIZE
from steadyedge.stills.linear_light import EncodedImage, ImageArray, to_float32
from steadyedge_bridge.records import Float64Array

_RING_INDICES = np.minimum(np.rint(RADIAL_FREQUENCIES), BLOCK_SIZE).astype(int).ravel()
_PARITY_MASKS = [
    (np.indices((BLOCK_SIZE, BLOCK_SIZE)).sum(0) % 2 == parity).ravel() & (_RING_INDICES > 0)
    for parity in (0, 1)
]
_DCT_MATRIX = np.kron(*[fft.dct(np.eye(BLOCK_SIZE), norm="ortho", axis=0)] * 2).astype(np.float32)
_MAX_BLOCK_COUNT = 6000
_MIN_SPECTRUM_BLOCK_COUNT = 64
"""The number of valid blocks that an estimate of the noise spectrum requires."""
_MIN_VARIANCE_BLOCK_COUNT = 8
"""The number of valid blocks that an estimate of the noise variance requires."""
_HIGH_FREQUENCY_MASK = _RING_INDICES >= 6
"""The coefficients with the least scene content."""
_MAX_BLOCK_MEAN = 0.97
"""A block whose mean exceeds this fraction of the white level is treated as saturated."""
_MIN_CLIPPED_VARIANCE_RATIO = 0.8
"""A block is excluded if clipping reduces its variance below this fraction and the median fraction."""
_MAX_FLAT_TEXTURE_RATIO = 2.0
_MIN_FILTERED_POWER_RATIO = 2.2
"""A spectrum whose power decays by less than this factor counts as white: even flat blocks have texture."""
_MIN_CHROMA_POWER_RATIO = 0.6
"""The fraction of luma noise power that leaks into saturated colours, which flat blocks do not measure."""
_LOW_NOISE_RATIO = 0.09
"""Below this ratio of noise to intensity, only mid frequencies are measurable: texture masks the low ones,
and JPEG quantization removes the high ones."""


class NoiseEstimator:
    """Estimates the noise of one image.

    Half of a block's coefficients measure its flatness and the other half measure the noise, so that
    selecting flat blocks does not bias the estimate toward low noise.
    """

    def __init__(self, image: EncodedImage) -> None:
        channel_count, height, width = image.shape
        # An odd stride avoids alignment with the JPEG block grid.
        stride = max(BLOCK_SIZE - 1, int(np.sqrt(height * width / _MAX_BLOCK_COUNT)) | 1)
        self._block_tops, self._block_lefts = (
            np.arange(0, length - BLOCK_SIZE + 1, stride) for length in (height, width)
        )
        blocks = image.decode_planes(
            *(
                (starts[:, None] + np.arange(BLOCK_SIZE)).ravel()
                for starts in (self._block_tops, self._block_lefts)
            )
        )
        blocks = blocks.reshape(channel_count, len(self._block_tops), BLOCK_SIZE, -1, BLOCK_SIZE).swapaxes(
            2, 3
        )
        self._coefficients = blocks.reshape(channel_count, -1, BLOCK_SIZE * BLOCK_SIZE) @ _DCT_MATRIX.T
        self._min_variance = (
            1e-12
            if image.pixels.dtype != np.uint8
            else (1 / 255 / (1 if image.is_linear else 12.92)) ** 2 / 12
        )
        self.high_frequency_model = self._fit_white_noise(_HIGH_FREQUENCY_MASK)
        """A white noise model with the variance of the highest frequencies."""

    def _fit_white_noise(self, frequency_mask: ImageArray) -> NoiseModel:
        channel_parameters = [
            _fit_variance_line(
                coefficients[:, 0] / BLOCK_SIZE, coefficients**2, frequency_mask, self._min_variance
            )
            for coefficients in self._coefficients
        ]
        slope, floor, black_level = np.array(channel_parameters, np.float32).T[..., None, None]
        return NoiseModel(slope, floor, np.ones((len(channel_parameters), BLOCK_SIZE + 1)), black_level)

    def _normalize_coefficients(self, noise_model: NoiseModel) -> tuple[ImageArray, ImageArray]:
        """Return the mask of valid blocks, and their opponent coefficients in sigmas of `noise_model`."""
        block_means = self._coefficients[..., :1] / BLOCK_SIZE
        variance = noise_model.compute_variance(block_means)
        clipped_ratios = to_float32(compute_clipped_moments(block_means, np.sqrt(variance))[1] / variance)
        min_clipped_ratios = clipped_ratios.min((0, 2))
        valid_mask = (
            min_clipped_ratios >= min(_MIN_CLIPPED_VARIANCE_RATIO, np.median(min_clipped_ratios))
        ) & (np.abs(self._coefficients[..., 1:]).max((0, 2)) > 1e-6)
        return valid_mask, to_opponent(
            (self._coefficients / np.sqrt(variance * clipped_ratios))[:, valid_mask]
        )

    def estimate_noise(self) -> NoiseModel:
        """Estimate the noise from this image only. It is white unless in-camera filtering is detected.

        Demosaicing and denoising attenuate chroma noise most. Texture adds little chroma power, and little
        power above the lowest frequencies.
        """
        valid_mask, coefficients = self._normalize_coefficients(self.high_frequency_model)
        if valid_mask.sum() < _MIN_SPECTRUM_BLOCK_COUNT:
            return self.high_frequency_model
        powers = coefficients**2
        ring_powers = np.array(
            [_average_rings(_measure_flat_power(channel_powers)) for channel_powers in powers]
        )
        high_frequency_power = np.average(ring_powers[:, 6:], 1, np.bincount(_RING_INDICES)[6:])
        # For greyscale, a large spread of mid-frequency power between blocks means that texture dominates.
        flattest_power, nominal_power = np.quantile(
            powers[0][:, (_RING_INDICES > 1) & ~_HIGH_FREQUENCY_MASK].mean(1), (0.03, 0.3)
        )
        if len(ring_powers) == 1:
            is_filtered = (
                ring_powers[0, 3:5].mean() > _MIN_FILTERED_POWER_RATIO * high_frequency_power[0]
                and nominal_power < _MAX_FLAT_TEXTURE_RATIO**2 * flattest_power
            )
        else:
            chroma_powers = np.array(
                [
                    _average_rings(_measure_flat_power(chroma**2))
                    for chroma in _decorrelate_chroma(coefficients)
                ]
            )
            is_filtered = (
                np.maximum(chroma_powers[:, 2:4].mean(1), high_frequency_power[0])
                > _MIN_FILTERED_POWER_RATIO * high_frequency_power[1:]
            ).all()
            # Chroma subsampling also removes high-frequency chroma, but leaves the luma noise white.
            if is_filtered and ring_powers[0, 5] < _MIN_FILTERED_POWER_RATIO * high_frequency_power[0]:
                return self._create_subsampled_model(high_frequency_power[0], ring_powers[1:])
            if (
                is_filtered
                and chroma_powers[:, 4].max() < ring_powers[0, 4] / _MIN_FILTERED_POWER_RATIO
                and self._is_low_noise(ring_powers[0, 4])
            ):
                return self._create_subsampled_model(ring_powers[0, 4], ring_powers[1:])
        if not is_filtered:
            return _replace_spectrum(
                self.high_frequency_model, np.repeat(high_frequency_power[:, None], BLOCK_SIZE + 1, 1)
            )
        white_model = self._fit_white_noise(_RING_INDICES >= 2)
        powers = self._normalize_coefficients(white_model)[1] ** 2
        return _replace_spectrum(
            white_model,
            np.array([_average_rings(_measure_flat_power(channel_powers)) for channel_powers in powers]),
        )

    def _is_low_noise(self, luma_power: float) -> bool:
        channel_means = self._coefficients[..., :1].mean(1, keepdims=True) / BLOCK_SIZE
        return bool(
            luma_power * self.high_frequency_model.compute_variance(channel_means).mean() / len(channel_means)
            < (_LOW_NOISE_RATIO * channel_means.mean()) ** 2
        )

    def _create_subsampled_model(self, luma_power: float, chroma_powers: Float64Array) -> NoiseModel:
        """Return a model with white luma noise and low-pass chroma noise."""
        # Limit the lowest ring, which is dominated by the scene.
        chroma_powers = np.minimum(chroma_powers, 1.3 * chroma_powers[:, 2:3])
        chroma_powers = np.maximum(chroma_powers, _MIN_CHROMA_POWER_RATIO * luma_power)
        return _replace_spectrum(
            self.high_frequency_model, np.vstack([np.full(BLOCK_SIZE + 1, luma_power), chroma_powers])
        )

    def refine_noise(
        self,
        initial_model: NoiseModel,
        texture: ImageArray,
        downsample_factor: int,
        low_frequency_power: Float64Array,
    ) -> NoiseModel:
        """Re-estimate the spectrum of filtered noise, using the other exposure.

        Args:
            initial_model: The result of `estimate_noise`.
            texture: The local contrast of the other exposure, downsampled by `downsample_factor`.
            low_frequency_power: Each opponent channel's relative power at the lowest frequencies. It is
                measured on the difference of the exposures, which has no scene content.
        """
        (valid_mask, coefficients), initial_spectrum = (
            self._normalize_coefficients(initial_model),
            initial_model.spectrum,
        )
        row_indices, column_indices = (
            np.minimum((starts + BLOCK_SIZE // 2) // downsample_factor, length - 1)
            for starts, length in zip((self._block_tops, self._block_lefts), texture.shape, strict=True)
        )
        texture = texture[row_indices[:, None], column_indices].ravel()[valid_mask]
        flat_powers = coefficients[:, np.argsort(texture)[: len(texture) // 4 + 1]] ** 2
        # Real noise is heavy-tailed and increases toward the corners, so the flattest blocks underestimate
        # it. Select blocks by the other exposure's texture instead, and scale to their 90th percentile.
        energy = (flat_powers / initial_spectrum[:, None, _RING_INDICES])[..., _RING_INDICES >= 2].mean(
            (0, 2)
        )
        max_power = np.maximum(1.3 * low_frequency_power, initial_spectrum[:, 6])[:, None]
        if np.median(energy) > _MAX_FLAT_TEXTURE_RATIO**2:  # The blocks have texture that the blur removed.
            return _replace_spectrum(initial_model, np.minimum(initial_spectrum, max_power))
        tail_factor = float(np.clip(np.quantile(energy, 0.9) / np.median(energy), 1, 2))
        ring_powers = np.minimum(
            np.array([_average_rings(channel_powers.mean(0)) for channel_powers in flat_powers]),
            3 * initial_spectrum,
        )
        ring_powers = np.minimum(ring_powers, max_power)
        ring_powers[:, 0] = np.clip(low_frequency_power, ring_powers[:, 1], 4 * ring_powers[:, 1])
        return _replace_spectrum(
            initial_model,
            ring_powers * np.array([[tail_factor], [2 * tail_factor], [2 * tail_factor]])[: len(ring_powers)],
        )


def _decorrelate_chroma(coefficients: ImageArray) -> ImageArray:
    """Remove from each block the chroma that correlates with luma, such as the texture of coloured fabric."""
    ac_coefficients = coefficients * (_RING_INDICES > 0)
    covariances = (ac_coefficients * ac_coefficients[0]).sum(-1, keepdims=True)
    return np.asarray(ac_coefficients[1:] - covariances[1:] / (covariances[0] + 1e-9) * ac_coefficients[0])


def _replace_spectrum(noise_model: NoiseModel, spectrum: Float64Array) -> NoiseModel:
    # The VST is nonlinear for strong noise, so it spreads some of the power over all frequencies.
    min_powers = spectrum[:, _RING_INDICES].mean(1) * np.array([0.2, 0.6, 0.6])[: len(spectrum)]
    spectrum = np.maximum(spectrum, min_powers[:, None])
    mean_power = float(spectrum[:, _RING_INDICES].mean())
    return NoiseModel(
        noise_model.slope * mean_power,
        noise_model.floor * mean_power,
        spectrum / mean_power,
        noise_model.black_level,
    )


def _average_rings(powers: ImageArray) -> Float64Array:
    ring_powers: Float64Array = np.maximum(
        np.bincount(_RING_INDICES, powers) / np.bincount(_RING_INDICES), 1e-2
    )
    ring_powers[0] = ring_powers[1]  # The DC coefficient measures the scene, not the noise.
    return ring_powers


def _select_flat_blocks(texture: ImageArray) -> ImageArray:
    """Return the indices of the flattest 25% of the blocks, or fewer if nearly all blocks are textured."""
    sorted_indices = np.argsort(texture)
    flat_count = np.count_nonzero(
        texture <= _MAX_FLAT_TEXTURE_RATIO * texture[sorted_indices[len(sorted_indices) // 50]]
    )
    return sorted_indices[: max(min(flat_count, len(sorted_indices) // 4), 4)]


def _measure_flat_power(powers: ImageArray) -> Float64Array:
    """Return each coefficient's mean power in flat blocks, selected by the opposite parity's coefficients."""
    flat_power = np.zeros(BLOCK_SIZE * BLOCK_SIZE)
    for selection_mask, measurement_mask in (_PARITY_MASKS, _PARITY_MASKS[::-1]):
        texture = powers[:, selection_mask] @ to_float32(1 / _RING_INDICES[selection_mask])
        flat_power[measurement_mask] = powers[_select_flat_blocks(texture)][:, measurement_mask].mean(0)
    return flat_power


def _fit_variance_line(
    block_means: ImageArray, powers: ImageArray, frequency_mask: ImageArray, min_variance: float
) -> tuple[float, float, float]:
    """Return the slope, floor and black level of one channel's variance as a function of intensity."""
    textures = [powers[:, parity_mask].mean(1) for parity_mask in _PARITY_MASKS]
    noise_powers = [powers[:, parity_mask & frequency_mask].mean(1) for parity_mask in _PARITY_MASKS]
    # Exclude saturated blocks and constant padding, which contain no noise.
    valid_indices = np.flatnonzero(
        (textures[0] > min_variance / 100) & (block_means < _MAX_BLOCK_MEAN * max(1, block_means.max()))
    )
    if len(valid_indices) < _MIN_VARIANCE_BLOCK_COUNT:
        return 0.0, min_variance, 0.0
    mean_variance_pairs = []
    for intensity_bin in np.array_split(
        valid_indices[np.argsort(block_means[valid_indices])], min(12, len(valid_indices) // 100 + 1)
    ):
        flat_indices = [intensity_bin[_select_flat_blocks(texture[intensity_bin])] for texture in textures]
        mean_variance_pairs.append(
            (
                block_means[np.hstack(flat_indices)].mean(),
                (noise_powers[1][flat_indices[0]].mean() + noise_powers[0][flat_indices[1]].mean()) / 2,
            )
        )
    observed_mean, observed_variance = np.array(mean_variance_pairs, np.float64).T
    observed_variance = np.maximum(observed_variance, min_variance)
    mean, variance = observed_mean, observed_variance
    if block_means.min() >= 0 and block_means.max() <= 1 + 1e-5:
        for _ in range(8):
            clipped_mean, clipped_variance = compute_clipped_moments(mean, np.sqrt(variance))
            mean = np.clip(mean + observed_mean - clipped_mean, 0, 1)
            variance = np.minimum(variance * observed_variance / clipped_variance, 3 * observed_variance)
    mean = np.maximum(mean, 0)
    mean_intensity = mean.mean() + 1e-9
    floor_fractions = np.r_[1, np.geomspace(0.95, 0.02, 30), np.full(4, 0.05)][:, None]
    black_levels = np.r_[np.zeros(31), 0.25, 0.5, 0.75, 1][:, None] * mean.min()
    log_ratios = np.log(
        variance / (floor_fractions + (1 - floor_fractions) * (mean - black_levels) / mean_intensity)
    )
    log_scales = np.quantile(log_ratios, 0.35, axis=1, keepdims=True)
    # Texture can only increase the variance, so points above the line have half the weight of those below.
    costs = (np.log1p(((log_ratios - log_scales) / 0.15) ** 2) * np.where(log_ratios < log_scales, 2, 1)).sum(
        1
    )
    best_index = np.argmin(costs + 2 * (black_levels[:, 0] > 0))
    variance_scale, floor_fraction = np.exp(log_scales[best_index, 0]), floor_fractions[best_index, 0]
    return (
        variance_scale * (1 - floor_fraction) / mean_intensity,
        max(variance_scale * floor_fraction, min_variance),
        black_levels[best_index, 0],
    )
