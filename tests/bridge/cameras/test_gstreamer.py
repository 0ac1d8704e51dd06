"""Tests of the GStreamer driver against the real GStreamer library."""

import time
from contextlib import closing

import numpy as np
import pytest

from steadyedge_bridge.cameras.argus import ArgusDriver
from steadyedge_bridge.cameras.discovery import open_camera
from steadyedge_bridge.cameras.driver import CameraStalled
from steadyedge_bridge.cameras.gstreamer import load_gstreamer
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.cameras.v4l2_node import VideoMode
from steadyedge_bridge.clock import MonotonicClock
from steadyedge_bridge.errors import ConfigError, DeviceError
from tests.support.assertions import expect_error

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ImportWarning")]


@pytest.fixture(scope="module", autouse=True)
def gst():
    try:
        gst = load_gstreamer()
    except ConfigError as error:
        pytest.skip(str(error))
    if gst.core.ElementFactory.find("videotestsrc") is None:
        pytest.skip("needs gstreamer1.0-plugins-base")
    return gst


def open_pipeline(pipeline, **settings):
    settings = CameraSettings(**{"pipeline": pipeline, "size": (322, 180), "fps": 100} | settings)
    return closing(open_camera(settings, MonotonicClock()))


@pytest.mark.parametrize("source", ["videotestsrc is-live=true", "videotestsrc"])
def test_pipeline_timestamps_are_monotonic_and_drops_are_counted(source):
    start_ns = time.monotonic_ns()
    with open_pipeline(source) as camera:
        frames = [camera.read(10) for _ in range(5)]
        time.sleep(0.2)
        frames += [camera.read(10) for _ in range(12)]
        assert start_ns < frames[0].time_ns < frames[-1].time_ns < time.monotonic_ns()

    gap_periods = np.diff([frame.time_ns for frame in frames]) / 1e7
    np.testing.assert_allclose(gap_periods, gap_periods.round(), atol=1e-3)
    assert camera.frames_dropped == round(gap_periods.sum()) - 16 > 0


@pytest.mark.parametrize("colorimetry", ["bt601", "bt709", "1:4:0:0"])
def test_pipeline_decodes_padded_planes_and_colorimetry(colorimetry):
    source = (
        "videotestsrc is-live=true pattern=solid-color foreground-color=0xffd04828 ! video/x-raw,format=RGB"
    )
    with open_pipeline(
        f"{source} ! videoconvert ! video/x-raw,format=I420,colorimetry={colorimetry}"
    ) as camera:
        frame = camera.read(10)

    assert frame.size == (322, 180) and frame.y.strides[0] == 324
    assert abs(frame.to_bgr().astype(int) - [0x28, 0x48, 0xD0]).max() <= 4


def test_pipeline_with_fixed_caps_reports_substituted_mode():
    with open_pipeline(
        "videotestsrc is-live=true ! video/x-raw,format=YUY2,width=160,height=120,framerate=90/1"
    ) as camera:
        assert camera.read(10).size == (160, 120)
        diagnostic = camera.diagnostics[0]
        assert diagnostic.code == "camera.mode_substituted"
        assert diagnostic.values == {"size": [160, 120], "fps": pytest.approx(90)}


def test_pipeline_stall_and_end_of_stream_raise_camera_stalled(gst, monkeypatch):
    pipelines, parse_launch_full = [], gst.core.parse_launch_full

    def record_pipeline(*arguments):
        pipelines.append(parse_launch_full(*arguments))
        return pipelines[-1]

    monkeypatch.setattr(gst.core, "parse_launch_full", record_pipeline)
    with open_pipeline("videotestsrc is-live=true ! valve name=valve") as camera:
        pipelines[-1].get_by_name("valve").set_property("drop", True)
        with expect_error(CameraStalled, "camera.timeout"):
            [camera.read(0.1) for _ in range(20)]
        camera.reopen()
        assert camera.read(10).size == (322, 180)
        pipelines[-1].send_event(gst.core.Event.new_eos())
        with expect_error(CameraStalled, "gstreamer.end_of_stream"):
            [camera.read(10) for _ in range(500)]


@pytest.mark.parametrize(
    ("pipeline", "code", "gstreamer_message"),
    [
        ("audiotestsrc", "gstreamer.invalid_pipeline", "link"),
        ("filesrc location={}/absent", "gstreamer.pipeline_error", "not found"),
    ],
)
def test_invalid_pipeline_raises_with_gstreamer_message(pipeline, code, gstreamer_message, tmp_path):
    with expect_error(DeviceError, code, gstreamer_message, "gst-launch"):
        open_pipeline(pipeline.format(tmp_path))


def test_missing_element_raises_with_installation_hint():
    with expect_error(DeviceError, "gstreamer.missing_element", "nosuchsrc", "gst-inspect-1.0"):
        open_pipeline("nosuchsrc")


def test_argus_pipeline_parses_except_for_nvidia_elements(gst):
    if gst.core.ElementFactory.find("nvarguscamerasrc"):
        pytest.skip("would open this Jetson's camera")
    with expect_error(DeviceError, "gstreamer.missing_element", 'no element "nvarguscamerasrc"'):
        ArgusDriver(gst, 0, [VideoMode("RG10", (1640, 1232), 30, 0)], CameraSettings()).open()
