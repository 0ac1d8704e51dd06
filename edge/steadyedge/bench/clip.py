"""Writes the benchmark's input to files, so that every measurement and baseline reads identical data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from steadyedge.bench.synthetic_video import create_synthetic_rig, generate_frames, generate_gyro_samples
from steadyedge.inputs.recording import open_recording
from steadyedge.media.recording import Recording
from steadyedge.offline.stabilization import calibrate_recording
from steadyedge.outputs.video_file import write_video
from steadyedge.rig.schema import Calibration, Rig
from steadyedge_bridge.records import Float64Array, Frame, GyroSamples, OisSamples, TimestampArray

_SENSOR_MARGIN_NS = 500_000_000


@dataclass(frozen=True)
class ClipSource:
    name: str
    iter_frames: Callable[[], Iterable[Frame]]
    rig: Rig
    gyro: GyroSamples | None
    ois: OisSamples | None = None


@dataclass(frozen=True)
class BenchmarkClip:
    """A directory with a Y4M video, its sensor logs and a calibrated rig."""

    directory: Path
    frame_count: int

    @property
    def video_path(self) -> Path:
        return self.directory / "video.y4m"

    @property
    def rig_path(self) -> Path:
        return self.directory / "rig.toml"

    def open(self) -> Recording:
        return open_recording(self.directory, rig=self.rig_path)


def create_synthetic_source(size: tuple[int, int], frame_count: int) -> ClipSource:
    return ClipSource(
        "generated footage",
        lambda: generate_frames(size, frame_count),
        create_synthetic_rig(size),
        generate_gyro_samples(frame_count),
    )


def create_recording_source(recording: Recording) -> ClipSource:
    """Calibrate a user's recording. The gyro is omitted if its extrinsics cannot be estimated."""
    rig = calibrate_recording(recording).rig
    gyro = recording.gyro if rig.calibration.camera_from_gyro else None
    # `frames.csv` has no column for a per-frame readout time, so store the first frame's in the rig.
    readout_ns = next(recording.frames()).readout_ns
    readout_rig = Rig(calibration=Calibration(readout_s=None if readout_ns is None else readout_ns / 1e9))
    return ClipSource(
        str(recording.footage.path),
        recording.frames,
        rig.with_defaults_from(readout_rig),
        gyro,
        recording.ois if gyro else None,
    )


def write_clip(directory: Path, source: ClipSource, max_frame_count: int) -> BenchmarkClip:
    directory.mkdir()
    frame_timings: list[tuple[int, int]] = []

    def iter_timestamped_frames() -> Iterator[tuple[Frame, int]]:
        for frame in islice(source.iter_frames(), max_frame_count):
            frame_timings.append((frame.time_ns, frame.exposure_ns))
            yield frame, frame.time_ns

    write_video(BenchmarkClip(directory, 0).video_path, iter_timestamped_frames())
    clip = BenchmarkClip(directory, len(frame_timings))
    clip.rig_path.write_text(source.rig.to_toml(), encoding="utf-8")
    time_ns, exposure_ns = np.array(frame_timings).T
    _write_table(directory / "frames.csv", "t_s,exposure_s", time_ns, exposure_ns / 1e9)
    range_ns = time_ns[[0, -1]] + round((source.rig.calibration.offset_s or 0) * 1e9)
    range_ns += -_SENSOR_MARGIN_NS, _SENSOR_MARGIN_NS
    if gyro := source.gyro:
        window = slice(*np.searchsorted(gyro.time_ns, range_ns))
        _write_table(directory / "gyro.csv", "t_s,wx,wy,wz", gyro.time_ns[window], gyro.rate_rad_s[window])
    if ois := source.ois:
        window = slice(*np.searchsorted(ois.time_ns, range_ns))
        _write_table(directory / "ois.csv", "t_s,x,y", ois.time_ns[window], ois.position[window])
    return clip


def _write_table(path: Path, header: str, time_ns: TimestampArray, values: Float64Array) -> None:
    np.savetxt(path, np.column_stack([time_ns / 1e9, values]), "%.6f", ",", header=header, comments="")
