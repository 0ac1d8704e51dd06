"""The solver's visual input: three-frame feature tracks, and inter-frame rotations from optical flow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steadyedge.geometry.lens import Lens
from steadyedge.motion.estimator import MotionEstimator
from steadyedge.motion.records import Flow, FrameTiming
from steadyedge.motion.sensor_feed import SensorFeed
from steadyedge.motion.sensor_model import SensorModel
from steadyedge.rig.schema import Calibration
from steadyedge_bridge.records import Float64Array

_MAX_TRACKS_PER_FRAME = 60
_MAX_INTERVAL_ERROR_PERIODS = 0.4


@dataclass(frozen=True, eq=False)
class FeatureTracks:
    lens: Lens
    """The initial lens estimate: the rig's lens, or the default lens."""
    start_ns: int
    frame_time_s: Float64Array
    """The mid-exposure time of each frame's first row, relative to `start_ns`."""
    readout_s: float | None
    """The rolling-shutter readout time from the frames' metadata, or None if they have none."""
    delta_rotation_rad: Float64Array
    """The rotation from the previous frame, estimated from optical flow alone."""
    is_tracked: NDArray[np.bool_]
    """Whether `delta_rotation_rad` is measured for a frame, over an interval of about one frame period."""
    points_px: Float64Array
    """Shape (track_count, 3, 2): each track's position in three consecutive frames."""
    middle_frame_index: NDArray[np.int64]
    """For each track, the index of the second of its frames."""
    weight: Float64Array

    @classmethod
    def from_flows(cls, lens: Lens, timings: list[FrameTiming], flows: list[Flow]) -> "FeatureTracks":
        estimator = MotionEstimator(SensorFeed(SensorModel.from_calibration(Calibration())))
        motions = [
            estimator.estimate_motion(timing, flow, lens) for timing, flow in zip(timings, flows, strict=True)
        ]
        start_ns, readout_ns = timings[0].time_ns, timings[0].readout_ns
        frame_time_s = (
            np.array([timing.time_ns - start_ns + timing.exposure_ns // 2 for timing in timings]) / 1e9
        )
        interval_periods = np.diff(frame_time_s, prepend=frame_time_s[0]) / estimator.frame_period.period_s
        is_regular = np.abs(interval_periods - 1) < _MAX_INTERVAL_ERROR_PERIODS
        is_tracked = np.array([motion.source == "flow" for motion in motions]) & is_regular
        points_px, frame_indices, weights = [np.empty((0, 3, 2))], [np.empty(0, np.int64)], [np.empty(0)]
        for frame_index in np.flatnonzero(is_tracked[:-1] & is_tracked[1:]):
            incoming_flow, outgoing_flow = flows[frame_index], flows[frame_index + 1]
            point_indices = np.flatnonzero(outgoing_flow.parent_index >= 0)
            stride = -(-len(point_indices) // _MAX_TRACKS_PER_FRAME) or 1
            point_indices = point_indices[frame_index % stride :: stride]
            positions_px = (
                incoming_flow.previous_px[outgoing_flow.parent_index[point_indices]],
                outgoing_flow.previous_px[point_indices],
                outgoing_flow.current_px[point_indices],
            )
            points_px.append(np.stack(positions_px, axis=1))
            frame_indices.append(np.full(len(point_indices), frame_index))
            weights.append(outgoing_flow.weight[point_indices].astype(np.float64))
        return cls(
            lens=lens,
            start_ns=start_ns,
            frame_time_s=frame_time_s,
            readout_s=None if readout_ns is None else readout_ns / 1e9,
            delta_rotation_rad=np.array([motion.delta_rotation_rad for motion in motions]),
            is_tracked=is_tracked,
            points_px=np.concatenate(points_px),
            middle_frame_index=np.concatenate(frame_indices),
            weight=np.concatenate(weights),
        )
