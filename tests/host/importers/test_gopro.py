import contextlib
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyedge.inputs.recording import open_recording
from steadyedge.media.recording import SensorLogPaths
from steadyedge_host.importers import gopro
from steadyedge_host.importers.gopro import parse_payload, timestamp_samples
from tests.support.assertions import collect_diagnostics


def encode_record(key, type_code, sample_size, data):
    header = struct.pack(">4scBH", key, type_code, sample_size, len(data) // sample_size)
    return header + data + bytes(-len(data) % 4)


def encode_telemetry(sample_count, total_sample_count):
    stream = (
        encode_record(b"TSMP", b"L", 4, struct.pack(">I", total_sample_count))
        + encode_record(b"SCAL", b"s", 2, struct.pack(">h", 200))
        + encode_record(b"GYRO", b"s", 6, struct.pack(">3h", 100, -200, 400) * sample_count)
    )
    return encode_record(b"DEVC", b"\0", 1, encode_record(b"STRM", b"\0", 1, stream))


def test_timestamp_samples_uses_actual_rate_across_lost_payload():
    payloads = [
        parse_payload(encode_telemetry(404, 404 * (start_s + 1)), start_s, start_s + 1)[0]
        for start_s in (0, 1, 3)
    ]

    gyro = timestamp_samples(payloads)

    assert np.array_equal(gyro.rate_rad_s[0], [0.5, -1, 2])
    assert gyro.time_ns[[0, 404, 808]] == pytest.approx([0, 10**9, 3 * 10**9], abs=10)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 60), st.binary(min_size=1, max_size=3), st.integers(40, 100))
def test_parse_payload_with_corrupt_data_returns_samples_or_raises_value_error(offset, replacement, length):
    telemetry_bytes = encode_telemetry(4, 8)
    corrupt_data = (telemetry_bytes[:offset] + replacement + telemetry_bytes[offset + len(replacement) :])[
        :length
    ]

    with contextlib.suppress(ValueError):
        gyro = timestamp_samples(
            parse_payload(encode_telemetry(4, 4), 0, 1) + parse_payload(corrupt_data, 1, 2)
        )
        assert gyro.rate_rad_s.shape == (len(gyro.time_ns), 3)


@pytest.mark.parametrize("clip_name", ["karma", "gopro_max"])
def test_gopro_reader_matches_telemetry_parser(shared_data, clip_name):
    telemetry_parser = pytest.importorskip("telemetry_parser")
    path = shared_data / "clips" / clip_name / "video.mp4"
    reference_rows = [row for row in telemetry_parser.Parser(str(path)).normalized_imu() if row["gyro"]]

    gyro = open_recording(path).gyro

    # telemetry-parser permutes the axes, so compare each sample's sorted magnitudes.
    expected_rates = np.sort(np.abs(np.radians([row["gyro"] for row in reference_rows])))
    assert np.allclose(np.sort(np.abs(gyro.rate_rad_s)), expected_rates)
    assert np.abs(gyro.time_ns / 1e6 - [row["timestamp_ms"] for row in reference_rows]).max() < 20


@pytest.mark.parametrize(("flag", "expected_codes"), [(b"Y", ["gopro.in_camera_stabilization"]), (b"N", [])])
def test_gopro_reader_reports_in_camera_stabilization(monkeypatch, tmp_path, flag, expected_codes):
    settings = encode_record(b"DEVC", b"\0", 1, encode_record(b"EISE", b"c", 1, flag))
    monkeypatch.setattr(gopro, "VideoFile", lambda path: SimpleNamespace(has_gopro_telemetry=True))
    monkeypatch.setattr(gopro, "_iter_telemetry_packets", lambda path: [(encode_telemetry(4, 4), 0, 1)])
    monkeypatch.setattr(gopro, "read_box", lambda *arguments: settings)

    with collect_diagnostics() as collector:
        gopro.read_gopro_recording(tmp_path / "clip.mp4", SensorLogPaths())

    assert collector.codes == expected_codes
