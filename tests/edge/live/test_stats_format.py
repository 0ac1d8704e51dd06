"""Tests the released keys of `Live.stats()`, `--stats`, the health messages and `/status`."""

import json
import urllib.request
from contextlib import closing

from steadyedge.live.web.server import WebServer
from steadyedge.log.entries import HEALTH_TOPIC
from tests.support.live import read_notes

PIPELINE_KEYS = [
    "frames_in", "flow_shed", "output_frames_shed", "logged_frames_shed", "previews_shed",
    "frames_missed_by_iterator", "frames_out",
]  # fmt: skip
STABILIZER_KEYS = [
    "planner", "frames_with_gyro", "frames_with_flow", "source_changes", "gyro_set_aside", "frames_guarded",
    "frames_with_correction_cut", "frames_synthesized", "gyro_samples_rejected",
]  # fmt: skip
RUN_KEYS = [
    "frames_dropped", "frames_lost_by_camera", "frames_overrun", "frames_refused_by_encoder",
    "gyro_samples_lost", "camera_reopenings", "bursts_taken", "bursts_failed", "stills_waiting",
    "stills_written", "latency_ms_p50", "latency_ms_p99", "delay_ms_p50", "delay_ms_p99", "camera_fps",
    "output_fps", "source", "is_calibrating", "shedding", "faults", "sensors", "encoder", "outputs", "log",
    "temperature_c", "throttling", "memory_bytes", "free_bytes", "encoder_lag_frames",
]  # fmt: skip
SENSOR_KEYS = [
    "samples", "samples_lost", "overflows", "bus_errors", "resets", "connected", "rate_hz", "bus_load",
]  # fmt: skip
LOG_KEYS = [
    "folder", "is_recording", "fault", "bytes_written", "free_bytes", "hours_left", "frames",
    "pictures_dropped", "stills_dropped", "entries_dropped",
]  # fmt: skip


def test_stats_health_and_status_have_released_keys(start_virtual_run):
    live = start_virtual_run("out.y4m", log="logs", planner="optimizer")
    live.wait(0.1)
    with closing(WebServer("127.0.0.1:0")) as server:
        server.start(live)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(server.url + "status", timeout=60) as response:
            status = json.load(response)
    live.close()

    assert list(status) == ["camera", "readings", "notices", "gyro", "stats"]
    assert list(status["notices"][0]) == ["text", "level"]
    for stats in live.stats(), status["stats"], read_notes("logs", HEALTH_TOPIC)[-1].values:
        assert list(stats) == PIPELINE_KEYS + STABILIZER_KEYS + RUN_KEYS
        assert list(stats["sensors"]["gyro"]) == SENSOR_KEYS
        assert list(stats["log"]) == LOG_KEYS
        assert list(stats["outputs"][0]) == ["name", "frames", "frames_missed"]
        assert stats["shedding"] == "nothing"


def test_stats_without_stabilizer_have_released_keys(start_virtual_run):
    assert list(start_virtual_run(stabilize=False).stats()) == PIPELINE_KEYS + RUN_KEYS
