"""Tests that the peak memory of `replay`, `report` and `export` does not grow with a log's sample count."""

import gc
import tracemalloc

import numpy as np
import pytest

from steadyedge.log import samples
from steadyedge_host.report import page
from steadyedge_host.streaming import sensor_summary
from tests.support.commands import run_command
from tests.support.long_logs import SECOND_NS, simulate_tiny_clip, write_long_log

pytestmark = pytest.mark.slow

SHORT_S, LONG_S, RATE_HZ = 8, 32, 1000
MAX_GROWTH_BYTES = 16 * (LONG_S - SHORT_S) * RATE_HZ
"""The memory required to retain half of each sample's timestamp and rate data."""


@pytest.fixture(scope="module", params=["record", "run"])
def log_directories(request, tmp_path_factory):
    return [
        write_long_log(
            tmp_path_factory.mktemp("logs"),
            np.arange(0, duration_s * SECOND_NS, SECOND_NS // RATE_HZ),
            duration_s,
            stabilize=request.param == "run",
            rig=simulate_tiny_clip()[0].with_stabilization(lookahead=1),
        )
        for duration_s in (SHORT_S, LONG_S)
    ]


def measure_peak_bytes(*arguments):
    gc.collect()
    tracemalloc.start()
    try:
        result = run_command(*arguments)
        assert result.exit_status == 0, result.stderr
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "command", ["replay", "report --seconds 2 -o a.html", "export -o .", "export -o . --format euroc"]
)
def test_peak_memory_does_not_grow_with_duration(log_directories, tmp_path, monkeypatch, command):
    # Shrink the buffers so that a short log fills them. Skip the charts, because Matplotlib's constant
    # memory use would mask any growth.
    monkeypatch.setattr(samples, "BLOCK_SAMPLE_COUNT", 1000)
    monkeypatch.setattr(sensor_summary, "_MAX_CHART_POINT_COUNT", 2000)
    monkeypatch.setattr(page, "render_charts", lambda _: [])
    monkeypatch.chdir(tmp_path)
    arguments = [*command.split(), "--force"]
    run_command(*arguments, log_directories[0])  # This warm-up run loads the modules and the kernels.

    short_bytes, long_bytes = (measure_peak_bytes(*arguments, directory) for directory in log_directories)

    assert long_bytes - short_bytes < MAX_GROWTH_BYTES
