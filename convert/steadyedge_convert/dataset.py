"""Samples training clips: an augmented trajectory with a random camera, frame rate and look-ahead."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from steadyedge.geometry.lens import Lens
from steadyedge.kernels.jit import kernel
from steadyedge.planning.crop_constraints import CropConstraints
from steadyedge.planning.learned.edge_features import MAX_LOOKAHEAD
from steadyedge.planning.learned.flow_features import Float32Array
from steadyedge_bridge.records import Float64Array
from steadyedge_convert.trajectories import FLOW_RATE_HZ, PATH_RATE_HZ, Trajectory

_FPS_PROBABILITIES = {
    10: 0.02,
    15: 0.06,
    20: 0.02,
    24: 0.06,
    30: 0.54,
    40: 0.03,
    50: 0.04,
    60: 0.19,
    90: 0.02,
    120: 0.02,
}
_LOOKAHEAD_PROBABILITIES = (0.25, 0.06, 0.05, 0.22, 0.04, 0.04, 0.03, 0.03, 0.03, 0.03, 0.22)
_SIZE_PROBABILITIES = {(1280, 720): 0.7, (960, 720): 0.2, (720, 1280): 0.07, (720, 720): 0.03}
_LOGGED_PROBABILITY = 0.25
_FLOW_TRAJECTORY_COUNT = 250
_CAMERA_COUNT = 200
_CONSTRAINT_ROW_OFFSETS = np.array([0.1, 0.5, 0.9, 0.1, 0.5, 0.9, 0, 0, 0, 1, 1, 1]) - 0.5
"""The image row of each crop constraint, in image heights from the middle row."""


@dataclass(frozen=True, eq=False)
class TrainingCamera:
    constraints: CropConstraints
    normalized_size: tuple[float, float]
    """The input's width and height in focal lengths."""
    zoom: float

    @classmethod
    def from_lens(cls, lens: Lens, crop: float) -> "TrainingCamera":
        constraints = CropConstraints(lens, lens.scale_to_size((lens.width, lens.height), crop))
        return cls(
            constraints, (lens.width / lens.focal_px[0], lens.height / lens.focal_px[0]), 1 / (1 - 2 * crop)
        )


@dataclass(frozen=True, eq=False)
class TrainingClip:
    """A training example. `real_rad` and `slack_rad` have `MAX_LOOKAHEAD` more frames than are planned."""

    camera: TrainingCamera
    period_s: float
    real_rad: Float64Array
    slack_rad: Float64Array
    lookaheads: NDArray[np.int64]
    """The look-ahead of each planned frame."""
    parallax: Float32Array | None


class Dataset:
    def __init__(
        self,
        generated_trajectories: Sequence[Trajectory],
        logged_trajectories: Sequence[Trajectory],
        seed: int,
    ) -> None:
        self._generated_trajectories, self._logged_trajectories = generated_trajectories, logged_trajectories
        rng = np.random.default_rng([seed, 2])
        self._cameras = [_sample_camera(rng) for _ in range(_CAMERA_COUNT)]

    def sample_clip(self, rng: Generator, frame_count: int, *, with_flow: bool) -> TrainingClip:
        camera = self._cameras[rng.integers(_CAMERA_COUNT)]
        period_s = 1 / rng.choice(list(_FPS_PROBABILITIES), p=list(_FPS_PROBABILITIES.values()))
        times_s = np.arange(frame_count + MAX_LOOKAHEAD) * period_s
        readout_s = min(rng.uniform(0, 0.033), period_s) * rng.choice([0, 1, -1], p=[0.3, 0.65, 0.05])
        row_times_s = times_s[:, None] + readout_s * np.array([-0.5, 0, 0.5])
        with_flow = with_flow and rng.random() < 0.85
        trajectory = self._sample_trajectory(
            rng, _FLOW_TRAJECTORY_COUNT if with_flow else len(self._generated_trajectories)
        )
        playback_speed = _sample_log_normal(rng, 0.18)
        playback_times_s = (
            rng.uniform(0, len(trajectory.path_rad) / PATH_RATE_HZ) + playback_speed * row_times_s
        )
        row_poses_rad = (
            _sample_path(trajectory.path_rad, playback_times_s)
            @ _sample_axis_mixing(rng)
            * _sample_log_normal(rng, 0.55)
        )
        if rng.random() < 0.35:  # Superimpose a second motion, such as a pan during a walk.
            second_trajectory = self._sample_trajectory(rng, len(self._generated_trajectories))
            second_path_rad = _sample_path(
                second_trajectory.path_rad, rng.uniform(0, 20) + _sample_log_normal(rng, 0.3) * row_times_s
            )
            row_poses_rad += second_path_rad @ _sample_axis_mixing(rng) * 0.4 * _sample_log_normal(rng, 0.6)
        if rng.random() < 0.06:  # Insert stationary intervals.
            motion_envelope = np.clip(3 * np.sin(times_s * rng.uniform(0.2, 0.8) + rng.uniform(0, 7)), 0, 1)[
                :, None, None
            ]
            deltas_rad = np.diff(row_poses_rad[:, 1:2], axis=0, prepend=row_poses_rad[:1, 1:2])
            row_poses_rad = np.cumsum(motion_envelope * deltas_rad, axis=0) + motion_envelope * (
                row_poses_rad - row_poses_rad[:, 1:2]
            )
        real_rad = row_poses_rad[:, 1] + rng.normal(0, 2e-5 * _sample_log_normal(rng, 1), (len(times_s), 3))

        constraints = camera.constraints
        top_shift_rad, bottom_shift_rad = (
            (row_poses_rad[:, row] - row_poses_rad[:, 1]) @ constraints.normals.T for row in (0, 2)
        )
        slack_rad = constraints.stationary_slack_rad + 2 * np.abs(_CONSTRAINT_ROW_OFFSETS) * np.where(
            _CONSTRAINT_ROW_OFFSETS < 0, top_shift_rad, bottom_shift_rad
        )
        if rng.random() < 0.15:  # OIS compensates high-frequency shake, which shifts the constraints.
            high_pass_rad = lfilter([1, -1], [1, -np.exp(-6 * period_s)], real_rad - real_rad[0], axis=0)
            slack_rad -= np.clip(high_pass_rad * [0.8, 0.8, 0], -0.02, 0.02) @ constraints.normals.T
        # Where rolling shutter leaves no feasible pose, the crop guard reduces its correction.
        min_width_rad = np.minimum(
            slack_rad[:, :3] + slack_rad[:, 3:6], slack_rad[:, 6:9] + slack_rad[:, 9:]
        ).min(axis=1)
        slack_rad += np.maximum(0.3 * constraints.margin_rad.min() - min_width_rad, 0)[:, None] / 2

        lookaheads = np.full(frame_count, rng.choice(MAX_LOOKAHEAD + 1, p=_LOOKAHEAD_PROBABILITIES))
        if rng.random() < 0.08:  # Late gyro samples shorten the look-ahead by up to two frames.
            lookaheads = np.maximum(lookaheads - rng.choice(3, frame_count, p=[0.7, 0.2, 0.1]), 0)
        grids = None
        if with_flow:
            grids = trajectory.compute_parallax()
            positions = np.rint(
                _reflect_positions(playback_times_s[:frame_count, 1] * FLOW_RATE_HZ, len(grids) - 1)
            ).astype(int)
            grids = grids[positions] * np.float32(
                FLOW_RATE_HZ * period_s * playback_speed * _sample_log_normal(rng, 0.7)
            )
            grids[np.repeat(rng.random(frame_count) < 0.05, 8)[:frame_count]] = 0
        return TrainingClip(camera, period_s, real_rad - real_rad[0], slack_rad, lookaheads, grids)

    def _sample_trajectory(self, rng: Generator, generated_count: int) -> Trajectory:
        trajectories = (
            self._logged_trajectories
            if self._logged_trajectories and rng.random() < _LOGGED_PROBABILITY
            else self._generated_trajectories[:generated_count]
        )
        return trajectories[int(rng.integers(len(trajectories)))]


def _sample_log_normal(rng: Generator, sigma: float) -> float:
    return float(np.exp(sigma * np.clip(rng.normal(), -2.5, 2.5)))


def _sample_camera(rng: Generator) -> TrainingCamera:
    size = list(_SIZE_PROBABILITIES)[
        rng.choice(len(_SIZE_PROBABILITIES), p=list(_SIZE_PROBABILITIES.values()))
    ]
    return TrainingCamera.from_lens(
        Lens.create_pinhole(size, 0.78 * max(size) * _sample_log_normal(rng, 0.3)),
        0.1 * _sample_log_normal(rng, 0.35),
    )


def _sample_axis_mixing(rng: Generator) -> Float64Array:
    """Return a random 3×3 axis transform. Some permute the axes, because logs use the sensor's axes."""
    rotation = Rotation.from_rotvec(rng.normal(0, 0.12, 3)).as_matrix()
    axis_order = rng.permutation(3) if rng.random() < 0.25 else np.arange(3)
    return np.asarray(rotation[axis_order] * rng.lognormal(0, 0.25, 3) * rng.choice([-1, 1], 3))


def _reflect_positions(positions: Float64Array, last_index: int) -> Float64Array:
    return last_index - np.abs(positions % (2 * last_index) - last_index)


def _sample_path(path_rad: Float32Array, times_s: Float64Array) -> Float64Array:
    return _interpolate_path(path_rad, times_s.ravel() * PATH_RATE_HZ).reshape(*times_s.shape, 3)


@kernel
def _interpolate_path(path_rad: Float32Array, positions: Float64Array) -> Float64Array:
    """Interpolate `path_rad` at the fractional indices `positions`.

    Past the last index, the angular velocity is replayed in reverse order, so that it stays continuous.
    """
    last_index, samples_rad = len(path_rad) - 1, np.empty((len(positions), 3))
    for i in range(len(positions)):
        cycle_count, phase = divmod(positions[i], 2 * last_index)
        reflected_position = last_index - abs(phase - last_index)
        knot = min(int(reflected_position), last_index - 1)
        for axis in range(3):
            start_rad, end_rad = float(path_rad[0, axis]), float(path_rad[last_index, axis])
            value_rad = path_rad[knot, axis] + (reflected_position - knot) * (
                path_rad[knot + 1, axis] - path_rad[knot, axis]
            )
            samples_rad[i, axis] = 2 * cycle_count * (end_rad - start_rad) + (
                value_rad if phase <= last_index else 2 * end_rad - value_rad
            )
    return samples_rad
