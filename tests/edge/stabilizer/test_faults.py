"""Tests that sensor and image faults in a simulated walk cause no lost frame or output discontinuity."""

from dataclasses import replace

import numpy as np
import pytest

from steadyedge_bridge.records import GyroSamples
from tests.support.assertions import collect_diagnostics
from tests.support.rendered_clips import render_clip, render_clip_from_angles

MAX_ACCELERATION_PX = 1.0
"""The limit is in px/frame², at a width of 320 px. The input's acceleration is several times higher."""


def drop_samples(time_ns, rate_rad_s, fault_mask):
    return time_ns[~fault_mask], rate_rad_s[~fault_mask]


def truncate_samples(time_ns, rate_rad_s, fault_mask):
    return time_ns[: fault_mask.argmax()], rate_rad_s[: fault_mask.argmax()]


def add_spikes(time_ns, rate_rad_s, fault_mask):
    rate_rad_s[np.flatnonzero(fault_mask)[::23], 1] = 30
    return time_ns, rate_rad_s


def add_glitch(time_ns, rate_rad_s, fault_mask):
    rate_rad_s[fault_mask.argmax() : fault_mask.argmax() + 6] = 8.7
    return time_ns, rate_rad_s


def saturate_rates(time_ns, rate_rad_s, fault_mask):
    rate_rad_s[fault_mask] = np.clip(rate_rad_s[fault_mask], -0.05, 0.05)
    return time_ns, rate_rad_s


def add_non_finite_rates(time_ns, rate_rad_s, fault_mask):
    rate_rad_s[fault_mask, 0], rate_rad_s[::50, 2] = np.nan, np.inf
    return time_ns, rate_rad_s


def repeat_timestamps(time_ns, rate_rad_s, fault_mask):
    time_ns[fault_mask] = time_ns[fault_mask][0]
    return time_ns, rate_rad_s


def shift_timestamps_backward(time_ns, rate_rad_s, fault_mask):
    time_ns[fault_mask] -= 301_000_000
    return time_ns, rate_rad_s


def add_future_timestamp(time_ns, rate_rad_s, fault_mask):
    time_ns[fault_mask.argmax()] += 10**15
    return time_ns, rate_rad_s


def inject_gyro_fault(clip, apply_fault):
    """Return `clip` with `apply_fault` applied to its gyro samples from 1.8 s to 2.3 s."""
    elapsed_s = (clip.gyro.time_ns - clip.frames[0].time_ns) / 1e9
    fault_mask = (elapsed_s > 1.8) & (elapsed_s < 2.3)
    time_ns, rate_rad_s = apply_fault(clip.gyro.time_ns.copy(), clip.gyro.rate_rad_s.copy(), fault_mask)
    return clip.with_values(gyro=GyroSamples(time_ns, rate_rad_s))


def inject_dark_frames(clip):
    rng, frames = np.random.default_rng(0), list(clip.frames)
    for index in range(50, 75):
        frames[index] = replace(frames[index], y=rng.normal(20, 3, (180, 320)).astype(np.uint8))
    return clip.with_values(frames=frames)


def compute_crop_accelerations_px(outputs):
    centres_px = [output.input_from_output([160, 90]) for output in outputs]
    return np.linalg.norm(np.diff(centres_px, 2, axis=0), axis=1)


def assert_complete_and_smooth(clip, outputs):
    assert [output.time_ns for output in outputs] == [frame.time_ns for frame in clip.frames]
    assert clip.input_accelerations_px.max() > 2 * MAX_ACCELERATION_PX
    assert clip.compute_output_accelerations_px(outputs).max() < MAX_ACCELERATION_PX


@pytest.mark.parametrize("lookahead", [0, 10])
@pytest.mark.parametrize(
    "apply_fault",
    [
        drop_samples, truncate_samples, add_spikes, add_glitch, saturate_rates, add_non_finite_rates,
        repeat_timestamps, shift_timestamps_backward, add_future_timestamp,
    ],
)  # fmt: skip
def test_stabilizer_with_gyro_fault_stays_smooth(rotation_clip, apply_fault, lookahead):
    outputs, _ = inject_gyro_fault(rotation_clip, apply_fault).stabilize(lookahead=lookahead)

    assert_complete_and_smooth(rotation_clip, outputs)


def test_stabilizer_uses_gyro_with_batched_timestamps(rotation_clip):
    indices = np.arange(len(rotation_clip.gyro.time_ns))
    batched_ns = rotation_clip.gyro.time_ns[indices // 10 * 10] + 9_000_000 + indices % 10 * 20_000

    outputs, stabilizer = rotation_clip.with_values(
        gyro=replace(rotation_clip.gyro, time_ns=batched_ns)
    ).stabilize()

    assert stabilizer.stats()["frames_with_gyro"] > 110
    assert_complete_and_smooth(rotation_clip, outputs)


def test_stabilizer_retains_gyro_log_after_future_frame_times(rotation_clip):
    future_frames = [replace(frame, time_ns=frame.time_ns + 10**10) for frame in rotation_clip.frames[:3]]

    _, stabilizer = rotation_clip.with_values(frames=future_frames + rotation_clip.frames[3:]).stabilize()

    assert stabilizer.stats()["frames_with_gyro"] > 110


def test_stabilizer_counts_and_reports_gyro_gap(rotation_clip):
    with collect_diagnostics() as collector:
        outputs, stabilizer = inject_gyro_fault(rotation_clip, drop_samples).stabilize()

    assert [outputs[index].shot.source for index in (40, 60, 80)] == ["gyro+flow", "flow", "gyro+flow"]
    assert stabilizer.stats()["source_changes"] == 2
    (diagnostic,) = stabilizer.diagnostics
    assert diagnostic.code == "gyro.samples_missing"
    assert diagnostic.values["frame_count"] == len(outputs) - stabilizer.stats()["frames_with_gyro"]
    assert collector.diagnostics == [diagnostic]
    assert stabilizer.notices == [diagnostic.text]


def test_stabilizer_rejects_gyro_that_contradicts_flow(rotation_clip):
    inverted_gyro = replace(rotation_clip.gyro, rate_rad_s=-rotation_clip.gyro.rate_rad_s)

    outputs, stabilizer = rotation_clip.with_values(gyro=inverted_gyro).stabilize()

    assert stabilizer.stats()["frames_with_gyro"] < 20
    assert stabilizer.diagnostics[0].code == "gyro.rejected"
    assert not stabilizer.status.is_gyro_valid
    assert rotation_clip.compute_output_accelerations_px(outputs)[20:].max() < MAX_ACCELERATION_PX


@pytest.mark.parametrize("lookahead", [0, 10])
def test_stabilizer_in_darkness_uses_gyro_despite_spikes(rotation_clip, lookahead):
    outputs, _ = inject_gyro_fault(inject_dark_frames(rotation_clip), add_spikes).stabilize(
        lookahead=lookahead
    )

    assert outputs[60].shot.source == "gyro"
    assert_complete_and_smooth(rotation_clip, outputs)


def test_stabilizer_without_gyro_or_flow_moves_crop_smoothly(rotation_clip):
    outputs, _ = inject_dark_frames(rotation_clip).with_values(gyro=None).stabilize()

    assert len(outputs) == len(rotation_clip.frames)
    assert outputs[60].shot.source == "none"
    assert compute_crop_accelerations_px(outputs)[49:73].max() < MAX_ACCELERATION_PX


@pytest.mark.parametrize("with_gyro", [True, False])
def test_stabilizer_does_not_interpret_scene_cut_as_motion(rotation_clip, with_gyro):
    second_scene = render_clip("still", 1, seed=5, intensity=0).frames
    frames_after_cut = [
        replace(frame, y=frame.y[::-1].copy(), time_ns=replaced_frame.time_ns)
        for frame, replaced_frame in zip(second_scene, rotation_clip.frames[60:], strict=False)
    ]
    clip = rotation_clip.with_values(
        frames=rotation_clip.frames[:60] + frames_after_cut, gyro=rotation_clip.gyro if with_gyro else None
    )

    outputs, _ = clip.stabilize()

    assert len(outputs) == 90
    assert "flow" not in outputs[60].shot.source
    assert compute_crop_accelerations_px(outputs)[58] < rotation_clip.input_accelerations_px.max()
    assert compute_crop_accelerations_px(outputs)[65:].max() < MAX_ACCELERATION_PX


@pytest.mark.parametrize("with_gyro", [True, False])
def test_stabilizer_keeps_pan_speed_across_dropped_frames(with_gyro):
    pan_clip = render_clip_from_angles(
        lambda t: (0.005 * np.sin(19 * t), 0.3 * (t - 2) + 0.005 * np.sin(23 * t), 0)
    )
    frame_indices = np.delete(np.arange(120), [60, 70, 71, 72])
    frames = [pan_clip.frames[index] for index in frame_indices]

    outputs, _ = pan_clip.with_values(frames=frames, gyro=pan_clip.gyro if with_gyro else None).stabilize()

    path_px = pan_clip.compute_output_path_px(outputs, frame_indices)
    velocity_px = np.diff(path_px, axis=0) / np.diff(frame_indices)[:, None]
    assert len(outputs) == len(frame_indices)
    assert np.abs(np.diff(velocity_px[30:], axis=0)).max() < 0.3


@pytest.mark.parametrize("error_ns", [-33_333_333, -500_000_000, 100_000_000, 10**13])
@pytest.mark.parametrize("with_gyro", [True, False])
def test_stabilizer_with_one_wrong_frame_time_stays_smooth(rotation_clip, error_ns, with_gyro):
    frames = list(rotation_clip.frames)
    frames[60] = replace(frames[60], time_ns=frames[60].time_ns + error_ns)
    clip = rotation_clip.with_values(frames=frames, gyro=rotation_clip.gyro if with_gyro else None)

    assert_complete_and_smooth(clip, clip.stabilize()[0])
