"""Runs the motion stage over a clip once, so that any number of planners can be evaluated on the result."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from steadyedge.core.motion_stage import MotionStage
from steadyedge.core.records import FrameRecord, Record
from steadyedge.geometry.lens import Lens
from steadyedge.media.recording import Recording
from steadyedge.motion.estimator import FrameMotion
from steadyedge.motion.records import NO_FLOW, Flow, FrameTiming
from steadyedge.rig.schema import Rig
from steadyedge_host.sim import START_NS, Motion, geometric_flow, simulate

_FRAME_SIZE = (640, 360)
_FLOW_GRID_SIZE = (12, 7)


@dataclass(frozen=True, eq=False)
class MeasuredClip:
    """The motion estimate of each frame period, which does not depend on the planner."""

    lens: Lens
    period_s: float
    motions: list[FrameMotion]


def measure_records(
    rig: Rig,
    size: tuple[int, int],
    sensor_records: Iterable[Record | None],
    frame_records: Iterable[FrameRecord],
) -> MeasuredClip:
    # The sensor logs are complete, so no frame needs to wait for samples.
    stage = MotionStage(rig.with_stabilization(lookahead=0), size)
    records = (record for record in chain(sensor_records, frame_records) if record is not None)
    motions = [frame.motion for record in records for frame in stage.push_record(record)]
    return MeasuredClip(stage.lens, stage.period_s, motions)


def measure_recording(recording: Recording) -> MeasuredClip:
    """Calibrate `recording` if necessary, and estimate its motion from tracked features and its sensors."""
    from steadyedge.calibration.recording import calibrate
    from steadyedge.tracking.tracker import FeatureTracker

    rig = calibrate(recording.rig, recording.frames, recording.gyro, recording.ois).rig
    tracker = FeatureTracker(recording.size)
    frame_records = (
        FrameRecord(FrameTiming.from_frame(frame), tracker.track_frame(frame.y))
        for frame in recording.frames()
    )
    return measure_records(rig, recording.size, (recording.gyro, recording.ois), frame_records)


def measure_simulation(motion: Motion, seconds: float, fps: float = 30.0, seed: int = 0) -> MeasuredClip:
    """Simulate a rolling-shutter camera and a gyro in the street scene, with flow computed from geometry."""
    simulation = simulate(motion, seconds, _FRAME_SIZE, fps, seed, readout_s=min(0.02, 0.9 / fps))
    camera, times_s = simulation.camera, simulation.times_s
    grid_indices = np.stack(np.meshgrid(*map(np.arange, _FLOW_GRID_SIZE)), axis=-1).reshape(-1, 2)
    points_px = ((grid_indices + 0.5) / _FLOW_GRID_SIZE * _FRAME_SIZE).astype(np.float32)
    grid_flow = geometric_flow(camera, points_px, times_s[:-1, None], times_s[1:, None], 0.03, 0.05, seed)
    flows, parent_index = [NO_FLOW], np.full(len(points_px), -1, np.int32)
    for current_px, valid_mask in zip(grid_flow.to_px.astype(np.float32), grid_flow.valid, strict=True):
        # Each point restarts at its grid node, and its parent is the previous frame's point from that node.
        weight = np.ones(valid_mask.sum(), np.float32)
        flows.append(Flow(points_px[valid_mask], current_px[valid_mask], weight, parent_index[valid_mask]))
        parent_index = np.where(valid_mask, np.cumsum(valid_mask) - 1, -1).astype(np.int32)
    exposure_ns = round(camera.exposure_s * 1e9)
    timings = (FrameTiming(START_NS + round(time_s * 1e9), exposure_ns) for time_s in times_s)
    return measure_records(simulation.rig, _FRAME_SIZE, [simulation.gyro], map(FrameRecord, timings, flows))
