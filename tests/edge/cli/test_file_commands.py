"""Tests the `stabilize` and `calibrate` commands on recordings."""

import json
import signal
import subprocess
import sys

import av
import pytest

from steadyedge.rig.schema import Rig
from tests.support.assertions import wait_until
from tests.support.commands import run_command
from tests.support.input_files import create_video, write_file


@pytest.mark.slow
def test_stabilize_preserves_frames_timestamps_and_audio(tmp_path):
    ticks = [0, 1, 2, 5, 6, 7, 9, 10]
    input_path = create_video(tmp_path / "in.mp4", ticks, audio_codec="aac")
    output_path, stats_path = tmp_path / "out.mp4", tmp_path / "stats.json"

    result = run_command(
        "stabilize", input_path, "-o", output_path, "--stats", stats_path, "--lookahead", 3, "--size", "48x32"
    )

    assert (result.exit_status, result.stdout, result.stderr) == (0, "", "")
    with av.open(str(output_path)) as container:
        assert len(container.streams.audio) == 1
        output_frames = [
            (frame.width, frame.pts * frame.time_base * 30) for frame in container.decode(video=0)
        ]
    assert output_frames == [(48, tick) for tick in ticks]
    stats = json.loads(stats_path.read_text())
    assert (stats["frames_in"], stats["frames_out"], stats["frames_with_gyro"]) == (8, 8, 0)


@pytest.mark.slow
def test_stabilize_with_truncated_video_writes_complete_frames_and_warns(tmp_path):
    input_path = create_video(tmp_path / "in.y4m", codec="wrapped_avframe")
    input_path.write_bytes(input_path.read_bytes()[:-100])

    result = run_command("stabilize", input_path, "-o", tmp_path / "out.y4m")

    (diagnostic,) = result.diagnostics
    assert diagnostic.code == "video.truncated"
    assert diagnostic.values == {"path": str(input_path), "frame_count": 11}
    assert (result.exit_status, result.stderr) == (0, f"{diagnostic.text}\n")
    assert (tmp_path / "out.y4m").read_bytes().count(b"FRAME\n") == 11


def test_stabilize_rejects_oversized_rig_file(tmp_path):
    input_path, rig_path = create_video(tmp_path / "in.mp4"), write_file(tmp_path / "rig.toml", "#" * 2**21)

    result = run_command("stabilize", input_path, "-o", tmp_path / "out.mp4", "--rig", rig_path)

    assert (result.exit_status, result.error_code) == (1, "file.too_large")
    assert str(rig_path) in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_value"),
    [
        ("stabilize none.mp4 -o out.mp4", "file.not_found", "none.mp4"),
        ("stabilize in.mp4 -o out.mp4 --gyro in.mp4", "file.not_utf8", "in.mp4"),
        ("stabilize in.mp4 -o out.mp4 --rig none.toml", "rig.unreadable", "none.toml"),
        ("stabilize in.mp4 -o out.gif", "output.unsupported_format", "out.gif"),
        ("stabilize in.mp4 -o old.mp4", "output.exists", "old.mp4"),
        ("stabilize in.mp4 -o in.mp4 --force", "output.is_input", "in.mp4"),
        ("stabilize . -o in.mp4 --force", "recording.multiple_videos", "old.mp4"),
        ("stabilize in.mp4 -o out.mp4 --stats out.mp4", "output.duplicate_path", "out.mp4"),
        ("stabilize in.mp4 -o none/out.mp4", "output.directory_missing", "none"),
        ("stabilize in.mp4 -o out.mp4 --crop 0.9", "rig.invalid_value", "crop"),
        ("stabilize in.mp4 -o out.mp4 --size big", "option.invalid_size", "--size big"),
        ("stabilize in.mp4 -o out.mp4 --size 99999x64", "image.size_out_of_range", "8192"),
        ("calibrate in.mp4 -o rig.toml", "calibration.no_gyro", "in.mp4"),
    ],
)
def test_command_error_prints_one_line_and_modifies_no_file(
    tmp_path, monkeypatch, arguments, expected_code, expected_value
):
    paths = create_video(tmp_path / "in.mp4"), write_file(tmp_path / "old.mp4", "old")
    original_contents = {path: path.read_bytes() for path in paths}
    monkeypatch.chdir(tmp_path)

    result = run_command(*arguments.split())

    assert (result.exit_status, result.error_code, len(result.stderr.splitlines())) == (1, expected_code, 1)
    assert expected_value in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


@pytest.mark.slow
def test_stabilize_on_sigterm_removes_partial_output(tmp_path):
    input_path = create_video(tmp_path / "in.mp4", range(600))
    command = [sys.executable, "-m", "steadyedge", "stabilize", input_path, "-o", tmp_path / "out.y4m"]

    with subprocess.Popen(command) as process:
        wait_until(lambda: process.poll() is not None or any(tmp_path.glob(".out*")), "the partial output")
        process.send_signal(signal.SIGTERM)

    assert process.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == [input_path]


@pytest.mark.slow
def test_calibrate_with_real_clip_writes_extrinsics(shared_data, tmp_path):
    result = run_command("calibrate", shared_data / "clips/car", "-o", tmp_path / "rig.toml")

    camera_from_gyro = Rig.load(tmp_path / "rig.toml").calibration.camera_from_gyro
    assert result.exit_status == 0
    assert "offset" in result.stdout.lower()
    assert [[round(value) for value in row] for row in camera_from_gyro] == [
        [0, -1, 0],
        [-1, 0, 0],
        [0, 0, -1],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("options", "is_readout_retained"), [((), True), (("--afresh",), False)])
def test_calibrate_with_existing_rig_reestimates_time_offset(
    shared_data, tmp_path, options, is_readout_retained
):
    input_rig_path = write_file(tmp_path / "old.toml", "[calibration]\noffset_s = 0.5\nreadout_s = 0.03\n")
    output_rig_path = tmp_path / "new.toml"

    run_command(
        "calibrate", shared_data / "clips/car", "--rig", input_rig_path, "-o", output_rig_path, *options
    )

    calibration = Rig.load(output_rig_path).calibration
    assert calibration.offset_s == pytest.approx(0, abs=0.005)
    assert (calibration.readout_s == 0.03) == is_readout_retained
