import contextlib
import json

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steadyedge.inputs.lens_profiles import read_lens_profile
from steadyedge_bridge.errors import InputError, SteadyEdgeError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.input_files import write_file

GYROFLOW_PROFILE = {
    "calib_dimension": {"w": 1920, "h": 1080},
    "fisheye_params": {
        "camera_matrix": [[1000, 0, 970], [0, 1002, 550], [0, 0, 1]],
        "distortion_coeffs": [0.1, 0.01, 0, 0],
    },
    "fps": 30,
    "frame_readout_time": 20,
    "compatible_settings": [{"width": 1280, "height": 720, "fps": 60, "frame_readout_time": 8}],
}
KALIBR_CHAIN = """%YAML:1.0
cam0:
  T_cam_imu: [[0, -1, 0, 0.1], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
  camera_model: pinhole
  distortion_model: radtan
  distortion_coeffs: [-0.2, 0.05, 1e-05, 0]
  intrinsics: [400, 401, 319.5, 239.5]
  resolution: [640, 480]
  timeshift_cam_imu: -0.005
"""


def load_gyroflow_rig(directory, size=(1920, 1080), rate_hz=30, **overrides):
    path = write_file(directory / "lens.json", json.dumps(GYROFLOW_PROFILE | overrides))
    return read_lens_profile(path, size, rate_hz)


def test_gyroflow_profile_uses_principal_point_if_asymmetrical(tmp_path):
    assert load_gyroflow_rig(tmp_path, asymmetrical=True).lens.centre_px == (970, 550)


def test_gyroflow_profile_is_centred_and_scaled_to_video_size(tmp_path):
    lens = load_gyroflow_rig(tmp_path, (960, 540)).lens

    assert (lens.model, lens.focal_px, lens.centre_px) == ("fisheye", (500, 501), (479.5, 269.5))


def test_gyroflow_profile_with_string_dimensions_provides_readout(tmp_path):
    rig = load_gyroflow_rig(tmp_path, calib_dimension={"w": "1920", "h": "1080"})

    assert rig.calibration.readout_s == 0.02


def test_gyroflow_profile_with_zero_distortion_is_pinhole(tmp_path):
    parameters = GYROFLOW_PROFILE["fisheye_params"] | {"distortion_coeffs": [0, 0, 0, 0]}

    assert load_gyroflow_rig(tmp_path, fisheye_params=parameters).lens.model == "pinhole"


@pytest.mark.parametrize(
    ("size", "rate_hz", "expected_readout_s"),
    [((1920, 1080), 29.97, 0.02), ((1280, 720), 60, 0.008), ((1920, 1080), 60, None)],
)
def test_gyroflow_profile_provides_readout_only_for_matching_mode(
    tmp_path, size, rate_hz, expected_readout_s
):
    assert load_gyroflow_rig(tmp_path, size, rate_hz).calibration.readout_s == expected_readout_s


@pytest.mark.parametrize(
    ("overrides", "expected_code", "expected_values"),
    [
        ({"size": (640, 480)}, "lens.aspect_ratio_mismatch", ["1920×1080", "640×480"]),
        ({"distortion_model": "insta360"}, "lens.unsupported_model", ["insta360"]),
        ({"digital_lens": "gopro_superview"}, "lens.unsupported_stretch", []),
        ({"fisheye_params": {}}, "lens.missing_field", ["camera_matrix"]),
    ],
)
def test_read_lens_profile_rejects_incompatible_profile(tmp_path, overrides, expected_code, expected_values):
    with expect_error(InputError, expected_code, "lens.json", *expected_values):
        load_gyroflow_rig(tmp_path, **overrides)


def test_kalibr_chain_provides_lens_extrinsics_and_time_offset(tmp_path):
    rig = read_lens_profile(write_file(tmp_path / "chain.yaml", KALIBR_CHAIN), (640, 480), 30)

    assert (rig.lens.model, rig.lens.focal_px) == ("radtan", (400, 401))
    assert rig.lens.distortion == (-0.2, 0.05, 1e-5, 0)
    assert np.array_equal(np.array(rig.calibration.camera_from_gyro) @ [1, 0, 0], [0, 1, 0])
    assert rig.calibration.offset_s == -0.005


@pytest.mark.parametrize(
    ("content", "expected_code"),
    [
        pytest.param("a: &a [1]\nb: [*a, *a]", "lens.yaml_alias", id="alias"),
        pytest.param("[" * 5000, "lens.invalid_yaml", id="deep nesting", marks=pytest.mark.slow),
        pytest.param("x" * 2_000_000, "file.too_large", id="oversized"),
        pytest.param("{", "lens.invalid_json", id="truncated JSON"),
        pytest.param(KALIBR_CHAIN.encode("utf-16"), "file.not_utf8", id="UTF-16"),
    ],
)
def test_read_lens_profile_rejects_invalid_file(tmp_path, content, expected_code):
    with expect_error(InputError, expected_code, "chain.yaml"):
        read_lens_profile(write_file(tmp_path / "chain.yaml", content), (640, 480), 30)


def test_read_lens_profile_reads_published_files(shared_data):
    gopro_lens = read_lens_profile(shared_data / "lenses/gyroflow_hero5_wide.json", (854, 480), 29.97).lens
    kalibr_lens = read_lens_profile(shared_data / "lenses/kalibr_camchain_imucam.yaml", (640, 480), 30).lens

    assert gopro_lens.focal_px[0] == pytest.approx(1755.15 * 854 / 3840, abs=0.1)
    assert (kalibr_lens.model, round(kalibr_lens.focal_px[0])) == ("fisheye", 275)


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([(KALIBR_CHAIN, (640, 480)), (json.dumps(GYROFLOW_PROFILE), (960, 540))]),
    st.integers(0, 300),
    st.integers(0, 6),
    st.sampled_from(["", "0", "null", "[]", "{}", '"a"', "1e999", "NaN", "-", "\n", ","]),
)
def test_read_lens_profile_with_corrupt_file_returns_lens_or_raises_user_error(
    tmp_path, sample, offset, length, replacement
):
    text, size = sample
    path = write_file(tmp_path / "lens", text[:offset] + replacement + text[offset + length :])

    with contextlib.suppress(SteadyEdgeError):
        lens = read_lens_profile(path, size, 30).lens
        assert (lens.width, lens.height) == size
        assert np.isfinite(lens.to_array()).all()


def test_kalibr_chain_inverts_imu_from_camera_transform(tmp_path):
    path = write_file(tmp_path / "chain.yaml", KALIBR_CHAIN.replace("T_cam_imu", "T_imu_cam"))

    rig = read_lens_profile(path, (640, 480), 30)

    assert np.array_equal(np.array(rig.calibration.camera_from_gyro) @ [0, 1, 0], [1, 0, 0])


def test_gyroflow_profile_with_standard_flag_is_radtan(tmp_path):
    parameters = GYROFLOW_PROFILE["fisheye_params"] | {"distortion_coeffs": [-0.3, 0.1, 0, 0, 0.02]}

    rig = load_gyroflow_rig(
        tmp_path, use_opencv_fisheye=False, use_opencv_standard=True, calib_params=parameters
    )

    assert (rig.lens.model, rig.lens.distortion) == ("radtan", (-0.3, 0.1, 0, 0, 0.02))


@pytest.mark.parametrize(
    ("rate_hz", "expected_focal_px", "expected_codes"), [(60, 1250, []), (30, 1000, ["lens.ambiguous_mode"])]
)
def test_gyroflow_profile_applies_crop_of_matching_mode(tmp_path, rate_hz, expected_focal_px, expected_codes):
    modes = [{"width": 1920, "height": 1080, "fps": fps, "crop": 0.8} for fps in (30, 60)]

    with collect_diagnostics() as collector:
        rig = load_gyroflow_rig(tmp_path, rate_hz=rate_hz, compatible_settings=modes)

    assert (rig.lens.focal_px[0], collector.codes) == (expected_focal_px, expected_codes)


CAMERA_MATRIX = [400, 0, 319, 0, 401, 239, 0, 0, 1]


def write_file_storage(path, coefficients, camera_matrix=CAMERA_MATRIX, **fields):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in {"image_width": 640, "image_height": 480, **fields}.items():
        storage.write(key, value)
    storage.write("camera_matrix", np.array(camera_matrix, float).reshape(3, 3))
    storage.write("distortion_coefficients", np.array([coefficients], float))
    storage.release()
    return path


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
@pytest.mark.parametrize(
    ("fields", "coefficients", "expected_model"),
    [({}, (-0.2, 0.05, 1e-5, 0, 0.01), "radtan"), ({"fisheye_model": 1}, (0.1, 0.01, 0, 0), "fisheye")],
)
def test_opencv_file_storage_provides_lens(tmp_path, suffix, fields, coefficients, expected_model):
    path = write_file_storage(tmp_path / f"lens{suffix}", coefficients, **fields)

    lens = read_lens_profile(path, (640, 480), 30).lens

    assert (lens.model, lens.focal_px, lens.centre_px) == (expected_model, (400, 401), (319, 239))
    assert lens.distortion == coefficients


@pytest.mark.parametrize(
    ("coefficients", "camera_matrix", "expected_code"),
    [
        ([0.1, 0.01, 0, 0], CAMERA_MATRIX, "lens.ambiguous_model"),
        ([0.1] * 12, CAMERA_MATRIX, "lens.unsupported_model"),
        ([0] * 5, np.reshape(CAMERA_MATRIX, (3, 3)).T, "lens.malformed_field"),
    ],
)
def test_opencv_file_storage_is_rejected(tmp_path, coefficients, camera_matrix, expected_code):
    with expect_error(InputError, expected_code):
        read_lens_profile(
            write_file_storage(tmp_path / "lens.yml", coefficients, camera_matrix), (640, 480), 30
        )


@pytest.mark.parametrize(
    "text",
    [
        f"image_width: 640\nimage_height: 480\ncamera_matrix: {{rows: 3, cols: 3, data: {CAMERA_MATRIX}}}\n"
        "distortion_model: equidistant\ndistortion_coefficients: {rows: 1, cols: 4, data: [0.1, 0, 0, 0]}\n",
        f"height: 480\nwidth: 640\ndistortion_model: equidistant\nd: [0.1, 0, 0, 0]\n"
        f"k: {CAMERA_MATRIX}\n---\n",
    ],
    ids=["file", "message"],
)
def test_ros_camera_info_provides_lens(tmp_path, text):
    lens = read_lens_profile(write_file(tmp_path / "camera.yaml", text), (640, 480), 30).lens

    assert (lens.model, lens.focal_px, lens.distortion) == ("fisheye", (400, 401), (0.1, 0, 0, 0))
