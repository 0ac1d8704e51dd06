"""Formats a run's status for the terminal, the web UI and systemd."""

from steadyedge.live.status import LiveStatus


def format_status_fields(status: LiveStatus) -> dict[str, str]:
    """Map the label of each applicable `status` field to its text. The labels are released `/status` keys."""
    pipeline, log_status, gyro_health = status.pipeline, status.log.writer_status, status.sensors.get("gyro")
    rate_hz = pipeline.camera_rate_hz if pipeline.output_rate_hz is None else pipeline.output_rate_hz
    remaining_hours = log_status.remaining_hours if log_status and log_status.is_recording else None
    dropped_image_count = log_status.dropped_image_count if log_status else 0
    pending_still_count, motion_source = status.restoration.pending_still_count, pipeline.motion_source
    text_by_label = {
        "Frame rate": f"{rate_hz:.1f} fps",
        "Recording": "recording" if status.log.is_recording else None,
        "Dropped": f"{status.dropped_frame_count} dropped",
        "Not logged": f"{dropped_image_count} not logged" if dropped_image_count else None,
        "Stills": f"restoring {pending_still_count}" if pending_still_count else None,
        "Shedding": f"shedding {status.shedding_level.name}" if status.shedding_level.is_shedding else None,
        "Motion": motion_source and motion_source + (", calibrating" if pipeline.is_calibrating else ""),
        "Free disk": _format_optional("{:.1f} GB free", status.system.free_bytes, 1e-9),
        "Room for": _format_optional("{:.1f} h left", remaining_hours),
        "Temperature": _format_optional("{:.0f} °C", status.system.temperature_c),
        "Board": ", ".join(status.system.throttle_reasons),
        "Delay": _format_optional("{:.0f} ms delay", pipeline.delay_p50_ms),
        "Gyro": f"{gyro_health.rate_hz:.0f} Hz, {gyro_health.samples_lost} lost"
        if gyro_health
        else "no gyro",
    }
    return {label: text for label, text in text_by_label.items() if text}


def format_status_line(status: LiveStatus) -> str:
    return " | ".join([*(["FAULT"] if status.fault_messages else []), *format_status_fields(status).values()])


def format_run_summary(status: LiveStatus) -> str:
    summary_parts = [f"{status.input_frame_count} frames in"]
    if status.stabilizer_stats:
        summary_parts.append(f"{status.stabilizer_stats['frames_out']} out")
    summary_parts.append(f"{status.dropped_frame_count} dropped")
    summary_parts += [
        f"{sink.missed_frame_count} not written to {sink.name}"
        for sink in status.outputs.sinks
        if sink.missed_frame_count
    ]
    if log_status := status.log.writer_status:
        summary_parts.append(f"{log_status.dropped_image_count} not logged")
    if gyro_health := status.sensors.get("gyro"):
        summary_parts.append(f"{gyro_health.samples_lost} gyro samples lost")
    if status.restoration.written_still_count:
        summary_parts.append(f"{status.restoration.written_still_count} stills written")
    if status.bursts.failed_burst_count:
        summary_parts.append(f"{status.bursts.failed_burst_count} bursts failed")
    return ", ".join(summary_parts) + "."


def _format_optional(template: str, value: float | None, scale: float = 1) -> str | None:
    return None if value is None else template.format(value * scale)
