"""Lens projection, implemented independently of `steadyedge.geometry` so that tests can compare the two."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from steadyedge.geometry.lens import Lens
from steadyedge_bridge.records import Float64Array

LensModel = Literal["pinhole", "radtan", "fisheye"]
_LENS_PRESETS = {
    "pinhole": (0.8, ()),
    "radtan": (0.7, (-0.18, 0.06, 0.0008, -0.0005)),
    "fisheye": (0.48, (0.04, 0.01, -0.004, 0.0)),
}
_MAX_NEWTON_ITERATIONS = 12
_NEWTON_TOLERANCE = 1e-9
_FINITE_DIFFERENCE_STEP = 1e-6


def create_preset_lens(model: LensModel, size: tuple[int, int]) -> Lens:
    """Return a centred lens. Its field of view is 64° (pinhole), 76° (radtan, barrel) or 115° (fisheye)."""
    focal_ratio, distortion = _LENS_PRESETS[model]
    pinhole = Lens.create_pinhole(size, focal_ratio * max(size))
    return pinhole.with_values(model=model, distortion=distortion)


def _apply_distortion(lens: Lens, x: Float64Array, y: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Distort `x` and `y`: normalized image coordinates or, for a fisheye, equidistant coordinates."""
    if not lens.distortion:
        return x, y
    r2 = x * x + y * y
    if lens.model == "fisheye":
        scale = np.polyval([*lens.distortion[::-1], 1], r2)
        return x * scale, y * scale
    k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(lens.distortion, (0, 8 - len(lens.distortion)))
    scale = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2) + 2 * (p1 * y + p2 * x)
    return x * scale + p2 * r2, y * scale + p1 * r2


def project_rays(lens: Lens, rays: ArrayLike) -> Float64Array:
    """Project `rays` of any length to pixels, shape (..., 2). Except for a fisheye, z <= 0 gives NaN."""
    x, y, z = np.moveaxis(np.asarray(rays, np.float64), -1, 0)
    if lens.model == "fisheye":
        radius = np.maximum(np.hypot(x, y), 1e-12)
        scale = np.arctan2(radius, z) / radius
    else:
        scale = 1 / np.where(z > 0, z, np.nan)
    return np.asarray(
        np.stack(_apply_distortion(lens, x * scale, y * scale), -1) * lens.focal_px + lens.centre_px
    )


def unproject_pixels(lens: Lens, points_px: ArrayLike) -> Float64Array:
    """Return the rays through `points_px`, shape (..., 3): unit length for a fisheye, otherwise z = 1."""
    target_x, target_y = np.moveaxis(
        (np.asarray(points_px, np.float64) - lens.centre_px) / lens.focal_px, -1, 0
    )
    x, y = target_x, target_y
    for _ in range(_MAX_NEWTON_ITERATIONS if lens.distortion else 0):
        distorted = np.array(_apply_distortion(lens, x, y))
        residual_x, residual_y = target_x - distorted[0], target_y - distorted[1]
        if np.all(np.abs(residual_x) + np.abs(residual_y) < _NEWTON_TOLERANCE):
            break
        a, c = (
            np.array(_apply_distortion(lens, x + _FINITE_DIFFERENCE_STEP, y)) - distorted
        ) / _FINITE_DIFFERENCE_STEP
        b, d = (
            np.array(_apply_distortion(lens, x, y + _FINITE_DIFFERENCE_STEP)) - distorted
        ) / _FINITE_DIFFERENCE_STEP
        # A fitted polynomial can be non-monotonic just outside the image. The lower bound limits the Newton
        # step there.
        determinant = np.maximum(a * d - b * c, 0.05)
        x = x + np.clip((d * residual_x - b * residual_y) / determinant, -0.3, 0.3)
        y = y + np.clip((a * residual_y - c * residual_x) / determinant, -0.3, 0.3)
    if lens.model != "fisheye":
        return np.stack([x, y, np.ones_like(x)], -1)
    angle_rad = np.hypot(x, y)
    scale = np.sinc(angle_rad / np.pi)
    return np.stack([x * scale, y * scale, np.cos(angle_rad)], -1)
