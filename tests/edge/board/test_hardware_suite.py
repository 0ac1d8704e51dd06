"""Tests that the tests/hardware suite, run as on a board, detects faults and controls the motion stage."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.paths import CHECKOUT_DIRECTORY
from tests.support.simulated_boards import write_simulated_rig

pytestmark = pytest.mark.slow

SUITE_DIRECTORY = CHECKOUT_DIRECTORY / "tests" / "hardware"
STAGE_SOURCE = """
from pathlib import Path
def start(): Path("stage.log").write_text("start")
def stop(): Path("stage.log").write_text(Path("stage.log").read_text() + " stop")
"""


def run_hardware_suite(working_directory, *options):
    """Run the suite with `options`, and return each test's JUnit result tags and the recorded metrics."""
    command = [sys.executable, SUITE_DIRECTORY, *options]
    subprocess.run(command, cwd=working_directory, capture_output=True, check=False, timeout=900)
    junit_tree = ElementTree.parse(working_directory / "hardware-tests.xml")
    results = {case.get("name"): [child.tag for child in case] for case in junit_tree.iter("testcase")}
    return results, {element.get("name"): element.get("value") for element in junit_tree.iter("property")}


def test_hardware_suite_with_wrong_offset_fails_only_offset_test(tmp_path):
    calibration = {"offset_s": 0.003, "camera_from_gyro": [[0, -1, 0], [0, 0, -1], [1, 0, 0]]}
    rig_path = write_simulated_rig(tmp_path, {"calibration": calibration})
    (tmp_path / "stage.py").write_text(STAGE_SOURCE)

    results, metrics = run_hardware_suite(tmp_path, "--rig", rig_path, "--stage", "stage.py")

    failed_tests = [name for name, tags in results.items() if tags not in ([], ["skipped"])]
    assert failed_tests == ["test_time_offset_matches_rig"]
    assert (tmp_path / "stage.log").read_text() == "start stop"
    assert 1000 < float(metrics["gyro_rate_hz"]) < 1020


def test_hardware_suite_fails_without_gyro_and_skips_without_motion(tmp_path):
    rig_path = write_simulated_rig(tmp_path, chip="none", motion="still")

    results, _ = run_hardware_suite(tmp_path, "--rig", rig_path)

    assert results["test_frame_rate_matches_rig"] == []
    assert results["test_gyro_rate_matches_nominal_rate"] == ["error"]
    assert results["test_time_offset_is_constant"] == ["skipped"]
