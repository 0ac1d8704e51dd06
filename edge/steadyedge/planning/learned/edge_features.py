"""Input features and output decoding of the `edge` network.

The input has one row for each of six directions: +pitch, +yaw, +roll, then their negatives. Angles are in
units of the axis's crop margin, relative to a constant-velocity extrapolation of the virtual camera, so the
features do not depend on crop, focal length or heading. `steadyedge_convert.rollout` mirrors the parts that
depend on the virtual path, because training needs their gradients. A change here needs a new model format.
"""

import math

import numpy as np

from steadyedge.kernels.jit import kernel
from steadyedge_bridge.records import Float32Array, Float64Array

MAX_LOOKAHEAD = 10
DIRECTION_COUNT = 6
TREND_SPANS_S = np.array([0, 0, 0, 0.13, 0.17, 0.23, 0.3, 0.37, 0.47, 0.57, 0.7, 0.83, 1.0, 1.2, 1.45])
"""The maximum age of each bin in which the real path is averaged. A bin spans at least one frame."""
TREND_COUNT, CONTEXT_COUNT = len(TREND_SPANS_S), 10
FEATURE_COUNT = TREND_COUNT + MAX_LOOKAHEAD + 1 + 9 + CONTEXT_COUNT
INSET_MARGINS = (0.03, 0.3)
"""The gates apply a fraction of the correction that keeps the look-ahead this far inside the constraints."""
MIN_NORMAL_COMPONENT = 0.15
"""A constraint limits a direction if its normal has at least this component along it."""
MAX_FEATURE_VALUE = 6.0
ACCELERATION_MARGINS_PER_S2, DAMPING_HZ = 8.0, 6.0
MAX_OFFSET_MARGINS = 1.6
"""An upper bound on a feasible pose's offset from the real pose, in crop margins, even with OIS."""
CLEARANCE_MARGINS = 0.02
"""The constraints linearize a curved image border, so the projection leaves this clearance."""
PROJECTION_STEP_COUNT = 4


@kernel
def _compress_range(value: float) -> float:
    return min(max(value / math.sqrt(1 + abs(value)), -MAX_FEATURE_VALUE), MAX_FEATURE_VALUE)


@kernel
def fill_trends(
    real_rad: Float64Array, period_s: float, trends_rad: Float64Array, gains: Float64Array
) -> None:
    """Write the mean rotation per frame from each bin to the newest frame, and a gain that grows with age."""
    newest_index, end_age = len(real_rad) - 1, 0
    for j in range(TREND_COUNT):
        # At common frame rates a span can end on a half frame, which CPUs could round differently.
        start_age, end_age = end_age + 1, max(end_age + 1, int(TREND_SPANS_S[j] / period_s + 0.501))
        first_age, last_age = min(start_age, newest_index), min(end_age, newest_index)
        mean_age = max((first_age + last_age) / 2, 1.0)
        gains[j] = math.sqrt(mean_age / period_s) if newest_index else 0.0
        for axis in range(3):
            sum_rad = 0.0
            for age in range(first_age, last_age + 1):
                sum_rad += real_rad[newest_index - age, axis]
            trends_rad[j, axis] = (
                real_rad[newest_index, axis] - sum_rad / (last_age + 1 - first_age)
            ) / mean_age


@kernel
def fill_context(
    past_frame_count: int, lookahead: int, period_s: float, margin_rad: Float64Array, context: Float64Array
) -> None:
    """Write to `context` the features that both directions of each axis share."""
    for axis in range(3):
        axis_features = context[axis]
        axis_features[0], axis_features[1], axis_features[2] = (
            lookahead / 5 - 1,
            2 / (1 + lookahead) - 1,
            min(3 * lookahead * period_s, 3.0) - 0.5,
        )
        axis_features[3] = min(max(2 * math.log(30 * period_s), -3.5), 3.5)
        axis_features[4] = min(max(math.log(margin_rad[axis] / 0.08), -2.0), 2.0)
        axis_features[5], axis_features[6], axis_features[7], axis_features[8] = (
            axis == 1,
            axis == 2,
            2 * (past_frame_count == 0),
            2 * (past_frame_count == 1),
        )
        axis_features[9] = max(1 - past_frame_count * period_s, 0.0)


@kernel
def _get_past_delta(virtual_rad: Float64Array, age: int, axis: int) -> float:
    index = len(virtual_rad) - 1 - age
    return virtual_rad[index, axis] - virtual_rad[index - 1, axis] if index > 0 else 0.0


@kernel
def compute_features(
    real_rad: Float64Array, virtual_rad: Float64Array, constraint_normals: Float64Array,
    constraint_slack_rad: Float64Array, margin_rad: Float64Array, period_s: float,
) -> tuple[Float32Array, Float64Array]:  # fmt: skip
    """Return the features, and the velocity correction that the constraints need, by direction and inset."""
    past_frame_count, lookahead = len(virtual_rad), min(len(constraint_slack_rad) - 1, MAX_LOOKAHEAD)
    trends_rad, gains, context = (
        np.empty((TREND_COUNT, 3)),
        np.empty(TREND_COUNT),
        np.empty((3, CONTEXT_COUNT)),
    )
    fill_trends(real_rad[: past_frame_count + lookahead + 1], period_s, trends_rad, gains)
    fill_context(past_frame_count, lookahead, period_s, margin_rad, context)
    distances, corrections = (
        np.full((DIRECTION_COUNT, lookahead + 1), MAX_FEATURE_VALUE**2),
        np.full((DIRECTION_COUNT, 2), -np.inf),
    )
    for k in range(lookahead + 1):
        for constraint_index in range(len(constraint_normals)):
            slack_rad = constraint_slack_rad[k, constraint_index]
            for axis in range(3):
                extrapolated_rad = (k + 1) * _get_past_delta(virtual_rad, 0, axis)
                slack_rad += constraint_normals[constraint_index, axis] * (
                    real_rad[past_frame_count + k, axis] - extrapolated_rad
                )
            for axis in range(3):
                if abs(constraint_normals[constraint_index, axis]) > MIN_NORMAL_COMPONENT:
                    direction = axis if constraint_normals[constraint_index, axis] > 0 else axis + 3
                    distances[direction, k] = min(
                        distances[direction, k],
                        slack_rad / abs(constraint_normals[constraint_index, axis]) / margin_rad[axis],
                    )
        for direction in range(DIRECTION_COUNT):
            for i in range(2):
                corrections[direction, i] = max(
                    corrections[direction, i], (INSET_MARGINS[i] - distances[direction, k]) / (k + 1)
                )
    features = np.empty((DIRECTION_COUNT, FEATURE_COUNT), np.float32)
    for direction in range(DIRECTION_COUNT):
        axis, opposite_direction, direction_features = direction % 3, (direction + 3) % 6, features[direction]
        margins_per_rad = (1 if direction < 3 else -1) / margin_rad[axis]
        delta_rad = _get_past_delta(virtual_rad, 0, axis)
        for j in range(TREND_COUNT):
            direction_features[j] = _compress_range(
                (trends_rad[j, axis] - delta_rad) * margins_per_rad * gains[j]
            )
        for k in range(MAX_LOOKAHEAD + 1):
            direction_features[TREND_COUNT + k] = (
                _compress_range(3 * distances[direction, min(k, lookahead)]) - 1
            )
        scalar_features, velocity = (
            direction_features[TREND_COUNT + MAX_LOOKAHEAD + 1 :],
            delta_rad * margins_per_rad / period_s,
        )
        for i in range(2):
            scalar_features[i] = _compress_range(corrections[direction, i] / period_s)
            scalar_features[2 + i] = _compress_range(corrections[opposite_direction, i] / period_s)
        scalar_features[4] = _compress_range(3 * distances[opposite_direction, lookahead]) - 1
        scalar_features[5] = _compress_range(
            3 * (real_rad[past_frame_count + lookahead, axis] - (lookahead + 1) * delta_rad) * margins_per_rad
        )
        scalar_features[6], scalar_features[7] = _compress_range(velocity), velocity / (0.05 + abs(velocity))
        scalar_features[8] = _compress_range(
            0.1 * (delta_rad - _get_past_delta(virtual_rad, 1, axis)) * margins_per_rad / period_s**2
        )
        for j in range(CONTEXT_COUNT):
            scalar_features[9 + j] = context[axis, j]
    return features, corrections


@kernel
def decode_output(
    acceleration: Float32Array,
    gates: Float32Array,
    corrections: Float64Array,
    virtual_rad: Float64Array,
    margin_rad: Float64Array,
    period_s: float,
) -> Float64Array:
    """Return the next rotation delta: the damped last delta plus `acceleration` and gated `corrections`."""
    delta_rad = np.empty(3)
    for axis in range(3):
        delta_change = (
            ACCELERATION_MARGINS_PER_S2
            * period_s**2
            * acceleration[axis, 0]
            * (1 + abs(acceleration[axis, 0]))
        )
        for i in range(2):
            delta_change += gates[axis + 3, i] * max(corrections[axis + 3, i], 0) - gates[axis, i] * max(
                corrections[axis, i], 0
            )
        damping = min(DAMPING_HZ * period_s, 1.0) * gates[axis, 2] * gates[axis + 3, 2]
        delta_rad[axis] = (1 - damping) * _get_past_delta(virtual_rad, 0, axis) + delta_change * margin_rad[
            axis
        ]
    return delta_rad


@kernel
def project_onto_constraints(
    pose_rad: Float64Array,
    real_rad: Float64Array,
    constraint_normals: Float64Array,
    constraint_slack_rad: Float64Array,
    margin_rad: Float64Array,
) -> None:
    """Project `pose_rad` in place onto the most violated constraint, repeatedly, as the crop guard does."""
    clearance_rad = CLEARANCE_MARGINS * min(margin_rad[0], margin_rad[1])
    for axis in range(3):
        max_offset_rad = MAX_OFFSET_MARGINS * margin_rad[axis]
        pose_rad[axis] = min(
            max(pose_rad[axis], real_rad[axis] - max_offset_rad), real_rad[axis] + max_offset_rad
        )
    for _ in range(PROJECTION_STEP_COUNT):
        worst_index, max_violation_rad = 0, 0.0
        for constraint_index in range(len(constraint_normals)):
            violation_rad = clearance_rad - constraint_slack_rad[constraint_index]
            for axis in range(3):
                violation_rad += constraint_normals[constraint_index, axis] * (
                    pose_rad[axis] - real_rad[axis]
                )
            if violation_rad > max_violation_rad:
                worst_index, max_violation_rad = constraint_index, violation_rad
        for axis in range(3):
            pose_rad[axis] -= max_violation_rad * constraint_normals[worst_index, axis]
