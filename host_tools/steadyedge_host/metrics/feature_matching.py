"""Feature tracking and homography estimation, independent of the `steadyedge.tracking` code under test."""

from functools import cached_property
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from steadyedge_bridge.records import Float64Array, Frame, Plane

ANALYSIS_WIDTH_PX = 640
"""Every frame is resized to this width before it is measured."""
MIN_POINT_COUNT = 12
_MAX_ROUND_TRIP_ERROR_PX = 0.7

PointArray = NDArray[np.float32]


class AnalysisFrame:
    """A frame's resized luma, with cached corners and tracks that several meters can share."""

    def __init__(self, frame: Frame) -> None:
        self.luma = extract_analysis_luma(frame)
        self._tracked_corners: WeakKeyDictionary[AnalysisFrame, PointArray] = WeakKeyDictionary()

    @classmethod
    def from_frame(cls, frame: "Frame | AnalysisFrame") -> "AnalysisFrame":
        return frame if isinstance(frame, AnalysisFrame) else cls(frame)

    @cached_property
    def corners(self) -> PointArray:
        return detect_corners(self.luma)

    def track_corners_to(self, target: "AnalysisFrame") -> PointArray:
        if target not in self._tracked_corners:
            self._tracked_corners[target] = track_points(self.luma, target.luma, self.corners)
        return self._tracked_corners[target]


def extract_analysis_luma(frame: Frame) -> Plane:
    """Return the luma of `frame` as full-range 8-bit values, resized to `ANALYSIS_WIDTH_PX`."""
    luma = frame.y if frame.y.dtype == np.uint8 else cv2.convertScaleAbs(frame.y, alpha=0.25)
    if not frame.colour.full_range:
        luma = cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219)
    width, height = frame.size
    size = ANALYSIS_WIDTH_PX, max(round(height * ANALYSIS_WIDTH_PX / width), 1)
    return cv2.resize(luma, size, interpolation=cv2.INTER_AREA)


def detect_corners(luma: Plane, max_count: int = 120, min_distance_px: int = 24) -> PointArray:
    """Return Shi-Tomasi corners at least `min_distance_px` apart, shape (corner_count, 2)."""
    corners: Plane | None = cv2.goodFeaturesToTrack(luma, max_count, 0.01, min_distance_px)
    return np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)


def track_points(source: Plane, target: Plane, points: PointArray) -> PointArray:
    """Return the positions of `points` in `target`, or NaN where the forward-backward check fails."""
    if not len(points):
        return points
    tracked_points, forward_status, _ = cv2.calcOpticalFlowPyrLK(
        source, target, points, points.copy(), maxLevel=4
    )
    round_trip_points, backward_status, _ = cv2.calcOpticalFlowPyrLK(
        target, source, tracked_points, points.copy(), maxLevel=4
    )
    is_consistent = np.logical_and(forward_status, backward_status).ravel() & (
        np.hypot(*(round_trip_points - points).T) < _MAX_ROUND_TRIP_ERROR_PX
    )
    return np.where(is_consistent[:, None], tracked_points, np.nan).astype(np.float32)


def fit_homography(source: PointArray, target: PointArray, tolerance_px: float = 3.0) -> Float64Array | None:
    """Return `target_from_source`, or None if it has fewer than `MIN_POINT_COUNT` inliers."""
    is_tracked = np.isfinite(target[:, 0])
    if is_tracked.sum() < MIN_POINT_COUNT:
        return None
    matrix, inlier_mask = cv2.findHomography(source[is_tracked], target[is_tracked], cv2.RANSAC, tolerance_px)
    return (
        np.asarray(matrix, np.float64)
        if inlier_mask is not None and inlier_mask.sum() >= MIN_POINT_COUNT
        else None
    )


def estimate_homography(source: Plane, target: Plane) -> Float64Array | None:
    """Return the homography `target_from_source` with sub-pixel accuracy at any scale, or None on failure."""
    if min(len(source), len(target)) < 64:  # The images are too small for ORB's patches.
        return None
    orb = cv2.ORB.create(700, fastThreshold=10)
    (source_keypoints, source_descriptors), (target_keypoints, target_descriptors) = (
        orb.detectAndCompute(luma, None) for luma in (source, target)
    )
    if min(len(source_keypoints), len(target_keypoints)) < MIN_POINT_COUNT:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(source_descriptors, target_descriptors)
    coarse_homography = fit_homography(
        np.array([source_keypoints[match.queryIdx].pt for match in matches], np.float32),
        np.array([target_keypoints[match.trainIdx].pt for match in matches], np.float32),
    )
    if coarse_homography is None:
        return None
    # ORB keypoints are clustered and quantized to pixels, so refine with corners tracked across the image.
    points = detect_corners(target, 200, 16)
    residual_homography = fit_homography(
        points, track_points(target, warp_to_target(source, coarse_homography, target), points)
    )
    return (
        None
        if residual_homography is None
        else np.asarray(np.linalg.solve(residual_homography, coarse_homography), np.float64)
    )


def warp_to_target(source: Plane, target_from_source: Float64Array, target: Plane) -> Plane:
    return cv2.warpPerspective(source, target_from_source, target.shape[::-1])


def linearize_at_centre(homography: Float64Array, luma: Plane) -> tuple[Float64Array, Float64Array]:
    """Return the displacement and the 2×2 Jacobian of `homography` at the centre of `luma`."""
    centre = (np.array(luma.shape[::-1]) - 1) / 2
    homogeneous_centre = homography @ [*centre, 1]
    mapped_centre = homogeneous_centre[:2] / homogeneous_centre[2]
    return mapped_centre - centre, (
        homography[:2, :2] - np.outer(mapped_centre, homography[2, :2])
    ) / homogeneous_centre[2]
