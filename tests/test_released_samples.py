"""Runs each code sample of the released manual unchanged, with simulated devices and files."""

import re
import shutil
from functools import partial

import cv2
import numpy as np
import pytest

from steadyedge import Rig, Stabilizer, deblur
from steadyedge.inputs.recording import open_recording
from steadyedge.log.entries import Note, Still
from steadyedge.log.reader import Log
from steadyedge.outputs.video_file import write_video
from steadyedge_bridge import service
from steadyedge_bridge.cameras import discovery
from steadyedge_bridge.clock import MonotonicClock
from steadyedge_bridge.records import GyroSamples
from steadyedge_bridge.sample_window import concatenate_samples
from steadyedge_host.sim import START_NS, simulate
from steadyedge_host.sim.board.cameras import GradientFrameSource, SimPiCamera
from steadyedge_host.sim.board.clock import VirtualClock
from steadyedge_host.sim.board.simulated_board import SimulatedBoard
from tests.support.paths import CHECKOUT_DIRECTORY, FORMAT_V1_DIRECTORY

pytestmark = pytest.mark.slow

SAMPLES_PATH = CHECKOUT_DIRECTORY / "tests" / "fixtures" / "released_samples.md"
SAMPLES = dict(re.findall(r"## (\w+)\n\n```python\n(.*?)```", SAMPLES_PATH.read_text(encoding="utf-8"), re.S))


def run_sample(name, **variables):
    """Execute `SAMPLES[name]` with `variables` as its initial globals, and return the resulting globals."""
    exec(compile(SAMPLES[name], f"<sample {name}>", "exec"), variables)
    return variables


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def simulation():
    return simulate("wave", 3)


@pytest.fixture
def recording(simulation, tmp_path):
    write_video(tmp_path / "clip.mp4", ((frame, frame.time_ns - START_NS) for frame in simulation.frames()))
    gyro_rows = np.column_stack([(simulation.gyro.time_ns - START_NS) / 1e9, simulation.gyro.rate_rad_s])
    np.savetxt(tmp_path / "gyro.csv", gyro_rows, delimiter=",", header="t_s,wx,wy,wz", comments="")
    return open_recording("clip.mp4", gyro="gyro.csv")


def test_bursts_sample_writes_still(capsys):
    run_sample("bursts")
    assert cv2.imread(capsys.readouterr().out.strip()).shape == (720, 1280, 3)


def test_live_sample_writes_video_and_user_channel():
    run_sample("live")
    assert open_recording("steady.mp4").size == (1280, 720)
    assert any(note.topic == "/user/brightness" for note in Log("logs/log-0001").only(Note))


def test_cameras_sample_captures_exposure_pair(monkeypatch):
    clock = VirtualClock()
    system = SimPiCamera(GradientFrameSource(), clock).system
    monkeypatch.setattr(discovery, "CameraSystem", lambda: system)
    monkeypatch.setattr("steadyedge_bridge.clock.MonotonicClock", lambda: clock)
    variables = run_sample("cameras")
    assert variables["short"].exposure_ns == pytest.approx(4_000_000, rel=0.05)
    assert variables["long"].exposure_ns == pytest.approx(30_000_000, rel=0.05)


def test_sensors_sample_reads_gyro(monkeypatch):
    rig, clock = Rig(), MonotonicClock()
    board = SimulatedBoard(rig, clock)
    monkeypatch.setattr(
        service, "open_sensors", partial(service.open_sensors, open_bus=lambda _: board.bus, root=None)
    )
    variables = run_sample("sensors", rig=rig, sample_ns=clock.now_ns())
    assert variables["sensors"].health()["gyro"].connected


def test_hardware_sample_reads_frame_and_ground_truth():
    variables = run_sample("hardware")
    assert variables["true_rig"].lens.width == variables["frame"].size[0]


def test_files_sample_copies_video(recording):
    assert run_sample("files")["recording"].notices == []
    assert len(list(open_recording("copy.mkv").frames())) == len(list(recording.frames()))


def test_stabilizer_sample_outputs_every_frame(simulation, tmp_path):
    (tmp_path / "rig.toml").write_text(simulation.rig.to_toml())
    camera, images = [(frame.to_bgr(), frame.time_ns) for frame in simulation.frames()], []
    gyro = simulation.gyro
    variables = run_sample(
        "stabilizer", camera=camera, show=images.append, gyro_time_ns=gyro.time_ns, rate_rad_s=gyro.rate_rad_s
    )
    assert (len(images), len(variables["remaining"])) == (len(camera) - 3, 3)


def test_calibrate_sample_estimates_extrinsics(recording, simulation):
    variables = run_sample("calibrate", Rig=Rig, Stabilizer=Stabilizer, recording=recording)
    expected = simulation.rig.calibration.camera_from_gyro
    np.testing.assert_allclose(variables["findings"].rig.calibration.camera_from_gyro, expected, atol=0.05)


def test_log_samples_write_and_read_user_channel(simulation):
    gyro, frames = simulation.gyro, list(simulation.frames())[:20]
    batches = (
        GyroSamples(gyro.time_ns[indices], gyro.rate_rad_s[indices])
        for indices in np.array_split(np.arange(len(gyro.time_ns)), len(frames))
    )
    run_sample("log_writer", rig=simulation.rig, source=zip(frames, batches, strict=True))
    shutil.move("logs/log-0001", "logs/log-0007")
    assert run_sample("log_reader")["fixes"] == [{"lat": 48.1, "lon": 11.6}] * len(frames)


def test_simulator_sample_reduces_shake(capsys):
    run_sample("simulator")
    input_shake, output_shake = map(float, capsys.readouterr().out.split())
    assert output_shake < input_shake / 2


def test_deblur_samples_restore_version_1_burst():
    log = Log(FORMAT_V1_DIRECTORY / "burst" / "still-0001.mcap")
    short_frame, long_frame = (still.frame for still in log.only(Still))
    run_sample("deblur", cv2=cv2, short=short_frame.to_bgr(), long=long_frame.to_bgr())
    assert cv2.imread("sharp.png").shape == (180, 320, 3)

    gyro = concatenate_samples(list(log.only(GyroSamples)))
    variables = run_sample(
        "shake",
        deblur=deblur,
        rig=log.header.rig,
        gyro=gyro,
        ois=None,
        short_frame=short_frame,
        long_frame=long_frame,
    )
    assert variables["result"].image.shape == (180, 320, 3)
