"""Converts image planes to the flat arrays that kernels take."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from steadyedge_bridge.records import Plane

PlaneLayout = tuple[int, int, int]
"""The width, height and row stride of a flattened plane, in pixels."""


def flatten_planes(*planes: Plane) -> tuple[list[Plane], PlaneLayout]:
    """Return flat read-only views of `planes`, which must have the same shape, and their layout.

    The views have the same numba type for any row padding, so each kernel is compiled once. Planes with
    other strides are copied.
    """
    height, width = planes[0].shape
    pixel_bytes = planes[0].itemsize
    stride = max(planes[0].strides[0] // pixel_bytes, width)
    if any(plane.strides != (stride * pixel_bytes, pixel_bytes) for plane in planes):
        planes, stride = tuple(np.ascontiguousarray(plane) for plane in planes), width
    element_count = (height - 1) * stride + width
    flat_planes = [as_strided(plane, (element_count,), (pixel_bytes,), writeable=False) for plane in planes]
    return flat_planes, (width, height, stride)
