"""Tests that a log opens after a power loss or disk corruption, loses minimal data, and reports the loss."""

import os
import random
import shutil
import subprocess
import sys
import time

import pytest
from mcap.reader import make_reader

from steadyedge.inputs.recording import open_recording
from steadyedge.log.chunks import iter_chunks
from steadyedge.log.directories import list_segments
from steadyedge.log.entries import Damage, FrameInfo, Gap, Note, SegmentHeader
from steadyedge.log.reader import Log
from steadyedge.log.recording import frames_of
from steadyedge.log.schemas import Channel
from steadyedge.log.segment import SegmentBuilder
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import GyroSamples
from tests.support.assertions import expect_error, wait_until

WRITER_SCRIPT = """
import sys, time
import numpy as np
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from steadyedge.runtime.disk import Disk
from steadyedge_bridge.records import Frame, GyroSamples

class WriteBackDisk(Disk):
    '''Buffers unsynced data in memory, so that SIGKILL loses the same data as a power loss.'''
    unsynced_data = b""
    def append_bytes(self, descriptor, data):
        self.unsynced_data += data
    def sync_file(self, descriptor):
        super().append_bytes(descriptor, self.unsynced_data)
        self.unsynced_data = b""

log = LogWriter(sys.argv[1], Rig(), segment_s=1, disk=WriteBackDisk())
y, chroma = np.random.default_rng(0).integers(0, 255, (96, 256), np.uint8), np.zeros((48, 64), np.uint8)
print(log.directory, flush=True)
for index in range(10_000):
    now_ns = time.monotonic_ns()
    log.add_record(GyroSamples(now_ns - np.arange(33)[::-1] * 10**6, np.zeros((33, 3))))
    if sys.argv[2] == "streaming" or index < 5:
        log.add_frame(Frame(y[:, index % 128:][:, :128], chroma, chroma, now_ns))
    time.sleep(1 / 30)
"""


def read_chunk_ranges(path):
    with path.open("rb") as file:
        chunk_indexes = make_reader(file).get_summary().chunk_indexes
    return [
        (index.chunk_start_offset, index.chunk_start_offset + index.chunk_length) for index in chunk_indexes
    ]


def list_diagnostic_codes(recording):
    return [diagnostic.code for diagnostic in recording.diagnostics]


def start_writer_process(parent_directory, camera_state):
    """Run `WRITER_SCRIPT` in a child process, and return the process and its log directory."""
    command = [sys.executable, "-c", WRITER_SCRIPT, parent_directory, camera_state]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    return process, process.stdout.readline().strip()


def kill_process(process):
    """Kill `process`, and return the monotonic time of the kill in nanoseconds."""
    process.kill()
    kill_time_ns = time.monotonic_ns()
    process.communicate()
    return kill_time_ns


@pytest.fixture
def small_segment(tmp_path):
    """Return the path, bytes, chunk ranges and chunks of a file small enough to corrupt at every offset."""
    segment, segment_bytes = (
        SegmentBuilder(SegmentHeader(Rig(), 0, False, "none", {"steadyedge": "0"}), 0),
        b"",
    )
    for index in range(4):
        segment.add_message(Channel.REAL, index, bytes([index]) * 40)
        segment_bytes += segment.flush_chunk(finish=index == 3)
    (path := tmp_path / "small.mcap").write_bytes(segment_bytes)
    return path, segment_bytes, read_chunk_ranges(path), list(iter_chunks(path))


@pytest.mark.slow
@pytest.mark.parametrize("camera_state", ["streaming", "stalled"])
def test_killed_writer_leaves_periodically_synced_data(tmp_path, camera_state):
    process, log_directory = start_writer_process(tmp_path, camera_state)
    try:
        wait_until(
            lambda: sum(len(batch.time_ns) for batch in Log(log_directory).only(GyroSamples)) >= 1200,
            "1200 synced gyro samples",
            timeout_s=60,
        )
    finally:
        kill_process(process)

    recording = open_recording(log_directory)
    assert len(recording.gyro.time_ns) > 1000 and len(list(recording.frames())) >= 5
    assert "log.not_closed" in list_diagnostic_codes(recording)


@pytest.mark.soak
def test_writer_killed_at_random_time_loses_under_one_second(tmp_path):
    rng, lost_durations_s = random.Random(5), []
    for cycle_index in range(20):
        is_stalled = cycle_index % 4 == 3
        process, log_directory = start_writer_process(tmp_path, "stalled" if is_stalled else "streaming")
        time.sleep(rng.uniform(1.0, 2.6))
        kill_time_ns = kill_process(process)
        recording = open_recording(log_directory)
        assert "log.not_closed" in list_diagnostic_codes(recording)
        last_time_ns = recording.gyro.time_ns[-1] if is_stalled else list(recording.frames())[-1].time_ns
        lost_durations_s.append((kill_time_ns - min(last_time_ns, recording.gyro.time_ns[-1])) / 1e9)
    print(f"lost {min(lost_durations_s):.2f} to {max(lost_durations_s):.2f} s")
    assert max(lost_durations_s) < 1
    assert len(list(tmp_path.glob("log-*"))) == 20


def test_iter_chunks_truncated_at_any_offset_yields_every_complete_chunk(small_segment):
    path, _, chunk_ranges, chunks = small_segment
    data_end_offset = chunk_ranges[-1][1]
    for file_size in reversed(range(data_end_offset + 40)):
        os.truncate(path, file_size)
        *leading_items, last_item = iter_chunks(path)
        complete_chunks = [
            chunk
            for chunk, (_, stop_offset) in zip(chunks, chunk_ranges, strict=True)
            if stop_offset <= file_size
        ]
        assert leading_items == complete_chunks or (
            file_size > data_end_offset and [*leading_items, last_item] == chunks
        )
        assert file_size > data_end_offset or (last_item.stop_offset is None and not last_item.is_file_closed)


def test_iter_chunks_with_any_flipped_bit_loses_at_most_that_chunk(small_segment):
    path, data, chunk_ranges, chunks = small_segment
    for offset in range(chunk_ranges[-1][1] + 60):
        with path.open("r+b") as file:
            file.write(data[:offset] + bytes([data[offset] ^ (1 << offset % 8)]))
        items = list(iter_chunks(path))
        valid_chunks = [item for item in items if isinstance(item, bytes)]
        unaffected_chunks = [
            chunk
            for chunk, chunk_range in zip(chunks, chunk_ranges, strict=True)
            if offset not in range(*chunk_range)
        ]
        is_loss_reported = len(items) > len(valid_chunks)
        assert valid_chunks == chunks or (valid_chunks == unaffected_chunks and is_loss_reported), offset


def test_truncated_log_opens_and_loses_under_one_second(walk_log, walk, tmp_path):
    segment_path, frames = list_segments(walk_log.directory)[0], walk[1]
    data, chunk_ranges, rng = segment_path.read_bytes(), read_chunk_ranges(segment_path), random.Random(1)
    assert len(chunk_ranges) >= 5
    for index, (start_offset, stop_offset) in enumerate(chunk_ranges):
        # The zero padding simulates a file system that committed the new file size but not the data.
        (path := tmp_path / "truncated.mcap").write_bytes(
            data[: rng.randrange(start_offset, stop_offset)] + bytes(index % 2 * 5000)
        )
        assert next(Log(path).only(Damage)).code == "log.not_closed"
        if index == 0:
            with expect_error(InputError, "log.header_missing"):
                open_recording(path)
            continue
        recording = open_recording(path)
        frame_times_ns = [frame.time_ns for frame in recording.frames()]
        assert frame_times_ns == [frame.time_ns for frame in frames[: len(frame_times_ns)]]
        assert recording.gyro.time_ns[-1] > frame_times_ns[-1]
        assert recording.diagnostics[0].code == "log.not_closed"
        path.write_bytes(data[:stop_offset])
        assert len(list(Log(path).only(FrameInfo))) - len(frame_times_ns) <= 15


@pytest.mark.parametrize("chunk_index", [0, 2])
def test_corrupt_chunk_does_not_affect_entries_of_other_chunks(walk_log, walk, tmp_path, chunk_index):
    log_directory = shutil.copytree(walk_log.directory, tmp_path / "log-0001")
    segment_path = list_segments(log_directory)[0]
    middle_offset = sum(read_chunk_ranges(segment_path)[chunk_index]) // 2
    segment_bytes = bytearray(segment_path.read_bytes())
    segment_bytes[middle_offset : middle_offset + 512] = bytes(512)
    segment_path.write_bytes(segment_bytes)

    log = Log(log_directory)
    frames, expected_frames = (
        list(frames_of(log)),
        {frame.time_ns: frame for frame in frames_of(Log(walk_log.directory))},
    )
    assert 75 <= len(frames) < 90
    assert all((frame.y == expected_frames[frame.time_ns].y).all() for frame in frames)
    assert [frame.time_ns for frame in frames] == [entry.timing.time_ns for entry in log.only(FrameInfo)]
    assert sum(note.topic == "/user/gps/fix" for note in log.only(Note)) >= 75
    assert len(list(log.only(Gap))) == (chunk_index > 0)
    recording = open_recording(segment_path)
    assert recording.diagnostics[0].code == "log.chunk_corrupt"
    assert (" 0.0 s" in recording.notices[0]) == (chunk_index == 0)
    assert recording.rig.lens == walk[0].rig.lens


def test_missing_and_empty_segments_are_reported(log_walk, tmp_path):
    log_directory = log_walk(tmp_path, stabilize=False).directory
    (log_directory / "segment-00001.mcap").unlink()
    (log_directory / "segment-00003.mcap").touch()

    recording = open_recording(log_directory)
    assert len(list(recording.frames())) == 60
    codes = list_diagnostic_codes(recording)
    assert (codes[0], codes[-1]) == ("log.segments_missing", "log.not_closed")


def test_log_truncated_at_segment_boundary_is_reported_as_not_closed(walk_log, tmp_path):
    first_segment_path = shutil.copy(list_segments(walk_log.directory)[0], tmp_path)
    assert next(Log(tmp_path).only(Damage)).code == "log.not_closed"
    assert not list(Log(first_segment_path).only(Damage))


def test_log_writer_uses_next_directory_number_and_preserves_existing_logs(tmp_path):
    (tmp_path / "log-0041").mkdir()
    (existing_segment_path := tmp_path / "log-0041" / "segment-00000.mcap").write_bytes(b"old")
    logs = [LogWriter(tmp_path, Rig(), utc_ns=lambda: 0) for _ in range(2)]
    for log in logs:
        log.close()
    assert [log.directory.name for log in logs] == ["log-0042", "log-0043"]
    assert existing_segment_path.read_bytes() == b"old"
