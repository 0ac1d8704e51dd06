"""Compares a stabilized video with its input, by the scores of "Deep Online Fused Video Stabilization"."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from steadyedge_bridge.records import Float64Array, Frame, Plane
from steadyedge_host.metrics.feature_matching import (
    ANALYSIS_WIDTH_PX,
    AnalysisFrame,
    estimate_homography,
    fit_homography,
    linearize_at_centre,
    warp_to_target,
)

_TILES_PER_SIDE, _TILE_MARGIN = 6, 0.1
_LOW_FREQUENCY_BIN_COUNT = 5
_MIN_TILE_STD = 1.0
"""Tiles with a lower standard deviation, in 8-bit levels, are excluded from the correlation."""
_MIN_PATH_STD_PX = 0.02
"""A path with a lower standard deviation is tracker noise, and scores a stability of 1."""


@dataclass(frozen=True)
class StabilizationScores:
    """The best value of each score is 1. A score is NaN if no frame could be measured."""

    stability: float
    """Fraction of the output path's energy in its five lowest non-zero frequency bins.

    The score depends on the clip length.
    """
    distortion: float
    """Minimum over frames of the eigenvalue ratio of the warp's affine part."""
    fov_ratio: float
    """Minimum over frames of the fraction of the input width or height that is visible in the output."""
    correlation: float
    """Correlation of the aligned input with the output, averaged over 6×6 tiles and over frames."""
    fov: float
    """Median field-of-view ratio over frames. The paper does not define this score."""
    match: float
    """Median correlation of the band-pass filtered images, which frame blending lowers.

    The paper does not define this score.
    """
    frame_count: int
    unaligned_frame_count: int
    """Number of output frames that are excluded because they could not be aligned with their input."""


class ScoreMeter:
    """Scores a stream of (input, output) frames. It stores one image, and a few floats per frame."""

    def __init__(self, every: int = 1) -> None:
        """`every` is the interval between aligned frame pairs. The stability score always uses all frames."""
        self._alignment_interval = every
        self._previous_output: AnalysisFrame | None = None
        self._displacements_px, self._pair_scores = array("d"), array("d")
        self._frame_count = self._unaligned_frame_count = 0

    def push(self, original: Frame | AnalysisFrame, stabilized: Frame | AnalysisFrame) -> None:
        output_frame = AnalysisFrame.from_frame(stabilized)
        self._displacements_px.extend(_measure_displacement_px(self._previous_output, output_frame))
        self._previous_output = output_frame
        if self._frame_count % self._alignment_interval == 0:
            pair_scores = _score_pair(AnalysisFrame.from_frame(original).luma, output_frame.luma)
            self._pair_scores.extend(pair_scores)
            self._unaligned_frame_count += not pair_scores
        self._frame_count += 1

    def result(self) -> StabilizationScores:
        distortion, fov_ratio, fov, correlation, match = np.reshape(self._pair_scores, (-1, 5)).T
        has_scores = len(fov) > 0
        return StabilizationScores(
            stability=_compute_stability(np.reshape(self._displacements_px, (-1, 3))),
            distortion=float(distortion.min()) if has_scores else math.nan,
            fov_ratio=float(fov_ratio.min()) if has_scores else math.nan,
            correlation=float(correlation.mean()) if has_scores else math.nan,
            fov=float(np.median(fov)) if has_scores else math.nan,
            match=float(np.median(match)) if has_scores else math.nan,
            frame_count=self._frame_count,
            unaligned_frame_count=self._unaligned_frame_count,
        )


def measure_scores(
    originals: Iterable[Frame], stabilized: Iterable[Frame], every: int = 1
) -> StabilizationScores:
    """Score the `stabilized` frames against `originals`, up to the end of the shorter iterable."""
    meter = ScoreMeter(every)
    for pair in zip(originals, stabilized, strict=False):
        meter.push(*pair)
    return meter.result()


def _measure_displacement_px(
    previous_frame: AnalysisFrame | None, frame: AnalysisFrame
) -> tuple[float, float, float]:
    """Return the x and y shift from `previous_frame` to `frame`, and the rotation, all in pixels.

    The rotation is expressed as a displacement at the image edge. All values are NaN if tracking fails.
    """
    if previous_frame is not None:
        homography = fit_homography(previous_frame.corners, previous_frame.track_corners_to(frame))
        if homography is not None:
            (x_px, y_px), ((a, b), (c, d)) = linearize_at_centre(homography, frame.luma)
            return x_px, y_px, math.atan2(c - b, a + d) * ANALYSIS_WIDTH_PX / 2
    return math.nan, math.nan, math.nan


def _compute_stability(displacements_px: Float64Array) -> float:
    if np.isnan(displacements_px).all():
        return math.nan
    # Sum the displacements, because chained homographies diverge under sustained forward motion.
    x_px, y_px, rotation_px = np.nancumsum(displacements_px, axis=0).T
    return (
        _compute_low_frequency_fraction(np.hypot(x_px, y_px)) + _compute_low_frequency_fraction(rotation_px)
    ) / 2


def _compute_low_frequency_fraction(profile_px: Float64Array) -> float:
    if profile_px.std() < _MIN_PATH_STD_PX:
        return 1.0
    energy = np.abs(np.fft.rfft(profile_px)[1:]) ** 2
    return float(energy[:_LOW_FREQUENCY_BIN_COUNT].sum() / energy.sum())


def _score_pair(input_luma: Plane, output_luma: Plane) -> tuple[float, ...]:
    """Return (distortion, minimum scale, mean scale, correlation, match), or () if alignment fails."""
    output_from_input = estimate_homography(input_luma, output_luma)
    if output_from_input is None:
        return ()
    _, affine = linearize_at_centre(np.linalg.inv(output_from_input).astype(np.float64), output_luma)
    min_eigenvalue, max_eigenvalue = np.sort(np.abs(np.linalg.eigvals(affine)))
    visible_fractions = np.hypot(*affine) * [1, len(output_luma) / len(input_luma)]
    aligned_input = warp_to_target(input_luma, output_from_input, output_luma)
    tile_pairs = zip(_split_into_tiles(aligned_input), _split_into_tiles(output_luma), strict=True)
    tile_correlations = [
        _compute_correlation(*pair)
        for pair in tile_pairs
        if min(pair[0].std(), pair[1].std()) > _MIN_TILE_STD
    ]
    if not tile_correlations:
        return ()
    match = _compute_correlation(_apply_band_pass(aligned_input), _apply_band_pass(output_luma))
    return (
        min_eigenvalue / max_eigenvalue,
        visible_fractions.min(),
        math.sqrt(min_eigenvalue * max_eigenvalue),
        sum(tile_correlations) / len(tile_correlations),
        match,
    )


def _crop_margin(luma: Plane, margin_fraction: float) -> Plane:
    top, left = (int(margin_fraction * side_px) for side_px in luma.shape)
    return luma[top:-top, left:-left]


def _split_into_tiles(luma: Plane) -> list[Plane]:
    strips = np.array_split(_crop_margin(luma, _TILE_MARGIN), _TILES_PER_SIDE)
    return [tile for strip in strips for tile in np.array_split(strip, _TILES_PER_SIDE, axis=1)]


def _apply_band_pass(luma: Plane) -> Plane:
    narrow_blur, wide_blur = (
        cv2.GaussianBlur(luma.astype(np.float32), (0, 0), sigma_px) for sigma_px in (1.5, 6)
    )
    return _crop_margin(narrow_blur - wide_blur, 0.2)


def _compute_correlation(first_image: Plane, second_image: Plane) -> float:
    return float(np.corrcoef(first_image.ravel(), second_image.ravel())[0, 1])
