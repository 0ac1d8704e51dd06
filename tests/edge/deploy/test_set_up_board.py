"""Tests dry runs of `set-up-board` on mock file systems."""

import os
import shutil
import subprocess

import pytest

from tests.support.live import DEPLOY_DIRECTORY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs dpkg-query"),
]

PI_4, PI_5, ORIN = "Raspberry Pi 4 Model B", "Raspberry Pi 5 Model B", "NVIDIA Jetson Orin Nano"
L4T_VERSION = "36.4.3-20250107174145"


def format_dpkg_entry(name, version, architecture="arm64", status="install ok installed"):
    return (
        f"Package: {name}\nStatus: {status}\nArchitecture: {architecture}\nVersion: {version}\n"
        "Maintainer: None\nDescription: None\n\n"
    )


L4T_CORE_ENTRY = format_dpkg_entry("nvidia-l4t-core", L4T_VERSION)


@pytest.fixture
def run_set_up(tmp_path):
    def run_dry(model, boot_config="", architecture="arm64", python_version="3.10.6-1~22.04", entries=None):
        board_files = {
            "proc/device-tree/model": model + "\0",
            "boot/firmware/config.txt": boot_config,
            "etc/group": "i2c:x:9:",
            "var/lib/dpkg/status": format_dpkg_entry("dpkg", "1.21.1", architecture)
            + format_dpkg_entry("python3", python_version, architecture)
            + (L4T_CORE_ENTRY if entries is None else entries),
        }
        for name, text in board_files.items():
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(text)
        return subprocess.run(
            [DEPLOY_DIRECTORY / "set-up-board", "--dry-run"],
            env=os.environ | {"BOARD_ROOT": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    return run_dry


def get_apt_packages(process):
    assert process.returncode == 0, process.stderr
    (line,) = (line for line in process.stdout.splitlines() if line.startswith("apt-get install"))
    return [word for word in line.split()[2:] if not word.startswith("--")]


@pytest.mark.parametrize(
    ("model", "boot_config", "expected_parts", "excluded_parts"),
    [
        (PI_4, "", ["baudrate=400000 core_freq_min=500"], ["l4t"]),
        (PI_5, "dtparam=i2c_arm_baudrate=50000", ["do_i2c"], ["config.txt"]),
        (ORIN, "", ["python3-gi", "--groups i2c", "rtprio 20"], ["raspi", "gpio"]),
    ],
)
def test_lists_commands_for_board(run_set_up, model, boot_config, expected_parts, excluded_parts):
    output = run_set_up(model, boot_config).stdout
    assert [part for part in expected_parts + excluded_parts if part in output] == expected_parts


@pytest.mark.parametrize("model", [PI_5, ORIN])
def test_installs_udev_rule_and_package(run_set_up, model):
    rule_path = DEPLOY_DIRECTORY / "90-steadyedge-iio.rules"

    commands = run_set_up(model).stdout.splitlines()

    assert f"install -m 644 {rule_path} /etc/udev/rules.d/" in commands
    assert 'SUBSYSTEM=="iio"' in rule_path.read_text()
    assert f"{DEPLOY_DIRECTORY}/install-package /opt/steadyedge" in commands


def test_pi_upgrades_libcamera_with_picamera2(run_set_up):
    assert {"python3-picamera2", "python3-libcamera"} <= set(get_apt_packages(run_set_up(PI_5)))


@pytest.mark.parametrize(
    ("status", "expected_packages"),
    [
        (None, [f"nvidia-l4t-gstreamer={L4T_VERSION}"]),
        ("deinstall ok config-files", [f"nvidia-l4t-gstreamer={L4T_VERSION}"]),
        ("install ok installed", []),
        ("hold ok installed", []),
    ],
)
def test_jetson_installs_missing_plugins_at_l4t_version(run_set_up, status, expected_packages):
    dpkg_entry = format_dpkg_entry("nvidia-l4t-gstreamer", "36.4.0-1", status=status) if status else ""
    packages = get_apt_packages(run_set_up(ORIN, entries=L4T_CORE_ENTRY + dpkg_entry))
    assert [package for package in packages if "l4t" in package] == expected_packages


@pytest.mark.parametrize(
    ("board", "expected_cause"),
    [
        ({"model": PI_4, "architecture": "armhf"}, "armhf"),
        ({"model": PI_4, "python_version": "3.9.2-3"}, "3.9.2"),
        ({"model": ORIN, "python_version": "3.8.2-0ubuntu2"}, "3.8.2"),
        ({"model": ORIN, "entries": ""}, "nvidia-l4t-core"),
        ({"model": "Radxa ROCK 5B"}, "Raspberry Pi"),
    ],
)
def test_refuses_unsupported_system_before_any_command(run_set_up, board, expected_cause):
    process = run_set_up(**board)
    assert (process.returncode, process.stdout) == (1, "")
    assert expected_cause in process.stderr
