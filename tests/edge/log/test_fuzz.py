"""Tests reading chunks with arbitrary bytes and a valid CRC, which another program can write.

The CRC detects only disk corruption.
"""

import contextlib
import random

import pytest
from mcap.opcode import Opcode

from steadyedge.log import reader
from steadyedge.log.chunks import RECORD_PREFIX, iter_chunks
from steadyedge.log.directories import list_segments
from steadyedge.log.entries import Damage, FrameInfo, LoggedTransform, Note, SegmentHeader, StateSnapshot
from steadyedge.media.packet import EncodedPacket
from steadyedge_bridge.errors import SteadyEdgeError
from steadyedge_bridge.records import GyroSamples


def extract_one_record_per_channel(chunk):
    """Return the last record in `chunk` of each opcode and, for messages, of each channel."""
    records, offset = {}, 0
    while offset < len(chunk):
        opcode, length = RECORD_PREFIX.unpack_from(chunk, offset)
        record = chunk[offset : (offset := offset + RECORD_PREFIX.size + length)]
        channel_id = record[RECORD_PREFIX.size : RECORD_PREFIX.size + 2] if opcode == Opcode.MESSAGE else None
        records[opcode, channel_id] = record
    return list(records.values())


@pytest.mark.filterwarnings("error")
def test_reader_decodes_or_reports_any_mutated_record(walk_log, monkeypatch):
    segment_path, rng, entry_types = list_segments(walk_log.directory)[0], random.Random(3), set()
    log = reader.Log(segment_path)
    for record in extract_one_record_per_channel(next(iter_chunks(segment_path))):
        for _ in range(200):
            replacement = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, bytes(4)])
            offset = rng.randrange(min(len(record), rng.choice([100, 10**6])))
            mutated_record = record[:offset] + replacement + record[offset + len(replacement) :]
            mutated_record = mutated_record[: rng.choice([None, None, rng.randrange(len(mutated_record))])]
            monkeypatch.setattr(reader, "iter_chunks", lambda _, chunk=mutated_record: [chunk])
            with contextlib.suppress(SteadyEdgeError):
                entry_types |= set(map(type, log.entries()))

    assert entry_types >= {
        Damage, EncodedPacket, FrameInfo, GyroSamples, LoggedTransform, Note, SegmentHeader, StateSnapshot,
    }  # fmt: skip
