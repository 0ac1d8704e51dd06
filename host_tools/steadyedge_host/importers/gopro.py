"""Reads gyro samples from the telemetry track of a GoPro MP4.

Extrinsics and time offset are left to calibration, because the camera may flip or stabilize the image.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from steadyedge.media.mp4_boxes import read_box
from steadyedge.media.recording import Recording, SensorLogPaths
from steadyedge.media.video_reader import VideoFile, is_gopro_telemetry, open_container
from steadyedge.rig.schema import Calibration, Rig
from steadyedge.runtime.files import MAX_SETTINGS_BYTES
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import Float64Array, GyroSamples
from steadyedge_host.importers import gpmf

_MAX_TIMESTAMP_ERROR_S = 0.5
_MAX_COUNTER_TO_SAMPLE_RATIO = 100
"""A TSMP counter that spans more than this multiple of the received samples is corrupt."""
_MIN_SCALE_DIVISOR = 1e-6
_MAX_READOUT_S = 0.1


@dataclass(frozen=True)
class GyroPayload:
    """The gyro samples of one telemetry packet, which covers about one second."""

    start_s: float
    end_s: float
    rate_rad_s: Float64Array
    total_sample_count: int | None
    """TSMP: the number of samples since the start of the recording, including this payload's samples."""
    timestamp_s: float | None
    """STMP: the first sample's time on the camera's clock. Only the HERO8 and later models write it."""


def read_gopro_recording(path: Path, log_paths: SensorLogPaths) -> Recording | None:
    video = VideoFile(path)
    if not video.has_gopro_telemetry:
        return None
    payloads, corrupt_packet_count = [], 0
    for data, start_s, end_s in _iter_telemetry_packets(path):
        try:
            payloads += parse_payload(data, start_s, end_s)
        except ValueError:
            corrupt_packet_count += 1
    if corrupt_packet_count:
        emit_diagnostic(
            "gopro.corrupt_telemetry",
            f"{path}: skipped {corrupt_packet_count} corrupt GoPro telemetry packets.",
            path=str(path),
            packet_count=corrupt_packet_count,
        )
    if not payloads:
        emit_diagnostic("gopro.no_gyro", f"{path}: its GoPro telemetry has no gyro data.", path=str(path))
        return Recording(video)
    settings = _read_camera_settings(path)
    if b"EISE" in settings and settings[b"EISE"].data == b"Y":
        emit_diagnostic(
            "gopro.in_camera_stabilization",
            f"{path}: in-camera stabilization (HyperSmooth or EIS) was on, so the image may not follow the "
            "gyro. Where it does not, only optical flow is used. Record with it off to use the gyro.",
            path=str(path),
        )
    calibration = Calibration(gyro_scale=1, readout_s=_get_readout_s(settings))
    return Recording(video, timestamp_samples(payloads), rig=Rig(calibration=calibration))


def parse_payload(data: bytes, start_s: float, end_s: float) -> list[GyroPayload]:
    """Return the gyro stream in `data`, or an empty list. Raise ValueError if `data` is malformed."""
    for stream in gpmf.parse_first_device(data):
        records = list(gpmf.iter_records(stream.data)) if stream.key == b"STRM" else []
        batches = [record.decode_numbers() for record in records if record.key == b"GYRO" and record.data]
        if not batches:
            continue
        metadata = {
            record.key: record.decode_numbers().ravel()
            for record in records
            if record.key in (b"SCAL", b"TSMP", b"STMP")
        }
        divisors = metadata.get(b"SCAL", np.ones(1))
        rates = np.concatenate(batches)
        if (
            rates.shape[1] != 3
            or len(divisors) not in (1, 3)
            or np.any(np.abs(divisors) < _MIN_SCALE_DIVISOR)
        ):
            raise ValueError("the gyro stream must have 3 axes and a non-zero SCAL")
        total_sample_count = int(metadata[b"TSMP"][0]) if b"TSMP" in metadata else None
        timestamp_s = float(metadata[b"STMP"][0]) / 1e6 if b"STMP" in metadata else None
        return [GyroPayload(start_s, end_s, rates / divisors, total_sample_count, timestamp_s)]
    return []


def timestamp_samples(payloads: list[GyroPayload]) -> GyroSamples:
    """Timestamp the samples of `payloads` by a linear fit of time to sample index.

    The fit is necessary because the actual sample rate differs from the nominal rate.
    """
    sample_counts = np.array([len(payload.rate_rad_s) for payload in payloads])
    counters = np.array([payload.total_sample_count or 0 for payload in payloads], np.float64)
    # The TSMP counter keeps sample indices correct across a lost payload.
    is_counter_valid = (
        np.all(np.diff(counters) >= sample_counts[1:])
        and np.ptp(counters) <= _MAX_COUNTER_TO_SAMPLE_RATIO * sample_counts.sum()
    )
    start_indices = (counters if is_counter_valid else np.cumsum(sample_counts)) - sample_counts
    start_indices -= start_indices[0]
    start_times_s = np.array([payload.start_s for payload in payloads])
    camera_times_s = np.array(
        [np.nan if payload.timestamp_s is None else payload.timestamp_s for payload in payloads]
    )
    camera_times_s += start_times_s[0] - camera_times_s[0]
    if np.all(np.abs(camera_times_s - start_times_s) < _MAX_TIMESTAMP_ERROR_S):
        start_times_s = camera_times_s
    if len(payloads) == 1:
        period_s, origin_s = (payloads[0].end_s - start_times_s[0]) / sample_counts[0], start_times_s[0]
    else:
        period_s, origin_s = np.polyfit(start_indices, start_times_s, 1)
    sample_indices = np.concatenate(
        [
            start_index + np.arange(sample_count)
            for start_index, sample_count in zip(start_indices, sample_counts, strict=True)
        ]
    )
    time_ns = np.rint((origin_s + period_s * sample_indices) * 1e9).astype(np.int64)
    return GyroSamples(time_ns, np.concatenate([payload.rate_rad_s for payload in payloads]))


def _iter_telemetry_packets(path: Path) -> Iterator[tuple[bytes, float, float]]:
    """Yield (data, start_s, end_s) for each telemetry packet of the video at `path`."""
    with open_container(path) as container, suppress(av.FFmpegError):  # `VideoFile` reports truncation.
        for packet in container.demux(next(filter(is_gopro_telemetry, container.streams))):
            if packet.size and packet.pts is not None:
                start_s = float(packet.pts * packet.time_base)
                yield bytes(packet), start_s, start_s + float((packet.duration or 0) * packet.time_base)


def _read_camera_settings(path: Path) -> dict[bytes, gpmf.GpmfRecord]:
    data = read_box(path, (b"moov", b"udta", b"GPMF"), MAX_SETTINGS_BYTES)
    return {record.key: record for record in gpmf.parse_first_device(data)}


def _get_readout_s(settings: dict[bytes, gpmf.GpmfRecord]) -> float | None:
    """Return the readout time (SROT) if the image is upright (OREN) and in-camera EIS is off (EISE)."""
    with suppress(KeyError, ValueError):
        readout_s = float(settings[b"SROT"].decode_numbers()[0, 0]) / 1e3
        if (settings[b"OREN"].data, settings[b"EISE"].data) == (
            b"U",
            b"N",
        ) and 0 < readout_s < _MAX_READOUT_S:
            return readout_s
    return None
