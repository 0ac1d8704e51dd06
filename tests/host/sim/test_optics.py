import cv2
import numpy as np
import pytest

from steadyedge_host.sim.optics import create_preset_lens, project_rays, unproject_pixels


@pytest.mark.parametrize("model", ["pinhole", "radtan", "fisheye"])
def test_projection_matches_opencv(model):
    lens, zero_vector = create_preset_lens(model, (320, 180)), np.zeros(3)
    points_px = np.random.default_rng(0).uniform(-5, (325, 185), (200, 2))

    rays = unproject_pixels(lens, points_px)

    opencv = cv2.fisheye if model == "fisheye" else cv2
    distortion = np.array(lens.distortion or [0.0] * 4)
    opencv_px, _ = opencv.projectPoints(rays[:, None], zero_vector, zero_vector, lens.matrix, distortion)
    np.testing.assert_allclose(opencv_px.reshape(-1, 2), points_px, atol=1e-5)
    np.testing.assert_allclose(project_rays(lens, 3 * rays), points_px, atol=1e-5)
