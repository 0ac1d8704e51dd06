"""Pairs the frames of a log with those of its run's output video. Both may have dropped frames."""

from collections.abc import Iterator

import numpy as np

from steadyedge.media.recording import Recording
from steadyedge.media.video_reader import VideoFile
from steadyedge_bridge.records import Frame, TimestampArray

_TOLERANCE_PERIODS = 0.25


def pair_frames_by_time(
    logged: Recording, stabilized: Recording, camera_times_ns: TimestampArray, stop_ns: int
) -> Iterator[tuple[Frame, Frame]] | None:
    """Return (input, output) pairs up to `stop_ns`, or None if `stabilized` lacks the camera's timestamps.

    `camera_times_ns` includes the frames that were logged without an image.
    """
    video, camera_times_ns = stabilized.footage, np.unique(camera_times_ns)
    if not isinstance(video, VideoFile) or len(camera_times_ns) < 2:
        return None
    tolerance_ns = round(_TOLERANCE_PERIODS * np.median(np.diff(camera_times_ns)))
    offset_ns = video.start_ns - int(camera_times_ns[0])
    output_times_ns = video.read_frame_times_ns(stop_ns + offset_ns + tolerance_ns) - offset_ns
    match_indices = camera_times_ns.searchsorted(output_times_ns - tolerance_ns)
    matched_times_ns = camera_times_ns[np.minimum(match_indices, len(camera_times_ns) - 1)]
    if np.any(np.abs(matched_times_ns - output_times_ns) > tolerance_ns):
        return None
    return _join_on_time(logged.frames(), zip(matched_times_ns.tolist(), stabilized.frames(), strict=False))


def _join_on_time(
    input_frames: Iterator[Frame], timed_output_frames: Iterator[tuple[int, Frame]]
) -> Iterator[tuple[Frame, Frame]]:
    input_frame = next(input_frames, None)
    for time_ns, output_frame in timed_output_frames:
        while input_frame and input_frame.time_ns < time_ns:
            input_frame = next(input_frames, None)
        if input_frame and input_frame.time_ns == time_ns:
            yield input_frame, output_frame
