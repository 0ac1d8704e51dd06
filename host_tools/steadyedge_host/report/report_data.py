"""Collects the data of a report from a log or a video."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import dropwhile
from pathlib import Path

import numpy as np

from steadyedge.log.entries import LoggedTransform, Note, TimeReference
from steadyedge.log.reader import Log, LogEntry
from steadyedge.media.recording import Presentation, Recording
from steadyedge.media.video_reader import VideoFile
from steadyedge.rig.schema import Rig
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge_bridge.diagnostics import Diagnostic, DiagnosticCollector, emit_diagnostic
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import Float64Array, Frame, GyroSamples, OisSamples, TimestampArray
from steadyedge_host.replay.job import ReplayJob, apply_settings, open_replay
from steadyedge_host.replay.record_replay import RecordReplay
from steadyedge_host.replay.video_replay import VideoReplay
from steadyedge_host.report.pairing import pair_frames_by_time
from steadyedge_host.report.run_summary import NoteSummary, TrajectorySeries
from steadyedge_host.report.video_metrics import VideoMetrics, measure_frame_pairs
from steadyedge_host.streaming.log_stream import LogStream
from steadyedge_host.streaming.sensor_summary import SensorSummary

_STABILIZED_OUTPUT_NAME = "stabilized for this report"


@dataclass(frozen=True)
class ReportOptions:
    stabilized: Recording | None = None
    """The output to measure. If None, the input is replayed or stabilized."""
    start_s: float = 0.0
    duration_s: float = 30.0
    model_path: Path | None = None
    progress: ProgressCallback = ignore_progress
    requires_images: bool = False
    """True if the user passed an option that applies only to the measurement of frames."""


@dataclass(eq=False)
class ReportData:
    input_name: str
    size: tuple[int, int]
    frame_times_ns: TimestampArray
    rig: Rig
    gyro: SensorSummary[GyroSamples]
    ois: SensorSummary[OisSamples]
    exposure_ns: TimestampArray | None = None
    missing_image_count: int = 0
    metadata: dict[str, str] = field(default_factory=dict)
    """Additional rows of the summary table."""
    notes: NoteSummary = field(default_factory=NoteSummary)
    trajectories: TrajectorySeries = field(default_factory=TrajectorySeries)
    video_metrics: VideoMetrics | None = None
    output_name: str = ""
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def duration_s(self) -> float:
        return float(self.to_elapsed_s(int(self.frame_times_ns.max())))

    def to_elapsed_s(self, time_ns: TimestampArray | int) -> Float64Array:
        """Convert `time_ns` to seconds since the first frame."""
        return np.asarray((time_ns - self.frame_times_ns[0]) / 1e9)


def collect_report_data(source: Log | Recording, options: ReportOptions) -> ReportData:
    collector = DiagnosticCollector()
    for recording in (source, options.stabilized):
        if isinstance(recording, Recording):  # The recording emitted its diagnostics when it was opened.
            for diagnostic in recording.diagnostics:
                collector.add_diagnostic(diagnostic)
    with collector.capture():
        report = (
            _analyze_log(source, options) if isinstance(source, Log) else _analyze_recording(source, options)
        )
    report.trajectories.flush()
    report.diagnostics = collector.diagnostics
    return report


def _analyze_log(log: Log, options: ReportOptions) -> ReportData:
    header, trajectories, notes = log.header, TrajectorySeries(), NoteSummary()
    time_reference: TimeReference | None = None

    def add_entry(entry: LogEntry) -> None:
        nonlocal time_reference
        if isinstance(entry, LoggedTransform):
            trajectories.add_transform(entry)
        elif isinstance(entry, Note):
            notes.add_note(entry)
        elif isinstance(entry, TimeReference):
            time_reference = entry  # Keep the last entry: a board's wall clock is often set after boot.

    stream = LogStream(log, (LoggedTransform, Note, TimeReference), add_entry)
    log_index = stream.index
    if log_index.size is None:
        raise InputError(
            f"{log.path}: contains no frames, so there is nothing to report.", code="log.no_frames"
        )
    frame_table = log_index.get_frame_table()
    metadata = {
        "Video quality": header.quality,
        "Software": ", ".join(f"{name} {version}" for name, version in header.software.items()),
    }
    if time_reference is not None:
        start_utc_ns = time_reference.utc_ns + int(frame_table.time_ns[0]) - time_reference.time_ns
        start_time = datetime.fromtimestamp(start_utc_ns / 1e9, timezone.utc)
        metadata = {"Start time": f"{start_time:%Y-%m-%d %H:%M:%S} UTC, by the board's clock", **metadata}
    report = ReportData(
        str(log.path),
        log_index.size,
        frame_table.time_ns,
        log_index.rig,
        stream.gyro,
        stream.ois,
        exposure_ns=frame_table.exposure_ns,
        missing_image_count=0 if header.quality == "none" else int(np.sum(~frame_table.has_image)),
        metadata=metadata,
        notes=notes,
        trajectories=trajectories,
    )
    if not frame_table.has_image.any():
        if options.requires_images:
            raise ConfigError(
                f"{log.path}: contains no images to measure, so STABILIZED, --start, --seconds and --model "
                "have no effect. Remove them.",
                code="report.no_images",
            )
        return report
    interval_ns = _compute_interval_ns(report, options)
    if options.stabilized:
        original = stream.recording
        timed_pairs = pair_frames_by_time(original, options.stabilized, report.frame_times_ns, interval_ns[1])
        _compare_recordings(report, original, options.stabilized, interval_ns, options.progress, timed_pairs)
    else:
        replay = open_replay(log, ReplayJob(log.path, settings={"model": options.model_path}), stream)
        _measure_replay(report, replay, interval_ns, Presentation(), options.progress)
        report.output_name = "replay of the log" if header.is_stabilized else _STABILIZED_OUTPUT_NAME
    return report


def _analyze_recording(recording: Recording, options: ReportOptions) -> ReportData:
    footage, frame_times, metadata = recording.footage, recording.frame_times, {}
    if frame_times:
        frame_times_ns = frame_times.time_ns
    else:  # Read a long video's timestamps only up to the end of the measured interval.
        assert isinstance(footage, VideoFile)
        stop_ns = footage.start_ns + (options.start_s + options.duration_s + 1) * 1e9
        frame_times_ns = footage.read_frame_times_ns(stop_ns)
        if footage.start_ns + footage.duration_ns > stop_ns:
            metadata["Total duration"] = (
                f"{footage.duration_ns / 1e9:.1f} s; this report covers only the start"
            )
    gyro, ois = SensorSummary(GyroSamples), SensorSummary(OisSamples)
    if recording.gyro:
        gyro.add_block(recording.gyro)
    if recording.ois:
        ois.add_block(recording.ois)
    report = ReportData(
        str(footage.path),
        recording.size,
        frame_times_ns,
        recording.rig,
        gyro,
        ois,
        exposure_ns=frame_times.exposure_ns if frame_times else None,
        metadata=metadata,
    )
    interval_ns = _compute_interval_ns(report, options)
    if options.stabilized:
        _compare_recordings(report, recording, options.stabilized, interval_ns, options.progress)
    else:
        replay = VideoReplay(
            recording, apply_settings(recording.rig, {"model": options.model_path}, footage.path)
        )
        _measure_replay(report, replay, interval_ns, footage.presentation, options.progress)
        report.output_name = _STABILIZED_OUTPUT_NAME
    return report


def _compute_interval_ns(report: ReportData, options: ReportOptions) -> tuple[int, int]:
    """Return the start and stop times of the frames to measure."""
    first_ns, last_ns = int(report.frame_times_ns[0]), int(report.frame_times_ns.max())
    if options.start_s > report.duration_s:
        raise ConfigError(
            f"{report.input_name}: the start time {options.start_s:g} s exceeds the duration, "
            f"{report.duration_s:.1f} s.",
            code="report.start_out_of_range",
        )
    start_ns = first_ns + round(options.start_s * 1e9)
    return start_ns, min(start_ns + round(min(options.duration_s, report.duration_s + 1) * 1e9), last_ns)


def _measure_replay(
    report: ReportData,
    replay: RecordReplay | VideoReplay,
    interval_ns: tuple[int, int],
    presentation: Presentation,
    progress: ProgressCallback,
) -> None:
    has_logged_poses = len(report.trajectories) > 0

    def iter_frame_pairs() -> Iterator[tuple[Frame, Frame]]:
        for steady_frame in replay.iter_frames(interval_ns[0]):
            if not has_logged_poses:
                report.trajectories.add_transform(steady_frame.shot)
            yield steady_frame.input_frame, steady_frame.frame

    frame_pairs = progress(iter_frame_pairs(), "Measuring", _count_frames(report, interval_ns))
    report.video_metrics = measure_frame_pairs(
        frame_pairs, interval_ns, (presentation, presentation), include_translation=False
    )
    if isinstance(replay, VideoReplay):
        replay.stabilizer.publish_diagnostics()  # The replay may stop before it publishes diagnostics.
        report.rig = replay.rig


def _compare_recordings(
    report: ReportData,
    original: Recording,
    stabilized: Recording,
    interval_ns: tuple[int, int],
    progress: ProgressCallback,
    timed_pairs: Iterator[tuple[Frame, Frame]] | None = None,
) -> None:
    """Measure `stabilized` against `original`. If `timed_pairs` is None, frames are paired by index."""
    all_pairs = timed_pairs or zip(original.frames(), stabilized.frames(), strict=False)
    frame_pairs = dropwhile(lambda frame_pair: frame_pair[0].time_ns < interval_ns[0], all_pairs)
    report.video_metrics = measure_frame_pairs(
        progress(frame_pairs, "Measuring", _count_frames(report, interval_ns)),
        interval_ns,
        (original.footage.presentation, stabilized.footage.presentation),
        include_translation=not len(report.trajectories),
    )
    report.output_name = str(stabilized.footage.path)
    input_frame_count, output_frame_count = original.frame_count, stabilized.frame_count
    if input_frame_count and output_frame_count and input_frame_count != output_frame_count:
        emit_diagnostic(
            "report.frame_count_mismatch",
            f"{report.input_name} has {input_frame_count} frames and {report.output_name} has "
            f"{output_frame_count}. They are paired by {'time' if timed_pairs else 'index'} from the first "
            "frame, so the scores that compare them are valid only if both start at the same frame.",
            input_frame_count=input_frame_count,
            output_frame_count=output_frame_count,
        )


def _count_frames(report: ReportData, interval_ns: tuple[int, int]) -> int:
    return int(np.sum((report.frame_times_ns >= interval_ns[0]) & (report.frame_times_ns <= interval_ns[1])))
