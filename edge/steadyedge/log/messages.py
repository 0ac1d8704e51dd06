"""Encodes log entries as ROS 2 messages, and decodes them. JSON keys here are part of the format."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadyedge.geometry.lens import Lens
from steadyedge.log.cdr import ENCAPSULATION_HEADER, CdrReader, CdrWriter
from steadyedge.log.entries import (
    FORMAT_VERSION,
    FrameInfo,
    LoggedTransform,
    Note,
    SegmentHeader,
    StateSnapshot,
    Still,
    TimeReference,
)
from steadyedge.media.packet import EncodedPacket
from steadyedge.motion.records import Flow, FrameTiming
from steadyedge.rig.schema import Rig, validate_settings
from steadyedge_bridge.diagnostics import Level
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Colour, Frame, GyroSamples, OisSamples, TimestampArray

_CAMERA_FRAME_ID, _WORLD_FRAME_ID = "camera", "world"
_LEVELS: tuple[Level, ...] = ("ok", "warning", "error")
"""Indexed by the `level` of a ROS `DiagnosticStatus`."""
_UNMEASURED_COVARIANCE = -1
"""ROS marks a quantity as not measured with this first element of its covariance."""
# A 3-character frame ID needs no alignment padding, so a batch of messages is one structured array.
_HEADER_FIELDS = [
    ("encapsulation", "S4"), ("sec", "<i4"), ("nanosec", "<u4"), ("id_length", "<u4"), ("frame_id", "S4"),
]  # fmt: skip
_IMU_DTYPE = np.dtype([
    *_HEADER_FIELDS, ("orientation", "<f8", 4), ("orientation_covariance", "<f8", 9), ("rate", "<f8", 3),
    ("rate_covariance", "<f8", 9), ("accel", "<f8", 3), ("accel_covariance", "<f8", 9),
])  # fmt: skip
_POINT_DTYPE = np.dtype([*_HEADER_FIELDS, ("point", "<f8", 3)])


def encode_gyro_samples(samples: GyroSamples) -> Iterator[bytes]:
    batch = _create_batch(_IMU_DTYPE, samples.time_ns, b"imu")
    batch["orientation"][:, 3] = 1
    batch["orientation_covariance"][:, 0] = _UNMEASURED_COVARIANCE
    batch["rate"] = samples.rate_rad_s
    if samples.accel_m_s2 is None:
        batch["accel_covariance"][:, 0] = _UNMEASURED_COVARIANCE
    else:
        batch["accel"] = samples.accel_m_s2
    return _split_batch(batch)


def decode_gyro_samples(messages: Sequence[bytes], log_times_ns: Sequence[int]) -> GyroSamples:
    batch = np.frombuffer(b"".join(messages), _IMU_DTYPE)
    accel_m_s2 = None if batch["accel_covariance"][0, 0] == _UNMEASURED_COVARIANCE else batch["accel"].copy()
    return GyroSamples(_decode_timestamps(batch, log_times_ns), batch["rate"].copy(), accel_m_s2)


def encode_ois_samples(samples: OisSamples) -> Iterator[bytes]:
    batch = _create_batch(_POINT_DTYPE, samples.time_ns, b"ois")
    batch["point"][:, :2] = samples.position
    return _split_batch(batch)


def decode_ois_samples(messages: Sequence[bytes], log_times_ns: Sequence[int]) -> OisSamples:
    batch = np.frombuffer(b"".join(messages), _POINT_DTYPE)
    return OisSamples(_decode_timestamps(batch, log_times_ns), batch["point"][:, :2].copy())


def encode_header(header: SegmentHeader) -> bytes:
    return _encode_json(
        {
            "format_version": FORMAT_VERSION,
            "rig": header.rig.model_dump(mode="json"),
            "segment": header.segment_index,
            "is_stabilized": header.is_stabilized,
            "quality": header.quality,
            "software": header.software,
            "drift_origin_ns": header.drift_origin_ns,
        }
    )


def decode_header(data: bytes) -> SegmentHeader:
    fields = json.loads(CdrReader(data).read_string())
    if (format_version := fields["format_version"]) != FORMAT_VERSION:
        raise InputError(
            f"has log format version {format_version}, but this release reads version {FORMAT_VERSION}. "
            "Upgrade steadyedge.",
            code="log.unsupported_version",
        )
    return SegmentHeader(
        _parse_rig(fields["rig"]),
        fields["segment"],
        fields["is_stabilized"],
        fields["quality"],
        fields["software"],
        fields.get("drift_origin_ns"),
    )


def encode_rig(rig: Rig) -> bytes:
    return _encode_json(rig.model_dump(mode="json"))


def decode_rig(data: bytes) -> Rig:
    return _parse_rig(json.loads(CdrReader(data).read_string()))


def encode_state(snapshot: StateSnapshot) -> bytes:
    return (
        CdrWriter().write_string(f'{{"size":{list(snapshot.size)},"core":{snapshot.state_json}}}').to_bytes()
    )


def decode_state(data: bytes) -> StateSnapshot:
    size_json, _, remainder = CdrReader(data).read_string().removeprefix('{"size":').partition(',"core":')
    width, height = json.loads(size_json)
    return StateSnapshot((width, height), remainder[:-1])


def encode_frame_info(frame_info: FrameInfo) -> bytes:
    writer = _start_frame_message(frame_info.timing, frame_info.size, frame_info.gain)
    return writer.write_numbers("?", frame_info.has_image).to_bytes()


def decode_frame_info(data: bytes) -> FrameInfo:
    reader = CdrReader(data)
    return FrameInfo(*_read_frame_fields(reader), reader.read_number("?"))


def encode_video_packet(packet: EncodedPacket) -> bytes:
    writer = CdrWriter().write_header(packet.time_ns, _CAMERA_FRAME_ID)
    return writer.write_sequence(packet.data).write_string("h264").to_bytes()


def decode_video_packet(data: bytes) -> EncodedPacket:
    reader = CdrReader(data)
    return EncodedPacket.from_x264(reader.read_header_time_ns(), bytes(reader.read_sequence()))


def encode_lens(time_ns: int, lens: Lens) -> bytes:
    model, coefficient_count = ("plumb_bob", 5) if len(lens.distortion) <= 5 else ("rational_polynomial", 8)
    if lens.model == "fisheye":
        model, coefficient_count = "kannala_brandt", 4
    distortion = (*lens.distortion, *[0.0] * coefficient_count)[:coefficient_count]
    matrices = np.concatenate([lens.matrix, np.eye(3), lens.matrix @ np.eye(3, 4)], axis=None)
    writer = CdrWriter().write_header(time_ns, _CAMERA_FRAME_ID).write_numbers("I", lens.width, lens.height)
    writer.write_string(model).write_numbers("I", coefficient_count)
    return writer.write_numbers("d", *distortion, *matrices).to_bytes()


def encode_flow(timing: FrameTiming, flow: Flow, is_synthesized: bool) -> bytes:
    writer = _start_timing_message(timing)
    writer.write_array(flow.previous_px, "<f4").write_array(flow.current_px, "<f4")
    writer.write_array(flow.weight, "<f4").write_array(flow.parent_index, "<i4")
    return writer.write_numbers("?", is_synthesized).to_bytes()


def decode_flow(data: bytes) -> tuple[FrameTiming, Flow, bool]:
    reader = CdrReader(data)
    timing = _read_timing(reader)
    previous_px, current_px = (reader.read_array(np.float32).reshape(-1, 2) for _ in range(2))
    flow = Flow(previous_px, current_px, reader.read_array(np.float32), reader.read_array(np.int32))
    return timing, flow, reader.read_number("?")


def encode_transform(transform: LoggedTransform) -> bytes:
    writer = CdrWriter().write_header(transform.time_ns, _WORLD_FRAME_ID)
    writer.write_numbers("d", *_xyzw_from_wxyz(transform.world_from_real))
    writer.write_numbers("d", *_xyzw_from_wxyz(transform.world_from_virtual), transform.margin_used)
    writer.write_string(transform.source).write_numbers("I", transform.mesh_crc)
    return writer.write_array(transform.nodes_px, "<f4").to_bytes()


def decode_transform(data: bytes) -> LoggedTransform:
    reader = CdrReader(data)
    time_ns = reader.read_header_time_ns()
    quaternions_xyzw = reader.read_numbers("d", 4), reader.read_numbers("d", 4)
    world_from_real, world_from_virtual = ((w, x, y, z) for x, y, z, w in quaternions_xyzw)
    margin_used, source, mesh_crc = reader.read_number("d"), reader.read_string(), reader.read_number("I")
    nodes_px = reader.read_array(np.float32).reshape(9, 2)
    return LoggedTransform(
        time_ns, world_from_real, world_from_virtual, source, margin_used, mesh_crc, nodes_px
    )


def encode_orientation(time_ns: int, world_from_camera: Sequence[float]) -> bytes:
    writer = CdrWriter().write_header(time_ns, _WORLD_FRAME_ID)
    return writer.write_numbers("d", 0, 0, 0, *_xyzw_from_wxyz(world_from_camera)).to_bytes()


def encode_still(frame: Frame, metadata_json: str) -> bytes:
    writer = _start_frame_message(FrameTiming.from_frame(frame), frame.size, frame.gain)
    writer.write_string(frame.colour.matrix).write_numbers("?", frame.colour.full_range)
    writer.write_string(metadata_json)
    for plane in (frame.y, frame.u, frame.v):
        writer.write_sequence(plane.tobytes())
    return writer.to_bytes()


def decode_still(data: bytes) -> Still:
    reader = CdrReader(data)
    timing, (width, height), gain = _read_frame_fields(reader)
    colour_matrix: Any = reader.read_string()
    colour, metadata = Colour(colour_matrix, reader.read_number("?")), json.loads(reader.read_string())
    y, u, v = (reader.read_array(np.uint8) for _ in range(3))
    dtype = np.uint8 if y.size == width * height else np.uint16
    u, v = (plane.view(dtype).reshape((height + 1) // 2, -1) for plane in (u, v))
    y = y.view(dtype).reshape(height, width)
    return Still(
        Frame(y, u, v, timing.time_ns, timing.exposure_ns, timing.readout_ns, gain, colour), metadata
    )


def encode_time_reference(reference: TimeReference) -> bytes:
    writer = CdrWriter().write_header(reference.time_ns, "")
    return writer.write_time(reference.utc_ns).write_string(reference.boot_id).to_bytes()


def decode_time_reference(data: bytes) -> TimeReference:
    reader = CdrReader(data)
    time_ns, utc_ns = reader.read_header_time_ns(), reader.read_time_ns() % (2**32 * 10**9)
    return TimeReference(time_ns, utc_ns, reader.read_string())


def encode_note(note: Note) -> bytes:
    """Return a `DiagnosticArray` with one status, whose name is the topic."""
    writer = CdrWriter().write_header(note.time_ns, "").write_numbers("I", 1)
    writer.write_numbers("B", _LEVELS.index(note.level)).write_string(note.topic).write_string(note.text)
    writer.write_string("steadyedge").write_numbers("I", len(note.values))
    for key, value in note.values.items():
        writer.write_string(str(key)).write_string(to_json(value))
    return writer.to_bytes()


def decode_note(data: bytes) -> Note:
    reader = CdrReader(data)
    time_ns, _ = reader.read_header_time_ns(), reader.read_number("I")
    level = _LEVELS[reader.read_number("B")]
    topic, text, _ = (reader.read_string() for _ in range(3))
    values = {reader.read_string(): json.loads(reader.read_string()) for _ in range(reader.read_number("I"))}
    return Note(topic, time_ns, text, values, level)


def to_json(value: Any) -> str:
    """Serialize arrays as lists, and any other type that JSON does not support as its `str`."""
    return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))


def _encode_json(value: Any) -> bytes:
    return CdrWriter().write_string(to_json(value)).to_bytes()


def _parse_rig(tables: dict[str, Any]) -> Rig:
    """Parse `tables` without the device tables, which are informational and differ between releases."""
    required_tables = {name: tables[name] for name in ("lens", "calibration", "stabilization")}
    return validate_settings(Rig, required_tables, "logged rig")


def _create_batch(dtype: np.dtype[np.void], time_ns: TimestampArray, frame_id: bytes) -> NDArray[np.void]:
    batch = np.zeros(len(time_ns), dtype)
    batch["encapsulation"] = ENCAPSULATION_HEADER
    batch["id_length"], batch["frame_id"] = len(frame_id) + 1, frame_id
    batch["sec"], batch["nanosec"] = np.divmod(time_ns, 10**9)
    return batch


def _split_batch(batch: NDArray[np.void]) -> Iterator[bytes]:
    data, message_size = batch.tobytes(), batch.itemsize
    return (data[offset : offset + message_size] for offset in range(0, len(data), message_size))


def _decode_timestamps(batch: NDArray[np.void], log_times_ns: Sequence[int]) -> TimestampArray:
    """Return `log_times_ns`, with the ROS header timestamp of `batch` where the log time is 0.

    Sensor faults produce arbitrary timestamps: only MCAP stores large values, and only ROS stores negative
    values.
    """
    if min(log_times_ns) > 0:
        return np.array(log_times_ns, np.int64)
    ros_times_ns = batch["sec"].astype(np.int64) * 10**9 + batch["nanosec"]
    return np.where(log_times_ns, np.array(log_times_ns, np.int64), ros_times_ns)


def _start_timing_message(timing: FrameTiming) -> CdrWriter:
    writer = CdrWriter().write_header(timing.time_ns, _CAMERA_FRAME_ID)
    writer.write_numbers("q", timing.exposure_ns, timing.readout_ns or 0)
    return writer.write_numbers("?", timing.readout_ns is not None)


def _read_timing(reader: CdrReader) -> FrameTiming:
    time_ns, (exposure_ns, readout_ns) = reader.read_header_time_ns(), reader.read_numbers("q", 2)
    return FrameTiming(time_ns, exposure_ns, readout_ns if reader.read_number("?") else None)


def _start_frame_message(timing: FrameTiming, size: tuple[int, int], gain: float | None) -> CdrWriter:
    writer = _start_timing_message(timing).write_numbers("I", *size)
    return writer.write_numbers("d", math.nan if gain is None else gain)


def _read_frame_fields(reader: CdrReader) -> tuple[FrameTiming, tuple[int, int], float | None]:
    timing, (width, height), gain = _read_timing(reader), reader.read_numbers("I", 2), reader.read_number("d")
    return timing, (width, height), None if math.isnan(gain) else gain


def _xyzw_from_wxyz(quaternion: Sequence[float]) -> tuple[float, ...]:
    return (*quaternion[1:], quaternion[0])
