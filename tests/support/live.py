"""Helpers for tests of live runs and their outputs."""

import configparser
import socket
from contextlib import suppress

import av
import numpy as np

from steadyedge.board import open_board
from steadyedge.live.session import Live
from steadyedge.log.entries import EVENTS_TOPIC, Note
from steadyedge.log.reader import Log
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import Frame
from steadyedge_host.sim.board.clock import VirtualClock
from tests.support.paths import CHECKOUT_DIRECTORY

DEPLOY_DIRECTORY = CHECKOUT_DIRECTORY / "edge" / "deploy"
SMALL_RIG_TOML = """# A test rig
[camera]
size = [320, 180]  # Small frames keep the tests fast.

[simulation]
"""


def create_small_rig():
    return Rig.from_toml(SMALL_RIG_TOML, "test")


def open_virtual_run(*outputs, rig=None, **options):
    """Return a `Live` on a virtual clock. It advances only while the test waits, and sheds no load."""
    return Live(rig or create_small_rig(), outputs, clock=VirtualClock(), **options)


def open_low_light_board(**simulation):
    """Return a calibrated simulated board in low light, on a virtual clock."""
    tables = {"camera": {"size": (320, 180)}, "simulation": {"light": 0.008} | simulation}
    board = open_board(Rig.model_validate(tables), clock=VirtualClock())
    true_rig = board.hardware.truth()
    board.rig = board.rig.with_values(lens=true_rig.lens, calibration=true_rig.calibration)
    return board


def create_grey_frame(brightness, exposure_ms, gain):
    luma = np.full((72, 128), 16 + 219 * brightness ** (1 / 2.2), np.uint8)
    return Frame(luma, luma[::2, ::2], luma[::2, ::2], 0, round(exposure_ms * 1e6), gain=gain)


def _open_video(source, **options):
    return av.open(source if hasattr(source, "read") else str(source), **options)


def decode_video(source, **options):
    """Return the decoded PyAV frames of `source`, which is a path or a file object."""
    with _open_video(source, **options) as container:
        return list(container.decode(video=0))


def count_decodable_frames(source):
    """Return the number of frames that decode before the point of truncation."""
    frame_count = 0
    with _open_video(source) as container, suppress(av.FFmpegError):
        for _ in container.decode(video=0):
            frame_count += 1
    return frame_count


def read_notes(log_path, topic=EVENTS_TOPIC):
    return [note for note in Log(log_path).only(Note) if note.topic == topic]


def read_event_codes(log_path):
    return [event.values.get("code") for event in read_notes(log_path)]


def read_service_section():
    """Return the [Service] section of the systemd unit."""
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY_DIRECTORY / "steadyedge@.service")
    return unit["Service"]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def record_instances(monkeypatch, instance_type):
    """Return a list that receives each instance of `instance_type` constructed during the test."""
    instances, original_init = [], instance_type.__init__

    def init_and_record(instance, *arguments, **keywords):
        original_init(instance, *arguments, **keywords)
        instances.append(instance)

    monkeypatch.setattr(instance_type, "__init__", init_and_record)
    return instances
