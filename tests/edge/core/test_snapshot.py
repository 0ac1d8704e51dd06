import dataclasses

import numpy as np
import pytest

from steadyedge.core.snapshot import WIRE_FORMATS, StateFormatError, deserialize_state, serialize_state
from steadyedge.log.entries import StateSnapshot
from steadyedge.log.reader import Log
from steadyedge.planning.learned.planner import LearnedPlanner
from steadyedge.planning.optimizer import OptimizerPlanner
from tests.support.assertions import expect_error
from tests.support.paths import FORMAT_V1_DIRECTORY


def read_released_states():
    return [
        state.state_json
        for name in ("live", "segmented")
        for state in Log(FORMAT_V1_DIRECTORY / name).only(StateSnapshot)
    ]


@pytest.mark.parametrize("state_class", WIRE_FORMATS)
def test_wire_format_has_one_key_per_field(state_class):
    assert len(set(WIRE_FORMATS[state_class].keys.split())) == len(dataclasses.fields(state_class))


def test_released_states_round_trip_byte_for_byte():
    state_texts = read_released_states()

    assert len(state_texts) == 4
    assert [serialize_state(deserialize_state(text)) for text in state_texts] == state_texts


@pytest.mark.parametrize("recurrent_shape", [(4, 6, 32), (4, 1, 512)], ids=["edge", "paper"])
def test_learned_planner_state_round_trips_during_fallback(recurrent_shape):
    state = deserialize_state(read_released_states()[-1])
    recurrent_state = np.random.default_rng(0).random(recurrent_shape, np.float32)
    state.path.planner = LearnedPlanner(
        "digest", recurrent_state, OptimizerPlanner(np.ones((2, 3))), 1.5, 0.25, 2, 7
    )

    text = serialize_state(state)

    assert serialize_state(deserialize_state(text)) == text
    assert '"stand_in":{"dataclass":["steadyedge.planning.optimizer","Optimizer",{"plan_rad":' in text
    assert '"stand_in_for_s":1.5,"stand_in_share":0.25,"failures":2,"frames_stood_in":7' in text


@pytest.mark.parametrize(
    "valid_tag", ['"steadyedge.core","CoreState"', '"steadyedge.planning.path","PathHistory"']
)
def test_deserialize_state_rejects_unknown_class_tag(valid_tag):
    with expect_error(StateFormatError, "state.invalid", "os:getcwd"):
        deserialize_state(read_released_states()[0].replace(valid_tag, '"os","getcwd"'))


def test_deserialize_state_rejects_other_format_version():
    with expect_error(StateFormatError, "state.unsupported_version"):
        deserialize_state('{"format_version": 2}')
