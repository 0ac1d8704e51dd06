from dataclasses import replace

import numpy as np
import pytest

from steadyedge_host.sim import START_NS, photo_scene, simulate
from tests.support.synthetic_motion import (
    CENTRE_PX,
    FOCAL_PX,
    create_constant_motion,
    create_vertical_line_scene,
)


def create_panning_camera(**options):
    """Return a noise-free camera that yaws to the right at 1 rad/s in front of a vertical line."""
    return simulate(
        create_constant_motion((0, 1, 0)), scene=create_vertical_line_scene(), noise=0, **options
    ).camera


def compute_row_centroids_px(intensity):
    return (intensity * np.arange(intensity.shape[1])).sum(1) / intensity.sum(1)


@pytest.mark.parametrize("readout_s", [0.03, 0.0, -0.03])
def test_camera_yaw_shifts_vertical_line_and_readout_skews_it(readout_s):
    camera = create_panning_camera(readout_s=readout_s, exposure_s=0.004)

    centroids_px = compute_row_centroids_px(camera.linear(0.02)[..., 1])

    row_times_s = 0.02 + 0.002 + np.linspace(0, abs(readout_s), 180)[:: -1 if readout_s < 0 else 1]
    np.testing.assert_allclose(centroids_px, CENTRE_PX[0] - FOCAL_PX * np.tan(row_times_s), atol=0.1)


def test_camera_motion_blur_spans_path_and_preserves_total_intensity():
    camera = create_panning_camera(readout_s=0)

    sharp_row, blurred_row = (
        camera.linear(-exposure_s / 2, exposure_s)[90, :, 1] for exposure_s in (0, 0.125)
    )

    assert np.sum(blurred_row > blurred_row.max() / 2) == pytest.approx(0.125 * FOCAL_PX, abs=1)
    assert blurred_row.sum() == pytest.approx(sharp_row.sum(), rel=0.2)


def test_camera_exposure_and_gain_determine_brightness_and_noise():
    grey_scene = photo_scene(np.full((8, 8), 118, np.uint8))
    camera = simulate("still", scene=grey_scene, light=0.02).camera

    long_image, short_image, underexposed_image = (
        camera.linear(0, exposure_s, gain) for exposure_s, gain in ((0.1, 1), (0.0125, 8), (0.025, 1))
    )

    means = [long_image.mean(), short_image.mean(), 4 * underexposed_image.mean()]
    assert means == pytest.approx([0.181] * 3, rel=0.01)
    assert [long_image.std(), short_image.std()] == pytest.approx(
        0.01 * np.sqrt([0.181, 8 * 0.181]), rel=0.03
    )
    assert camera.frame(0, 0.025).gain == pytest.approx(4)
    assert replace(camera, light=1e-4).frame(0).y.mean() < 25


def test_frames_of_odd_size_have_metadata_and_are_deterministic():
    recording = simulate("walk", 0.2, (161, 91), fps=25, exposure_s=0.004)

    frames = list(recording.frames())

    assert [frame.time_ns - START_NS for frame in frames] == [40_000_000 * index for index in range(5)]
    last_frame = frames[-1]
    assert (last_frame.size, last_frame.u.shape) == ((161, 91), (46, 81))
    assert (last_frame.exposure_ns, last_frame.readout_ns, last_frame.gain) == (4_000_000, 20_000_000, 1)
    for frame, repeated_frame in zip(frames, recording.frames(), strict=True):
        assert np.array_equal(frame.y, repeated_frame.y)
    assert len(recording.world_from_camera) == len(recording) == 5
