"""Detects the board, discovers and opens its camera and sensors, and reports set-up problems."""

import platform
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from steadyedge.board.hardware import Hardware
from steadyedge.doctor.report import DoctorReport
from steadyedge.rig.schema import Rig
from steadyedge_bridge.bus import BUS_SPEED_HINT, get_header_bus_number
from steadyedge_bridge.cameras.camera import Camera
from steadyedge_bridge.cameras.discovery import list_cameras
from steadyedge_bridge.diagnostics import observe_diagnostics
from steadyedge_bridge.errors import ConfigError, SteadyEdgeError
from steadyedge_bridge.gyros.fifo import FifoGyro
from steadyedge_bridge.gyros.iio import find_iio_gyros
from steadyedge_bridge.gyros.probe import GYRO_ADDRESSES, probe_bus
from steadyedge_bridge.service import SensorService, should_use_iio

_FAST_MODE_BUS_HZ = 400_000
_MISSING_CAMERA_HINTS = {
    "Raspberry Pi": "With the power off, reseat the ribbon cable; then try `rpicam-hello --list-cameras`.",
    "Jetson": "Select the sensor with `sudo /opt/nvidia/jetson-io/jetson-io.py`, and reboot.",
}


def detect_board_model(hardware: Hardware, report: DoctorReport) -> str:
    """Return the device tree's model string, or "" if there is none."""
    versions = f"Python {platform.python_version()}, numpy {np.__version__}"
    if hardware.root is None:
        report.add_line("ok", "board.model", f"simulated; {versions}")
        return ""
    model_path = hardware.root / "proc/device-tree/model"
    if not model_path.exists():
        text = f"not a Raspberry Pi or a Jetson: no {model_path}; {platform.machine()}, {versions}"
        report.add_line("note", "board.model", text)
        return ""
    board_model = model_path.read_text(errors="replace").rstrip("\0\n")
    report.add_line("ok", "board.model", f"{board_model}; {versions}")
    return board_model


def discover_camera(
    rig: Rig, hardware: Hardware, board_model: str, report: DoctorReport
) -> tuple[Camera | None, Rig]:
    """Return the open camera, and `rig` with that camera's driver, device and size."""
    updated_rig = rig
    if rig.camera.pipeline is None:
        discovery = list_cameras(hardware.cameras)
        for discovery_error in discovery.errors:
            report.add_error("camera", discovery_error, "note" if discovery.cameras else "FIX")
        for candidate in discovery.cameras:
            text = f'found {candidate.model}: driver = "{candidate.driver}", device = {candidate.device!r}'
            report.add_line("ok", "camera.discovered", text)
        if not discovery.cameras:
            if not discovery.errors:
                _report_missing_camera(hardware, board_model, report)
            return None, rig
        if rig.camera.driver is None and rig.camera.device is None:
            default_camera = discovery.cameras[0]
            device = _find_persistent_device_name(default_camera.device, hardware.root)
            updated_rig = rig.with_table("camera", driver=default_camera.driver, device=device)
    try:
        with observe_diagnostics(partial(report.add_diagnostic, "camera")):
            camera = hardware.open_camera(updated_rig.camera)
    except SteadyEdgeError as error:
        report.add_error("camera", error)
        return None, rig
    with suppress(ConfigError):  # A rig cannot store every size that a camera delivers, such as an odd one.
        updated_rig = updated_rig.with_table("camera", size=camera.info.size)
    return camera, updated_rig


def _report_missing_camera(hardware: Hardware, board_model: str, report: DoctorReport) -> None:
    hints = (hint for name, hint in _MISSING_CAMERA_HINTS.items() if name in board_model)
    report.add_line(
        "FIX",
        "camera.not_found",
        "none found on a Pi's connector (picamera2), on a Jetson's connector, or on USB (/dev/video*). "
        + next(hints, "Connect a USB camera."),
    )
    if "Raspberry Pi" in board_model:
        try:
            hardware.cameras.load_picamera2()
        except SteadyEdgeError as error:
            report.add_error("camera", error)


def _find_persistent_device_name(device: int | str, root: Path | None) -> int | str:
    """Return the symlink to `device` in /dev/v4l/by-id, or `device` if there is none.

    The /dev/video* numbers depend on the connection order.
    """
    links = sorted((root / "dev/v4l/by-id").glob("*")) if root and isinstance(device, str) else []
    return next((str(link) for link in links if link.resolve() == Path(str(device)).resolve()), device)


def discover_sensors(
    rig: Rig, hardware: Hardware, board_model: str, report: DoctorReport
) -> tuple[SensorService | None, Rig]:
    """Return the open sensors, and `rig` with the gyro's chip and address."""
    if rig.gyro.chip == "none":
        report.add_line("note", "gyro.disabled", 'chip = "none", so stabilization uses only optical flow')
        return None, rig
    if hardware.root and should_use_iio(rig.gyro, hardware.root):
        for directory, name in find_iio_gyros(hardware.root).items():
            report.add_line("ok", "iio.discovered", f"found {name} at {directory}")
    elif not _check_bus(rig, hardware, board_model, report):
        return None, rig
    sensors, errors = hardware.open_available_sensors(rig)
    for subject, error in errors.items():
        report.add_error(subject, error)
    if sensors is None:
        return None, rig
    gyro = sensors.gyro
    if isinstance(gyro, FifoGyro):
        return sensors, rig.with_table("gyro", chip=gyro.chip.name, address=gyro.registers.address)
    return sensors, rig.with_table("gyro", chip="iio")


def _check_bus(rig: Rig, hardware: Hardware, board_model: str, report: DoctorReport) -> bool:
    """Return whether the gyro's I2C bus can be probed.

    Other buses are not probed, because on-board chips may use the same addresses.
    """
    settings, root = rig.gyro, hardware.root
    bus_number = (get_header_bus_number(root) if root else 1) if settings.bus is None else settings.bus
    addresses = (settings.address,) if settings.address else GYRO_ADDRESSES
    address_list = ", ".join(f"0x{address:02x}" for address in addresses)
    try:
        with closing(hardware.open_bus(bus_number)) as bus:
            probe_results, speed_hz = probe_bus(bus, addresses), settings.bus_hz or bus.speed_hz
    except SteadyEdgeError as error:
        report.add_error("i2c", error)
        bus_names = ", ".join(sorted(path.name for path in root.glob("dev/i2c-*"))) if root else ""
        report.add_line(
            "note",
            "gyro.not_probed",
            f"none: no kernel (IIO) gyro applies, and {address_list} cannot be probed without the bus "
            f"(available buses: {bus_names or 'none'}). Stabilization will use only optical flow.",
        )
        return False
    chip_list = " and ".join(map(str, probe_results)) or "nothing"
    text = f"{bus.name} at {speed_hz // 1000} kHz; probed {address_list}; found {chip_list}"
    report.add_line("ok", "i2c.probe", text)
    if speed_hz < _FAST_MODE_BUS_HZ:
        hint = (
            "Raise its `clock-frequency` in the device tree." if "Jetson" in board_model else BUS_SPEED_HINT
        )
        text = f"the bus is slower than 400 kHz, which lowers the gyro's sample rate. {hint}"
        report.add_line("note", "i2c.speed", text)
    if root and ("Pi 4" in board_model or "Compute Module 4" in board_model):
        config_path = root / "boot/firmware/config.txt"
        boot_options = config_path.read_text(errors="replace").split() if config_path.exists() else []
        if not any(option.startswith(("core_freq_min=", "force_turbo=1")) for option in boot_options):
            text = f"a Pi 4's bus speed scales with its core clock. Add core_freq_min=500 to {config_path}."
            report.add_line("note", "i2c.core_clock", text)
    return True
