"""Unit quaternions as (w, x, y, z) tuples, which kernels keep in registers."""

import math

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge_bridge.records import Float64Array

Quaternion = tuple[float, float, float, float]
Vector = tuple[float, float, float]
IDENTITY: Quaternion = (1.0, 0.0, 0.0, 0.0)
_SMALL_ANGLE_RAD = 1e-12
"""Below this angle x, sin(x) / x is replaced by its limit."""


@kernel
def compose_rotations(a_from_b: Quaternion, b_from_c: Quaternion) -> Quaternion:
    aw, ax, ay, az = a_from_b
    bw, bx, by, bz = b_from_c
    return (
        aw * bw - ax * bx - ay * by - az * bz,
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
    )


@kernel
def invert_rotation(a_from_b: Quaternion) -> Quaternion:
    return a_from_b[0], -a_from_b[1], -a_from_b[2], -a_from_b[3]


@kernel
def quaternion_from_rotation_vector(x_rad: float, y_rad: float, z_rad: float) -> Quaternion:
    """Return the quaternion of the rotation vector (`x_rad`, `y_rad`, `z_rad`): the exponential map."""
    angle_rad = math.sqrt(x_rad * x_rad + y_rad * y_rad + z_rad * z_rad)
    scale = math.sin(angle_rad / 2) / angle_rad if angle_rad > _SMALL_ANGLE_RAD else 0.5
    return math.cos(angle_rad / 2), x_rad * scale, y_rad * scale, z_rad * scale


@kernel
def rotation_vector_from_quaternion(rotation: Quaternion) -> Vector:
    """Return the rotation vector of `rotation` (the logarithmic map), with an angle of at most π."""
    w, x, y, z = rotation
    sine = math.sqrt(x * x + y * y + z * z)
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine if sine > _SMALL_ANGLE_RAD else 2.0, w)
    return x * scale, y * scale, z * scale


@kernel
def apply_rotation_vector(a_from_b: Quaternion, rotation_vector_rad: Float64Array) -> Quaternion:
    """Rotate `a_from_b` by `rotation_vector_rad` in frame b, and normalize to bound rounding errors."""
    w, x, y, z = compose_rotations(
        a_from_b,
        quaternion_from_rotation_vector(
            rotation_vector_rad[0], rotation_vector_rad[1], rotation_vector_rad[2]
        ),
    )
    scale = 1 / math.sqrt(w * w + x * x + y * y + z * z)
    return w * scale, x * scale, y * scale, z * scale


@kernel
def rotate_vector(a_from_b: Quaternion, vector_in_b: Vector) -> Vector:
    w, x, y, z = a_from_b
    vx, vy, vz = vector_in_b
    tx, ty, tz = 2 * (y * vz - z * vy), 2 * (z * vx - x * vz), 2 * (x * vy - y * vx)
    return vx + w * tx + y * tz - z * ty, vy + w * ty + z * tx - x * tz, vz + w * tz + x * ty - y * tx


def compute_relative_rotation(world_from_a: Quaternion, world_from_b: Quaternion) -> Float64Array:
    """Return the rotation vector from `world_from_a` to `world_from_b`, in the axes of frame a."""
    return np.array(
        rotation_vector_from_quaternion(compose_rotations(invert_rotation(world_from_a), world_from_b))
    )


def matrix_from_quaternion(quaternions: Float64Array | Quaternion) -> Float64Array:
    """Convert quaternions of shape (..., 4) to matrices of shape (..., 3, 3)."""
    w, x, y, z = np.asarray(quaternions).T
    columns = [
        [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)],
        [2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)],
        [2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)],
    ]
    return np.array(columns).T
