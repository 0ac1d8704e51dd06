"""Tests the systemd unit and the example rig files."""

import shutil
import subprocess

import pytest

from steadyedge.rig.schema import Rig
from tests.support.live import DEPLOY_DIRECTORY, read_service_section


@pytest.mark.slow
def test_unit_is_valid_and_allows_time_for_compilation(tmp_path):
    service = read_service_section()
    assert (service["Type"], service["LimitRTPRIO"], service["TimeoutStartSec"]) == ("notify", "20", "15min")
    analyzer_path = shutil.which("systemd-analyze") or pytest.skip("needs systemd-analyze")
    unit_text = (DEPLOY_DIRECTORY / "steadyedge@.service").read_text()
    unit_path = tmp_path / "steadyedge@pi.service"
    unit_path.write_text(unit_text.replace("/opt/steadyedge/bin/steadyedge", "/bin/true"))

    process = subprocess.run([analyzer_path, "verify", unit_path], capture_output=True, text=True)

    assert process.returncode == 0 and "steadyedge" not in process.stderr


def test_documented_systemctl_options_exist_in_systemd_249():
    """JetPack 6 has systemd 249. systemd 252 added `--kill-whom` and still accepts `--kill-who`."""
    paths = [DEPLOY_DIRECTORY / "steadyedge@.service", *(DEPLOY_DIRECTORY.parents[1] / "docs").glob("*.md")]
    assert [path.name for path in paths if "--kill-whom" in path.read_text()] == []


@pytest.mark.parametrize("path", sorted((DEPLOY_DIRECTORY / "rigs").iterdir()), ids=lambda path: path.name)
def test_example_rig_loads(path):
    assert Rig.load(path).camera.driver
