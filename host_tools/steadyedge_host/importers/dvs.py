"""Reads a clip of the Deep Online Fused Video Stabilization (DVS) data set: a video and 3 headerless logs."""

from pathlib import Path

import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.inputs.side_files import ignore_side_file_errors
from steadyedge.inputs.synchronization import are_frame_counts_compatible, match_frame_times
from steadyedge.inputs.tables.dialect import TableLayout, detect_table_layout, read_first_text
from steadyedge.inputs.tables.parser import TimeColumn, read_rows
from steadyedge.inputs.tables.rpicam import is_rpicam_metadata
from steadyedge.inputs.tables.sample_rate import read_samples
from steadyedge.inputs.tables.sensors import convert_durations_to_ns
from steadyedge.media.recording import FrameTimes, Recording, SensorLogPaths
from steadyedge.media.video_reader import VideoFile, find_single_video, find_videos
from steadyedge.rig.schema import Calibration, Rig
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import GyroSamples, OisSamples, TimestampArray

_WIDTH_TO_FOCAL_RATIO = 1.27
_SENSOR_WINDOW_PX = (4032, 2272)
_CAMERA_FROM_GYRO = ((0.0, -1.0, 0.0), (-1.0, 0.0, 0.0), (0.0, 0.0, -1.0))
_FRAME_COLUMN_COUNT, _GYRO_COLUMN_COUNT, _OIS_COLUMN_COUNT = 7, 6, 4
_MAX_READOUT_S = 0.5
_FRAME_TIME, _FRAME_OIS_TIME = TimeColumn(0, 1), TimeColumn(4, 1)
_GYRO_TIME, _OIS_TIME = TimeColumn(0, 1000), TimeColumn(3, 1)


def read_dvs_recording(path: Path, log_paths: SensorLogPaths) -> Recording | None:
    """Read a clip directory, a video in such a directory, or a video whose logs are in `log_paths`."""
    directory = path if path.is_dir() else path.parent
    frame_path, clip_gyro_path = (
        log_paths.frames or _find_log(directory, "frame"),
        _find_log(directory, "gyro"),
    )
    gyro_path = log_paths.gyro or clip_gyro_path
    if frame_path is None or gyro_path is None or not (log_paths.frames or clip_gyro_path):
        return None
    video = None if path.is_dir() else VideoFile(path)
    recording = None
    with ignore_side_file_errors(frame_path, is_required=video is None or log_paths.frames is not None):
        frame_table = _detect_dvs_layout(frame_path, _FRAME_COLUMN_COUNT)
        if frame_table is None:
            return None
        video = video or VideoFile(find_single_video(path))
        if (
            not log_paths.frames
            and len(find_videos(directory)) > 1
            and not _is_log_of_video(frame_table, video)
        ):
            return None
        recording = _read_frame_log(video, frame_table)
    if recording is None or frame_table is None:
        return None
    with ignore_side_file_errors(gyro_path, is_required=path.is_dir() or log_paths.gyro is not None):
        if gyro_table := _detect_dvs_layout(gyro_path, _GYRO_COLUMN_COUNT):
            recording.gyro = GyroSamples(*read_samples(gyro_table, _GYRO_TIME, [1, 2, 3]))
            recording.gyro_path = gyro_path
            recording.input_paths.append(gyro_path)
        elif log_paths.gyro is None:
            raise _create_layout_error(gyro_path, _GYRO_COLUMN_COUNT, "gyro")
    if ois_path := log_paths.ois or _find_log(directory, "ois"):
        with ignore_side_file_errors(ois_path, is_required=path.is_dir() or log_paths.ois is not None):
            if ois_table := _detect_dvs_layout(ois_path, _OIS_COLUMN_COUNT):
                recording.ois, recording.ois_path = _read_ois(ois_table, frame_table), ois_path
                recording.input_paths.append(ois_path)
            elif log_paths.ois is None:
                raise _create_layout_error(ois_path, _OIS_COLUMN_COUNT, "ois")
    return recording


def _read_frame_log(video: VideoFile, frame_table: TableLayout) -> Recording:
    """Return a recording of `video` with the frame times of `frame_table` and the data set's calibration."""
    time_ns, durations = read_rows(frame_table, _FRAME_TIME, [1, 3], require_timestamps=True)
    exposure_ns, readout_ns = convert_durations_to_ns(durations).T
    recording = Recording(video, input_paths=[frame_table.path])
    # The logged time is the exposure end: the authors subtract half the exposure to get its midpoint.
    recording.frame_times = FrameTimes(frame_table.path, time_ns - exposure_ns, exposure_ns, readout_ns)
    match_frame_times(recording)
    width, height = video.size
    calibration = Calibration(
        camera_from_gyro=_CAMERA_FROM_GYRO,
        gyro_scale=1,
        offset_s=0,
        drift=0,
        readout_s=min(float(np.median(readout_ns)) / 1e9, _MAX_READOUT_S),
        ois_gain=((1 / _SENSOR_WINDOW_PX[0], 0), (0, height / width / _SENSOR_WINDOW_PX[1])),
    )
    lens = Lens.create_pinhole(video.size, width / _WIDTH_TO_FOCAL_RATIO)
    recording.rig = Rig(lens=lens, calibration=calibration)
    return recording


def _find_log(directory: Path, keyword: str) -> Path | None:
    """Return the .txt file whose name contains `keyword`, or None unless there is exactly one."""
    matches = [path for path in directory.glob("[!.]*.txt") if keyword in path.name.lower()]
    return matches[0] if len(matches) == 1 else None


def _detect_dvs_layout(path: Path, column_count: int) -> TableLayout | None:
    """Return the layout of `path` if it is a headerless, whitespace-delimited `column_count`-column table."""
    if is_rpicam_metadata(read_first_text(path)):
        return None
    table = detect_table_layout(path, 1, "numbers")
    is_dvs_log = (
        table.column_count == column_count and not table.column_names and table.delimiter in (None, "\t")
    )
    return table if is_dvs_log else None


def _read_frame_clock_ns(frame_table: TableLayout) -> TimestampArray:
    return read_rows(frame_table, _FRAME_TIME, [], require_timestamps=True, report_truncation=False)[0]


def _is_log_of_video(frame_table: TableLayout, video: VideoFile) -> bool:
    return are_frame_counts_compatible(len(_read_frame_clock_ns(frame_table)), video.frame_count)


def _read_ois(ois_table: TableLayout, frame_table: TableLayout) -> OisSamples:
    """Read `ois_table`, and convert it to the camera clock using both clocks' timestamps in `frame_table`."""
    sample_ois_clock_ns, position = read_samples(ois_table, _OIS_TIME, [1, 2])
    frame_ois_clock_ns, _ = read_rows(
        frame_table, _FRAME_OIS_TIME, [], require_timestamps=True, report_truncation=False
    )
    # A truncated last row may have the first timestamp only.
    offset_ns = _read_frame_clock_ns(frame_table)[: len(frame_ois_clock_ns)] - frame_ois_clock_ns
    origin_ns = frame_ois_clock_ns[0]
    drift_ns = np.interp(
        sample_ois_clock_ns - origin_ns, frame_ois_clock_ns - origin_ns, offset_ns - offset_ns[0]
    )
    return OisSamples(sample_ois_clock_ns + offset_ns[0] + np.rint(drift_ns).astype(np.int64), position)


def _create_layout_error(path: Path, column_count: int, log_name: str) -> InputError:
    return InputError(
        f"{path}: does not have the {column_count} columns of a DVS data set log. "
        f"To read it as a generic table, specify it explicitly as the `{log_name}` log.",
        code="dvs.column_count_mismatch",
    )
