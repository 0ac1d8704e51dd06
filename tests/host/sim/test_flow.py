import cv2
import numpy as np
import pytest

from steadyedge_host.sim import OisModel, Subject, geometric_flow, simulate, street_scene
from tests.support.synthetic_motion import (
    CENTRE_PX,
    FOCAL_PX,
    create_constant_motion,
    create_vertical_line_scene,
)


@pytest.mark.parametrize(
    ("motion", "options"),
    [
        ("walk", {}),
        ("run", {"lens": "fisheye", "readout_s": -0.03}),
        ("rover", {"lens": "radtan"}),
        ("wave", {"ois": OisModel()}),
    ],
)
def test_geometric_flow_matches_tracked_corners(motion, options):
    camera = simulate(motion, seed=2, **options).camera
    source_luma, target_luma = camera.frame(1).y, camera.frame(1.033).y
    corners_px = cv2.goodFeaturesToTrack(source_luma, 200, 0.01, 8)
    tracked_px, _, _ = cv2.calcOpticalFlowPyrLK(source_luma, target_luma, corners_px, None, winSize=(11, 11))
    corners_px, tracked_px = corners_px.reshape(-1, 2), tracked_px.reshape(-1, 2)

    flow = geometric_flow(camera, corners_px, 1, 1.033)

    assert flow.valid.sum() > 130
    assert np.median(np.hypot(*(tracked_px - flow.to_px)[flow.valid].T)) < 0.1
    assert np.median(np.hypot(*(tracked_px - corners_px).T)) > 0.5


def test_geometric_flow_under_translation_has_parallax():
    motion = create_constant_motion(velocity_m_s=(1, 0, 0))
    camera = simulate(motion, scene=street_scene(subjects=0), readout_s=0).camera
    ground_px, sky_px = (CENTRE_PX[0], CENTRE_PX[1] + 64), (CENTRE_PX[0], 20)

    flow = geometric_flow(camera, [ground_px, sky_px], 0, 0.06)

    assert flow.depth_m == pytest.approx([np.hypot(6, 1.5), np.inf])
    expected_shifts_px = [(-0.06 / 6 * FOCAL_PX, 0), (0, 0)]
    np.testing.assert_allclose(flow.to_px - [ground_px, sky_px], expected_shifts_px, atol=1e-6)


def test_moving_subject_has_same_displacement_in_image_and_flow():
    scene = street_scene(subjects=[Subject((0, 0, 8), (1, 0, 0))])
    camera, subject_px = simulate("still", scene=scene, noise=0).camera, (160, 99)

    flow = geometric_flow(camera, subject_px, 0, 0.5)

    assert flow.moving
    assert flow.to_px == pytest.approx((176, 99))
    source_image, target_image = camera.bgr(0).astype(int), camera.bgr(0.5)
    assert np.abs(source_image[94:104, 157:163] - target_image[94:104, 173:179]).max() <= 2
    assert np.abs(source_image[94:104, 157:163] - target_image[94:104, 157:163]).mean() > 20
    assert np.array_equal(source_image[:, :140], target_image[:, :140])


def test_ois_reduces_high_frequency_flow():
    def compute_acceleration_std_px(ois_model):
        recording = simulate("hold", 10, ois=ois_model)
        flow = geometric_flow(recording.camera, (160, 40), recording.times_s, recording.times_s + 1 / 30)
        return np.diff(flow.to_px, axis=0).std(axis=0)

    assert np.all(compute_acceleration_std_px(OisModel()) < 0.35 * compute_acceleration_std_px(None))


def test_geometric_flow_applies_requested_noise_and_dropout():
    recording = simulate("still", 10, scene=street_scene(subjects=0))
    points_px, t_s = np.random.default_rng(0).uniform(0, 179, (20, 2)), recording.times_s[:, None]

    flow = geometric_flow(recording.camera, points_px, t_s, t_s + 0.03, noise_px=0.2, dropout=0.25)

    assert flow.to_px.shape == (300, 20, 2)
    assert np.std(flow.to_px - points_px) == pytest.approx(0.2, rel=0.05)
    assert flow.valid.mean() == pytest.approx(0.75, abs=0.03)


def test_geometric_flow_point_outside_image_is_invalid():
    camera = simulate(create_constant_motion((0, 3, 0)), scene=create_vertical_line_scene()).camera

    flow = geometric_flow(camera, CENTRE_PX, 0, [0.1, 0.3, 0.9])

    assert flow.valid.tolist() == [True, False, False]
