"""The encoded H.264 packet that encoders, muxers and field logs exchange."""

from dataclasses import dataclass

NAL_TYPE_MASK = 0x1F
NAL_SLICE, NAL_IDR_SLICE, NAL_SPS = 1, 5, 7
_FIRST_NAL_HEADER_INDEX = 4


@dataclass(frozen=True)
class EncodedPacket:
    """One H.264 frame in Annex B. A keyframe starts with the parameter sets, so a stream can begin there."""

    time_ns: int
    data: bytes
    is_keyframe: bool

    @classmethod
    def from_x264(cls, time_ns: int, data: bytes) -> "EncodedPacket":
        """Infer `is_keyframe`: x264 starts keyframes, and no other frames, with a sequence parameter set."""
        index = _FIRST_NAL_HEADER_INDEX
        return cls(time_ns, data, len(data) > index and data[index] & NAL_TYPE_MASK == NAL_SPS)
