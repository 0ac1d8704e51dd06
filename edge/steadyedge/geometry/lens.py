"""Lens intrinsics. The centre of the top-left pixel is (0, 0); x is right, y down and z forward."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from steadyedge_bridge.cameras.settings import DEFAULT_FOCAL_RATIO
from steadyedge_bridge.records import Float64Array
from steadyedge_bridge.settings import Settings

LENS_MODELS = ("pinhole", "radtan", "fisheye")
_MAX_COEFFICIENT_COUNTS = {"pinhole": 0, "radtan": 8, "fisheye": 4}
_MAX_ASPECT_RATIO_ERROR = 0.01  # Accepts 848×480 as 16:9.


class Lens(Settings):
    """Intrinsics in the pixels of a `width` × `height` image."""

    model: Literal["pinhole", "radtan", "fisheye"] = "pinhole"
    width: PositiveInt
    height: PositiveInt
    focal_px: tuple[PositiveFloat, PositiveFloat]
    centre_px: tuple[float, float]
    distortion: Annotated[tuple[float, ...], Field(max_length=8)] = ()
    """Coefficients in OpenCV's order (radtan: k1 k2 p1 p2 k3 k4 k5 k6; fisheye: k1 to k4), 0 if omitted."""

    @model_validator(mode="after")
    def _validate_coefficient_count(self) -> "Lens":
        max_count = _MAX_COEFFICIENT_COUNTS[self.model]
        if len(self.distortion) > max_count:
            raise ValueError(f"a {self.model} lens has at most {max_count} distortion coefficients")
        return self

    @classmethod
    def create_pinhole(cls, size: tuple[int, int], focal_px: float | None = None) -> "Lens":
        """Return a centred lens without distortion. `focal_px` defaults to a ratio of the long side."""
        width, height = size
        focal_px = focal_px or DEFAULT_FOCAL_RATIO * max(size)
        centre_px = ((width - 1) / 2, (height - 1) / 2)
        return cls(width=width, height=height, focal_px=(focal_px, focal_px), centre_px=centre_px)

    def with_values(self, **values: Any) -> "Lens":
        """Return a copy with the fields in `values` replaced, validated like the constructor's arguments."""
        return Lens.model_validate(dict(self) | values)

    def with_focal_scale(self, factor: float) -> "Lens":
        """Return a copy with `focal_px` times `factor`, unvalidated because a solver step may diverge."""
        return self.model_copy(update={"focal_px": (self.focal_px[0] * factor, self.focal_px[1] * factor)})

    def scale_to_size(self, size: tuple[int, int], crop: float = 0.0) -> "Lens":
        """Return the lens after cropping the fraction `crop` per side and scaling uniformly to `size`."""
        scale = max(size[0] / self.width, size[1] / self.height) / (1 - 2 * crop)
        centre_px = (
            (self.centre_px[0] - (self.width - 1) / 2) * scale + (size[0] - 1) / 2,
            (self.centre_px[1] - (self.height - 1) / 2) * scale + (size[1] - 1) / 2,
        )
        focal_px = (self.focal_px[0] * scale, self.focal_px[1] * scale)
        changes = {"width": size[0], "height": size[1], "focal_px": focal_px, "centre_px": centre_px}
        return self.model_copy(update=changes)

    def with_barrel_distortion(self, barrel: float) -> "Lens":
        """Return a copy with one-parameter distortion: `barrel` is 0 for none, 1 for equidistant fisheye."""
        a2 = 1 - barrel  # The coefficients are the Taylor series of the radius tan(a θ) / a.
        coefficients = (a2 / 3, 2 * a2**2 / 15, 17 * a2**3 / 315, 62 * a2**4 / 2835)
        return self.model_copy(update={"model": "fisheye", "distortion": coefficients})

    @property
    def needs_profile(self) -> bool:
        """Whether the distortion came from a lens profile, so that calibration cannot re-estimate it."""
        if self.model == "fisheye" and len(self.distortion) == _MAX_COEFFICIENT_COUNTS["fisheye"]:
            return not np.allclose(
                self.distortion, self.with_barrel_distortion(1 - 3 * self.distortion[0]).distortion
            )
        return self.model != "pinhole"

    def has_aspect_ratio(self, size: tuple[int, int]) -> bool:
        """Whether `size` has this lens's aspect ratio, so that `scale_to_size` crops nothing."""
        return abs(self.width * size[1] / (self.height * size[0]) - 1) <= _MAX_ASPECT_RATIO_ERROR

    @property
    def matrix(self) -> Float64Array:
        """The 3×3 camera matrix, in OpenCV's convention."""
        (fx, fy), (cx, cy) = self.focal_px, self.centre_px
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    def to_array(self) -> Float64Array:
        """Return the kernels' representation: model index, fx, fy, cx, cy and eight coefficients."""
        padding = (0.0,) * (8 - len(self.distortion))
        return np.array(
            [LENS_MODELS.index(self.model), *self.focal_px, *self.centre_px, *self.distortion, *padding]
        )

    def pixels_from_rays(self, rays: ArrayLike) -> Float64Array:
        """Project `rays`, of shape (..., 3), to pixel positions."""
        from steadyedge.geometry.projection import project_rays

        rays = np.asarray(rays, np.float64)
        return project_rays(self.to_array(), rays.reshape(-1, 3).copy()).reshape(*rays.shape[:-1], 2)

    def rays_from_pixels(self, points_px: ArrayLike) -> Float64Array:
        """Unproject `points_px`, of shape (..., 2), to unit directions."""
        from steadyedge.geometry.projection import unproject_pixels

        points_px = np.asarray(points_px, np.float64)
        return unproject_pixels(self.to_array(), points_px.reshape(-1, 2).copy()).reshape(
            *points_px.shape[:-1], 3
        )
