import ctypes
import sys
from dataclasses import replace

import pytest

from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.pi import load_picamera2
from steadyedge_bridge.cameras.pi_sensors import estimate_readout_ns, query_line_time_ns
from steadyedge_bridge.cameras.v4l2_abi import VIDIOC_G_EXT_CTRLS
from steadyedge_bridge.errors import ConfigError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.camera_testbed import CameraTestbed, list_diagnostic_codes


@pytest.mark.parametrize(
    ("model", "settings", "focal_px", "readout_ms"),
    [
        ("imx708", {}, 940.5, 17.29),  # The mode has the full view; picamera2 would select a crop.
        ("imx708", {"sensor_mode": (1536, 864)}, 1410.7, 7.95),
        ("imx708", {"fps": 100}, 1410.7, 7.95),
        ("imx219", {}, 1059.2, 17.41),  # The crop covers three quarters of the rows of a 4:3 mode.
        ("imx219", {"size": (1920, 1080)}, 2714.3, 20.40),
    ],
)
def test_focal_length_and_readout_account_for_mode_and_crop(model, settings, focal_px, readout_ms):
    testbed = CameraTestbed("pi", model=model)
    camera = testbed.open_camera(**{"size": (1280, 720)} | settings)

    assert camera.info.focal_px == pytest.approx(focal_px, abs=0.1) == testbed.model.focal_px
    assert camera.read().readout_ns == camera.info.readout_ns == pytest.approx(readout_ms * 1e6, abs=1e4)
    assert camera.info.readout_ns == pytest.approx(testbed.model.readout_ns, abs=1000)
    assert "camera.mode_substituted" not in list_diagnostic_codes(camera)


@pytest.mark.parametrize(
    ("model", "settings", "crop_factors"),
    [
        ("imx219", {"size": (1920, 1080)}, [1.71]),
        ("imx708", {"fps": 60}, [1.5]),
        ("imx219", {"size": (1920, 1080), "sensor_mode": (1920, 1080)}, []),
        ("imx708", {"size": (640, 480)}, []),  # Only the aspect ratio narrows the field of view.
        ("imx219", {}, []),
    ],
)
def test_automatic_mode_that_crops_is_reported(model, settings, crop_factors):
    camera = CameraTestbed("pi", model=model).open_camera(**settings)

    assert [
        (diagnostic.code, round(diagnostic.values["crop_factor"], 2)) for diagnostic in camera.diagnostics
    ] == [("camera.mode_cropped", crop_factor) for crop_factor in crop_factors]


def test_timestamp_is_start_of_exposure():
    testbed = CameraTestbed("pi")
    frame = testbed.open_camera().read()

    assert frame.time_ns == pytest.approx(testbed.scene.exposure_history[-1][0], abs=1000)


def test_unsupported_fps_reports_substituted_mode():
    diagnostic = CameraTestbed("pi").open_camera(fps=200).diagnostics[0]

    assert (diagnostic.code, round(diagnostic.values["fps"])) == ("camera.mode_substituted", 120)


def test_unsupported_sensor_mode_raises_and_closes_camera():
    testbed = CameraTestbed("pi")
    with expect_error(ConfigError, "camera.invalid_sensor_mode", [1536, 864]):
        testbed.open_camera(sensor_mode=(640, 480))
    assert testbed.model.active_camera is None


@pytest.mark.parametrize(
    ("settings", "controls"),
    [
        ({}, {"AfMode": 0, "LensPosition": 0.3, "AwbMode": 0}),
        ({"focus": 2.5, "white_balance": "daylight"}, {"AfMode": 0, "LensPosition": 2.5, "AwbMode": 5}),
        ({"focus": "auto", "white_balance": "locked"}, {"AfMode": 2, "AwbEnable": False}),
    ],
)
def test_focus_and_white_balance_settings_set_camera_controls(settings, controls):
    testbed = CameraTestbed("pi")
    testbed.open_camera(**settings)
    testbed.read_frames(10)

    assert controls.items() <= testbed.model.active_controls.items()


def test_scan_focus_locks_lens_at_scene_across_reopen():
    testbed = CameraTestbed("pi")
    testbed.model.scene_dioptres = 0.62
    camera = testbed.open_camera()

    assert camera.scan_focus() == 0.62

    for reopen_camera in (lambda: None, camera.reopen):
        reopen_camera()
        testbed.read_frames(10)
        assert {"AfMode": 0, "LensPosition": 0.62}.items() <= testbed.model.active_controls.items()


@pytest.mark.parametrize("scene_dioptres", [None, 4.0])
def test_scan_focus_on_textureless_or_near_scene_restores_default(scene_dioptres):
    testbed = CameraTestbed("pi")
    testbed.model.scene_dioptres = scene_dioptres
    camera = testbed.open_camera()

    with collect_diagnostics() as collector:
        assert camera.scan_focus() is None

    testbed.read_frames(10)
    assert collector.codes == ["camera.focus_scan_failed"]
    assert {"AfMode": 0, "LensPosition": 0.3}.items() <= testbed.model.active_controls.items()


@pytest.mark.parametrize(("model", "focus"), [("imx219", "locked"), ("imx708", "auto"), ("imx708", 0.0)])
def test_scan_focus_skips_fixed_lens_and_configured_focus(model, focus):
    testbed = CameraTestbed("pi", model=model)
    camera = testbed.open_camera(focus=focus)
    start_ns = testbed.clock.now_ns()

    assert camera.scan_focus() is None and testbed.clock.now_ns() == start_ns


@pytest.mark.parametrize(
    ("tuning_gain", "has_tuning_file", "expected_limit"), [(16, True, 16), (6, True, 6), (16, False, 8)]
)
def test_blur_limit_uses_gain_limit_of_tuning_file(tuning_gain, has_tuning_file, expected_limit):
    testbed = CameraTestbed("pi", 60e6)
    testbed.model.sensor = replace(testbed.model.sensor, max_auto_gain=tuning_gain)
    testbed.model.has_tuning_file = has_tuning_file
    testbed.open_camera(max_gain=16).shake_rad_s = 100

    frame = testbed.read_frames(150)[-1]

    assert 0.6 * expected_limit < frame.gain < 0.97 * expected_limit
    assert measure_brightness(frame) == pytest.approx(0.18, rel=0.1)


def test_controls_survive_concurrent_request_recycling():
    testbed = CameraTestbed("pi")
    testbed.model.loses_unlocked_controls = True
    testbed.open_camera().shake_rad_s = 100

    assert testbed.read_frames(40)[-1].exposure_ns < 3e6


def test_outdated_libcamera_raises_with_fix_and_closes_camera():
    testbed = CameraTestbed("pi")
    testbed.model.is_libcamera_outdated = True

    with expect_error(ConfigError, "picamera2.libcamera_outdated", "python3-libcamera"):
        testbed.open_camera()
    assert testbed.model.active_camera is None


def test_camera_model_applies_controls_after_nine_or_ten_frames():
    testbed = CameraTestbed("pi")
    testbed.open_camera().read()
    testbed.model.active_camera.set_controls({"ExposureTime": 1000})

    assert [frame.exposure_ns < 1.1e6 for frame in testbed.read_frames(20)].index(True) in (9, 10)


def test_query_line_time_selects_subdevice_by_camera_id(tmp_path):
    for index, bus_name in enumerate(("i2c@80000", "i2c@88000")):
        sensor_directory = tmp_path / "devicetree" / "base" / bus_name / "imx708@1a"
        sensor_directory.mkdir(parents=True)
        (tmp_path / f"v4l-subdev{index}" / "device").mkdir(parents=True)
        (tmp_path / f"v4l-subdev{index}" / "device" / "of_node").symlink_to(sensor_directory)

    class FakeSubdevice:
        def __init__(self, path):
            assert path == "/dev/v4l-subdev1"

        def ioctl(self, request, controls):
            assert request == VIDIOC_G_EXT_CTRLS and ctypes.sizeof(controls.controls[0]) == 20
            control = controls.controls[0]
            control.value64 = {0x9E0902: 5520, 0x9F0902: 585_600_000}[control.id]

        def close(self):
            pass

    line_time_ns = query_line_time_ns("/base/i2c@88000/imx708@1a", 2304, tmp_path, FakeSubdevice)

    assert line_time_ns == pytest.approx(13360, abs=1)


def test_estimate_readout_rejects_table_entry_inconsistent_with_mode():
    assert estimate_readout_ns("imx219", "/sim/none", {"size": (640, 480), "fps": 103.33}) is None
    assert estimate_readout_ns("imx296", "/sim/none", {"size": (1456, 1088), "fps": 60.38}) == 0


@pytest.mark.parametrize(
    ("module_source", "code", "expected_command"),
    [
        ("import libcamera_absent", "picamera2.not_installed", "--system-site-packages"),
        ("raise ValueError('dtype size changed')", "picamera2.import_failed", "pip uninstall numpy"),
    ],
)
def test_load_picamera2_import_failure_raises_with_fix(
    tmp_path, monkeypatch, module_source, code, expected_command
):
    (tmp_path / "picamera2.py").write_text(module_source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "picamera2", raising=False)
    monkeypatch.setenv("LIBCAMERA_LOG_LEVELS", "*:WARN")

    with expect_error(ConfigError, code, expected_command):
        load_picamera2()
