"""Reads and writes planner models, and checks that their inputs match this version's features."""

from importlib.resources import files
from pathlib import Path

from steadyedge.inference.model_file import ModelFile, encode_model_file, read_model_file
from steadyedge.planning.learned import edge_features, paper_features
from steadyedge.planning.learned.flow_features import GRID_SHAPES
from steadyedge_bridge.errors import InputError

DEFAULT_MODEL_PATH = Path(str(files("steadyedge"))) / "models" / "edge.tflite"
_INPUT_SHAPES = {
    "edge": {
        "flow": [1, *GRID_SHAPES["edge"], 4],
        "poses": [edge_features.DIRECTION_COUNT, edge_features.FEATURE_COUNT],
    },
    "paper": {
        "flow": [1, *paper_features.FLOW_SIZE[::-1], 4],
        "poses": [1, paper_features.FEATURE_COUNT],
    },
}
_INPUT_DESCRIPTIONS = {
    "edge": "parallax a second; margins from a coasting pose, toward +x +y +z -x -y -z",
    "paper": "OIS-free flow in pixels; quaternions xyzw from the real pose, 40 ms apart",
}
"""Input descriptions that format version 1 fixes. They are written to model files and never read."""


def pack_model(content: bytes, preset: str, quantization: str) -> bytes:
    """Return the model file's bytes for the TensorFlow Lite flatbuffer `content`."""
    inputs = {**_INPUT_SHAPES[preset], "meaning": _INPUT_DESCRIPTIONS[preset]}
    return encode_model_file(content, preset, quantization, inputs)


def read_model(path: Path) -> ModelFile:
    model = read_model_file(path)
    input_shapes = {name: model.inputs.get(name) for name in ("flow", "poses")}
    if input_shapes != _INPUT_SHAPES.get(model.preset):
        raise InputError(
            f"{path}: preset {model.preset!r} with input shapes {input_shapes} is not a planner of this "
            "version of steadyedge. Train and convert it again.",
            code="model.incompatible_inputs",
        )
    return model
