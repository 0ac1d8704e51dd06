"""Deinterlaces video with FFmpeg's bwdif filter, one output frame for each input frame.

Cameras flag progressive video as interlaced, and editors set the wrong field order, so a flag, or visible
combing, only starts a measurement. FFmpeg's idet filter is not used: it leaves many frames undetermined.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby, islice, pairwise
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

from steadyedge.media.av_frames import create_filter_graph, frame_from_av

Luma = NDArray[np.float32]
Parity = Literal["tff", "bff", "auto"]
"""bwdif's field order: top first, bottom first, or as flagged."""

_BATCH_FRAME_COUNT = 8
_HISTORY_WEIGHT = 0.75
"""The factor by which the accumulated combing measurements decay with each batch."""
_MEASURED_COLUMN_COUNT = 160
_MIN_MOTION_LEVELS = 10
_MIN_COMBING = 1.0
"""Combing below this, in squared luma levels, indicates a static scene and leaves the parity unchanged."""
_MIN_COMBING_RATIO = 1.5
_MIN_ORDER_RATIO = 1.15
"""Combing between frames must exceed the combing within a frame by this factor to show a field order."""
_MAX_EXCESS_RATIO = 0.45
"""The threshold on the ratio of the two field orders' excess combing, lesser to greater.

The ratio is 0 for interlaced video, and 1 for progressive video.
"""
_MIN_WITHIN_FRAME_RATIO = 0.06
"""The threshold on the ratio of intra-frame combing to the greater inter-frame combing.

The ratio is about 1/9 for slow interlaced motion.
"""
_MIN_CHANGE_RATIO = 0.5
"""A mean squared frame difference above this fraction of the luma variance is not noise."""


class Deinterlacer:
    """Deinterlaces one pass of a video stream. `is_flagged` is the container's interlace flag."""

    def __init__(self, is_flagged: bool) -> None:
        self.deinterlaced_count = 0
        self._is_flagged = self._is_measuring = is_flagged
        self._parity: Parity | None = None
        self._combing = np.zeros(3)

    def process_frames(self, av_frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """Yield `av_frames`, deinterlaced if necessary.

        A deinterlaced frame represents the capture time of its first field.
        """
        for _, uniform_frames in groupby(av_frames, lambda f: (f.width, f.height, f.format.name)):
            for parity, run in groupby(self._classify_frames(uniform_frames), lambda pair: pair[0]):
                run_frames = (av_frame for _, av_frame in run)
                for av_frame in _filter_frames(run_frames, parity) if parity else run_frames:
                    self.deinterlaced_count += parity is not None
                    yield av_frame

    def _classify_frames(
        self, av_frames: Iterator[av.VideoFrame]
    ) -> Iterator[tuple[Parity | None, av.VideoFrame]]:
        lumas: list[Luma] = []
        for index, av_frame in enumerate(av_frames):
            if av_frame.interlaced_frame:
                self._is_flagged = self._is_measuring = True
            elif not self._is_measuring and index % _BATCH_FRAME_COUNT == 0:
                self._is_measuring = _is_combed(_sample_luma(av_frame))
            if not self._is_measuring:
                yield None, av_frame
                continue
            batch = [av_frame, *islice(av_frames, _BATCH_FRAME_COUNT - 1)]
            lumas = [*lumas[-1:], *map(_sample_luma, batch)]
            self._update_parity(lumas)
            yield from ((self._parity, batch_frame) for batch_frame in batch)

    def _update_parity(self, lumas: list[Luma]) -> None:
        """Update `_parity` from the intra-frame and inter-frame combing of `lumas`."""
        self._combing *= _HISTORY_WEIGHT
        for luma, next_luma in pairwise(lumas):
            is_moving = np.abs(next_luma - luma) > _MIN_MOTION_LEVELS
            is_near_motion = is_moving[1:-2] | is_moving[2:-1]
            weaves = (luma, next_luma, _weave_fields(next_luma, luma), _weave_fields(luma, next_luma))
            luma_combing, next_luma_combing, *inter_frame_combing = (
                (_measure_combing(weave) * is_near_motion).mean() for weave in weaves
            )
            self._combing += ((luma_combing + next_luma_combing) / 2, *inter_frame_combing)
        within_frame, top_first, bottom_first = self._combing
        lesser, greater = sorted((top_first, bottom_first))
        if greater < _MIN_COMBING:
            return
        if greater > _MIN_ORDER_RATIO * within_frame:
            # In interlaced video, successive fields have equal combing within a frame and across frames.
            has_order = lesser - within_frame < _MAX_EXCESS_RATIO * (greater - within_frame)
            is_interlaced = has_order and within_frame > _MIN_WITHIN_FRAME_RATIO * greater
            self._parity = ("tff" if top_first < bottom_first else "bff") if is_interlaced else None
        elif self._is_flagged and within_frame < _MIN_ORDER_RATIO * lesser and _is_decorrelated(lumas):
            self._parity = self._parity or "auto"  # The motion is so fast that no two fields match.


def _sample_luma(av_frame: av.VideoFrame) -> Luma:
    """Return the luma of `av_frame` in 8-bit levels, with the columns subsampled."""
    luma = frame_from_av(av_frame, 0).y[:, :: max(av_frame.width // _MEASURED_COLUMN_COUNT, 1)]
    return (luma if luma.dtype == np.uint8 else luma >> 2).astype(np.float32)


def _weave_fields(top_source: Luma, bottom_source: Luma) -> Luma:
    weave = top_source.copy()
    weave[1::2] = bottom_source[1::2]
    return weave


def _is_combed(luma: Luma) -> bool:
    """Return whether the combing of `luma` exceeds that of its top field by `_MIN_COMBING_RATIO`."""
    return bool(_measure_combing(luma).mean() > _MIN_COMBING_RATIO * _measure_combing(luma[::2]).mean())


def _is_decorrelated(lumas: list[Luma]) -> bool:
    return bool(np.square(lumas[-1] - lumas[0]).mean() > _MIN_CHANGE_RATIO * lumas[0].var())


def _measure_combing(luma: Luma) -> Luma:
    """Return the squared amplitude with which each 4 adjacent rows alternate. An edge or a line gives 0."""
    steps = np.diff(luma, axis=0)
    first, second, third = steps[:-2], -steps[1:-1], steps[2:]
    rising = np.minimum(np.minimum(first, second), third)
    falling = -np.maximum(np.maximum(first, second), third)
    combing: Luma = np.square(np.maximum(np.maximum(rising, falling), 0))
    return combing


def _filter_frames(av_frames: Iterator[av.VideoFrame], parity: Parity) -> Iterator[av.VideoFrame]:
    """`av_frames` has at least one frame, and all have the same size and pixel format."""
    first_frame = next(av_frames)
    graph = create_filter_graph(first_frame, [("bwdif", f"mode=send_frame:parity={parity}:deint=all")])
    input_pts: deque[int | None] = deque()  # The filter changes the time base.
    for av_frame in chain([first_frame], av_frames, [None]):
        if av_frame is not None:
            input_pts.append(av_frame.pts)
        graph.vpush(av_frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                output_frame = graph.vpull()
                output_frame.pts = input_pts.popleft()
                yield output_frame
