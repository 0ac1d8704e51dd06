"""Tests that the picamera2 model's API is a subset of the library's, by parsing the library's sources."""

import ast
import inspect
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from steadyedge_bridge.cameras import pi as driver
from steadyedge_host.sim.board.cameras import pi as pi_model
from tests.support.camera_testbed import CameraTestbed

LIBCAMERA_HEADERS = Path("/usr/include/libcamera/libcamera")


@pytest.fixture(scope="module")
def package_directory():
    spec = PathFinder.find_spec("picamera2", [f"{sys.prefix}/picamera2-source", *sys.path])
    if spec is None:
        pytest.skip("needs `pip install --no-deps --target .venv/picamera2-source picamera2`")
    return Path(spec.origin).parent


@pytest.fixture
def camera():
    testbed = CameraTestbed("pi")
    testbed.open_camera()
    return testbed.model.active_camera


def parse_methods(path, class_name):
    (class_node,) = (
        node for node in ast.parse(path.read_text()).body if getattr(node, "name", "") == class_name
    )
    return {node.name: node for node in class_node.body if isinstance(node, ast.FunctionDef)}


def collect_constants(*nodes):
    return {child.value for node in nodes for child in ast.walk(node) if isinstance(child, ast.Constant)}


@pytest.mark.parametrize(
    ("file_name", "class_name"), [("picamera2.py", "Picamera2"), ("request.py", "CompletedRequest")]
)
def test_model_methods_and_parameters_exist_in_picamera2(package_directory, file_name, class_name):
    real_methods = parse_methods(package_directory / file_name, class_name)
    model_members = {
        member_name: member_object
        for member_name, member_object in vars(getattr(pi_model, class_name)).items()
        if not member_name.startswith("_")
    }

    assert len(model_members) >= 3
    for member_name, member in model_members.items():
        is_property = "property" in map(ast.unparse, real_methods[member_name].decorator_list)
        assert isinstance(member, property) == is_property, member_name
        if not is_property:
            real_parameters = [argument.arg for argument in real_methods[member_name].args.args]
            model_parameters = [
                parameter for parameter in inspect.signature(member).parameters if parameter != "board"
            ]
            assert (
                set(model_parameters) <= set(real_parameters)
                and model_parameters[:2] == real_parameters[: len(model_parameters[:2])]
            ), member_name


def test_model_module_names_exist_in_picamera2(package_directory):
    tree = ast.parse((package_directory / "__init__.py").read_text())

    assert vars(CameraTestbed("pi").model.module).keys() <= {
        node.name for node in ast.walk(tree) if isinstance(node, ast.alias)
    }


def test_model_dictionary_keys_exist_in_picamera2(package_directory, camera):
    real_methods = parse_methods(package_directory / "picamera2.py", "Picamera2")
    config = camera.camera_configuration()

    assert camera.sensor_modes[0].keys() <= collect_constants(real_methods["sensor_modes"])
    assert CameraTestbed("pi").model.module.Picamera2.global_camera_info()[0].keys() <= collect_constants(
        real_methods["global_camera_info"]
    )
    assert {*config, *config["controls"], 33333} <= collect_constants(
        real_methods["create_video_configuration"]
    )
    assert config["main"].keys() <= collect_constants(real_methods["_update_stream_config"])
    assert config["sensor"].keys() <= collect_constants(real_methods["check_camera_config"])


def test_model_timing_metadata_matches_picamera2_usage(package_directory, camera):
    picamera2_constants = collect_constants(
        *(ast.parse(path.read_text()) for path in package_directory.glob("*.py"))
    )
    required_keys = {"SensorTimestamp", "ExposureTime", "AnalogueGain", "DigitalGain", "ScalerCrop"}
    timestamp_source = ast.unparse(
        parse_methods(package_directory / "picamera2.py", "Picamera2")["wait_for_timestamp_"]
    )

    assert required_keys <= camera.capture_request(wait=True).get_metadata().keys() & picamera2_constants
    assert "md['SensorTimestamp'] - 1000 * md['ExposureTime']" in timestamp_source


def test_model_controls_and_driver_enums_match_libcamera_headers(camera):
    if not LIBCAMERA_HEADERS.is_dir():
        pytest.skip("needs libcamera-dev")
    header_text = "".join(path.read_text() for path in LIBCAMERA_HEADERS.glob("*_ids.h"))
    metadata = camera.capture_request(wait=True).get_metadata()
    header_enum_values = {
        name: int(value_text) for name, value_text in re.findall(r"(\w+) = (\d+),", header_text)
    }

    assert {*metadata, *camera.camera_controls, *camera.camera_properties} <= {
        *re.findall(r"extern const Control<.*> (\w+);", header_text)
    }
    assert {name: header_enum_values[f"Awb{name.title()}"] for name in driver.AWB_MODES} == driver.AWB_MODES
    driver_values = {
        "AfModeManual": driver.AF_MODE_MANUAL,
        "AfModeAuto": driver.AF_MODE_AUTO,
        "AfModeContinuous": driver.AF_MODE_CONTINUOUS,
        "AfTriggerStart": driver.AF_TRIGGER_START,
        "AfStateScanning": driver.AF_STATE_SCANNING,
        "AfStateFocused": driver.AF_STATE_FOCUSED,
        "NoiseReductionModeOff": driver.NOISE_REDUCTION_OFF,
        "NoiseReductionModeFast": driver.NOISE_REDUCTION_FAST,
    }
    assert driver_values.items() <= header_enum_values.items()


def test_picamera2_clears_pending_controls_under_request_lock(package_directory):
    request_methods = parse_methods(package_directory / "request.py", "CompletedRequest")
    (locked_block,) = (node for node in request_methods["release"].body if isinstance(node, ast.With))

    assert "self.lock = picam2.request_lock" in ast.unparse(request_methods["__init__"])
    assert ast.unparse(locked_block.items[0]) == "self.lock"
    assert "self.picam2.controls = " in ast.unparse(locked_block)
