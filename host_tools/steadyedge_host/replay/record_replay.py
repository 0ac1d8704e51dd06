"""Replays a stabilized run from its logged records. Video is decoded only for output frames."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from steadyedge.core.pose_core import PoseCore
from steadyedge.core.record_processor import RecordProcessor
from steadyedge.core.records import FrameRecord, FrameTransform, Record
from steadyedge.core.snapshot import StateFormatError
from steadyedge.log.entries import FrameInfo, Gap, LoggedTransform, StateSnapshot
from steadyedge.log.reader import Log
from steadyedge.log.recording import emit_data_loss, frames_of
from steadyedge.rig.schema import Rig
from steadyedge.rig.stabilization import MAX_LOOKAHEAD
from steadyedge.stabilizer import SteadyFrame
from steadyedge.warp.warper import Warper
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples
from steadyedge_host.replay.verifier import PoseVerifier

_ENTRY_TYPES = (StateSnapshot, Rig, GyroSamples, OisSamples, FrameRecord, FrameInfo, LoggedTransform)
_MAX_RECENT_FRAMES = 2 * MAX_LOOKAHEAD
_MAX_UNMATCHED_TRANSFORMS = 1000
"""Frames that the board dropped have no logged transform, so their replayed transforms stay unmatched."""


class RecordReplay:
    """Feeds a log's records to a pose core with the settings of `rig`.

    With `use_snapshots` the replay reproduces the board: it restores each snapshot and repeats each flush.
    Otherwise one new core processes the whole log. Without `use_logged_calibration`, the lens and the
    calibration of `rig` apply throughout.
    """

    def __init__(
        self,
        log: Log,
        rig: Rig,
        *,
        use_snapshots: bool,
        use_logged_calibration: bool = True,
        verifier: PoseVerifier | None = None,
    ) -> None:
        self.rig, self.verifier = rig, verifier
        self._log, self._use_snapshots, self._use_logged_calibration = (
            log,
            use_snapshots,
            use_logged_calibration,
        )
        # The logged time offset drifts from the run's first frame, which may precede these segments.
        drift_origin_ns = log.header.drift_origin_ns if use_logged_calibration else None
        self._processor = RecordProcessor(rig, drift_origin_ns=drift_origin_ns)
        self._frame_size: tuple[int, int] | None = None
        self._has_records = False
        self._is_synchronized = False
        """Whether the core's state equals the board's."""
        self._unmatched_transforms: deque[LoggedTransform] = deque(maxlen=_MAX_UNMATCHED_TRANSFORMS)
        self._recent_frame_infos: deque[FrameInfo] = deque(maxlen=_MAX_RECENT_FRAMES)
        self._flushed_times_ns: set[int] = set()
        self._output_frame_count = 0

    def iter_transforms(self) -> Iterator[FrameTransform]:
        for transform in self._process_entries():
            if transform.time_ns not in self._flushed_times_ns:
                self._output_frame_count += 1
                yield transform

    def iter_frames(self, start_ns: int | None = None) -> Iterator[SteadyFrame]:
        """Yield the stabilized frames from `start_ns` on, omitting those whose input image was not logged."""
        frames, warper = frames_of(self._log, start_ns), Warper()
        frame = next(frames, None)
        for transform in self.iter_transforms():
            image_ns = transform.time_ns if transform.source_time_ns is None else transform.source_time_ns
            while frame is not None and frame.time_ns < image_ns:
                frame = next(frames, None)
            if frame is not None and frame.time_ns == image_ns:
                yield SteadyFrame.from_input(self._attach_metadata(frame), transform, warper)

    def get_stats(self) -> dict[str, Any]:
        return self._processor.get_stats(self._output_frame_count)

    def _attach_metadata(self, frame: Frame) -> Frame:
        """Return `frame` with the logged exposure, readout time and gain, which the video stream lacks."""
        for frame_info in reversed(self._recent_frame_infos):
            if (timing := frame_info.timing).time_ns == frame.time_ns:
                return replace(
                    frame, exposure_ns=timing.exposure_ns, readout_ns=timing.readout_ns, gain=frame_info.gain
                )
        return frame

    def _process_entries(self) -> Iterator[FrameTransform]:
        for entry in self._log.entries(_ENTRY_TYPES):
            if isinstance(entry, FrameInfo):
                self._frame_size = self._frame_size or entry.size
                self._recent_frame_infos.append(entry)
            elif isinstance(entry, StateSnapshot):
                self._frame_size = entry.size
                if self._use_snapshots:
                    yield from self._restore_snapshot(entry)
            elif isinstance(entry, LoggedTransform):
                yield from self._match_transform(entry)
            elif isinstance(entry, Record):
                yield from self._push_record(entry)
            else:
                emit_data_loss(self._log, entry)
                if isinstance(entry, Gap):
                    self._lose_synchronization()
        yield from self._processor.flush()

    def _push_record(self, record: Record) -> list[FrameTransform]:
        if isinstance(record, Rig) and not self._use_logged_calibration:
            return []
        if isinstance(record, FrameRecord) and self._processor.core is None:
            if self._frame_size is None:
                return []
            self._processor.start_core(self._frame_size)
        self._has_records = True
        return self._queue_for_matching(self._processor.push_record(record))

    def _restore_snapshot(self, snapshot: StateSnapshot) -> Iterator[FrameTransform]:
        """Restore the pose core from `snapshot`.

        Every snapshot is restored, so that rounding differences between processors cannot accumulate.
        """
        try:
            core = PoseCore.from_state_json(self.rig, snapshot.state_json)
        except StateFormatError as error:
            if self._processor.core is None and not self._has_records:
                message = f"{self._log.path}: {error} The replay starts from the initial state."
                emit_diagnostic("replay.state_not_restored", message, cause=error.code)
                header = self._log.header
                self._is_synchronized = header.segment_index == 0 and header.drift_origin_ns is None
            return
        if self._processor.core is not None and not self._is_synchronized:
            flushed_transforms = self._processor.flush()
            yield from flushed_transforms
            # The restored core may output the same frames again.
            self._flushed_times_ns = {transform.time_ns for transform in flushed_transforms}
        self._processor.replace_core(core)
        self._is_synchronized = True

    def _lose_synchronization(self) -> None:
        self._is_synchronized = False
        self._unmatched_transforms.clear()
        if self.verifier:
            self.verifier.reset_matching()

    def _queue_for_matching(self, transforms: list[FrameTransform]) -> list[FrameTransform]:
        if self._is_synchronized:
            self._unmatched_transforms.extend(map(LoggedTransform.from_transform, transforms))
        return transforms

    def _match_transform(self, logged: LoggedTransform) -> list[FrameTransform]:
        """Verify `logged`. If it shows that the board flushed its core, flush and return the transforms."""
        if not self._is_synchronized or self._processor.core is None:
            if self.verifier:
                self.verifier.skipped_count += 1
            return []
        status, flushed_transforms = self._processor.core.status, []
        replayed = self._pop_transform(logged.time_ns)
        if replayed is None and logged.time_ns in status.pending_times_ns:
            flushed_transforms = self._queue_for_matching(self._processor.flush())
            replayed = self._pop_transform(logged.time_ns)
        if self.verifier:
            self.verifier.verify_transform(logged, replayed, status.lens.focal_px[0])
        return flushed_transforms

    def _pop_transform(self, time_ns: int) -> LoggedTransform | None:
        """Remove and return the replayed transform at `time_ns`, and discard those queued before it."""
        if not any(transform.time_ns == time_ns for transform in self._unmatched_transforms):
            return None
        while (transform := self._unmatched_transforms.popleft()).time_ns != time_ns:
            pass
        return transform
