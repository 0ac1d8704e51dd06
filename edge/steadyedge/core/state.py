"""The mutable state of the pose core, private to this package. `snapshot` depends on the field order."""

from dataclasses import dataclass, field

from steadyedge.core.records import FrameRecord
from steadyedge.geometry.lens import Lens
from steadyedge.geometry.rotation import IDENTITY, Quaternion
from steadyedge.motion.estimator import FrameMotion, MotionEstimator
from steadyedge.motion.records import FrameTiming, MotionSource
from steadyedge.planning.path_history import PathHistory
from steadyedge.planning.planner import Planner
from steadyedge.planning.wobble_filter import WobbleFilter
from steadyedge_bridge.records import Float64Array


@dataclass(eq=False)
class MotionState:
    lens: Lens
    target_lens: Lens
    """The most recently calibrated lens, toward which `lens` is ramped."""
    estimator: MotionEstimator
    pending_records: list[FrameRecord] = field(default_factory=list)
    """Frames that wait for late gyro samples."""
    prediction: tuple[FrameTiming, Quaternion] | None = None
    """The newest synthesized frame's timing and rotation from the last measured frame, or None."""


@dataclass(frozen=True, eq=False)
class PendingFrame:
    """One frame period in the look-ahead buffer."""

    time_ns: int | None
    """The frame timestamp, or None for a dropped frame, which is planned but has no output."""
    motion: FrameMotion
    constraint_slack_rad: Float64Array
    is_synthesized: bool = False


@dataclass(frozen=True, eq=False)
class SourceGeometry:
    """The geometry that is needed to warp one input image to any virtual pose."""

    time_ns: int | None
    world_from_real: Quaternion
    row_poses: Float64Array
    wobble_px: Float64Array
    constraint_slack_rad: Float64Array


@dataclass(eq=False)
class PathState:
    planner: Planner
    wobble_filter: WobbleFilter = field(default_factory=WobbleFilter)
    history: PathHistory = field(default_factory=PathHistory)
    pending_frames: list[PendingFrame] = field(default_factory=list)
    world_from_real: Quaternion = IDENTITY
    world_from_virtual: Quaternion = IDENTITY
    last_geometry: SourceGeometry | None = None


@dataclass(eq=False)
class StatisticsState:
    last_source: MotionSource | None = None
    counters: dict[str, int] = field(default_factory=dict)
    """Event counts by their key in `Stabilizer.stats`."""


@dataclass(frozen=True, eq=False)
class CoreState:
    motion: MotionState
    path: PathState
    statistics: StatisticsState
