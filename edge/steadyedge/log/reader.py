"""Reads a field log in write order, and marks where data is missing."""

import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from itertools import groupby, islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeVar

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel as McapChannel
from mcap.records import Schema

from steadyedge.core.records import FrameRecord, Record
from steadyedge.log import messages
from steadyedge.log.chunks import RECORD_PREFIX, CorruptRange, iter_chunks
from steadyedge.log.directories import find_single_log, list_segments
from steadyedge.log.entries import (
    USER_TOPIC_PREFIX,
    Damage,
    FrameInfo,
    Gap,
    LoggedTransform,
    Note,
    RosMessage,
    SegmentHeader,
    StateSnapshot,
    Still,
    TimeReference,
)
from steadyedge.log.schemas import NOTE_TYPE, TOPICS, Channel
from steadyedge.media.packet import EncodedPacket
from steadyedge.rig.schema import Rig
from steadyedge_bridge.errors import InputError, SteadyEdgeError
from steadyedge_bridge.records import GyroSamples, OisSamples

LogEntry = (
    SegmentHeader
    | StateSnapshot
    | Record
    | FrameInfo
    | EncodedPacket
    | LoggedTransform
    | Note
    | RosMessage
    | TimeReference
    | Still
    | Damage
    | Gap
)
EntryType = TypeVar("EntryType", bound=LogEntry)
_SequencedEntry = tuple[int | None, LogEntry | None]
"""The sequence number, for the pose core's inputs and state, and the entry, if its type was requested."""

_MESSAGE_HEADER = struct.Struct("<HIQQ")
_DECODE_ERRORS = (
    struct.error,
    ValueError,
    KeyError,
    TypeError,
    IndexError,
    OverflowError,
    AttributeError,
    McapError,
)
_CHANNELS_BY_TOPIC = {topic: channel for channel, (topic, _) in TOPICS.items()}
_SEQUENCED_CHANNELS = {Channel.STATE, Channel.RIG, Channel.IMU, Channel.OIS, Channel.FLOW}
_HEADER_CHUNK_COUNT = 2
"""The header is in each of a segment's first two chunks."""
_DECODERS: dict[Channel, tuple[type, Callable[[bytes], LogEntry]]] = {
    Channel.HEADER: (SegmentHeader, messages.decode_header),
    Channel.STATE: (StateSnapshot, messages.decode_state),
    Channel.RIG: (Rig, messages.decode_rig),
    Channel.FRAME: (FrameInfo, messages.decode_frame_info),
    Channel.VIDEO: (EncodedPacket, messages.decode_video_packet),
    Channel.FLOW: (FrameRecord, lambda data: FrameRecord(*messages.decode_flow(data))),
    Channel.SHOT: (LoggedTransform, messages.decode_transform),
    Channel.STILL: (Still, messages.decode_still),
    Channel.CLOCK: (TimeReference, messages.decode_time_reference),
    Channel.HEALTH: (Note, messages.decode_note),
    Channel.EVENTS: (Note, messages.decode_note),
    Channel.MARKERS: (Note, messages.decode_note),
}
_BATCH_DECODERS: dict[Channel, tuple[type, Callable[[Sequence[bytes], Sequence[int]], LogEntry]]] = {
    Channel.IMU: (GyroSamples, messages.decode_gyro_samples),
    Channel.OIS: (OisSamples, messages.decode_ois_samples),
}


class _UserChannel(NamedTuple):
    topic: str
    type_name: str
    definition: str


class _Message(NamedTuple):
    channel: Channel | _UserChannel
    sequence: int
    time_ns: int
    data: bytes


class Log:
    """`path` is a log's directory, one of its segments, or a directory that contains exactly one log."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = find_single_log(Path(path))
        self.segment_paths = list_segments(self.path)

    @cached_property
    def header(self) -> SegmentHeader:
        """The first readable segment header."""
        for path in self.segment_paths:
            segment_reader = _SegmentReader(path, {SegmentHeader})
            valid_chunks = (chunk for chunk in iter_chunks(path) if isinstance(chunk, bytes))
            for chunk in islice(valid_chunks, _HEADER_CHUNK_COUNT):
                for _, entry in segment_reader.iter_chunk_entries(chunk):
                    if isinstance(entry, SegmentHeader):
                        return entry
        raise InputError(
            f"{self.path}: not a steadyedge log, or truncated within its first second. Choose another log.",
            code="log.header_missing",
        )

    def entries(self, entry_types: Collection[type] | None = None) -> Iterator[LogEntry]:
        """Yield all entries, or only those of `entry_types`. `Damage` and `Gap` are always included."""
        last_sequence = last_segment_index = None
        for path in self.segment_paths:
            segment_reader = _SegmentReader(path, entry_types and {*entry_types, SegmentHeader})
            has_header = has_next_segment = False
            for sequence, entry in segment_reader.iter_entries():
                if sequence is not None:
                    # A state snapshot has the sequence number of the next record, so the increment may be 0.
                    if last_sequence is not None and (increment := (sequence - last_sequence) % 2**32) > 1:
                        yield Gap(increment - 1)
                    last_sequence = sequence
                if isinstance(entry, SegmentHeader):
                    if has_header:
                        has_next_segment |= entry.segment_index != last_segment_index
                        continue
                    if last_segment_index is not None and entry.segment_index != last_segment_index + 1:
                        yield Damage(
                            "log.segments_missing",
                            f"{path}: segment {entry.segment_index} follows segment {last_segment_index}, "
                            "so segments are missing.",
                        )
                    last_segment_index, has_header = entry.segment_index, True
                    if entry_types and SegmentHeader not in entry_types:
                        continue
                if entry is not None:
                    yield entry
            if last_segment_index is not None and not has_header:
                last_segment_index += 1
            if has_next_segment and path == self.segment_paths[-1] and self.path.is_dir():
                yield Damage(
                    "log.not_closed",
                    f"{self.path}: was not closed, or was copied incompletely. "
                    f"The data after {path.name} is missing.",
                )

    def only(self, entry_type: type[EntryType]) -> Iterator[EntryType]:
        """Filter the entries: yield only those of `entry_type`, such as `Still` or `Note`."""
        return (entry for entry in self.entries([entry_type]) if isinstance(entry, entry_type))


class _SegmentReader:
    def __init__(self, path: Path, entry_types: Collection[type] | None) -> None:
        self._path, self._entry_types = path, entry_types
        self._schemas: dict[int, tuple[str, str]] = {}
        self._channels: dict[int, Channel | _UserChannel] = {int(channel): channel for channel in Channel}
        self._skipped_channels = {
            channel for channel, decoder in _BATCH_DECODERS.items() if not self._is_requested(decoder[0])
        }
        self._first_frame_ns: int | None = None
        self._last_frame_ns = 0

    def iter_entries(self) -> Iterator[_SequencedEntry]:
        for chunk in iter_chunks(self._path):
            if isinstance(chunk, CorruptRange):
                yield None, self._create_damage_entry(chunk)
            else:
                yield from self.iter_chunk_entries(chunk)

    def iter_chunk_entries(self, chunk: bytes) -> Iterator[_SequencedEntry]:
        try:
            for (channel, sequence), batch in groupby(
                self._iter_messages(chunk), lambda message: message[:2]
            ):
                for entry in self._decode_batch(channel, list(batch)):
                    yield sequence if channel in _SEQUENCED_CHANNELS else None, entry
        except _DECODE_ERRORS as error:
            text = f"{self._path}: a message is malformed ({error}), so the rest of its chunk is skipped."
            yield None, Damage("log.message_malformed", text)
        except SteadyEdgeError as error:
            raise type(error)(f"{self._path}: {error}", code=error.code) from error

    def _is_requested(self, entry_type: type) -> bool:
        return not self._entry_types or entry_type in self._entry_types

    def _decode_batch(
        self, channel: Channel | _UserChannel, batch: list[_Message]
    ) -> Iterator[LogEntry | None]:
        if isinstance(channel, _UserChannel):
            if self._is_requested(Note) or self._is_requested(RosMessage):
                entries = (_decode_user_message(channel, message) for message in batch)
                yield from (entry for entry in entries if self._is_requested(type(entry)))
        elif channel in _BATCH_DECODERS:
            entry_type, decode_samples = _BATCH_DECODERS[channel]
            *_, log_times_ns, encoded_samples = zip(*batch, strict=True)
            yield decode_samples(encoded_samples, log_times_ns) if self._is_requested(entry_type) else None
        elif channel in _DECODERS:
            if channel == Channel.FRAME:
                self._last_frame_ns = batch[-1].time_ns
                if self._first_frame_ns is None:
                    self._first_frame_ns = batch[0].time_ns
            entry_type, decode_message = _DECODERS[channel]
            for message in batch:
                yield decode_message(message.data) if self._is_requested(entry_type) else None

    def _iter_messages(self, chunk: bytes) -> Iterator[_Message]:
        offset, skipped_batch_key = 0, None
        while offset < len(chunk):
            opcode, length = RECORD_PREFIX.unpack_from(chunk, offset)
            content_offset = offset + RECORD_PREFIX.size
            offset = content_offset + length
            if opcode == Opcode.MESSAGE:
                channel_id, sequence, time_ns, _ = _MESSAGE_HEADER.unpack_from(chunk, content_offset)
                if (channel_id, sequence) == skipped_batch_key:
                    continue
                channel = self._channels.get(channel_id) or _UserChannel(
                    f"{USER_TOPIC_PREFIX}channel_{channel_id}", "", ""
                )
                # Most messages are samples. An unrequested batch's first message suffices to check its
                # sequence number.
                skipped_batch_key = (channel_id, sequence) if channel in self._skipped_channels else None
                yield _Message(
                    channel, sequence, time_ns, chunk[content_offset + _MESSAGE_HEADER.size : offset]
                )
            elif opcode == Opcode.SCHEMA:
                schema = Schema.read(ReadDataStream(BytesIO(chunk[content_offset:offset])))
                self._schemas[schema.id] = schema.name, schema.data.decode(errors="replace")
            elif opcode == Opcode.CHANNEL:
                record = McapChannel.read(ReadDataStream(BytesIO(chunk[content_offset:offset])))
                user_channel = _UserChannel(record.topic, *self._schemas.get(record.schema_id, ("", "")))
                self._channels[record.id] = _CHANNELS_BY_TOPIC.get(record.topic, user_channel)

    def _create_damage_entry(self, corrupt_range: CorruptRange) -> Damage:
        position_s = (
            0.0 if self._first_frame_ns is None else (self._last_frame_ns - self._first_frame_ns) / 1e9
        )
        start_offset, stop_offset = corrupt_range.start_offset, corrupt_range.stop_offset
        if stop_offset is None and not corrupt_range.is_file_closed:
            return Damage(
                "log.not_closed",
                f"{self._path}: was not closed, as after a power loss. "
                f"It ends at {position_s:.1f} s, and any later data is missing.",
            )
        return Damage(
            "log.chunk_corrupt",
            f"{self._path}: is corrupt at {position_s:.1f} s. "
            f"Bytes {start_offset} to {'the end' if stop_offset is None else stop_offset} are skipped.",
        )


def _decode_user_message(channel: _UserChannel, message: _Message) -> Note | RosMessage:
    """A note contains its topic, so it is decodable even if the chunk that declared its channel is lost."""
    if channel.type_name in (NOTE_TYPE, ""):
        with suppress(*_DECODE_ERRORS):
            note = messages.decode_note(message.data)
            if note.topic == channel.topic or (
                not channel.type_name and note.topic.startswith(USER_TOPIC_PREFIX)
            ):
                return note
    return RosMessage(channel.topic, message.time_ns, channel.type_name, channel.definition, message.data)
