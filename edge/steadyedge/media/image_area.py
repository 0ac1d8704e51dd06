"""Detects letterbox and pillarbox bars in a recording, from frames sampled across its duration."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import av
import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.geometry.limits import MIN_IMAGE_SIDE_PX
from steadyedge.media.av_frames import frame_from_av
from steadyedge.media.image_sequence import ImageSequence
from steadyedge.media.recording import Footage, Recording
from steadyedge.media.video_reader import VideoFile, open_container, read_image
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Frame, Plane

_SAMPLE_COUNT = 16
_MIN_SEEK_FRAME_COUNT = 300
"""A shorter video may have only one keyframe, so it is decoded sequentially."""
_PROFILE_COLUMN_COUNT = 256
# Levels and deviations are 8-bit luma code values.
_MAX_BAR_DEVIATION, _MIN_UNIFORM_FRACTION = 3, 0.75
_DEVIATION_LIMIT = 24
"""Deviations from a bar's level are clipped to this, so that subtitles in the bar have little weight."""
_MIN_IMAGE_DEVIATION = 1.5
_MAX_BLACK_LEVEL = 24
_MIN_BAR_PX = 2
_MAX_UNPAIRED_BAR_FRACTION = 0.125
_MAX_ASYMMETRY_PX = 4


class ImageArea(NamedTuple):
    """The rectangle inside the bars, in luma pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top


_areas_by_recording: WeakKeyDictionary[Recording, ImageArea | None] = WeakKeyDictionary()


def find_image_area(recording: Recording) -> ImageArea | None:
    """Return the area inside the bars of a video or an image sequence, or None if it has no bars."""
    if recording not in _areas_by_recording:
        _areas_by_recording[recording] = detect_image_area(_iter_sample_planes(recording.footage))
    return _areas_by_recording[recording]


def get_lens_size(recording: Recording, lens: Lens | None) -> tuple[int, int]:
    """Return the size of the image that `lens` describes: the frame, or else the area inside its bars."""
    if lens is None or lens.has_aspect_ratio(recording.size):
        return recording.size
    area = find_image_area(recording)
    return area.size if area and lens.has_aspect_ratio(area.size) else recording.size


def detect_image_area(luma_planes: Iterable[Plane]) -> ImageArea | None:
    """Return the area inside the bars that all the 8-bit `luma_planes` have, or None.

    A bar is uniform, and ends at a step that is on the same row in every frame, unlike a dark scene.
    """
    # The samples of each side, in the order of `ImageArea`'s fields. None marks a side that has no bar.
    side_samples: list[list[Plane] | None] = [[], [], [], []]
    for plane in luma_planes:
        height, width = plane.shape
        for index, luma in enumerate((plane.T, plane, plane.T[::-1], plane[::-1])):
            if (samples := side_samples[index]) is not None:
                samples.append(_subsample_columns(luma))
                if np.mean(_compute_deviation(samples[-1][:1]) <= _MAX_BAR_DEVIATION) < _MIN_UNIFORM_FRACTION:
                    side_samples[index] = None
        if not any(side_samples):
            break  # For a video without bars, the search usually ends at the first frame.
    if not any(side_samples):
        return None
    left, right = _measure_opposite_bars(side_samples[0], side_samples[2])
    top, bottom = _measure_opposite_bars(side_samples[1], side_samples[3])
    area = ImageArea(left, top, width - right, height - bottom)
    return area if area.size != (width, height) and min(area.size) >= MIN_IMAGE_SIDE_PX + 2 else None


def _subsample_columns(luma: Plane) -> Plane:
    return luma[:, :: max(luma.shape[1] // _PROFILE_COLUMN_COUNT, 1)].astype(np.int16)


def _compute_deviation(luma: Plane) -> Plane:
    """Return each pixel's clipped difference from the median of the first row."""
    deviation: Plane = np.minimum(np.abs(luma - int(np.median(luma[0]))), _DEVIATION_LIMIT)
    return deviation


def _measure_opposite_bars(first_side: list[Plane] | None, second_side: list[Plane] | None) -> list[int]:
    """Return the thickness of the bars on two opposite sides, which is 0 for a side without one."""
    sides = first_side, second_side
    bars_px = [_measure_bar(samples) if samples else 0 for samples in sides]
    if all(bars_px) and abs(bars_px[0] - bars_px[1]) <= _MAX_ASYMMETRY_PX:
        return bars_px
    # Black image content, such as sky, hides a bar's edge. Use the opposite bar's thickness in that case.
    for bar_px in sorted(filter(None, bars_px)):
        if all(samples and _is_black_bar(samples, bar_px) for samples in sides) and not all(bars_px):
            return [bar_px, bar_px]
    for index, samples in enumerate(sides):
        if samples and bars_px[index]:
            is_thin = bars_px[index] <= _MAX_UNPAIRED_BAR_FRACTION * len(samples[0])
            if not (_is_black_bar(samples, bars_px[index]) and (is_thin or all(bars_px))):
                bars_px[index] = 0
    return bars_px


def _is_black_bar(samples: list[Plane], thickness_px: int) -> bool:
    return _is_uniform_bar(samples, thickness_px) and all(
        np.median(luma[0]) <= _MAX_BLACK_LEVEL for luma in samples
    )


def _is_uniform_bar(samples: list[Plane], thickness_px: int) -> bool:
    return all(
        np.mean(_compute_deviation(luma[:thickness_px]) <= _MAX_BAR_DEVIATION) >= _MIN_UNIFORM_FRACTION
        for luma in samples
    )


def _measure_bar(samples: list[Plane]) -> int:
    """Return the row index of a sustained step in the mean deviation from the first row, or 0."""
    profile = np.mean([_compute_deviation(luma).mean(axis=1) for luma in samples], axis=0)
    sustained_row_count = max(len(profile) // 8, 8)  # More than the height of a line of subtitles.
    for row in range(_MIN_BAR_PX, len(profile) // 2 - 4):
        image_deviation = profile[row + 2 : row + 8].mean()
        if (
            image_deviation >= _MIN_IMAGE_DEVIATION
            and profile[row] >= 0.75 * image_deviation
            and profile[max(row - 3, 0)] <= 0.3 * image_deviation
            and profile[row : row + sustained_row_count].min() >= 0.35 * image_deviation
        ):
            return row if _is_uniform_bar(samples, row) else 0
    return 0


def _iter_sample_planes(footage: Footage) -> Iterator[Plane]:
    """Yield the 8-bit luma of the first frame, then of frames spread over the footage. A field log has none.

    Decoding errors are skipped, because the stabilization pass reports them.
    """
    frame_step = max(footage.frame_count // _SAMPLE_COUNT, 1) if footage.frame_count else _SAMPLE_COUNT
    plane = np.empty(footage.size[::-1], np.uint8)
    template = Frame(plane, plane, plane, 0)
    if isinstance(footage, ImageSequence):
        for path in footage.image_paths[::frame_step]:
            with suppress(InputError, av.FFmpegError):
                yield frame_from_av(read_image(path), 0, template).y
    elif isinstance(footage, VideoFile):
        with open_container(footage.path) as container:
            can_seek = footage.has_timestamps and footage.frame_count >= _MIN_SEEK_FRAME_COUNT
            stream = container.streams.best("video")
            assert isinstance(stream, av.VideoStream)
            for index in range(_SAMPLE_COUNT + 1):
                with suppress(av.FFmpegError, IndexError):
                    if can_seek and index:
                        offset_us = footage.duration_ns * index // _SAMPLE_COUNT // 1000
                        container.seek((container.start_time or 0) + offset_us)
                    skipped_count = frame_step - 1 if index and not can_seek else 0
                    for av_frame in islice(container.decode(stream), skipped_count, skipped_count + 1):
                        yield frame_from_av(av_frame, 0, template).y
