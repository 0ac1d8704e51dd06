import cv2
import numpy as np
import pytest

from steadyedge.stills.denoising.noise_estimation import NoiseEstimator
from steadyedge.stills.linear_light import EncodedImage


def test_estimate_noise_on_textured_scene_recovers_shot_noise(burst):
    noise_model = NoiseEstimator(EncodedImage(burst.short_image, is_linear=False)).estimate_noise()

    slope, floor = burst.noise_parameters
    assert noise_model.is_white
    variance = noise_model.compute_variance(np.float32(0.015)).ravel()
    assert variance == pytest.approx(slope * 0.015 + floor, rel=0.15)


def test_estimate_noise_on_low_pass_noise_detects_filtering():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 0.05, (200, 200, 3)), (0, 0), 0.7)

    noise_model = NoiseEstimator(EncodedImage(0.4 + noise, is_linear=True)).estimate_noise()

    assert not noise_model.is_white
    assert noise_model.compute_variance(np.float32(0.4)).mean() == pytest.approx(noise.var(), rel=0.4)


def test_estimate_noise_on_coloured_texture_returns_white_noise():
    rng = np.random.default_rng(0)
    texture = cv2.GaussianBlur(rng.normal(size=(200, 200)), (0, 0), 1.0)[..., None] * [0.02, 0.1, 0.25]
    pixels = 0.4 + texture + rng.normal(0, 0.02, texture.shape)

    noise_model = NoiseEstimator(EncodedImage(pixels, is_linear=True)).estimate_noise()

    assert noise_model.is_white
    assert noise_model.compute_variance(np.float32(0.4)).mean() == pytest.approx(0.02**2, rel=0.3)
