"""Frames of one random texture under known affine transforms, for the tests of the metrics."""

import math
from functools import cache

import cv2
import numpy as np

from steadyedge_bridge.records import Frame

FRAME_SIZE = (640, 240)


@cache
def _create_texture():
    noise = np.random.default_rng(0).integers(30, 225, (80, 160), np.uint8)
    return cv2.resize(noise, (1280, 640), interpolation=cv2.INTER_CUBIC)


def render_textured_frame(x_px=0.0, y_px=0.0, rotation_rad=0.0, zoom=(1, 1)):
    """Apply `zoom` and `rotation_rad` about the texture's centre, then translate by (`x_px`, `y_px`)."""
    cos, sin = math.cos(rotation_rad), math.sin(rotation_rad)
    linear_part = np.array([[cos, -sin], [sin, cos]]) * zoom
    translation_px = (np.array(FRAME_SIZE) - 1) / 2 + (x_px, y_px) - linear_part @ (639.5, 319.5)
    image = cv2.warpAffine(_create_texture(), np.column_stack([linear_part, translation_px]), FRAME_SIZE)
    return Frame.from_bgr(image, 0)


def create_blank_frame():
    return Frame.from_bgr(np.full(FRAME_SIZE[::-1], 90, np.uint8), 0)
