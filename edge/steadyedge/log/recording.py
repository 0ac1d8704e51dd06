"""Reads a field log as a `Recording`, for `stabilize`, `calibrate` and `train`."""

from array import array
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from steadyedge.log.entries import Damage, FrameInfo, Gap, SegmentHeader
from steadyedge.log.reader import Log, LogEntry
from steadyedge.log.samples import SampleAccumulator
from steadyedge.log.video import decode_packets
from steadyedge.media.packet import EncodedPacket
from steadyedge.media.recording import FrameTimes, Presentation, Recording
from steadyedge.rig.schema import Rig
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples, TimestampArray


class FrameTable(NamedTuple):
    """One element per camera frame, in log order."""

    time_ns: TimestampArray
    exposure_ns: TimestampArray
    readout_ns: TimestampArray
    """Each frame's readout duration, or 0 if it is unknown."""
    has_image: NDArray[np.bool_]


class LogIndex:
    """Accumulates a log's frame metadata and latest calibration from its entries: 32 bytes for each frame."""

    ENTRY_TYPES = (SegmentHeader, Rig, FrameInfo)

    def __init__(self, log: Log) -> None:
        self.log, self.rig = log, log.header.rig
        self.size: tuple[int, int] | None = None
        self._frame_values = array("q")

    def add_entry(self, entry: LogEntry) -> None:
        """Accumulate `entry` if it is one of `ENTRY_TYPES`, and emit a diagnostic if it marks data loss."""
        if isinstance(entry, FrameInfo):
            self.size, timing = self.size or entry.size, entry.timing
            self._frame_values.extend(
                (timing.time_ns, timing.exposure_ns, timing.readout_ns or 0, entry.has_image)
            )
        elif isinstance(entry, SegmentHeader | Rig):
            self.rig = entry if isinstance(entry, Rig) else entry.rig
        else:
            emit_data_loss(self.log, entry)

    def get_frame_table(self) -> FrameTable:
        """Return views of the index, so call this only after the last `add_entry`."""
        columns = np.frombuffer(self._frame_values, np.int64).reshape(-1, 4).T
        return FrameTable(columns[0], columns[1], columns[2], columns[3] == 1)

    def create_recording(self) -> Recording:
        """Return the frames and the rig, without sensor samples."""
        frame_table = self.get_frame_table()
        frame_indices = np.flatnonzero(frame_table.has_image)
        if self.size is None or not len(frame_indices):
            raise InputError(
                f"{self.log.path}: contains no images. Record with a quality other than 'none'.",
                code="log.no_images",
            )
        if missing_image_count := len(frame_table.time_ns) - len(frame_indices):
            emit_diagnostic(
                "log.images_missing",
                f"{self.log.path}: {missing_image_count} frames were logged without an image.",
                frame_count=missing_image_count,
            )
        # Like `frames_of`, skip the frames whose timestamp does not increase.
        time_ns = frame_table.time_ns[frame_indices]
        frame_indices = frame_indices[np.r_[True, time_ns[1:] > np.maximum.accumulate(time_ns[:-1])]]
        time_ns = frame_table.time_ns[frame_indices]
        return Recording(
            LogFootage(self.log, self.size, time_ns),
            frame_times=FrameTimes(
                self.log.path,
                time_ns,
                frame_table.exposure_ns[frame_indices],
                frame_table.readout_ns[frame_indices],
            ),
            rig=_apply_clock_drift(self.rig, self.log.header, int(time_ns[0])),
            input_paths=list(self.log.segment_paths),
        )


class LogFootage:
    """The `Footage` of a log. Its presentation times start at 0."""

    def __init__(self, log: Log, size: tuple[int, int], time_ns: TimestampArray) -> None:
        self.log, self.path, self.size, self.frame_count = log, log.path, size, len(time_ns)
        self._first_frame_ns = int(time_ns[0])
        self.start_ns, self.duration_ns = 0, int(time_ns[-1]) - self._first_frame_ns
        self.presentation = presentation_from_timestamps(time_ns)

    def frames(self) -> Iterator[Frame]:
        # Stop at `frame_count`, because a running writer may have appended frames since the log was indexed.
        for _, frame in zip(range(self.frame_count), frames_of(self.log), strict=False):
            yield replace(frame, time_ns=frame.time_ns - self._first_frame_ns)


def read_log_recording(path: Path) -> Recording:
    """Load all of the log's sensor samples. `steadyedge.log.samples` streams them instead."""
    log_index = LogIndex(Log(path))
    gyro_accumulator, ois_accumulator = SampleAccumulator(GyroSamples), SampleAccumulator(OisSamples)
    for entry in log_index.log.entries((*LogIndex.ENTRY_TYPES, GyroSamples, OisSamples)):
        if isinstance(entry, GyroSamples):
            gyro_accumulator.add_batch(entry)
        elif isinstance(entry, OisSamples):
            ois_accumulator.add_batch(entry)
        else:
            log_index.add_entry(entry)
    recording = log_index.create_recording()
    gyro, ois = gyro_accumulator.get_samples(), ois_accumulator.get_samples()
    recording.gyro = gyro if len(gyro.time_ns) > 1 else None
    recording.ois = ois if len(ois.time_ns) > 1 else None
    return recording


def emit_data_loss(log: Log, entry: LogEntry) -> None:
    """Emit a diagnostic if `entry` is a `Gap` or a `Damage`."""
    if isinstance(entry, Gap):
        emit_diagnostic(
            "log.records_missing",
            f"{log.path}: {entry.record_count} consecutive sensor and optical flow records are missing.",
            record_count=entry.record_count,
        )
    elif isinstance(entry, Damage):
        emit_diagnostic(entry.code, entry.text)


def frames_of(log: Log, start_ns: int | None = None) -> Iterator[Frame]:
    """Decode the video of `log`, starting at `start_ns`.

    Frames have strictly increasing camera timestamps.
    """
    last_time_ns = None if start_ns is None else start_ns - 1
    try:
        for frame in decode_packets(_seek_packets(log, start_ns)):
            if last_time_ns is None or frame.time_ns > last_time_ns:
                last_time_ns = frame.time_ns
                yield frame
    except av.FFmpegError as error:
        raise InputError(
            f"{log.path}: the video cannot be decoded: {error.strerror}.", code="log.video_corrupt"
        ) from error


def presentation_from_timestamps(time_ns: TimestampArray) -> Presentation:
    period_ns = int(np.median(np.diff(time_ns))) if len(time_ns) > 1 else 0
    return (
        Presentation(Fraction(10**9, period_ns).limit_denominator(1001)) if period_ns > 0 else Presentation()
    )


def _apply_clock_drift(rig: Rig, header: SegmentHeader, time_ns: int) -> Rig:
    """Return `rig` with its time offset extrapolated to `time_ns`, the stabilizer's start time."""
    calibration = rig.calibration
    if not calibration.drift or header.drift_origin_ns is None:
        return rig
    offset_s = (calibration.offset_s or 0) + calibration.drift * (time_ns - header.drift_origin_ns) / 1e9
    return rig.with_calibration(offset_s=offset_s)


def _seek_packets(log: Log, start_ns: int | None) -> Iterator[EncodedPacket]:
    """Yield packets, starting at the keyframe that decoding from `start_ns` requires.

    Each chunk's first packet is a keyframe.
    """
    packets = log.only(EncodedPacket)
    packets_since_keyframe: list[EncodedPacket] = []
    for packet in packets:
        packets_since_keyframe = [packet] if packet.is_keyframe else [*packets_since_keyframe, packet]
        if start_ns is None or packet.time_ns >= start_ns:
            break
    yield from packets_since_keyframe
    yield from packets
