"""The work for each live frame: log the frame and its samples, stabilize it, and publish the result."""

import math
import time
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from steadyedge.board.hardware import Board
from steadyedge.board.playback import EndOfFrames
from steadyedge.live.burst_scheduler import BurstScheduler
from steadyedge.live.capture import FrameCapture, ReceivedFrame
from steadyedge.live.frame_queue import ConsumerFrameQueue
from steadyedge.live.load_shedding import FramePlan, LoadShedder
from steadyedge.live.log_controller import LogController
from steadyedge.live.statistics import DurationHistogram, FrameRateMeter, GyroTrace
from steadyedge.live.still_controller import StillController
from steadyedge.outputs.fan_out import FanOut
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples

if TYPE_CHECKING:
    from steadyedge.core.status import CoreStatus
    from steadyedge.live.self_calibration import SelfCalibration
    from steadyedge.stabilizer import Stabilizer, SteadyFrame

_FRAME_TIMEOUT_S = 0.1
_GYRO_TIMEOUTS_NS = (0, 8_000_000), (6_000_000, 20_000_000)
"""Pairs of (tolerated span of missing samples, timeout from the frame's arrival).

The core extrapolates over a few milliseconds. The longer timeout covers a FIFO poll and a slow bus transfer.
"""
_CAMERA_OUTAGE_THRESHOLD_NS = 5_000_000_000
OUTAGE_RETAINED_BATCH_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class PipelineStats:
    input_frame_count: int
    """The number of camera frames that entered the video, excluding burst frames and synthesized frames."""
    shed_flow_count: int
    shed_output_count: int
    shed_log_image_count: int
    shed_preview_count: int
    latency_p50_ms: float | None
    latency_p99_ms: float | None
    delay_p50_ms: float | None
    delay_p99_ms: float | None
    camera_rate_hz: float
    output_rate_hz: float | None
    """The output frame rate, or None without a stabilizer."""
    motion_source: str | None
    is_calibrating: bool
    is_gyro_rejected: bool


class Pipeline:
    """One thread calls `process_next_frame` until it returns False, then `flush`.

    Any thread may call the `get_` methods. Without a stabilizer, frames are only logged.
    """

    def __init__(
        self,
        *,
        board: Board,
        capture: FrameCapture,
        stabilizer: "Stabilizer | None",
        calibration: "SelfCalibration | None",
        load_shedder: LoadShedder,
        burst_scheduler: BurstScheduler,
        still_controller: StillController,
        log_controller: LogController,
        fan_out: FanOut,
        frame_queue: ConsumerFrameQueue,
        duration_s: float | None,
    ) -> None:
        self.rig = board.rig
        """The board's rig, updated with the latest result of self-calibration."""
        self._board, self._clock, self._period_ns = board, board.clock, board.camera.info.period_ns
        self._capture, self._stabilizer, self._calibration = capture, stabilizer, calibration
        self._load_shedder, self._log_controller = load_shedder, log_controller
        self._burst_scheduler, self._still_controller = burst_scheduler, still_controller
        self._fan_out, self._frame_queue = fan_out, frame_queue
        self._duration_ns = None if duration_s is None else round(duration_s * 1e9)

        self._start_ns: int | None = None
        self._first_frame_ns: int | None = None
        self._last_arrival_ns = 0
        self._heartbeat_s = time.monotonic()
        self._pending_batches: deque[list[GyroSamples | OisSamples]] = deque()
        self._pending_output_count = 0
        self._core_status: CoreStatus | None = None
        """The pose core's status at the end of the last processed frame."""
        self._last_video_frame: Frame | None = None
        self._last_steady_frame: SteadyFrame | None = None

        self._input_frame_count = self._shed_flow_count = self._shed_output_count = 0
        self._shed_log_image_count = self._shed_preview_count = 0
        self._latencies, self._delays = DurationHistogram(), DurationHistogram()
        self._camera_rate_meter = FrameRateMeter(board.camera.info.fps)
        self._output_rate_meter = FrameRateMeter(board.camera.info.fps)
        self._gyro_trace = GyroTrace()

    @property
    def heartbeat_s(self) -> float:
        """The older of the `time.monotonic()` values at which this loop and the capture loop last ran."""
        return min(self._heartbeat_s, self._capture.heartbeat_s)

    def process_next_frame(self) -> bool:
        """Process one frame, or only the sensor samples on timeout. Return whether the run continues."""
        self._heartbeat_s = time.monotonic()
        if self._start_ns is None:
            self._start_ns = self._last_arrival_ns = self._clock.now_ns()
        try:
            received = self._capture.get_frame(_FRAME_TIMEOUT_S)
        except EndOfFrames:
            return False
        if self._has_duration_elapsed(received, self._start_ns):
            return False
        with self._log_controller.frame_lock:
            if received:
                self._process_frame(received)
            else:
                outage_ns = self._clock.now_ns() - self._last_arrival_ns
                self._drain_sensors(is_camera_outage=outage_ns > _CAMERA_OUTAGE_THRESHOLD_NS)
            self._core_status = self._stabilizer.status if self._stabilizer else None
            self._burst_scheduler.advance_burst(
                received, self.rig, self._compute_pan_rate_rad_s(), self._capture.error_message
            )
        self._still_controller.request_still_if_due()
        return True

    def flush(self) -> None:
        """Stop capturing, and publish the frames that the look-ahead has buffered."""
        self._capture.request_stop()
        self._fan_out.increase_capacity(self._pending_output_count)
        with self._log_controller.frame_lock:
            self._drain_sensors()
            self._burst_scheduler.finish_requests(self.rig)
            if self._stabilizer:
                for steady_frame in self._stabilizer.flush():
                    self._publish_frame(steady_frame, is_flush=True)
                self._core_status = self._stabilizer.status

    def get_stats(self) -> PipelineStats:
        now_ns, steady_frame, core_status = self._clock.now_ns(), self._last_steady_frame, self._core_status
        return PipelineStats(
            input_frame_count=self._input_frame_count,
            shed_flow_count=self._shed_flow_count,
            shed_output_count=self._shed_output_count,
            shed_log_image_count=self._shed_log_image_count,
            shed_preview_count=self._shed_preview_count,
            latency_p50_ms=self._latencies.compute_percentile_ms(50),
            latency_p99_ms=self._latencies.compute_percentile_ms(99),
            delay_p50_ms=self._delays.compute_percentile_ms(50),
            delay_p99_ms=self._delays.compute_percentile_ms(99),
            camera_rate_hz=self._camera_rate_meter.compute_rate_hz(now_ns),
            output_rate_hz=self._output_rate_meter.compute_rate_hz(now_ns) if self._stabilizer else None,
            motion_source=steady_frame.shot.source if steady_frame else None,
            is_calibrating=bool(self._calibration and self._calibration.is_running),
            is_gyro_rejected=core_status is not None and not core_status.is_gyro_valid,
        )

    def get_preview_frames(self) -> list[Frame]:
        """Return the latest input frame and its output frame, if any.

        While the preview is shed, count the call in `shed_preview_count` and return an empty list.
        """
        if self._stabilizer:
            steady_frame = self._last_steady_frame
            frames = [steady_frame.input_frame, steady_frame.frame] if steady_frame else []
        else:
            frames = [self._last_video_frame] if self._last_video_frame else []
        if frames and not self._load_shedder.level.has_preview:
            self._shed_preview_count += 1
            return []
        return frames

    def get_gyro_trace(self) -> list[list[float]]:
        return self._gyro_trace.get_rows(self._clock.now_ns())

    def _has_duration_elapsed(self, received: ReceivedFrame | None, start_ns: int) -> bool:
        if self._duration_ns is None:
            return False
        if received is None:
            has_camera_failed = self._capture.error_message is not None
            return has_camera_failed and self._clock.now_ns() - start_ns > self._duration_ns
        if self._first_frame_ns is None:
            self._first_frame_ns = received.frame.time_ns
            return False
        return received.frame.time_ns - self._first_frame_ns > self._duration_ns - self._period_ns // 2

    def _process_frame(self, received: ReceivedFrame) -> None:
        frame, stabilizer = received.frame, self._stabilizer
        self._last_arrival_ns = received.arrival_ns
        self._camera_rate_meter.add_frame(received.arrival_ns)
        plan = self._plan_frame(received)
        synthesized_times_ns, is_video_frame = self._burst_scheduler.classify_frame(frame)
        if stabilizer:
            self._apply_new_calibration(stabilizer)
            self._wait_for_gyro(stabilizer, received)
        self._drain_sensors()
        if stabilizer and self._last_video_frame:
            for time_ns in synthesized_times_ns:
                self._count_planned_output(plan)
                self._publish_frames(stabilizer.synthesize_frame(time_ns, show=plan.render_output), received)
        if not is_video_frame:
            return
        self._last_video_frame = frame
        self._input_frame_count += 1
        if writer := self._log_controller.writer:
            writer.add_frame(frame, include_image=plan.log_image)
            self._shed_log_image_count += not plan.log_image
        if stabilizer:
            self._stabilize_frame(stabilizer, received, plan)

    def _plan_frame(self, received: ReceivedFrame) -> FramePlan:
        encoders = self._fan_out.encoder_worker, self._log_controller.writer
        queued_frame_count = max((encoder.queued_frame_count for encoder in encoders if encoder), default=0)
        backlog_ns = self._clock.now_ns() - received.arrival_ns + queued_frame_count * self._period_ns
        is_using_gyro = self._core_status is not None and self._core_status.is_using_gyro
        return self._load_shedder.plan_frame(backlog_ns / 1e9, needs_flow=not is_using_gyro)

    def _compute_pan_rate_rad_s(self) -> float:
        """Return the pan rate, which blurs a still but is excluded from the camera's `shake_rad_s`."""
        if self._core_status is None:
            return 0.0
        return math.hypot(*self._core_status.mean_delta_rotation_rad) * 1e9 / self._period_ns

    def _apply_new_calibration(self, stabilizer: "Stabilizer") -> None:
        if self._calibration and (rig := self._calibration.poll()):
            self.rig = rig
            stabilizer.push_record(rig)

    def _wait_for_gyro(self, stabilizer: "Stabilizer", received: ReceivedFrame) -> None:
        """Wait for the gyro samples of `received`, but only at look-ahead 0.

        With a look-ahead, the core tolerates samples that are one or two frames late.
        """
        sensors = self._board.sensors
        if sensors and not stabilizer.rig.stabilization.lookahead and self.rig.calibration.camera_from_gyro:
            required_until_ns = stabilizer.gyro_needed_until_ns(received.frame)
            for tolerance_ns, timeout_ns in _GYRO_TIMEOUTS_NS:
                sensors.wait_for(required_until_ns - tolerance_ns, received.arrival_ns + timeout_ns)

    def _stabilize_frame(self, stabilizer: "Stabilizer", received: ReceivedFrame, plan: FramePlan) -> None:
        self._shed_flow_count += not plan.use_flow
        self._count_planned_output(plan)
        steady_frames = stabilizer.push_frame(received.frame, use_flow=plan.use_flow, show=plan.render_output)
        self._publish_frames(steady_frames, received)
        if self._board.sensors is None and (core_status := stabilizer.status):
            # Without a gyro, the angular rate from optical flow limits the exposure time.
            rate_rad_s = np.array([core_status.delta_rotation_rad]) * (1e9 / self._period_ns)
            self._board.camera.feed_gyro(GyroSamples(np.array([received.arrival_ns]), rate_rad_s))

    def _count_planned_output(self, plan: FramePlan) -> None:
        if plan.render_output:
            self._pending_output_count += 1
        else:
            self._shed_output_count += 1

    def _publish_frames(self, steady_frames: list["SteadyFrame"], received: ReceivedFrame) -> None:
        for steady_frame in steady_frames:
            self._publish_frame(steady_frame)
            now_ns = self._clock.now_ns()
            self._latencies.add_duration(now_ns - received.arrival_ns)
            self._delays.add_duration(now_ns - steady_frame.time_ns)

    def _publish_frame(self, steady_frame: "SteadyFrame", *, is_flush: bool = False) -> None:
        self._fan_out.put_frame(steady_frame.frame)
        self._frame_queue.put_frame(steady_frame, is_flush=is_flush)
        if writer := self._log_controller.writer:
            writer.add_shot(steady_frame.shot)
        self._pending_output_count -= 1
        self._last_steady_frame = steady_frame
        self._output_rate_meter.add_frame(self._clock.now_ns())

    def _drain_sensors(self, *, is_camera_outage: bool = False) -> None:
        """Forward new sensor samples to their consumers.

        If `is_camera_outage`, all but the newest batches bypass the core, which would buffer them until the
        next frame.
        """
        sensors = self._board.sensors
        if sensors is None:
            return
        gyro, ois = sensors.take()
        if gyro:
            self._board.camera.feed_gyro(gyro)
            self._gyro_trace.add_samples(gyro)
        self._pending_batches.append([samples for samples in (gyro, ois) if samples])
        for samples in self._pending_batches[-1]:
            self._burst_scheduler.add_samples(samples)
        while len(self._pending_batches) > (OUTAGE_RETAINED_BATCH_COUNT if is_camera_outage else 0):
            for samples in self._pending_batches.popleft():
                if self._stabilizer and not is_camera_outage:
                    self._stabilizer.push_record(samples)
                elif writer := self._log_controller.writer:
                    writer.add_record(samples, bypasses_core=True)
