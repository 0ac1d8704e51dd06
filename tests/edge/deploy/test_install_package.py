"""Tests the commands and constraints of `install-package`. `make stacks` runs it with real installers."""

import os
import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.live import DEPLOY_DIRECTORY

CONSTRAINTS_PATH = DEPLOY_DIRECTORY / "board-constraints.txt"
BOARD_PYTHON_VERSIONS = ["3.10", "3.11", "3.12", "3.13"]


def select_requirements(lines, python_version):
    environment = {
        "python_version": python_version,
        "python_full_version": f"{python_version}.1",
        "sys_platform": "linux",
    }
    return {
        canonicalize_name(requirement.name): requirement.specifier
        for requirement in map(Requirement, lines)
        if requirement.marker is None or requirement.marker.evaluate(environment)
    }


def read_pinned_versions(python_version):
    specifiers = select_requirements(CONSTRAINTS_PATH.read_text().splitlines(), python_version)
    return {name: str(specifier).removeprefix("==") for name, specifier in specifiers.items()}


@pytest.mark.parametrize("python_version", BOARD_PYTHON_VERSIONS)
def test_constraints_pin_every_dependency_within_its_bounds(python_version):
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((DEPLOY_DIRECTORY.parents[1] / "pyproject.toml").read_text())["project"]
    pinned_versions = read_pinned_versions(python_version)

    for name, specifier in select_requirements(project["dependencies"], python_version).items():
        assert pinned_versions[name] in specifier, name


@pytest.mark.parametrize(("python_version", "system_version"), [("3.11", "1.24.2"), ("3.13", "2.2.4")])
def test_constraints_keep_numpy_of_raspberry_pi_os(python_version, system_version):
    assert read_pinned_versions(python_version)["numpy"] == system_version


def run_with_mock_python(tmp_path, *arguments):
    """Run `install-package` with a mock `SYSTEM_PYTHON`, `tmp_path`/bin/python, that prints its arguments."""
    python_path = tmp_path / "bin/python"
    python_path.parent.mkdir()
    python_path.write_text('#!/bin/sh\necho "$@"\n')
    python_path.chmod(0o755)
    return subprocess.run(
        [DEPLOY_DIRECTORY / "install-package", *arguments],
        env=os.environ | {"SYSTEM_PYTHON": str(python_path)},
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("extras", "suffix"), [([], ""), (["host"], "[host]")])
def test_upgrades_pip_before_building_checkout(tmp_path, extras, suffix):
    create, upgrade, install = run_with_mock_python(tmp_path, tmp_path, *extras).stdout.splitlines()

    assert create == f"-m venv --system-site-packages {tmp_path}"
    assert upgrade == f"-m pip install --upgrade --constraint {CONSTRAINTS_PATH} pip"
    assert f" --constraint {CONSTRAINTS_PATH} " in install and install.endswith(suffix)
    assert Path(install.split()[-1].removesuffix(suffix)).samefile(DEPLOY_DIRECTORY.parents[1])


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], [""], ["--help"], ["env", "host", "convert"]])
def test_refuses_invalid_arguments(tmp_path, arguments):
    process = run_with_mock_python(tmp_path, *arguments)
    assert (process.returncode, process.stdout) == (2, "")
