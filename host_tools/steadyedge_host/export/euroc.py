"""Exports a log in the EuRoC layout, which Kalibr's `kalibr_bagcreater` converts to a ROS bag."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from steadyedge.geometry.lens import Lens
from steadyedge.log.samples import get_accelerations_m_s2
from steadyedge.media.recording import Recording
from steadyedge.rig.schema import Rig
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import Float64Array, Frame, GyroSamples, Plane, TimestampArray
from steadyedge_host.export.timing import compute_mid_exposures_ns
from steadyedge_host.streaming.log_stream import LogStream

_IMU_CSV_HEADER = (
    "#timestamp [ns],w_RS_S_x [rad s^-1],w_RS_S_y [rad s^-1],w_RS_S_z [rad s^-1],"
    "a_RS_S_x [m s^-2],a_RS_S_y [m s^-2],a_RS_S_z [m s^-2]"
)
_MIN_TIMESTAMP_NS = 10**9
"""Kalibr parses all but the last 9 digits of a timestamp as seconds, so it needs at least 10 digits."""


def can_describe_camera(rig: Rig) -> bool:
    """Return whether `rig` has the gyro extrinsics and a lens that cam0's sensor.yaml can represent."""
    has_extrinsics = rig.calibration.camera_from_gyro is not None
    return has_extrinsics and rig.lens is not None and not any(rig.lens.distortion[4:])


def write_euroc(
    stream: LogStream, rig: Rig, mav0_directory: Path, progress: ProgressCallback = ignore_progress
) -> None:
    """Export `stream` to the new directory `mav0_directory`.

    The IMU's bias and time offset are not corrected, because Kalibr estimates them. The IMU's axes are
    unchanged, except that z is negated if the extrinsics in `rig` show that the axes are left-handed.
    """
    recording, log_path, gyro_endpoints = stream.recording, stream.log.path, stream.get_gyro_endpoints()
    frame_times_ns = compute_mid_exposures_ns(recording, rig)
    first_gyro_ns = int(gyro_endpoints.time_ns[0]) if gyro_endpoints else _MIN_TIMESTAMP_NS
    time_shift_ns = max(_MIN_TIMESTAMP_NS - min(int(frame_times_ns[0]), first_gyro_ns), 0)
    camera_directory, imu_directory = mav0_directory / "cam0", mav0_directory / "imu0"
    _write_images(camera_directory, recording, frame_times_ns + time_shift_ns, progress)
    camera_from_gyro = np.array(rig.calibration.camera_from_gyro or np.eye(3))
    axis_signs = np.array([1, 1, -1 if np.linalg.det(camera_from_gyro) < 0 else 1])
    if rig.lens is not None and can_describe_camera(rig):
        frame_rate_hz = float(recording.footage.presentation.rate_hz)
        lens_fields = _create_lens_fields(rig.lens.scale_to_size(recording.size))
        body_from_camera = np.transpose(camera_from_gyro * axis_signs)
        _write_sensor_yaml(camera_directory, "camera", body_from_camera, frame_rate_hz, lens_fields)
    else:
        emit_diagnostic(
            "export.camera_yaml_omitted",
            "cam0 has no sensor.yaml: the lens or the gyro extrinsics are unknown, or the lens has more than "
            "4 distortion coefficients.",
        )
    if not stream.gyro:
        emit_diagnostic("export.no_gyro", f"{log_path}: has no gyro samples, so imu0 is not written.")
        return
    if not stream.gyro.has_acceleration:
        emit_diagnostic(
            "export.no_accelerometer",
            f"{log_path}: has no accelerometer samples, which Kalibr requires. They are written as zeros.",
        )
    if axis_signs[2] < 0:
        emit_diagnostic(
            "export.imu_z_negated",
            f"{log_path}: the IMU's axes are left-handed, so its z axis is negated in the export.",
            level="ok",
        )
    imu_directory.mkdir()
    column_scales = np.r_[axis_signs * (rig.calibration.gyro_scale or 1), axis_signs]
    _write_imu_csv(imu_directory / "data.csv", stream.iter_blocks(GyroSamples), column_scales, time_shift_ns)
    _write_sensor_yaml(imu_directory, "imu", np.eye(3), 1e9 / stream.gyro.median_period_ns, {})
    shutil.copyfile(imu_directory / "data.csv", mav0_directory / "imu0.csv")  # Kalibr reads imu0.csv.


def _write_images(
    camera_directory: Path, recording: Recording, frame_times_ns: TimestampArray, progress: ProgressCallback
) -> None:
    (image_directory := camera_directory / "data").mkdir(parents=True)
    frames = progress(recording.frames(), "Exporting", len(frame_times_ns))
    with (camera_directory / "data.csv").open("w", encoding="utf-8") as file:
        print("#timestamp [ns],filename", file=file)
        for time_ns, frame in zip(frame_times_ns, frames, strict=True):
            png_data = cv2.imencode(".png", _convert_to_greyscale(frame))[1].tobytes()
            (image_directory / f"{time_ns}.png").write_bytes(png_data)
            print(f"{time_ns},{time_ns}.png", file=file)


def _convert_to_greyscale(frame: Frame) -> Plane:
    """Return the luma plane of `frame` as full-range 8-bit values."""
    black_level, white_level = (0, 255) if frame.colour.full_range else (16, 235)
    gain = 255 / (white_level - black_level)
    depth_scale = 1 if frame.y.dtype == np.uint8 else 4
    return cv2.addWeighted(frame.y, gain / depth_scale, frame.y, 0, -black_level * gain, dtype=cv2.CV_8U)


def _write_imu_csv(
    path: Path, blocks: Iterable[GyroSamples], column_scales: Float64Array, time_shift_ns: int
) -> None:
    row_format = "%d" + ",%.9g" * 6 + "\n"
    with path.open("w", encoding="utf-8") as file:
        print(_IMU_CSV_HEADER, file=file)
        for gyro in blocks:
            imu_values = np.hstack([gyro.rate_rad_s, get_accelerations_m_s2(gyro)]) * column_scales
            rows = zip((gyro.time_ns + time_shift_ns).tolist(), *imu_values.T.tolist(), strict=True)
            file.writelines(row_format % row for row in rows)


def _create_lens_fields(lens: Lens) -> dict[str, Any]:
    return {
        "resolution": [lens.width, lens.height],
        "camera_model": "pinhole",
        "intrinsics": [float(value) for value in (*lens.focal_px, *lens.centre_px)],
        "distortion_model": "equidistant" if lens.model == "fisheye" else "radial-tangential",
        "distortion_coefficients": [*lens.distortion, 0.0, 0.0, 0.0, 0.0][:4],
    }


def _write_sensor_yaml(
    directory: Path,
    sensor_type: str,
    body_from_sensor: Float64Array,
    rate_hz: float,
    extra_fields: dict[str, Any],
) -> None:
    transform = np.eye(4)
    transform[:3, :3] = body_from_sensor
    fields = {
        "sensor_type": sensor_type,
        "T_BS": {"cols": 4, "rows": 4, "data": transform.ravel().tolist()},
        "rate_hz": round(rate_hz, 3),
        **extra_fields,
    }
    yaml_text = yaml.safe_dump(fields, default_flow_style=None, sort_keys=False)
    (directory / "sensor.yaml").write_text(yaml_text, encoding="utf-8")
