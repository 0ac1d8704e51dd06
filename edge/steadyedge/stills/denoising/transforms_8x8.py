"""Orthonormal 8-point DCT and Haar transforms, for inlining into vectorized loops."""

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge.stills.linear_light import ImageArray

BLOCK_SIZE = 8
# All constants are float32. A float64 would promote the loops and halve the SIMD lane count.
_EPSILON, _HALF, _SQRT_HALF = np.array([1e-20, 0.5, 0.5**0.5], np.float32)
_C1, _C2, _C3, _C4, _C5, _C6, _C7 = (np.cos(np.arange(1, 8) * np.pi / 16) / 2).astype(np.float32)

Vector8 = tuple[float, float, float, float, float, float, float, float]


@kernel
def load_vector8(buffer: ImageArray, start: int, stride: int) -> Vector8:
    return (
        buffer[start], buffer[start + stride], buffer[start + 2 * stride], buffer[start + 3 * stride],
        buffer[start + 4 * stride], buffer[start + 5 * stride],
        buffer[start + 6 * stride], buffer[start + 7 * stride],
    )  # fmt: skip


@kernel
def store_vector8(buffer: ImageArray, start: int, stride: int, v: Vector8) -> None:
    buffer[start], buffer[start + stride], buffer[start + 2 * stride], buffer[start + 3 * stride] = v[:4]
    (
        buffer[start + 4 * stride], buffer[start + 5 * stride],
        buffer[start + 6 * stride], buffer[start + 7 * stride],
    ) = v[4:]  # fmt: skip


@kernel
def _transform_odd_part(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    """Apply the odd-frequency half of the DCT. Its matrix is symmetric, so the inverse DCT also uses it."""
    return (
        _C1 * a + _C3 * b + _C5 * c + _C7 * d,
        _C3 * a - _C7 * b - _C1 * c - _C5 * d,
        _C5 * a - _C1 * b + _C7 * c + _C3 * d,
        _C7 * a - _C5 * b + _C3 * c - _C1 * d,
    )


@kernel
def apply_dct(v: Vector8) -> Vector8:
    a, b, c, d = v[0] + v[7], v[1] + v[6], v[2] + v[5], v[3] + v[4]
    odd_part = _transform_odd_part(v[0] - v[7], v[1] - v[6], v[2] - v[5], v[3] - v[4])
    return (
        _C4 * ((a + d) + (b + c)), odd_part[0], _C2 * (a - d) + _C6 * (b - c), odd_part[1],
        _C4 * ((a + d) - (b + c)), odd_part[2], _C6 * (a - d) - _C2 * (b - c), odd_part[3],
    )  # fmt: skip


@kernel
def invert_dct(v: Vector8) -> Vector8:
    p, q = _C4 * (v[0] + v[4]), _C4 * (v[0] - v[4])
    r, s = _C2 * v[2] + _C6 * v[6], _C6 * v[2] - _C2 * v[6]
    odd_part = _transform_odd_part(v[1], v[3], v[5], v[7])
    return (
        p + r + odd_part[0], q + s + odd_part[1], q - s + odd_part[2], p - r + odd_part[3],
        p - r - odd_part[3], q - s - odd_part[2], q + s - odd_part[1], p + r - odd_part[0],
    )  # fmt: skip


@kernel
def apply_haar(v: Vector8) -> Vector8:
    a, b, c, d = v[0] + v[1], v[2] + v[3], v[4] + v[5], v[6] + v[7]
    return (
        _C4 * ((a + b) + (c + d)), _C4 * ((a + b) - (c + d)), _HALF * (a - b), _HALF * (c - d),
        _SQRT_HALF * (v[0] - v[1]), _SQRT_HALF * (v[2] - v[3]),
        _SQRT_HALF * (v[4] - v[5]), _SQRT_HALF * (v[6] - v[7]),
    )  # fmt: skip


@kernel
def invert_haar(v: Vector8) -> Vector8:
    p, q = _C4 * (v[0] + v[1]), _C4 * (v[0] - v[1])
    a, b, c, d = p + _HALF * v[2], p - _HALF * v[2], q + _HALF * v[3], q - _HALF * v[3]
    return (
        a + _SQRT_HALF * v[4], a - _SQRT_HALF * v[4], b + _SQRT_HALF * v[5], b - _SQRT_HALF * v[5],
        c + _SQRT_HALF * v[6], c - _SQRT_HALF * v[6], d + _SQRT_HALF * v[7], d - _SQRT_HALF * v[7],
    )  # fmt: skip


@kernel
def compute_shrinkage_gain(coefficient: float, variance: float, is_thresholding: bool) -> float:
    """Return the Wiener gain of `coefficient`, or a smooth hard threshold if `is_thresholding`."""
    power = coefficient * coefficient
    if is_thresholding:
        power, variance = power * power, variance * variance
    gain: float = (power + _EPSILON) / (power + variance + _EPSILON)
    return gain
