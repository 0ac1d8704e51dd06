"""Plans the virtual path by model predictive control: one small convex problem per frame.

The plan covers the look-ahead window and a prediction horizon. Velocity and acceleration have smoothed
L1 costs, which favour a static camera or a constant pan. The offset from the real pose has a quadratic cost,
and penalty terms that grow near the crop constraints and steeply beyond them. The prediction follows the real
camera's trend, which prevents oscillation between the constraints at zero look-ahead.

Angles are in crop margins and times in seconds, so the weights do not depend on crop, lens or frame rate.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from steadyedge.kernels.banded_solver import solve_banded
from steadyedge.kernels.jit import kernel
from steadyedge.planning.planner import PlannerInput
from steadyedge.rig.stabilization import PlannerName
from steadyedge_bridge.records import Float64Array

_MAX_ITERATIONS, _MAX_COLD_START_ITERATIONS = 6, 30
_MIN_STEP_SIZE = 0.01
_RELATIVE_COST_TOLERANCE = 1e-4
_HORIZON_S, _MIN_HORIZON_FRAMES, _MAX_HORIZON_FRAMES = 0.7, 4, 60
_TREND_TIME_CONSTANT_S = 0.35
_TREND_REGULARIZATION_S3 = 0.004
"""The regularization term that shrinks the trend's slope toward zero while the history is short."""
_VELOCITY_DECAY_S = 0.2
"""The decay time constant of the predicted velocity relative to the trend."""
_DEVIATION_DECAY_S = 0.5
"""The decay time constant of the predicted angular deviation from the trend."""

# For velocity, then acceleration: the L1 weight, the smoothing scale of the L1 norm, and the L2 weight.
_MOTION_COSTS = ((0.8, 0.01, 0.0), (1.0, 0.35, 0.005))
_ROLL_WEIGHT = 0.07
"""Roll displaces image points about a quarter as far as pitch and yaw do, and the weight is squared."""
_WINDOW_CENTRING_WEIGHT, _HORIZON_CENTRING_WEIGHT = 0.3, 0.9
_ROLL_CENTRING_FACTOR = 4.0
"""The centring weight is higher for roll, because a persistently tilted image is conspicuous."""
# For each penalty term: the distance inside the constraint at which it starts, in margins, and its weight.
_WINDOW_PENALTIES, _HORIZON_PENALTIES = ((0.3, 10.0), (0.04, 2e4)), ((0.5, 4.0), (0.1, 45.0))


@dataclass(eq=False)
class OptimizerPlanner:
    name: ClassVar[PlannerName] = "optimizer"
    plan_rad: Float64Array = field(default_factory=lambda: np.zeros((1, 3)))
    """The remainder of the last plan, relative to its first pose: the warm start for the next frame."""

    def get_counters(self) -> dict[str, int]:
        return {}

    def plan_pose(self, planner_input: PlannerInput) -> Float64Array:
        plan_rad = _optimize_plan(
            self.plan_rad,
            planner_input.virtual_rad,
            _predict_real_path(
                planner_input.real_rad, planner_input.past_frame_count, planner_input.period_s
            ),
            planner_input.constraint_normals,
            planner_input.constraint_slack_rad,
            planner_input.margin_rad,
            planner_input.period_s,
        )
        self.plan_rad = plan_rad[1:] - plan_rad[0]
        return np.asarray(plan_rad[0])


@kernel
def _predict_real_path(real_rad: Float64Array, past_frame_count: int, period_s: float) -> Float64Array:
    """Return the real path over the window, then its prediction: a linear trend plus a decaying deviation."""
    window_length = len(real_rad) - past_frame_count
    horizon_length = min(max(round(_HORIZON_S / period_s), _MIN_HORIZON_FRAMES), _MAX_HORIZON_FRAMES)
    path_rad = np.empty((window_length + horizon_length, 3))
    for axis in range(3):
        # Exponentially weighted linear regression: s_n sums t**n, and m_n sums t**n times the angle.
        weight, s0, s1, s2, m0, m1 = 1.0, 0.0, 0.0, _TREND_REGULARIZATION_S3 / period_s, 0.0, 0.0
        decay = math.exp(-period_s / _TREND_TIME_CONSTANT_S)
        for lag in range(len(real_rad)):
            t, angle = -lag * period_s, real_rad[len(real_rad) - 1 - lag, axis]
            s0, s1, s2 = s0 + weight, s1 + weight * t, s2 + weight * t * t
            m0, m1, weight = m0 + weight * angle, m1 + weight * t * angle, weight * decay
        slope = (s0 * m1 - s1 * m0) / (s0 * s2 - s1 * s1)
        intercept = (m0 - slope * s1) / s0
        deviation_rate = (
            (real_rad[-1, axis] - real_rad[-2, axis]) / period_s - slope if len(real_rad) > 1 else 0.0
        )
        for k in range(window_length):
            path_rad[k, axis] = real_rad[past_frame_count + k, axis]
        for k in range(horizon_length):
            t = (k + 1) * period_s
            deviation = (
                real_rad[-1, axis]
                - intercept
                + deviation_rate * _VELOCITY_DECAY_S * (1 - math.exp(-t / _VELOCITY_DECAY_S))
            )
            path_rad[window_length + k, axis] = (
                intercept + slope * t + deviation * math.exp(-t / _DEVIATION_DECAY_S)
            )
    return path_rad


@kernel
def _add_motion_cost(
    plan_rad: Float64Array, history_rad: Float64Array, unit_rad: float, period_s: float, band: Float64Array,
    rhs: Float64Array,
) -> float:  # fmt: skip
    """Return the velocity and acceleration cost, and add its quadratic majorizer to `band` and `rhs`."""
    cost, axis_weights = 0.0, (1.0, 1.0, _ROLL_WEIGHT)
    for order in range(1, 3):
        taps = (1.0, -1.0, 0.0) if order == 1 else (1.0, -2.0, 1.0)
        scale = 1 / (unit_rad * period_s**order)
        l1_weight, epsilon, l2_weight = _MOTION_COSTS[order - 1]
        for k in range(max(order - len(history_rad), 0), len(plan_rad)):
            x = y = z = 0.0
            for j in range(order + 1):
                if k >= j:
                    pose = plan_rad[k - j, 0], plan_rad[k - j, 1], plan_rad[k - j, 2]
                else:
                    pose = history_rad[k - j, 0], history_rad[k - j, 1], history_rad[k - j, 2]
                x, y, z = x + taps[j] * pose[0], y + taps[j] * pose[1], z + taps[j] * pose[2]
            derivative = (x * scale, y * scale, z * scale)
            norm = math.sqrt(
                derivative[0] ** 2
                + derivative[1] ** 2
                + _ROLL_WEIGHT * derivative[2] ** 2
                + epsilon * epsilon
            )
            cost += l1_weight * norm + l2_weight * norm * norm / 2
            for axis in range(3):
                weight = (l1_weight / norm + l2_weight) * scale * axis_weights[axis]
                for j in range(min(order, k) + 1):
                    rhs[3 * (k - j) + axis] -= weight * taps[j] * derivative[axis]
                    for i in range(j + 1):
                        band[3 * (k - j) + axis, 3 * (j - i)] += weight * scale * taps[j] * taps[i]
    return cost


@kernel
def _add_position_cost(
    plan_rad: Float64Array, real_rad: Float64Array, normals: Float64Array, slack_rad: Float64Array,
    margin_rad: Float64Array, unit_rad: float, band: Float64Array, rhs: Float64Array,
) -> float:  # fmt: skip
    """Return the centring and constraint penalty cost, and add it to the normal equations."""
    cost, window_length = 0.0, len(slack_rad)
    for k in range(len(plan_rad)):
        offset = (
            plan_rad[k, 0] - real_rad[k, 0],
            plan_rad[k, 1] - real_rad[k, 1],
            plan_rad[k, 2] - real_rad[k, 2],
        )
        for axis in range(3):
            weight = (
                _WINDOW_CENTRING_WEIGHT if k < window_length else _HORIZON_CENTRING_WEIGHT
            ) / margin_rad[axis] ** 2
            weight *= _ROLL_CENTRING_FACTOR if axis == 2 else 1.0
            cost += weight * offset[axis] ** 2 / 2
            rhs[3 * k + axis] -= weight * offset[axis]
            band[3 * k + axis, 0] += weight
        penalties = _WINDOW_PENALTIES if k < window_length else _HORIZON_PENALTIES
        for i in range(len(normals)):
            projection = normals[i, 0] * offset[0] + normals[i, 1] * offset[1] + normals[i, 2] * offset[2]
            for penalty_index in range(2):
                violation = (
                    projection
                    - slack_rad[min(k, window_length - 1), i]
                    + penalties[penalty_index][0] * unit_rad
                )
                if violation <= 0:
                    break
                weight = penalties[penalty_index][1] / unit_rad**2
                cost += weight * violation * violation / 2
                for a in range(3):
                    rhs[3 * k + a] -= weight * violation * normals[i, a]
                    for b in range(a, 3):
                        band[3 * k + a, b - a] += weight * normals[i, a] * normals[i, b]
    return cost


@kernel
def _optimize_plan(
    initial_rad: Float64Array, history_rad: Float64Array, real_rad: Float64Array, normals: Float64Array,
    slack_rad: Float64Array, margin_rad: Float64Array, period_s: float,
) -> Float64Array:  # fmt: skip
    """Refine the warm start `initial_rad` by Newton's method with a backtracking line search."""
    frame_count, unit_rad = len(real_rad), (margin_rad[0] + margin_rad[1]) / 2
    plan_rad, trial_rad = np.empty((frame_count, 3)), np.empty((frame_count, 3))
    for k in range(frame_count):
        for axis in range(3):
            plan_rad[k, axis] = (
                initial_rad[k, axis]
                if k < len(initial_rad)
                else 2 * plan_rad[k - 1, axis] - plan_rad[max(k - 2, 0), axis]
            )
    direction, step_size, cost = np.zeros((1, 3 * frame_count)), 1.0, np.inf
    remaining_iterations = _MAX_ITERATIONS if len(history_rad) else _MAX_COLD_START_ITERATIONS
    while True:
        for k in range(frame_count):
            for axis in range(3):
                trial_rad[k, axis] = plan_rad[k, axis] + step_size * direction[0, 3 * k + axis]
        band, rhs = np.zeros((3 * frame_count, 7)), np.zeros((1, 3 * frame_count))
        trial_cost = _add_motion_cost(trial_rad, history_rad, unit_rad, period_s, band, rhs[0])
        trial_cost += _add_position_cost(
            trial_rad, real_rad, normals, slack_rad, margin_rad, unit_rad, band, rhs[0]
        )
        if trial_cost > cost and step_size > _MIN_STEP_SIZE:
            step_size /= 2
            continue
        if remaining_iterations == 0 or (
            step_size == 1 and cost - trial_cost < _RELATIVE_COST_TOLERANCE * trial_cost
        ):
            return trial_rad
        solve_banded(band, rhs)
        plan_rad, trial_rad, cost, direction, step_size = trial_rad, plan_rad, trial_cost, rhs, 1.0
        remaining_iterations -= 1
