import cv2
import numpy as np
import pytest

from steadyedge import Lens

INTRINSICS = {"width": 640, "height": 480, "focal_px": (400, 405), "centre_px": (330, 235)}
PINHOLE_LENS = Lens(**INTRINSICS)
RADTAN_LENS = Lens(**INTRINSICS, model="radtan", distortion=(-0.28, 0.074, 2e-3, -1e-3, 0.001, 0.01))
FISHEYE_LENS = Lens(**INTRINSICS, model="fisheye", distortion=(-0.03, 0.09, -0.11, 0.05))


@pytest.mark.parametrize("lens", [PINHOLE_LENS, RADTAN_LENS, FISHEYE_LENS], ids=lambda lens: lens.model)
def test_projection_and_unprojection_match_opencv(lens):
    points_px = np.random.default_rng(0).uniform(0, (639, 479), (200, 2))
    rays = lens.rays_from_pixels(points_px)
    is_fisheye = lens.model == "fisheye"
    coefficients = np.pad(lens.distortion, (0, (4 if is_fisheye else 8) - len(lens.distortion)))
    project_points = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints

    opencv_px = project_points(rays[:, None], np.zeros(3), np.zeros(3), lens.matrix, coefficients)[0]

    assert opencv_px.reshape(-1, 2) == pytest.approx(points_px, abs=1e-5)
    assert lens.pixels_from_rays(rays) == pytest.approx(points_px, abs=1e-5)


def test_scale_to_size_with_crop_selects_central_region():
    corner_ray = FISHEYE_LENS.scale_to_size((1280, 960), crop=0.1).rays_from_pixels([-0.5, -0.5])

    assert FISHEYE_LENS.pixels_from_rays(corner_ray) == pytest.approx([63.5, 47.5])
