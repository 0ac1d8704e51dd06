"""Two exposures after geometric and photometric registration: the input of deconvolution."""

from dataclasses import dataclass

import numpy as np

from steadyedge.stills.denoising.noise_model import NoiseModel
from steadyedge.stills.linear_light import ImageArray, downsample_planes, to_float32
from steadyedge.stills.polynomial_warp import PolynomialWarp

MIN_VALID_FRACTION = 0.99
"""A downsampled pixel is valid if more than this fraction of its source pixels is valid."""
_MIN_RELATIVE_COVERAGE = 0.75
"""A channel contributes to grey if its valid area exceeds this fraction of the largest valid area."""


@dataclass(frozen=True, eq=False)
class ExposurePair:
    """Linear-intensity planes, in the short exposure's geometry and at the long exposure's brightness."""

    short_planes: ImageArray
    denoised_planes: ImageArray
    """The short exposure, denoised independently of the long exposure."""
    long_planes: ImageArray
    valid_mask: ImageArray
    """True where the long exposure is in bounds and not clipped."""
    noise_model: NoiseModel
    """The short exposure's noise model."""
    long_variance_ratio: float
    """The long exposure's noise variance divided by the short exposure's."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.short_planes.shape

    def to_grey(self) -> "ExposurePair":
        """Average the channels that are not heavily clipped, weighted by intensity / noise variance."""
        if len(self.short_planes) == 1:
            return self
        channel_means = to_float32(self.denoised_planes[:, ::8, ::8]).mean((1, 2), keepdims=True)
        coverage = self.valid_mask[:, ::8, ::8].mean((1, 2))
        weights = (coverage > _MIN_RELATIVE_COVERAGE * coverage.max() - 1e-9) * (
            np.abs(channel_means) + 1e-6
        ).ravel()
        weights = weights / self.noise_model.compute_variance(channel_means).ravel()
        weights = to_float32(weights / weights.sum())

        def mix_channels(planes: ImageArray) -> ImageArray:
            grey_planes = np.empty_like(planes[:1])
            for top in range(0, planes.shape[1], 64):
                grey_planes[0, top : top + 64] = np.einsum(
                    "i,i...", weights, to_float32(planes[:, top : top + 64])
                )
            return grey_planes

        squared_weights = weights[:, None, None] ** 2
        grey_mean = max(float(weights @ channel_means.ravel()), 1e-6)
        slope = (squared_weights * self.noise_model.slope * np.maximum(channel_means, 0)).sum(
            0, keepdims=True
        ) / grey_mean
        spectrum = (
            self.noise_model.spectrum[:1]
            if weights.all()
            else self.noise_model.spectrum.mean(0, keepdims=True)
        )
        noise_model = NoiseModel(
            slope, (squared_weights * self.noise_model.floor).sum(0, keepdims=True), spectrum
        )
        valid_mask = np.logical_and.reduce(
            [self.valid_mask[channel : channel + 1] for channel in np.flatnonzero(weights)]
        )
        return ExposurePair(
            mix_channels(self.short_planes),
            mix_channels(self.denoised_planes),
            mix_channels(self.long_planes),
            valid_mask,
            noise_model,
            self.long_variance_ratio,
        )

    def to_downsampled(self, factor: int) -> "ExposurePair":
        if factor == 1:
            return self
        short_planes, denoised_planes, long_planes = (
            downsample_planes(planes, factor)
            for planes in (self.short_planes, self.denoised_planes, self.long_planes)
        )
        valid_mask = downsample_planes(self.valid_mask, factor) > MIN_VALID_FRACTION
        return ExposurePair(
            short_planes,
            denoised_planes,
            long_planes,
            valid_mask,
            self.noise_model.to_downsampled(factor),
            self.long_variance_ratio,
        )


@dataclass(frozen=True, eq=False)
class RegistrationResult:
    pair: ExposurePair
    warp: PolynomialWarp
    channel_gains: tuple[float, ...]
    grid_shape: tuple[int, int]
    downsample_factor: int
    initial_psfs: ImageArray
    """One PSF for the image or one for each tile, downsampled by `downsample_factor`."""
    has_gyro_psfs: bool
    """Whether `initial_psfs` were computed from the gyro."""
