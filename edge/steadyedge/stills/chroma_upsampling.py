"""Luma-guided upsampling of 4:2:0 chroma, as stored in video frames and most JPEG files.

Decoders upsample chroma independently of luma, so colour bleeds across edges. This module recovers the
chroma samples from the decoded pixels and upsamples them again, guided by the full-resolution luma.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from steadyedge.stills.linear_light import ImageArray, compute_local_mean, smooth_plane, to_float32

_LUMA_WEIGHTS = to_float32(np.array([0.114, 0.587, 0.299]))
_LUMA_CHROMA_FROM_BGR = to_float32(np.array([_LUMA_WEIGHTS, [1, -1, 0], [0, -1, 1]]))
"""Luma, B − G and R − G. The two differences are independent of luma under every standard YUV matrix."""
_BGR_FROM_LUMA_CHROMA = np.linalg.inv(_LUMA_CHROMA_FROM_BGR)
_INVERSE_BILINEAR_FILTER = to_float32(np.sqrt(2) * (np.sqrt(8) - 3) ** np.abs(np.arange(-4, 5)))
"""The inverse of the filter (1, 6, 1) / 8, which results from bilinear upsampling and 2 × 2 averaging."""
_CHROMA_SITES_PX = ((0.5, 0.5), (0.0, 0.5), (0.0, 0.0))
"""The (x, y) position of a chroma sample in its 2 × 2 block, for JPEG, MPEG and OpenCV."""
_MAX_ROUNDING_VARIANCE = 0.6
"""The variance that a decoder's rounding can add to a channel difference, in squared 8-bit codes."""
_MIN_LUMA_VARIANCE = 40.0
"""The floor of the chroma-on-luma regression's regularization, in squared 8-bit codes."""
_NOISE_VARIANCE_FACTOR = 8.0
"""The regression's regularization, as a multiple of the noise variance."""
_BAND_HEIGHT_PX, _BAND_MARGIN_PX, _SAMPLE_BAND_COUNT = 128, 16, 3


def reconstruct_chroma(images: list[ImageArray], is_video: bool = False) -> list[ImageArray]:
    """Upsample the chroma of each BGR image that was subsampled, and return the other images unchanged.

    All `images` must come from one camera. `is_video` means that the images have no JPEG compression errors.
    """
    decoder_interpolations = [_detect_decoder_interpolation(image) for image in images]
    site_scores = np.zeros(len(_CHROMA_SITES_PX))
    for image, interpolation in zip(images, decoder_interpolations, strict=True):
        if interpolation is not None:
            for band in _iter_sample_bands(image):
                luma, chroma = _split_luma_chroma(band)
                chroma_samples = _recover_chroma_samples(chroma, interpolation)
                site_scores += [
                    _regress_chroma_on_luma(_sample_luma(luma, site_px), chroma_samples, 0)[1]
                    for site_px in _CHROMA_SITES_PX
                ]
    site_px = _CHROMA_SITES_PX[int(site_scores.argmax())]
    return [
        image if interpolation is None else _reconstruct_image(image, interpolation, site_px, is_video)
        for image, interpolation in zip(images, decoder_interpolations, strict=True)
    ]


def _iter_sample_bands(image: ImageArray) -> Iterator[ImageArray]:
    band_tops = range(0, len(image) - _BAND_MARGIN_PX, _BAND_HEIGHT_PX)
    return (
        image[top : top + _BAND_HEIGHT_PX] for top in band_tops[:: -(-len(band_tops) // _SAMPLE_BAND_COUNT)]
    )


def _split_luma_chroma(band: ImageArray) -> tuple[ImageArray, ImageArray]:
    """Return the luma and chroma of `band`, padded to an even size."""
    padded_band = cv2.copyMakeBorder(band, 0, band.shape[0] % 2, 0, band.shape[1] % 2, cv2.BORDER_REPLICATE)
    luma, *chroma = cv2.split(cv2.transform(to_float32(padded_band), _LUMA_CHROMA_FROM_BGR))
    return luma, cv2.merge(chroma)


def _recover_chroma_samples(chroma: ImageArray, decoder_interpolation: int) -> ImageArray:
    block_means = cv2.resize(chroma, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if decoder_interpolation == cv2.INTER_NEAREST:
        return block_means
    return cv2.sepFilter2D(
        block_means, -1, _INVERSE_BILINEAR_FILTER, _INVERSE_BILINEAR_FILTER, borderType=cv2.BORDER_REFLECT
    )


def _detect_decoder_interpolation(image: ImageArray) -> int | None:
    """Return the OpenCV flag for the decoder's chroma upsampling, or None if chroma has full resolution."""
    if image.dtype != np.uint8 or image.shape[2] != 3:
        return None
    squared_errors, sample_count = dict.fromkeys((cv2.INTER_NEAREST, cv2.INTER_LINEAR), 0.0), 0
    for band in _iter_sample_bands(image):
        chroma = _split_luma_chroma(band)[1]
        unclipped_mask = cv2.erode(
            cv2.inRange(band, np.full(3, 1), np.full(3, 254)), np.ones((3, 3), np.uint8)
        )
        sample_count += 2 * cv2.countNonZero(unclipped_mask)
        for interpolation in squared_errors:
            residual = chroma - cv2.resize(
                _recover_chroma_samples(chroma, interpolation), None, fx=2, fy=2, interpolation=interpolation
            )
            squared_errors[interpolation] += cv2.norm(
                residual[: band.shape[0], : band.shape[1]], cv2.NORM_L2SQR, unclipped_mask
            )
    interpolation = min(squared_errors, key=squared_errors.__getitem__)
    return interpolation if squared_errors[interpolation] < _MAX_ROUNDING_VARIANCE * sample_count else None


def _sample_luma(luma: ImageArray, site_px: tuple[float, float]) -> ImageArray:
    filter_x, filter_y = (to_float32(np.array([1 - offset, offset])) for offset in site_px)
    return np.ascontiguousarray(cv2.sepFilter2D(luma, -1, filter_x, filter_y, anchor=(0, 0))[::2, ::2])


def _regress_chroma_on_luma(
    luma: ImageArray, chroma_samples: ImageArray, noise_variance: float
) -> tuple[ImageArray, float]:
    """Return the local regression slope at each chroma sample, and the total explained variance."""
    luma = cv2.merge([luma, luma])
    luma_mean = compute_local_mean(luma, 3)
    covariance = compute_local_mean(luma * chroma_samples, 3) - luma_mean * compute_local_mean(
        chroma_samples, 3
    )
    luma_variance = (
        compute_local_mean(luma * luma, 3) - luma_mean * luma_mean + _MIN_LUMA_VARIANCE + noise_variance
    )
    slope = covariance / luma_variance
    return smooth_plane(slope, 0.6), float((slope * covariance).sum())


def _upsample_plane(samples: ImageArray, site_px: tuple[float, float], interpolation: int) -> ImageArray:
    height, width = samples.shape[:2]
    pixel_from_sample = np.array([[2, 0, site_px[0]], [0, 2, site_px[1]]])
    return cv2.warpAffine(
        samples,
        pixel_from_sample,
        (2 * width, 2 * height),
        flags=interpolation,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _reconstruct_image(
    image: ImageArray, decoder_interpolation: int, site_px: tuple[float, float], is_video: bool
) -> ImageArray:
    # Bicubic interpolation would amplify the compression errors of JPEG chroma samples.
    interpolation = (
        cv2.INTER_CUBIC if is_video or decoder_interpolation == cv2.INTER_NEAREST else cv2.INTER_LINEAR
    )
    output_image = np.empty_like(image)
    for top in range(0, len(image), _BAND_HEIGHT_PX):
        top_margin = min(top, _BAND_MARGIN_PX)
        luma, chroma = _split_luma_chroma(image[top - top_margin : top + _BAND_HEIGHT_PX + _BAND_MARGIN_PX])
        chroma_samples, luma_samples = (
            _recover_chroma_samples(chroma, decoder_interpolation),
            _sample_luma(luma, site_px),
        )
        luma_detail = luma - _upsample_plane(luma_samples, site_px, interpolation)
        noise_variance = _NOISE_VARIANCE_FACTOR * float(np.median(luma_detail[1::6, 1::6] ** 2))
        slope = _upsample_plane(
            _regress_chroma_on_luma(luma_samples, chroma_samples, noise_variance)[0],
            site_px,
            cv2.INTER_LINEAR,
        )
        chroma = _upsample_plane(chroma_samples, site_px, interpolation) + slope * cv2.merge(
            [luma_detail, luma_detail]
        )
        band = cv2.transform(np.dstack([luma, chroma]), _BGR_FROM_LUMA_CHROMA)
        output_band = output_image[top : top + _BAND_HEIGHT_PX]
        output_band[:] = np.clip(
            band[top_margin : top_margin + len(output_band), : output_band.shape[1]] + 0.5, 0, 255
        )
    return output_image
