"""The per-frame inputs of motion estimation. They contain no pixels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from steadyedge_bridge.records import Frame

MotionSource = Literal["gyro+flow", "gyro", "flow", "none"]
"""The measurements that a frame's motion estimate is based on. Field logs store these strings."""


@dataclass(frozen=True)
class FrameTiming:
    """The fields of a `Frame` that determine the exposure time of each row."""

    time_ns: int
    exposure_ns: int = 0
    readout_ns: int | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> "FrameTiming":
        return cls(int(frame.time_ns), int(frame.exposure_ns), frame.readout_ns)


@dataclass(frozen=True, eq=False)
class Flow:
    """Sparse optical flow: points tracked from the previous frame to this one, in full-resolution pixels."""

    previous_px: NDArray[np.float32]
    current_px: NDArray[np.float32]
    weight: NDArray[np.float32]
    """The localization weight of each point, from 0 to 1."""
    parent_index: NDArray[np.int32]
    """Each point's index in the previous frame's flow, or -1 for a new track."""

    def __len__(self) -> int:
        return len(self.weight)


NO_FLOW = Flow(
    np.empty((0, 2), np.float32), np.empty((0, 2), np.float32), np.empty(0, np.float32), np.empty(0, np.int32)
)
