"""Conformance tests that every camera driver must pass against its camera model."""

import numpy as np
import pytest

from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.discovery import list_cameras
from steadyedge_bridge.cameras.driver import CameraStalled
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.records import Frame
from tests.support.assertions import expect_error


def test_list_cameras_returns_one_entry_that_opens_camera(testbed):
    discovery = list_cameras(testbed.model.system)
    (discovered_camera,) = discovery.cameras

    assert not discovery.problems
    assert discovered_camera.driver == {"pi": "picamera2", "jetson": "argus"}.get(testbed.camera_type, "v4l2")
    assert testbed.open_camera(
        driver=discovered_camera.driver, device=discovered_camera.device
    ).read().size == (320, 180)


def test_frames_can_be_retained_without_copy(testbed):
    frame = testbed.open_camera(hflip=True).read()

    assert frame.to_owned() is frame


def test_camera_delivers_720p30(testbed):
    camera = testbed.open_camera(size=(1280, 720))

    assert camera.read().size == camera.info.size == (1280, 720)
    assert camera.info.fps == pytest.approx(30)


@pytest.mark.parametrize(("hflip", "vflip"), [(False, False), (True, False), (False, True), (True, True)])
def test_camera_preserves_colours_and_applies_flips(testbed, hflip, vflip):
    quadrant_colours = np.array([[[200, 60, 40], [50, 180, 60]], [[40, 70, 210], [128, 128, 128]]], np.uint8)
    image = quadrant_colours.repeat(90, axis=0).repeat(160, axis=1)
    testbed.model.frame_source = lambda start_ns, *_: Frame.from_bgr(image, start_ns)

    actual_image = testbed.open_camera(hflip=hflip, vflip=vflip).read().to_bgr()

    expected_colours = quadrant_colours[:: -1 if vflip else 1, :: -1 if hflip else 1]
    np.testing.assert_allclose(actual_image[2::174, 2::314].astype(int), expected_colours, atol=4)


def test_frames_own_their_pixel_buffers(testbed):
    first_frame = testbed.open_camera().read()
    plane_copies = [plane.copy() for plane in (first_frame.y, first_frame.u, first_frame.v)]
    testbed.scene.mid_grey_exposure_ns /= 4
    testbed.read_frames(30)
    testbed.camera.close()

    for plane, plane_copy in zip((first_frame.y, first_frame.u, first_frame.v), plane_copies, strict=True):
        assert plane.strides[1] == 1 and plane.any()
        np.testing.assert_array_equal(plane, plane_copy)


def test_timestamps_track_exposure_start_and_drops_are_counted(testbed):
    testbed.open_camera()
    testbed.model.faults.drop_probability = 0.03
    frames = testbed.read_frames(600)

    starts_ns, exposures_ns, _ = np.array([testbed.find_true_exposure(frame) for frame in frames]).T
    readouts_ns = starts_ns + exposures_ns
    errors_ns = np.array([frame.time_ns for frame in frames]) - starts_ns
    errors_ns = abs(errors_ns - np.median(errors_ns))
    assert np.percentile(errors_ns[150:], 95) < (1e3 if testbed.camera_type == "pi" else 4e5)
    # Without sequence numbers, a delayed frame is indistinguishable from an adjacent dropped one.
    assert (errors_ns > 2e6).sum() <= (3 if testbed.camera_type == "jetson" else 0)
    assert testbed.camera.frames_dropped == (np.round(np.diff(readouts_ns) * 30e-9) - 1).sum() > 0


def test_reader_stall_drops_frames_only_beyond_queue_capacity(testbed):
    testbed.open_camera()
    first_frame = testbed.read_frames(5)[0]
    testbed.clock.sleep_ns(75_000_000)
    testbed.read_frames(10)
    assert testbed.camera.frames_dropped == 0

    testbed.clock.sleep_ns(2_000_000_000)
    last_frame = testbed.read_frames(20)[-1]
    assert (
        testbed.camera.frames_dropped
        == round((last_frame.time_ns - first_frame.time_ns) * 30e-9) + 1 - 35
        > 50
    )


def test_delay_before_first_read_causes_no_drops_or_latency(testbed):
    testbed.open_camera()
    testbed.clock.sleep_ns(5_000_000_000)

    assert testbed.clock.now_ns() - testbed.read_frames(1)[0].time_ns < 150e6
    testbed.read_frames(20)
    assert testbed.camera.frames_dropped == 0


def test_stalled_camera_raises_and_recovers_on_reopen(testbed):
    frame_before_stall = testbed.open_camera().read()
    testbed.model.faults.stalled = True
    with expect_error(CameraStalled, "camera.timeout", "1 s"):
        testbed.read_frames(5)

    testbed.camera.reopen()

    assert testbed.read_frames(3)[0].time_ns > frame_before_stall.time_ns + 1e9


def test_unplugged_camera_recovers_on_reopen_after_reconnection(testbed):
    camera = testbed.open_camera()
    testbed.model.faults.unplugged = True
    with pytest.raises(CameraStalled):
        testbed.read_frames(5)
    with pytest.raises(DeviceError):
        camera.reopen()
    with pytest.raises(CameraStalled):
        camera.read()

    testbed.model.faults.unplugged = False
    camera.reopen()

    assert camera.read().size == (320, 180)


def test_open_busy_camera_raises_device_error(testbed):
    testbed.model.faults.busy = True
    expected_code = {"pi": "camera.open_failed", "jetson": "gstreamer.pipeline_error"}.get(
        testbed.camera_type, "camera.busy"
    )

    with expect_error(DeviceError, expected_code):
        testbed.open_camera()


def test_open_unplugged_camera_raises_not_found(testbed):
    testbed.model.faults.unplugged = True

    with expect_error(DeviceError, "camera.not_found"):
        testbed.open_camera()


def test_open_unknown_device_lists_available_cameras(testbed):
    with expect_error(DeviceError, "camera.unknown_device", "driver = "):
        testbed.open_camera(device=3)


@pytest.mark.parametrize("mid_grey_exposure_ns", [6e5, 10e6, 120e6])
def test_auto_exposure_converges_and_annotates_frames(testbed, mid_grey_exposure_ns):
    testbed.scene.mid_grey_exposure_ns = mid_grey_exposure_ns
    testbed.open_camera()
    frame = testbed.read_frames(40)[-1]

    assert measure_brightness(frame) == pytest.approx(0.18, rel=0.25)
    assert frame.exposure_ns == pytest.approx(testbed.find_true_exposure(frame)[1], abs=1000)
    assert frame.gain is None or frame.gain == pytest.approx(testbed.find_true_exposure(frame)[2], rel=0.01)


def test_fixed_exposure_is_unaffected_by_shake(testbed):
    testbed.open_camera(exposure_s=0.004).shake_rad_s = 9.0
    frames = testbed.read_frames(60)

    assert all(testbed.find_true_exposure(frame)[1] == pytest.approx(4e6, rel=0.01) for frame in frames)
    assert measure_brightness(frames[-1]) == pytest.approx(0.18, rel=0.25)


def test_shake_limits_exposure_time_within_max_gain(testbed):
    testbed.scene.mid_grey_exposure_ns = 24e6
    camera = testbed.open_camera()
    focal_px = camera.info.focal_px or 0.8 * 320

    def measure_converged_exposure_ns(shake_rad_s):
        camera.shake_rad_s = shake_rad_s
        frames = testbed.read_frames(150)
        assert all(0.11 < measure_brightness(frame) < 0.3 for frame in frames)
        return testbed.find_true_exposure(frames[-1])[1]

    assert measure_converged_exposure_ns(0) > 9e6
    assert measure_converged_exposure_ns(2 / 0.006 / focal_px) == pytest.approx(6e6, rel=0.26)
    assert 1.8e6 < measure_converged_exposure_ns(100) < 4.8e6
    assert measure_converged_exposure_ns(0) > 9e6


@pytest.mark.parametrize("mid_grey_factor", [1 / 16, 16])
def test_auto_exposure_tracks_brightness_under_blur_limit(testbed, mid_grey_factor):
    camera = testbed.open_camera()
    camera.shake_rad_s = 2.5
    testbed.read_frames(80)
    testbed.scene.mid_grey_exposure_ns *= mid_grey_factor

    assert measure_brightness(testbed.read_frames(120)[-1]) == pytest.approx(0.18, rel=0.25)
