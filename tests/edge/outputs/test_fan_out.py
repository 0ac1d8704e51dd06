"""Tests live outputs to files, UDP and RTSP. The tests open every socket, on the loopback interface."""

import shutil
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

import av
import numpy as np
import pytest

from steadyedge.outputs.fan_out import FanOut, OutputTargets
from steadyedge.runtime.disk import Disk
from steadyedge_bridge.errors import ConfigError, OutputError
from tests.support.assertions import collect_diagnostics, expect_error, wait_until
from tests.support.live import (
    count_decodable_frames,
    decode_video,
    find_free_port,
    open_virtual_run,
    read_notes,
)
from tests.support.numbered_frames import create_numbered_frames, read_frame_indices


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mediamtx(tmp_path):
    """Provide a function that starts an RTSP server, and the server's publishing URL."""
    executable = shutil.which("mediamtx") or pytest.skip("needs MediaMTX on PATH")
    port, config_path = find_free_port(), tmp_path / "mediamtx.yml"
    disabled_protocols = "".join(f"{name}: false\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    config_path.write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{disabled_protocols}paths:\n  all_others:\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with ExitStack() as cleanup:

        def start_server():
            server = cleanup.enter_context(
                subprocess.Popen([executable, config_path], stdout=subprocess.DEVNULL)
            )
            cleanup.callback(server.kill)
            wait_until(is_listening, "the RTSP server to listen")
            return server

        yield start_server, f"rtsp://127.0.0.1:{port}/steady"


def write_outputs(names, frames, disk=None):
    fan_out = FanOut(OutputTargets(names, disk or Disk()), frames[0].size, 30, blocking=True)
    for frame in frames:
        fan_out.put_frame(frame)
    fan_out.close()
    assert fan_out.failures == []


def test_fan_out_writes_every_frame_to_files_and_udp():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        url = f"udp://127.0.0.1:{receiver.getsockname()[1]}?pkt_size=1000"
        write_outputs(["a.MP4", "a.y4m", url], create_numbered_frames(40))
        receiver.setblocking(False)
        datagrams = []
        with pytest.raises(BlockingIOError):
            while True:
                datagrams.append(receiver.recv(65536))

    assert {len(datagram) for datagram in datagrams} <= set(range(188, 1000, 188))
    for source in "a.MP4", "a.y4m", BytesIO(b"".join(datagrams)):
        assert read_frame_indices(decode_video(source)) == list(range(40))
    assert decode_video("a.MP4")[0].colorspace == 1
    late_join_frames = decode_video(BytesIO(b"".join(datagrams[10:])), format="mpegts")
    assert read_frame_indices(late_join_frames)[-10:] == list(range(30, 40))


@pytest.mark.parametrize(("size", "dtype"), [((161, 97), np.uint8), ((160, 96), np.uint16)])
def test_file_sinks_preserve_odd_size_and_10_bit_depth(size, dtype):
    write_outputs(["a.mp4", "a.y4m"], create_numbered_frames(3, size, dtype))

    for name in "a.mp4", "a.y4m":
        av_frames = decode_video(name)
        assert (len(av_frames), av_frames[0].width, av_frames[0].height) == (3, *size)
        assert av_frames[0].format.components[0].bits == (8 if dtype is np.uint8 else 10)


@pytest.mark.slow
def test_mp4_truncated_at_any_offset_decodes_all_synced_frames():
    snapshots = []

    class SnapshotDisk(Disk):
        def sync_file(self, descriptor):
            snapshots.append(Path("a.mp4").read_bytes())

    write_outputs(["a.mp4"], create_numbered_frames(70), SnapshotDisk())

    frame_counts = [count_decodable_frames(BytesIO(snapshot)) for snapshot in snapshots]
    assert frame_counts[-1] == 70 and max(np.diff([0, *frame_counts])) <= 16
    for snapshot, next_snapshot, frame_count in zip(snapshots, snapshots[1:], frame_counts, strict=False):
        for file_size in range(len(snapshot), len(next_snapshot), 7):
            assert count_decodable_frames(BytesIO(next_snapshot[:file_size])) >= frame_count
    if ffprobe := shutil.which("ffprobe"):
        options = ["-count_frames", "-show_entries", "stream=nb_read_frames,duration", "-of", "csv=p=0"]
        process = subprocess.run([ffprobe, "-v", "error", *options, "a.mp4"], capture_output=True, text=True)
        assert (process.stdout.strip(), process.stderr) == ("2.333333,70", "")


def test_file_sink_numbers_its_file_after_highest_existing_number():
    def write_next_file():
        with collect_diagnostics() as collector:
            write_outputs(["a[1].y4m"], create_numbered_frames(1))
        (diagnostic,) = collector.diagnostics
        assert (diagnostic.code, diagnostic.level) == ("output.file_created", "ok")
        return Path(diagnostic.values["path"])

    path = write_next_file()
    assert path.name == "a[1].y4m"
    path.unlink()
    path.symlink_to("missing")
    assert write_next_file().name == "a[1]-0002.y4m"
    Path("a[1]-0041.y4m").touch()
    path.unlink()
    assert write_next_file().name == "a[1]-0042.y4m"


@pytest.mark.parametrize(
    ("name", "error_type", "code"),
    [
        ("a.avi", ConfigError, "output.unsupported_target"),
        ("missing/a.mp4", OutputError, "output.directory_missing"),
        ("http://me:secret@127.0.0.1/a.mp4", ConfigError, "output.unsupported_target"),
        ("udp://127.0.0.1", ConfigError, "output.invalid_url"),
        ("udp://127.0.0.1:99999", ConfigError, "output.invalid_url"),
        ("udp://127.0.0.1:5000?ttl=0", ConfigError, "output.invalid_url_option"),
        ("rtsp://me:secret@:8554/a", ConfigError, "output.invalid_url"),
    ],
)
def test_output_targets_rejects_invalid_name_without_showing_credentials(name, error_type, code):
    with expect_error(error_type, code) as raised:
        OutputTargets([name], Disk())

    assert "secret" not in str(raised.value)


@pytest.mark.slow
def test_rtsp_output_recovers_after_server_restart(mediamtx):
    start_server, url = mediamtx
    server = start_server()

    def run_until(condition, description):
        wait_until(lambda: live.wait(0.1) or condition(), description)

    def get_published_frame_count():
        return live.stats()["outputs"][0]["frames"]

    def assert_stream_is_readable():
        initial_frame_count, av_frames = get_published_frame_count(), []
        run_until(
            lambda: get_published_frame_count() > initial_frame_count and not live.stats()["faults"],
            "a published frame",
        )

        def read_one_frame():
            with av.open(url, options={"rtsp_transport": "tcp", "fpsprobesize": "0"}, timeout=60) as stream:
                av_frames.append(next(stream.decode(video=0)))

        reader = threading.Thread(target=read_one_frame, daemon=True)
        reader.start()
        run_until(lambda: not reader.is_alive(), "the RTSP client")
        assert (av_frames[0].width, av_frames[0].height) == (320, 180)

    with open_virtual_run(url.replace("//", "//any:secret@"), "out.mp4", log="logs", quality="none") as live:
        assert_stream_is_readable()
        server.send_signal(signal.SIGTERM)
        server.wait()
        run_until(lambda: live.stats()["faults"], "the output failure")
        start_server()
        assert_stream_is_readable()

    assert len(decode_video("out.mp4")) == live.stats()["frames_in"]
    event_codes = {note.values["code"] for note in read_notes("logs") if note.values.get("output") == url}
    assert {"output.publish_failed", "output.recovered"} <= event_codes
    assert "secret" not in str(live.stats())
    assert b"secret" not in next(Path("logs").rglob("*.mcap")).read_bytes()


@pytest.mark.slow
def test_unresponsive_rtsp_server_does_not_block_other_outputs():
    with socket.create_server(("127.0.0.1", 0)) as server:
        targets = OutputTargets([f"rtsp://127.0.0.1:{server.getsockname()[1]}/a", "a.mp4"], Disk())
        fan_out, frames = FanOut(targets, (160, 96), 30), create_numbered_frames(40)
        rtsp_worker, file_worker = fan_out.sink_workers
        fan_out.put_frame(frames[0])
        server.settimeout(60)
        with server.accept()[0]:
            for frame_count, frame in enumerate(frames[1:], 2):
                fan_out.put_frame(frame)
                wait_until(lambda: file_worker.written_frame_count == frame_count, "the MP4 write")  # noqa: B023
            assert rtsp_worker.written_frame_count == 0
    fan_out.close()

    assert len(decode_video("a.mp4")) == 40
