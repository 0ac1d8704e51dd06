"""Exports a log for Gyroflow: an MP4, a `.gcsv` gyro log and a lens profile."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.log.samples import get_accelerations_m_s2
from steadyedge.media.muxer import Muxer
from steadyedge.media.packet import EncodedPacket
from steadyedge.motion.sensor_model import SensorModel
from steadyedge.outputs.video_file import translate_write_errors
from steadyedge.rig.schema import Rig
from steadyedge.runtime.files import atomic_outputs
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import Float64Array, GyroSamples, TimestampArray
from steadyedge_host.export.resampling import MAX_INTERPOLATED_GAP_US, resample_evenly
from steadyedge_host.export.timing import compute_mid_exposures_ns, get_readout_s
from steadyedge_host.streaming.log_stream import LogStream
from steadyedge_host.streaming.sensor_summary import SensorSummary

OUTPUT_SUFFIXES = (".mp4", ".gcsv", ".json")
_STANDARD_GRAVITY_M_S2 = 9.80665
_GYRO_TAIL_US = 1e6
"""The .gcsv rows extend up to this many microseconds past the last frame."""
_FAST_RATE_QUANTILE, _MIN_RATE_CHANGE_RATIO, _MAX_RATE_CHANGE_RATIO = 0.05, 1.5, 16


def write_gyroflow(
    stream: LogStream, rig: Rig, video_path: Path, gcsv_path: Path, profile_path: Path
) -> list[Path]:
    """Write the video, the .gcsv and the lens profile atomically, and return the written paths.

    Each frame's timestamp is that of its middle row, as Gyroflow expects. If the log lacks the data for
    `gcsv_path` or `profile_path`, that file is deleted, since Gyroflow would load it with the new video.
    """
    log, recording = stream.log, stream.recording
    assert recording.frame_times is not None
    frame_times_ns, mid_exposures_ns = recording.frame_times.time_ns, compute_mid_exposures_ns(recording, rig)
    rate_hz, readout_s = recording.footage.presentation.rate_hz, get_readout_s(recording, rig)
    presentation_times_ns = mid_exposures_ns - mid_exposures_ns[0]
    written_paths = [video_path]
    with atomic_outputs() as transaction:
        packets = _retime_packets(log.only(EncodedPacket), frame_times_ns, presentation_times_ns)
        with transaction.stage_path(video_path) as temporary_path, translate_write_errors(video_path):
            _remux_video(temporary_path, packets, rate_hz)
        if stream.gyro:
            sensor_model = SensorModel.from_calibration(rig.calibration)
            origin_ns = sensor_model.sensor_ns_from_camera(int(mid_exposures_ns[0]), int(frame_times_ns[0]))
            rows = resample_evenly(
                _iter_camera_rows(stream, rig, origin_ns),
                _choose_period_us(stream.gyro),
                presentation_times_ns[-1] / 1e3 + _GYRO_TAIL_US,
            )
            with transaction.stage_path(gcsv_path) as temporary_path:
                header = _format_gcsv_header(rig, readout_s, has_acceleration=stream.gyro.has_acceleration)
                _write_gcsv(temporary_path, header, rows)
            written_paths.append(gcsv_path)
        else:
            transaction.remove_path(gcsv_path)
        if rig.lens is not None:
            lens, version = rig.lens.scale_to_size(recording.size), log.header.software["steadyedge"]
            profile = _create_lens_profile(lens, float(rate_hz), readout_s, version)
            with transaction.stage_path(profile_path) as temporary_path:
                temporary_path.write_text(json.dumps(profile, indent=2) + "\n", encoding="utf-8")
            written_paths.append(profile_path)
        else:
            transaction.remove_path(profile_path)
    _emit_omissions(stream, rig, gcsv_path)
    return written_paths


def _emit_omissions(stream: LogStream, rig: Rig, gcsv_path: Path) -> None:
    log_path, gyro = stream.log.path, stream.gyro
    if not gyro:
        emit_diagnostic("export.no_gyro", f"{log_path}: has no gyro samples, so no .gcsv is written.")
    else:
        if rig.calibration.camera_from_gyro is None:
            emit_diagnostic(
                "export.extrinsics_unknown",
                f"{gcsv_path}: the gyro extrinsics are unknown. Set the IMU orientation in Gyroflow.",
            )
        if gap_count := gyro.find_gaps(1e3 * MAX_INTERPOLATED_GAP_US / gyro.median_period_ns)[1]:
            emit_diagnostic(
                "export.gyro_gaps",
                f"{gcsv_path}: the rates are 0 in {gap_count} gaps of over "
                f"{MAX_INTERPOLATED_GAP_US / 1e6:g} s, so Gyroflow will not stabilize those intervals.",
                gap_count=gap_count,
            )
    if rig.lens is None:
        emit_diagnostic(
            "export.lens_unknown",
            f"{log_path}: the lens is unknown, so no lens profile is written. Provide one with --lens.",
        )
    if stream.ois:
        emit_diagnostic(
            "export.ois_omitted",
            f"{log_path}: a .gcsv cannot store OIS samples, so Gyroflow will not compensate for lens shift.",
        )


def _retime_packets(
    packets: Iterable[EncodedPacket], frame_times_ns: TimestampArray, presentation_times_ns: TimestampArray
) -> Iterator[EncodedPacket]:
    """Yield `packets` with their timestamps mapped from `frame_times_ns` to `presentation_times_ns`.

    A packet whose timestamp is not in `frame_times_ns` gets 0, and the muxer puts it after its predecessor.
    """
    for packet in packets:
        index = min(int(frame_times_ns.searchsorted(packet.time_ns)), len(frame_times_ns) - 1)
        is_listed = frame_times_ns[index] == packet.time_ns
        yield replace(packet, time_ns=int(presentation_times_ns[index]) if is_listed else 0)


def _remux_video(path: Path, packets: Iterable[EncodedPacket], rate_hz: Fraction) -> None:
    remaining_packets = iter(packets)
    first_packet = next(remaining_packets)
    with closing(Muxer(str(path.absolute()), "mp4", {}, first_packet, rate_hz)) as muxer:
        for packet in chain([first_packet], remaining_packets):
            muxer.write_packet(packet)


def _choose_period_us(gyro: SensorSummary[GyroSamples]) -> int:
    """Return the median sample period of `gyro`, or that of a higher-rate interval, to avoid aliasing."""
    period_ns, fast_period_ns = gyro.median_period_ns, gyro.compute_period_quantile_ns(_FAST_RATE_QUANTILE)
    if _MIN_RATE_CHANGE_RATIO * fast_period_ns < period_ns <= _MAX_RATE_CHANGE_RATIO * fast_period_ns:
        period_ns = fast_period_ns
    return max(round(period_ns / 1e3), 1)


def _iter_camera_rows(stream: LogStream, rig: Rig, origin_ns: int) -> Iterator[Float64Array]:
    """Yield blocks of IMU rows in the camera's axes.

    The columns are the time in microseconds on the video's clock, the angular rates in rad/s and, if the log
    has them, the accelerations in g. `origin_ns` is the time of the first frame on the gyro's clock.
    """
    sensor_model = SensorModel.from_calibration(rig.calibration)
    camera_from_gyro = np.array(rig.calibration.camera_from_gyro or np.eye(3))
    for gyro in stream.iter_blocks(GyroSamples):
        rate_rad_s = gyro.rate_rad_s * (rig.calibration.gyro_scale or 1)
        if sensor_model.camera_from_reported is not None:
            rate_rad_s = gyro.rate_rad_s @ sensor_model.camera_from_reported.T - sensor_model.bias_rad_s
        columns = [sensor_model.camera_s_from_sensor(gyro.time_ns, origin_ns) * 1e6, rate_rad_s]
        if stream.gyro.has_acceleration:
            columns.append(get_accelerations_m_s2(gyro) @ camera_from_gyro.T / _STANDARD_GRAVITY_M_S2)
        yield np.column_stack(columns)


def _write_gcsv(path: Path, header: str, row_blocks: Iterable[Float64Array]) -> None:
    """Write `header` and `row_blocks` to `path`.

    The row timestamps must start at 0 and be evenly spaced: Gyroflow aligns the first row with the first
    frame, and its default integrator uses a constant time step.
    """
    with path.open("w", encoding="utf-8") as file:
        print(header, file=file)
        for rows in row_blocks:
            row_format = "%.0f" + ",%.6f" * (rows.shape[1] - 1) + "\n"
            file.writelines(row_format % row for row in zip(*rows.T.tolist(), strict=True))


def _format_gcsv_header(rig: Rig, readout_s: float | None, *, has_acceleration: bool) -> str:
    header_lines = ["GYROFLOW IMU LOG", "version,1.3", "id,steadyedge"]
    if rig.calibration.camera_from_gyro is not None:
        header_lines.append("orientation,yxz")
    if rig.calibration.offset_s is not None:
        header_lines.append("has_accurate_timestamps,true")
    if readout_s:
        header_lines += [
            f"frame_readout_time,{abs(readout_s) * 1e3:.4f}",
            f"frame_readout_direction,{int(readout_s < 0)}",
        ]
    header_lines += [
        "tscale,0.000001",
        "gscale,1.0",
        "ascale,1.0",
        "t,gx,gy,gz" + ",ax,ay,az" * has_acceleration,
    ]
    return "\n".join(header_lines)


def _create_lens_profile(lens: Lens, rate_hz: float, readout_s: float | None, version: str) -> dict[str, Any]:
    # Gyroflow treats a fisheye with all-zero coefficients as a pinhole, so give an equidistant lens 1e-9.
    distortion = lens.distortion if lens.model != "fisheye" or any(lens.distortion) else (1e-9,)
    model, coefficient_count = ("opencv_standard", 12) if lens.model == "radtan" else ("opencv_fisheye", 4)
    size = {"w": lens.width, "h": lens.height}
    return {
        "name": f"steadyedge {lens.width}x{lens.height}",
        "calibrator_version": f"steadyedge {version}",
        "calib_dimension": size,
        "orig_dimension": size,
        "output_dimension": size,
        "fps": rate_hz,
        "frame_readout_time": abs(readout_s) * 1e3 if readout_s else None,
        "frame_readout_direction": "BottomToTop" if (readout_s or 0) < 0 else "TopToBottom",
        "global_shutter": readout_s == 0,
        "asymmetrical": lens.centre_px != Lens.create_pinhole((lens.width, lens.height)).centre_px,
        "input_horizontal_stretch": 1.0,
        "input_vertical_stretch": 1.0,
        "distortion_model": model,
        "fisheye_params": {
            "camera_matrix": lens.matrix.tolist(),
            "distortion_coeffs": [*distortion, *[0.0] * coefficient_count][:coefficient_count],
        },
    }
