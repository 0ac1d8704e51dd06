from functools import partial

import cv2
import numpy as np
import pytest

from steadyedge import Frame, deblur
from steadyedge.stills.chroma_upsampling import reconstruct_chroma
from steadyedge.stills.denoising.noise_estimation import NoiseEstimator
from steadyedge.stills.linear_light import EncodedImage
from steadyedge_bridge.records import Colour
from steadyedge_host.stills.benchmarks import compute_psnr_db
from steadyedge_host.stills.burst_simulation import BurstConfig, encode_srgb8, simulate_burst
from tests.support.dead_leaves import render_dead_leaves


def to_limited_range_frame(image):
    return Frame.from_bgr(image, 0)


def to_full_range_frame(image):
    y, v, u = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
    chroma_size = [(length_px + 1) // 2 for length_px in y.shape[::-1]]
    u, v = (
        cv2.resize(np.pad(plane, (0, 1), "edge"), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        for plane in (u, v)
    )
    u, v = (plane[: chroma_size[1], : chroma_size[0]].copy() for plane in (u, v))
    return Frame(y, u, v, 0, colour=Colour(full_range=True))


def apply_jpeg_compression(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


def to_bgr(source):
    return source.to_bgr() if isinstance(source, Frame) else source


def estimate_noise(source):
    return NoiseEstimator(EncodedImage(to_bgr(source), is_linear=False)).estimate_noise()


parametrize_subsampling = pytest.mark.parametrize(
    "subsample_chroma",
    [
        to_limited_range_frame,
        to_full_range_frame,
        partial(apply_jpeg_compression, quality=95),
        partial(apply_jpeg_compression, quality=90),
    ],
    ids=["limited range", "full range", "jpeg 95", "jpeg 90"],
)


@pytest.fixture(scope="module")
def high_chroma_image():
    image = render_dead_leaves(5, (256, 192)).astype(float)
    grey_image = image.mean(2, keepdims=True)
    return np.clip(grey_image + 2 * (image - grey_image), 10, 245).astype(np.uint8)


@pytest.fixture(
    scope="module", params=[(6, 1.0), (6, 3.67), (100, 3.67)], ids=["low noise", "high noise", "low light"]
)
def high_chroma_burst(request, high_chroma_image):
    exposure_ratio, noise_slope = request.param
    config = BurstConfig(
        size=(224, 160),
        blur_px=10,
        exposure_ratio=exposure_ratio,
        noise_slope=noise_slope,
        object_motion_px=0,
    )
    return simulate_burst(high_chroma_image, 2, config)


@parametrize_subsampling
def test_deblur_with_subsampled_chroma_outperforms_short_exposure(high_chroma_burst, subsample_chroma):
    burst = high_chroma_burst
    pair = subsample_chroma(burst.short_image), subsample_chroma(burst.long_image)
    short_planes = EncodedImage(to_bgr(pair[0]), is_linear=False).decode_planes()
    input_psnr_db = compute_psnr_db(
        encode_srgb8(np.moveaxis(short_planes, 0, -1) * burst.gain), burst.reference_image
    )

    denoised_psnr_db, best_psnr_db = (
        compute_psnr_db(deblur(*pair, method=method).image, burst.reference_image)
        for method in ("short", "best")
    )

    assert min(denoised_psnr_db, best_psnr_db) > input_psnr_db + (
        0.5 if isinstance(pair[0], np.ndarray) else 1.5
    )
    assert best_psnr_db > denoised_psnr_db - 0.2


@parametrize_subsampling
def test_estimate_noise_on_subsampled_white_noise_returns_white_noise(burst, subsample_chroma):
    assert estimate_noise(subsample_chroma(burst.short_image)).is_white


@parametrize_subsampling
def test_estimate_noise_on_subsampled_low_pass_noise_detects_filtering(subsample_chroma):
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 40, (200, 200, 3)), (0, 0), 0.9)

    assert not estimate_noise(subsample_chroma(np.uint8(128 + noise))).is_white


@pytest.mark.parametrize("subsample_chroma", [to_limited_range_frame, to_full_range_frame])
@pytest.mark.parametrize("size", [(256, 192), (131, 135), (33, 32)])
def test_reconstruct_chroma_on_subsampled_image_increases_psnr(high_chroma_image, subsample_chroma, size):
    reference_image = high_chroma_image[: size[1], : size[0]]
    decoded_image = to_bgr(subsample_chroma(reference_image))

    (output_image,) = reconstruct_chroma([decoded_image], is_video=True)

    assert (
        compute_psnr_db(output_image, reference_image) > compute_psnr_db(decoded_image, reference_image) + 0.5
    )


def test_reconstruct_chroma_without_subsampling_returns_input(high_chroma_image, burst):
    images = (
        high_chroma_image,
        burst.short_image,
        high_chroma_image[..., :1],
        high_chroma_image.astype(np.uint16),
    )
    for image in images:
        assert reconstruct_chroma([image])[0] is image


@pytest.mark.parametrize(
    "subsample_chroma",
    [to_full_range_frame, partial(apply_jpeg_compression, quality=75)],
    ids=["frame", "jpeg"],
)
def test_deblur_on_subsampled_real_pair_denoises_flat_region(shared_data, subsample_chroma):
    short_source, long_source = (
        subsample_chroma(
            cv2.imread(str(shared_data / f"stills/real_pair/wolf_{name}.png"))[192:576, :512].copy()
        )
        for name in ("short", "long")
    )

    image = deblur(short_source, long_source).image

    assert image[:, 30:110].std((0, 1)).max() < 5
