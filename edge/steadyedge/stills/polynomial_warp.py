"""The geometric transform between the two exposures."""

from dataclasses import dataclass

import cv2
import numpy as np

from steadyedge.stills.linear_light import ImageArray, to_float32
from steadyedge.stills.tiles import Region
from steadyedge_bridge.records import Float64Array

TRANSLATION_TERM_COUNT, AFFINE_TERM_COUNT, QUADRATIC_TERM_COUNT = 1, 3, 6


@dataclass(frozen=True, eq=False)
class PolynomialWarp:
    """Maps each pixel of the short exposure to its position in the long exposure.

    The displacement is quadratic in x and y, which models roll, perspective and rolling-shutter distortion.
    """

    image_shape: tuple[int, int]
    coefficients_px: Float64Array
    """Coefficients of 1, x, y, x², xy and y² for the x and y displacements. Shape (6, 2)."""

    @classmethod
    def from_displacements(
        cls, image_shape: tuple[int, int], points_px: Float64Array, displacements_px: Float64Array
    ) -> "PolynomialWarp":
        """Fit `displacements_px` at `points_px` by least squares."""
        basis = cls(image_shape, np.zeros((QUADRATIC_TERM_COUNT, 2))).evaluate_basis(points_px)
        return cls(image_shape, np.linalg.lstsq(basis, displacements_px, rcond=1e-3)[0].astype(np.float64))

    def evaluate_basis(self, points_px: Float64Array) -> Float64Array:
        x, y = self._normalize_coordinates(points_px[..., 0], points_px[..., 1])
        return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], -1)

    def _normalize_coordinates(self, x_px: ImageArray, y_px: ImageArray) -> tuple[ImageArray, ImageArray]:
        half_size_px = max(self.image_shape) / 2
        return (
            (x_px - (self.image_shape[1] - 1) / 2) / half_size_px,
            (y_px - (self.image_shape[0] - 1) / 2) / half_size_px,
        )

    def compute_displacements_px(self, points_px: Float64Array) -> Float64Array:
        return self.evaluate_basis(points_px) @ self.coefficients_px

    def add_translation(self, translation_px: Float64Array) -> "PolynomialWarp":
        return PolynomialWarp(
            self.image_shape, self.coefficients_px + np.eye(QUADRATIC_TERM_COUNT, 1) * translation_px
        )

    @property
    def is_translation(self) -> bool:
        return not self.coefficients_px[1:].any()

    def warp_planes(
        self, planes: ImageArray, downsample_factor: int = 1, region: Region | None = None
    ) -> tuple[ImageArray, ImageArray]:
        """Resample `planes` into the short exposure's geometry. Return them and a mask of in-bounds pixels.

        `downsample_factor` is the ratio of `image_shape` to the size of `planes`.
        """
        height, width = planes.shape[1:]
        region = region or Region(0, height, 0, width)
        x_px, y_px = (
            to_float32(np.arange(region.left, region.right)),
            to_float32(np.arange(region.top, region.bottom))[:, None],
        )
        x, y = self._normalize_coordinates(
            (x_px + 0.5) * downsample_factor - 0.5, (y_px + 0.5) * downsample_factor - 0.5
        )
        map_x, map_y = (
            (coordinate + terms[0] + terms[1] * x + terms[3] * x * x)
            + (terms[2] + terms[4] * x + terms[5] * y) * y
            for coordinate, terms in zip(
                (x_px, y_px), to_float32(self.coefficients_px.T / downsample_factor), strict=True
            )
        )
        in_bounds_mask = (map_x > -0.5) & (map_x < width - 0.5) & (map_y > -0.5) & (map_y < height - 0.5)
        warped_planes = [
            cv2.remap(plane, map_x, map_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT) for plane in planes
        ]
        return np.stack(warped_planes), in_bounds_mask
