"""The unsupervised losses of Shi et al., and their variants for the `edge` preset.

Each function returns unweighted terms for each clip. Rollout paths have the shape (frame, 3, batch).
"""

import math

import numpy as np
import tensorflow as tf

from steadyedge.planning.learned.edge_features import MAX_LOOKAHEAD
from steadyedge_convert.network import Tensor
from steadyedge_convert.rollout import TensorDict, project_on_normals
from steadyedge_host.metrics.shake import SWAY_FRAME_COUNT

_DISTORTION_THRESHOLD_RAD = math.radians(6)
_PROTRUSION_SIGMA_FRAMES = 2.5
_PARALLAX_FLOOR = 0.15
"""Acceleration in thousandths of the width below which parallax, which no rotation removes, dominates."""


def _compute_accelerations(frames: TensorDict, path: TensorDict, previous_delta_rad: Tensor) -> Tensor:
    """Return the second difference of the virtual path, which is 0 for a clip's first two frames."""
    deltas_rad = tf.concat([previous_delta_rad[None], path["delta_rad"]], axis=0)
    return (deltas_rad[1:] - deltas_rad[:-1]) * tf.cast(frames["index"] > 1, tf.float32)[:, None]


def _compute_protrusions(
    constants: TensorDict, limits_rad: Tensor, frames: TensorDict, path: TensorDict
) -> Tensor:
    """Return the requested pose's violation of `limits_rad`, shape (frame, look-ahead frame, batch)."""
    requested_rad = path["offset_rad"] + frames["real_delta_rad"] - path["delta_rad"] + path["requested_rad"]
    return tf.nn.relu(
        tf.reduce_max(project_on_normals(constants, requested_rad)[:, :, None] - limits_rad, axis=1)
    )


def _compute_centre_flow(deltas_rad: Tensor) -> Tensor:
    """Return the flow at the image centre in the parallax layout, shape (frame, 1, 2, batch)."""
    return tf.stack([-deltas_rad[:, 1], deltas_rad[:, 0]], axis=1)[:, None]


def _average_over_frames(terms: TensorDict) -> TensorDict:
    return {name: tf.reduce_mean(term, axis=0) for name, term in terms.items()}


def compute_paper_terms(
    constants: TensorDict, frames: TensorDict, path: TensorDict, previous_delta_rad: Tensor
) -> TensorDict:
    """Return the `paper` loss terms. Distances are between quaternions: half the angle, if it is small."""

    def compute_squared_distance(rotation_rad: Tensor) -> Tensor:
        return tf.reduce_sum((rotation_rad / 2) ** 2, axis=-2)

    offset_rad = path["offset_rad"]
    angle_rad = 2 * tf.sqrt(compute_squared_distance(offset_rad) + 1e-12)
    lookahead_weights = np.exp(
        -0.5 * (np.arange(MAX_LOOKAHEAD + 1, dtype=np.float32) / _PROTRUSION_SIGMA_FRAMES) ** 2
    )[:, None]
    protrusions = (
        _compute_protrusions(constants, frames["limits_rad"], frames, path) / constants["normalized_size"][0]
    )
    terms = {
        "c0": compute_squared_distance(path["delta_rad"]),
        "c1": compute_squared_distance(_compute_accelerations(frames, path, previous_delta_rad)),
        "distortion": angle_rad * tf.sigmoid(100 * (angle_rad - _DISTORTION_THRESHOLD_RAD)),
        "follow": tf.reduce_mean(
            compute_squared_distance(offset_rad[:, None] - frames["samples_rad"][:, 8:13]), axis=1
        ),
        "protrusion": tf.reduce_sum(protrusions**2 * (lookahead_weights / lookahead_weights.sum()), axis=1),
    }
    if "parallax" in frames:
        flow_residual = (frames["parallax"] + _compute_centre_flow(path["delta_rad"])) / constants[
            "normalized_size"
        ][0]
        terms["flow"] = tf.reduce_mean(tf.reduce_sum(flow_residual**2, axis=2), axis=1)
    return _average_over_frames(terms)


def compute_edge_terms(
    constants: TensorDict, frames: TensorDict, path: TensorDict, previous_delta_rad: Tensor
) -> TensorDict:
    """Return the `edge` loss terms: displacements in thousandths of the width, offsets in crop margins."""
    thousandths_per_rad = 1000 * constants["zoom"] / constants["normalized_size"][0]
    # Roll displaces a point in proportion to its radius, so use the image's RMS radius.
    rms_radius = tf.norm(constants["normalized_size"], axis=0) / constants["zoom"] / math.sqrt(12)
    scales = thousandths_per_rad * tf.stack([tf.ones_like(rms_radius), tf.ones_like(rms_radius), rms_radius])

    def compute_length(rotation_rad: Tensor, floor: float) -> Tensor:
        return tf.sqrt(tf.reduce_sum((rotation_rad * scales) ** 2, axis=1) + floor**2)

    accelerations_rad = _compute_accelerations(frames, path, previous_delta_rad)
    smoothed_rad = accelerations_rad
    for _ in range(2):
        sums_rad = tf.cumsum(smoothed_rad)
        smoothed_rad = (sums_rad[SWAY_FRAME_COUNT:] - sums_rad[:-SWAY_FRAME_COUNT]) / SWAY_FRAME_COUNT
    offsets = path["offset_rad"] / constants["margin_rad"]
    terms = {
        "c0": compute_length(path["delta_rad"], 0.02) * constants["period_s"],
        "c1": compute_length(accelerations_rad, _PARALLAX_FLOOR),
        "sway": compute_length(smoothed_rad, 0.01),
        "distortion": offsets[:, 2] ** 2,
        "follow": tf.reduce_sum(offsets**2, axis=1),
        "protrusion": thousandths_per_rad
        * _compute_protrusions(constants, frames["limits_rad"][:, :, :1], frames, path)[:, 0],
    }
    if "parallax" in frames:
        # The real path already includes the mean flow, so subtract the mean from `flow_accelerations`.
        flow_accelerations = frames["parallax"][1:] - frames["parallax"][:-1]
        flow_accelerations = (
            flow_accelerations
            - tf.reduce_mean(flow_accelerations, axis=1, keepdims=True)
            + _compute_centre_flow(accelerations_rad[1:])
        ) * thousandths_per_rad
        flow_residual = (
            tf.reduce_sum(flow_accelerations**2, axis=2) + (scales[2] * accelerations_rad[1:, None, 2]) ** 2
        )
        terms["flow"] = tf.reduce_mean(tf.sqrt(flow_residual + 0.05**2), axis=1)
    return _average_over_frames(terms)
