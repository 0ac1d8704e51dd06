"""Tests segments under a file size limit, counts after a failure, and the log directory as a ROS 2 bag."""

import errno
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from steadyedge.log.directories import list_segments
from steadyedge.log.entries import Damage, FrameInfo, Gap, SegmentHeader, StateSnapshot, Still
from steadyedge.log.limits import LogLimits
from steadyedge.log.reader import Log
from steadyedge.log.recording import frames_of
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from steadyedge.runtime.files import WriteError
from steadyedge_bridge.records import Frame, GyroSamples
from tests.support.assertions import collect_diagnostics, wait_until
from tests.support.commands import run_command
from tests.support.limited_disk import LimitedDisk
from tests.support.live import open_virtual_run, read_event_codes

FRAME_COUNT, BATCH_SIZE = 60, 33


def create_noise_frame(index, side_px=64):
    planes = np.random.default_rng(index).integers(0, 255, (3, side_px, side_px), np.uint8)
    return Frame(planes[0], *planes[1:, : side_px // 2, : side_px // 2], index * BATCH_SIZE * 10**6)


def open_log(directory, disk, **options):
    limits = LogLimits(max_queued_frames=1000, max_video_backlog_s=600, max_segment_bytes=disk.max_file_bytes)
    return LogWriter(directory, Rig(), disk=disk, limits=limits, **options)


def add_frames(log, indices=range(FRAME_COUNT)):
    for index in indices:
        frame, rate_rad_s = create_noise_frame(index), np.random.default_rng(index).random((BATCH_SIZE, 3))
        log.add_record(GyroSamples(frame.time_ns + np.arange(BATCH_SIZE) * 10**6, rate_rad_s))
        log.add_frame(frame)


def count_bag_messages(directory):
    from rosbags.highlevel import AnyReader

    with AnyReader([directory]) as reader:
        topics, times_ns = zip(
            *((connection.topic, time_ns) for connection, time_ns, _ in reader.messages()), strict=True
        )
        assert (reader.start_time, reader.end_time - 1) == (min(times_ns), max(times_ns))
        assert {connection.topic: connection.msgcount for connection in reader.connections} == Counter(topics)
        assert reader.message_count == len(topics)
    return Counter(topics)


@pytest.mark.parametrize("max_file_bytes", [70_000, 100_000, 200_000])
def test_log_under_file_size_limit_loses_nothing(tmp_path, max_file_bytes):
    log = open_log(tmp_path, LimitedDisk(max_file_bytes), quality="lossless")
    add_frames(log)
    status = log.close(None)

    assert (status.failure, status.dropped_image_count, status.dropped_entry_count) == (None, 0, 0)
    assert not [entry for entry in Log(tmp_path).entries() if isinstance(entry, Damage | Gap)]
    assert sum(len(batch.time_ns) for batch in Log(tmp_path).only(GyroSamples)) == FRAME_COUNT * BATCH_SIZE
    segment_paths = list_segments(log.directory)
    headers = list(Log(tmp_path).only(SegmentHeader))
    assert [header.segment_index for header in headers] == list(range(len(segment_paths))) and len(
        headers
    ) > 2
    assert {header.drift_origin_ns for header in headers[1:]} == {0}
    # Each segment must be decodable independently.
    frames = [frame for path in segment_paths for frame in frames_of(Log(path))]
    assert [frame.y.tobytes() for frame in frames] == [
        create_noise_frame(index).y.tobytes() for index in range(FRAME_COUNT)
    ]
    assert count_bag_messages(log.directory)["/camera/video"] == FRAME_COUNT


def test_image_larger_than_file_size_limit_is_dropped_and_counted(tmp_path):
    log = open_log(tmp_path, LimitedDisk(80_000), quality="lossless")
    log.add_frame(create_noise_frame(0, side_px=256))
    log.add_still(create_noise_frame(0, side_px=256))
    add_frames(log, range(1, 4))
    status = log.close(None)

    assert (status.failure, status.dropped_image_count, status.dropped_still_count) == (None, 1, 1)
    assert len(list(frames_of(Log(tmp_path)))) == 3 and read_event_codes(tmp_path) == ["log.file_size_limit"]


@pytest.mark.parametrize("quality", ["none", "standard"])
@pytest.mark.parametrize("capacity_bytes", [60_000, 90_000])
def test_counts_after_write_failure_match_log(tmp_path, quality, capacity_bytes):
    log = open_log(tmp_path, LimitedDisk(capacity_bytes=capacity_bytes), quality=quality, segment_s=0.5)
    add_frames(log)
    log.add_still(create_noise_frame(0))
    wait_until(lambda: log.status().failure, "the write failure")
    add_frames(log, [FRAME_COUNT])
    status = log.close(None)

    frame_count = len(list(Log(tmp_path).only(FrameInfo)))
    assert status.failure.text.startswith(str(log.directory))
    assert (status.frame_count, status.dropped_image_count) == (frame_count, FRAME_COUNT + 1 - frame_count)
    assert status.dropped_still_count == 1 - len(list(Log(tmp_path).only(Still))) == 1


def test_bag_after_power_loss_opens_with_its_closed_segments(tmp_path):
    with open_log(tmp_path / "logs", LimitedDisk(), segment_s=0.98) as log:
        add_frames(log)
        wait_until((log.directory / "segment-00001.mcap").exists, "the second segment")
        snapshot_directory = shutil.copytree(log.directory, tmp_path / "log-0001")

    assert count_bag_messages(snapshot_directory)["/camera/frame"] == 30
    assert count_bag_messages(log.directory)["/imu"] == FRAME_COUNT * BATCH_SIZE


def test_log_copies_planes_that_the_caller_reuses(tmp_path):
    frame = create_noise_frame(0)
    with open_log(tmp_path, LimitedDisk(), quality="lossless") as log:
        for index in range(10):
            frame.y[:] = index
            log.add_frame(replace(frame, time_ns=index * 10**7))

    assert [frame.y.max() for frame in frames_of(Log(tmp_path))] == list(range(10))


def test_log_does_not_depend_on_bag_metadata(tmp_path, monkeypatch):
    def fail_write(path, data):
        raise WriteError.from_cause(path, errno.EIO, "Injected error")

    monkeypatch.setattr("steadyedge.log.disk_thread.write_durably", fail_write)
    with collect_diagnostics() as collector, open_log(tmp_path, LimitedDisk(), segment_s=0.5) as log:
        add_frames(log)

    assert (log.status().failure, collector.codes) == (None, ["log.metadata_failed"])
    (log.directory / "metadata.yaml").write_bytes(b"\0\xff")
    assert len(list(frames_of(Log(tmp_path)))) == FRAME_COUNT


@pytest.mark.slow
def test_run_under_file_size_limit_writes_self_contained_segments(tmp_path, monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (1_200_000, 1_200_000))
    with open_virtual_run(log=tmp_path, seconds=6, disk=LimitedDisk(1_200_000), planner="optimizer") as live:
        while not live.wait(0.1):
            wait_until(lambda: not live.log.status().queued_entry_count, "an empty encoder queue")

    segment_paths = Log(tmp_path).segment_paths
    assert len(segment_paths) > 1 and live.stats()["faults"] == []
    assert all(len(list(Log(path).only(StateSnapshot))) == 1 for path in segment_paths)
    assert run_command("replay", tmp_path, "--verify").exit_status == 0
