"""Creates a template stream that has static HDR metadata, so that a muxer writes it to the container.

PyAV cannot set a stream's side data, but copies it from a template. The template is a minimal Matroska file.
"""

import struct
from io import BytesIO

import av
from av.container import InputContainer

from steadyedge.media.recording import CHROMATICITY_SCALE, LUMINANCE_SCALE, HdrMetadata

_EBML_HEADER, _DOC_TYPE, _SEGMENT = 0x1A45DFA3, 0x4282, 0x18538067
_TRACKS, _TRACK_ENTRY, _TRACK_NUMBER, _TRACK_TYPE, _CODEC_ID = 0x1654AE6B, 0xAE, 0xD7, 0x83, 0x86
_VIDEO, _PIXEL_WIDTH, _PIXEL_HEIGHT, _COLOUR, _MASTERING_METADATA = 0xE0, 0xB0, 0xBA, 0x55B0, 0x55D0
_CLUSTER, _TIMESTAMP, _SIMPLE_BLOCK = 0x1F43B675, 0xE7, 0xA3
_DISPLAY_UNIT, _UNKNOWN_DISPLAY_UNIT = 0x54B2, 4
"""The display unit is set to unknown, because the default unit would declare square pixels."""
_LIGHT_LEVEL_IDS = (0x55BC, 0x55BD)
_MASTERING_IDS = (0x55D3, 0x55D4, 0x55D5, 0x55D6, 0x55D1, 0x55D2, 0x55D7, 0x55D8, 0x55D9, 0x55DA)
"""The Matroska element IDs, in the order of `HdrMetadata.mastering_display`."""
_MASTERING_SCALES = (CHROMATICITY_SCALE,) * 8 + (LUMINANCE_SCALE,) * 2
_KEYFRAME_BLOCK_HEADER = b"\x81\x00\x00\x80"


def open_hdr_template(hdr: HdrMetadata, size: tuple[int, int], keyframe: bytes = b"") -> InputContainer:
    """Return a container with one H.264 stream. An Annex B `keyframe` supplies its codec parameters."""
    colour = [
        _encode_element(element_id, value)
        for element_id, value in zip(_LIGHT_LEVEL_IDS, hdr.content_light_level or (), strict=False)
    ]
    if hdr.mastering_display:
        fields = zip(_MASTERING_IDS, hdr.mastering_display, _MASTERING_SCALES, strict=True)
        values = (_encode_element(element_id, value / scale) for element_id, value, scale in fields)
        colour.append(_encode_element(_MASTERING_METADATA, *values))
    track = _encode_element(
        _TRACK_ENTRY,
        _encode_element(_TRACK_NUMBER, 1),
        _encode_element(_TRACK_TYPE, 1),
        _encode_element(_CODEC_ID, b"V_MPEG4/ISO/AVC"),
        _encode_element(
            _VIDEO,
            _encode_element(_PIXEL_WIDTH, size[0]),
            _encode_element(_PIXEL_HEIGHT, size[1]),
            _encode_element(_DISPLAY_UNIT, _UNKNOWN_DISPLAY_UNIT),
            _encode_element(_COLOUR, *colour),
        ),
    )
    block = _encode_element(_SIMPLE_BLOCK, _KEYFRAME_BLOCK_HEADER, keyframe) if keyframe else b""
    cluster = _encode_element(_CLUSTER, _encode_element(_TIMESTAMP, 0), block)
    header = _encode_element(_EBML_HEADER, _encode_element(_DOC_TYPE, b"matroska"))
    segment = _encode_element(_SEGMENT, _encode_element(_TRACKS, track), cluster)
    return av.open(BytesIO(header + segment), "r", format="matroska")


def _encode_element(element_id: int, *values: bytes | int | float) -> bytes:
    """Return an EBML element, with 8 bytes for its size and for each number."""
    payload = b"".join(
        value if isinstance(value, bytes) else struct.pack(">Q" if isinstance(value, int) else ">d", value)
        for value in values
    )
    id_bytes = element_id.to_bytes((element_id.bit_length() + 7) // 8, "big")
    return id_bytes + struct.pack(">Q", 1 << 56 | len(payload)) + payload
