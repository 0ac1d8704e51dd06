from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from steadyedge.board.hardware import Hardware
from steadyedge.doctor.checks import check_board
from steadyedge.doctor.report import DoctorReport
from steadyedge.rig.file import get_default_rig_path
from steadyedge.rig.schema import Rig
from steadyedge_bridge.bus import LinuxBus
from steadyedge_bridge.cameras.pi import load_picamera2
from steadyedge_host.sim.board.cameras import GradientFrameSource, SimUsbCamera
from steadyedge_host.sim.board.cameras.common import create_camera_system
from steadyedge_host.sim.board.chips.registry import GYRO_MODELS
from steadyedge_host.sim.board.clock import VirtualClock
from steadyedge_host.sim.board.cooperative_clock import CooperativeClock
from steadyedge_host.sim.board.i2c import SimulatedBus
from tests.support.commands import run_command
from tests.support.simulated_boards import create_simulated_board, use_virtual_clock, write_simulated_rig

PI_4_FILES = {"proc/device-tree/model": "Raspberry Pi 4 Model B Rev 1.5\0"}
ORIN_FILES = {
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "proc/device-tree/compatible": "nvidia,p3768\0nvidia,tegra234\0",
}


def run_checks(rig, hardware):
    report = DoctorReport(lambda line: None)
    check_board(rig, hardware, report)
    return report


def get_texts_by_code(report, verdict):
    return {line.code: line.text for line in report.lines if line.verdict == verdict}


def create_mock_hardware(root, files=None, **overrides):
    """Return mock hardware with `files` written under `root`, and only the devices in `overrides`."""
    for name, text in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    hardware = Hardware(VirtualClock(), create_camera_system(), partial(LinuxBus, root=root), root)
    return replace(hardware, **overrides)


def create_pi_with_webcam_and_gyro(root):
    hardware = create_mock_hardware(root, PI_4_FILES)
    gyro = GYRO_MODELS["mpu6050"](hardware.clock, lambda time_ns: np.zeros((len(time_ns), 3)), address=0x69)
    bus = SimulatedBus(hardware.clock, [gyro], 100_000)
    cooperative_clock = CooperativeClock(hardware.clock)
    camera_model = SimUsbCamera(GradientFrameSource(), cooperative_clock)
    hardware = replace(hardware, cameras=camera_model.system, open_bus=lambda _: bus)
    open_sensors = hardware.open_sensors
    hardware.open_sensors = lambda *settings: cooperative_clock.wrap_sensors(open_sensors(*settings))
    return hardware


def test_doctor_without_devices_lists_probed_locations_and_writes_no_rig(tmp_path, monkeypatch):
    hardware = create_mock_hardware(tmp_path / "root")
    monkeypatch.setattr("steadyedge.board.hardware.create_hardware", lambda rig: hardware)

    result = run_command("doctor")

    assert (result.exit_status, result.stderr) == (1, "")
    for expected_value in ("picamera2", "/dev/video*", "dev/i2c-1", "do_i2c", "0x68", "IIO", "--rig sim"):
        assert expected_value in result.stdout
    assert not get_default_rig_path().exists()


def test_check_board_on_jetson_names_its_bus_and_camera_tool(tmp_path):
    report = run_checks(Rig(), create_mock_hardware(tmp_path, ORIN_FILES | {"dev/i2c-1": ""}))

    failures = get_texts_by_code(report, "FIX")
    assert "dev/i2c-7" in failures["i2c.not_found"]
    assert "jetson-io" in failures["camera.not_found"]
    assert "i2c-1" in get_texts_by_code(report, "note")["gyro.not_probed"]


def test_check_board_reports_numpy_that_breaks_picamera2(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    cameras = create_camera_system(load_picamera2=load_picamera2)

    report = run_checks(Rig(), create_mock_hardware(tmp_path / "root", PI_4_FILES, cameras=cameras))

    assert "pip uninstall numpy" in get_texts_by_code(report, "FIX")["picamera2.import_failed"]


def test_check_board_without_bus_permission_names_required_group(tmp_path, monkeypatch):
    def raise_permission_error(self, name):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(LinuxBus, "open", raise_permission_error)

    report = run_checks(Rig(), create_mock_hardware(tmp_path, PI_4_FILES))

    assert "usermod -aG i2c" in get_texts_by_code(report, "FIX")["i2c.permission_denied"]


def test_doctor_writes_default_rig_only_if_it_does_not_exist(tmp_path, monkeypatch):
    hardware = create_pi_with_webcam_and_gyro(tmp_path / "root")
    monkeypatch.setattr("steadyedge.board.hardware.create_hardware", lambda rig: hardware)
    monkeypatch.setattr("steadyedge.doctor.checks.MEASUREMENT_DURATION_S", 1)

    result, path = run_command("doctor"), get_default_rig_path()

    assert (result.exit_status, result.stderr) == (0, "")
    for expected_value in ("Pi 4", "i2c_arm_baudrate=400000", "core_freq_min", "noise 0.001", "1.00 g"):
        assert expected_value in result.stdout
    assert result.stdout.endswith("steadyedge calibrate\n")
    rig = Rig.load(path)
    assert (rig.camera.driver, rig.gyro.chip, rig.gyro.address) == ("v4l2", "mpu6050", 0x69)

    path.write_text(text := "# A user's comment.\n[camera]\nsize = [320, 180]\n")
    assert run_command("doctor").exit_status == 0
    assert path.read_text() == text


def test_doctor_replaces_output_only_with_force_and_never_its_input(tmp_path, monkeypatch):
    use_virtual_clock(monkeypatch)
    rig_path, output_path = write_simulated_rig(tmp_path), tmp_path / "other.toml"
    output_path.write_text("original content")

    assert run_command("doctor", "--rig", rig_path, "-o", output_path).error_code == "output.exists"
    assert run_command("doctor", "--rig", rig_path, "-o", rig_path, "--force").error_code == "output.is_input"
    assert output_path.read_text() == "original content"
    assert run_command("doctor", "--rig", rig_path, "-o", output_path, "--force").exit_status == 0
    assert Rig.load(output_path).gyro.chip == "icm42688"


@pytest.mark.parametrize(
    ("chip", "camera"), list(zip(GYRO_MODELS, ["pi", "jetson", "usb"] * 3, strict=False))
)
def test_check_board_passes_healthy_board(chip, camera):
    report = DoctorReport(lambda line: None)

    rig = check_board(
        *create_simulated_board(chip=chip, camera=camera, motion="still", ois=camera == "pi"), report
    )

    assert get_texts_by_code(report, "FIX") == {}
    assert rig.gyro.chip == chip


def test_check_board_does_not_count_exposure_changes_as_jitter():
    assert get_texts_by_code(run_checks(*create_simulated_board(light=0.05, motion="run")), "FIX") == {}


def halve_gravity(hardware):
    hardware.timeline.compute_accel_m_s2 = lambda time_ns: np.tile([0, -4.9, 0], (len(time_ns), 1))


def zero_gyro_y_axis(hardware):
    encode_packets = hardware.gyro.encode_packets
    hardware.gyro.encode_packets = lambda gyro, *arguments: encode_packets(
        gyro * np.array([1, 0, 1], gyro.dtype), *arguments
    )


def speed_up_gyro_oscillator(hardware):
    hardware.gyro.oscillator = replace(hardware.gyro.oscillator, rate_error=0.1)


@pytest.mark.parametrize(
    ("inject_fault", "expected_code", "expected_value"),
    [
        (halve_gravity, "gyro.gravity", "0.50 g"),
        (zero_gyro_y_axis, "gyro.stuck_axis", " y."),
        (speed_up_gyro_oscillator, "gyro.timing", "1000 Hz"),
        (lambda hardware: hardware.gyro.vanish(), "gyro.not_found", ""),
        (lambda hardware: hardware.gyro.reset(after=300), "gyro.connection", ""),
        (lambda hardware: hardware.gyro.inject_stall(400_000_000, after=300), "gyro.samples_lost", "rate_hz"),
        (lambda hardware: hardware.gyro.faults.extend([("timeout", 1)] * 99), "i2c.stuck", ""),
        (lambda hardware: hardware.hall.vanish(), "sensor.io_error", "[hall]"),
        (lambda hardware: setattr(hardware.faults, "drop_probability", 0.1), "camera.frames_lost", ""),
        (lambda hardware: setattr(hardware.faults, "busy", True), "camera.open_failed", "busy"),
        (lambda hardware: setattr(hardware.faults, "unplugged", True), "camera.not_found", ""),
    ],
)
def test_check_board_identifies_injected_fault(inject_fault, expected_code, expected_value):
    rig, hardware = create_simulated_board(motion="still", ois=True)
    inject_fault(hardware)

    failures = get_texts_by_code(run_checks(rig, hardware), "FIX")

    assert expected_code in failures
    assert expected_value in failures[expected_code]


def test_check_board_measures_gyro_after_camera_stalls():
    rig, hardware = create_simulated_board(motion="still")
    open_sensors = hardware.open_sensors

    def stall_camera_and_open_sensors(*settings):
        hardware.faults.stalled = True
        return open_sensors(*settings)

    hardware.open_sensors = stall_camera_and_open_sensors

    report = run_checks(rig, hardware)

    assert "camera.timeout" in get_texts_by_code(report, "FIX")
    assert "1.00 g" in get_texts_by_code(report, "ok")["gyro.gravity"]


def test_check_board_detects_lens_cap():
    report = run_checks(*create_simulated_board(light=1e-5, motion="still"))

    assert "camera.underexposure" in get_texts_by_code(report, "FIX")
