"""Uniform frames whose luma encodes their index, which survives lossy encoding."""

import numpy as np

from steadyedge_bridge.records import Colour, Frame

_FIRST_LUMA, _LUMA_STEP = 20, 2


def create_numbered_frames(frame_count, size=(160, 96), dtype=np.uint8):
    chroma = np.full(((size[1] + 1) // 2, (size[0] + 1) // 2), 128, dtype)
    return [
        Frame(
            np.full(size[::-1], _FIRST_LUMA + _LUMA_STEP * index, dtype),
            chroma,
            chroma,
            index * 10**9 // 30,
            colour=Colour("bt709"),
        )
        for index in range(frame_count)
    ]


def read_frame_indices(av_frames):
    lumas = (int(np.frombuffer(av_frame.planes[0], np.uint8)[0]) for av_frame in av_frames)
    return [round((luma - _FIRST_LUMA) / _LUMA_STEP) for luma in lumas]
