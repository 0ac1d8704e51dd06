from dataclasses import replace

import numpy as np
import pytest

from steadyedge.bursts.exposures import choose_exposures
from steadyedge_bridge.cameras.driver import CameraInfo
from tests.support.live import create_grey_frame

PERIOD_NS = 33_333_333
PI_CAMERA = CameraInfo(
    "Pi", (1280, 720), PERIOD_NS, 950, None, (30_000, 4 * PERIOD_NS - 10**6), gain_range=(1, 16)
)


def test_choose_exposures_depends_on_brightness_and_angular_rate():
    dusk_frame, night_frame = create_grey_frame(0.18, 30, 8), create_grey_frame(0.01, 31, 8)

    (daylight_exposure,) = choose_exposures(PI_CAMERA, create_grey_frame(0.18, 2, 1), 0.5)
    short_exposure, long_exposure = choose_exposures(PI_CAMERA, dusk_frame, 0.2)
    fast_short_exposure, fast_long_exposure = choose_exposures(PI_CAMERA, dusk_frame, 1.0)
    _, night_exposure = choose_exposures(PI_CAMERA, night_frame, 0.003, in_video=False)

    assert (daylight_exposure.time_ns, daylight_exposure.gain) == (2_000_000, 1)
    assert short_exposure.time_ns * 1e-9 * 0.2 * 950 == pytest.approx(1.5, rel=0.01)
    assert long_exposure.time_ns == PI_CAMERA.exposure_range_ns[1]
    assert long_exposure.total_exposure == pytest.approx(240e6, rel=0.01)
    assert fast_short_exposure.time_ns < short_exposure.time_ns
    assert fast_long_exposure.time_ns < long_exposure.time_ns
    assert night_exposure.time_ns == 10**9 and night_exposure.total_exposure > 10 * 31e6 * 8


def test_choose_exposures_for_random_inputs_stays_within_camera_limits():
    cases = np.exp(np.random.default_rng(0).uniform([-9, -3, 0, -9], [0, 3.45, 2.7, 3], (500, 4)))
    for brightness, exposure_ms, gain, shake_rad_s in cases:
        exposures = choose_exposures(PI_CAMERA, create_grey_frame(brightness, exposure_ms, gain), shake_rad_s)
        assert all(
            0 < exposure.time_ns <= 4 * PERIOD_NS and 1 <= exposure.gain <= 16 for exposure in exposures
        )
        assert len(exposures) == 1 or exposures[1].time_ns > 1.4 * exposures[0].time_ns


def test_full_resolution_exposures_do_not_depend_on_crop_of_video_mode():
    frame = create_grey_frame(0.18, 30, 8)
    cropped_camera = replace(PI_CAMERA, focal_px=2 * PI_CAMERA.focal_px, view_fraction=0.5)

    assert choose_exposures(cropped_camera, frame, 0.05, in_video=False) == choose_exposures(
        PI_CAMERA, frame, 0.05, in_video=False
    )
