import dataclasses

import cv2
import numpy as np
import pytest
from scipy import ndimage

from steadyedge import ConfigError, Frame, InputError, deblur
from steadyedge.stills.linear_light import linear_from_srgb
from steadyedge_host.stills.benchmarks import compute_psnr_db
from steadyedge_host.stills.burst_simulation import (
    BurstConfig,
    encode_srgb8,
    simulate_burst,
    simulate_paper_pair,
)
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.dead_leaves import render_dead_leaves

IDENTITY_PSF = np.ones((1, 1))


@pytest.fixture(scope="module")
def grey_image():
    return render_dead_leaves(0, (192, 160))[..., 1] / 255


@pytest.fixture(scope="module")
def asymmetric_psf():
    """Return an asymmetric PSF, so that the tests detect a flip or a transposition."""
    psf = np.zeros((15, 15), np.float32)
    cv2.polylines(psf, [np.array([[1, 3], [11, 5], [12, 12]])], False, 1)
    return psf / psf.sum()


@pytest.fixture(scope="module")
def default_result(burst):
    return deblur(burst.short_image, burst.long_image, threads=1)


def measure_denoised_psnr_db(burst):
    result = deblur(burst.short_image, burst.long_image, method="short", same_scene=True)
    return compute_psnr_db(result.image, burst.reference_image)


def get_diagnostic_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


def test_deblur_psnr_ranks_best_above_paper_above_inputs(grey_image, asymmetric_psf):
    pair = simulate_paper_pair(grey_image, asymmetric_psf, 0.1, 0)

    paper_psnr_db, best_psnr_db = (
        compute_psnr_db(deblur(*pair, linear=True, method=method).image, grey_image)
        for method in ("paper", "best")
    )

    assert paper_psnr_db > max(compute_psnr_db(image, grey_image) for image in pair) + 5
    assert best_psnr_db > paper_psnr_db + 1


@pytest.mark.parametrize(("method", "min_correlation"), [("best", 0.9), ("paper", 0.7)])
def test_deblur_estimates_psf_with_correct_orientation(grey_image, asymmetric_psf, method, min_correlation):
    psfs = deblur(*simulate_paper_pair(grey_image, asymmetric_psf, 0.05, 0), linear=True, method=method).psfs

    assert psfs.shape[:2] == (1, 1)
    assert psfs.sum() == pytest.approx(1, abs=1e-4)
    assert (
        cv2.matchTemplate(np.pad(psfs[0, 0], 8), asymmetric_psf, cv2.TM_CCORR_NORMED).max() > min_correlation
    )


def test_deblur_with_roll_lights_and_moving_object_outperforms_denoising(burst, default_result):
    assert compute_psnr_db(default_result.image, burst.reference_image) > measure_denoised_psnr_db(burst) + 1
    assert default_result.gains == pytest.approx([burst.gain] * 3, rel=0.03)
    assert not default_result.notices


def test_deblur_output_is_independent_of_thread_count_and_input_order(burst, default_result):
    result = deblur(burst.long_image, burst.short_image, threads=3)

    assert np.array_equal(result.image, default_result.image)
    assert result.swapped
    assert get_diagnostic_codes(result) == ["deblur.inputs_swapped"]


def test_deblur_with_rgb_order_matches_bgr_order(burst, default_result):
    rgb_image = deblur(burst.short_image[..., ::-1], burst.long_image[..., ::-1]).image

    assert compute_psnr_db(rgb_image[..., ::-1], default_result.image) > 45


def test_deblur_with_valid_gyro_uses_it_without_psnr_loss(burst, default_result):
    result = deblur(burst.short_image, burst.long_image, shake=burst.to_shake())

    assert result.used_gyro
    image_only_psnr_db = compute_psnr_db(default_result.image, burst.reference_image)
    assert compute_psnr_db(result.image, burst.reference_image) > image_only_psnr_db - 0.05


def test_deblur_with_swapped_gyro_axes_rejects_gyro(burst, default_result):
    gyro = dataclasses.replace(burst.gyro, rate_rad_s=burst.gyro.rate_rad_s[:, [1, 0, 2]])

    result = deblur(
        burst.short_image, burst.long_image, shake=dataclasses.replace(burst, gyro=gyro).to_shake()
    )

    assert not result.used_gyro
    assert get_diagnostic_codes(result) == ["deblur.gyro_rejected"]
    assert np.array_equal(result.image, default_result.image)


def test_deblur_registers_large_translation_and_roll(asymmetric_psf):
    scene = render_dead_leaves(2)[..., 1] / 255
    transform = cv2.getRotationMatrix2D((192, 144), 3, 1) + np.array([[0, 0, 31], [0, 0, -22]])
    transformed_scene = cv2.warpAffine(scene, transform, (384, 288), flags=cv2.INTER_CUBIC)
    crop = np.s_[44:-44, 52:-52]
    short_image = simulate_paper_pair(scene, asymmetric_psf, 0.1, 0)[0][crop]
    long_image = simulate_paper_pair(transformed_scene, asymmetric_psf, 0.1, 1)[1][crop]

    best_psnr_db, denoised_psnr_db = (
        compute_psnr_db(deblur(short_image, long_image, linear=True, method=method).image, scene[crop])
        for method in ("best", "short")
    )

    assert best_psnr_db > denoised_psnr_db + 1


@pytest.mark.parametrize("quality", [90, 70])
def test_deblur_with_jpeg_inputs_outperforms_denoising(burst, quality):
    short_image, long_image = (
        cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)
        for image in (burst.short_image, burst.long_image)
    )
    jpeg_burst = dataclasses.replace(burst, short_image=short_image, long_image=long_image)

    psnr_db = compute_psnr_db(deblur(short_image, long_image).image, burst.reference_image)

    assert psnr_db > measure_denoised_psnr_db(jpeg_burst)


def test_deblur_corrects_colour_cast_and_tone_curve(asymmetric_psf):
    reference_image = render_dead_leaves(3, (256, 192))
    intensity = linear_from_srgb(reference_image / 255)
    short_intensity = (intensity * [0.1, 0.06, 0.13]) ** 1.2 + 0.004
    noise = np.random.default_rng(0).normal(size=short_intensity.shape) * np.sqrt(4e-4 * short_intensity)

    result = deblur(
        encode_srgb8(short_intensity + noise), encode_srgb8(cv2.filter2D(intensity, -1, asymmetric_psf))
    )

    assert result.image.mean((0, 1)) == pytest.approx(reference_image.mean((0, 1)), abs=1)
    assert compute_psnr_db(result.image, reference_image) > 33


@pytest.mark.parametrize(
    "config",
    [
        BurstConfig(size=(224, 160), blur_px=0.2, object_motion_px=0),
        BurstConfig(size=(224, 160), blur_px=70, object_motion_px=0),
        BurstConfig(size=(224, 160), blur_px=10, light_count=25, object_motion_px=60),
        BurstConfig(size=(224, 160), blur_px=15, exposure_ratio=6, short_gain=2),
    ],
    ids=["stationary camera", "excessive blur", "lights and fast object", "low noise"],
)
def test_deblur_in_edge_cases_is_no_worse_than_either_exposure(config):
    burst = simulate_burst(render_dead_leaves(4), 1, config)

    result = deblur(burst.short_image, burst.long_image, same_scene=True)

    baseline_psnr_db = max(
        measure_denoised_psnr_db(burst), compute_psnr_db(burst.long_image, burst.reference_image)
    )
    assert compute_psnr_db(result.image, burst.reference_image) > baseline_psnr_db - 0.2


def test_deblur_with_sharp_long_exposure_preserves_its_psnr(grey_image):
    short_image, long_image = simulate_paper_pair(grey_image, IDENTITY_PSF, 0.15, 0)

    result = deblur(short_image, long_image, linear=True)

    assert compute_psnr_db(result.image, grey_image) > compute_psnr_db(long_image, grey_image) - 0.2


def test_deblur_with_half_pixel_shift_fits_negative_lobes(grey_image):
    sharpened_image = np.clip(grey_image + 3 * (grey_image - cv2.GaussianBlur(grey_image, (0, 0), 1)), 0, 1)
    shifted_image = ndimage.shift(sharpened_image, (0.5, 1.5), order=5, mode="reflect")
    short_image = simulate_paper_pair(sharpened_image, IDENTITY_PSF, 0.05, 0)[0]
    long_image = simulate_paper_pair(shifted_image, IDENTITY_PSF, 0.05, 1)[1]

    result = deblur(short_image, long_image, linear=True)

    assert result.psfs.min() < -0.02
    assert compute_psnr_db(result.image, sharpened_image) > 36
    assert result.psf_picture().max() == 255


def test_deblur_with_identical_inputs_emits_and_returns_diagnostic(burst):
    with collect_diagnostics() as collector:
        result = deblur(burst.long_image, burst.long_image, method="short")

    assert collector.codes == ["deblur.identical_inputs"]
    assert (result.diagnostics, result.notices) == (collector.diagnostics, collector.notices)


@pytest.mark.parametrize("method", ["best", "paper", "short"])
@pytest.mark.parametrize(("long_value", "is_reversed"), [(255, False), (254, True), (0, False)])
def test_deblur_with_blank_long_exposure_returns_denoised_short_exposure(
    grey_image, method, long_value, is_reversed
):
    reference_image = np.uint8(40 + 120 * grey_image)
    short_image = np.uint8(reference_image + np.random.default_rng(0).normal(0, 8, grey_image.shape) + 0.5)
    long_image = np.full_like(short_image, long_value)

    result = deblur(*[short_image, long_image][:: -1 if is_reversed else 1], method=method)

    assert compute_psnr_db(result.image, reference_image) > compute_psnr_db(short_image, reference_image) + 3
    assert result.diagnostics[-1].code == "deblur.long_exposure_unusable"
    assert result.diagnostics[-1].values == {"fused_fraction": 0} and result.fused_share == 0


def test_deblur_converts_short_exposure_alpha_to_output_dtype(burst):
    alpha = np.random.default_rng(0).integers(0, 256, burst.short_image.shape[:2], np.uint8)

    result = deblur(np.dstack([burst.short_image, alpha]), burst.long_image * np.uint16(257), method="short")

    np.testing.assert_array_equal(result.image[..., 3], alpha * np.uint16(257))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_deblur_output_has_input_dtype(grey_image, asymmetric_psf, dtype):
    white_level = np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1
    pair = [
        (image * white_level + (white_level > 1) / 2).astype(dtype)
        for image in simulate_paper_pair(grey_image, asymmetric_psf, 0.1, 0)
    ]

    output_image = deblur(*pair, linear=True).image

    assert (output_image.dtype, output_image.shape) == (dtype, grey_image.shape)
    assert compute_psnr_db(output_image / white_level, grey_image) > 31


def test_deblur_with_video_frames_returns_bgr(burst):
    image = deblur(Frame.from_bgr(burst.short_image, 0), Frame.from_bgr(burst.long_image, 1)).image

    assert compute_psnr_db(image, burst.reference_image) > 27


@pytest.mark.parametrize("method", ["best", "paper"])
@pytest.mark.parametrize(
    ("short_value", "long_value", "noise_sigma"),
    [(0, 0, 0), (255, 255, 0), (30, 120, 0), (30, 120, 5)],
)
@pytest.mark.parametrize("shape", [(32, 32), (100, 131, 3)])
@pytest.mark.filterwarnings("error")
def test_deblur_with_uniform_scene_returns_uniform_image(method, short_value, long_value, noise_sigma, shape):
    noise = np.random.default_rng(0).normal(0, noise_sigma, shape)

    image = deblur(
        np.uint8(short_value + noise + 0.5), np.full(shape, long_value, np.uint8), method=method
    ).image

    assert np.abs(image.astype(int) - long_value).mean() < 2


@pytest.mark.parametrize("seed", range(4))
def test_deblur_rejects_different_scenes(burst, seed):
    other_image = cv2.GaussianBlur(render_dead_leaves(10 + seed, (320, 240)), (0, 0), 1 + seed)

    with expect_error(InputError, "deblur.scene_mismatch"):
        deblur(burst.short_image, other_image)


@pytest.mark.parametrize(
    ("short_image", "expected_code", "expected_values"),
    [
        (np.zeros((64, 48), np.uint8), "deblur.size_mismatch", ["48 × 64", "64 × 64"]),
        (np.zeros((64, 64, 3), np.uint8), "deblur.channel_mismatch", []),
        (np.zeros((8, 8), np.uint8), "image.too_small", ["8 × 8", 32]),
        (np.zeros((3, 64, 64), np.uint8), "image.invalid_shape", [(3, 64, 64)]),
        (np.zeros((64, 64), np.int32), "image.unsupported_dtype", ["int32"]),
        (np.full((64, 64), np.nan), "image.non_finite_values", []),
        (np.full((64, 64), 128.0), "image.not_normalized", [128]),
    ],
)
def test_deblur_rejects_invalid_array(short_image, expected_code, expected_values):
    with expect_error(InputError, expected_code, *expected_values):
        deblur(short_image, np.zeros((64, 64), np.uint8))


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [({"method": "fastest"}, "deblur.unknown_method"), ({"threads": 0}, "deblur.invalid_thread_count")],
)
def test_deblur_rejects_invalid_option(grey_image, options, expected_code):
    with expect_error(ConfigError, expected_code, *options.values()):
        deblur(grey_image, grey_image, **options)


@pytest.mark.slow
def test_deblur_on_real_pair_is_sharp_and_denoised_with_long_exposure_colour(shared_data):
    short_image, long_image = (
        cv2.imread(str(shared_data / f"stills/real_pair/wolf_{name}.png")) for name in ("short", "long")
    )

    output_image = deblur(short_image, long_image).image

    flat_region, textured_region = np.s_[200:600, 30:110], np.s_[250:560, 280:620]
    assert output_image[flat_region].mean((0, 1)) == pytest.approx(
        long_image[flat_region].mean((0, 1)), abs=2
    )
    assert output_image[flat_region].std((0, 1)).max() < 4
    assert np.quantile(cv2.absdiff(output_image, cv2.blur(output_image, (9, 9)))[flat_region], 0.999) <= 5
    output_gradients, long_gradients = (
        np.abs(cv2.Sobel(cv2.blur(image[textured_region], (3, 3)), cv2.CV_32F, 1, 0))
        for image in (output_image, long_image)
    )
    assert np.quantile(output_gradients, 0.99) > 2 * np.quantile(long_gradients, 0.99)
