"""Tests round trips through the log format, with this project's reader and with third-party readers."""

import json
import shutil
import subprocess
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.writer import Writer

from steadyedge.inputs.recording import open_recording
from steadyedge.log import messages
from steadyedge.log.directories import list_segments
from steadyedge.log.entries import (
    FrameInfo,
    Note,
    RosMessage,
    SegmentHeader,
    StateSnapshot,
    Still,
    TimeReference,
)
from steadyedge.log.reader import Log
from steadyedge.log.recording import frames_of
from steadyedge.log.writer import LogWriter
from steadyedge.media.packet import EncodedPacket
from steadyedge.rig.schema import Rig
from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import Colour, Frame, GyroSamples
from tests.support.assertions import expect_error
from tests.support.commands import run_command


def create_noise_frame(size=(64, 48), time_ns=0, dtype=np.uint8, **fields):
    rng, chroma_size = np.random.default_rng(time_ns), tuple((side_px + 1) // 2 for side_px in size)
    level_count = 256 if dtype == np.uint8 else 1024
    planes = (
        rng.integers(0, level_count, plane_size[::-1]).astype(dtype)
        for plane_size in (size, chroma_size, chroma_size)
    )
    return Frame(*planes, time_ns, **fields)


def has_same_pixels(actual, expected):
    return all(np.array_equal(getattr(actual, plane), getattr(expected, plane)) for plane in "yuv")


def test_log_as_recording_matches_simulated_input(walk_log, walk):
    simulation, frames = walk
    recording = open_recording(walk_log.directory)

    assert recording.notices == []
    assert recording.rig.lens == simulation.rig.lens
    assert recording.rig.calibration == simulation.rig.calibration
    assert recording.footage.presentation.rate_hz == Fraction(30)
    sample_count = len(recording.gyro.time_ns)
    assert sample_count > 1700
    for name in ("time_ns", "rate_rad_s", "accel_m_s2"):
        assert np.array_equal(getattr(recording.gyro, name), getattr(simulation.gyro, name)[:sample_count])
    assert np.array_equal(recording.ois.position, simulation.ois.position[: len(recording.ois.time_ns)])
    for actual, expected in zip(recording.frames(), frames, strict=True):
        for name in ("time_ns", "exposure_ns", "readout_ns", "colour"):
            assert getattr(actual, name) == getattr(expected, name)
        assert np.abs(actual.y.astype(int) - expected.y).mean() < 4


def test_second_segment_is_self_contained(walk_log, walk):
    simulation, frames = walk
    _, segment_path = list_segments(walk_log.directory)
    entry_types = [type(entry) for entry in Log(segment_path).entries()]
    recording = open_recording(segment_path)

    assert entry_types[0] is SegmentHeader and entry_types.count(SegmentHeader) == 1
    assert entry_types.index(StateSnapshot) < entry_types.index(GyroSamples)
    assert next(Log(segment_path).only(EncodedPacket)).is_keyframe
    assert [frame.time_ns for frame in recording.frames()] == [frame.time_ns for frame in frames[60:]]
    assert recording.rig.calibration.offset_s == pytest.approx(0.05 + 2 * simulation.gyro_model.drift)


@pytest.mark.parametrize(
    ("size", "dtype"), [((64, 48), np.uint8), ((64, 48), np.uint16), ((65, 47), np.uint8)]
)
def test_lossless_video_and_stills_round_trip_exactly(tmp_path, size, dtype):
    colour = Colour("bt709", full_range=True)
    frames = [
        create_noise_frame(size, index * 10**7, dtype, exposure_ns=5, gain=1.5, colour=colour)
        for index in range(4)
    ]
    with LogWriter(tmp_path, Rig(), quality="lossless") as log:
        for frame in frames:
            log.add_frame(frame)
        assert log.add_still(frames[1], {"role": "long", "gains": np.array([1.0, 2.0])})

    for actual, expected in zip(frames_of(Log(tmp_path)), frames, strict=True):
        assert has_same_pixels(actual, expected) and actual.colour == colour
    (still,) = Log(tmp_path).only(Still)
    assert has_same_pixels(still.frame, frames[1])
    assert (still.frame.time_ns, still.frame.exposure_ns, still.frame.gain) == (10**7, 5, 1.5)
    assert (still.frame.colour, still.frame.readout_ns) == (colour, None)
    assert still.metadata == {"role": "long", "gains": [1.0, 2.0]}


def test_notes_and_user_channels_round_trip(tmp_path):
    health_values = {"fps": np.float32(30), "gyro": {"lost": 0}}
    with LogWriter(tmp_path, Rig(), quality="none") as writer:
        writer.add_health(health_values)
        health_values["gyro"]["lost"] = 9
        writer.add_marker("tür ☃")
        writer.add_event("Gyro disconnected.", "error")
        writer.add_diagnostic(Diagnostic("sensor.recovered", "ok", "Gyro recovered.", {"outage_s": 1.5}))
        writer.add_values("gps/fix", {"lat": 48.1}, time_ns=77)
        writer.add_ros("range", "std_msgs/msg/UInt8", "uint8 data", b"\0\1\0\0\7", 5)
        writer.add_frame(create_noise_frame())
        with expect_error(ConfigError, "log.invalid_channel_name", "no spaces"):
            writer.add_values("no spaces", {})

    log = Log(tmp_path)
    assert [(note.topic, note.text, note.values, note.level) for note in log.only(Note)] == [
        ("/health", "", {"fps": 30.0, "gyro": {"lost": 0}}, "ok"),
        ("/markers", "tür ☃", {}, "ok"),
        ("/events", "Gyro disconnected.", {}, "error"),
        ("/events", "Gyro recovered.", {"code": "sensor.recovered", "outage_s": 1.5}, "ok"),
        ("/user/gps/fix", "", {"lat": 48.1}, "ok"),
    ]
    assert list(log.only(RosMessage)) == [
        RosMessage("/user/range", 5, "std_msgs/msg/UInt8", "uint8 data", b"\0\1\0\0\7")
    ]
    assert [frame_info.has_image for frame_info in log.only(FrameInfo)] == [False]
    with expect_error(InputError, "log.no_images"):
        open_recording(tmp_path)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-(10**18), 2**63 - 1), st.floats()), min_size=1, max_size=5))
def test_any_gyro_sample_round_trips_bit_exactly(rows):
    time_ns, rate_rad_s = np.array([row[0] for row in rows]), np.array([[row[1]] * 3 for row in rows])
    encoded_samples = list(messages.encode_gyro_samples(GyroSamples(time_ns, rate_rad_s)))

    samples = messages.decode_gyro_samples(encoded_samples, np.maximum(time_ns, 0).tolist())

    assert samples.time_ns.tobytes() == time_ns.tobytes()
    assert samples.rate_rad_s.tobytes() == rate_rad_s.tobytes()
    assert samples.accel_m_s2 is None


def test_rosbags_decodes_every_topic_with_standard_ros_definitions(walk_log, walk):
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    simulation, ros_typestore, messages_by_topic = walk[0], get_typestore(Stores.ROS2_HUMBLE), {}
    with AnyReader([list_segments(walk_log.directory)[0]]) as reader:
        for connection, _, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            if connection.msgtype in ros_typestore.types:
                message = ros_typestore.deserialize_cdr(data, connection.msgtype)
            messages_by_topic.setdefault(connection.topic, []).append(message)
        for type_name in {
            connection.msgtype for connection in reader.connections
        } & ros_typestore.types.keys():
            assert reader.typestore.hash_rihs01(type_name) == ros_typestore.hash_rihs01(type_name)

    imu_messages, gyro = messages_by_topic["/imu"], simulation.gyro
    sample_count = len(imu_messages)
    assert sample_count > 1000
    time_ns = [message.header.stamp.sec * 10**9 + message.header.stamp.nanosec for message in imu_messages]
    assert time_ns == gyro.time_ns[:sample_count].tolist()
    for field, expected in ("angular_velocity", gyro.rate_rad_s), ("linear_acceleration", gyro.accel_m_s2):
        vectors = [getattr(message, field) for message in imu_messages]
        assert [[vector.x, vector.y, vector.z] for vector in vectors] == expected[:sample_count].tolist()
    assert imu_messages[0].orientation_covariance[0] == -1
    expected_pose = walk_log.steady_frames[7].shot.world_from_virtual
    assert messages_by_topic["/pose/virtual"][7].pose.orientation.w == expected_pose[0]
    assert (
        messages_by_topic["/camera/calibration"][0].k.tolist() == simulation.rig.lens.matrix.ravel().tolist()
    )
    assert messages_by_topic["/user/gps/fix"][3].status[0].values[0].value == "3"
    assert json.loads(messages_by_topic["/steadyedge/header"][0].data)["format_version"] == 1
    assert json.loads(messages_by_topic["/steadyedge/state"][0].data)["size"] == [320, 180]
    assert {"/ois", "/camera/video", "/steadyedge/flow", "/time_reference"} < messages_by_topic.keys()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffprobe")
def test_video_topic_has_one_frame_per_message_and_no_b_frames(walk_log, tmp_path):
    from mcap_ros2.decoder import DecoderFactory

    with list_segments(walk_log.directory)[-1].open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        assert reader.get_header().profile == "ros2"
        packets = [message.data for *_, message in reader.iter_decoded_messages(topics=["/camera/video"])]
    (video_path := tmp_path / "video.h264").write_bytes(b"".join(packets))
    command = [
        "ffprobe",
        "-v",
        "error",
        "-show_entries",
        "frame=pict_type,pkt_size",
        "-of",
        "json",
        video_path,
    ]
    process = subprocess.run(command, capture_output=True, check=True)

    frames = json.loads(process.stdout)["frames"]
    assert not process.stderr
    assert [int(frame["pkt_size"]) for frame in frames] == [len(packet) for packet in packets]
    assert "".join(frame["pict_type"] for frame in frames) == ("I" + "P" * 13) * 2 + "IP"


@pytest.mark.slow
def test_calibrate_and_stabilize_accept_uncalibrated_log(log_walk, walk, tmp_path):
    log_directory = log_walk(tmp_path, stabilize=False, rig=Rig(), quality="high").directory
    rig_path, stats_path = tmp_path / "rig.toml", tmp_path / "stats.json"

    assert run_command("calibrate", log_directory, "-o", rig_path).exit_status == 0
    options = "--rig", rig_path, "-o", tmp_path / "out.mp4", "--stats", stats_path
    assert run_command("stabilize", log_directory, *options).exit_status == 0

    calibration, stats = Rig.load(rig_path).calibration, json.loads(stats_path.read_text())
    assert np.allclose(calibration.camera_from_gyro, walk[0].gyro_model.camera_from_gyro, atol=0.05)
    assert calibration.offset_s == pytest.approx(0.05, abs=0.004)
    assert stats["frames_out"] == 90
    assert stats["frames_with_gyro"] > 85


def test_open_rejects_foreign_mcap_and_missing_path(tmp_path):
    with (bag_path := tmp_path / "bag.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        writer.add_message(writer.register_channel("/chatter", "json", 0), 0, b"{}", 0)
        writer.finish()

    with expect_error(InputError, "recording.ros_bag_unsupported", bag_path):
        open_recording(bag_path)
    with expect_error(InputError, "log.not_found", "absent.mcap"):
        Log(tmp_path / "absent.mcap")


def test_open_rejects_multiple_logs_and_newer_format_version(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(messages, "FORMAT_VERSION", 2)
        for _ in range(2):
            LogWriter(tmp_path, Rig()).close()

    with expect_error(InputError, "log.ambiguous_path", "log-0002"):
        open_recording(tmp_path)
    with expect_error(InputError, "log.unsupported_version", "segment-00000.mcap"):
        open_recording(tmp_path / "log-0001")


def test_log_writer_rejects_unknown_quality(tmp_path):
    with expect_error(ConfigError, "log.invalid_quality", "best"):
        LogWriter(tmp_path, Rig(), quality="best")


def test_frame_with_repeated_timestamp_is_skipped_without_shifting_metadata(tmp_path):
    frames = [create_noise_frame(time_ns=index * 10**7, exposure_ns=index) for index in range(5)]
    with LogWriter(tmp_path, Rig(), quality="lossless") as log:
        for frame in (*frames[:3], replace(frames[0], time_ns=10**7), *frames[3:]):
            log.add_frame(frame)

    for actual, expected in zip(open_recording(tmp_path).frames(), frames, strict=True):
        assert has_same_pixels(actual, expected) and actual.exposure_ns == expected.exposure_ns


def test_time_references_have_utc_and_boot_id(walk_log):
    references = list(Log(walk_log.directory).only(TimeReference))

    assert references
    assert all(len(reference.boot_id) in (0, 36) and reference.utc_ns > 1.7e18 for reference in references)
