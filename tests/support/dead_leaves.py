"""Synthetic images with the statistics of natural photographs."""

from functools import cache

import cv2
import numpy as np

from steadyedge_host.stills.burst_simulation import BurstConfig, simulate_burst


def render_dead_leaves(seed, size=(384, 288)):
    """Return an 8-bit colour image of overlapping discs (the dead-leaves model), with added texture."""
    rng = np.random.default_rng(seed)
    image = np.full((2 * size[1], 2 * size[0], 3), 128, np.uint8)
    for radius in np.sort(8 / rng.uniform(0.04, 1, 400))[::-1]:
        centre = (rng.uniform(0, 2, 2) * size).astype(int).tolist()
        colour = rng.uniform(50, 215) + rng.uniform(-25, 25, 3)
        cv2.circle(image, centre, int(radius), colour.tolist(), -1)
    texture = cv2.GaussianBlur(rng.normal(0, 90, image.shape[:2]), (0, 0), 3)[..., None]
    smoothed_image = cv2.GaussianBlur(image + texture, (0, 0), 1.3)
    return cv2.resize(smoothed_image, size, interpolation=cv2.INTER_AREA).clip(0, 255).astype(np.uint8)


@cache
def simulate_dead_leaves_burst():
    """Return a 320 × 240 burst with roll, clipped lights and a moving object."""
    config = BurstConfig(size=(320, 240), blur_px=14, exposure_ratio=100, object_motion_px=20)
    return simulate_burst(render_dead_leaves(1), 3, config)
