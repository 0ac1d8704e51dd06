"""Runs the production path stage over a measured clip, and scores the virtual camera path."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from steadyedge.core.motion_stage import MeasuredFrame
from steadyedge.core.path_stage import PathStage
from steadyedge.geometry.rotation import IDENTITY, compute_relative_rotation
from steadyedge.motion.records import NO_FLOW
from steadyedge.planning.crop_guard import CropGuard
from steadyedge.planning.planner import Planner
from steadyedge.rig.stabilization import Stabilization
from steadyedge_bridge.records import Float64Array
from steadyedge_host.metrics.shake import SWAY_FRAME_COUNT
from steadyedge_host.planner_scores.clips import MeasuredClip

_SAMPLE_POINTS = np.stack(np.meshgrid(*[np.linspace(-0.4, 0.4, 5)] * 2), axis=-1).reshape(-1, 2)
"""The points at which image motion is evaluated, as offsets from the centre in fractions of image size."""
_ADMM_ITERATION_COUNT = 2000
_ADMM_ACCELERATION_PENALTY, _ADMM_CONSTRAINT_PENALTY = 200.0, 0.03


@dataclass(frozen=True, eq=False)
class PathScore:
    """The rotational part of `metrics.shake`, without parallax or wobble, in thousandths of the width."""

    shake: float
    sway: float
    delta_rotations_rad: Float64Array
    guarded_frame_count: int = 0
    """The number of frames whose pose the crop guard adjusted."""


def compute_geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(np.maximum(values, 1e-6)))))


class PlannerEvaluation:
    """Scores camera paths for `clip` at a fixed `crop`."""

    def __init__(self, clip: MeasuredClip, crop: float = 0.1) -> None:
        self._clip, self._crop = clip, crop
        self._real_deltas_rad = np.array([motion.delta_rotation_rad for motion in clip.motions])

    def score_input(self) -> PathScore:
        """Score the real camera path, without a crop."""
        return self._score_path(self._real_deltas_rad, 0.0)

    def score_planner(self, planner: Planner, lookahead: int, *, with_flow: bool = True) -> PathScore:
        """Score the virtual path that `planner` produces with a look-ahead of `lookahead` frames.

        With `with_flow=False`, the planner receives no optical flow, but the motion estimate still uses it.
        """
        clip, planned_frames = self._clip, []
        stage = PathStage(Stabilization(lookahead=lookahead, crop=self._crop), clip.lens, planner)
        for index, motion in enumerate(clip.motions):
            time_ns = round(index * clip.period_s * 1e9)
            stage.add_frame(
                MeasuredFrame(time_ns, motion if with_flow else replace(motion, flow=NO_FLOW), clip.lens)
            )
            max_pending_count = lookahead if index < len(clip.motions) - 1 else 0
            # Keep only the poses, since the meshes of a long clip would take gigabytes.
            planned_frames += [
                (frame.transform.world_from_virtual, frame.is_pose_adjusted)
                for frame in stage.plan_frames(clip.period_s, max_pending_count)
            ]
        poses, adjusted_flags = zip(*planned_frames, strict=True)
        deltas_rad = np.array([compute_relative_rotation(*pair) for pair in pairwise([IDENTITY, *poses])])
        return replace(self._score_path(deltas_rad, self._crop), guarded_frame_count=sum(adjusted_flags))

    def score_optimum(self) -> PathScore:
        """Score the path of least L1 acceleration within the linearized constraints, given the whole clip.

        The path is computed by ADMM under the small-angle approximation.
        """
        from scipy import sparse
        from scipy.sparse.linalg import splu

        lens, frame_count = self._clip.lens, len(self._real_deltas_rad)
        constraints = CropGuard(lens, (lens.width, lens.height), self._crop).constraints
        slack_rad = np.array(
            [constraints.compute_slack_rad(motion.row_poses) for motion in self._clip.motions]
        )
        unit_rad = constraints.margin_rad[0]
        axis_scales = np.array([1, 1, np.hypot(*self._compute_view_size(self._crop)) / np.sqrt(12)])
        second_difference = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], shape=(frame_count - 2, frame_count))
        acceleration_matrix = sparse.kron(second_difference, np.diag(axis_scales)).tocsr()
        constraint_matrix = sparse.kron(sparse.eye(frame_count), constraints.normals).tocsr()
        real_accelerations = (np.diff(self._real_deltas_rad[1:], axis=0) * axis_scales / unit_rad).ravel()
        limits = slack_rad.ravel() / unit_rad
        normal_matrix = (
            _ADMM_ACCELERATION_PENALTY * acceleration_matrix.T @ acceleration_matrix
            + _ADMM_CONSTRAINT_PENALTY * constraint_matrix.T @ constraint_matrix
        )
        solver = splu(normal_matrix.tocsc(), "NATURAL")
        accelerations, projections = (
            np.zeros(acceleration_matrix.shape[0]),
            np.zeros(constraint_matrix.shape[0]),
        )
        acceleration_dual, constraint_dual = accelerations.copy(), projections.copy()
        for _ in range(_ADMM_ITERATION_COUNT):
            acceleration_rhs = acceleration_matrix.T @ (
                accelerations - acceleration_dual - real_accelerations
            )
            constraint_rhs = constraint_matrix.T @ (projections - constraint_dual)
            offsets = solver.solve(
                _ADMM_ACCELERATION_PENALTY * acceleration_rhs + _ADMM_CONSTRAINT_PENALTY * constraint_rhs
            )
            targets = (acceleration_matrix @ offsets + real_accelerations + acceleration_dual).reshape(-1, 3)
            norms = np.linalg.norm(targets, axis=1, keepdims=True)
            accelerations = (
                targets * np.maximum(1 - 1 / (_ADMM_ACCELERATION_PENALTY * norms + 1e-12), 0)
            ).ravel()
            acceleration_dual = targets.ravel() - accelerations
            constraint_dual = constraint_dual + constraint_matrix @ offsets
            projections = np.minimum(constraint_dual, limits)
            constraint_dual -= projections
        offsets_rad = offsets.reshape(-1, 3) * unit_rad
        deltas_rad = self._real_deltas_rad + np.diff(offsets_rad, axis=0, prepend=offsets_rad[:1])
        return self._score_path(deltas_rad, self._crop)

    def _compute_view_size(self, crop: float) -> tuple[float, float]:
        """Return the width and height of the image after `crop`, in focal lengths."""
        lens = self._clip.lens
        return (1 - 2 * crop) * lens.width / lens.focal_px[0], (1 - 2 * crop) * lens.height / lens.focal_px[0]

    def _score_path(self, deltas_rad: Float64Array, crop: float) -> PathScore:
        view_size = self._compute_view_size(crop)
        x, y = (_SAMPLE_POINTS * view_size).T
        jacobian = np.array([[x * y, -1 - x * x, y], [1 + y * y, -x * y, -x]]) * 1000 / view_size[0]
        accelerations = np.einsum("cap,ta->ctp", jacobian, np.diff(deltas_rad[1:], axis=0))
        weights = np.convolve(np.ones(SWAY_FRAME_COUNT), np.ones(SWAY_FRAME_COUNT))
        sway = np.hypot(
            *(np.convolve(component, weights, "valid") for component in np.median(accelerations, axis=2))
        )
        shake = np.median(np.hypot(*accelerations), axis=1)
        return PathScore(float(shake.mean()), float(sway.mean()), deltas_rad)
