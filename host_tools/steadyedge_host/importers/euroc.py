"""Reads a data set in the EuRoC layout: images in `mav0/cam0` and IMU samples in `mav0/imu0`."""

import re
from pathlib import Path

import numpy as np

from steadyedge.inputs.lens_profiles import fit_lens_to_size
from steadyedge.inputs.lenses.documents import read_yaml, translate_parse_errors
from steadyedge.inputs.lenses.kalibr import extract_rotation, parse_kalibr_lens
from steadyedge.inputs.tables.dialect import detect_table_layout, is_comment_or_blank, split_cells
from steadyedge.inputs.tables.parser import TimeColumn, read_rows
from steadyedge.inputs.tables.sample_rate import FRAME_RATE_RANGE_HZ, check_sample_rate
from steadyedge.inputs.tables.sensors import read_gyro
from steadyedge.inputs.tables.time_column import find_time_column
from steadyedge.inputs.tables.truncation import open_table_text
from steadyedge.media.image_sequence import ImageSequence
from steadyedge.media.recording import FrameTimes, Recording, SensorLogPaths
from steadyedge.rig.schema import Rig, validate_settings
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array

_IMAGE_NAME = re.compile(r".+\.[A-Za-z]{3,4}")


def read_euroc_recording(path: Path, log_paths: SensorLogPaths) -> Recording | None:
    """Read the data set at `path`, which is `mav0`, its parent, or a camera directory in `mav0`."""
    camera_directory = next(filter(_is_camera_directory, (path / "mav0" / "cam0", path / "cam0", path)), None)
    if camera_directory is None:
        return None
    frame_times, image_paths = _read_image_table(camera_directory)
    images = ImageSequence(camera_directory, image_paths, allow_truncation=True)
    images.set_presentation_times(frame_times.time_ns)
    recording = Recording(images, frame_times=frame_times, input_paths=[frame_times.path, *image_paths])
    imu_directory = camera_directory.resolve().parent / "imu0"
    if log_paths.gyro is None and imu_directory.is_dir():
        recording.gyro_path = imu_directory / "data.csv"
        recording.gyro, _ = read_gyro(recording.gyro_path)
        recording.input_paths.append(recording.gyro_path)
    recording.rig = _read_rig(camera_directory / "sensor.yaml", imu_directory / "sensor.yaml", images.size)
    return recording


def _is_camera_directory(path: Path) -> bool:
    return (path / "data").is_dir() and (path / "data.csv").exists()


def _read_rig(camera_path: Path, imu_path: Path, size: tuple[int, int]) -> Rig:
    """Return the lens and extrinsics. `offset_s` is unknown: EuRoC does not define the exposure instant."""
    rig_tables: dict[str, object] = {"calibration": {"gyro_scale": 1}}
    if camera_path.exists():
        body_from_gyro = _read_body_from_sensor(imu_path) if imu_path.exists() else np.eye(3)
        camera_from_gyro = _read_body_from_sensor(camera_path).T @ body_from_gyro
        with translate_parse_errors(camera_path, "a EuRoC camera description"):
            lens = parse_kalibr_lens(camera_path, read_yaml(camera_path))
        rig_tables = {
            "lens": lens,
            "calibration": {"gyro_scale": 1, "camera_from_gyro": camera_from_gyro.tolist()},
        }
    return fit_lens_to_size(validate_settings(Rig, rig_tables, str(camera_path)), size, camera_path)


def _read_body_from_sensor(path: Path) -> Float64Array:
    with translate_parse_errors(path, "a EuRoC sensor description"):
        return extract_rotation(read_yaml(path)["T_BS"]["data"])


def _read_image_table(directory: Path) -> tuple[FrameTimes, list[Path]]:
    table = detect_table_layout(directory / "data.csv", 1, "a timestamp and an image file name")
    time_column = TimeColumn(find_time_column(table, "Write the timestamps in nanoseconds."), 1)
    time_ns, _ = read_rows(table, time_column, [], require_timestamps=True)
    if np.any(np.diff(time_ns) <= 0):
        row_number = int(np.argmax(np.diff(time_ns) <= 0)) + 2
        raise InputError(
            f"{table.path}: the timestamp in row {row_number} does not increase. Sort the rows by time.",
            code="table.timestamps_not_increasing",
        )
    check_sample_rate(table, time_column, FRAME_RATE_RANGE_HZ)
    with open_table_text(table.path, table.extent) as file:
        lines = file.read().split("\n")[len(table.preamble) :]
    rows = [
        split_cells(line, table.delimiter)
        for line in lines
        if not is_comment_or_blank(line) and line not in table.preamble
    ]
    file_names = [next((cell for cell in cells if _IMAGE_NAME.fullmatch(cell)), "") for cells in rows]
    if "" in file_names[: len(time_ns) - 1]:  # The last row may be truncated.
        raise InputError(
            f"{table.path}: row {file_names.index('') + 1} has no image file name. Add it.",
            code="euroc.missing_file_name",
        )
    image_paths = [directory / "data" / Path(name).name for name in file_names[: len(time_ns)] if name]
    return FrameTimes(table.path, time_ns[: len(image_paths)]), image_paths
