import cv2
import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_host.sim import Motion, geometric_flow, photo_scene, simulate, street_scene
from tests.support.assertions import expect_error


def test_street_scene_repeats_after_one_hour_of_travel():
    t_s = np.arange(3600)[:, None]
    motion = Motion.from_angles(0, 1, np.zeros((3600, 3)), t_s * [0, 0, 12] - [0, 1.5, 0])
    camera = simulate(motion, scene=street_scene(subjects=0), noise=0).camera

    assert np.abs(camera.bgr(8).astype(int) - camera.bgr(3592)).max() <= 2
    assert len(cv2.goodFeaturesToTrack(camera.frame(3592).y, 500, 0.02, 8)) > 200


def test_street_scene_rejects_unsupported_detail():
    with expect_error(ConfigError, "scene.invalid_detail", 3):
        street_scene(detail=3)


def test_photo_scene_with_matching_lens_reproduces_image(tmp_path):
    image = cv2.resize(np.random.default_rng(0).integers(20, 230, (9, 16, 3), np.uint8), (320, 180))
    cv2.imwrite(str(tmp_path / "photo.png"), image)
    scene = photo_scene(tmp_path / "photo.png")

    camera = simulate("still", scene=scene, lens=Lens.create_pinhole((320, 180), 240), noise=0).camera

    assert np.abs(camera.bgr(0).astype(int) - image).mean() < 1


def test_photo_scene_near_has_finite_depth_on_ground_and_walls():
    camera = simulate("still", scene=photo_scene(np.full((8, 8), 99, np.uint8), near=True)).camera

    depths_m = geometric_flow(camera, [(160, 170), (5, 90), (160, 5)], 0, 0).depth_m

    assert np.isfinite(depths_m).tolist() == [True, True, False]


def test_photo_scene_rejects_missing_file(tmp_path):
    with expect_error(InputError, "scene.unreadable_image", tmp_path / "missing.png"):
        photo_scene(tmp_path / "missing.png")
