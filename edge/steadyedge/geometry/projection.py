"""Kernels that project rays to pixels and back. `lens` is the array from `Lens.to_array`."""

import math

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge_bridge.records import Float64Array

# Indices into `lens`. The fisheye model stores k3 and k4 where the radial-tangential model has p1 and p2.
_MODEL, _FX, _FY, _CX, _CY, _K1, _K2, _P1, _P2, _K3, _K4, _K5, _K6 = range(13)
_FISHEYE_K3, _FISHEYE_K4 = _P1, _P2
_PINHOLE, _FISHEYE = 0, 2
_MAX_NEWTON_ITERATIONS = 20
_NEWTON_TOLERANCE = 1e-11
_FINITE_DIFFERENCE_STEP = 1e-6
_MIN_Z = 1e-6
"""Clamping z projects a ray behind the camera far outside the image, on the side where it left the view."""


@kernel
def _apply_radtan_distortion(lens: Float64Array, x: float, y: float) -> tuple[float, float]:
    r2 = x * x + y * y
    radial_gain = (1 + r2 * (lens[_K1] + r2 * (lens[_K2] + r2 * lens[_K3]))) / (
        1 + r2 * (lens[_K4] + r2 * (lens[_K5] + r2 * lens[_K6]))
    )
    return (
        x * radial_gain + 2 * lens[_P1] * x * y + lens[_P2] * (r2 + 2 * x * x),
        y * radial_gain + 2 * lens[_P2] * x * y + lens[_P1] * (r2 + 2 * y * y),
    )


@kernel
def _compute_fisheye_radius(lens: Float64Array, angle_rad: float) -> float:
    a2 = angle_rad * angle_rad
    return float(
        angle_rad
        * (1 + a2 * (lens[_K1] + a2 * (lens[_K2] + a2 * (lens[_FISHEYE_K3] + a2 * lens[_FISHEYE_K4]))))
    )


@kernel
def project_ray(lens: Float64Array, x: float, y: float, z: float) -> tuple[float, float]:
    """Return the pixel position of the ray (`x`, `y`, `z`)."""
    if lens[_MODEL] == _FISHEYE:
        axis_distance = max(math.sqrt(x * x + y * y), 1e-12)
        scale = _compute_fisheye_radius(lens, math.atan2(axis_distance, z)) / axis_distance
    else:
        scale = 1 / max(z, _MIN_Z)
    x, y = x * scale, y * scale
    if lens[_MODEL] != _PINHOLE and lens[_MODEL] != _FISHEYE:
        x, y = _apply_radtan_distortion(lens, x, y)
    return lens[_FX] * x + lens[_CX], lens[_FY] * y + lens[_CY]


@kernel
def _solve_fisheye_angle(lens: Float64Array, radius: float) -> float:
    angle_rad = min(radius, math.pi / 2)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        predicted_radius = _compute_fisheye_radius(lens, angle_rad)
        if abs(radius - predicted_radius) < _NEWTON_TOLERANCE:
            break
        perturbed_radius = _compute_fisheye_radius(lens, angle_rad + _FINITE_DIFFERENCE_STEP)
        slope = (perturbed_radius - predicted_radius) / _FINITE_DIFFERENCE_STEP
        angle_rad = min(max(angle_rad + (radius - predicted_radius) / max(slope, 0.05), 0.0), math.pi)
    return angle_rad


@kernel
def _remove_radtan_distortion(
    lens: Float64Array, distorted_x: float, distorted_y: float
) -> tuple[float, float]:
    x, y = distorted_x, distorted_y
    for _ in range(_MAX_NEWTON_ITERATIONS):
        predicted_x, predicted_y = _apply_radtan_distortion(lens, x, y)
        residual_x, residual_y = distorted_x - predicted_x, distorted_y - predicted_y
        if abs(residual_x) + abs(residual_y) < _NEWTON_TOLERANCE:
            break
        x_after_dx, y_after_dx = _apply_radtan_distortion(lens, x + _FINITE_DIFFERENCE_STEP, y)
        x_after_dy, y_after_dy = _apply_radtan_distortion(lens, x, y + _FINITE_DIFFERENCE_STEP)
        # [[a, b], [c, d]] is the Jacobian times the step.
        a, b = x_after_dx - predicted_x, x_after_dy - predicted_x
        c, d = y_after_dx - predicted_y, y_after_dy - predicted_y
        scale = _FINITE_DIFFERENCE_STEP / max(a * d - b * c, 1e-14)
        x, y = x + (d * residual_x - b * residual_y) * scale, y + (a * residual_y - c * residual_x) * scale
    return x, y


@kernel
def unproject_pixel(lens: Float64Array, x_px: float, y_px: float) -> tuple[float, float, float]:
    """Return the unit ray through the pixel position (`x_px`, `y_px`)."""
    x, y = (x_px - lens[_CX]) / lens[_FX], (y_px - lens[_CY]) / lens[_FY]
    if lens[_MODEL] == _FISHEYE:
        radius = max(math.sqrt(x * x + y * y), 1e-12)
        angle_rad = _solve_fisheye_angle(lens, radius)
        scale = math.sin(angle_rad) / radius
        return x * scale, y * scale, math.cos(angle_rad)
    if lens[_MODEL] != _PINHOLE:
        x, y = _remove_radtan_distortion(lens, x, y)
    z = 1 / math.sqrt(x * x + y * y + 1)
    return x * z, y * z, z


@kernel
def project_rays(lens: Float64Array, rays: Float64Array) -> Float64Array:
    points_px = np.empty((len(rays), 2))
    for i in range(len(rays)):
        points_px[i, 0], points_px[i, 1] = project_ray(lens, rays[i, 0], rays[i, 1], rays[i, 2])
    return points_px


@kernel
def unproject_pixels(lens: Float64Array, points_px: Float64Array) -> Float64Array:
    rays = np.empty((len(points_px), 3))
    for i in range(len(points_px)):
        rays[i, 0], rays[i, 1], rays[i, 2] = unproject_pixel(lens, points_px[i, 0], points_px[i, 1])
    return rays
