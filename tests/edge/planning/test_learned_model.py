import subprocess
import sys

import pytest

from steadyedge import ConfigError, InputError, Rig
from steadyedge.inference import model_file
from steadyedge.planning.factory import create_planner, get_model_digest
from steadyedge.planning.learned.model import DEFAULT_MODEL_PATH, pack_model, read_model
from steadyedge.rig.stabilization import Stabilization
from tests.support.assertions import expect_error
from tests.support.paths import FORMAT_V1_DIRECTORY


def test_shipped_model_is_under_one_megabyte():
    assert DEFAULT_MODEL_PATH.stat().st_size < 1e6


def test_version_1_model_loads_and_repacks_to_identical_bytes():
    path = FORMAT_V1_DIRECTORY / "model.tflite"
    model = read_model(path)
    assert create_planner(Stabilization(model=path)).model_digest == "0ea6d5b26aea8aa0"
    assert pack_model(model.content, model.preset, model.quantization) == path.read_bytes()


def test_read_model_compares_input_shapes_and_ignores_description(tmp_path):
    model, path = read_model(DEFAULT_MODEL_PATH), tmp_path / "custom.tflite"

    def write_model(**changed_inputs):
        path.write_bytes(
            model_file.encode_model_file(model.content, "edge", "", model.inputs | changed_inputs)
        )

    write_model(meaning="other text")
    assert read_model(path).content == model.content
    write_model(poses=[6, 46])
    with expect_error(InputError, "model.incompatible_inputs", path):
        read_model(path)


def test_create_planner_selects_by_settings(custom_model_path):
    assert create_planner(Rig().stabilization).name == "learned"
    assert create_planner(Stabilization(lookahead=11)).name == "optimizer"
    assert get_model_digest(Stabilization(planner="optimizer", model=custom_model_path)) is None
    default_digest = read_model(DEFAULT_MODEL_PATH).digest
    assert get_model_digest(Stabilization(model=custom_model_path)) not in (None, default_digest)
    with expect_error(ConfigError, "planner.lookahead_too_long", 10, 11):
        create_planner(Stabilization(lookahead=11, planner="learned"))


@pytest.mark.parametrize(
    ("corrupt_bytes", "code"),
    [
        (lambda data: b"", "model.missing_trailer"),
        (lambda data: data[:-500], "model.missing_trailer"),
        (lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], "model.corrupt"),
        (lambda data: data[-20:], "model.corrupt"),
        (lambda data: pack_model(b"no flatbuffer", "edge", "float32"), "model.unsupported_by_runtime"),
    ],
)
def test_create_planner_rejects_invalid_model_file(tmp_path, corrupt_bytes, code):
    path = tmp_path / "invalid.tflite"
    path.write_bytes(corrupt_bytes(DEFAULT_MODEL_PATH.read_bytes()))
    with expect_error(InputError, code, path):
        create_planner(Stabilization(model=path))


def test_read_model_rejects_missing_file_and_other_format_version(custom_model_path, monkeypatch):
    with expect_error(InputError, "model.unreadable", "absent.tflite"):
        read_model(custom_model_path.with_name("absent.tflite"))
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    with expect_error(InputError, "model.unsupported_version", "format_version=1"):
        read_model(custom_model_path)


@pytest.mark.slow
def test_learned_planner_needs_no_tensorflow_and_prints_nothing():
    code = (
        "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None;"
        "from steadyedge import Stabilizer; Stabilizer(planner='learned')"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
