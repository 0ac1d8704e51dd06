import numpy as np
import pytest

from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.driver import CameraStalled, Exposure
from steadyedge_bridge.errors import DeviceError
from steadyedge_host.sim.board.cameras import usb
from tests.support.assertions import expect_error
from tests.support.camera_testbed import CameraTestbed

EXPOSURE_PAIR = [Exposure(4_000_000, 8.0), Exposure(30_000_000, 1.2)]


def read_until_done(testbed, burst):
    frames = []
    while not burst.done.is_set():
        frames += testbed.read_frames(1)
        assert len(frames) < 200
    return frames


def assert_exposures_applied(testbed, frames, exposures):
    for frame, requested_exposure in zip(frames, exposures, strict=True):
        _, exposure_ns, gain = testbed.find_true_exposure(frame)
        assert exposure_ns == pytest.approx(requested_exposure.time_ns, rel=0.02)
        assert frame.exposure_ns == pytest.approx(exposure_ns, abs=1000)
        assert frame.gain is None or gain == pytest.approx(requested_exposure.gain, rel=0.02)


@pytest.mark.parametrize("fault_probability", [0, 0.15])
def test_burst_applies_requested_exposures_and_owns_all_altered_frames(testbed, fault_probability):
    testbed.scene.mid_grey_exposure_ns = 36e6
    camera = testbed.open_camera()
    video_brightness = measure_brightness(testbed.read_frames(60)[-1])
    testbed.model.faults.drop_probability = testbed.model.faults.skip_probability = fault_probability
    for _ in range(8):
        burst = camera.start_burst(EXPOSURE_PAIR)
        frames = read_until_done(testbed, burst) + testbed.read_frames(20)

        short_frame, long_frame = burst.result()
        assert_exposures_applied(testbed, (short_frame, long_frame), burst.exposures)
        assert 0 < long_frame.time_ns - short_frame.time_ns < (3e8 if fault_probability else 7e7)
        for frame in frames:
            assert burst.owns(frame) or measure_brightness(frame) == pytest.approx(video_brightness, rel=0.25)
        assert fault_probability or sum(map(burst.owns, frames)) <= (3 if testbed.camera_type == "pi" else 12)


@pytest.mark.parametrize("camera_type", ["pi", "jetson"])
@pytest.mark.parametrize("white_balance", ["auto", "locked"])
def test_temporal_denoising_is_disabled_only_during_burst(camera_type, white_balance):
    testbed = CameraTestbed(camera_type, 36e6)
    camera = testbed.open_camera(white_balance=white_balance)
    testbed.read_frames(60)
    exposure_events = testbed.model.rendered_exposures
    assert exposure_events[-1].is_denoised

    burst = camera.start_burst(EXPOSURE_PAIR)
    read_until_done(testbed, burst)
    testbed.read_frames(15)

    is_denoised_by_start_ns = {
        event.readout_start_ns - event.exposure_ns: event.is_denoised for event in exposure_events
    }
    assert not any(is_denoised_by_start_ns[testbed.find_true_exposure(frame)[0]] for frame in burst.result())
    assert exposure_events[-1].is_denoised


def test_pi_burst_limits_exposure_to_four_frame_periods():
    testbed = CameraTestbed("pi", 100e6)
    camera = testbed.open_camera()
    testbed.read_frames(30)
    burst = camera.start_burst([Exposure(8_000_000, 12.0), Exposure(500_000_000, 1.2)])
    frames = read_until_done(testbed, burst) + testbed.read_frames(30)

    assert_exposures_applied(testbed, burst.result(), burst.exposures)
    assert 120e6 < burst.frames[1].exposure_ns < 133.4e6
    assert burst.frames[1].gain == pytest.approx(1.2 * 500e6 / burst.frames[1].exposure_ns, rel=0.02)
    gaps_ns = np.diff([frame.time_ns + frame.exposure_ns for frame in frames])
    assert (gaps_ns > 34e6).sum() == 1 and gaps_ns.max() < 133.4e6
    assert camera.frames_dropped == 0


def test_failed_burst_restores_exposure_control(testbed):
    camera = testbed.open_camera()
    video_frame = testbed.read_frames(60)[-1]
    testbed.model.faults.skip_probability = 1
    burst = camera.start_burst(EXPOSURE_PAIR)
    read_until_done(testbed, burst)
    testbed.model.faults.skip_probability = 0

    with expect_error(DeviceError, "burst.exposures_not_applied"):
        burst.result()
    assert testbed.find_true_exposure(testbed.read_frames(30)[-1])[1] == pytest.approx(
        video_frame.exposure_ns, rel=0.05
    )
    testbed.scene.mid_grey_exposure_ns *= 4
    assert measure_brightness(testbed.read_frames(60)[-1]) == pytest.approx(0.18, rel=0.25)


def test_camera_stall_aborts_burst(testbed):
    camera = testbed.open_camera()
    burst = camera.start_burst(EXPOSURE_PAIR)
    testbed.read_frames(2)
    with expect_error(DeviceError, "burst.in_progress"):
        camera.start_burst(EXPOSURE_PAIR)
    testbed.model.faults.stalled = True
    with expect_error(CameraStalled, "camera.timeout"):
        testbed.read_frames(5)

    camera.reopen()

    assert burst.done.is_set() and not burst.frames
    with expect_error(DeviceError, "burst.interrupted"):
        burst.result()
    assert measure_brightness(testbed.read_frames(10)[-1]) == pytest.approx(0.18, rel=0.25)


@pytest.mark.parametrize(
    ("camera_type", "size", "max_exposure_ns"),
    [("pi", (4608, 2592), 1e9), ("jetson", (3280, 2464), 358e6), ("yuyv", (1920, 1080), 190e6)],
)
def test_capture_stills_returns_unprocessed_full_resolution_and_resumes_video(
    camera_type, size, max_exposure_ns
):
    testbed = CameraTestbed(camera_type, 1200e6)
    camera = testbed.open_camera()
    is_processing_disabled = []

    def render_frame(*arguments):
        if arguments[3] == size:
            if camera_type == "pi":
                controls = testbed.model.active_controls
                is_processing_disabled.append(controls["NoiseReductionMode"] == controls["Sharpness"] == 0)
            elif camera_type == "jetson":
                is_processing_disabled.append(not testbed.model.rendered_exposures[-1].is_denoised)
            else:
                is_processing_disabled.append(testbed.model.controls[usb.SHARPNESS] == 0)
        return testbed.scene(*arguments)

    testbed.model.frame_source = render_frame
    short_frame, long_frame = camera.capture_stills([Exposure(60_000_000, 7.0), Exposure(1_000_000_000, 1.2)])

    assert short_frame.size == long_frame.size == size
    assert is_processing_disabled and all(is_processing_disabled)
    assert testbed.find_true_exposure(short_frame)[1] == pytest.approx(60e6, rel=0.01)
    assert testbed.find_true_exposure(long_frame)[1] == pytest.approx(max_exposure_ns, rel=0.01)
    assert measure_brightness(long_frame) == pytest.approx(0.18, rel=0.3)
    assert camera.read().size == (320, 180)


def test_capture_stills_returns_frames_if_video_fails_to_resume():
    testbed = CameraTestbed("yuyv", 36e6)
    camera = testbed.open_camera()

    def render_frame(*arguments):
        testbed.model.faults.busy = True  # Another process opens the camera as soon as it is released.
        return testbed.scene(*arguments)

    testbed.model.frame_source = render_frame

    assert len(camera.capture_stills(EXPOSURE_PAIR)) == 2
    with expect_error(CameraStalled, "camera.closed"):
        camera.read()


@pytest.mark.parametrize("exposures", [[], [Exposure(0)], [Exposure(1000, float("nan"))]])
def test_start_burst_rejects_invalid_exposures(exposures):
    with pytest.raises(ValueError, match="`exposures`"):
        CameraTestbed("pi").open_camera().start_burst(exposures)
