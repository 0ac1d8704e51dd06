"""Computes the sparse optical flow between consecutive frames."""

from collections.abc import Callable

import numpy as np

from steadyedge.motion.records import NO_FLOW, Flow
from steadyedge.tracking.lucas_kanade import Int64Array, redistribute_points, track_points
from steadyedge.tracking.overlay import find_overlay_points
from steadyedge.tracking.pyramid import ImagePyramid, Uint8Array
from steadyedge_bridge.records import Float64Array, Plane

PositionPredictor = Callable[[Float64Array], Float64Array]

_TARGET_CELL_COUNT = 220
_MIN_CELL_SIZE_PX = 10
_RETRY_TRACKED_FRACTION = 0.5
"""If a smaller fraction of the points is tracked, tracking is retried from a phase-correlation estimate."""
_MIN_TRACKED_FRACTION = 0.12
"""Below this tracked fraction, all points are discarded as false matches at a scene cut."""


class FeatureTracker:
    """Tracks about one corner per grid cell from each frame to the next, on a downsampled luma plane."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._previous_pyramid, self._current_pyramid = ImagePyramid(size), ImagePyramid(size)
        self._cell_px = max(
            round((self._previous_pyramid.level_sizes[0].prod() / _TARGET_CELL_COUNT) ** 0.5),
            _MIN_CELL_SIZE_PX,
        )
        self._overlay_scores = np.zeros(
            self._previous_pyramid.level_sizes[0, ::-1] // self._cell_px + 1, np.int64
        )
        self._frame_count = 0
        self.reset()

    def reset(self) -> None:
        """Discard all tracks. Call it when a frame is skipped."""
        self._points = np.empty((0, 2))
        self._parent_indices = np.empty(0, np.int64)
        # `_displacements` and `_flow_indices` have one row per continued track, indexed by `_parent_indices`.
        self._displacements = np.empty((0, 2))
        self._flow_indices: Int64Array | None = None
        """Each track's index in the last flow, or -1 on an overlay. None if the flow had every track."""

    def track_frame(
        self,
        luma: Plane,
        predict_positions: PositionPredictor | None = None,
        *,
        is_gyro_prediction: bool = False,
    ) -> Flow:
        """Return the flow from the previous frame to `luma`, without the points on burnt-in overlays.

        `predict_positions` maps pixel positions in the previous frame to initial estimates in this one.
        `is_gyro_prediction` is True if the prediction is measured, not extrapolated from earlier flow.
        """
        self._previous_pyramid, self._current_pyramid = self._current_pyramid, self._previous_pyramid
        self._current_pyramid.build_levels(luma)
        flow, tracked_points = (
            self._compute_flow(predict_positions, is_gyro_prediction)
            if len(self._points)
            else (NO_FLOW, self._points)
        )
        self._frame_count += 1
        level, size = self._current_pyramid.levels[0], self._current_pyramid.level_sizes[0]
        self._points, self._parent_indices = redistribute_points(
            level, size, tracked_points, self._cell_px, self._frame_count
        )
        return flow

    def _compute_flow(
        self, predict_positions: PositionPredictor | None, is_gyro_prediction: bool
    ) -> tuple[Flow, Float64Array]:
        previous, current, points = self._previous_pyramid, self._current_pyramid, self._points
        scale, centre_offset_px = current.downsample_factor, (current.downsample_factor - 1) / 2
        previous_px = points * scale + centre_offset_px
        predicted_points = (
            points
            if predict_positions is None
            else (predict_positions(previous_px) - centre_offset_px) / scale
        )
        tracked_points, weights = track_points(
            previous.levels, current.levels, current.level_sizes, points, predicted_points
        )
        if np.count_nonzero(weights) < _RETRY_TRACKED_FRACTION * len(points):
            level_index = min(2, len(current.level_sizes) - 1)
            shifted_points = points + _estimate_global_shift(
                previous.get_level(level_index), current.get_level(level_index)
            ) * (1 << level_index)
            retry_points, retry_weights = track_points(
                previous.levels, current.levels, current.level_sizes, points, shifted_points
            )
            if retry_weights.sum() > weights.sum():
                tracked_points, weights = retry_points, retry_weights
        displacements = tracked_points - points
        is_overlay = find_overlay_points(
            previous.levels[0], current.level_sizes[0], self._cell_px, self._overlay_scores, points,
            displacements, weights, self._displacements, self._parent_indices, predicted_points,
            is_gyro_prediction,
        )  # fmt: skip
        overlay_count = np.count_nonzero(is_overlay)
        # Overlay points remain tracks, so that their cells are not searched for corners again.
        track_indices = valid_indices = weights.nonzero()[0]
        if overlay_count:
            valid_indices = track_indices[~is_overlay[track_indices]]
        if len(valid_indices) < _MIN_TRACKED_FRACTION * (len(points) - overlay_count):
            valid_indices, track_indices = valid_indices[:0], track_indices[is_overlay[track_indices]]
        parent_indices = self._parent_indices[valid_indices]
        if self._flow_indices is not None:
            parent_indices = self._flow_indices[parent_indices]
        self._displacements, self._flow_indices = displacements.take(track_indices, 0), None
        if overlay_count:
            # The last element maps the parent index of a new track, -1, to itself.
            self._flow_indices = np.full(len(track_indices) + 1, -1)
            self._flow_indices[:-1][~is_overlay[track_indices]] = np.arange(len(valid_indices))
        flow = Flow(
            previous_px.take(valid_indices, 0).astype(np.float32),
            (tracked_points.take(valid_indices, 0) * scale + centre_offset_px).astype(np.float32),
            weights[valid_indices].astype(np.float32),
            parent_indices.astype(np.int32),
        )
        return flow, tracked_points.take(track_indices, 0)


def _estimate_global_shift(previous_image: Uint8Array, current_image: Uint8Array) -> Float64Array:
    """Return the (x, y) translation by phase correlation. The range is half of the image size."""
    height, width = previous_image.shape
    taper = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    previous_spectrum, current_spectrum = (
        np.fft.rfft2((image - image.mean()) * taper) for image in (previous_image, current_image)
    )
    cross_power = current_spectrum * previous_spectrum.conj()
    # Whiten by the square root only, because motion blur leaves only noise at high frequencies.
    correlation = np.fft.irfft2(cross_power / np.sqrt(np.abs(cross_power) + 1e-9), previous_image.shape)
    y, x = np.unravel_index(correlation.argmax(), correlation.shape)
    return np.array([(x + width // 2) % width - width // 2, (y + height // 2) % height - height // 2], float)
