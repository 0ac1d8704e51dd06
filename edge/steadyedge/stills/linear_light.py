"""Conversion between encoded pixel values and linear intensity, and basic filters on the result."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

ImageArray = NDArray[Any]
"""One plane (rows, columns) or a stack of planes (channels, rows, columns)."""

_UINT16_MAX = 65535
_MAX_FLOAT32_PIXEL_COUNT = 4_000_000


def linear_from_srgb(srgb: ImageArray) -> ImageArray:
    return np.where(srgb <= 0.04045, srgb / 12.92, ((np.maximum(srgb, 0) + 0.055) / 1.055) ** 2.4)


def srgb_from_linear(intensity: ImageArray) -> ImageArray:
    return np.where(
        intensity <= 0.0031308, intensity * 12.92, 1.055 * np.maximum(intensity, 0) ** (1 / 2.4) - 0.055
    )


@cache
def _build_decoding_table(max_code: int, is_linear: bool) -> ImageArray:
    normalized_codes = np.arange(max_code + 1) / max_code
    return (normalized_codes if is_linear else linear_from_srgb(normalized_codes)).astype(np.float32)


@cache
def _build_srgb_encoding_table() -> ImageArray:
    return srgb_from_linear(np.linspace(0, 1, _UINT16_MAX + 1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """An image in its input encoding. Regions are decoded on demand to limit peak memory."""

    pixels: ImageArray
    """The encoded pixel values, with shape (rows, columns, channels)."""
    is_linear: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        """The decoded shape: (channels, rows, columns)."""
        height, width, channel_count = self.pixels.shape
        return channel_count, height, width

    @cached_property
    def white_level(self) -> float:
        """The linear intensity at which the image clips. It exceeds 1 only for floating-point images."""
        max_pixel = self.pixels.max(keepdims=True)
        return (
            max(1.0, float(EncodedImage(max_pixel, self.is_linear).decode_planes().item()))
            if max_pixel.dtype.kind == "f"
            else 1.0
        )

    def decode_planes(self, rows: Any = slice(None), columns: Any = slice(None)) -> ImageArray:
        """Return the linear intensity of `rows` and `columns` as float32 planes, with white at 1."""
        planes = np.ascontiguousarray(np.moveaxis(self.pixels[rows][:, columns], -1, 0))
        if planes.dtype == np.uint8:
            stacked_rows = planes.reshape(-1, planes.shape[2])
            return cv2.LUT(stacked_rows, _build_decoding_table(255, self.is_linear)).reshape(planes.shape)
        if planes.dtype == np.uint16:
            return np.asarray(_build_decoding_table(_UINT16_MAX, self.is_linear)[planes])
        planes = planes.astype(np.float32)
        return planes if self.is_linear else linear_from_srgb(planes)

    def decode_downsampled(self, factor: int) -> ImageArray:
        """Return the linear intensity, averaged over `factor` × `factor` blocks."""
        height, band_height = self.shape[1] // factor * factor, 64 * factor
        band_tops = range(0, height, band_height)
        return np.hstack(
            [
                downsample_planes(self.decode_planes(slice(top, min(top + band_height, height))), factor)
                for top in band_tops
            ]
        )


def encode_planes(
    planes: ImageArray, dtype: DTypeLike, is_linear: bool, white_level: float = 1.0
) -> ImageArray:
    """Encode linear `planes` as pixels of `dtype`, with shape (rows, columns, channels)."""
    pixels = np.empty((*planes.shape[1:], len(planes)), dtype)
    for top in range(0, len(pixels), 256):
        band = np.clip(planes[:, top : top + 256], 0, white_level, dtype=np.float32)
        if not is_linear and pixels.dtype == np.uint8:
            band = _build_srgb_encoding_table().take((band * _UINT16_MAX + 0.5).astype(np.uint16))
        elif not is_linear:
            band = srgb_from_linear(band)
        if pixels.dtype.kind == "u":
            band = np.minimum(band, 1) * np.iinfo(pixels.dtype).max + 0.5
        pixels[top : top + 256] = np.moveaxis(band, 0, -1)
    return pixels


def allocate_planes(shape: tuple[int, ...]) -> ImageArray:
    """Allocate planes of `shape`. Large planes are float16, whose 0.05% error is far below the noise."""
    return np.empty(shape, np.float16 if shape[1] * shape[2] > _MAX_FLOAT32_PIXEL_COUNT else np.float32)


def downsample_planes(planes: ImageArray, factor: int) -> ImageArray:
    """Average `planes` over `factor` × `factor` blocks, dropping partial blocks at the right and bottom."""
    height, width = planes.shape[1] // factor, planes.shape[2] // factor
    cropped_planes = planes[:, : height * factor, : width * factor]
    output_size = (width, height)
    return np.stack(
        [cv2.resize(to_float32(plane), output_size, interpolation=cv2.INTER_AREA) for plane in cropped_planes]
    )


def to_float32(array: ImageArray) -> ImageArray:
    return array.astype(np.float32, copy=False)


def smooth_plane(plane: ImageArray, sigma_px: float) -> ImageArray:
    """Filter `plane` with a Gaussian of standard deviation `sigma_px`."""
    kernel_size = 2 * int(2.5 * sigma_px + 0.5) + 1
    return cv2.GaussianBlur(plane, (kernel_size, kernel_size), sigma_px, borderType=cv2.BORDER_REFLECT)


def compute_local_mean(plane: ImageArray, size_px: int) -> ImageArray:
    return cv2.blur(plane, (size_px, size_px), borderType=cv2.BORDER_REFLECT)
