"""Statistics of the real and the virtual camera trajectories of a run, computed block by block."""

from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from steadyedge.core.records import FrameTransform
from steadyedge.log.entries import LoggedTransform
from steadyedge_bridge.records import Float64Array, TimestampArray
from steadyedge_host.streaming.histogram import Histogram

MOTION_SOURCES = ("none", "flow", "gyro", "gyro+flow")
BLOCK_FRAME_COUNT = 8192
_OVERLAP_FRAME_COUNT = 2
"""An acceleration needs three poses, so each block also uses the last two poses of the previous block."""
_COLUMN_COUNT = 10
_INTERVAL_TOLERANCE = 0.2
"""The largest relative deviation from a block's median for a frame interval to count as nominal."""


class TrajectoryBlock(NamedTuple):
    """The real and the virtual camera trajectories over a range of consecutive frames."""

    time_ns: TimestampArray
    real_rad: Float64Array
    """Pitch, yaw and roll, as cumulative sums from the run's first frame, without angle wrapping."""
    virtual_rad: Float64Array
    margin_used: Float64Array
    source_indices: Float64Array
    """Indices into `MOTION_SOURCES`."""


class CameraTrajectories:
    """Accumulates trajectory statistics, and passes each frame to `on_block` exactly once.

    Call `flush` after the last transform.
    """

    def __init__(self, on_block: Callable[[TrajectoryBlock], None] = lambda _: None) -> None:
        self._on_block = on_block
        self._times_ns, self._values = array("q"), array("d")
        self._frame_count = self._overlap_count = self._nominal_frame_count = 0
        self._time_range_ns: tuple[int, ...] = ()
        self._first_real_rad = np.zeros(3)
        self._acceleration_sums_rad = np.zeros(2)
        self._margin_histogram = Histogram()

    def __len__(self) -> int:
        return self._frame_count

    def add_transform(self, transform: LoggedTransform | FrameTransform) -> None:
        self._frame_count += 1
        self._times_ns.append(transform.time_ns)
        source_index = MOTION_SOURCES.index(transform.source) if transform.source in MOTION_SOURCES else 0
        self._values.extend(
            (*transform.world_from_real, *transform.world_from_virtual, transform.margin_used, source_index)
        )
        if len(self._times_ns) >= BLOCK_FRAME_COUNT:
            self.flush()

    def flush(self) -> None:
        """Add the buffered transforms to the statistics."""
        if len(self._times_ns) == self._overlap_count:
            return
        time_ns, table = np.array(self._times_ns, np.int64), np.array(self._values).reshape(-1, _COLUMN_COUNT)
        world_from_real = Rotation.from_quat(table[:, [1, 2, 3, 0]])
        world_from_virtual = Rotation.from_quat(table[:, [5, 6, 7, 4]])
        real_deltas_rad = _compute_deltas_rad(world_from_real)
        self._add_accelerations(time_ns, np.array([real_deltas_rad, _compute_deltas_rad(world_from_virtual)]))
        real_rad = np.cumsum(np.vstack([self._first_real_rad, real_deltas_rad]), axis=0)
        virtual_rad = real_rad + (world_from_real.inv() * world_from_virtual).as_rotvec()
        columns = time_ns, real_rad, virtual_rad, table[:, 8], table[:, 9]
        block = TrajectoryBlock._make(column[self._overlap_count :] for column in columns)
        self._margin_histogram.add_values(block.margin_used)
        extremes_ns = (*self._time_range_ns, int(time_ns.min()), int(time_ns.max()))
        self._time_range_ns = min(extremes_ns), max(extremes_ns)
        self._on_block(block)
        self._overlap_count = min(len(time_ns), _OVERLAP_FRAME_COUNT)
        self._first_real_rad = real_rad[-self._overlap_count]
        del self._times_ns[: -self._overlap_count], self._values[: -self._overlap_count * _COLUMN_COUNT]

    @property
    def duration_s(self) -> float:
        return (self._time_range_ns[1] - self._time_range_ns[0]) / 1e9

    def compute_margin_quantile(self, fraction: float) -> float:
        return self._margin_histogram.compute_quantile(fraction)

    def compute_mean_accelerations_mrad(self) -> tuple[float | None, float | None]:
        """Return the mean angular acceleration of the real and the virtual camera, in mrad per frame squared.

        Only frames between two nominal intervals are included. Both values are None if there are no such
        frames.
        """
        if not self._nominal_frame_count:
            return None, None
        real_rad, virtual_rad = (self._acceleration_sums_rad / self._nominal_frame_count).tolist()
        return 1e3 * real_rad, 1e3 * virtual_rad

    def _add_accelerations(self, time_ns: TimestampArray, deltas_rad: Float64Array) -> None:
        """Accumulate accelerations from `deltas_rad`, the real and the virtual inter-frame rotations."""
        if len(time_ns) <= 2:
            return
        intervals_ns = np.diff(time_ns)
        nominal_mask = np.abs(intervals_ns / max(np.median(intervals_ns), 1) - 1) < _INTERVAL_TOLERANCE
        frame_mask = nominal_mask[1:] & nominal_mask[:-1]
        self._nominal_frame_count += int(frame_mask.sum())
        self._acceleration_sums_rad += [
            np.linalg.norm(np.diff(camera_deltas_rad, axis=0)[frame_mask], axis=1).sum()
            for camera_deltas_rad in deltas_rad
        ]


def _compute_deltas_rad(world_from_camera: Rotation) -> Float64Array:
    if len(world_from_camera) < 2:
        return np.empty((0, 3))
    return np.asarray((world_from_camera[:-1].inv() * world_from_camera[1:]).as_rotvec())
