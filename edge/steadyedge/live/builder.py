"""Opens the devices of a live run, constructs its components and registers their shutdown order."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadyedge.board.hardware import Board
from steadyedge.board.playback import open_live_board
from steadyedge.bursts.restore_queue import BurstRestoreQueue
from steadyedge.live.burst_scheduler import BurstScheduler
from steadyedge.live.capture import FrameCapture
from steadyedge.live.diagnostic_feed import DiagnosticFeed
from steadyedge.live.frame_queue import ConsumerFrameQueue
from steadyedge.live.load_shedding import LoadShedder
from steadyedge.live.log_controller import LogController
from steadyedge.live.monitor import HealthMonitor
from steadyedge.live.pipeline import Pipeline
from steadyedge.live.scheduler import Scheduler, SteppedScheduler, ThreadedScheduler
from steadyedge.live.status import FanOutStats, LiveStatus
from steadyedge.live.still_controller import StillController
from steadyedge.live.system_metrics import SystemMetricsSampler
from steadyedge.log.entries import LogQuality
from steadyedge.log.limits import LogLimits
from steadyedge.log.writer import LogWriter
from steadyedge.outputs.fan_out import FanOut, OutputTargets
from steadyedge.outputs.omitted_content import report_live_omissions
from steadyedge.rig.schema import Rig
from steadyedge.runtime.disk import Disk
from steadyedge_bridge.clock import Clock, MonotonicClock
from steadyedge_bridge.diagnostics import Diagnostic, emit_diagnostic
from steadyedge_bridge.errors import SteadyEdgeError
from steadyedge_bridge.records import Frame

if TYPE_CHECKING:
    from steadyedge.core.records import Record
    from steadyedge.live.self_calibration import SelfCalibration
    from steadyedge.stabilizer import Stabilizer

_LOG_QUEUE_DURATION_S = 0.5
"""This duration exceeds load shedding's reaction time, and is within the power-failure data loss limit."""
_STEPPED_LOG_QUEUE_DURATION_S = 10.0
"""The log queue's duration on a virtual clock.

Frames then arrive as fast as they are consumed, and the log never applies backpressure.
"""
_MAX_WARP_THREADS = 3


@dataclass(frozen=True, kw_only=True)
class LiveOptions:
    """The arguments of `Live`, normalized."""

    output_names: list[str]
    log_directory: Path
    is_log_requested: bool
    log_quality: LogQuality
    duration_s: float | None
    is_stabilized: bool
    bit_rate: float | None
    stills_directory: Path
    still_interval_s: float | None
    clock: Clock | None
    disk: Disk
    stabilization_settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class LiveComponents:
    """The objects to which `Live` delegates. No component has a reference to this container."""

    board: Board
    diagnostic_feed: DiagnosticFeed
    log_controller: LogController
    stabilizer: "Stabilizer | None"
    pipeline: Pipeline
    burst_scheduler: BurstScheduler
    still_controller: StillController
    scheduler: Scheduler
    start_log: Callable[[], LogWriter]
    get_status: Callable[[], LiveStatus]


def build_components(
    source: Board | Rig | str | Path | None, options: LiveOptions, cleanup: ExitStack
) -> LiveComponents:
    """Start a run on `source`.

    Closing `cleanup` ends the run, and closes the components in reverse order of registration.
    """
    log_controller = LogController()
    diagnostic_feed = DiagnosticFeed(log_controller.add_diagnostic)
    with diagnostic_feed.observe_diagnostics():  # The threads that start in this block inherit the observer.
        restore_queue = BurstRestoreQueue(options.stills_directory, options.disk)
        # `restore_queue` closes last, since it can be slow and needs no camera.
        cleanup.callback(restore_queue.close)
        board, targets = _open_board_and_targets(source, options, diagnostic_feed, cleanup)
        camera_info, is_real_time = board.camera.info, isinstance(board.clock, MonotonicClock)
        capture = FrameCapture(board)
        cleanup.callback(capture.close)
        # The log closes after the outputs, so that it records their final state.
        log_cleanup = cleanup.enter_context(ExitStack())

        output_size = board.rig.stabilization.size or camera_info.size
        fan_out = FanOut(
            targets,
            output_size,
            camera_info.fps,
            bit_rate=options.bit_rate,
            blocking=not is_real_time,
            presentation=board.presentation,
        )
        cleanup.callback(fan_out.close)
        stabilizer, calibration = None, None
        if options.is_stabilized:
            stabilizer, calibration = _create_stabilizer(board, log_controller, is_real_time, cleanup)
        lookahead = board.rig.stabilization.lookahead if stabilizer else 0
        load_shedder = LoadShedder(camera_info.fps, lookahead, is_enabled=is_real_time)
        burst_scheduler = BurstScheduler(board, log_controller)
        still_controller = StillController(
            burst_scheduler, restore_queue, board.clock, options.still_interval_s
        )
        frame_queue = ConsumerFrameQueue()
        pipeline = Pipeline(
            board=board,
            capture=capture,
            stabilizer=stabilizer,
            calibration=calibration,
            load_shedder=load_shedder,
            burst_scheduler=burst_scheduler,
            still_controller=still_controller,
            log_controller=log_controller,
            fan_out=fan_out,
            frame_queue=frame_queue,
            duration_s=options.duration_s,
        )
        is_log_primary = options.is_log_requested or not targets.file_paths
        metrics_sampler = SystemMetricsSampler(
            options.disk, options.log_directory if is_log_primary else targets.file_paths[0].parent
        )

        def get_status() -> LiveStatus:
            return LiveStatus(
                pipeline=pipeline.get_stats(),
                stabilizer_stats=stabilizer.stats() if stabilizer else None,
                capture=capture.get_stats(),
                sensors=board.sensors.health() if board.sensors else {},
                shedding_level=load_shedder.level,
                bursts=burst_scheduler.get_stats(),
                restoration=restore_queue.get_stats(),
                frame_queue=frame_queue.get_stats(),
                outputs=FanOutStats.from_fan_out(fan_out),
                log=log_controller.get_stats(),
                system=metrics_sampler.get_stats(),
            )

        def start_log() -> LogWriter:
            return log_controller.start_log(
                lambda: _open_log_writer(board, pipeline.rig, stabilizer, options, is_real_time),
                diagnostic_feed.get_recent_diagnostics,
            )

        def open_encoders(first_frame: Frame) -> None:
            fan_out.open_encoder(first_frame)
            if writer := log_controller.writer:
                writer.prepare(first_frame)

        monitor = HealthMonitor(board, get_status, metrics_sampler, log_controller)
        log_cleanup.callback(monitor.close_log)
        if options.is_log_requested:
            _start_initial_log(start_log, log_controller, options)
        scheduler: Scheduler
        if is_real_time:
            capture.start(open_encoders)
            scheduler = ThreadedScheduler(board, pipeline, frame_queue, monitor)
        else:
            scheduler = SteppedScheduler(board, pipeline, frame_queue, monitor, burst_scheduler)
        cleanup.callback(scheduler.close)
    return LiveComponents(
        board=board,
        diagnostic_feed=diagnostic_feed,
        log_controller=log_controller,
        stabilizer=stabilizer,
        pipeline=pipeline,
        burst_scheduler=burst_scheduler,
        still_controller=still_controller,
        scheduler=scheduler,
        start_log=start_log,
        get_status=get_status,
    )


def _open_board_and_targets(
    source: Board | Rig | str | Path | None,
    options: LiveOptions,
    diagnostic_feed: DiagnosticFeed,
    cleanup: ExitStack,
) -> tuple[Board, OutputTargets]:
    """Validate the settings and the outputs first, because opening a camera takes seconds."""
    if isinstance(source, Board):
        cleanup.enter_context(source)
        for diagnostic in source.diagnostics:  # These were emitted before the run's observer existed.
            diagnostic_feed.add_diagnostic(diagnostic)
    Rig().with_stabilization(**options.stabilization_settings)
    targets = OutputTargets(options.output_names, options.disk)
    if isinstance(source, Board):
        board = source
    else:
        board = cleanup.enter_context(open_live_board(source, options.clock))
    board.rig = board.rig.with_stabilization(**options.stabilization_settings)
    return board, targets


def _create_stabilizer(
    board: Board, log_controller: LogController, is_real_time: bool, cleanup: ExitStack
) -> "tuple[Stabilizer, SelfCalibration | None]":
    # These imports are deferred, so that a run that only records does not import numba.
    from steadyedge.live.self_calibration import SelfCalibration, create_initial_rig
    from steadyedge.live.warm_up import warm_up_kernels
    from steadyedge.stabilizer import Stabilizer

    calibration: SelfCalibration | None = None

    def forward_record(record: "Record") -> None:
        if writer := log_controller.writer:
            writer.add_record(record)
        if calibration:
            calibration.add_record(record)

    # The remaining CPU cores are left for the encoders.
    thread_count = min(max((os.cpu_count() or 1) // 2, 1), _MAX_WARP_THREADS)
    stabilizer = Stabilizer(board.rig, threads=thread_count, on_record=forward_record)
    cleanup.callback(stabilizer.close)
    lookahead = board.rig.stabilization.lookahead
    delay_ms = lookahead * board.camera.info.period_ns / 1e6
    emit_diagnostic(
        "run.lookahead_delay",
        f"A look-ahead of {lookahead} frames delays the video by {delay_ms:.0f} ms.",
        level="ok",
        lookahead=lookahead,
        delay_ms=delay_ms,
    )
    if initial_rig := create_initial_rig(board):
        calibration = SelfCalibration(board, initial_rig, in_background=is_real_time)
        cleanup.callback(calibration.close)
        if board.rig.calibration.camera_from_gyro is None:
            emit_diagnostic(
                "run.gyro_uncalibrated",
                "Using optical flow until the gyro is calibrated. Rotate the camera about each axis.",
                level="ok",
            )
    if is_real_time:
        warm_up_kernels(board.rig, board.camera.info.size)
    return stabilizer, calibration


def _open_log_writer(
    board: Board, rig: Rig, stabilizer: "Stabilizer | None", options: LiveOptions, is_real_time: bool
) -> LogWriter:
    queue_duration_s = _LOG_QUEUE_DURATION_S if is_real_time else _STEPPED_LOG_QUEUE_DURATION_S
    writer = LogWriter(
        options.log_directory,
        rig,
        stabilizer,
        quality=options.log_quality,
        clock=board.clock,
        limits=LogLimits(max_queued_frames=max(round(queue_duration_s * board.camera.info.fps), 2)),
        disk=options.disk,
    )
    if board.presentation:
        report_live_omissions(str(writer.directory), "log", board.presentation)
    return writer


def _start_initial_log(
    start_log: Callable[[], LogWriter], log_controller: LogController, options: LiveOptions
) -> None:
    try:
        start_log()
    except SteadyEdgeError as error:
        # A service that restarts on a full disk must still serve its streams.
        is_log_only_output = not options.is_stabilized or not options.output_names
        if is_log_only_output or not options.log_directory.is_dir():
            raise
        text = f"Continuing without a log. {error}"
        log_controller.report_failure(Diagnostic("log.start_failed", "error", text, {"cause": error.code}))
