"""Registers two encoded images and estimates an initial PSF, on downsampled copies."""

from dataclasses import replace

import cv2
import numpy as np

from steadyedge.stills.deconvolution import fourier, psf_fitting
from steadyedge.stills.deconvolution.psf_fitting import NormalEquations
from steadyedge.stills.deconvolution.tile_solver import TileSolver
from steadyedge.stills.denoising.denoiser import denoise_downsampled, denoise_image
from steadyedge.stills.denoising.noise_estimation import NoiseEstimator
from steadyedge.stills.denoising.noise_model import to_opponent
from steadyedge.stills.exposure_pair import ExposurePair, RegistrationResult
from steadyedge.stills.linear_light import (
    EncodedImage,
    ImageArray,
    allocate_planes,
    compute_local_mean,
    downsample_planes,
    smooth_plane,
    to_float32,
)
from steadyedge.stills.polynomial_warp import PolynomialWarp
from steadyedge.stills.registration import geometric
from steadyedge.stills.registration.photometric import (
    ToneCurve,
    estimate_gain,
    fit_tone_curve,
    propagate_noise_model,
)
from steadyedge.stills.shake import Shake
from steadyedge.stills.tiles import TileExecutor, compute_grid_shape, compute_tile_centres_px, list_tiles

_MAX_PSF_RADIUS_PX = 72
"""The maximum distance from the PSF's centroid to either end of its path."""
_MIN_DOWNSAMPLED_SIDE_PX = 96
"""Images with a shorter side of at least this length are downsampled by 2."""
_MIN_QUARTER_SCALE_PIXEL_COUNT = 1_500_000
"""Images with at least this many pixels are downsampled by 4."""
_CLIPPING_THRESHOLD = 0.985
_MIN_WHITE_VARIANCE_RATIO = 1e-4
"""The floor of the long exposure's noise variance relative to the short exposure's, for white noise."""
_MIN_FILTERED_VARIANCE_RATIO = 0.025
"""The variance ratio floor for compressed or denoised images, whose flat areas understate the error."""
_MIN_FLAT_PIXEL_COUNT = 500
"""The number of valid pixels that noise refinement requires."""
_FLAT_TEXTURE_QUANTILE = 0.6
"""Valid pixels below this quantile of texture are treated as flat."""
_MIN_SIMILARITY = 0.4
_MIN_SCENE_CHECK_SIDE_PX = 64
_MAX_GYRO_COST_INCREASE = 0.25
"""The gyro's PSFs are rejected if their logarithmic cost exceeds the image-based cost by this margin."""


class SceneMismatchError(Exception):
    """The two exposures cannot be registered."""


class _CoarseRegistration:
    """Alternately refines the warp, the tone curves and the PSF, on downsampled copies of both exposures."""

    def __init__(self, short_image: EncodedImage, long_image: EncodedImage) -> None:
        self.image_shape = height, width = long_image.shape[1:]
        self.downsample_factor = factor = (
            1
            if min(self.image_shape) < _MIN_DOWNSAMPLED_SIDE_PX
            else 2
            if height * width < _MIN_QUARTER_SCALE_PIXEL_COUNT
            else 4
        )
        self.white_level = long_image.white_level
        self._noise_estimator = NoiseEstimator(short_image)
        self.short_noise_model = self._noise_estimator.estimate_noise()
        self._long_noise_model = (
            NoiseEstimator(long_image).high_frequency_model
            if self.short_noise_model.is_white
            else NoiseEstimator(long_image).estimate_noise()
        )
        self._short_planes, self._denoised_planes = denoise_downsampled(
            short_image, self.short_noise_model, factor
        )
        self._long_planes = long_image.decode_downsampled(factor)
        self.psf = to_float32(np.outer(*[cv2.getGaussianKernel(5, 1.0)] * 2))
        self._set_tone_curves(
            [
                ToneCurve(estimate_gain(*plane_pair, self.white_level))
                for plane_pair in zip(self._denoised_planes, self._long_planes, strict=True)
            ]
        )
        # Clip the short exposure at the long exposure's white level, so that saturated regions match.
        self._set_warp(
            geometric.search_warp(
                np.minimum(self._mapped_denoised_planes, self.white_level).mean(0),
                self._long_planes.mean(0),
                factor,
                self.image_shape,
            )
        )

    def _set_warp(self, warp: PolynomialWarp) -> None:
        self.warp = warp
        self._warped_long_planes, self._in_bounds_mask = warp.warp_planes(
            self._long_planes, self.downsample_factor
        )
        self._valid_mask = np.stack(
            [
                self._in_bounds_mask & _erode_mask(plane < _CLIPPING_THRESHOLD * self.white_level)
                for plane in self._warped_long_planes
            ]
        )

    def _set_tone_curves(self, tone_curves: list[ToneCurve]) -> None:
        self.tone_curves = tone_curves
        self._mapped_short_planes, self._mapped_denoised_planes = (
            self._short_planes.copy(),
            self._denoised_planes.copy(),
        )
        _apply_tone_curves(tone_curves, self._mapped_short_planes, self._mapped_denoised_planes)
        self.mapped_noise_model = propagate_noise_model(
            self.short_noise_model, tone_curves, self._denoised_planes
        )
        intensities = np.minimum(self._long_planes[:, ::8, ::8], 0.9 * self.white_level)
        variance_ratio = float(
            np.median(
                self._long_noise_model.compute_variance(intensities)
                / self.mapped_noise_model.compute_variance(intensities)
            )
        )
        # The photon count scales at least with the gain, which bounds the ratio of the shot noise variances.
        max_variance_ratio = 1 / max(float(np.mean(self.channel_gains)), 1)
        self.long_variance_ratio = min(
            max(
                variance_ratio,
                _MIN_WHITE_VARIANCE_RATIO
                if self.mapped_noise_model.is_white
                else _MIN_FILTERED_VARIANCE_RATIO,
            ),
            max_variance_ratio,
        )

    @property
    def channel_gains(self) -> tuple[float, ...]:
        return tuple(
            float(tone_curve.compute_slope(plane[::4, ::4]).mean())
            for tone_curve, plane in zip(self.tone_curves, self._denoised_planes, strict=True)
        )

    def fit_tone_curves(self) -> None:
        channels = zip(
            fourier.convolve_planes(self._denoised_planes, self.psf),
            self._warped_long_planes,
            self.channel_gains,
            strict=True,
        )
        self._set_tone_curves(
            [
                fit_tone_curve(blurred_plane, long_plane, self._in_bounds_mask, self.white_level, gain)
                for blurred_plane, long_plane, gain in channels
            ]
        )

    def refine_noise_model(self) -> None:
        """Measure noise from the exposures' difference in flat areas, where PSF errors have no effect."""
        grey_plane = np.sqrt(np.maximum(self._warped_long_planes, 0)).mean(0)
        texture = (
            compute_local_mean(np.abs(smooth_plane(grey_plane, 1) - smooth_plane(grey_plane, 3)), 9)
            + ~self._in_bounds_mask
        )
        flat_mask = self._valid_mask.all(0)
        if self.short_noise_model.is_white or flat_mask.sum() < _MIN_FLAT_PIXEL_COUNT:
            return
        flat_mask &= texture <= np.quantile(texture[flat_mask][::7], _FLAT_TEXTURE_QUANTILE)
        variance = (
            self.mapped_noise_model.compute_variance(self._warped_long_planes) / self.downsample_factor**2
        )
        normalized_residual = to_opponent(
            (self._warped_long_planes - fourier.convolve_planes(self._mapped_short_planes, self.psf))
            / np.sqrt(variance)
        )
        impulse = np.pad(np.ones((1, 1), np.float32), 4)
        short_noise_gain = float((smooth_plane(np.pad(self.psf, 4), 1.5) ** 2).sum())
        long_noise_gain = self.long_variance_ratio * float((smooth_plane(impulse, 1.5) ** 2).sum())
        # Subtract the local mean: real exposures differ by smooth shading, which is not noise.
        band_pass_planes = (
            smooth_plane(plane, 1.5) - compute_local_mean(plane, 2 * max(self.psf.shape) + 1)
            for plane in normalized_residual
        )
        low_frequency_power = np.array(
            [(np.median(np.abs(plane[flat_mask][::3])) / 0.6745) ** 2 for plane in band_pass_planes]
        ) / (short_noise_gain + long_noise_gain)
        self.short_noise_model = self._noise_estimator.refine_noise(
            self.short_noise_model, texture, self.downsample_factor, low_frequency_power
        )

    def replace_short_planes(self, unbiased_planes: ImageArray, denoised_planes: ImageArray) -> None:
        """Replace the approximate planes with `unbiased_planes` and `denoised_planes`; refit tone curves."""
        self._short_planes, self._denoised_planes = (
            downsample_planes(unbiased_planes, self.downsample_factor),
            downsample_planes(denoised_planes, self.downsample_factor),
        )
        self.fit_tone_curves()

    def _create_grey_pair(self) -> ExposurePair:
        noise_model = self.mapped_noise_model.to_downsampled(self.downsample_factor)
        return ExposurePair(
            self._mapped_short_planes,
            self._mapped_denoised_planes,
            self._warped_long_planes,
            self._valid_mask,
            noise_model,
            self.long_variance_ratio,
        ).to_grey()

    def estimate_psf(self, radii: tuple[int, int], iteration_count: int) -> None:
        pair = self._create_grey_pair()
        tiles = list_tiles(pair.shape, compute_grid_shape(pair.shape, 256))
        self.psf = psf_fitting.resample_psfs(self.psf[None], radii)[0]
        for _ in range(iteration_count):
            tile_equations = [
                TileSolver(pair, tile, self.psf, is_psf_provisional=True).build_normal_equations(None)
                for tile in tiles
            ]
            self.psf = psf_fitting.fit_initial_psf(
                NormalEquations.from_weighted_sum(tile_equations, np.ones(len(tiles))), self.psf
            )

    def refine_warp(self, psfs: ImageArray, grid_shape: tuple[int, int]) -> float:
        """Register the long exposure to the short one convolved with `psfs`. Return their similarity."""
        blurred_planes = np.empty_like(self._mapped_denoised_planes)
        for tile, psf in zip(list_tiles(blurred_planes.shape, grid_shape), psfs, strict=True):
            region = tile.add_margin(*fourier.get_radii(psf))
            blurred_planes[tile.slices] = fourier.convolve_planes(
                region.extract_planes(self._mapped_denoised_planes), psf
            )[tile.get_relative_slices(region)]
        grey_plane = np.minimum(blurred_planes, self.white_level).mean(0)
        self._set_warp(
            geometric.refine_warp(grey_plane, self._long_planes.mean(0), self.warp, self.downsample_factor)
        )
        return geometric.compute_similarity(
            grey_plane, self._warped_long_planes.mean(0), self._in_bounds_mask
        )

    def compute_cost(self, psfs: ImageArray, grid_shape: tuple[int, int]) -> float:
        pair = self._create_grey_pair()
        tiles = list_tiles(pair.shape, grid_shape)
        return float(
            np.mean(
                [
                    TileSolver(pair, tile, psfs[index % len(psfs)]).compute_cost()
                    for index, tile in enumerate(tiles)
                ]
            )
        )


def register_exposures(
    short_image: EncodedImage,
    long_image: EncodedImage,
    shake: Shake | None,
    executor: TileExecutor,
    is_same_scene: bool = False,
) -> RegistrationResult:
    """Register and denoise the pair. Low similarity raises `SceneMismatchError`, unless `is_same_scene`."""
    registration = _CoarseRegistration(short_image, long_image)
    image_shape, factor = registration.image_shape, registration.downsample_factor
    grid_shape = compute_grid_shape(image_shape, float(np.clip(max(image_shape) / 6, 128, 512)))

    max_radius = min(_MAX_PSF_RADIUS_PX, min(image_shape) // 6) // factor
    registration.estimate_psf((max_radius, max_radius), 2)
    similarity = registration.refine_warp(registration.psf[None], (1, 1))
    if similarity < _MIN_SIMILARITY and not is_same_scene and min(image_shape) >= _MIN_SCENE_CHECK_SIDE_PX:
        raise SceneMismatchError
    registration.fit_tone_curves()
    radius_x, radius_y = np.minimum(
        np.abs(psf_fitting.compute_support_bounds_px(registration.psf[None])).max(0) * 1.2 + 4, max_radius
    ).astype(int)
    registration.estimate_psf((int(radius_y), int(radius_x)), 2)
    registration.refine_noise_model()
    unbiased_planes, denoised_planes = denoise_image(short_image, registration.short_noise_model, executor)
    registration.replace_short_planes(unbiased_planes, denoised_planes)
    registration.refine_warp(registration.psf[None], (1, 1))

    psfs = registration.psf[None]
    gyro_psfs = (
        None
        if shake is None
        else shake.compute_psfs(image_shape, compute_tile_centres_px(image_shape, grid_shape))
    )
    if gyro_psfs is not None:
        image_based_warp, image_based_cost = registration.warp, registration.compute_cost(psfs, grid_shape)
        downsampled_psfs = psf_fitting.downsample_psfs(gyro_psfs, factor)
        for _ in range(2):
            registration.refine_warp(downsampled_psfs, grid_shape)
        if (
            registration.compute_cost(downsampled_psfs, grid_shape)
            < image_based_cost + _MAX_GYRO_COST_INCREASE
        ):
            psfs, factor = gyro_psfs, 1
        else:
            registration.warp, gyro_psfs = image_based_warp, None

    # Centre the PSFs to minimize their support. An integer translation avoids resampling the long exposure.
    shift_px = np.mean(psf_fitting.compute_support_bounds_px(psfs), 0) * factor
    if registration.warp.is_translation:
        shift_px = (
            np.rint(registration.warp.coefficients_px[0] + shift_px) - registration.warp.coefficients_px[0]
        )
    warp = registration.warp.add_translation(shift_px)
    psfs = psf_fitting.crop_to_support(
        psf_fitting.resample_psfs(psfs, (max(psfs.shape[1:]),) * 2, 1, shift_px / factor), 1, 3
    )

    _apply_tone_curves(registration.tone_curves, unbiased_planes, denoised_planes)
    pair = ExposurePair(
        unbiased_planes,
        denoised_planes,
        *_warp_full_resolution(long_image, warp, registration.white_level),
        registration.mapped_noise_model,
        registration.long_variance_ratio,
    )
    return RegistrationResult(
        pair, warp, registration.channel_gains, grid_shape, factor, psfs, gyro_psfs is not None
    )


def _erode_mask(mask: ImageArray) -> ImageArray:
    return cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(np.bool_)


def _apply_tone_curves(
    tone_curves: list[ToneCurve], short_planes: ImageArray, denoised_planes: ImageArray
) -> None:
    """Apply `tone_curves` in place. Noise is scaled by the local slope, as a nonlinear map would bias it."""
    for tone_curve, short_plane, denoised_plane in zip(
        tone_curves, short_planes, denoised_planes, strict=True
    ):
        for top in range(0, len(short_plane), 128):
            row_slice = slice(top, top + 128)
            intensity = to_float32(denoised_plane[row_slice])
            mapped_intensity = tone_curve(intensity) + tone_curve.compute_shading(
                short_plane.shape, row_slice
            )
            short_plane[row_slice] = mapped_intensity + tone_curve.compute_slope(intensity) * (
                short_plane[row_slice] - intensity
            )
            denoised_plane[row_slice] = mapped_intensity


def _warp_full_resolution(
    long_image: EncodedImage, warp: PolynomialWarp, white_level: float
) -> tuple[ImageArray, ImageArray]:
    """Return the warped long exposure and its valid mask. Channels are decoded separately to save memory."""
    warped_planes, valid_mask = allocate_planes(long_image.shape), np.empty(long_image.shape, np.bool_)
    tiles = list_tiles(long_image.shape, compute_grid_shape(long_image.shape, 512))
    for channel in range(len(warped_planes)):
        plane = replace(long_image, pixels=long_image.pixels[..., channel : channel + 1]).decode_planes()
        for tile in tiles:
            (intensity,), in_bounds_mask = warp.warp_planes(plane, 1, tile)
            warped_planes[channel][tile.slices] = intensity
            valid_mask[channel][tile.slices] = in_bounds_mask & _erode_mask(
                intensity < _CLIPPING_THRESHOLD * white_level
            )
    return warped_planes, valid_mask
