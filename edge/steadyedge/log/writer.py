"""Records a field log without blocking the caller on the encoder or the disk."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from steadyedge.log import messages
from steadyedge.log.directories import create_log_directory
from steadyedge.log.disk_thread import DiskThread
from steadyedge.log.encoder_thread import LogEncoderThread
from steadyedge.log.entries import (
    EVENTS_TOPIC,
    HEALTH_TOPIC,
    MARKERS_TOPIC,
    USER_TOPIC_PREFIX,
    LogQuality,
    Note,
    RosMessage,
    SegmentHeader,
    StateSnapshot,
)
from steadyedge.log.limits import LogLimits
from steadyedge.log.versions import get_software_versions
from steadyedge.motion.records import FrameTiming
from steadyedge.rig.schema import Rig
from steadyedge.runtime.disk import Disk
from steadyedge_bridge.clock import Clock, MonotonicClock
from steadyedge_bridge.diagnostics import Diagnostic, Level
from steadyedge_bridge.errors import ConfigError, OutputError
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples

if TYPE_CHECKING:
    from steadyedge.core.records import FrameTransform, Record
    from steadyedge.stabilizer import Stabilizer

_CHANNEL_NAME_PATTERN = re.compile(r"[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)
_MAX_USER_CHANNEL_COUNT = 1000
_EXTRA_STILL_CAPACITY = 4
"""The number of queue slots for stills in addition to `LogLimits.max_queued_frames`."""
_MIN_RATE_ESTIMATE_S = 2.0
_DISK_BACKLOG_DIAGNOSTIC = Diagnostic(
    "log.disk_backlog", "warning", "The disk is too slow, so images are not logged."
)


@dataclass(frozen=True)
class LogStatus:
    is_recording: bool
    failure: Diagnostic | None
    """The error that ended the log before `close`, or None. The writer does not publish this diagnostic."""
    written_bytes: int
    free_bytes: int
    remaining_hours: float | None
    """Estimated time until the disk is full, from `free_bytes` and the mean write rate.

    None for the first 2 s.
    """
    frame_count: int
    """The number of frames whose metadata is logged."""
    dropped_image_count: int
    """The number of frames that were dropped, or logged without their image."""
    dropped_still_count: int
    dropped_entry_count: int
    """The number of entries dropped after a failure, or after the disk has blocked for minutes."""
    queued_entry_count: int
    """The number of entries in the encoder thread's queue."""
    backlog_bytes: int
    backlog_s: float
    """`backlog_bytes` and `backlog_s` are the size and the age of the encoded data queued for the disk."""

    def to_stats(self) -> dict[str, Any]:
        """Return the status under the released keys of `Live.stats()["log"]` and the `/health` topic."""
        return {
            "is_recording": self.is_recording,
            "fault": self.failure.text if self.failure else None,
            "bytes_written": self.written_bytes,
            "free_bytes": self.free_bytes,
            "hours_left": self.remaining_hours,
            "frames": self.frame_count,
            "pictures_dropped": self.dropped_image_count,
            "stills_dropped": self.dropped_still_count,
            "entries_dropped": self.dropped_entry_count,
        }


class LogWriter:
    """Logs to the next `log-NNNN` in `parent_directory`, until it is closed or the disk is nearly full.

    The `add_*` methods only enqueue, are thread-safe, and do nothing once the log has ended. The caller may
    reuse a frame's planes afterwards, but must not modify a record's arrays. With a `stabilizer`, which may
    already be running, pass every record from its `on_record` to `add_record`, and every `SteadyFrame.shot`
    to `add_shot`. `rig` holds the current calibration. `clock` is the clock of the frame timestamps.
    """

    def __init__(
        self,
        parent_directory: str | PathLike[str],
        rig: Rig,
        stabilizer: "Stabilizer | None" = None,
        *,
        quality: LogQuality = "standard",
        segment_s: float = 60.0,
        clock: Clock | None = None,
        utc_ns: Callable[[], int] = time.time_ns,
        limits: LogLimits | None = None,
        disk: Disk | None = None,
    ) -> None:
        self._limits, self._clock, disk = limits or LogLimits(), clock or MonotonicClock(), disk or Disk()
        if quality not in get_args(LogQuality):
            raise ConfigError(
                f"Invalid log quality {quality!r}. Use one of {', '.join(get_args(LogQuality))}.",
                code="log.invalid_quality",
            )
        self.directory = create_log_directory(Path(parent_directory))
        if (free_bytes := disk.get_free_bytes(self.directory)) < self._limits.reserve_bytes:
            self.directory.rmdir()
            raise OutputError(
                f"{parent_directory}: only {free_bytes >> 20} MB are free, and a log requires "
                f"{self._limits.reserve_bytes >> 20} MB. Free some space.",
                code="log.disk_full",
            )
        if stabilizer is not None:
            rig = rig.with_values(stabilization=stabilizer.rig.stabilization)
        self._stabilizer, self._segment_duration_ns = stabilizer, round(segment_s * 1e9)
        software = get_software_versions(stabilizer.rig.stabilization if stabilizer else None)
        core_status = stabilizer.status if stabilizer else None
        drift_origin_ns = core_status.drift_origin_ns if core_status else None
        self._header = SegmentHeader(rig, 0, stabilizer is not None, quality, software, drift_origin_ns)
        self._lock = threading.Lock()
        self._needs_snapshot, self._is_closed, self._is_dropping_images = True, False, False
        self._segment_start_ns: int | None = None
        self._user_channels: set[str] = set()
        self._record_count = self._frame_count = self._submitted_frame_count = 0
        self._submitted_still_count = 0
        self._dropped_image_count = self._dropped_still_count = self._dropped_entry_count = 0
        self._start_ns = self._clock.now_ns()
        self._disk_thread = DiskThread(disk, self.directory)
        self._encoder = LogEncoderThread(
            self._header, self._disk_thread, quality, self._limits, self._clock, utc_ns
        )

    def __enter__(self) -> "LogWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def queued_frame_count(self) -> int:
        """The number of images queued for the encoder. It indicates CPU load, and not disk latency."""
        return (
            0 if self._encoder.failure else self._submitted_frame_count - self._encoder.processed_frame_count
        )

    def prepare(self, frame: Frame) -> None:
        """Open the video encoder for the format of `frame`.

        This holds the GIL. Call it before `add_frame`.
        """
        with self._lock:
            if self._header.quality != "none" and not self._frame_count:
                self._encoder.open_video_encoder(frame)

    def add_frame(self, frame: Frame, *, include_image: bool = True) -> None:
        """Log `frame` before it is pushed to the stabilizer.

        Its metadata is logged even without its image.
        """
        with self._lock:
            if not self._admit_entry():
                self._dropped_image_count += not self._is_closed
                return
            self._start_segment_if_due(frame.time_ns)
            self._frame_count += 1
            if self._header.quality == "none":
                include_image = False
            else:
                include_image = include_image and self._can_queue_image(self._limits.max_queued_frames)
                self._count_image(include_image)
            self._encoder.submit(
                self._encoder.write_frame,
                FrameTiming.from_frame(frame),
                frame.size,
                frame.gain,
                frame.to_owned() if include_image else None,
                notify=include_image,
            )

    def add_record(self, record: "Record", *, bypasses_core: bool = False) -> None:
        """Log IMU samples, OIS samples, a frame's optical flow or a new calibration.

        Set `bypasses_core` for samples that the stabilizer does not receive. Its state is then logged again
        before the next record, so that a replay resynchronizes.
        """
        if isinstance(record, GyroSamples | OisSamples) and not len(record.time_ns):
            return
        with self._lock:
            self._record_count += 1
            if isinstance(record, Rig):
                rig = self._header.rig.with_values(lens=record.lens, calibration=record.calibration)
                self._header = replace(self._header, rig=rig)
            if not self._admit_entry():
                self._needs_snapshot = True
                return
            sequence, now_ns = self._record_count % 2**32, self._clock.now_ns()
            if bypasses_core:
                self._needs_snapshot = True
            elif self._needs_snapshot and self._stabilizer and (core_status := self._stabilizer.status):
                # Serialize before the core changes its state. This takes about the core's processing time for
                # two frames.
                snapshot = StateSnapshot(core_status.frame_size, self._stabilizer.serialize_state())
                self._encoder.submit(self._encoder.write_state, snapshot, sequence, now_ns)
                self._needs_snapshot = False
            self._encoder.submit(self._encoder.write_record, record, sequence, now_ns)

    def add_shot(self, shot: "FrameTransform") -> None:
        """Log an output frame's transform, `SteadyFrame.shot`, before the next push to the stabilizer."""
        self._submit_entry(self._encoder.write_transform, shot)

    def add_still(self, frame: Frame, metadata: Mapping[str, Any] | None = None) -> bool:
        """Log `frame` losslessly, with JSON-compatible `metadata`. Return False if it was dropped."""
        with self._lock:
            max_queued_frames = self._limits.max_queued_frames + _EXTRA_STILL_CAPACITY
            if not (self._admit_entry() and self._can_queue_image(max_queued_frames)):
                self._dropped_still_count += 1
                return False
            self._submitted_frame_count += 1
            self._submitted_still_count += 1
            metadata_json = messages.to_json(dict(metadata or {}))
            self._encoder.submit(self._encoder.write_still, frame.to_owned(), metadata_json, notify=True)
            return True

    def add_health(self, values: Mapping[str, Any]) -> None:
        self._add_note(Note(HEALTH_TOPIC, self._clock.now_ns(), values=dict(values)))

    def add_event(self, text: str, level: Level = "warning") -> None:
        """Log a message on `/events`, such as a sensor's disconnection or recovery."""
        self._add_note(Note(EVENTS_TOPIC, self._clock.now_ns(), text, level=level))

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Log an event with the diagnostic's text, level, values and code."""
        self._add_note(Note.from_diagnostic(diagnostic, self._clock.now_ns()))

    def add_marker(self, text: str = "") -> None:
        self._add_note(Note(MARKERS_TOPIC, self._clock.now_ns(), text))

    def add_values(self, channel: str, values: Mapping[str, Any], time_ns: int | None = None) -> None:
        """Log JSON-compatible `values` on the topic `/user/CHANNEL`. `time_ns` defaults to now."""
        topic = self._register_user_topic(channel)
        self._add_note(Note(topic, self._resolve_time_ns(time_ns), values=dict(values)))

    def add_ros(
        self, channel: str, type_name: str, definition: str, data: bytes, time_ns: int | None = None
    ) -> None:
        """Log a CDR-encoded ROS 2 message on the topic `/user/CHANNEL`."""
        topic = self._register_user_topic(channel)
        message = RosMessage(topic, self._resolve_time_ns(time_ns), type_name, definition, bytes(data))
        self._submit_entry(self._encoder.write_ros_message, message)

    def status(self) -> LogStatus:
        disk_thread, failure = self._disk_thread, self._encoder.failure
        elapsed_s, remaining_hours = (self._clock.now_ns() - self._start_ns) / 1e9, None
        if elapsed_s >= _MIN_RATE_ESTIMATE_S and disk_thread.submitted_bytes:
            available_bytes = disk_thread.free_bytes - disk_thread.backlog_bytes - self._limits.reserve_bytes
            remaining_hours = max(available_bytes, 0) / disk_thread.submitted_bytes * elapsed_s / 3600
        frame_count, lost_entry_count = self._frame_count, 0
        lost_image_count, lost_still_count = (
            self._encoder.failed_image_count,
            self._encoder.failed_still_count,
        )
        if failure:  # Entries that were submitted but not written to the file are lost.
            stored_counts = disk_thread.stored_counts
            frame_count = stored_counts["frame"]
            if self._header.quality == "none":
                lost_image_count = self._frame_count - frame_count
            else:
                submitted_image_count = self._submitted_frame_count - self._submitted_still_count
                lost_image_count = submitted_image_count - stored_counts["image"]
            lost_still_count = self._submitted_still_count - stored_counts["still"]
            lost_entry_count = self._encoder.submitted_entry_count - stored_counts["entry"]
        return LogStatus(
            is_recording=not (failure or self._is_closed),
            failure=failure,
            written_bytes=disk_thread.completed_bytes,
            free_bytes=disk_thread.free_bytes,
            remaining_hours=remaining_hours,
            frame_count=frame_count,
            dropped_image_count=self._dropped_image_count + lost_image_count,
            dropped_still_count=self._dropped_still_count + lost_still_count,
            dropped_entry_count=self._dropped_entry_count + lost_entry_count,
            queued_entry_count=self._encoder.queued_entry_count,
            backlog_bytes=disk_thread.backlog_bytes,
            backlog_s=disk_thread.backlog_s,
        )

    def close(self, timeout_s: float | None = 10.0) -> LogStatus:
        """Finalize the log. It blocks for up to `timeout_s`, so do not call it from the capture thread."""
        self._is_closed = True
        self._encoder.close(timeout_s)
        return self.status()

    def _resolve_time_ns(self, time_ns: int | None) -> int:
        return self._clock.now_ns() if time_ns is None else int(time_ns)

    def _submit_entry(self, write_method: Callable[..., None], *arguments: Any) -> None:
        with self._lock:
            if self._admit_entry():
                self._encoder.submit(write_method, *arguments)

    def _add_note(self, note: Note) -> None:
        # Encode on the caller's thread, so that the caller may modify nested values afterwards.
        self._submit_entry(self._encoder.write_note, note.topic, note.time_ns, messages.encode_note(note))

    def _register_user_topic(self, channel: str) -> str:
        if channel not in self._user_channels:
            if not _CHANNEL_NAME_PATTERN.fullmatch(channel):
                raise ConfigError(
                    f"Invalid channel name {channel!r}. Use letters, digits, _ and /, as in 'gps/fix'.",
                    code="log.invalid_channel_name",
                )
            if len(self._user_channels) >= _MAX_USER_CHANNEL_COUNT:
                raise ConfigError(
                    f"Cannot add channel {channel!r}: the limit is {_MAX_USER_CHANNEL_COUNT} user channels.",
                    code="log.too_many_channels",
                )
            self._user_channels.add(channel)
        return USER_TOPIC_PREFIX + channel

    def _admit_entry(self) -> bool:
        """Return whether an entry may be queued.

        Count a rejected entry as dropped unless the log is closed.
        """
        if self._is_closed:
            return False
        is_dropped = (
            self._encoder.failure is not None
            or self._disk_thread.backlog_bytes > self._limits.max_backlog_bytes
            or self._encoder.queued_entry_count > self._limits.max_queued_entries
        )
        self._dropped_entry_count += is_dropped
        return not is_dropped

    def _can_queue_image(self, max_queued_frames: int) -> bool:
        return not self._is_video_backlog_exceeded() and self.queued_frame_count < max_queued_frames

    def _is_video_backlog_exceeded(self) -> bool:
        return (
            self._disk_thread.backlog_bytes > self._limits.max_video_backlog_bytes
            or self._disk_thread.backlog_s > self._limits.max_video_backlog_s
        )

    def _count_image(self, is_included: bool) -> None:
        self._submitted_frame_count += is_included
        self._dropped_image_count += not is_included
        is_backlog_exceeded = self._is_video_backlog_exceeded()
        if is_backlog_exceeded and not self._is_dropping_images and not is_included:
            self._encoder.submit(
                self._encoder.write_diagnostic, _DISK_BACKLOG_DIAGNOSTIC, self._clock.now_ns()
            )
        # Hysteresis: a marginally slow disk would otherwise be reported at every chunk.
        self._is_dropping_images = is_backlog_exceeded or (
            self._is_dropping_images and self._disk_thread.backlog_bytes > 0
        )

    def _start_segment_if_due(self, time_ns: int) -> None:
        if self._segment_start_ns is None:
            self._segment_start_ns = time_ns
            if self._header.drift_origin_ns is None:
                self._header = replace(self._header, drift_origin_ns=time_ns)
        elif (
            self._encoder.is_segment_due or abs(time_ns - self._segment_start_ns) >= self._segment_duration_ns
        ):
            self._segment_start_ns, self._needs_snapshot, self._encoder.is_segment_due = time_ns, True, False
            self._encoder.submit(self._encoder.write_header, self._header, time_ns)
