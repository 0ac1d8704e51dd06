"""Checks that a recording's sensor logs match its video, and aligns their clocks."""

from dataclasses import replace

import numpy as np

from steadyedge.inputs.side_files import ignore_side_file_errors
from steadyedge.inputs.tables.counter_wrap import MICROSECOND_COUNTER_PERIOD_NS
from steadyedge.media.image_sequence import ImageSequence
from steadyedge.media.recording import Recording
from steadyedge.media.video_reader import VideoFile
from steadyedge.rig.schema import OFFSET_SEARCH_RADIUS_S
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import TimestampArray

_OFFSET_SEARCH_RADIUS_NS = round(OFFSET_SEARCH_RADIUS_S * 1e9)
"""The range of calibration's time offset search, in each direction."""
_ENDPOINT_SAMPLE_COUNT = 9


def are_frame_counts_compatible(row_count: int, frame_count: int) -> bool:
    """Allow a difference of 2%, clamped to 2 to 30 frames: a logger may stop before or after the encoder."""
    return abs(row_count - frame_count) <= max(2, min(frame_count // 50, 30))


def match_frame_times(recording: Recording) -> None:
    """Check the frame table's row count against the video, and assign its times to an elementary stream."""
    frame_times, footage = recording.frame_times, recording.footage
    if frame_times is None:
        return
    row_count, frame_count, is_truncated = len(frame_times.time_ns), footage.frame_count, False
    if isinstance(footage, VideoFile):
        if row_count != frame_count:
            statistics = footage.scan_packets()
            frame_count, is_truncated = statistics.packet_count, statistics.is_truncated
        if not footage.has_timestamps:
            footage.set_presentation_times(frame_times.time_ns)
    elif isinstance(footage, ImageSequence):
        footage.set_presentation_times(frame_times.time_ns)
    if row_count == frame_count or (is_truncated and row_count > frame_count):
        return
    message = f"{frame_times.path}: has {row_count} frame times, but {footage.path} has {frame_count} frames."
    if not are_frame_counts_compatible(row_count, frame_count):
        raise InputError(
            f"{message} Use the table that was recorded with this video, with one row per frame.",
            code="frame_times.count_mismatch",
        )
    emit_diagnostic(
        "frame_times.count_mismatch",
        f"{message} Rows are matched to frames from the start.",
        path=str(frame_times.path),
        row_count=row_count,
        frame_count=frame_count,
    )


def align_clocks(recording: Recording, *, is_ois_required: bool) -> None:
    """Shift sensor logs on an unrelated clock to start at the first frame, and report a short gyro log.

    An OIS log that does not overlap the video is an error if `is_ois_required`, and is dropped otherwise.
    """
    footage, frame_times = recording.footage, recording.frame_times
    video_start_ns, video_end_ns = (
        _compute_time_range_ns(frame_times.time_ns)
        if frame_times
        else (footage.start_ns, footage.start_ns + footage.duration_ns)
    )
    offset_ns = round((recording.rig.calibration.offset_s or 0) * 1e9)
    is_duration_known = video_end_ns > video_start_ns
    shift_ns = 0
    if frame_times:
        if recording.gyro:
            gyro_time_ns = _match_counter_epoch(recording.gyro.time_ns, video_start_ns + offset_ns)
            recording.gyro = replace(recording.gyro, time_ns=gyro_time_ns)
        if recording.ois:
            ois_time_ns = _match_counter_epoch(recording.ois.time_ns, video_start_ns + offset_ns)
            recording.ois = replace(recording.ois, time_ns=ois_time_ns)
    if (gyro := recording.gyro) is not None:
        gyro_path = recording.gyro_path or footage.path
        start_ns, end_ns = (time_ns - offset_ns for time_ns in _compute_time_range_ns(gyro.time_ns))
        # By Gyroflow's convention, a log starts with its video regardless of its first timestamp.
        starts_with_video = not is_duration_known or (
            gyro_path.suffix.lower() == ".gcsv" and frame_times is None
        )
        max_start_ns = (video_start_ns if starts_with_video else video_end_ns) + _OFFSET_SEARCH_RADIUS_NS
        if end_ns < video_start_ns - _OFFSET_SEARCH_RADIUS_NS or start_ns > max_start_ns:
            shift_ns = video_start_ns - start_ns - offset_ns
            recording.gyro = replace(gyro, time_ns=gyro.time_ns + shift_ns)
            emit_diagnostic(
                "gyro_log.clock_shifted",
                f"{gyro_path}: its clock differs from the video's by {-shift_ns / 1e9:+.6g} s, "
                "so the log is assumed to start at the first frame.",
                path=str(gyro_path),
                clock_difference_s=-shift_ns / 1e9,
            )
            end_ns += shift_ns
        if end_ns < video_end_ns - _OFFSET_SEARCH_RADIUS_NS:
            missing_s = (video_end_ns - end_ns) / 1e9
            emit_diagnostic(
                "gyro_log.ends_early",
                f"{gyro_path}: the gyro log ends {missing_s:.1f} s before the video. "
                "The remaining frames are stabilized with optical flow only.",
                path=str(gyro_path),
                missing_s=missing_s,
            )
    if (ois := recording.ois) is not None:
        start_ns, end_ns = (time_ns - offset_ns for time_ns in _compute_time_range_ns(ois.time_ns))
        starts_after_video = (
            is_duration_known and start_ns + shift_ns > video_end_ns + _OFFSET_SEARCH_RADIUS_NS
        )
        ois_path, recording.ois = recording.ois_path or footage.path, None
        with ignore_side_file_errors(ois_path, is_required=is_ois_required or recording.ois_path is None):
            if starts_after_video or end_ns + shift_ns < video_start_ns - _OFFSET_SEARCH_RADIUS_NS:
                raise InputError(
                    f"{ois_path}: the OIS log does not overlap the video in time. "
                    "Its timestamps must use the gyro's clock.",
                    code="ois_log.no_overlap",
                )
            recording.ois = replace(ois, time_ns=ois.time_ns + shift_ns)


def _match_counter_epoch(time_ns: TimestampArray, video_start_ns: int) -> TimestampArray:
    """Shift a log by one period if a shared 32-bit µs counter wrapped between its start and the video's."""
    period_ns, radius_ns = MICROSECOND_COUNTER_PERIOD_NS, _OFFSET_SEARCH_RADIUS_NS
    start_ns, end_ns = _compute_time_range_ns(time_ns)
    if max(abs(start_ns), abs(video_start_ns)) <= period_ns:
        for shift_ns in (0, -period_ns, period_ns):
            if start_ns - radius_ns <= video_start_ns - shift_ns <= end_ns:
                return time_ns + shift_ns if shift_ns else time_ns
    return time_ns


def _compute_time_range_ns(time_ns: TimestampArray) -> tuple[int, int]:
    """Return the first and last timestamps, ignoring outliers such as a 0 logged before the clock was set."""
    head_ns, tail_ns = np.sort(time_ns[:_ENDPOINT_SAMPLE_COUNT]), np.sort(time_ns[-_ENDPOINT_SAMPLE_COUNT:])
    median_index = len(head_ns) // 2
    return (
        int(head_ns[head_ns >= head_ns[median_index] - _OFFSET_SEARCH_RADIUS_NS][0]),
        int(tail_ns[tail_ns <= tail_ns[median_index] + _OFFSET_SEARCH_RADIUS_NS][-1]),
    )
