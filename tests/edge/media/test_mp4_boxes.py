import struct

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steadyedge.media.mp4_boxes import find_last_fragment_offset, is_truncated, read_box
from tests.support.input_files import write_file


def encode_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def encode_extended_size_box(box_type, payload):
    return struct.pack(">I4sQ", 1, box_type, 16 + len(payload)) + payload


MP4_HEADER = encode_box(b"ftyp", b"isom" * 2) + encode_box(
    b"moov", encode_box(b"udta", encode_box(b"GPMF", b"telemetry"))
)
MP4_DATA = MP4_HEADER + encode_box(b"moof", bytes(8)) + encode_extended_size_box(b"mdat", bytes(20))
GPMF_BOX_TYPES = (b"moov", b"udta", b"GPMF")


def test_box_parser_finds_boxes_and_detects_truncation(tmp_path):
    path = write_file(tmp_path / "in.mp4", MP4_DATA)

    assert read_box(path, GPMF_BOX_TYPES, 100) == b"telemetry"
    assert find_last_fragment_offset(path) == len(MP4_HEADER)
    assert not is_truncated(path)
    assert is_truncated(write_file(path, MP4_DATA[:-1]))


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(MP4_DATA)),
            st.binary(max_size=2)
            | st.sampled_from([b"\xff" * 8, *(struct.pack(">I", box_size) for box_size in range(18))]),
        ),
        max_size=3,
    ),
    st.integers(0, len(MP4_DATA)),
)
def test_box_parser_with_corrupt_data_never_raises_or_exceeds_limit(tmp_path, edits, removed_byte_count):
    mp4_bytes = bytearray(MP4_DATA)
    for offset, replacement in edits:
        mp4_bytes[offset : offset + len(replacement)] = replacement
    file_size = len(mp4_bytes) - removed_byte_count
    path = write_file(tmp_path / "in.mp4", bytes(mp4_bytes[:file_size]))

    assert len(read_box(path, GPMF_BOX_TYPES, 5)) <= 5
    assert 0 <= (find_last_fragment_offset(path) or 0) <= file_size
    assert is_truncated(path) in (True, False)
