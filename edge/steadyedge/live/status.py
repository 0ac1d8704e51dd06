"""The typed status of a live run, and its encoding as the released stats dictionary."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steadyedge.bursts.restore_queue import RestoreStats
from steadyedge.live.burst_scheduler import BurstStats
from steadyedge.live.capture import CaptureStats
from steadyedge.live.frame_queue import FrameQueueStats
from steadyedge.live.load_shedding import SheddingLevel
from steadyedge.live.log_controller import LogStats
from steadyedge.live.pipeline import PipelineStats
from steadyedge.live.system_metrics import SystemMetrics
from steadyedge.outputs.fan_out import FanOut, SinkStats
from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.sensor import SensorHealth


@dataclass(frozen=True, kw_only=True)
class FanOutStats:
    codec: str | None
    encoder_rejected_frame_count: int
    encoder_lag_frame_count: int
    sinks: list[SinkStats]
    failures: list[Diagnostic]
    has_file_failure: bool
    is_only_pipe_closed: bool

    @classmethod
    def from_fan_out(cls, fan_out: FanOut) -> "FanOutStats":
        return cls(
            codec=fan_out.codec,
            encoder_rejected_frame_count=fan_out.encoder_rejected_frame_count,
            encoder_lag_frame_count=fan_out.encoder_lag_frame_count,
            sinks=fan_out.get_sink_stats(),
            failures=fan_out.failures,
            has_file_failure=fan_out.has_file_failure,
            is_only_pipe_closed=fan_out.is_only_pipe_closed,
        )


@dataclass(frozen=True, kw_only=True)
class LiveStatus:
    """A snapshot of every component's statistics. It is not atomic, so counters may differ by one frame."""

    pipeline: PipelineStats
    stabilizer_stats: Mapping[str, Any] | None
    """The result of `Stabilizer.stats`. None if the run only records."""
    capture: CaptureStats
    sensors: Mapping[str, SensorHealth]
    shedding_level: SheddingLevel
    bursts: BurstStats
    restoration: RestoreStats
    frame_queue: FrameQueueStats
    outputs: FanOutStats
    log: LogStats
    system: SystemMetrics

    @property
    def input_frame_count(self) -> int:
        """The number of input frames. The stabilizer's count, if used, includes synthesized frames."""
        stats = self.stabilizer_stats
        return int(stats["frames_in"]) if stats else self.pipeline.input_frame_count

    @property
    def dropped_frame_count(self) -> int:
        """The number of camera frames missing from the least complete file, or from the encoded video."""
        file_missed_counts = [sink.missed_frame_count for sink in self.outputs.sinks if sink.is_file]
        return (
            self.capture.camera_dropped_frame_count
            + self.capture.overrun_frame_count
            + self.pipeline.shed_output_count
            + max([self.outputs.encoder_rejected_frame_count, *file_missed_counts])
        )

    @property
    def fault_messages(self) -> list[str]:
        """One message for each device, log or output that is currently failing."""
        messages = [self.capture.error_message] if self.capture.error_message else []
        messages += [
            f"The {name} sensor is disconnected."
            for name, health in self.sensors.items()
            if not health.connected
        ]
        return messages + [failure.text for failure in (self.log.failure, *self.outputs.failures) if failure]


def encode_stats(status: LiveStatus) -> dict[str, Any]:
    """Return the dictionary of `Live.stats`, `--stats`, `/status` and the log's health messages.

    The keys are a released format, so each key is written as a string literal.
    """
    pipeline, gyro_health, log_status = status.pipeline, status.sensors.get("gyro"), status.log.writer_status
    return {
        "frames_in": status.input_frame_count,
        "flow_shed": pipeline.shed_flow_count,
        "output_frames_shed": pipeline.shed_output_count,
        "logged_frames_shed": pipeline.shed_log_image_count,
        "previews_shed": pipeline.shed_preview_count,
        "frames_missed_by_iterator": status.frame_queue.missed_frame_count,
        **(status.stabilizer_stats or {"frames_out": 0}),
        "frames_dropped": status.dropped_frame_count,
        "frames_lost_by_camera": status.capture.camera_dropped_frame_count,
        "frames_overrun": status.capture.overrun_frame_count,
        "frames_refused_by_encoder": status.outputs.encoder_rejected_frame_count,
        "gyro_samples_lost": gyro_health.samples_lost if gyro_health else 0,
        "camera_reopenings": status.capture.reopen_count,
        "bursts_taken": status.bursts.captured_burst_count,
        "bursts_failed": status.bursts.failed_burst_count,
        "stills_waiting": status.restoration.pending_still_count,
        "stills_written": status.restoration.written_still_count,
        "latency_ms_p50": pipeline.latency_p50_ms,
        "latency_ms_p99": pipeline.latency_p99_ms,
        "delay_ms_p50": pipeline.delay_p50_ms,
        "delay_ms_p99": pipeline.delay_p99_ms,
        "camera_fps": pipeline.camera_rate_hz,
        "output_fps": pipeline.output_rate_hz,
        "source": pipeline.motion_source,
        "is_calibrating": pipeline.is_calibrating,
        "shedding": status.shedding_level.name,
        "faults": status.fault_messages,
        "sensors": {name: _encode_sensor_health(health) for name, health in status.sensors.items()},
        "encoder": status.outputs.codec,
        "outputs": [
            {"name": sink.name, "frames": sink.written_frame_count, "frames_missed": sink.missed_frame_count}
            for sink in status.outputs.sinks
        ],
        "log": {"folder": str(status.log.directory), **log_status.to_stats()} if log_status else None,
        "temperature_c": status.system.temperature_c,
        "throttling": list(status.system.throttle_reasons),
        "memory_bytes": status.system.memory_bytes,
        "free_bytes": status.system.free_bytes,
        "encoder_lag_frames": status.outputs.encoder_lag_frame_count,
    }


def _encode_sensor_health(health: SensorHealth) -> dict[str, Any]:
    return {
        "samples": health.samples,
        "samples_lost": health.samples_lost,
        "overflows": health.overflows,
        "bus_errors": health.bus_errors,
        "resets": health.resets,
        "connected": health.connected,
        "rate_hz": health.rate_hz,
        "bus_load": health.bus_load,
    }
