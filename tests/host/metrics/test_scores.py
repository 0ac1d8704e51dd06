import math
from dataclasses import astuple

import numpy as np
import pytest

from steadyedge_host.metrics import measure_scores
from tests.support.textured_frames import create_blank_frame, render_textured_frame


def test_measure_scores_blank_frames_are_counted_as_unaligned():
    scores = measure_scores([create_blank_frame()] * 2, [create_blank_frame()] * 2)

    assert scores.unaligned_frame_count == 2
    assert math.isnan(scores.stability) and math.isnan(scores.fov_ratio)


def test_measure_scores_empty_streams_have_zero_frames():
    assert measure_scores([], []).frame_count == 0


def test_measure_scores_identical_static_videos_score_one():
    scores = measure_scores([render_textured_frame()] * 3, [render_textured_frame()] * 3)

    assert list(astuple(scores)) == pytest.approx([1] * 6 + [3, 0], abs=1e-3)


def test_fov_ratio_equals_minimum_visible_fraction():
    cropped_frames = [render_textured_frame(9, -4, 0.03, (1 / fraction,) * 2) for fraction in (0.9, 0.7, 0.8)]

    scores = measure_scores([render_textured_frame()] * 3, cropped_frames)

    assert (scores.fov_ratio, scores.fov, scores.distortion) == pytest.approx((0.7, 0.8, 1), abs=0.003)
    assert scores.correlation > 0.99 and scores.match > 0.99


def test_distortion_equals_minimum_ratio_of_axis_scales():
    scaled_frames = [render_textured_frame(zoom=(1.1, 1.1)), render_textured_frame(zoom=(1.25, 1.1))]

    scores = measure_scores([render_textured_frame()] * 2, scaled_frames)

    assert (scores.distortion, scores.fov_ratio) == pytest.approx((1.1 / 1.25, 0.8), abs=0.003)


def test_correlation_decreases_with_fraction_of_inverted_tiles():
    corrupted_frame = render_textured_frame()
    corrupted_frame.y[24:56, 64:576] = 255 - corrupted_frame.y[24:56, 64:576]

    scores = measure_scores([render_textured_frame()], [corrupted_frame])

    assert scores.correlation == pytest.approx((30 - 6) / 36, abs=0.02)


def test_stability_equals_low_frequency_energy_fraction_of_shift_and_rotation():
    phase_rad = 2 * np.pi * np.arange(32) / 32
    frames = [
        render_textured_frame(4 * in_band + 2 * out_of_band, 0, 0.01 * (in_band + out_of_band))
        for in_band, out_of_band in zip(1 - np.cos(5 * phase_rad), 1 - np.cos(6 * phase_rad), strict=True)
    ]

    scores = measure_scores(frames, frames, every=32)

    assert scores.stability == pytest.approx((16 / (16 + 4) + 1 / 2) / 2, abs=0.01)


def test_measure_scores_non_overlapping_frames_are_unaligned():
    scores = measure_scores([render_textured_frame(-320)], [render_textured_frame(320)])

    assert scores.unaligned_frame_count == 1
