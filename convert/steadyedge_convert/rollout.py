"""Runs the learned planner in closed loop, in TensorFlow, on a batch of clips.

Inputs that depend only on the real path are computed by the production code. The rest mirrors `edge_features`
and `paper_features`, and a test checks that they agree. Poses are relative to the previous frame's real pose.
The batch is the last axis, so that the small reductions over constraints and axes vectorize.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from steadyedge.kernels.jit import kernel
from steadyedge.planning.learned import edge_features, paper_features
from steadyedge.planning.learned.edge_features import (
    CONTEXT_COUNT,
    MAX_LOOKAHEAD,
    TREND_COUNT,
    fill_context,
    fill_trends,
)
from steadyedge.planning.learned.flow_features import (
    GRID_SHAPES,
    Float32Array,
    encode_edge_flow,
    encode_paper_flow,
)
from steadyedge_bridge.records import Float64Array
from steadyedge_convert.dataset import TrainingClip
from steadyedge_convert.network import Network, Tensor

TensorDict = dict[str, Tensor]
_MAX_GRADIENT_RATIO = 6.0
_PAPER_HISTORY_LENGTH = 48
"""The number of virtual rotations stored, one per frame: enough for ten samples 40 ms apart at 120 fps."""


class RolloutState(NamedTuple):
    """The state that one frame passes to the next."""

    offset_rad: Tensor
    """The virtual pose relative to the real pose, shape (3, batch)."""
    deltas_rad: Tensor
    """The latest virtual inter-frame rotations, newest first, shape (n, 3, batch)."""
    lstm_states: list[Tensor]


def create_initial_state(network: Network, batch_size: int) -> RolloutState:
    preset = network.preset
    deltas_rad = tf.zeros((2 if preset.dense_size else _PAPER_HISTORY_LENGTH, 3, batch_size))
    return RolloutState(
        tf.zeros((3, batch_size)),
        deltas_rad,
        [tf.zeros((preset.row_count * batch_size, preset.lstm_size))] * 4,
    )


@kernel
def _compute_lookahead_features(
    real_rad: Float64Array,
    slack_rad: Float64Array,
    lookaheads: NDArray[np.int64],
    normals: Float64Array,
    margin_rad: Float64Array,
    period_s: float,
) -> tuple[Float32Array, Float32Array, Float64Array, Float64Array, Float64Array]:
    frame_count = len(lookaheads)
    limits_rad = np.empty((frame_count, len(normals), MAX_LOOKAHEAD + 1), np.float32)
    horizons = np.empty((frame_count, MAX_LOOKAHEAD + 1), np.float32)
    trends_rad, gains = np.empty((frame_count, TREND_COUNT, 3)), np.empty((frame_count, TREND_COUNT))
    context, projected_rad = np.empty((frame_count, 3, CONTEXT_COUNT)), real_rad @ normals.T
    for frame_index in range(frame_count):
        fill_trends(
            real_rad[: frame_index + lookaheads[frame_index] + 1],
            period_s,
            trends_rad[frame_index],
            gains[frame_index],
        )
        fill_context(frame_index, lookaheads[frame_index], period_s, margin_rad, context[frame_index])
        for k in range(MAX_LOOKAHEAD + 1):
            visible_index = frame_index + min(k, lookaheads[frame_index])
            horizons[frame_index, k] = visible_index + 1 - frame_index
            for constraint_index in range(len(normals)):
                limits_rad[frame_index, constraint_index, k] = (
                    slack_rad[visible_index, constraint_index]
                    + projected_rad[visible_index, constraint_index]
                    - projected_rad[max(frame_index - 1, 0), constraint_index]
                )
    return limits_rad, horizons, trends_rad, gains, context


def prepare_inputs(
    clip: TrainingClip, preset: str, *, with_flow: bool
) -> tuple[dict[str, Float32Array], dict[str, Float32Array]]:
    """Return the clip's constants, and the per-frame inputs that do not depend on the virtual path."""
    constraints, real_rad, period_s, frame_count = (
        clip.camera.constraints,
        clip.real_rad,
        clip.period_s,
        len(clip.lookaheads),
    )
    frame_indices = np.arange(frame_count)
    previous_rad = real_rad[np.maximum(frame_indices - 1, 0)]
    limits_rad, horizons, trends_rad, gains, context = _compute_lookahead_features(
        real_rad, clip.slack_rad, clip.lookaheads, constraints.normals, constraints.margin_rad, period_s
    )
    deltas_rad = real_rad[:frame_count] - previous_rad
    constants = {
        "constraint_normals": constraints.normals,
        "margin_rad": constraints.margin_rad,
        "period_s": period_s,
    }
    constants |= {"normalized_size": clip.camera.normalized_size, "zoom": clip.camera.zoom}
    frames = {"index": frame_indices, "real_delta_rad": deltas_rad, "limits_rad": limits_rad}
    if preset == "edge":
        frames |= {"horizons": horizons, "trends_rad": trends_rad, "gains": gains, "context": context}
        frames["newest_rad"] = real_rad[frame_indices + clip.lookaheads] - previous_rad
    else:
        samples_rad = (
            paper_features.sample_real_path_rad(
                real_rad[: frame_index + 1 + clip.lookaheads[frame_index]], frame_index, period_s
            )
            for frame_index in range(frame_count)
        )
        frames["samples_rad"] = np.array(list(samples_rad))
    if with_flow:
        grids = (
            np.zeros((frame_count, *GRID_SHAPES[preset], 4), np.float32)
            if clip.parallax is None
            else clip.parallax
        )
        frames["parallax"] = grids[..., :2].reshape(frame_count, -1, 2)
        if preset == "edge":
            frames["flow"] = encode_edge_flow(grids, period_s)
        else:
            total_flows = (
                encode_paper_flow(*grid_and_delta, clip.camera.normalized_size)
                for grid_and_delta in zip(grids, deltas_rad, strict=True)
            )
            frames["flow"] = np.array(list(total_flows))
    return _cast_to_float32(constants), _cast_to_float32(frames)


def _cast_to_float32(arrays: TensorDict) -> dict[str, Float32Array]:
    return {name: np.asarray(value, np.float32) for name, value in arrays.items()}


def move_batch_axis_last(tensors: TensorDict) -> TensorDict:
    return {name: tf.transpose(value, [*range(1, len(value.shape)), 0]) for name, value in tensors.items()}


def encode_flow(network: Network, flow: Tensor) -> Tensor:
    """Encode grids of shape (batch, frame, row, column, 4) as latent vectors of shape (frame, batch, n)."""
    grids = tf.reshape(flow, (-1, *flow.shape[2:]))
    if grids.shape[1:3] != network.preset.flow_shape:
        grids = tf.image.resize(grids, network.preset.flow_shape)
    return tf.transpose(tf.reshape(network.encoder(grids), (*flow.shape[:2], -1)), (1, 0, 2))


def run_rollout(
    network: Network, constants: TensorDict, frames: TensorDict, state: RolloutState
) -> tuple[TensorDict, RolloutState]:
    """Return the requested and applied rotations and the offsets, each of shape (frame, 3, batch)."""
    plan_frame = _plan_edge_frame if network.preset.dense_size else _plan_paper_frame
    frame_count = frames["index"].shape[0]

    def advance_frame(
        frame_index: Tensor, state: RolloutState, results: Tensor
    ) -> tuple[Tensor, RolloutState, Tensor]:
        frame = {name: tf.gather(value, frame_index) for name, value in frames.items()}
        requested_rad, lstm_states = plan_frame(network, constants, frame, state)
        previous_offset_rad = state.offset_rad - frame["real_delta_rad"]
        delta_rad = _clip_gradient(
            _project_onto_constraints(constants, frame, previous_offset_rad + requested_rad)
            - previous_offset_rad
        )
        offset_rad = previous_offset_rad + delta_rad
        # The first frame's pose is an initial condition, so it adds no velocity.
        recorded_delta_rad = delta_rad * tf.minimum(frame["index"], 1)
        deltas_rad = tf.concat([recorded_delta_rad[None], state.deltas_rad[:-1]], axis=0)
        results = results.write(frame_index, tf.stack([requested_rad, delta_rad, offset_rad]))
        return frame_index + 1, RolloutState(offset_rad, deltas_rad, lstm_states), results

    loop_variables = (
        0,
        state,
        tf.TensorArray(tf.float32, frame_count, element_shape=(3, *state.offset_rad.shape)),
    )
    _, state, results = tf.while_loop(
        lambda frame_index, *_: frame_index < frame_count,
        advance_frame,
        loop_variables,
        maximum_iterations=frame_count,
    )
    return dict(
        zip(("requested_rad", "delta_rad", "offset_rad"), tf.unstack(results.stack(), axis=1), strict=True)
    ), state


def project_on_normals(constants: TensorDict, pose_rad: Tensor) -> Tensor:
    """Project poses of shape (..., 3, batch) on the constraint normals, giving (..., constraint, batch)."""
    return sum(constants["constraint_normals"][:, axis] * pose_rad[..., None, axis, :] for axis in range(3))


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _clip_gradient(delta_rad: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Return `delta_rad`, and clip each clip's gradient, which grows per frame if the loop oscillates."""

    def compute_clipped_gradient(gradient: Tensor) -> Tensor:
        norms = tf.norm(gradient, axis=0) + 1e-20
        return gradient * tf.minimum(
            _MAX_GRADIENT_RATIO * tf.exp(tf.reduce_mean(tf.math.log(norms))) / norms, 1
        )

    return tf.identity(delta_rad), compute_clipped_gradient


def _project_onto_constraints(constants: TensorDict, frame: TensorDict, offset_rad: Tensor) -> Tensor:
    margin_rad = constants["margin_rad"]
    slack_rad = frame["limits_rad"][:, 0] - project_on_normals(constants, frame["real_delta_rad"])
    slack_rad -= edge_features.CLEARANCE_MARGINS * tf.reduce_min(margin_rad[:2], axis=0)
    offset_rad = tf.clip_by_value(
        offset_rad,
        -edge_features.MAX_OFFSET_MARGINS * margin_rad,
        edge_features.MAX_OFFSET_MARGINS * margin_rad,
    )
    for _ in range(edge_features.PROJECTION_STEP_COUNT):
        violations_rad = project_on_normals(constants, offset_rad) - slack_rad
        max_violation_rad = tf.nn.relu(violations_rad) * _create_argmax_mask(violations_rad, axis=0)
        offset_rad -= tf.reduce_sum(constants["constraint_normals"] * max_violation_rad[:, None], axis=0)
    return offset_rad


def _create_argmax_mask(values: Tensor, axis: int) -> Tensor:
    """Mask the maxima of `values` on `axis`, with a tolerance: XLA may round a reused value differently."""
    maximum = tf.reduce_max(values, axis, keepdims=True)
    mask = tf.cast(values >= maximum - 1e-7 - 1e-6 * tf.abs(maximum), tf.float32)
    return mask / tf.maximum(tf.reduce_sum(mask, axis, keepdims=True), 1)


def _compress_range(value: Tensor) -> Tensor:
    return tf.clip_by_value(
        value * tf.math.rsqrt(1 + tf.abs(value)),
        -edge_features.MAX_FEATURE_VALUE,
        edge_features.MAX_FEATURE_VALUE,
    )


def _append_negated(value: Tensor) -> Tensor:
    return tf.concat([value, -value], axis=0)


def _plan_edge_frame(
    network: Network, constants: TensorDict, frame: TensorDict, state: RolloutState
) -> tuple[Tensor, list[Tensor]]:
    margin_rad, period_s, horizons = constants["margin_rad"], constants["period_s"], frame["horizons"]
    delta_rad, previous_delta_rad = tf.unstack(state.deltas_rad)
    extrapolated_rad = (
        project_on_normals(constants, state.offset_rad)[:, None]
        + project_on_normals(constants, delta_rad)[:, None] * horizons
    )
    normal_components = _append_negated(tf.transpose(constants["constraint_normals"], (1, 0, 2)))
    limiting_mask = tf.cast(normal_components > edge_features.MIN_NORMAL_COMPONENT, tf.float32)
    margins_per_rad = (
        limiting_mask
        / tf.maximum(normal_components, edge_features.MIN_NORMAL_COMPONENT)
        / tf.tile(margin_rad, (2, 1))[:, None]
    )
    distances = _compute_min_distances(
        frame["limits_rad"] - extrapolated_rad,
        margins_per_rad,
        (1 - limiting_mask) * edge_features.MAX_FEATURE_VALUE**2,
    )
    corrections = tf.stack(
        [tf.reduce_max((inset - distances) / horizons, axis=1) for inset in edge_features.INSET_MARGINS],
        axis=1,
    )

    velocity = delta_rad / (margin_rad * period_s)
    trends = tf.transpose((frame["trends_rad"] - delta_rad) / margin_rad * frame["gains"][:, None], (1, 0, 2))
    real_lead = 3 * (frame["newest_rad"] - state.offset_rad - horizons[-1] * delta_rad) / margin_rad
    delta_change = 0.1 * (delta_rad - previous_delta_rad) / (margin_rad * period_s**2)
    virtual_features = tf.stack(
        [
            _compress_range(real_lead),
            _compress_range(velocity),
            velocity / (0.05 + tf.abs(velocity)),
            _compress_range(delta_change),
        ],
        axis=1,
    )
    distance_features, correction_features = (
        _compress_range(3 * distances) - 1,
        _compress_range(corrections / period_s),
    )
    opposite_features = tf.concat([correction_features, distance_features[:, -1:]], axis=1)
    opposite_features, context = (
        tf.concat([opposite_features[3:], opposite_features[:3]], axis=0),
        tf.tile(frame["context"], (2, 1, 1)),
    )
    features = tf.concat(
        [
            _append_negated(_compress_range(trends)),
            distance_features,
            correction_features,
            opposite_features,
            _append_negated(virtual_features),
            context,
        ],
        1,
    )
    pose_features = tf.reshape(tf.transpose(features, (0, 2, 1)), (-1, edge_features.FEATURE_COUNT))
    outputs, lstm_states = network.run_recurrent_layers(frame["latent"], pose_features, state.lstm_states)

    acceleration = tf.reshape(outputs["push"], (3, -1))
    gates = tf.transpose(tf.reshape(outputs["gates"], (edge_features.DIRECTION_COUNT, -1, 3)), (0, 2, 1))
    gated_corrections = tf.reduce_sum(gates[:, :2] * tf.nn.relu(corrections), axis=1)
    delta_change = (
        edge_features.ACCELERATION_MARGINS_PER_S2 * period_s**2 * acceleration * (1 + tf.abs(acceleration))
        + gated_corrections[3:]
        - gated_corrections[:3]
    )
    damping = tf.minimum(edge_features.DAMPING_HZ * period_s, 1) * gates[:3, 2] * gates[3:, 2]
    return (1 - damping) * delta_rad + delta_change * margin_rad, lstm_states


def _compute_min_distances(slack_rad: Tensor, margins_per_rad: Tensor, inactive_offset: Tensor) -> Tensor:
    """Return the distance to the nearest limiting constraint, by direction and look-ahead frame."""
    return tf.reduce_min(slack_rad * margins_per_rad[:, :, None] + inactive_offset[:, :, None], axis=1)


def _plan_paper_frame(
    network: Network, constants: TensorDict, frame: TensorDict, state: RolloutState
) -> tuple[Tensor, list[Tensor]]:
    sample_ages = (
        -paper_features.SAMPLE_TIMES_S[: paper_features.VIRTUAL_SAMPLE_COUNT, None].astype(np.float32)
        / constants["period_s"]
    )
    delta_weights = tf.clip_by_value(
        sample_ages[:, None] - 1 - np.arange(_PAPER_HISTORY_LENGTH, dtype=np.float32)[:, None], 0, 1
    )
    virtual_rad = (
        state.offset_rad
        - frame["real_delta_rad"]
        - tf.einsum("snb,nab->sab", delta_weights, state.deltas_rad)
    )
    real_rad = frame["samples_rad"]
    virtual_rad = tf.where(
        (sample_ages > frame["index"])[:, None], real_rad[: paper_features.VIRTUAL_SAMPLE_COUNT], virtual_rad
    )
    rotation_vectors_rad = tf.concat([real_rad, virtual_rad], axis=0)
    angles_rad = tf.sqrt(tf.reduce_sum(rotation_vectors_rad**2, axis=1, keepdims=True) + 1e-12)
    quaternions = tf.concat(
        [rotation_vectors_rad * tf.sin(angles_rad / 2) / angles_rad, tf.cos(angles_rad / 2)], axis=1
    )
    pose_features = tf.transpose(tf.reshape(quaternions, (paper_features.FEATURE_COUNT, -1)))
    outputs, lstm_states = network.run_recurrent_layers(frame["latent"], pose_features, state.lstm_states)
    quaternion = tf.transpose(outputs["turn"] + [0.0, 0, 0, 1])
    return 2 * quaternion[:3] / tf.norm(quaternion, axis=0), lstm_states
