"""Simulator inputs whose expected images and optical flow can be computed analytically."""

from functools import cache

import numpy as np

from steadyedge_host.sim import Motion, photo_scene

CENTRE_PX = (159.5, 89.5)
FOCAL_PX = 256
"""`FOCAL_PX` and `CENTRE_PX` are the intrinsics of the default lens of `simulate`."""


def create_constant_motion(rate_rad_s=(0, 0, 0), velocity_m_s=(0, 0, 0)):
    """Return a motion with constant `rate_rad_s` (pitch, yaw, roll) and `velocity_m_s`.

    At time 0, the camera is level at a height of 1.5 m.
    """
    time_s = np.arange(-100, 101)[:, None] / 100
    return Motion.from_angles(-1, 100, time_s * rate_rad_s, time_s * velocity_m_s - [0, 1.5, 0])


@cache
def create_vertical_line_scene():
    """Return a black backdrop with a grey vertical line on the z axis."""
    image = np.zeros((256, 256, 3), np.uint8)
    image[:, 127:129] = 200
    return photo_scene(image)
