"""Lossless JSON serialization of the pose core's state.

The format has its own class tags and field keys, so state classes and fields can be moved and renamed.
Deserialization instantiates only the classes in `WIRE_FORMATS`.
"""

import base64
import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np

from steadyedge.core.records import FrameRecord
from steadyedge.core.state import (
    CoreState,
    MotionState,
    PathState,
    PendingFrame,
    SourceGeometry,
    StatisticsState,
)
from steadyedge.geometry.lens import Lens
from steadyedge.motion.estimator import FrameMotion, MotionEstimator
from steadyedge.motion.frame_period import FramePeriodEstimator
from steadyedge.motion.gyro_monitor import GyroMonitor
from steadyedge.motion.records import Flow, FrameTiming
from steadyedge.motion.sample_buffer import SampleBuffer
from steadyedge.motion.sensor_feed import SensorFeed
from steadyedge.motion.sensor_model import SensorModel
from steadyedge.planning.learned.planner import LearnedPlanner
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge.planning.path_history import PathHistory
from steadyedge.planning.wobble_filter import WobbleFilter
from steadyedge_bridge.errors import InputError

FORMAT_VERSION = 1
"""The snapshot format version. Increment it when an entry of `WIRE_FORMATS` changes."""


class StateFormatError(InputError):
    """A snapshot is corrupt or has an unsupported format version."""


class WireFormat(NamedTuple):
    tag: str | None
    """An opaque identifier that only resembles an import path. None for a part of the root object."""
    keys: str
    """The JSON key of each dataclass field, in field order and separated by spaces."""


# The root object is flat: it has the keys of the three parts of `CoreState`, in this order.
_ROOT_FORMAT = WireFormat(
    "steadyedge.core:CoreState",
    "lens wanted_lens estimator planner easer history unmeasured slots world_from_real "
    "world_from_virtual last_source counts last_picture guessed",
)
WIRE_FORMATS: dict[type, WireFormat] = {
    MotionState: WireFormat(None, "lens wanted_lens estimator unmeasured guessed"),
    PathState: WireFormat(
        None, "planner easer history slots world_from_real world_from_virtual last_picture"
    ),
    StatisticsState: WireFormat(None, "last_source counts"),
    FrameRecord: WireFormat("steadyedge.core:FrameRecord", "timing flow is_synthesized"),
    PendingFrame: WireFormat("steadyedge.core:Slot", "time_ns motion room_rad is_synthesized"),
    SourceGeometry: WireFormat("steadyedge.core:Picture", "time_ns world_from_real rows wobble_px room_rad"),
    FramePeriodEstimator: WireFormat("steadyedge.motion.cadence:Cadence", "intervals_s period_s"),
    FrameMotion: WireFormat(
        "steadyedge.motion.estimator:FrameMotion", "source step_rad periods rows wobble_px flow ois_step_px"
    ),
    MotionEstimator: WireFormat(
        "steadyedge.motion.estimator:MotionEstimator",
        "feed watch cadence last_timing last_rows velocity_rad trend_rad missed_rad left_px",
    ),
    GyroMonitor: WireFormat(
        "steadyedge.motion.gyro_watch:GyroWatch",
        "trusted disagreement bias_variance_rad2_s2 offset_variance_s2 last last_step_rad shake_rad",
    ),
    FrameTiming: WireFormat("steadyedge.motion.records:FrameTiming", "time_ns exposure_ns readout_ns"),
    Flow: WireFormat("steadyedge.motion.records:Flow", "previous_px current_px weight parent"),
    SampleBuffer: WireFormat(
        "steadyedge.motion.samples:SampleBuffer", "time_ns values unmerged rejected needed_from_ns"
    ),
    SensorFeed: WireFormat(
        "steadyedge.motion.sensor_feed:SensorFeed", "model gyro ois first_frame_ns gyro_period_s reached_ns"
    ),
    SensorModel: WireFormat(
        "steadyedge.motion.sensors:SensorModel",
        "camera_from_reported bias_rad_s offset_s drift given_readout_s ois_gain",
    ),
    WobbleFilter: WireFormat("steadyedge.planning.easing:WobbleEaser", "earlier_px last_px"),
    PathHistory: WireFormat("steadyedge.planning.path:PathHistory", "real_rad virtual_rad"),
    OptimizerPlanner: WireFormat("steadyedge.planning.optimizer:Optimizer", "plan_rad"),
    LearnedPlanner: WireFormat(
        "steadyedge.planning.learned:LearnedPlanner",
        "digest memory stand_in stand_in_for_s stand_in_share failures frames_stood_in",
    ),
}
_CLASS_BY_TAG = {wire_format.tag: state_class for state_class, wire_format in WIRE_FORMATS.items()}


def serialize_state(state: CoreState) -> str:
    encoded_fields = (
        _encode_fields(state.motion) | _encode_fields(state.path) | _encode_fields(state.statistics)
    )
    root_keys = _ROOT_FORMAT.keys.split()
    root = _tag_fields(
        _ROOT_FORMAT, {key: encoded_fields[key] for key in sorted(encoded_fields, key=root_keys.index)}
    )
    return json.dumps({"format_version": FORMAT_VERSION, "state": root}, separators=(",", ":"))


def deserialize_state(state_json: str) -> CoreState:
    try:
        document = json.loads(state_json)
        if document["format_version"] != FORMAT_VERSION:
            raise StateFormatError(
                f"The saved pose core state has format_version={document['format_version']}, and this "
                f"version of steadyedge reads {FORMAT_VERSION}.",
                code="state.unsupported_version",
            )
        namespace, name, fields = document["state"]["dataclass"]
        if f"{namespace}:{name}" != _ROOT_FORMAT.tag:
            raise ValueError(f"unexpected root tag {namespace}:{name}")
        return CoreState(
            *(_decode_fields(part, fields) for part in (MotionState, PathState, StatisticsState))
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        message = f"The saved pose core state is invalid: {error}."
        raise StateFormatError(message, code="state.invalid") from error


def _get_field_names_by_key(state_class: type) -> dict[str, str]:
    field_names = (field.name for field in dataclasses.fields(state_class))
    return dict(zip(WIRE_FORMATS[state_class].keys.split(), field_names, strict=True))


def _tag_fields(wire_format: WireFormat, fields: dict[str, Any]) -> dict[str, Any]:
    assert wire_format.tag is not None
    return {"dataclass": [*wire_format.tag.split(":"), fields]}


def _encode_fields(instance: Any) -> dict[str, Any]:
    field_names = _get_field_names_by_key(type(instance))
    return {key: _encode_value(getattr(instance, name)) for key, name in field_names.items()}


def _decode_fields(state_class: type, fields: dict[str, Any]) -> Any:
    field_names = _get_field_names_by_key(state_class)
    return state_class(**{name: _decode_value(fields[key]) for key, name in field_names.items()})


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if isinstance(value, Lens):
        return {"lens": value.model_dump()}
    if dataclasses.is_dataclass(value):
        return _tag_fields(WIRE_FORMATS[type(value)], _encode_fields(value))
    if isinstance(value, dict):
        return {"dict": {key: _encode_value(item) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_encode_value(item) for item in value]}
    if isinstance(value, list):
        return [_encode_value(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_value(value: Any) -> Any:
    match value:
        case {"array": [dtype, shape, data]}:
            return np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
        case {"lens": fields}:
            return Lens(**fields)
        case {"dataclass": [namespace, name, fields]}:
            if (state_class := _CLASS_BY_TAG.get(f"{namespace}:{name}")) is None:
                raise ValueError(f"unknown class tag {namespace}:{name}")
            return _decode_fields(state_class, fields)
        case {"dict": items}:
            return {key: _decode_value(item) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(_decode_value(item) for item in items)
        case list():
            return [_decode_value(item) for item in value]
    return value
