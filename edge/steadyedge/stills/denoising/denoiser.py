"""Single-image denoising of the short exposure: the initial estimate and the fallback of deconvolution."""

import cv2
import numpy as np

from steadyedge.stills.denoising.block_matching import match_blocks
from steadyedge.stills.denoising.image_prior import shrink_opponent_planes
from steadyedge.stills.denoising.noise_model import (
    NoiseModel,
    compute_clipped_moments,
    from_opponent,
    to_opponent,
)
from steadyedge.stills.linear_light import (
    EncodedImage,
    ImageArray,
    allocate_planes,
    downsample_planes,
    smooth_plane,
    to_float32,
)
from steadyedge.stills.tiles import Region, TileExecutor, compute_grid_shape, list_tiles

_IMPULSE_THRESHOLD_SIGMAS = 1.5
_TILE_MARGIN_PX = 16
_TILE_SIZE_PX = 448
_MIN_MULTISCALE_SIDE_PX = 32
_BIAS_TABLE_SIZE = 160


def denoise_image(
    image: EncodedImage, noise_model: NoiseModel, executor: TileExecutor
) -> tuple[ImageArray, ImageArray]:
    """Return the linear intensity with the clipping bias removed, and the denoised intensity."""
    unbiased_planes, denoised_planes = allocate_planes(image.shape), allocate_planes(image.shape)
    bias_tables = _build_bias_tables(noise_model) if _is_clipped(image) else None

    def denoise_tile(tile: Region) -> None:
        region = tile.add_margin(_TILE_MARGIN_PX, _TILE_MARGIN_PX).clip_to_shape(image.shape)
        intensity = image.decode_planes(*region.slices[1:])
        vst_planes = noise_model.apply_vst(intensity)
        if len(vst_planes) > 1 and not noise_model.is_white:
            vst_planes = _suppress_impulse_noise(vst_planes)
            intensity = noise_model.invert_vst(vst_planes)
        vst_planes = from_opponent(_denoise_multiscale(to_opponent(vst_planes), noise_model, 2))
        vst_planes, intensity = (
            vst_planes[tile.get_relative_slices(region)],
            intensity[tile.get_relative_slices(region)],
        )
        if bias_tables is None:
            denoised_intensity = noise_model.invert_vst(vst_planes)
        else:
            denoised_intensity, bias = _interpolate_bias_tables(vst_planes, *bias_tables)
            intensity = intensity - bias
        unbiased_planes[tile.slices], denoised_planes[tile.slices] = intensity, denoised_intensity

    list(
        executor.map_tiles(
            "Denoising", denoise_tile, list_tiles(image.shape, compute_grid_shape(image.shape, _TILE_SIZE_PX))
        )
    )
    return unbiased_planes, denoised_planes


def denoise_downsampled(
    image: EncodedImage, noise_model: NoiseModel, factor: int
) -> tuple[ImageArray, ImageArray]:
    """Return a fast approximation of `denoise_image`, downsampled by `factor`."""
    intensity, downsampled_model = image.decode_downsampled(factor), noise_model.to_downsampled(factor)
    denoised_intensity = downsampled_model.invert_vst(
        from_opponent(
            shrink_opponent_planes(
                to_opponent(downsampled_model.apply_vst(intensity)), downsampled_model.compute_dct_variances()
            )
        )
    )
    if not _is_clipped(image):
        return intensity, denoised_intensity
    _, intensity_table, bias_table = _build_bias_tables(noise_model)
    denoised_intensity, bias = _interpolate_bias_tables(
        denoised_intensity, intensity_table + bias_table, intensity_table, bias_table
    )
    return intensity - bias, denoised_intensity


def invert_vst_unbiased(vst_planes: ImageArray, noise_model: NoiseModel) -> ImageArray:
    """Apply the unbiased inverse of `noise_model.apply_vst` to a clipped image's denoised `vst_planes`."""
    return _interpolate_bias_tables(vst_planes, *_build_bias_tables(noise_model))[0]


def _is_clipped(image: EncodedImage) -> bool:
    return image.pixels.dtype.kind == "u" or (image.white_level == 1 and image.pixels.min() >= 0)


def _suppress_impulse_noise(vst_planes: ImageArray) -> ImageArray:
    """Clamp hot pixels: deviations from the local median that occur in only one of the three channels."""
    deviation_0, deviation_1, deviation_2 = deviations = np.stack(
        [plane - cv2.medianBlur(plane, 5) for plane in vst_planes]
    )
    median_deviation = np.maximum(
        np.minimum(deviation_0, deviation_1), np.minimum(np.maximum(deviation_0, deviation_1), deviation_2)
    )
    tolerance = _IMPULSE_THRESHOLD_SIGMAS + np.abs(median_deviation)
    return np.asarray(
        vst_planes
        - deviations
        + np.clip(deviations, median_deviation - tolerance, median_deviation + tolerance)
    )


def _denoise_multiscale(
    vst_planes: ImageArray, noise_model: NoiseModel, coarse_level_count: int, variance_scale: float = 1.0
) -> ImageArray:
    """Denoise `vst_planes`. Shrinkage preserves block means, so coarser levels remove low-frequency noise."""
    dct_variances = noise_model.compute_dct_variances() * variance_scale
    # Block matching would match and preserve the patterns that correlated noise forms.
    groups = match_blocks(vst_planes[0]) if variance_scale == 1 and noise_model.is_white else None
    denoised_planes = shrink_opponent_planes(
        vst_planes, dct_variances, shrink_opponent_planes(vst_planes, dct_variances, groups=groups), groups, 1
    )
    if coarse_level_count and min(vst_planes.shape[1:]) >= _MIN_MULTISCALE_SIDE_PX:
        coarse_planes = _denoise_multiscale(
            downsample_planes(vst_planes, 2),
            noise_model.to_downsampled(2),
            coarse_level_count - 1,
            variance_scale / 4,
        )
        for plane, correction in zip(
            denoised_planes, coarse_planes - downsample_planes(denoised_planes, 2), strict=True
        ):
            correction = cv2.resize(smooth_plane(correction, 1.5), None, fx=2, fy=2)
            plane[: correction.shape[0], : correction.shape[1]] += correction
    return denoised_planes


def _build_bias_tables(noise_model: NoiseModel) -> tuple[ImageArray, ImageArray, ImageArray]:
    """Return corresponding tables of the expected VST value, the true intensity and the clipping bias."""
    intensity = np.ones_like(noise_model.floor) * np.linspace(0, 1, _BIAS_TABLE_SIZE)[:, None] ** 3
    sigma = np.sqrt(noise_model.compute_variance(intensity))
    z_scores = np.linspace(-4, 4, 41)
    probabilities = np.exp(-(z_scores**2) / 2) / np.exp(-(z_scores**2) / 2).sum()
    expected_vst = noise_model.apply_vst(np.clip(intensity + sigma * z_scores, 0, 1)) @ probabilities
    return expected_vst, intensity[..., 0], (compute_clipped_moments(intensity, sigma)[0] - intensity)[..., 0]


def _interpolate_bias_tables(
    planes: ImageArray, key_table: ImageArray, intensity_table: ImageArray, bias_table: ImageArray
) -> tuple[ImageArray, ImageArray]:
    """Return the intensity and the bias at each value of `planes`, which is in the units of `key_table`."""
    intensity, bias = np.empty_like(planes), np.empty_like(planes)
    for channel, keys in enumerate(key_table):
        uniform_keys = np.linspace(keys[0], keys[-1], 8192)
        position = np.clip(
            (planes[channel] - float(uniform_keys[0])) / float(uniform_keys[1] - uniform_keys[0]), 0, 8190.5
        )
        table_indices = position.astype(np.int32)
        uniform_table = to_float32(np.interp(uniform_keys, keys, intensity_table[channel]))
        intensity[channel] = uniform_table.take(table_indices) + (position - np.floor(position)) * np.diff(
            uniform_table
        ).take(table_indices)
        bias[channel] = to_float32(np.interp(uniform_keys, keys, bias_table[channel])).take(table_indices)
    return intensity, bias
