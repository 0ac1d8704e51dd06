import errno
import os
from dataclasses import replace

import pytest
from pydantic import ValidationError

from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.discovery import list_cameras, open_camera
from steadyedge_bridge.cameras.driver import Exposure
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.cameras.v4l2_node import DeviceNode
from steadyedge_bridge.clock import MonotonicClock
from steadyedge_bridge.errors import DeviceError
from steadyedge_host.sim.board.cameras import usb
from steadyedge_host.sim.board.cameras.common import CameraFaults, create_camera_system
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.camera_testbed import CameraTestbed, list_diagnostic_codes


@pytest.mark.parametrize(("size", "is_jpeg"), [((640, 480), False), ((1280, 720), True)])
def test_mjpeg_is_selected_only_if_yuyv_frame_rate_is_too_low(size, is_jpeg):
    camera = CameraTestbed("yuyv").open_camera(size=size)

    assert camera.read().colour.full_range == is_jpeg
    assert not camera.notices


def test_unsupported_size_selects_and_reports_nearest_mode():
    with collect_diagnostics() as collector:
        camera = CameraTestbed("yuyv").open_camera(size=(700, 500))

    assert collector.codes == ["camera.mode_substituted"]
    assert collector.diagnostics[0].values == {"size": [640, 480], "fps": pytest.approx(30)}
    assert camera.notices == collector.notices


def test_reopen_does_not_publish_diagnostic_again():
    camera = CameraTestbed("yuyv").open_camera(size=(700, 500))

    with collect_diagnostics() as collector:
        camera.reopen()

    assert (collector.codes, list_diagnostic_codes(camera)) == ([], ["camera.mode_substituted"])


def test_controls_are_manual_while_open_and_restored_on_close():
    testbed = CameraTestbed("yuyv")
    original_controls = dict(testbed.model.controls)

    camera = testbed.open_camera(white_balance="cloudy", focus=40)
    expected_controls = {
        usb.EXPOSURE_AUTO: 1,
        usb.FOCUS_AUTO: 0,
        usb.FOCUS_ABSOLUTE: 40,
        usb.WHITE_BALANCE_TEMPERATURE: 6500,
    }
    assert expected_controls.items() <= testbed.model.controls.items()

    camera.start_burst([Exposure(1_000_000)])
    testbed.read_frames(3)
    camera.close()
    assert testbed.model.controls == original_controls


@pytest.mark.parametrize("camera_type", ["yuyv", "mjpeg"])
def test_corrupt_frames_are_dropped_and_counted(camera_type):
    testbed = CameraTestbed(camera_type)
    testbed.open_camera().read()
    testbed.model.truncation_probability, initial_frame_count = 0.2, len(testbed.scene.exposure_history)

    assert all(frame.y[-1].min() > 60 for frame in testbed.read_frames(50))
    assert testbed.camera.frames_dropped == len(testbed.scene.exposure_history) - initial_frame_count - 50 > 0


def test_camera_without_gain_control_meters_by_exposure_time():
    testbed = CameraTestbed("yuyv", 25e6)
    del testbed.model.controls[usb.GAIN]
    testbed.open_camera().shake_rad_s = 50

    assert measure_brightness(testbed.read_frames(60)[-1]) == pytest.approx(0.18, rel=0.2)


@pytest.mark.parametrize("mid_grey_exposure_ns", [1.5e6, 6e6, 12e6, 28e6])
def test_lifecam_receives_only_exposure_values_that_it_applies(mid_grey_exposure_ns):
    testbed = CameraTestbed("yuyv", mid_grey_exposure_ns)
    model = testbed.model
    model.card = "Microsoft® LifeCam HD-3000: Mi".encode()
    model.exposure_values = (5, 10, 20, 39, 78, 156, 312, 625, 1250, 2500, 5000, 10000, 20000)
    model.control_ranges[usb.EXPOSURE_ABSOLUTE] = (5, 20000, 156)
    del model.controls[usb.GAIN]
    testbed.open_camera()

    frames = testbed.read_frames(60)[30:]

    assert len({frame.exposure_ns for frame in frames}) == 1
    assert frames[-1].exposure_ns == testbed.find_true_exposure(frames[-1])[1]
    assert 0.085 < measure_brightness(frames[-1]) < 0.21


def test_camera_without_controls_delivers_video_and_rejects_stills():
    testbed = CameraTestbed("yuyv")
    testbed.model.controls.clear()
    camera = testbed.open_camera()

    assert camera.read().exposure_ns == 0
    assert list_diagnostic_codes(camera) == ["camera.no_exposure_control"]
    with expect_error(DeviceError, "burst.unsupported"):
        camera.capture_stills([Exposure(1_000_000)])
    assert camera.read()


def test_open_non_camera_device_raises(tmp_path):
    with expect_error(DeviceError, "camera.unsupported_format", "/dev/video1"):
        CameraTestbed("yuyv").open_camera(device="/dev/video1")
    (tmp_path / "video0").touch()
    system = create_camera_system(open_node=DeviceNode)
    with expect_error(DeviceError, "camera.not_a_camera"):
        open_camera(CameraSettings(device=str(tmp_path / "video0")), MonotonicClock(), system)
    with expect_error(DeviceError, "camera.io_error", os.strerror(errno.ENOENT)):
        open_camera(CameraSettings(device=str(tmp_path / "video9")), MonotonicClock(), system)


def test_open_camera_without_permission_raises_with_fix():
    def raise_permission_error(path):
        raise usb.create_os_error(errno.EACCES)

    testbed = CameraTestbed("yuyv")
    testbed.model.system = replace(testbed.model.system, open_node=raise_permission_error)

    with expect_error(DeviceError, "camera.permission_denied", "usermod -aG video"):
        testbed.open_camera()


def test_list_cameras_excludes_pi_nodes_and_reports_missing_picamera2():
    kernel_drivers_by_path = {"/dev/video0": b"unicam", "/dev/video14": b"bcm2835-isp"}
    system = create_camera_system(
        list_video_paths=lambda: list(kernel_drivers_by_path),
        open_node=lambda path: usb.QueryOnlyNode(
            kernel_drivers_by_path[path], b"", usb.WEBCAM_MODES, CameraFaults()
        ),
    )

    discovery = list_cameras(system)

    assert not discovery.cameras and len(discovery.problems) == 1


@pytest.mark.parametrize(
    "values",
    [
        {"size": (641, 480)},
        {"driver": "gstreamer"},
        {"pipeline": "x", "device": 0},
        {"exposure_s": 0.1},
        {"fps": 0},
    ],
)
def test_camera_settings_reject_invalid_values(values):
    with pytest.raises(ValidationError):
        CameraSettings(**values)
