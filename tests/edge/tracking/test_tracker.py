import numpy as np
import pytest

from steadyedge.tracking.tracker import FeatureTracker
from tests.support.dead_leaves import render_dead_leaves

SIZE = 320, 240


@pytest.fixture(scope="module")
def scene():
    return render_dead_leaves(0, (480, 360))[..., 1]


def crop_luma(scene, left, top):
    return scene[top : top + SIZE[1], left : left + SIZE[0]]


@pytest.mark.parametrize("shift_px", [(3, 2), (90, 40)], ids=["within pyramid range", "phase correlation"])
def test_track_frame_measures_translation(scene, shift_px):
    tracker = FeatureTracker(SIZE)
    tracker.track_frame(crop_luma(scene, *shift_px))

    flow = tracker.track_frame(crop_luma(scene, 0, 0))

    assert np.median(flow.current_px - flow.previous_px, axis=0) == pytest.approx(shift_px, abs=0.05)


def test_track_frame_after_reset_returns_no_points(scene):
    tracker = FeatureTracker(SIZE)
    tracker.track_frame(crop_luma(scene, 0, 0))

    tracker.reset()

    assert len(tracker.track_frame(crop_luma(scene, 0, 0)).previous_px) == 0
