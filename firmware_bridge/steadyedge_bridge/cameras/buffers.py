"""Operations on camera buffers: plane views, flipping and brightness metering."""

from dataclasses import replace

import numpy as np

from steadyedge_bridge.records import Frame, Plane

_GAMMA = 2.2
_LUMA_VALUES = np.arange(256.0)
_LINEAR_FROM_LUMA = {  # Lookup tables, keyed by Colour.full_range.
    True: (_LUMA_VALUES / 255) ** _GAMMA,
    False: np.clip((_LUMA_VALUES - 16) / 219, 0, 1) ** _GAMMA,
}


def get_plane_view(buffer: Plane, offset: int, stride: int, width: int, height: int) -> Plane:
    """Return a (height, width) view of the flat `buffer`, from `offset`, with rows `stride` bytes apart."""
    return buffer[offset : offset + stride * height].reshape(height, stride)[:, :width]


def flip_frame(frame: Frame, hflip: bool, vflip: bool) -> Frame:
    """Flip a frame in software, for cameras without flip controls."""
    if not (hflip or vflip):
        return frame
    import cv2

    axis = -1 if hflip and vflip else int(hflip)
    return replace(frame, y=cv2.flip(frame.y, axis), u=cv2.flip(frame.u, axis), v=cv2.flip(frame.v, axis))


def measure_brightness(frame: Frame) -> float:
    """Return the mean linear luminance of a few thousand sampled pixels, from 1e-5 to 1 (white)."""
    step = max(frame.y.shape[1] // 64, 1)
    luma_samples = frame.y[step // 2 :: step, step // 2 :: step]
    return max(float(_LINEAR_FROM_LUMA[frame.colour.full_range][luma_samples].mean()), 1e-5)
