"""The types of log entries, other than the pose core's input records and the video's packets."""

import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from steadyedge.motion.records import FrameTiming
from steadyedge.rig.schema import Rig
from steadyedge_bridge.diagnostics import Diagnostic, Level
from steadyedge_bridge.records import Frame

if TYPE_CHECKING:
    from steadyedge.core.records import FrameTransform

FORMAT_VERSION = 1
LogQuality = Literal["none", "low", "standard", "high", "lossless"]
HEALTH_TOPIC, EVENTS_TOPIC, MARKERS_TOPIC = "/health", "/events", "/markers"
USER_TOPIC_PREFIX = "/user/"


@dataclass(frozen=True)
class SegmentHeader:
    """The metadata that makes a segment self-contained."""

    rig: Rig
    """Includes the active stabilization settings, and the calibration at the start of the segment."""
    segment_index: int
    is_stabilized: bool
    quality: str
    software: dict[str, str]
    """Software versions, the processor and, under "model", the digest of the learned planner's model."""
    drift_origin_ns: int | None = None
    """The frame timestamp at which the rig's time offset is exact, if that precedes the segment."""


@dataclass(frozen=True)
class StateSnapshot:
    """The pose core's state before the next record, from `Stabilizer.serialize_state`."""

    size: tuple[int, int]
    state_json: str


@dataclass(frozen=True)
class FrameInfo:
    """The metadata of a camera frame. It is logged even if the image is not."""

    timing: FrameTiming
    size: tuple[int, int]
    gain: float | None
    has_image: bool


@dataclass(frozen=True, eq=False)
class LoggedTransform:
    """The part of a `FrameTransform` that is logged: enough to detect and measure a replay's deviation."""

    time_ns: int
    world_from_real: tuple[float, float, float, float]
    world_from_virtual: tuple[float, float, float, float]
    source: str
    margin_used: float
    mesh_crc: int
    nodes_px: NDArray[np.float32]
    """The mesh's corners, edge midpoints and centre; shape (9, 2)."""

    @classmethod
    def from_transform(cls, transform: "FrameTransform") -> "LoggedTransform":
        mesh_px = np.ascontiguousarray(transform.mesh.input_px)
        row_indices, column_indices = (
            [0, node_count // 2, node_count - 1] for node_count in mesh_px.shape[:2]
        )
        return cls(
            transform.time_ns,
            transform.world_from_real,
            transform.world_from_virtual,
            transform.source,
            transform.margin_used,
            zlib.crc32(mesh_px.data),
            mesh_px[row_indices][:, column_indices].reshape(9, 2),
        )


@dataclass(frozen=True)
class Note:
    """A key-value message: a health sample, an event, a marker, or a message on a user channel."""

    topic: str
    time_ns: int
    text: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    level: Level = "ok"

    @classmethod
    def from_diagnostic(cls, diagnostic: Diagnostic, time_ns: int) -> "Note":
        """Return an event whose values are the diagnostic's values and, under "code", its code."""
        values = {**diagnostic.values, "code": diagnostic.code}
        return cls(EVENTS_TOPIC, time_ns, diagnostic.text, values, diagnostic.level)


@dataclass(frozen=True)
class RosMessage:
    """A ROS 2 message that the user's code serialized in CDR."""

    topic: str
    time_ns: int
    type_name: str
    definition: str
    data: bytes


@dataclass(frozen=True)
class TimeReference:
    """Simultaneous readings of the frames' clock and the wall clock."""

    time_ns: int
    utc_ns: int
    boot_id: str


@dataclass(frozen=True, eq=False)
class Still:
    """A losslessly stored frame, such as one of a burst's two exposures."""

    frame: Frame
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Damage:
    """Marks a truncated or corrupt range of the log. `code` and `text` describe the cause."""

    code: str
    text: str


@dataclass(frozen=True)
class Gap:
    """Marks where input records of the pose core are missing from the sequence."""

    record_count: int
