"""Tests that a rollover loses no frame, and that each output's frame counts match its files after a fault."""

import errno
import threading
import time
from pathlib import Path

import av
import pytest

from steadyedge.media.muxer import Muxer
from steadyedge.outputs import fan_out as fan_out_module
from steadyedge.outputs.fan_out import FanOut, OutputTargets
from steadyedge.outputs.live_encoder import LiveEncoder
from tests.support.assertions import collect_diagnostics, wait_until
from tests.support.limited_disk import LimitedDisk
from tests.support.live import decode_video, find_free_port, record_instances
from tests.support.numbered_frames import create_numbered_frames, read_frame_indices

FRAME_COUNT, SIZE = 100, (64, 48)
FRAMES = create_numbered_frames(FRAME_COUNT, SIZE)
TIMEOUT_S = 60


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_frames(names, disk):
    fan_out = FanOut(OutputTargets(names, disk), SIZE, 30, blocking=True)
    for frame in FRAMES:
        fan_out.put_frame(frame)
    fan_out.close()
    return fan_out


def list_files(name):
    return sorted(Path().glob(name.replace(".", "*.")), key=lambda path: (len(path.name), path.name))


def read_stored_indices(name):
    return [index for path in list_files(name) for index in read_frame_indices(decode_video(path))]


def assert_counts_match_files(fan_out, names):
    """Assert that the counts of `fan_out` match the files of `names`. Return the missed frame counts."""
    stored_counts = [len(read_stored_indices(name)) for name in names]
    counts = [(sink.written_frame_count, sink.missed_frame_count) for sink in fan_out.get_sink_stats()]
    assert counts == [(stored_count, FRAME_COUNT - stored_count) for stored_count in stored_counts]
    return [missed_count for _, missed_count in counts]


def measure_file_bytes(name):
    write_frames([name], LimitedDisk())
    file_bytes = Path(name).stat().st_size
    Path(name).unlink()
    return file_bytes


@pytest.mark.parametrize("name", ["a.mp4", "a.y4m"])
@pytest.mark.parametrize("fraction", [0.45, 0.55, 0.7, 0.85, 0.95, 0.9999])
def test_rollover_at_file_size_limit_keeps_every_frame_once(name, fraction):
    disk = LimitedDisk(max_file_bytes=int(fraction * measure_file_bytes(name)))

    with collect_diagnostics() as collector:
        fan_out = write_frames([name], disk)

    assert read_stored_indices(name) == list(range(FRAME_COUNT))
    assert collector.codes.count("output.file_size_limit") == len(list_files(name)) - 1 > 0
    assert (fan_out.failures, assert_counts_match_files(fan_out, [name])) == ([], [0])


@pytest.mark.parametrize("name", ["a.mp4", "a.y4m"])
@pytest.mark.parametrize("max_file_bytes", [100, 2200])
def test_file_size_limit_below_one_restart_interval_ends_output(name, max_file_bytes):
    fan_out = write_frames([name], LimitedDisk(max_file_bytes))

    assert fan_out.has_file_failure and len(list_files(name)) <= 1
    assert assert_counts_match_files(fan_out, [name])[0] > 70


@pytest.mark.parametrize("name", ["a.mp4", "a.y4m"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.4, 0.6, 0.7, 0.9999])
@pytest.mark.parametrize("has_size_limit", [False, True])
def test_counts_on_full_disk_match_files(name, fraction, has_size_limit):
    file_bytes = measure_file_bytes(name)
    disk = LimitedDisk(file_bytes // 2 if has_size_limit else file_bytes, int(fraction * file_bytes))

    fan_out = write_frames([name], disk)

    (failure,) = fan_out.failures
    assert failure.code == "disk.full" and failure.text.startswith(fan_out.get_sink_stats()[0].name)
    (missed_count,) = assert_counts_match_files(fan_out, [name])
    assert read_stored_indices(name) == list(range(FRAME_COUNT - missed_count)) and missed_count


@pytest.mark.parametrize("is_released_before_close", [True, False])
def test_counts_on_blocked_disk_match_files(is_released_before_close, monkeypatch):
    is_ready, names = threading.Event(), ["a.y4m", "a.mp4"]

    class BlockedDisk(LimitedDisk):
        def append_bytes(self, descriptor, data):
            is_ready.wait(TIMEOUT_S)
            super().append_bytes(descriptor, data)

    fan_out = FanOut(OutputTargets(names, BlockedDisk()), SIZE, 30)
    for frame in FRAMES:
        fan_out.put_frame(frame)
    if is_released_before_close:
        is_ready.set()
    else:
        wait_until(lambda: not fan_out.encoder_worker.queued_frame_count, "an empty encoder queue")
        monkeypatch.setattr(fan_out_module, "_CLOSE_TIMEOUT_S", 0.2)
    fan_out.close()

    if is_released_before_close:
        assert assert_counts_match_files(fan_out, names)[0] > 80
    else:
        assert [sink.missed_frame_count for sink in fan_out.get_sink_stats()] == [FRAME_COUNT] * 2
    is_ready.set()


@pytest.mark.slow
def test_close_waits_for_slow_disk_while_it_makes_progress(monkeypatch):
    class SlowDisk(LimitedDisk):
        def append_bytes(self, descriptor, data):
            time.sleep(0.04)
            super().append_bytes(descriptor, data)

    monkeypatch.setattr(fan_out_module, "_CLOSE_TIMEOUT_S", 1.0)
    fan_out = FanOut(OutputTargets(["a.y4m"], SlowDisk()), SIZE, 30)
    for frame in FRAMES[:15]:
        fan_out.put_frame(frame)
    fan_out.close()

    assert (fan_out.failures, read_stored_indices("a.y4m")) == ([], list(range(15)))


def test_frames_lost_by_failed_encoder_are_counted(monkeypatch):
    encode_frame = LiveEncoder.encode_frame

    def reject_late_frames(encoder, frame):
        if frame is FRAMES[40]:
            raise av.error.ArgumentError(errno.EINVAL, "Invalid argument")
        return encode_frame(encoder, frame)

    monkeypatch.setattr(LiveEncoder, "encode_frame", reject_late_frames)
    fan_out = write_frames(["a.y4m", "a.mp4"], LimitedDisk())

    assert [failure.code for failure in fan_out.failures] == ["output.encoder_failed"]
    assert assert_counts_match_files(fan_out, ["a.y4m", "a.mp4"]) == [0, 60]
    assert fan_out.encoder_rejected_frame_count == 60


@pytest.mark.parametrize("limit", [{}, {"max_file_bytes": 4000}, {"capacity_bytes": 3000}])
def test_every_muxer_is_closed(limit, monkeypatch):
    muxers, closed_muxers, close_muxer = record_instances(monkeypatch, Muxer), [], Muxer.close
    monkeypatch.setattr(Muxer, "close", lambda muxer: (closed_muxers.append(muxer), close_muxer(muxer)))

    write_frames(["a.mp4", f"udp://127.0.0.1:{find_free_port()}"], LimitedDisk(**limit))

    assert len(muxers) >= 2 and set(closed_muxers) == set(muxers)
