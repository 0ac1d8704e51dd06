"""Encodes the input and output frames as one small JPEG, on request."""

from dataclasses import replace

import cv2

from steadyedge_bridge.records import Frame

_MAX_SIDE_PX = 640
_JPEG_QUALITY = 70


def encode_preview_jpeg(frames: list[Frame]) -> bytes:
    """Tile `frames` horizontally. Each tile has the same size, with the aspect ratio of the last frame."""
    scale = min(_MAX_SIDE_PX / max(frames[-1].size), 1)
    chroma_width, chroma_height = (max(round(side * scale / 2), 1) for side in frames[-1].size)
    chroma_size, luma_size = (chroma_width, chroma_height), (2 * chroma_width, 2 * chroma_height)
    y = cv2.hconcat([cv2.resize(frame.y, luma_size) for frame in frames])
    u = cv2.hconcat([cv2.resize(frame.u, chroma_size) for frame in frames])
    v = cv2.hconcat([cv2.resize(frame.v, chroma_size) for frame in frames])
    image = replace(frames[-1], y=y, u=u, v=v).to_bgr()
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
