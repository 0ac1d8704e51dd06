"""Runs a board's devices concurrently for a few seconds, and checks the measurements against limits."""

from contextlib import ExitStack

import numpy as np

from steadyedge.board.hardware import Hardware
from steadyedge.board.recorder import BoardRecorder
from steadyedge.doctor import metrics
from steadyedge.doctor.device_discovery import detect_board_model, discover_camera, discover_sensors
from steadyedge.doctor.metrics import GyroStatistics
from steadyedge.doctor.report import DoctorReport
from steadyedge.motion.timing_statistics import TimingStatistics
from steadyedge.rig.schema import Rig
from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.camera import Camera
from steadyedge_bridge.errors import SteadyEdgeError
from steadyedge_bridge.records import GyroSamples, OisSamples
from steadyedge_bridge.sensor import Sensor, SensorHealth
from steadyedge_bridge.service import SensorService

MEASUREMENT_DURATION_S = 4.0
_MIN_SAMPLE_COUNT = 10
_CPU_LOAD_HINT = "Stop other CPU-intensive programs, and run this again."
_PRIORITY_HINT = (
    "Put `@i2c - rtprio 20` in /etc/security/limits.d/steadyedge.conf and log in again; "
    "for a service, set LimitRTPRIO=20."
)


def check_board(rig: Rig, hardware: Hardware, report: DoctorReport) -> Rig | None:
    """Return `rig` with the settings of the discovered devices, or None if no camera opens."""
    board_model = detect_board_model(hardware, report)
    with ExitStack() as cleanup:
        camera, rig = discover_camera(hardware.add_declared_devices(rig), hardware, board_model, report)
        if camera:
            cleanup.callback(camera.close)
            _check_lens(rig, camera, report)
        sensors, rig = discover_sensors(rig, hardware, board_model, report)
        if sensors:
            cleanup.callback(sensors.close)
        recorder = BoardRecorder(camera, sensors, hardware.clock)
        try:
            recorder.record_for(MEASUREMENT_DURATION_S if camera or sensors else 0)
        except SteadyEdgeError as error:
            report.add_error("camera", error)
            recorder.camera = None
            recorder.record_for(MEASUREMENT_DURATION_S if sensors else 0)
        if camera and recorder.camera:
            _check_camera(camera, recorder, report)
        if sensors:
            _check_sensors(sensors, recorder, report)
            if not sensors.has_realtime_priority and hardware.root:
                text = f"polled without real-time priority, so CPU load can lose samples. {_PRIORITY_HINT}"
                report.add_line("note", "gyro.priority", text)
    return rig if camera else None


def _check_lens(rig: Rig, camera: Camera, report: DoctorReport) -> None:
    if rig.lens and not rig.lens.has_aspect_ratio(camera.info.size):
        command = "steadyedge calibrate --afresh" + (" --lens FILE" if rig.lens.needs_profile else "")
        report.add_line(
            "FIX",
            "lens.aspect_ratio",
            f"[lens] is for {rig.lens.width}×{rig.lens.height}, whose aspect ratio differs from the "
            f"camera's. Run `{command}`.",
        )


def _check_camera(camera: Camera, recorder: BoardRecorder, report: DoctorReport) -> None:
    info, frame, dropped_count = camera.info, recorder.latest_frame, recorder.dropped_frame_count
    assert frame is not None
    timing = TimingStatistics.from_frame_timings(recorder.window.timings)
    report.add_check(
        "camera.timing",
        f"{info.name}: {info.size[0]}×{info.size[1]} at {timing.fitted_rate_hz:.2f} fps, "
        f"jitter {timing.jitter_s * 1e6:.0f} µs",
        has_passed=_is_timing_valid(timing, info.fps, metrics.MAX_CAMERA_RATE_ERROR),
        hint=f"Expected a constant {info.fps:.3g} fps. Add light, or lower `size` or `fps` under [camera].",
    )
    report.add_check(
        "camera.frames_lost",
        f"{dropped_count} of {len(recorder.window.timings) + dropped_count} frames lost",
        has_passed=dropped_count == 0,
        hint=f"Check the cable, or lower `size` under [camera]. {_CPU_LOAD_HINT}",
    )
    brightness = measure_brightness(frame)
    measurement_texts = [f"brightness {brightness:.0%}"]
    measurement_texts += [f"exposure {frame.exposure_ns / 1e6:.2f} ms"] if frame.exposure_ns else []
    measurement_texts += [f"gain {frame.gain:.1f}"] if frame.gain else []
    measurement_texts += [f"readout {info.readout_ns / 1e6:.1f} ms"] if info.readout_ns is not None else []
    measurement_texts += [f"nominal focal length {info.focal_px:.0f} px"] if info.focal_px else []
    is_underexposed = brightness <= metrics.MIN_BRIGHTNESS
    report.add_check(
        "camera.underexposure" if is_underexposed else "camera.brightness",
        ", ".join(measurement_texts),
        has_passed=metrics.MIN_BRIGHTNESS < brightness < metrics.MAX_BRIGHTNESS,
        hint="Remove the lens cap, or add light." if is_underexposed else "Check `exposure_s` and `gain`.",
    )


def _check_sensors(sensors: SensorService, recorder: BoardRecorder, report: DoctorReport) -> None:
    health_by_sensor, gyro = sensors.health(), recorder.gyro
    for diagnostic in sensors.take_diagnostics():
        report.add_diagnostic("sensors", diagnostic)
    assert sensors.gyro is not None
    if gyro is None or len(gyro.time_ns) < _MIN_SAMPLE_COUNT:
        report.add_line(
            "FIX", "gyro.no_samples", f"{sensors.gyro.name}: no samples. {sensors.gyro.troubleshooting_hint}"
        )
    else:
        timing, nominal_hz = TimingStatistics(gyro.time_ns), sensors.gyro.rate_hz
        report.add_check(
            "gyro.timing",
            f"{sensors.gyro.name}: {timing.fitted_rate_hz:.1f} Hz, jitter {timing.jitter_s * 1e6:.0f} µs",
            has_passed=_is_timing_valid(timing, nominal_hz, metrics.MAX_SENSOR_RATE_ERROR),
            hint=f"Expected a constant {nominal_hz:.0f} Hz. The chip may be counterfeit: try another.",
        )
        _check_sample_loss("gyro", health_by_sensor["gyro"], report)
        _check_gyro_values(gyro, report)
    if sensors.hall:
        _check_hall_sensor(sensors.hall, recorder.ois, health_by_sensor["hall"], report)
    if bus_load := sum(health.bus_load for health in health_by_sensor.values()):
        report.add_check(
            "i2c.load",
            f"bus load {bus_load:.0%}",
            has_passed=bus_load < metrics.MAX_BUS_LOAD,
            hint="Raise the bus speed, or lower `rate_hz` under [gyro] or [hall].",
        )


def _is_timing_valid(timing: TimingStatistics, nominal_hz: float, max_rate_error: float) -> bool:
    rate_error = abs(timing.fitted_rate_hz / nominal_hz - 1)
    return rate_error < max_rate_error and timing.jitter_s < metrics.MAX_JITTER_S


def _check_hall_sensor(
    sensor: Sensor[OisSamples], ois: OisSamples | None, health: SensorHealth, report: DoctorReport
) -> None:
    if ois is None:
        report.add_line("FIX", "hall.no_samples", f"{sensor.name}: no samples. {sensor.troubleshooting_hint}")
        return
    ranges = np.ptp(ois.position, axis=0)
    text = f"{sensor.name}: {health.rate_hz:.0f} Hz, range {ranges[0]:.0f} and {ranges[1]:.0f} counts"
    if ranges.all():
        report.add_line("ok", "hall.range", text)
    else:
        report.add_line("note", "hall.range", f"{text}. If a range stays 0 under shake, check [hall].")
    _check_sample_loss("hall", health, report)


def _check_sample_loss(subject: str, health: SensorHealth, report: DoctorReport) -> None:
    measurement = (
        f"{health.samples_lost} of {health.samples + health.samples_lost} samples lost, "
        f"{health.bus_errors} bus errors, {health.resets} resets"
    )
    if health.bus_errors or health.resets or not health.connected:
        hint = "Check its power and connectors, and keep the wires under 30 cm."
        report.add_check(f"{subject}.connection", measurement, has_passed=False, hint=hint)
    else:
        hint = f"Lower `rate_hz` under [{subject}]. {_CPU_LOAD_HINT}"
        report.add_check(
            f"{subject}.samples_lost", measurement, has_passed=not health.samples_lost, hint=hint
        )


def _check_gyro_values(gyro: GyroSamples, report: DoctorReport) -> None:
    statistics = GyroStatistics.from_samples(gyro)
    if statistics.stuck_axes:
        text = f"constant output on axis {', '.join(statistics.stuck_axes)}. The chip is faulty: replace it."
        report.add_line("FIX", "gyro.stuck_axis", text)
    elif statistics.std_rad_s < metrics.MAX_NOISE_RAD_S:
        report.add_check(
            "gyro.bias",
            f"stationary: noise {statistics.std_rad_s:.4f} rad/s, bias {statistics.mean_rad_s:.3f} rad/s",
            has_passed=statistics.mean_rad_s < metrics.MAX_BIAS_RAD_S,
            hint="Unless it is rotating at a constant rate, the chip is faulty: replace it.",
        )
    else:
        report.add_line(
            "note",
            "gyro.moving",
            f"moving at {statistics.std_rad_s:.2f} rad/s, with noise of about "
            f"{statistics.high_frequency_noise_rad_s:.4f} rad/s. "
            "If the board is stationary, check for fan vibration or power supply noise.",
        )
    if statistics.gravity_g is not None:
        report.add_check(
            "gyro.gravity",
            f"gravity {statistics.gravity_g:.2f} g",
            has_passed=abs(statistics.gravity_g - 1) < metrics.MAX_GRAVITY_ERROR_G,
            hint="Expected 1 g. Keep the board stationary. If it is 0.5 g with an lsm6dsox, set "
            'chip = "lsm6dso32" under [gyro]. Otherwise the chip is faulty or its data is decoded '
            "incorrectly, and its angular rates are also unreliable.",
        )
