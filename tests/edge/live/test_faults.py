"""Tests that a live run continues or recovers after a fault, and that its log records the events."""

import errno
import time
from functools import partial

import numpy as np
import pytest

from steadyedge.live import builder
from steadyedge.live.load_shedding import FramePlan, LoadShedder
from steadyedge.live.status_text import format_run_summary
from steadyedge.log.entries import HEALTH_TOPIC, Damage, LoggedTransform, StateSnapshot, TimeReference
from steadyedge.log.reader import Log
from steadyedge.log.recording import frames_of
from steadyedge.runtime.disk import Disk
from steadyedge.stabilizer import Stabilizer
from steadyedge_bridge.errors import OutputError
from steadyedge_bridge.records import GyroSamples
from tests.support.assertions import expect_error, wait_until
from tests.support.commands import run_command
from tests.support.live import (
    count_decodable_frames,
    decode_video,
    find_free_port,
    read_event_codes,
    read_notes,
    record_instances,
)

pytestmark = pytest.mark.slow


class FaultyDisk(Disk):
    """A disk that reports `free_bytes`. While `error_number` is set, writes fail after half of the data."""

    free_bytes, error_number = 10**12, None

    def get_free_bytes(self, directory):
        return self.free_bytes

    def append_bytes(self, descriptor, data):
        if self.error_number:
            super().append_bytes(descriptor, data[: len(data) // 2])
            raise OSError(self.error_number, "Injected error")
        super().append_bytes(descriptor, data)


def assert_log_verifies():
    result = run_command("replay", "logs", "--verify")
    assert result.exit_status == 0, result.stdout + result.stderr


def wait_until_output_is_written(live):
    wait_until(lambda: live.stats()["outputs"][0]["frames"] == live.stats()["frames_out"], "an empty queue")


def test_gyro_disconnect_drops_no_frames_and_recovers(start_virtual_run):
    live = start_virtual_run(log="logs")
    gyro = live.board.hardware.gyro
    live.wait(3)
    assert live.stats()["source"] == "gyro+flow"

    gyro.vanish()
    live.wait(1.5)
    outage_stats = live.stats()
    gyro.reconnect()
    live.wait(1.5)
    live.close()

    assert outage_stats["source"] == "flow" and len(outage_stats["faults"]) == 1
    assert not outage_stats["sensors"]["gyro"]["connected"]
    stats = live.stats()
    assert (stats["source"], stats["faults"], stats["frames_dropped"]) == ("gyro+flow", [], 0)
    assert stats["gyro_samples_lost"] == pytest.approx(1700, abs=300)
    event_levels = {event.values.get("code"): event.level for event in read_notes("logs")}
    assert (event_levels["sensor.disconnected"], event_levels["sensor.recovered"]) == ("warning", "ok")
    assert any(health.values["faults"] for health in read_notes("logs", HEALTH_TOPIC))
    assert_log_verifies()


def test_stalled_camera_is_reopened(start_virtual_run):
    live = start_virtual_run("out.mp4", log="logs")
    live.wait(1)

    live.board.hardware.faults.stalled = True
    live.wait(4)
    live.close()

    stats = live.stats()
    assert stats["camera_reopenings"] == 1 and stats["faults"] == []
    assert len(decode_video("out.mp4")) == stats["frames_in"] > 75
    assert {"camera.stalled", "camera.recovered"} <= set(read_event_codes("logs"))
    assert_log_verifies()


def test_camera_outage_logs_all_samples_with_bounded_core_buffer(start_virtual_run, monkeypatch):
    stabilizers = record_instances(monkeypatch, Stabilizer)
    live = start_virtual_run(log="logs")
    faults = live.board.hardware.faults
    live.wait(2.5)

    faults.stalled = faults.unplugged = True
    live.wait(8)
    buffered_sample_count = stabilizers[0].status.buffered_gyro_sample_count
    live.wait(4)
    assert stabilizers[0].status.buffered_gyro_sample_count == buffered_sample_count
    assert live.stats()["faults"] and live.is_responsive
    faults.stalled = faults.unplugged = False
    live.wait(3)
    live.close()

    assert live.stats()["source"] == "gyro+flow"
    logged_sample_count = sum(len(batch.time_ns) for batch in Log("logs").only(GyroSamples))
    assert logged_sample_count == live.stats()["sensors"]["gyro"]["samples"]
    assert_log_verifies()


def test_replay_ignores_samples_that_bypassed_core_in_camera_outage(start_virtual_run, monkeypatch):
    monkeypatch.setattr("steadyedge.live.pipeline.OUTAGE_RETAINED_BATCH_COUNT", 0)
    live = start_virtual_run(log="logs")
    faults = live.board.hardware.faults
    live.wait(2.5)

    faults.stalled = faults.unplugged = True
    live.wait(7)
    faults.stalled = faults.unplugged = False
    live.wait(3)
    live.close()

    entries = list(Log("logs").entries([StateSnapshot, GyroSamples]))
    snapshot_indices = [index for index, entry in enumerate(entries) if isinstance(entry, StateSnapshot)]
    assert len(snapshot_indices) == 2
    assert entries[snapshot_indices[1] - 1].time_ns[-1] - entries[1].time_ns[0] > 8e9
    assert_log_verifies()


def test_timed_run_ends_during_camera_outage(start_virtual_run):
    live = start_virtual_run(seconds=3)
    live.wait(0.5)
    live.board.hardware.faults.stalled = live.board.hardware.faults.unplugged = True

    assert live.wait(10)


def test_low_disk_space_closes_files_and_run_continues(start_virtual_run):
    disk = FaultyDisk()
    live = start_virtual_run("out.mp4", log="logs", disk=disk)
    live.wait(1.5)

    disk.free_bytes = 1 << 20
    live.wait(1.5)
    wait_until(lambda: live.wait(0.1) or len(live.stats()["faults"]) == 2, "the log and the file to close")
    previous_frame_count = live.stats()["frames_out"]
    live.wait(0.5)

    assert live.stats()["frames_out"] > previous_frame_count
    live.close()
    assert len(decode_video("out.mp4")) == live.stats()["outputs"][0]["frames"]
    assert live.stats()["frames_dropped"] == live.stats()["frames_in"] - len(decode_video("out.mp4")) > 0
    logged_frame_count = len(list(frames_of(Log("logs"))))
    assert live.stats()["log"]["pictures_dropped"] == live.stats()["frames_in"] - logged_frame_count > 0
    assert "log.disk_full" in read_event_codes("logs")
    assert not list(Log("logs").only(Damage))


def test_write_error_leaves_decodable_mp4(start_virtual_run):
    disk = FaultyDisk()
    live = start_virtual_run("out.mp4", disk=disk)
    live.wait(1.5)
    wait_until_output_is_written(live)

    disk.error_number = errno.ENOSPC
    live.wait(1)
    live.close()

    (failure,) = live.get_status().outputs.failures
    assert failure.code == "disk.full" and live.stats()["faults"] == [failure.text]
    assert "out.mp4" in failure.text and "Injected error" in failure.text
    missing_count = live.stats()["frames_in"] - count_decodable_frames("out.mp4")
    assert live.stats()["frames_dropped"] == missing_count < 60
    assert f"{missing_count} dropped, {missing_count} not written to out.mp4" in format_run_summary(
        live.get_status()
    )


def test_run_on_full_disk_starts_only_with_a_stream(start_virtual_run):
    disk = FaultyDisk()
    disk.free_bytes = 1 << 20
    with expect_error(OutputError, "disk.full"):
        start_virtual_run("out.mp4", disk=disk)
    with expect_error(OutputError, "log.disk_full"):
        start_virtual_run(log="logs", stabilize=False, disk=disk)

    live = start_virtual_run(f"udp://127.0.0.1:{find_free_port()}", log="logs", disk=disk, seconds=0.5)

    assert len(list(live)) == 15
    failure = live.get_status().log.failure
    assert failure.code == "log.start_failed" and live.stats()["faults"][0] == failure.text


def test_wall_clock_step_is_logged_and_changes_no_frame_time(start_virtual_run, monkeypatch):
    wall_clock_step_ns, wall_times_ns = 0, []

    def read_utc_ns():
        wall_times_ns.append(10**18 + clock.now_ns() + wall_clock_step_ns)
        return wall_times_ns[-1]

    monkeypatch.setattr(builder, "LogWriter", partial(builder.LogWriter, utc_ns=read_utc_ns))
    live = start_virtual_run("out.mp4")
    clock = live.board.clock
    live.start_recording()
    wait_until(lambda: wall_times_ns, "the first read of the wall clock")
    live.wait(1)

    wall_clock_step_ns = -3600 * 10**9
    monkeypatch.setattr(time, "time", lambda read_time=time.time: read_time() - 3600)
    live.wait(1.2)
    wait_until(lambda: wall_times_ns[-1] < wall_times_ns[0], "a read after the step")
    live.close()

    (event,) = [note for note in read_notes("logs") if note.values.get("code") == "log.wall_clock_step"]
    assert event.values["step_s"] == pytest.approx(-3600, abs=0.05)
    assert len(list(Log("logs").only(TimeReference))) >= 2
    assert np.diff([frame.time for frame in decode_video("out.mp4")]) == pytest.approx(1 / 30, abs=1e-3)


def test_shed_work_is_counted_and_replays_exactly(start_virtual_run, monkeypatch):
    live = start_virtual_run("out.mp4", log="logs")
    live.wait(2.5)

    plans = iter([FramePlan(False, False, False), FramePlan(False, True, True)] * 10)
    monkeypatch.setattr(LoadShedder, "plan_frame", lambda *_, **__: next(plans, FramePlan()))
    live.wait(1.5)
    live.close()

    stats = live.stats()
    assert (stats["flow_shed"], stats["output_frames_shed"], stats["logged_frames_shed"]) == (20, 10, 10)
    assert stats["frames_dropped"] == stats["frames_in"] - stats["frames_out"] == 10
    assert len(decode_video("out.mp4")) == len(list(Log("logs").only(LoggedTransform))) == stats["frames_out"]
    assert_log_verifies()
