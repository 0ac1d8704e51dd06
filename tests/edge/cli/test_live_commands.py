"""Tests `run`, `record` and `snap` on the real clock, without requiring real-time throughput."""

import json
import os
import pty
import random
import shlex
import signal
import socket
import subprocess
import sys
import termios
import time
import tty
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

import cv2
import pytest

from steadyedge.log.entries import Damage, FrameInfo
from steadyedge.log.reader import Log
from steadyedge.rig.schema import Rig
from tests.support.assertions import wait_until
from tests.support.commands import run_command
from tests.support.live import (
    SMALL_RIG_TOML,
    count_decodable_frames,
    decode_video,
    find_free_port,
    read_service_section,
)

RIG_PATH = Path("rig.toml")


@pytest.fixture(autouse=True)
def _create_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RIG_PATH.write_text(SMALL_RIG_TOML)
    for name in "NOTIFY_SOCKET", "STEADYEDGE_TOKEN":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start_command():
    """Provide a function that starts `steadyedge` in a child process, which is killed after the test."""
    with ExitStack() as cleanup:

        def start_process(*arguments, **options):
            options = {"stderr": subprocess.PIPE} | options
            process = subprocess.Popen([sys.executable, "-m", "steadyedge", *map(str, arguments)], **options)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            return process

        yield start_process


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_run_on_signal_flushes_lookahead_and_closes_files(start_command, signal_number):
    Path("stats.json").write_text("existing")
    process = start_command("run", "--rig", RIG_PATH, "-o", "a.mp4", "--log", "logs", "--stats", "stats.json")
    wait_until(lambda: Path("a.mp4").exists() or process.poll(), "the output file")

    process.send_signal(signal_number)

    assert process.wait(60) == 0, process.stderr.read()
    stats = json.loads(Path("stats-0002.json").read_text())
    assert stats["frames_in"] == stats["frames_out"] + stats["output_frames_shed"]
    assert len(decode_video("a.mp4")) == stats["frames_out"] - stats["frames_refused_by_encoder"]
    assert set(stats) >= {
        "planner",
        "frames_with_gyro",
        "frames_dropped",
        "gyro_samples_lost",
        "latency_ms_p99",
    }
    assert not list(Log("logs").only(Damage)) and Path("stats.json").read_text() == "existing"


@pytest.mark.slow
def test_run_under_file_size_limit_stores_every_frame_that_it_reports():
    program = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))\n"
    program += "from steadyedge.cli.main import main; main()"
    arguments = f"run --rig {RIG_PATH} --seconds 2 -o a.y4m --log logs --stats stats.json".split()

    subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=600)

    stats = json.loads(Path("stats.json").read_text())
    assert sum(len(decode_video(path)) for path in Path().glob("a*.y4m")) == stats["outputs"][0]["frames"] > 3
    assert stats["outputs"][0]["frames"] + stats["outputs"][0]["frames_missed"] == stats["frames_out"]
    assert len(list(Log("logs").only(FrameInfo))) == stats["frames_in"] and not list(Log("logs").only(Damage))


@pytest.mark.slow
def test_run_to_stdout_writes_only_video_and_exits_when_pipe_closes(start_command, tmp_path):
    # This sitecustomize.py simulates a Jetson's camera stack, which can print to stdout at any time.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: '_thread.start' in event and os.write(1, b'driver text'))\n"
    )
    python_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": python_path}
    process = start_command("run", "--rig", RIG_PATH, "-o", "-", stdout=subprocess.PIPE, env=environment)

    y4m_bytes = process.stdout.readline() + process.stdout.read(5 * (6 + 320 * 270))
    process.stdout.close()

    assert len(decode_video(BytesIO(y4m_bytes))) == 5 and b"driver text" not in y4m_bytes
    assert process.wait(60) == 0
    assert b"driver text" in process.stderr.read()


@pytest.mark.slow
def test_record_prints_status_line_and_notifies_systemd(start_command):
    master_descriptor, slave_descriptor = pty.openpty()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind("notify")
        notify_socket.settimeout(180)
        environment = os.environ | {"NOTIFY_SOCKET": "notify"}
        process = start_command("record", "logs", "--rig", RIG_PATH, stderr=slave_descriptor, env=environment)
        messages = [notify_socket.recv(1000) for _ in range(3)]
        process.terminate()
        assert process.wait(60) == 0
    terminal_text = os.read(master_descriptor, 10_000).decode()
    os.close(master_descriptor)
    os.close(slave_descriptor)

    assert messages[0] == b"READY=1" and messages[1].endswith(b"\nWATCHDOG=1")
    assert "fps | recording" in terminal_text and "GB free" in terminal_text and "frames in" in terminal_text
    assert not Log("logs").header.is_stabilized


@pytest.mark.slow
@pytest.mark.parametrize("cycle_count", [2, pytest.param(20, marks=pytest.mark.soak)])
def test_service_command_after_sigkill_leaves_readable_files_and_overwrites_none(start_command, cycle_count):
    service = read_service_section()
    default_options = shlex.split(service["Environment"])[0].partition("=")[2]
    arguments = service["ExecStart"].replace("$STEADYEDGE_OPTIONS", default_options).split()[1:]
    rng, port, earlier_contents, losses_s = random.Random(0), find_free_port(), {}, []
    for cycle in range(1, cycle_count + 1):
        process = start_command(*arguments, "--rig", RIG_PATH, "--listen", port)
        video_path = Path("steady.mp4" if cycle == 1 else f"steady-{cycle:04}.mp4")
        log_directory = Path(f"logs/log-{cycle:04}")
        wait_until(
            lambda: process.poll() or (video_path.exists() and any(log_directory.glob("*.mcap"))),  # noqa: B023
            "the video and the log",
        )
        time.sleep(rng.uniform(0.2, 0.5 if cycle_count == 2 else 3))
        kill_ns = time.monotonic_ns()
        process.kill()
        assert process.wait() == -signal.SIGKILL, process.stderr.read()

        assert {path: path.read_bytes() for path in earlier_contents} == earlier_contents
        earlier_contents |= {path: path.read_bytes() for path in (video_path, *log_directory.iterdir())}
        times_ns = [frame.timing.time_ns for frame in Log(log_directory).only(FrameInfo)]
        frame_count = count_decodable_frames(video_path)
        assert frame_count > 0 and times_ns and list(Log(log_directory).only(Damage))
        losses_s.append(((kill_ns - times_ns[-1]) / 1e9, (kill_ns - times_ns[0]) / 1e9 - frame_count / 30))
        Rig.load(RIG_PATH)
    if cycle_count > 2:
        log_loss_s, video_loss_s = map(max, zip(*losses_s, strict=True))
        print(
            f"\nMaximum loss: {log_loss_s:.2f} s of log, {video_loss_s:.2f} s of video including look-ahead."
        )
        assert log_loss_s < 1


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_subject"),
    [
        ("run --rig sim --seconds 0", "option.out_of_range", "--seconds 0"),
        ("run --rig sim --seconds nan", "option.out_of_range", "--seconds nan"),
        ("run --rig sim --bitrate -1", "option.out_of_range", "--bitrate -1"),
        ("run --rig sim -o a.y4m --bitrate 2", "option.unused", "--bitrate"),
        ("run --rig sim -o a.mp4 --quality high", "option.unused", "--quality"),
        ("run --rig clip.mp4 --snap-every 2", "option.unused", "--snap-every"),
        ("run --rig clip.mp4 --button 27", "option.unused", "--button"),
        ("run --rig clip.mp4 --stills out", "option.unused", "--stills"),
        ("run --rig sim --lookahead 99", "rig.invalid_value", "lookahead"),
        ("run --rig sim -o a.gif", "output.unsupported_target", "a.gif"),
        ("run --rig sim --stats missing/a.json", "output.directory_missing", "missing/a.json"),
        ("run --rig missing.toml -o a.mp4", "rig.unreadable", "missing.toml"),
        ("run --rig missing.mp4 -o a.mp4", "file.not_found", "missing.mp4"),
        ("run --rig rig.toml --log rig.toml -o a.mp4", "log.create_failed", "rig.toml"),
    ],
)
def test_run_with_invalid_argument_fails_and_creates_no_file(arguments, expected_code, expected_subject):
    result = run_command(*arguments.split())

    assert (result.exit_status, result.error_code) == (1, expected_code)
    assert expected_subject in result.stderr.splitlines()[-1]
    assert list(Path().iterdir()) == [RIG_PATH]


@pytest.mark.slow
def test_run_captures_stills_on_key_signal_and_snap_command():
    master_descriptor, slave_descriptor = pty.openpty()
    original_attributes = termios.tcgetattr(slave_descriptor)
    program = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
    program += "from steadyedge.cli.main import main; main()"
    arguments = [sys.executable, "-c", program, "run", "--rig", RIG_PATH, "--stats", "stats.json"]
    with subprocess.Popen(arguments, stdin=slave_descriptor, start_new_session=True) as process:
        try:
            wait_until(
                lambda: not termios.tcgetattr(slave_descriptor)[tty.LFLAG] & termios.ICANON, "cbreak mode"
            )
            os.write(master_descriptor, b"s")
            wait_until(Path("stills/still-0001.mcap").exists, "the first burst")
            process.send_signal(signal.SIGUSR1)
            wait_until(Path("stills/still-0002.mcap").exists, "the second burst")
            assert run_command("snap", "--rig", RIG_PATH, "-o", "requested.png").exit_status == 0
            process.terminate()
            assert process.wait(600) == 0
        finally:
            process.kill()

    assert json.loads(Path("stats.json").read_text())["stills_written"] == 2
    assert termios.tcgetattr(slave_descriptor) == original_attributes
    for name in "requested.png", "stills/still-0001.jpg", "stills/still-0002.jpg":
        assert cv2.imread(name).shape == (180, 320, 3)
    os.close(master_descriptor)
    os.close(slave_descriptor)


@pytest.mark.parametrize(
    ("output_name", "expected_code"),
    [
        ("a.gif", "image.unsupported_suffix"),
        ("old.png", "output.exists"),
        ("missing/a.png", "output.directory_missing"),
    ],
)
def test_snap_with_invalid_output_fails_before_opening_camera(output_name, expected_code):
    Path("old.mcap").write_text("existing")

    result = run_command("snap", "--rig", RIG_PATH, "-o", output_name)

    assert result.error_code == expected_code and Path("old.mcap").read_text() == "existing"
