"""Tests that logs and bursts written by release 0.1.0 are readable, and that new logs use the same keys."""

import json

import pytest
from mcap.reader import make_reader

from steadyedge.inputs.recording import open_recording
from steadyedge.log.entries import Damage, FrameInfo, Gap, LoggedTransform, Note, Still
from steadyedge.log.reader import Log
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from tests.support.paths import FORMAT_V1_DIRECTORY

HEADER_KEYS = ["format_version", "rig", "segment", "is_stabilized", "quality", "software", "drift_origin_ns"]
CDR_STRING_CONTENT = slice(8, -1)


def read_header_keys(segment_path):
    with segment_path.open("rb") as file:
        *_, message = next(make_reader(file).iter_messages(topics=["/steadyedge/header"]))
    return list(json.loads(message.data[CDR_STRING_CONTENT]))


def read_channel_definitions(segment_path):
    with segment_path.open("rb") as file:
        summary = make_reader(file).get_summary()
    return [(channel, summary.schemas[channel.schema_id]) for channel in summary.channels.values()]


@pytest.mark.parametrize(
    ("name", "frame_count", "pose_count"),
    [
        ("live/log-0001", 144, 150),  # 6 output frames were synthesized during the burst.
        ("segmented/log-0001", 150, 150),
        ("segmented/log-0001/segment-00001.mcap", 60, 60),  # Replay adds 10 poses from saved look-ahead.
        ("recorded/log-0001", 90, 0),
    ],
)
def test_released_log_opens_with_every_frame(name, frame_count, pose_count):
    log, recording = Log(FORMAT_V1_DIRECTORY / name), open_recording(FORMAT_V1_DIRECTORY / name)

    assert not [entry for entry in log.entries() if isinstance(entry, Damage | Gap)]
    assert len(list(log.only(FrameInfo))) == frame_count
    assert len(list(log.only(LoggedTransform))) == pose_count
    assert [frame.size for frame in recording.frames()] == [(320, 180)] * frame_count
    assert recording.gyro is not None and recording.notices == []


def test_released_logs_keep_marker_user_channel_and_burst():
    live_log, segmented_log = (Log(FORMAT_V1_DIRECTORY / name) for name in ("live", "segmented"))

    assert [note.text for note in live_log.only(Note) if note.topic == "/markers"] == ["gate 3"]
    assert len(list(live_log.only(Still))) == 2
    assert any(note.values for note in segmented_log.only(Note) if note.topic == "/user/gps/fix")


def test_released_burst_opens_with_both_frames():
    log = Log(FORMAT_V1_DIRECTORY / "burst" / "still-0001.mcap")

    assert not [entry for entry in log.entries() if isinstance(entry, Damage | Gap)]
    assert [still.frame.size for still in log.only(Still)] == [(320, 180)] * 2


def test_new_log_has_released_header_keys_and_schemas(tmp_path):
    LogWriter(tmp_path, Rig()).close()
    new_segment = tmp_path / "log-0001" / "segment-00000.mcap"
    released_segment = FORMAT_V1_DIRECTORY / "recorded" / "log-0001" / "segment-00000.mcap"

    assert read_header_keys(new_segment) == read_header_keys(released_segment) == HEADER_KEYS
    assert read_channel_definitions(new_segment) == read_channel_definitions(released_segment)


def test_log_status_has_released_stats_keys(tmp_path):
    assert list(LogWriter(tmp_path, Rig()).close().to_stats()) == [
        "is_recording", "fault", "bytes_written", "free_bytes", "hours_left",
        "frames", "pictures_dropped", "stills_dropped", "entries_dropped",
    ]  # fmt: skip
