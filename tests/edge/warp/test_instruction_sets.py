"""Reruns the warp tests with older x86 instruction sets. scripts/arm-check runs the same tests with NEON."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from steadyedge.kernels.simd_int import SHUFFLE_INTRINSIC, SHUFFLE_LANE_COUNT


@pytest.mark.skipif(platform.machine() != "aarch64", reason="requires an ARM CPU")
def test_shuffle_intrinsic_on_arm_is_neon():
    assert "neon.tbl" in SHUFFLE_INTRINSIC


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="requires an x86 CPU")
@pytest.mark.parametrize(
    ("cpu_name", "cpu_features", "lane_count"),
    [("haswell", "+avx2", 2), ("core2", "+ssse3", 1), ("x86-64", "+sse2", 0)],
)
def test_warp_compiled_for_older_cpu_passes_warp_tests(cpu_name, cpu_features, lane_count):
    if lane_count >= SHUFFLE_LANE_COUNT:
        pytest.skip(f"this CPU has no wider shuffle than {cpu_name}")
    test_paths = [str(Path(__file__).with_name(name)) for name in ("test_warper.py", "test_bounds.py")]
    script = (
        "from steadyedge.kernels.simd_int import SHUFFLE_LANE_COUNT\n"
        f"assert SHUFFLE_LANE_COUNT == {lane_count}\n"
        f"import pytest; raise SystemExit(pytest.main({test_paths}))"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": cpu_name, "NUMBA_CPU_FEATURES": cpu_features}

    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
