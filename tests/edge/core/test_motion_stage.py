import numpy as np
import pytest

from steadyedge.core.motion_stage import MotionStage
from steadyedge.core.records import FrameRecord
from steadyedge.motion.records import NO_FLOW, FrameTiming
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import GyroSamples

PERIOD_NS = 40_000_000
RATE_RAD_S = np.array([0.0, 0.5, 0.0])
DELTA_RAD = RATE_RAD_S * PERIOD_NS / 1e9


def create_stage(gyro_stop_ns):
    """Return a `MotionStage` that has received the gyro samples of a constant pan up to `gyro_stop_ns`."""
    stage = MotionStage(
        Rig().with_calibration(camera_from_gyro=((1, 0, 0), (0, 1, 0), (0, 0, 1))), (320, 180)
    )
    time_ns = np.arange(-200_000_000, gyro_stop_ns, 1_000_000)
    assert stage.push_record(GyroSamples(time_ns, np.tile(RATE_RAD_S, (len(time_ns), 1)))) == []
    return stage


def push_frames(stage, frame_indices, is_synthesized=False):
    records = (
        FrameRecord(FrameTiming(index * PERIOD_NS), NO_FLOW, is_synthesized) for index in frame_indices
    )
    return [frame for record in records for frame in stage.push_record(record)]


def test_motion_stage_integrates_gyro_between_frames():
    stage = create_stage(10**9)

    frames = push_frames(stage, range(10))

    assert [frame.time_ns for frame in frames] == [index * PERIOD_NS for index in range(10)]
    assert {frame.motion.source for frame in frames} == {"gyro"}
    assert all(frame.motion.delta_rotation_rad == pytest.approx(DELTA_RAD) for frame in frames[1:])
    assert stage.period_s == pytest.approx(PERIOD_NS / 1e9)


def test_motion_stage_outputs_one_entry_per_dropped_frame():
    frames = push_frames(create_stage(10**9), [0, 1, 2, 3, 6])

    assert [frame.time_ns for frame in frames[3:]] == [3 * PERIOD_NS, None, None, 6 * PERIOD_NS]
    assert all(frame.motion.delta_rotation_rad == pytest.approx(DELTA_RAD) for frame in frames[1:])


def test_motion_stage_predicts_synthesized_frames_from_gyro():
    stage = create_stage(10**9)
    push_frames(stage, range(4))

    synthesized_frames = push_frames(stage, [4, 5], is_synthesized=True)
    (next_frame,) = push_frames(stage, [6])

    assert 2 * np.arcsin(synthesized_frames[1].source_from_real[2]) == pytest.approx(2 * DELTA_RAD[1])
    assert next_frame.source_from_real is None
    assert next_frame.motion.delta_rotation_rad == pytest.approx(DELTA_RAD)


def test_motion_stage_waits_at_most_two_frames_for_late_gyro():
    stage = create_stage(4 * PERIOD_NS + 5_000_000)

    frames = push_frames(stage, range(8))

    assert (len(frames), stage.pending_frame_count) == (6, 2)
    assert [frame.motion.source for frame in frames[4:]] == ["gyro", "none"]
    assert len(stage.flush()) == 2
