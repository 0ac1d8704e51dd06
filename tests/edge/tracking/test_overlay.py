from dataclasses import replace

import cv2
import numpy as np
import pytest

from steadyedge.tracking.tracker import FeatureTracker
from tests.support.rendered_clips import render_rotation_clip
from tests.support.textured_frames import render_textured_frame


def add_overlay(frame):
    """Reduce the luma contrast of `frame` by a factor of 5, and draw text over most of the image."""
    luma = (120 + (frame.y - 120.0) / 5).astype(np.uint8)
    for y_px in range(20, len(luma), 30):
        for level, thickness_px in ((16, 4), (235, 1)):
            cv2.putText(luma, "2027-01-08 ALT 12 m REC", (30, y_px), 0, 0.6, level, thickness_px)
    return replace(frame, y=luma)


@pytest.mark.slow
@pytest.mark.parametrize("has_gyro", [False, True])
def test_large_overlay_does_not_bias_the_motion_estimate(has_gyro):
    clip = render_rotation_clip()
    clip = clip.with_values(frames=list(map(add_overlay, clip.frames)), gyro=clip.gyro if has_gyro else None)

    outputs, _ = clip.stabilize()

    max_ratio = 0.06 if has_gyro else 0.35
    assert (
        clip.compute_output_accelerations_px(outputs).mean() < max_ratio * clip.input_accelerations_px.mean()
    )


@pytest.mark.parametrize("region", [np.s_[30:, 150:490], np.s_[70:200]], ids=["shaking subject", "train"])
def test_background_of_stationary_camera_stays_in_the_flow(region):
    background = render_textured_frame(100, 50).y
    tracker = FeatureTracker(background.shape[::-1])
    for index in range(20):
        shift_px = (3 * index, 0) if isinstance(region, slice) else (3 * np.sin(index), 3 * np.cos(index))
        luma = background.copy()
        luma[region] = render_textured_frame(*shift_px).y[region] // 3
        flow = tracker.track_frame(luma)

    assert np.count_nonzero(np.abs(flow.current_px - flow.previous_px).max(axis=1) < 0.05) > 50
