"""Ground-truth optical flow, computed from the scene geometry without rendering."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steadyedge_bridge.records import Float64Array
from steadyedge_host.sim.camera import SimCamera
from steadyedge_host.sim.optics import project_rays, unproject_pixels

_ROW_ITERATION_COUNT = 3
"""Number of fixed-point iterations for the target row, whose exposure time affects the point's position.

Each iteration reduces the error about tenfold.
"""


class GeometricFlow(NamedTuple):
    to_px: Float64Array
    """Target positions including the OIS shift, shape (..., 2). They may be outside the image."""
    valid: NDArray[np.bool_]
    """False for points that left the image or were removed by `dropout`."""
    depth_m: Float64Array
    """Distance from the camera to the point; infinite for the backdrop."""
    moving: NDArray[np.bool_]
    """Whether the point is on a moving subject."""


def geometric_flow(
    camera: SimCamera,
    points_px: ArrayLike,
    from_s: ArrayLike,
    to_s: ArrayLike,
    noise_px: float = 0.0,
    dropout: float = 0.0,
    seed: int = 0,
) -> GeometricFlow:
    """Compute the flow of `points_px`, shape (..., 2), from the frame at `from_s` to that at `to_s`.

    Occlusion is ignored. Times broadcast against points: (n, 1) times and (m, 2) points give (n, m) results.
    `noise_px` is the standard deviation per axis, and `dropout` the probability that a point is marked
    invalid.
    """
    lens, motion, points = camera.lens, camera.motion, np.asarray(points_px, np.float64)
    broadcast_inputs = np.broadcast_arrays(
        points[..., 0], points[..., 1], np.asarray(from_s), np.asarray(to_s)
    )
    shape = broadcast_inputs[0].shape
    x_px, y_px, source_frame_s, target_frame_s = (values.ravel() for values in broadcast_inputs)

    source_row_s = camera.compute_row_times_s(source_frame_s, y_px)
    source_positions_m = motion.position_m(source_row_s)
    rays = unproject_pixels(lens, np.column_stack([x_px, y_px]) - camera.compute_ois_shift_px(source_row_s))
    rays = motion.world_from_camera(source_row_s).apply(rays / np.linalg.norm(rays, axis=1, keepdims=True))
    depths_m, velocities_m_s = camera.scene.intersect_rays(source_row_s, source_positions_m, rays)

    for _ in range(_ROW_ITERATION_COUNT if camera.readout_s else 1):
        target_row_s = camera.compute_row_times_s(
            target_frame_s, np.nan_to_num(y_px).clip(0, lens.height - 1)
        )
        relative_translation_m = (
            velocities_m_s * (target_row_s - source_row_s)[:, None]
            + source_positions_m
            - motion.position_m(target_row_s)
        )
        target_rays = motion.world_from_camera(target_row_s).apply(
            rays + relative_translation_m / depths_m[:, None], inverse=True
        )
        to_px = project_rays(lens, target_rays) + camera.compute_ois_shift_px(target_row_s)
        y_px = to_px[:, 1]

    rng = np.random.default_rng([seed, 4])
    is_in_bounds = (to_px >= -0.5) & (to_px <= (lens.width - 0.5, lens.height - 0.5))
    valid = is_in_bounds[:, 0] & is_in_bounds[:, 1] & (rng.random(len(is_in_bounds)) >= dropout)
    to_px += rng.normal(0, noise_px, to_px.shape)
    moving = np.asarray(velocities_m_s.any(axis=1))
    return GeometricFlow(
        to_px.reshape(*shape, 2), valid.reshape(shape), depths_m.reshape(shape), moving.reshape(shape)
    )
