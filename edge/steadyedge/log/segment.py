"""Builds one MCAP file in memory, one chunk at a time."""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import IO, Any, cast

from mcap.writer import Writer

from steadyedge.log import messages
from steadyedge.log.bag_metadata import SegmentSummary
from steadyedge.log.directories import format_segment_name
from steadyedge.log.entries import SegmentHeader
from steadyedge.log.schemas import TOPICS, Channel, build_message_definition
from steadyedge_bridge.records import TimestampArray

# Upper bounds on the sizes of MCAP records, excluding their variable-length fields.
MESSAGE_OVERHEAD_BYTES = 48
"""The overhead of a message record and its index entry."""
_CHANNEL_OVERHEAD_BYTES = 128
"""The overhead of a schema record, a channel record and their statistics."""
_CHUNK_OVERHEAD_BYTES, _CHUNK_OVERHEAD_BYTES_PER_CHANNEL = 256, 25
_MAX_ZSTD_EXPANSION = 1 + 1 / 128


class _WriteBuffer:
    """The file interface that the MCAP writer needs. `tell` also counts the blocks that were drained."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._position = 0

    def write(self, data: bytes) -> None:
        self._blocks.append(data)
        self._position += len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        pass

    def drain_bytes(self) -> bytes:
        blocks, self._blocks = self._blocks, []
        return b"".join(blocks)


class SegmentBuilder:
    def __init__(self, header: SegmentHeader, time_ns: int) -> None:
        self.file_name = format_segment_name(header.segment_index)
        self.unflushed_bytes = 0
        """An upper bound on the size of the records added since the last `flush_chunk`."""
        self._definition_bytes = 0
        self._message_counts: Counter[int] = Counter()
        self._start_ns = self._end_ns = max(time_ns, 0)
        self._buffer = _WriteBuffer()
        # Only `flush_chunk` ends a chunk, so a batch of samples is never split between two.
        self._writer = Writer(cast(IO[Any], self._buffer), chunk_size=sys.maxsize)
        self._writer.start("ros2", f"steadyedge {header.software['steadyedge']}")
        self._schema_ids: dict[tuple[str, str], int] = {}
        self._channel_ids: dict[tuple[str, str], int] = {}
        for topic, type_name in TOPICS.values():
            self.register_channel(topic, type_name)
        self._header_time_ns, self._header_data = time_ns, messages.encode_header(header)
        self._chunk_count = 0
        self.add_message(Channel.HEADER, self._header_time_ns, self._header_data)
        self.initial_size_bytes = self.estimate_size_bytes()

    @property
    def flushed_bytes(self) -> int:
        return self._buffer.tell()

    def estimate_size_bytes(self) -> int:
        """Return an upper bound on the file size if finalized now, including the next segment's header."""
        chunk_bytes = _CHUNK_OVERHEAD_BYTES + _CHUNK_OVERHEAD_BYTES_PER_CHANNEL * len(self._channel_ids)
        summary_bytes = self._definition_bytes + (self._chunk_count + 3) * chunk_bytes
        unflushed_bytes = self.unflushed_bytes + 2 * (len(self._header_data) + MESSAGE_OVERHEAD_BYTES)
        return self.flushed_bytes + round(unflushed_bytes * _MAX_ZSTD_EXPANSION) + summary_bytes

    def get_summary(self) -> SegmentSummary:
        counts = Counter({key: self._message_counts[value] for key, value in self._channel_ids.items()})
        return SegmentSummary(self.file_name, self._start_ns, self._end_ns, counts)

    def register_channel(self, topic: str, type_name: str, definition: str | None = None) -> int:
        """Return the channel's ID, and declare the channel and its schema if they are new."""
        if (topic, type_name) not in self._channel_ids:
            definition = definition or build_message_definition(type_name)
            record_bytes = len(topic) + _CHANNEL_OVERHEAD_BYTES
            if (type_name, definition) not in self._schema_ids:
                record_bytes += len(type_name) + len(definition.encode())
                schema_id = self._writer.register_schema(type_name, "ros2msg", definition.encode())
                self._schema_ids[type_name, definition] = schema_id
            self._channel_ids[topic, type_name] = self._writer.register_channel(
                topic, "cdr", self._schema_ids[type_name, definition], {"offered_qos_profiles": ""}
            )
            self._definition_bytes += record_bytes  # The summary repeats these records.
            self.unflushed_bytes += record_bytes
        return self._channel_ids[topic, type_name]

    def add_message(self, channel_id: int, time_ns: int, data: bytes, sequence: int = 0) -> None:
        time_ns = max(time_ns, 0)  # MCAP timestamps are unsigned, unlike ROS timestamps.
        self._writer.add_message(channel_id, time_ns, data, time_ns, sequence)
        self.unflushed_bytes += len(data) + MESSAGE_OVERHEAD_BYTES
        self._message_counts[channel_id] += 1
        if not self._start_ns <= time_ns <= self._end_ns:
            self._start_ns, self._end_ns = min(self._start_ns, time_ns), max(self._end_ns, time_ns)

    def add_samples(
        self, channel: Channel, time_ns: TimestampArray, encoded_samples: Iterable[bytes], sequence: int
    ) -> None:
        for sample_time_ns, data in zip(time_ns.tolist(), encoded_samples, strict=True):
            self.add_message(int(channel), sample_time_ns, data, sequence)

    def flush_chunk(self, *, finish: bool = False) -> bytes:
        """End the chunk and return the bytes to append to the file. `finish` also writes the MCAP summary."""
        if self._chunk_count == 1:  # Repeat the header, in case the first chunk is corrupted.
            self.add_message(Channel.HEADER, self._header_time_ns, self._header_data)
        if finish:
            self._writer.finish()  # type: ignore[no-untyped-call]
        else:
            self._writer.flush()  # type: ignore[no-untyped-call]
        self.unflushed_bytes = 0
        self._chunk_count += 1
        return self._buffer.drain_bytes()
