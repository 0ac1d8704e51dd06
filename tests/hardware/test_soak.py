"""Real-time soak tests. Run: `STEADYEDGE_SOAK_S=600 pytest tests/hardware/test_soak.py -m soak -s`."""

import gc
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing

import numpy as np
import pytest

from steadyedge.live.session import Live
from steadyedge.live.web.server import WebServer

pytestmark = pytest.mark.soak

SOAK_DURATION_S = float(os.environ.get("STEADYEDGE_SOAK_S", 600))
MAX_MEMORY_GROWTH_MB = 10
SIZE_720P, SIZE_1080P = (1280, 720), (1920, 1080)
REPORTED_STATS = (
    "flow_shed", "output_frames_shed", "logged_frames_shed", "previews_shed", "frames_in", "frames_with_gyro",
    "frames_dropped", "gyro_samples_lost", "latency_ms_p50", "latency_ms_p99", "delay_ms_p99",
)  # fmt: skip
# This client sends the web UI's requests without the CPU cost of a browser, which would run elsewhere.
HTTP_CLIENT_PROGRAM = """
import http.client, itertools, sys
connection = http.client.HTTPConnection(sys.argv[1])
for path in itertools.cycle(["/status"] + ["/preview.jpg"] * 6):
    connection.request("GET", path)
    connection.getresponse().read()
"""


def read_cpu_ms_by_thread():
    cpu_ms = Counter({"all": time.process_time() * 1e3})
    for thread in threading.enumerate():
        cpu_clock_id = time.pthread_getcpuclockid(thread.ident)
        cpu_ms[thread.name.split("/")[0].strip()] += time.clock_gettime(cpu_clock_id) * 1e3
    return cpu_ms


@pytest.fixture
def run_soak(rig, record_metric, tmp_path, pytestconfig, monkeypatch):
    monkeypatch.delenv("STEADYEDGE_TOKEN", raising=False)

    def run_and_measure(name, size, *, with_log=False, with_web_ui=False, lookahead=None):
        soak_rig = rig.with_table("camera", size=size, fps=30)
        if pytestconfig.getoption("rig") in (None, "sim"):
            soak_rig = soak_rig.with_table("simulation", ois=False)
        stats_samples = []
        gc.collect()  # Otherwise the previous test's board counts toward this test's memory.
        with ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, tmp_path)  # The outputs reach several gigabytes.
            output_paths, log_directory = [tmp_path / "steady.mp4"], tmp_path / "logs" if with_log else None
            live = cleanup.enter_context(
                Live(soak_rig, output_paths, log=log_directory, seconds=SOAK_DURATION_S, lookahead=lookahead)
            )
            if with_web_ui:
                server = cleanup.enter_context(closing(WebServer("127.0.0.1:0")))
                server.start(live)
                arguments = [sys.executable, "-c", HTTP_CLIENT_PROGRAM, server.url.split("/")[2]]
                client_process = cleanup.enter_context(subprocess.Popen(arguments))
                cleanup.callback(client_process.kill)
            while not live.wait(1):
                stats_samples.append((live.stats(), read_cpu_ms_by_thread()))
        final_stats = live.stats()
        steady_state_samples = stats_samples[len(stats_samples) // 4 : -1]
        memory_mb = [stats["memory_bytes"] / 1e6 for stats, _ in steady_state_samples]
        early_memory_mb, _, late_memory_mb = map(np.median, np.array_split(memory_mb, 3))
        (first_stats, first_cpu_ms), (last_stats, last_cpu_ms) = (
            steady_state_samples[0],
            steady_state_samples[-1],
        )
        frame_count = last_stats["frames_in"] - first_stats["frames_in"]
        metrics = {
            **{metric_name: final_stats[metric_name] for metric_name in REPORTED_STATS},
            "images_not_logged": final_stats["log"]["pictures_dropped"] if with_log else 0,
            "output_frames_missed": sum(output["frames_missed"] for output in final_stats["outputs"]),
            "memory_mb": late_memory_mb,
            "memory_growth_mb": late_memory_mb - early_memory_mb,
            "throttled_s": sum(bool(stats["throttling"]) for stats, _ in stats_samples),
            "max_temperature_c": max(stats["temperature_c"] or np.nan for stats, _ in stats_samples),
            **{
                f"cpu_ms_per_frame, {thread_name}": cpu_ms / frame_count
                for thread_name, cpu_ms in (last_cpu_ms - first_cpu_ms).items()
            },
        }
        throttle_reasons = {reason for stats, _ in stats_samples for reason in stats["throttling"]} or "never"
        print(
            f"\n{name}, {SOAK_DURATION_S:g} s, load {os.getloadavg()[0]:.1f}, throttled: {throttle_reasons}"
        )
        for metric_name, metric_value in metrics.items():
            print(f"  {metric_name:<40}{record_metric(f'{name}: {metric_name}', metric_value):10.2f}")
        return metrics

    return run_and_measure


def assert_no_loss(metrics):
    loss_keys = "frames_dropped", "gyro_samples_lost", "images_not_logged", "output_frames_missed"
    assert {key: metrics[key] for key in loss_keys} == dict.fromkeys(loss_keys, 0)
    assert metrics["frames_in"] >= SOAK_DURATION_S * 29.5
    assert metrics["memory_growth_mb"] < MAX_MEMORY_GROWTH_MB


def test_720p_with_output_log_and_web_ui_has_no_loss(run_soak):
    assert_no_loss(run_soak("720p30, output, log and web UI", SIZE_720P, with_log=True, with_web_ui=True))


def test_1080p_with_one_output_has_no_loss(run_soak):
    assert_no_loss(run_soak("1080p30, output", SIZE_1080P))


def test_1080p_with_output_log_and_web_ui_loses_no_samples_and_bounds_latency(run_soak):
    """Load shedding is allowed, and appears in the printed metrics."""
    metrics = run_soak("1080p30, output, log and web UI", SIZE_1080P, with_log=True, with_web_ui=True)
    assert metrics["gyro_samples_lost"] == 0
    assert metrics["latency_ms_p99"] < 500


def test_zero_lookahead_latency_is_under_half_a_frame_period(run_soak):
    metrics = run_soak("720p30, output, look-ahead 0", SIZE_720P, lookahead=0)
    assert metrics["latency_ms_p99"] < 1000 / 30 / 2
