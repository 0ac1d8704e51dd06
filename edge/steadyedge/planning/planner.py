"""The planner interface and its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from steadyedge.geometry.lens import Lens
from steadyedge.motion.estimator import FrameMotion
from steadyedge.rig.stabilization import PlannerName
from steadyedge_bridge.records import Float64Array

HISTORY_S = 1.5
"""The maximum duration of the past paths in a `PlannerInput`."""


@dataclass(frozen=True, eq=False)
class PlannerInput:
    """The camera paths around the frame being planned, with one row per frame period.

    Poses are rotation vectors (pitch, yaw, roll: about x, y, z) relative to the last virtual pose. They are
    cumulative sums of inter-frame rotations, so a long pan does not wrap around.

    The window is the frame being planned and the look-ahead. It is shorter at the end of the stream and while
    gyro samples are late.
    """

    real_rad: Float64Array
    """The real path, shape (past_frame_count + window_length, 3)."""
    virtual_rad: Float64Array
    """The past virtual path, ending in zeros. It is empty on the first frame, whose real pose is zero."""
    constraint_normals: Float64Array
    """Unit normals of the linearized crop constraints, shape (constraint_count, 3). The crop of frame k is
    inside the input image if `constraint_normals @ (virtual - real) <= constraint_slack_rad[k]`."""
    constraint_slack_rad: Float64Array
    """The slack, shape (window_length, constraint_count). Rolling shutter and OIS vary it between frames."""
    margin_rad: Float64Array
    """The largest feasible virtual rotation about each single axis, for a stationary camera."""
    period_s: float
    motions: Sequence[FrameMotion]
    """The motion and optical flow of each frame in the window."""
    lens: Lens

    @property
    def past_frame_count(self) -> int:
        return len(self.virtual_rad)


class Planner(Protocol):
    """An implementation is a dataclass with all of its state in fields, and is listed in `core.snapshot`."""

    name: ClassVar[PlannerName]

    def get_counters(self) -> dict[str, int]:
        """Return the planner's entries of `Stabilizer.stats`."""

    def plan_pose(self, planner_input: PlannerInput) -> Float64Array:
        """Return this frame's virtual pose, relative to the previous one. The crop guard may adjust it."""
