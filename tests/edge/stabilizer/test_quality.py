"""Tests stabilization quality on simulated clips with ground truth."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyedge import Rig
from steadyedge_host.metrics.shake import measure_shake
from steadyedge_host.sim.scene import Subject
from steadyedge_host.sim.sensors import OisModel
from tests.support.rendered_clips import render_clip, render_clip_from_angles

PLANNER_SETTINGS = ["optimizer", None]
TEST_POINTS_PX = [[10, 10], [310, 10], [160, 90], [10, 170], [310, 170]]


def map_test_points_to_input(outputs):
    return np.array([output.input_from_output(TEST_POINTS_PX) for output in outputs])


@pytest.mark.parametrize("planner", PLANNER_SETTINGS)
@pytest.mark.parametrize(("lookahead", "max_ratio"), [(0, 0.3), (3, 0.2), (10, 0.15), (30, 0.15)])
def test_walk_acceleration_is_reduced_at_every_lookahead(rotation_clip, planner, lookahead, max_ratio):
    outputs, _ = rotation_clip.stabilize(lookahead=lookahead, planner=planner)

    accelerations_px = rotation_clip.compute_output_accelerations_px(outputs)
    assert accelerations_px.mean() < max_ratio * rotation_clip.input_accelerations_px.mean()


@pytest.mark.slow
@pytest.mark.parametrize("with_gyro", [True, False])
@pytest.mark.parametrize("lens_model", ["pinhole", "fisheye"])
def test_image_shake_is_reduced_with_translation_ois_and_rolling_shutter(lens_model, with_gyro):
    clip = render_clip("run", 2, lens=lens_model, ois=OisModel(), readout_s=0.03)

    outputs, _ = clip.stabilize() if with_gyro else clip.with_values(gyro=None).stabilize(Rig())

    input_metrics, output_metrics = (
        measure_shake(clip.frames),
        measure_shake(output.frame for output in outputs),
    )
    assert output_metrics.shake < 0.3 * input_metrics.shake
    assert output_metrics.wobble < 0.5 * input_metrics.wobble


@pytest.mark.parametrize("planner", PLANNER_SETTINGS)
@pytest.mark.parametrize("lookahead", [0, 10])
@pytest.mark.parametrize("with_gyro", [True, False])
def test_stationary_camera_with_moving_object_gives_static_output(with_gyro, lookahead, planner):
    clip = render_clip_from_angles(lambda t: (0, 0, 0), 2, subjects=[Subject((-1.0, 0, 4.0), (0.8, 0, 0))])

    outputs, _ = (clip if with_gyro else clip.with_values(gyro=None)).stabilize(
        lookahead=lookahead, planner=planner
    )

    input_px = map_test_points_to_input(outputs)
    assert np.linalg.norm(np.diff(input_px, axis=0), axis=-1).mean() < 0.02
    assert np.linalg.norm(input_px - input_px.mean(axis=0), axis=-1).mean() < 0.05


@pytest.mark.parametrize("planner", PLANNER_SETTINGS)
@pytest.mark.parametrize("lookahead", [0, 10])
def test_hand_tremor_gives_static_output(planner, lookahead):
    clip = render_clip_from_angles(
        lambda t: (0.006 * np.sin(11 * t), 0.008 * np.sin(7 * t + 1), 0.004 * np.sin(17 * t))
    )

    outputs, _ = clip.stabilize(lookahead=lookahead, planner=planner)

    # The input oscillates by 5 px. The true output path also contains the slow drift of the pose estimate.
    virtual_poses = Rotation.from_matrix([output.world_from_virtual for output in outputs[30:]])
    assert np.ptp(virtual_poses.as_rotvec(), axis=0).max() * outputs[0].lens.focal_px[0] < 0.2
    assert np.ptp(clip.compute_output_path_px(outputs)[30:], axis=0).max() < 1


@pytest.mark.parametrize("planner", PLANNER_SETTINGS)
@pytest.mark.parametrize("lookahead", [0, 10])
def test_pan_keeps_its_speed(planner, lookahead):
    clip = render_clip_from_angles(
        lambda t: (0.005 * np.sin(19 * t), 0.3 * (t - 2) + 0.005 * np.sin(23 * t), 0)
    )

    outputs, stabilizer = clip.stabilize(lookahead=lookahead, planner=planner)

    speed_rad_s = np.diff(clip.compute_output_path_px(outputs)[70:105, 1]) * 30 / outputs[0].lens.focal_px[0]
    assert speed_rad_s == pytest.approx(0.3, rel=0.1)
    assert stabilizer.stats()["frames_guarded"] <= 2


def test_dominant_moving_object_does_not_move_tripod_output():
    clip = render_clip_from_angles(lambda t: (0, 0, 0), 3)
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (180, 300), np.uint8), (0, 0), 1.5)
    frames = [replace(frame, y=frame.y.copy()) for frame in clip.frames]
    for index, frame in enumerate(frames):
        offset_px = 20 + round(8 * np.sin(index / 4))
        frame.y[:, 50:270] = texture[:, offset_px : offset_px + 220]

    outputs, _ = clip.with_values(frames=frames).stabilize(planner="optimizer")

    assert np.ptp(map_test_points_to_input(outputs), axis=0).max() < 1


@pytest.mark.slow
def test_tripod_output_does_not_drift_with_image_noise():
    clip = render_clip_from_angles(lambda t: (0, 0, 0), 10, noise=0.04).with_values(gyro=None)

    outputs, _ = clip.stabilize()

    assert np.ptp(map_test_points_to_input(outputs), axis=0).max() < 0.05
