"""Estimates the gyro's extrinsic rotation and unit from time-aligned gyro and flow rotations."""

import math

import numpy as np

from steadyedge.calibration.time_offset_search import TimeAlignment
from steadyedge_bridge.records import Float64Array

STANDARD_UNIT_SCALES = {"rad/s": 1.0, "deg/s": math.pi / 180}
_MIN_HANDEDNESS_CORRELATION = 0.9
"""If the least excited axis has this correlation, the gyro's handedness is unambiguous."""
_MAX_DISPLAYED_TILT_RAD = math.radians(20)


def fit_extrinsics(alignment: TimeAlignment, *, is_gyro_right_handed: bool) -> list[Float64Array]:
    """Return the `camera_from_gyro` that best maps gyro to flow rotations (orthogonal Procrustes).

    If neither `is_gyro_right_handed` nor the motion determines the sign of the least excited axis, return
    both candidates, the reflection last.
    """
    u, _, vt = np.linalg.svd(alignment.flow_deltas_rad.T @ alignment.gyro_deltas)
    candidates = sorted([u @ vt, u * (1, 1, -1) @ vt], key=lambda candidate: -np.linalg.det(candidate))
    if is_gyro_right_handed:
        return candidates[:1]
    flow_component, gyro_component = alignment.flow_deltas_rad @ u[:, 2], alignment.gyro_deltas @ vt[2]
    threshold = _MIN_HANDEDNESS_CORRELATION * np.linalg.norm(flow_component) * np.linalg.norm(gyro_component)
    if flow_component @ gyro_component > threshold:
        return [u @ vt]
    return candidates


def fit_gain(alignment: TimeAlignment, camera_from_gyro: Float64Array) -> tuple[float, float]:
    """Return the gain from gyro units to the flow's pitch and yaw in radians, and the explained fraction.

    The gain is the gyro's scale times the ratio of the true focal length to the assumed one.
    """
    flow_deltas = alignment.flow_deltas_rad[:, :2]
    gyro_deltas = (alignment.gyro_deltas @ camera_from_gyro.T)[:, :2]
    cross_product = float(np.vdot(flow_deltas, gyro_deltas))
    gain = max(cross_product / max(float(np.vdot(gyro_deltas, gyro_deltas)), 1e-30), 1e-30)
    return gain, gain * cross_product / max(float(np.vdot(flow_deltas, flow_deltas)), 1e-30)


def find_nearest_unit(scale: float) -> str:
    return min(STANDARD_UNIT_SCALES, key=lambda unit: abs(math.log(scale / STANDARD_UNIT_SCALES[unit])))


def find_axis_aligned_extrinsics(camera_from_gyro: Float64Array) -> tuple[Float64Array, float]:
    """Return the signed permutation matrix nearest to `camera_from_gyro`, and the angle between them.

    The angle is π if there is no such matrix.
    """
    permutation = np.sign(camera_from_gyro) * (np.abs(camera_from_gyro) > math.sqrt(0.5))
    if not np.array_equal(permutation @ permutation.T, np.eye(3)):
        return permutation, math.pi
    angle_rad = math.acos(np.clip((np.vdot(permutation, camera_from_gyro) - 1) / 2, -1, 1))
    return permutation + 0.0, angle_rad  # Adding 0.0 converts -0.0 to 0.0.


def format_extrinsics(camera_from_gyro: Float64Array) -> str:
    permutation, angle_rad = find_axis_aligned_extrinsics(camera_from_gyro)
    suffix = ", mirrored" if np.linalg.det(camera_from_gyro) < 0 else ""
    if angle_rad > _MAX_DISPLAYED_TILT_RAD:
        return f"camera_from_gyro = {np.round(camera_from_gyro, 3).tolist()}{suffix}"
    gyro_axes = ", ".join("+-"[int(row.sum() < 0)] + "xyz"[np.abs(row).argmax()] for row in permutation)
    return f"the camera's x, y, z are the gyro's {gyro_axes}{suffix}, tilted {math.degrees(angle_rad):.1f}°"
