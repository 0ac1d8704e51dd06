"""The noise model: intensity-dependent variance, power spectrum, and the effect of clipping."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from steadyedge.stills.denoising.transforms_8x8 import BLOCK_SIZE
from steadyedge.stills.linear_light import ImageArray
from steadyedge_bridge.records import Float64Array

_OPPONENT_MATRIX = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(
    np.float32
)
RADIAL_FREQUENCIES = np.hypot(*np.indices((BLOCK_SIZE, BLOCK_SIZE)))
"""The radial frequency of each DCT coefficient of a block, in units of 1/16 cycle per pixel."""


def to_opponent(planes: ImageArray) -> ImageArray:
    """Transform three `planes` to luma and two opponent chroma channels, which contain little detail."""
    return planes if len(planes) == 1 else np.einsum("ij,j...->i...", _OPPONENT_MATRIX, planes)


def from_opponent(planes: ImageArray) -> ImageArray:
    return planes if len(planes) == 1 else np.einsum("ji,j...->i...", _OPPONENT_MATRIX, planes)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """Noise with variance `slope × (intensity − black_level) + floor` in each channel."""

    slope: ImageArray
    floor: ImageArray
    """`slope` and `floor` have shape (channels, 1, 1)."""
    spectrum: Float64Array
    """The relative power of each opponent channel at 0/16 to 8/16 cycles per pixel."""
    black_level: ImageArray | float = 0.0

    @property
    def is_white(self) -> bool:
        """Whether luma noise is white. Demosaicing and denoising filter it; chroma subsampling does not."""
        return not np.ptp(self.spectrum[0])

    @property
    def is_white_in_all_channels(self) -> bool:
        return not np.ptp(self.spectrum, axis=1).any()

    def compute_variance(self, intensity: ImageArray) -> ImageArray:
        return np.asarray(self.slope * np.maximum(intensity - self.black_level, 0) + self.floor)

    def apply_vst(self, intensity: ImageArray) -> ImageArray:
        """Apply the variance-stabilizing transform (VST): unit noise variance, linear below `black_level`."""
        return np.asarray(
            2
            * (intensity - self.black_level)
            / (np.sqrt(self.compute_variance(intensity)) + self._floor_sigma)
        )

    def invert_vst(self, vst_values: ImageArray) -> ImageArray:
        return (
            vst_values * (self._floor_sigma + self.slope / 4 * np.maximum(vst_values, 0)) + self.black_level
        )

    @cached_property
    def _floor_sigma(self) -> ImageArray:
        return np.sqrt(self.floor)

    def interpolate_power(self, cycles_per_px: ImageArray) -> ImageArray:
        """Return each opponent channel's relative power at the frequencies `cycles_per_px`."""
        ring_frequencies = np.arange(BLOCK_SIZE + 1) / (2 * BLOCK_SIZE)
        return np.stack(
            [
                np.interp(cycles_per_px, ring_frequencies, channel_spectrum)
                for channel_spectrum in self.spectrum
            ]
        )

    def compute_dct_variances(self) -> ImageArray:
        """Return the relative variance of each block DCT coefficient, for each opponent channel."""
        return self.interpolate_power(RADIAL_FREQUENCIES / (2 * BLOCK_SIZE))

    def to_downsampled(self, factor: int) -> "NoiseModel":
        """Return the model of the noise after averaging over `factor` × `factor` blocks."""
        spectrum = self.interpolate_power(np.arange(BLOCK_SIZE + 1) / (2 * BLOCK_SIZE * factor))
        return NoiseModel(self.slope / factor**2, self.floor / factor**2, spectrum, self.black_level)


def compute_clipped_moments(mean: ImageArray, sigma: ImageArray) -> tuple[ImageArray, ImageArray]:
    """Return the mean and variance of the normal distribution (`mean`, `sigma`) clipped to [0, 1]."""
    z_low, z_high = -mean / sigma, (1 - mean) / sigma
    lower_tail, upper_tail = ndtr(z_low), ndtr(-z_high)
    density_low, density_high = (np.exp(-z * z / 2) / np.sqrt(2 * np.pi) for z in (z_low, z_high))
    first_moment = z_low * lower_tail + z_high * upper_tail + density_low - density_high
    second_moment = (
        z_low**2 * lower_tail + z_high**2 * upper_tail + 1 - lower_tail - upper_tail
        + z_low * density_low - z_high * density_high
    )  # fmt: skip
    return mean + sigma * first_moment, sigma**2 * np.maximum(second_moment - first_moment**2, 1e-6)
