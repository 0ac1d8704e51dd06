"""The replay of one log: a picklable job, and its statistics, diagnostics or error."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from steadyedge.core.pose_core import ALGORITHM_VERSION
from steadyedge.inputs.lens_profiles import fit_lens_to_size
from steadyedge.log.entries import FrameInfo, Still
from steadyedge.log.reader import Log
from steadyedge.log.recording import presentation_from_timestamps
from steadyedge.log.versions import get_algorithm_version
from steadyedge.outputs.video_file import write_video
from steadyedge.planning.factory import get_model_digest
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge.rig.schema import Rig
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge_bridge.diagnostics import Diagnostic, DiagnosticCollector, emit_diagnostic
from steadyedge_bridge.errors import ConfigError, InputError, OutputError, SteadyEdgeError
from steadyedge_bridge.records import Frame
from steadyedge_host.replay.record_replay import RecordReplay
from steadyedge_host.replay.trajectories import CameraTrajectories
from steadyedge_host.replay.verifier import PoseVerifier, get_default_tolerance_px
from steadyedge_host.replay.video_replay import VideoReplay
from steadyedge_host.streaming.log_stream import LogStream

_FRAME_RATE_SAMPLE_COUNT = 30


@dataclass(frozen=True)
class ReplayJob:
    log_path: Path
    output_path: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """Fields of `Stabilization` that override the logged settings. A value of None keeps the logged value."""
    rig: Rig | None = None
    """A rig whose lens and calibration override those in the log."""
    verify: bool = False
    tolerance_px: float | None = None
    progress: ProgressCallback = ignore_progress


@dataclass(frozen=True)
class ReplayResult:
    log_path: Path
    stats: dict[str, Any] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    error: SteadyEdgeError | None = None
    is_unverifiable: bool = False
    """True if verification was requested, but the log has a different algorithm version."""


def open_replay(log: Log, job: ReplayJob, stream: LogStream | None = None) -> RecordReplay | VideoReplay:
    """Return a replay of the records in `log`, or of its video if `log` is not stabilized.

    `stream` is the `LogStream` of `log`, if the caller has already created one.
    """
    if log.header.is_stabilized:
        return _open_record_replay(log, job)
    if not any(log.only(FrameInfo)) and any(log.only(Still)):
        raise InputError(
            f"{log.path}: contains a burst and no video. Restore it with `steadyedge replay --stills DIR`.",
            code="replay.burst_only",
        )
    if job.verify:
        raise InputError(
            f"{log.path}: was recorded without stabilization, so it has no poses to verify. "
            "Use a log from `steadyedge run --log`.",
            code="verify.not_stabilized",
        )
    stream = stream or LogStream(log)
    return VideoReplay(stream, _apply_overrides(stream.recording.rig, job, stream.recording.size))


def apply_settings(rig: Rig, settings: dict[str, Any], input_path: Path) -> Rig:
    """Return `rig` with `settings` applied. Raise ConfigError for a model that the planner would ignore."""
    rig = rig.with_stabilization(**settings)
    if settings.get("model") and rig.stabilization.planner == OptimizerPlanner.name:
        raise ConfigError(
            f"{input_path}: --model has no effect, because the planner is {OptimizerPlanner.name}. "
            "Remove --model, or replay with --planner learned.",
            code="option.conflict",
        )
    return rig


def run_job(job: ReplayJob) -> ReplayResult:
    """Run `job`. An error is returned in the result, so that one failed log does not abort a batch."""
    collector = DiagnosticCollector()
    try:
        with collector.capture():
            result = _replay_log(job)
    except SteadyEdgeError as error:
        result = ReplayResult(job.log_path, error=error)
    except OSError as error:
        error_type = OutputError if job.output_path else InputError
        result = ReplayResult(job.log_path, error=error_type(str(error), code="replay.io_error"))
    return replace(result, diagnostics=collector.diagnostics)


def _open_record_replay(log: Log, job: ReplayJob) -> RecordReplay:
    header = log.header
    frame_size = next((frame_info.size for frame_info in log.only(FrameInfo)), None) if job.rig else None
    rig = _apply_overrides(header.rig, job, frame_size)
    model_path = None if rig.stabilization.planner == OptimizerPlanner.name else rig.stabilization.model
    if model_path and model_path == header.rig.stabilization.model and not model_path.exists():
        raise InputError(
            f"{log.path}: its planner model, {model_path}, does not exist. Pass a copy with --model.",
            code="replay.model_missing",
        )
    # The digest identifies the board's model, which may have another path on this machine.
    is_same_model = model_path and get_model_digest(rig.stabilization) == header.software.get("model")
    if rig != header.rig.with_stabilization(model=model_path if is_same_model else None):
        if job.verify:
            raise ConfigError(
                f"{log.path}: --verify needs the logged rig and settings. Remove the overriding options.",
                code="verify.settings_changed",
            )
        return RecordReplay(log, rig, use_snapshots=False, use_logged_calibration=job.rig is None)
    if (log_version := get_algorithm_version(header.software)) != str(ALGORITHM_VERSION):
        # Restoring another algorithm's snapshots would make the virtual path jump at each segment.
        emit_diagnostic(
            "replay.algorithm_mismatch",
            f"{log.path}: was written by algorithm version {log_version}. This version of steadyedge has "
            f"algorithm version {ALGORITHM_VERSION} and cannot verify it, so the replayed poses may differ. "
            f"To verify it, install steadyedge {header.software.get('steadyedge')}.",
            log_version=log_version,
            algorithm_version=ALGORITHM_VERSION,
        )
        return RecordReplay(log, rig, use_snapshots=False)
    tolerance_px = get_default_tolerance_px(header) if job.tolerance_px is None else job.tolerance_px
    verifier = PoseVerifier(log.path, tolerance_px) if job.verify else None
    return RecordReplay(log, rig, use_snapshots=True, verifier=verifier)


def _apply_overrides(rig: Rig, job: ReplayJob, size: tuple[int, int] | None) -> Rig:
    if job.rig is not None:
        override_rig = fit_lens_to_size(job.rig, size, "--rig") if size else job.rig
        rig = override_rig.with_defaults_from(rig).with_values(stabilization=rig.stabilization)
        rig = rig.with_stabilization(**job.rig.stabilization.model_dump(exclude_unset=True))
    return apply_settings(rig, job.settings, job.log_path)


def _replay_log(job: ReplayJob) -> ReplayResult:
    log = Log(job.log_path)
    replay = open_replay(log, job)
    trajectories, start_s = CameraTrajectories(), time.perf_counter()
    if job.output_path:
        _write_replay_video(log, replay, job.output_path, trajectories, job.progress)
    else:
        for transform in job.progress(replay.iter_transforms(), "Replaying"):
            trajectories.add_transform(transform)
    if not len(trajectories):
        raise InputError(f"{log.path}: has no frames to replay.", code="replay.no_frames")
    stats = replay.get_stats()
    if job.output_path and (missing_count := stats["frames_out"] - len(trajectories)) > 0:
        emit_diagnostic(
            "replay.images_missing",
            f"{job.output_path}: omits {missing_count} frames whose images were not logged.",
            frame_count=missing_count,
        )
    trajectories.flush()
    duration_s = trajectories.duration_s
    real_mrad, virtual_mrad = trajectories.compute_mean_accelerations_mrad()
    stats |= {
        "seconds": duration_s,
        "times_real_time": duration_s / (time.perf_counter() - start_s),
        "jolt_real_mrad": real_mrad,
        "jolt_virtual_mrad": virtual_mrad,
        "margin_used_p99": trajectories.compute_margin_quantile(0.99),
    }
    verifier = replay.verifier if isinstance(replay, RecordReplay) else None
    if verifier is not None:
        if not verifier.verified_count:
            raise InputError(f"{log.path}: has no pose that can be verified.", code="verify.no_poses")
        stats |= {
            "poses_verified": verifier.verified_count,
            "poses_skipped": verifier.skipped_count,
            "worst_px": verifier.max_error_px,
        }
    return ReplayResult(job.log_path, stats, is_unverifiable=job.verify and verifier is None)


def _write_replay_video(
    log: Log,
    replay: RecordReplay | VideoReplay,
    output_path: Path,
    trajectories: CameraTrajectories,
    progress: ProgressCallback,
) -> None:
    """Write the frames of `replay` to `output_path`, and add their transforms to `trajectories`."""

    def iter_output_frames() -> Iterator[tuple[Frame, int]]:
        first_ns = None
        for steady_frame in replay.iter_frames():
            trajectories.add_transform(steady_frame.shot)
            first_ns = steady_frame.time_ns if first_ns is None else first_ns
            yield steady_frame.frame, steady_frame.time_ns - first_ns

    frame_infos = islice(log.only(FrameInfo), _FRAME_RATE_SAMPLE_COUNT)
    presentation = presentation_from_timestamps(
        np.array([frame_info.timing.time_ns for frame_info in frame_infos])
    )
    write_video(output_path, progress(iter_output_frames(), "Replaying"), presentation)
