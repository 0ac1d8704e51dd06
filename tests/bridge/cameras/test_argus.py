"""Tests of the Jetson driver against its camera model."""

from dataclasses import replace

import pytest

from steadyedge_bridge.cameras import gstreamer
from steadyedge_bridge.cameras.driver import CameraStalled, Exposure
from steadyedge_bridge.errors import ConfigError, DeviceError
from steadyedge_host.sim.board.cameras.usb import QueryOnlyNode
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.camera_testbed import CameraTestbed


@pytest.mark.parametrize(
    ("settings", "mode_index", "crop_factors"),
    [
        ({"size": (1280, 720)}, 4, [1.28]),
        ({"size": (1280, 720), "sensor_mode": 3}, 3, []),
        ({"size": (1920, 1080)}, 2, [1.71]),
        ({"size": (1920, 1080), "fps": 25}, 2, [1.71]),
        ({"fps": 60}, 4, [1.28]),
        ({"sensor_mode": 4}, 4, []),
    ],
)
def test_narrowest_sufficient_mode_is_selected_and_crop_is_reported(settings, mode_index, crop_factors):
    testbed = CameraTestbed("jetson")
    camera = testbed.open_camera(**settings)

    assert testbed.model.active_pipeline.mode_index == mode_index
    assert crop_factors == [
        round(diagnostic.values["crop_factor"], 2)
        for diagnostic in camera.diagnostics
        if diagnostic.code == "camera.mode_cropped"
    ]


@pytest.mark.parametrize(
    ("size", "fps"), [((640, 480), 60), ((640, 360), 30), ((480, 480), 30), ((360, 640), 60)]
)
def test_pixels_are_square_if_size_and_mode_differ_in_aspect_ratio(size, fps):
    testbed = CameraTestbed("jetson")

    assert testbed.open_camera(size=size, fps=fps).read().size == size
    assert testbed.model.pixel_aspect_ratio == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("sensor_mode", [5, (1280, 720)])
def test_invalid_sensor_mode_raises_with_available_modes(sensor_mode):
    with expect_error(ConfigError, "camera.invalid_sensor_mode", "3 (1640×1232)"):
        CameraTestbed("jetson").open_camera(sensor_mode=sensor_mode)


def test_fps_above_every_mode_raises():
    with expect_error(CameraStalled, "gstreamer.pipeline_error"):
        CameraTestbed("jetson").open_camera(fps=90)


def test_sensor_without_modes_raises():
    testbed = CameraTestbed("jetson")
    node = QueryOnlyNode(b"tegra-video", b"vi-output, custom", {b"RG10": {}}, testbed.model.faults)
    testbed.model.system = replace(testbed.model.system, open_node=lambda path: node)

    with expect_error(DeviceError, "camera.unsupported_format"):
        testbed.open_camera()


@pytest.mark.parametrize("element", ["nvarguscamerasrc", "nvvidconv"])
def test_missing_element_raises_with_package_name(element):
    testbed = CameraTestbed("jetson")
    testbed.model.installed_elements.remove(element)

    with expect_error(DeviceError, "gstreamer.missing_element", element, "nvidia-l4t-gstreamer="):
        testbed.open_camera()


@pytest.mark.slow
def test_capture_stills_returns_frames_if_pipeline_does_not_stop(monkeypatch):
    testbed = CameraTestbed("jetson")
    camera = testbed.open_camera()

    def render_frame(*arguments):
        testbed.model.daemon_responsive.clear()
        monkeypatch.setattr(gstreamer, "_STOP_TIMEOUT_S", 0.01)
        return testbed.scene(*arguments)

    testbed.model.frame_source = render_frame
    with collect_diagnostics() as collector:
        frames = camera.capture_stills([Exposure(10_000_000)])
    testbed.model.daemon_responsive.set()

    assert len(frames) == 1 and collector.codes[0] == "gstreamer.stop_timeout"
