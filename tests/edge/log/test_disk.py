"""Tests `LogWriter` with a full, failing or blocking disk, and with steps of the wall clock."""

import errno
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.log.directories import list_segments
from steadyedge.log.entries import EVENTS_TOPIC, Damage, FrameInfo, Gap, Note, TimeReference
from steadyedge.log.limits import LogLimits
from steadyedge.log.reader import Log
from steadyedge.log.recording import frames_of
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from steadyedge.runtime.disk import Disk
from steadyedge_bridge.errors import OutputError
from steadyedge_bridge.records import Frame, GyroSamples
from tests.support.assertions import expect_error, wait_until

pytestmark = pytest.mark.slow


class FakeDisk(Disk):
    """A disk with `capacity_bytes` of free space, whose writes block while the `is_ready` event is clear."""

    def __init__(self, capacity_bytes=10**10, reported_free_bytes=None):
        self.free_bytes, self.reported_free_bytes, self.sync_count = capacity_bytes, reported_free_bytes, 0
        self.is_ready = threading.Event()
        self.is_ready.set()

    def append_bytes(self, descriptor, data):
        self.is_ready.wait()
        super().append_bytes(descriptor, data[: self.free_bytes])
        if len(data) > self.free_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.free_bytes -= len(data)

    def sync_file(self, descriptor):
        self.sync_count += 1

    def get_free_bytes(self, directory):
        return self.reported_free_bytes or self.free_bytes


def create_limits(**overrides):
    """Return `LogLimits` with `overrides` and a large frame queue, so that only the disk causes drops."""
    return LogLimits(max_queued_frames=1000, **overrides)


def add_noise_frames(log, indices):
    """Log a gyro batch and a noise frame for each of `indices`, waiting for the encoder after each frame."""
    for index in indices:
        planes, time_ns = np.random.default_rng(index).integers(0, 255, (3, 64, 64), np.uint8), index * 10**8
        log.add_record(GyroSamples(time_ns + np.arange(100) * 10**6, np.full((100, 3), float(index))))
        log.add_frame(Frame(planes[0], *planes[1:, :32, :32], time_ns))
        wait_until(lambda: not log.status().queued_entry_count, "an empty encoder queue")


def read_event_values(log_path):
    return [note.values for note in Log(log_path).only(Note) if note.topic == EVENTS_TOPIC]


def test_log_on_filling_disk_is_closed_with_event(tmp_path):
    disk = FakeDisk(400_000)
    log = LogWriter(tmp_path, Rig(), disk=disk, limits=create_limits(reserve_bytes=200_000))
    add_noise_frames(log, range(200))

    assert not log.status().is_recording and log.status().failure.code == "log.disk_full"
    assert log.close().failure.code == "log.disk_full"
    assert 100_000 < disk.free_bytes < 200_000
    assert read_event_values(tmp_path)[-1]["code"] == "log.disk_full"
    assert not list(Log(tmp_path).only(Damage))
    with expect_error(OutputError, "log.disk_full", tmp_path):
        LogWriter(tmp_path, Rig(), disk=disk, limits=LogLimits(reserve_bytes=200_000))
    assert [path.name for path in tmp_path.iterdir()] == ["log-0001"]


def test_log_after_unexpected_enospc_keeps_written_data(tmp_path):
    log = LogWriter(tmp_path, Rig(), disk=FakeDisk(150_000, reported_free_bytes=10**10))
    add_noise_frames(log, range(100))

    failure = log.close().failure
    assert (failure.code, failure.values["errno"]) == ("log.write_failed", errno.ENOSPC)
    recording = open_recording(tmp_path)
    assert len(list(recording.frames())) >= 15 and recording.diagnostics[0].code == "log.not_closed"


@pytest.mark.parametrize("limit", [{"max_video_backlog_bytes": 60_000}, {"max_video_backlog_s": 0.0}])
def test_log_on_blocked_disk_drops_images_but_no_samples_and_never_blocks(tmp_path, limit):
    disk = FakeDisk()
    log = LogWriter(tmp_path, Rig(), disk=disk, limits=create_limits(**limit))
    disk.is_ready.clear()
    add_noise_frames(log, range(8))
    wait_until(lambda: log.status().backlog_s, "a disk backlog")
    add_noise_frames(log, range(8, 60))
    assert not log.add_still(Frame(*np.zeros((3, 2, 2), np.uint8), 0))
    disk.is_ready.set()
    wait_until(lambda: not log.status().backlog_bytes and not log.status().backlog_s, "an empty disk backlog")
    add_noise_frames(log, [60])
    status = log.close()

    frame_infos = list(Log(tmp_path).only(FrameInfo))
    assert (status.failure, status.dropped_entry_count, status.dropped_still_count) == (None, 0, 1)
    assert len(frame_infos) == 61 and frame_infos[-1].has_image
    assert status.dropped_image_count == sum(not frame_info.has_image for frame_info in frame_infos) > 30
    assert len(list(frames_of(Log(tmp_path)))) == 61 - status.dropped_image_count
    assert len(open_recording(tmp_path).gyro.time_ns) == 6100
    assert read_event_values(tmp_path) == [{"code": "log.disk_backlog"}]


def test_backlog_of_blocked_disk_is_bounded_and_cleared_by_one_sync(tmp_path):
    disk = FakeDisk()
    log = LogWriter(tmp_path, Rig(), disk=disk, limits=create_limits(max_backlog_bytes=200_000))
    disk.is_ready.clear()
    add_noise_frames(log, range(300))
    assert log.status().backlog_bytes < 260_000 and log.status().dropped_entry_count > 400
    disk.is_ready.set()
    wait_until(lambda: not log.status().backlog_bytes, "an empty disk backlog")
    assert disk.sync_count <= 3
    add_noise_frames(log, range(300, 303))
    log.close()

    (gap,) = Log(tmp_path).only(Gap)
    assert gap.record_count == 303 - len(list(Log(tmp_path).only(GyroSamples)))


def test_close_on_blocked_disk_times_out(tmp_path):
    disk = FakeDisk()
    disk.is_ready.clear()
    log = LogWriter(tmp_path, Rig(), disk=disk)
    assert log.close(timeout_s=0.05).failure.code == "log.close_timeout"
    disk.is_ready.set()
    log.close()


def test_unexpected_exception_in_disk_thread_is_reported(tmp_path, capsys):
    class BrokenDisk(Disk):
        def sync_file(self, descriptor):
            raise ZeroDivisionError

    assert LogWriter(tmp_path, Rig(), disk=BrokenDisk()).close().failure.code == "log.internal_error"
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_remaining_hours_extrapolates_mean_data_rate(tmp_path):
    clock = SimpleNamespace(now_ns=lambda: 0)
    log = LogWriter(tmp_path, Rig(), disk=FakeDisk(10**9), clock=clock, limits=LogLimits(reserve_bytes=10**8))
    add_noise_frames(log, range(20))
    assert log.status().remaining_hours is None
    clock.now_ns = lambda: 2 * 10**9
    status = log.close()
    assert status.written_bytes == list_segments(log.directory)[0].stat().st_size
    assert status.remaining_hours == pytest.approx(9e8 / (status.written_bytes / 2) / 3600, rel=0.01)


def test_wall_clock_step_is_logged_and_does_not_affect_frame_times(tmp_path):
    utc_offsets_s = [0, 0, 4 * 10**9, 4 * 10**9 - 3600]  # The clock starts unset, then steps far forward.
    now_ns, utc_read_times_ns = 0, set()

    def read_utc_ns():
        utc_read_times_ns.add(time_ns := now_ns)
        return time_ns + utc_offsets_s[time_ns // 10**9] * 10**9

    with LogWriter(tmp_path, Rig(), clock=SimpleNamespace(now_ns=lambda: now_ns), utc_ns=read_utc_ns) as log:
        for second in range(4):
            now_ns = second * 10**9
            add_noise_frames(log, range(10 * second, 10 * second + 9))
            wait_until(lambda: now_ns in utc_read_times_ns, "a wall clock read")  # noqa: B023
            # The log's thread dequeues this frame only after it has logged the time reference.
            add_noise_frames(log, [10 * second + 9])

    references = list(Log(tmp_path).only(TimeReference))
    assert [(reference.utc_ns - reference.time_ns) // 10**9 for reference in references] == utc_offsets_s
    assert read_event_values(tmp_path) == [
        {"code": "log.wall_clock_step", "step_s": step_s} for step_s in (4e9, -3600)
    ]
    frame_times_ns = [frame.time_ns for frame in open_recording(tmp_path).frames()]
    assert frame_times_ns == [index * 10**8 for index in range(40)]
