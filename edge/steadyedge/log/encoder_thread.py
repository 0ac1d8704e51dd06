"""The thread that encodes a `LogWriter`'s entries in order and groups them into MCAP chunks."""

import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import av

from steadyedge.log import messages
from steadyedge.log.disk_thread import ContentCounts, DiskThread
from steadyedge.log.entries import (
    FrameInfo,
    LoggedTransform,
    LogQuality,
    Note,
    RosMessage,
    SegmentHeader,
    StateSnapshot,
    TimeReference,
)
from steadyedge.log.limits import LogLimits
from steadyedge.log.schemas import NOTE_TYPE, Channel
from steadyedge.log.segment import MESSAGE_OVERHEAD_BYTES, SegmentBuilder
from steadyedge.log.video import LogVideoEncoder
from steadyedge.motion.records import FrameTiming
from steadyedge.rig.schema import Rig
from steadyedge.runtime.bounded_queue import BoundedQueue
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples, TimestampArray

if TYPE_CHECKING:
    from steadyedge.core.records import FrameTransform, Record

_KEYFRAME_INTERVAL_NS = 450_000_000
"""Each keyframe starts a chunk, so the images of one chunk decode even if another chunk is corrupt."""
_MAX_UNFLUSHED_S = 0.6
_MAX_CHUNK_BYTES = 32 << 20
_SMALL_MESSAGES_BYTES = 4096
"""The bytes reserved in each segment for messages that are added without a segment size check."""
_POLL_INTERVAL_S = 0.05
_TIME_REFERENCE_INTERVAL_NS = 1_000_000_000
_MAX_CLOCK_READ_NS = 1_000_000
_WALL_CLOCK_STEP_THRESHOLD_NS = 500_000_000
_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


class _WriteTask(NamedTuple):
    enqueue_time_s: float
    write_method: Callable[..., None]
    arguments: tuple[Any, ...]


class LogEncoderThread:
    """Calls of `submit` must not overlap. The public `write_*` methods must only be passed to it."""

    def __init__(
        self,
        header: SegmentHeader,
        disk_thread: DiskThread,
        quality: LogQuality,
        limits: LogLimits,
        clock: Clock,
        read_utc_ns: Callable[[], int],
    ) -> None:
        self.failure: Diagnostic | None = None
        """The error that ended the log before `close`, or None."""
        self.failed_image_count = self.failed_still_count = 0
        self.submitted_entry_count = 0
        self.is_segment_due = False
        """Set once the segment has reached half of its maximum size. The caller clears it."""
        self.processed_frame_count = 0
        """The number of images and stills that this thread has processed."""
        self._disk_thread, self._limits, self._clock, self._read_utc_ns = (
            disk_thread,
            limits,
            clock,
            read_utc_ns,
        )
        self._video_encoder: LogVideoEncoder | None = LogVideoEncoder(quality)
        self._tasks = BoundedQueue[_WriteTask](capacity=None)  # `LogWriter` bounds `queued_entry_count`.
        self._segment: SegmentBuilder
        self._header: SegmentHeader | None = None
        self._oldest_unflushed_time_s: float | None = None
        self._last_keyframe_ns: int | None = None
        self._last_time_reference: TimeReference | None = None
        self._boot_id = _BOOT_ID_PATH.read_text().strip() if _BOOT_ID_PATH.exists() else ""
        self._needs_lens = True
        self._unflushed_counts: ContentCounts = Counter()
        self._has_requested_segment = self._has_reported_size_limit = False
        self._has_split_segment = False
        """If True, `is_segment_due` is not set again: a state snapshot alone could fill half a segment."""
        self.submit(self.write_header, header, clock.now_ns())
        self._thread_future = start_daemon_thread("log encoder", self._run_thread)

    @property
    def queued_entry_count(self) -> int:
        return len(self._tasks)

    def open_video_encoder(self, frame: Frame) -> None:
        """Call this only before the first frame is submitted, while the thread does not use the encoder."""
        if self._video_encoder:
            with suppress(av.FFmpegError):  # The first frame raises the error again, and logs it.
                self._video_encoder.get_encoder(frame)

    def submit(self, write_method: Callable[..., None], *arguments: Any, notify: bool = False) -> None:
        """Enqueue a call of `write_method`.

        Without `notify`, the task waits for the next image or poll, because each thread wake-up contends for
        the GIL.
        """
        self.submitted_entry_count += 1
        if self.failure is None:
            self._tasks.put(_WriteTask(time.monotonic(), write_method, arguments), notify=notify)

    def close(self, timeout_s: float | None) -> None:
        """Wait for the queued entries to reach the disk. A timeout sets `failure`."""
        self._tasks.close()
        if not wait([self._thread_future], timeout_s).done:
            text = f"the disk did not respond within {timeout_s} s, so the end of the log may be missing."
            self._set_failure("log.close_timeout", text, timeout_s=timeout_s)

    def write_header(self, header: SegmentHeader, time_ns: int) -> None:
        """Start the next segment. This replaces `header.segment_index`."""
        if self._header is not None:
            header = replace(header, segment_index=self._header.segment_index + 1)
            # End the previous segment with the new header. Otherwise a power loss before the next file exists
            # would be indistinguishable from a clean stop.
            self._segment.add_message(Channel.HEADER, time_ns, messages.encode_header(header))
            self._flush_chunk(finish=True)
        self._segment, self._header = SegmentBuilder(header, time_ns), header
        self._last_keyframe_ns, self._needs_lens, self._has_requested_segment = None, True, False

    def write_state(self, snapshot: StateSnapshot, sequence: int, time_ns: int) -> None:
        self._add_message(Channel.STATE, time_ns, messages.encode_state(snapshot), sequence)

    def write_record(self, record: "Record", sequence: int, time_ns: int) -> None:
        """All messages of `record` share `sequence`, which identifies the batch and reveals gaps."""
        if isinstance(record, GyroSamples):
            self._add_samples(Channel.IMU, record.time_ns, messages.encode_gyro_samples(record), sequence)
        elif isinstance(record, OisSamples):
            self._add_samples(Channel.OIS, record.time_ns, messages.encode_ois_samples(record), sequence)
        elif isinstance(record, Rig):
            self._add_message(Channel.RIG, time_ns, messages.encode_rig(record), sequence)
            assert self._header is not None
            self._header, self._needs_lens = replace(self._header, rig=record), True
        else:
            data = messages.encode_flow(record.timing, record.flow, record.is_synthesized)
            self._add_message(Channel.FLOW, record.timing.time_ns, data, sequence)

    def write_frame(
        self, timing: FrameTiming, size: tuple[int, int], gain: float | None, image: Frame | None
    ) -> None:
        has_image = image is not None and self._write_image(image)
        self.processed_frame_count += image is not None
        self.failed_image_count += image is not None and not has_image
        if self._header and self._header.drift_origin_ns is None:  # `_reserve_bytes` copies this header.
            self._header = replace(self._header, drift_origin_ns=timing.time_ns)
        time_ns, frame_info = timing.time_ns, FrameInfo(timing, size, gain, has_image)
        self._segment.add_message(Channel.FRAME, time_ns, messages.encode_frame_info(frame_info))
        self._unflushed_counts["frame"] += 1
        self._unflushed_counts["image"] += has_image
        if self._needs_lens and self._header and (lens := self._header.rig.lens):
            self._segment.add_message(
                Channel.LENS, time_ns, messages.encode_lens(time_ns, lens.scale_to_size(size))
            )
            self._needs_lens = False

    def write_transform(self, transform: "FrameTransform") -> None:
        time_ns, logged_transform = transform.time_ns, LoggedTransform.from_transform(transform)
        self._segment.add_message(Channel.SHOT, time_ns, messages.encode_transform(logged_transform))
        poses = {Channel.REAL: transform.world_from_real, Channel.VIRTUAL: transform.world_from_virtual}
        for channel, pose in poses.items():
            self._segment.add_message(channel, time_ns, messages.encode_orientation(time_ns, pose))

    def write_still(self, frame: Frame, metadata_json: str) -> None:
        data = messages.encode_still(frame, metadata_json)
        if self._admit_image(data):
            self._add_message(Channel.STILL, frame.time_ns, data)
            self._unflushed_counts["still"] += 1
        else:
            self.failed_still_count += 1
        self.processed_frame_count += 1

    def write_note(self, topic: str, time_ns: int, data: bytes) -> None:
        self._reserve_bytes(len(data))
        self._segment.add_message(self._segment.register_channel(topic, NOTE_TYPE), time_ns, data)

    def write_ros_message(self, message: RosMessage) -> None:
        self._reserve_bytes(len(message.data) + 2 * len(message.definition.encode()))
        channel_id = self._segment.register_channel(message.topic, message.type_name, message.definition)
        self._segment.add_message(channel_id, message.time_ns, message.data)

    def write_diagnostic(self, diagnostic: Diagnostic, time_ns: int) -> None:
        note = Note.from_diagnostic(diagnostic, time_ns)
        self._segment.add_message(Channel.EVENTS, time_ns, messages.encode_note(note))

    def _write_image(self, frame: Frame) -> bool:
        """Return False if the video encoder has failed, or if the image exceeds the file size limit."""
        if self._video_encoder is None:
            return False
        last_keyframe_ns = self._last_keyframe_ns
        is_keyframe = (
            last_keyframe_ns is None or not 0 <= frame.time_ns - last_keyframe_ns < _KEYFRAME_INTERVAL_NS
        )
        if is_keyframe and last_keyframe_ns is not None:
            self._flush_chunk()
        try:
            packet = self._video_encoder.encode_frame(frame, force_keyframe=is_keyframe)
        except av.FFmpegError as error:
            self._video_encoder = None
            text = f"The log's video encoder failed: {error.strerror}. Logging continues without images."
            self.write_diagnostic(Diagnostic("log.encoder_failed", "error", text), self._clock.now_ns())
            return False
        data = messages.encode_video_packet(packet)
        if not self._admit_image(data):
            self._last_keyframe_ns = None
            return False
        self._reserve_bytes(len(data))
        if is_keyframe:
            self._last_keyframe_ns = frame.time_ns
        elif self._last_keyframe_ns is None:  # A new chunk has started, and it requires a keyframe.
            return self._write_image(frame)
        self._segment.add_message(Channel.VIDEO, frame.time_ns, data)
        return True

    def _add_message(self, channel: Channel, time_ns: int, data: bytes, sequence: int = 0) -> None:
        self._reserve_bytes(len(data))
        self._segment.add_message(channel, time_ns, data, sequence)

    def _add_samples(
        self, channel: Channel, time_ns: TimestampArray, encoded_samples: Iterable[bytes], sequence: int
    ) -> None:
        samples = list(encoded_samples)
        self._reserve_bytes(sum(map(len, samples)) + len(samples) * MESSAGE_OVERHEAD_BYTES)
        self._segment.add_samples(channel, time_ns, samples, sequence)

    def _admit_image(self, data: bytes) -> bool:
        """Return whether `data` fits in an empty segment, and log the first time that it does not."""
        max_bytes = self._limits.max_segment_bytes
        if self._segment.initial_size_bytes + len(data) + _SMALL_MESSAGES_BYTES <= max_bytes:
            return True
        if not self._has_reported_size_limit:
            self._has_reported_size_limit = True
            text = f"Images that exceed the file size limit of {max_bytes} bytes are not logged."
            self.write_diagnostic(Diagnostic("log.file_size_limit", "warning", text), self._clock.now_ns())
        return False

    def _reserve_bytes(self, byte_count: int) -> None:
        """Flush the chunk if `byte_count` more bytes could exceed `max_segment_bytes`.

        Start a new segment if the flush is insufficient.
        """
        max_size_bytes = self._limits.max_segment_bytes - byte_count - _SMALL_MESSAGES_BYTES
        if self._header and self._segment.estimate_size_bytes() > max_size_bytes:
            self._flush_chunk()  # Compression may reduce the estimated size.
            if self._segment.estimate_size_bytes() > max_size_bytes:
                self._has_split_segment = True
                self.write_header(self._header, self._clock.now_ns())

    def _write_time_reference_if_due(self) -> None:
        previous, now_ns = self._last_time_reference, self._clock.now_ns()
        if previous is not None and now_ns - previous.time_ns < _TIME_REFERENCE_INTERVAL_NS:
            return
        utc_ns = self._read_utc_ns()
        # Discard the pair if another thread took the GIL between the two clock reads.
        if self._clock.now_ns() - now_ns > _MAX_CLOCK_READ_NS:
            return
        self._last_time_reference = reference = TimeReference(now_ns, utc_ns, self._boot_id)
        self._segment.add_message(Channel.CLOCK, now_ns, messages.encode_time_reference(reference))
        step_ns = utc_ns - previous.utc_ns - (now_ns - previous.time_ns) if previous else 0
        if abs(step_ns) > _WALL_CLOCK_STEP_THRESHOLD_NS:
            text = f"The wall clock stepped by {step_ns / 1e9:+.1f} s."
            diagnostic = Diagnostic("log.wall_clock_step", "warning", text, {"step_s": step_ns / 1e9})
            self.write_diagnostic(diagnostic, self._clock.now_ns())

    def _flush_chunk(self, *, finish: bool = False) -> None:
        segment, content_counts, self._unflushed_counts = self._segment, self._unflushed_counts, Counter()
        data = segment.flush_chunk(finish=finish)
        summary = segment.get_summary() if finish else None
        self._disk_thread.append_block(segment.file_name, data, content_counts, summary)
        self._oldest_unflushed_time_s = self._last_keyframe_ns = None
        is_half_full = 2 * segment.flushed_bytes > self._limits.max_segment_bytes
        if is_half_full and not (finish or self._has_requested_segment or self._has_split_segment):
            self.is_segment_due = self._has_requested_segment = True

    def _run_thread(self) -> None:
        try:
            with closing(self._disk_thread):
                self._write_until_closed()
        except Exception:
            traceback.print_exc()
            self._set_failure("log.internal_error", "the log stopped on an internal error.")
        self._tasks.close(discard=True)
        self._check_disk_error()

    def _write_until_closed(self) -> None:
        while self.failure is None and (not self._tasks.is_closed or len(self._tasks)):
            self._process_queued_tasks()
            self._check_free_space()
            self._check_disk_error()
            self._tasks.wait_for_item(_POLL_INTERVAL_S)
        if self.failure:
            self.write_diagnostic(self.failure, self._clock.now_ns())
        self._flush_chunk(finish=True)

    def _process_queued_tasks(self) -> None:
        # Dequeue one at a time, so that `queued_entry_count` includes the rest of the batch.
        for _ in range(len(self._tasks)):
            task = self._tasks.get()
            assert task is not None
            task.write_method(*task.arguments)
            self._unflushed_counts["entry"] += 1
            self._reserve_bytes(0)
            self._oldest_unflushed_time_s = self._oldest_unflushed_time_s or task.enqueue_time_s
            if self._segment.unflushed_bytes > _MAX_CHUNK_BYTES:
                self._flush_chunk()
        self._write_time_reference_if_due()
        self._reserve_bytes(0)
        if self._segment.unflushed_bytes:
            self._oldest_unflushed_time_s = self._oldest_unflushed_time_s or time.monotonic()
            if time.monotonic() - self._oldest_unflushed_time_s > _MAX_UNFLUSHED_S:
                self._flush_chunk()

    def _check_free_space(self) -> None:
        reserve_bytes = self._limits.reserve_bytes
        if self._disk_thread.free_bytes - self._disk_thread.backlog_bytes < reserve_bytes:
            text = f"the log was closed: the disk has under {reserve_bytes >> 20} MB free. Free some space."
            self._set_failure("log.disk_full", text, reserve_bytes=reserve_bytes)

    def _check_disk_error(self) -> None:
        if error := self._disk_thread.error:
            text = f"the log stopped because a disk write failed: {error.strerror}."
            self._set_failure("log.write_failed", text, errno=error.errno)

    def _set_failure(self, code: str, text: str, **values: object) -> None:
        self.failure = Diagnostic(code, "error", f"{self._disk_thread.directory}: {text}", values)
