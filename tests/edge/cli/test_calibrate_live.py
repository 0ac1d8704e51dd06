import json

import numpy as np
import pytest

from steadyedge.calibration.excitation import AXIS_LABELS
from steadyedge.calibration.policy import PARAMETER_LABELS
from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Rig
from tests.support.commands import run_command
from tests.support.simulated_boards import use_virtual_clock, write_simulated_rig


@pytest.fixture(autouse=True)
def _use_virtual_clock(monkeypatch):
    use_virtual_clock(monkeypatch)


@pytest.mark.slow
def test_calibrate_after_doctor_completes_rig_file_and_preserves_comments(tmp_path):
    path, source_path = tmp_path / "board.toml", write_simulated_rig(tmp_path, camera="jetson", ois=True)
    camera_header = "# Mast camera.\n[camera]\nfps = 30.0  # Provisional."
    source_path.write_text(source_path.read_text().replace("[camera]", camera_header))
    assert run_command("doctor", "--rig", source_path, "-o", path).exit_status == 0

    result = run_command("calibrate", "--rig", path)
    assert result.exit_status == 0
    assert all(motion_name in result.stderr for motion_name in ("tilt", "pan", "roll"))
    assert PARAMETER_LABELS["offset_s"] in result.stdout
    text, rig = path.read_text(), Rig.load(path)
    assert camera_header in text
    assert rig.calibration.offset_s == pytest.approx(-0.046, abs=0.001)
    assert rig.calibration.readout_s == pytest.approx(0.014, abs=0.001)
    assert np.allclose(rig.calibration.ois_gain, 1e-4 * np.eye(2), atol=1e-5)

    assert "calibration.not_needed" in run_command("calibrate", "--rig", path).diagnostic_codes
    assert path.read_text() == text
    path.write_text(text.replace("offset_s = -", "offset_s = "))
    assert run_command("calibrate", "--rig", path, "--afresh").exit_status == 0
    assert Rig.load(path).calibration.offset_s == pytest.approx(rig.calibration.offset_s, abs=0.001)


@pytest.mark.slow
def test_calibrate_afresh_discards_estimated_distortion(tmp_path):
    stale_lens = Lens.create_pinhole((640, 360), 900).with_barrel_distortion(0.6)
    path = write_simulated_rig(tmp_path, {"lens": stale_lens}, camera="usb")

    assert run_command("calibrate", "--rig", path, "--afresh").exit_status == 0
    assert Rig.load(path).lens.focal_px[0] < 600
    assert stale_lens.with_values(distortion=(-0.03, 0.09, -0.11, 0.05)).needs_profile


@pytest.mark.slow
def test_calibrate_afresh_retains_lens_from_profile(tmp_path):
    profile_path, path = tmp_path / "camchain.yaml", write_simulated_rig(tmp_path, camera="usb")
    profile = {
        "camera_model": "pinhole",
        "distortion_model": "radtan",
        "distortion_coeffs": [0.001, 0, 0, 0],
        "intrinsics": [448, 448, 319.5, 179.5],
        "resolution": [640, 360],
    }
    profile_path.write_text("cam0: " + json.dumps(profile))

    assert run_command("calibrate", "--rig", path, "--lens", profile_path).exit_status == 0
    assert run_command("calibrate", "--rig", path, "--afresh").exit_status == 0
    assert (Rig.load(path).lens.model, Rig.load(path).lens.focal_px) == ("radtan", (224, 224))


@pytest.mark.parametrize(
    ("tables", "simulation", "expected_code", "expected_values"),
    [
        (None, {"motion": "still"}, "calibration.insufficient_motion", AXIS_LABELS),
        (None, {"chip": "none"}, "calibration.no_gyro", ()),
        (
            {"calibration": {"camera_from_gyro": np.eye(3).tolist()}},
            {},
            "calibration.gyro_mismatch",
            ("camera_from_gyro",),
        ),
    ],
)
def test_calibrate_failure_reports_cause_and_leaves_file_unchanged(
    tmp_path, tables, simulation, expected_code, expected_values
):
    path = write_simulated_rig(tmp_path, tables, **simulation)
    original_text = path.read_text()

    result = run_command("calibrate", "--rig", path, "--seconds", 3)

    assert (result.exit_status, result.error_code) == (1, expected_code)
    assert all(value in str(result.error) for value in expected_values)
    assert path.read_text() == original_text


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        (["--seconds", "nan"], "option.invalid_seconds"),
        (["--gyro", "g.csv"], "option.requires_input"),
        (["--gyro-unit", "deg/s"], "option.requires_input"),
        (["--gyro-columns", "t,x,y,z"], "option.requires_input"),
        (["--force"], "option.requires_output"),
        (["clip.mp4", "--seconds", "5"], "option.requires_board"),
        (["clip.mp4"], "option.output_required"),
    ],
)
def test_calibrate_rejects_invalid_options(arguments, expected_code):
    assert run_command("calibrate", "--rig", "sim", *arguments).error_code == expected_code


def test_doctor_rejects_force_without_output():
    assert run_command("doctor", "--rig", "sim", "--force").error_code == "option.requires_output"


@pytest.mark.slow
def test_calibrate_stores_scanned_focus_in_rig(tmp_path):
    path = write_simulated_rig(tmp_path, motion="wave")

    assert run_command("calibrate", "--rig", path).exit_status == 0
    assert Rig.load(path).camera.focus == pytest.approx(0.15)
