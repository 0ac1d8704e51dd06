from dataclasses import FrozenInstanceError, replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from steadyedge import ConfigError, Frame, InputError, Lens, Rig, Stabilizer
from steadyedge.core.pose_core import PoseCore
from steadyedge_bridge.records import GyroSamples
from tests.support.assertions import expect_error


def stabilize_incrementally(stabilizer, clip, get_gyro_end_ns):
    """Stabilize `clip`, pushing the gyro samples up to `get_gyro_end_ns(frame)` before each frame."""
    outputs, start = [], 0
    for frame in clip.frames:
        stop = max(np.searchsorted(clip.gyro.time_ns, get_gyro_end_ns(frame), "right"), start)
        stabilizer.push_gyro(clip.gyro.time_ns[start:stop], clip.gyro.rate_rad_s[start:stop])
        outputs, start = outputs + stabilizer.push_frame(frame), stop
    return outputs + stabilizer.flush()


def have_equal_luma(first_outputs, second_outputs):
    pairs = zip(first_outputs, second_outputs, strict=True)
    return all(np.array_equal(first.frame.y, second.frame.y) for first, second in pairs)


@pytest.mark.parametrize("lookahead", [0, 3, 10])
def test_output_is_independent_of_input_beyond_lookahead(rotation_clip, lookahead):
    gyro, frames = rotation_clip.gyro, rotation_clip.frames
    future_mask = gyro.time_ns > frames[61].time_ns
    modified_clip = rotation_clip.with_values(
        frames=frames[:61] + [replace(frame, y=255 - frame.y) for frame in frames[61:]],
        gyro=GyroSamples(gyro.time_ns, np.where(future_mask[:, None], 2.0, gyro.rate_rad_s)),
    )

    baseline_outputs, _ = rotation_clip.stabilize(lookahead=lookahead)
    modified_outputs, _ = modified_clip.stabilize(lookahead=lookahead)

    assert have_equal_luma(baseline_outputs[: 61 - lookahead], modified_outputs[: 61 - lookahead])
    assert not have_equal_luma(baseline_outputs[61:62], modified_outputs[61:62])


def test_output_delay_equals_lookahead(rotation_clip):
    stabilizer = Stabilizer(lookahead=3)

    output_counts = [len(stabilizer.push_frame(frame)) for frame in rotation_clip.frames[:6]]

    assert (output_counts, len(stabilizer.flush()), stabilizer.flush()) == ([0, 0, 0, 1, 1, 1], 3, [])


def test_output_references_its_input_frame(rotation_clip):
    outputs, _ = rotation_clip.stabilize()

    assert all(
        output.input_frame is frame for output, frame in zip(outputs, rotation_clip.frames, strict=True)
    )


def test_gyro_pushed_until_needed_time_matches_complete_log(rotation_clip):
    stabilizer = Stabilizer(rotation_clip.simulation.rig)

    outputs = stabilize_incrementally(stabilizer, rotation_clip, stabilizer.gyro_needed_until_ns)

    assert have_equal_luma(outputs, rotation_clip.stabilize()[0])


def test_gyro_pushed_until_frame_time_is_used(rotation_clip):
    stabilizer = Stabilizer(rotation_clip.simulation.rig, lookahead=3)

    outputs = stabilize_incrementally(stabilizer, rotation_clip, lambda frame: frame.time_ns)

    assert stabilizer.stats()["frames_with_gyro"] >= len(outputs) - 1
    accelerations_px = rotation_clip.compute_output_accelerations_px(outputs)
    assert accelerations_px.mean() < 0.25 * rotation_clip.input_accelerations_px.mean()


def test_core_restored_from_snapshot_continues_exactly(rotation_clip):
    records = []
    stabilizer = Stabilizer(rotation_clip.simulation.rig, on_record=records.append)
    stabilize_incrementally(stabilizer, rotation_clip, lambda frame: frame.time_ns)
    core = PoseCore(stabilizer.rig, (320, 180))
    for record in records[:101]:
        core.push_record(record)

    restored_core = PoseCore.from_state_json(stabilizer.rig, core.serialize_state())

    assert restored_core.status == core.status
    transform_pairs = [
        pair
        for record in records[101:]
        for pair in zip(core.push_record(record), restored_core.push_record(record), strict=True)
    ]
    assert len(transform_pairs) > 50
    assert all(
        np.array_equal(expected.mesh.input_px, actual.mesh.input_px) for expected, actual in transform_pairs
    )


def test_status_is_an_immutable_copy(rotation_clip):
    stabilizer, frames = Stabilizer(rotation_clip.simulation.rig, lookahead=3), rotation_clip.frames
    stabilizer.push_record(rotation_clip.gyro)
    assert stabilizer.status is None
    for frame in frames[:5]:
        stabilizer.push_frame(frame)

    status = stabilizer.status
    stabilizer.push_frame(frames[5])

    assert (status.frame_size, status.drift_origin_ns) == ((320, 180), frames[0].time_ns)
    assert status.has_gyro_extrinsics and status.is_gyro_valid and status.is_using_gyro
    assert status.pending_times_ns == tuple(frame.time_ns for frame in frames[2:5])
    assert (status.counters["frames_with_gyro"], stabilizer.status.counters["frames_with_gyro"]) == (2, 3)
    with pytest.raises(FrozenInstanceError):
        status.is_gyro_valid = False


def test_recalibration_mid_stream_causes_no_jump(rotation_clip):
    stabilizer, outputs = Stabilizer(Rig(lens=Lens.create_pinhole((320, 180), 200))), []
    stabilizer.push_gyro(rotation_clip.gyro.time_ns, rotation_clip.gyro.rate_rad_s)
    for index, frame in enumerate(rotation_clip.frames):
        if index == 40:
            stabilizer.push_record(rotation_clip.simulation.rig)
        outputs += stabilizer.push_frame(frame)

    corners_px = [cv2.goodFeaturesToTrack(outputs[30].frame.y, 40, 0.05, 10)]
    for previous, current in pairwise(outputs[30:56]):
        corners_px.append(
            cv2.calcOpticalFlowPyrLK(previous.frame.y, current.frame.y, corners_px[-1], None)[0]
        )
    assert np.median(np.abs(np.diff(corners_px, 2, axis=0)), axis=1).max() < 0.3
    assert outputs[-1].shot.source == "gyro+flow"
    assert outputs[-1].lens.focal_px[0] == pytest.approx(256 / 0.8)


def test_output_points_map_to_input_pixels_and_true_bearings(rotation_clip):
    outputs, _ = rotation_clip.stabilize()
    simulation, camera = rotation_clip.simulation, rotation_clip.simulation.camera
    points_px = np.random.default_rng(0).integers(0, (320, 180), (300, 2))

    for index in (20, 70):
        input_px = outputs[index].input_from_output(points_px)
        input_luma = cv2.remap(
            rotation_clip.frames[index].y, np.float32(input_px[None]), None, cv2.INTER_LINEAR
        )[0]
        output_luma = outputs[index].frame.y[points_px[:, 1], points_px[:, 0]].astype(int)
        assert np.abs(input_luma - output_luma).max() <= 4

        row_times_s = camera.compute_row_times_s(simulation.times_s[index], input_px[:, 1])
        first_from_row = simulation.world_from_camera[0].inv() * camera.motion.world_from_camera(row_times_s)
        expected_bearings = first_from_row.apply(camera.lens.rays_from_pixels(input_px))
        error_rad = np.linalg.norm(outputs[index].bearings(points_px) - expected_bearings, axis=1)
        assert np.degrees(error_rad).max() < 0.2


@pytest.mark.parametrize("size", [(32, 32), (65, 33), (8001, 32), (90, 641)])
def test_push_frame_preserves_any_frame_size(size):
    rng, stabilizer = np.random.default_rng(0), Stabilizer(lookahead=1)
    image = rng.integers(0, 255, (size[1], size[0], 3), np.uint8)
    frames = [Frame.from_bgr(image, index * 33_000_000) for index in range(4)]

    outputs = [output for frame in frames for output in stabilizer.push_frame(frame)]

    assert [output.to_bgr().shape for output in outputs] == [image.shape] * 3


@pytest.mark.parametrize("view_index", [np.s_[:, ::-1], np.s_[::-1], np.s_[:, :]])
def test_push_frame_treats_strided_plane_like_its_copy(rotation_clip, view_index):
    strided_frames = [
        replace(frame, y=np.dstack([frame.y] * 2)[..., 0][view_index]) for frame in rotation_clip.frames[:12]
    ]
    copied_frames = [replace(frame, y=frame.y.copy()) for frame in strided_frames]

    strided_outputs, _ = rotation_clip.with_values(frames=strided_frames, gyro=None).stabilize()
    copied_outputs, _ = rotation_clip.with_values(frames=copied_frames, gyro=None).stabilize()

    assert have_equal_luma(strided_outputs, copied_outputs)


def test_push_frame_rejects_size_change(rotation_clip):
    stabilizer = Stabilizer()
    stabilizer.push_frame(rotation_clip.frames[0])

    with expect_error(InputError, "frame.size_changed", "320×180", "64×48"):
        stabilizer.push_frame(Frame.from_bgr(np.zeros((48, 64, 3), np.uint8), 0))


def test_push_frame_rejects_lens_with_other_aspect_ratio(rotation_clip):
    with expect_error(InputError, "lens.aspect_ratio_mismatch", "640×480", "320×180"):
        Stabilizer(Rig(lens=Lens.create_pinhole((640, 480)))).push_frame(rotation_clip.frames[0])


def test_synthesize_frame_requires_previous_frame():
    with expect_error(ConfigError, "frame.no_source"):
        Stabilizer().synthesize_frame(0)


def test_push_gyro_rejects_fractional_times_and_wrong_shapes():
    with expect_error(InputError, "samples.fractional_time"):
        Stabilizer().push_gyro([0.01, 0.02], np.zeros((2, 3)))
    with expect_error(InputError, "samples.invalid_shape", "(3, 2)"):
        Stabilizer().push_gyro([1, 2], np.zeros((3, 2)))


def test_constructor_rejects_invalid_and_unknown_settings():
    with expect_error(ConfigError, "rig.invalid_value", "lookahead"):
        Stabilizer(lookahead=31)
    with expect_error(ConfigError, "rig.unknown_key", "look_ahead"):
        Stabilizer(look_ahead=3)


def test_diagnostics_report_gyro_without_extrinsics(rotation_clip):
    stabilizer = Stabilizer()
    stabilizer.push_frame(rotation_clip.frames[0])

    stabilizer.push_gyro(1, [0, 0, 0])

    assert [diagnostic.code for diagnostic in stabilizer.diagnostics] == ["gyro.extrinsics_unknown"]
