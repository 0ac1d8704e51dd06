"""Applies a display rotation to the pixels, for outputs that cannot store a rotation tag."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from steadyedge.media.recording import Presentation
from steadyedge_bridge.records import Frame


def apply_orientation(frame: Frame, presentation: Presentation) -> Frame:
    """Return `frame` as a player displays it. The planes are views, and may not be contiguous."""
    if not (presentation.quarter_rotation_count or presentation.mirrored):
        return frame
    column_step = -1 if presentation.mirrored else 1
    y, u, v = (
        np.rot90(plane, presentation.quarter_rotation_count)[:, ::column_step]
        for plane in (frame.y, frame.u, frame.v)
    )
    return replace(frame, y=y, u=u, v=v)


def get_oriented_sample_aspect(presentation: Presentation) -> Fraction | None:
    """Return the sample aspect ratio of the frames that `apply_orientation` returns."""
    sample_aspect = presentation.sample_aspect
    return 1 / sample_aspect if sample_aspect and presentation.quarter_rotation_count % 2 else sample_aspect
