"""The report's metrics that are measured on decoded frames."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import cv2
import numpy as np

from steadyedge.media.orientation import apply_orientation
from steadyedge.media.recording import Presentation
from steadyedge_bridge.records import Float64Array, Frame, TimestampArray
from steadyedge_host.metrics import ScoreMeter, ShakeMeter, ShakeMetrics, StabilizationScores
from steadyedge_host.metrics.feature_matching import ANALYSIS_WIDTH_PX, MIN_POINT_COUNT, AnalysisFrame

ALIGNMENT_INTERVAL = 5
"""The interval, in frames, at which the output is aligned with the input for the scores."""
_THUMBNAIL_TIME_FRACTIONS = (1 / 6, 1 / 2, 5 / 6)
_MAX_THUMBNAIL_SIDE_PX = 720
_THUMBNAIL_JPEG_QUALITY = 82


@dataclass(frozen=True)
class ThumbnailPair:
    time_ns: int
    input_jpeg: bytes
    output_jpeg: bytes


@dataclass(frozen=True, eq=False)
class VideoMetrics:
    time_ns: TimestampArray
    input_shake: ShakeMetrics
    output_shake: ShakeMetrics
    scores: StabilizationScores
    thumbnails: list[ThumbnailPair]
    translations_percent: tuple[Float64Array, Float64Array] | None
    """The cumulative image translation (x, y) of the input and of the output, in percent of the width."""


def measure_frame_pairs(
    frame_pairs: Iterable[tuple[Frame, Frame]],
    interval_ns: tuple[int, int],
    presentations: tuple[Presentation, Presentation],
    *,
    include_translation: bool,
) -> VideoMetrics | None:
    """Measure the (input, output) `frame_pairs` up to the end of `interval_ns`. Return None if empty."""
    start_ns, stop_ns = interval_ns
    shake_meters, translation_meters = (
        (ShakeMeter(), ShakeMeter()),
        (_TranslationMeter(), _TranslationMeter()),
    )
    score_meter = ScoreMeter(ALIGNMENT_INTERVAL)
    thumbnail_times_ns = [
        start_ns + round(fraction * (stop_ns - start_ns)) for fraction in _THUMBNAIL_TIME_FRACTIONS
    ]
    time_ns, thumbnails = [], []
    for frame_pair in takewhile(lambda frame_pair: frame_pair[0].time_ns <= stop_ns, frame_pairs):
        time_ns.append(frame_pair[0].time_ns)
        input_frame, output_frame = map(apply_orientation, frame_pair, presentations)
        analysis_frames = AnalysisFrame(input_frame), AnalysisFrame(output_frame)
        score_meter.push(*analysis_frames)
        for analysis_frame, shake_meter, translation_meter in zip(
            analysis_frames, shake_meters, translation_meters, strict=True
        ):
            shake_meter.push(analysis_frame)
            if include_translation:
                translation_meter.add_frame(analysis_frame)
        if thumbnail_times_ns and time_ns[-1] >= thumbnail_times_ns[0]:
            thumbnail_times_ns.pop(0)
            jpegs = _encode_thumbnail(input_frame), _encode_thumbnail(output_frame)
            thumbnails.append(ThumbnailPair(time_ns[-1], *jpegs))
    if not time_ns:
        return None
    input_shake, output_shake = (meter.result() for meter in shake_meters)
    translations_percent = None
    if include_translation:
        input_meter, output_meter = translation_meters
        translations_percent = input_meter.compute_path_percent(), output_meter.compute_path_percent()
    return VideoMetrics(
        np.array(time_ns), input_shake, output_shake, score_meter.result(), thumbnails, translations_percent
    )


class _TranslationMeter:
    """Accumulates the median optical flow between consecutive frames."""

    def __init__(self) -> None:
        self._previous_frame: AnalysisFrame | None = None
        self._displacements_px: list[Float64Array] = []

    def add_frame(self, frame: AnalysisFrame) -> None:
        displacement_px = np.zeros(2)
        if self._previous_frame is not None:
            flow_px = self._previous_frame.track_corners_to(frame) - self._previous_frame.corners
            flow_px = flow_px[np.isfinite(flow_px[:, 0])]
            if len(flow_px) >= MIN_POINT_COUNT:
                displacement_px = np.median(flow_px, axis=0)
        self._previous_frame = frame
        self._displacements_px.append(displacement_px)

    def compute_path_percent(self) -> Float64Array:
        return np.cumsum(self._displacements_px, axis=0, dtype=np.float64) * (100 / ANALYSIS_WIDTH_PX)


def _encode_thumbnail(frame: Frame) -> bytes:
    scale = min(_MAX_THUMBNAIL_SIDE_PX / max(frame.size), 1)
    image = cv2.resize(frame.to_bgr(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _THUMBNAIL_JPEG_QUALITY])[1].tobytes()
