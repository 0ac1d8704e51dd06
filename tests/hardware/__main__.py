"""`python -m steadyedge_hardware_tests [pytest options]` tests this board without a checkout."""

import sys
from pathlib import Path

import pytest

suite_directory = str(Path(__file__).parent)
# Default to the board's rig file, so that a pass on the simulator is not mistaken for a pass on hardware.
options = ["--rig=board", "--rootdir", suite_directory, "-c", "/dev/null", "-p", "no:cacheprovider", "-rs"]
options += ["--confcutdir", suite_directory]  # In a checkout, do not load tests/conftest.py.
options += ["-o", "markers=soak: long runs, for `-m soak`", "-m", "not soak"]
sys.exit(pytest.main([suite_directory, "--import-mode=importlib", *options, *sys.argv[1:]]))
