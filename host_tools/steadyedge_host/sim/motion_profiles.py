"""Generators for each kind of motion. Angles are pitch, yaw and roll; arrays have shape (3, sample_count).

Each `_LEVELS_RAD_S` tuple is the RMS rate over all axes in the octave bands at 1/16, 1/8 ... 64 Hz.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from steadyedge_bridge.records import Float64Array
from steadyedge_host.sim.signals import RandomSignalGenerator

MotionKind = Literal["still", "hold", "pan", "walk", "run", "vehicle", "propeller", "rover", "wave"]
CAMERA_HEIGHT_M = 1.5
_MAX_LATERAL_OFFSET_M = 2.5
"""Maximum distance of a path from the centre of the street."""

_HANDHELD_LEVELS_RAD_S = (0.003, 0.005, 0.008, 0.012, 0.015, 0.017, 0.018, 0.020, 0.008, 0.003, 0.001)
_WALK_LEVELS_RAD_S = (0.006, 0.012, 0.022, 0.035, 0.045, 0.050, 0.055, 0.055, 0.036, 0.012, 0.002)
_RUN_LEVELS_RAD_S = (0.010, 0.020, 0.040, 0.070, 0.100, 0.130, 0.150, 0.130, 0.060, 0.020, 0.005)
_VEHICLE_LEVELS_RAD_S = (0.003, 0.005, 0.006, 0.008, 0.016, 0.020, 0.009, 0.008, 0.010, 0.013, 0.010)
_PROPELLER_LEVELS_RAD_S = (0.004, 0.008, 0.015, 0.035, 0.075, 0.120, 0.095, 0.036, 0.018, 0.030, 0.030)
_ROVER_LEVELS_RAD_S = (0.001, 0.002, 0.004, 0.008, 0.020, 0.040, 0.065, 0.080, 0.070, 0.050, 0.020)
_WAVE_LEVELS_RAD_S = (0.002, 0.010, 0.040, 0.150, 0.250, 0.170, 0.100, 0.070, 0.030, 0.010, 0.003)


class MotionComponents(NamedTuple):
    """Intended motion and shake, stored separately so that `intensity` scales only the shake."""

    intended_rad: Float64Array
    shake_rad: Float64Array
    intended_m: Float64Array
    shake_m: Float64Array


def _stack_axes(
    signals: RandomSignalGenerator,
    x: float | Float64Array = 0.0,
    y: float | Float64Array = 0.0,
    z: float | Float64Array = 0.0,
) -> Float64Array:
    return np.stack(np.broadcast_arrays(x, y, z, signals.t_s)[:3]).astype(np.float64)


def _compute_lever_arm_shift_m(shake_rad: Float64Array) -> Float64Array:
    """Return the translation of a camera that rotates by `shake_rad` about a pivot 0.15 m behind it."""
    pitch_rad, yaw_rad, _ = shake_rad
    return np.array([0.15 * np.sin(yaw_rad), -0.15 * np.sin(pitch_rad), np.zeros_like(yaw_rad)])


def _generate_hand_shake(signals: RandomSignalGenerator, levels_rad_s: tuple[float, ...]) -> Float64Array:
    """Return broadband jitter, physiological tremor at 7 to 12 Hz and occasional impulses."""
    tremor_rad = signals.generate_vibration(
        signals.sample_log_uniform(7, 12), signals.sample_log_uniform(0.005, 0.025), frequency_deviation=0.12
    )
    return (
        signals.generate_jitter(levels_rad_s)
        + tremor_rad
        + signals.generate_impulses(12, (2, 8), 4 * levels_rad_s[6])
    )


def _create_fixed_position_motion(
    signals: RandomSignalGenerator, intended_rad: Float64Array, shake_rad: Float64Array
) -> MotionComponents:
    return MotionComponents(
        intended_rad,
        shake_rad,
        _stack_axes(signals, y=-CAMERA_HEIGHT_M),
        _compute_lever_arm_shift_m(shake_rad),
    )


def _generate_still_motion(signals: RandomSignalGenerator) -> MotionComponents:
    return _create_fixed_position_motion(signals, _stack_axes(signals), _stack_axes(signals))


def _generate_hold_motion(signals: RandomSignalGenerator) -> MotionComponents:
    return _create_fixed_position_motion(
        signals, _stack_axes(signals), _generate_hand_shake(signals, _HANDHELD_LEVELS_RAD_S)
    )


def _generate_pan_motion(signals: RandomSignalGenerator) -> MotionComponents:
    yaw_rad = signals.generate_manoeuvres((0.08, 0.9), (0.7, 8), (0.4, 3), 4, (0.25, 1.0))
    pitch_rad = signals.generate_manoeuvres((0.03, 0.25), (0.4, 2.5), (3, 15), 0.35, (0.3, 1.0))
    # Hand shake increases with the yaw rate.
    shake_gain = 1 + 2 * np.abs(np.gradient(yaw_rad)) * signals.rate_hz
    shake_rad = _generate_hand_shake(signals, _HANDHELD_LEVELS_RAD_S) + (
        shake_gain - 1
    ) * signals.generate_jitter((0, 0, 0, *_HANDHELD_LEVELS_RAD_S[3:]))
    return _create_fixed_position_motion(signals, _stack_axes(signals, pitch_rad, yaw_rad), shake_rad)


def _generate_gait_motion(
    signals: RandomSignalGenerator,
    step_rate_hz: float,
    speed_m_s: float,
    levels_rad_s: tuple[float, ...],
    gait_amplitude: float,
) -> MotionComponents:
    # Pitch and vertical motion repeat every step. Lateral motion, yaw and roll repeat every stride (two
    # steps).
    stride_phase_rad = signals.generate_phase(step_rate_hz / 2, 0.04, 2.5) + 0.08 * signals.generate_drift(
        1 / step_rate_hz
    )
    harmonic_numbers = np.arange(1, 11)
    is_odd = harmonic_numbers % 2 == 1
    pitch_weights = np.where(is_odd, 0.25, 1.0) * np.minimum(
        2 / harmonic_numbers, 1
    ) ** signals.sample_log_uniform(0.6, 1.3)
    yaw_roll_weights = np.where(is_odd, 1.0, 0.5) / harmonic_numbers ** signals.sample_log_uniform(0.6, 1.3)
    rates_rad_s = (
        gait_amplitude
        * signals.sample_log_normal(1.0)
        * signals.sample_log_normal(0.12, 0.10, 0.08)
        * [pitch_weights, yaw_roll_weights, yaw_roll_weights]
    )
    rates_rad_s *= signals.rng.lognormal(0, 0.3, rates_rad_s.shape)
    shifts_m = np.zeros_like(rates_rad_s)
    shifts_m[[0, 1, 2], [0, 1, 1]] = (
        np.sqrt(gait_amplitude) * signals.sample_log_normal(0.015, 0.016, 0.008)[:, 0]
    )
    gait = signals.generate_harmonics(
        stride_phase_rad, np.vstack([rates_rad_s / (np.pi * step_rate_hz * harmonic_numbers), shifts_m])
    )
    shake_rad = gait[:3] * signals.generate_envelope(1.2, 0.25) + _generate_hand_shake(signals, levels_rad_s)
    yaw_rad = signals.generate_manoeuvres((0.05, 0.6), (0.4, 3), (2, 12), 0.8, (0.4, 1.2))
    pitch_rad = signals.generate_manoeuvres((0.02, 0.15), (0.4, 2), (4, 20), 0.2, (0.4, 1.2))
    forward_m = signals.integrate_rate(speed_m_s * signals.generate_envelope(6, 0.1))
    intended_m = _stack_axes(signals, 0.4 * signals.generate_drift(10), -CAMERA_HEIGHT_M, forward_m)
    return MotionComponents(_stack_axes(signals, pitch_rad, yaw_rad), shake_rad, intended_m, gait[3:])


def _generate_walk_motion(signals: RandomSignalGenerator) -> MotionComponents:
    step_rate_hz = signals.sample_log_uniform(1.5, 2.1)
    return _generate_gait_motion(
        signals, step_rate_hz, step_rate_hz * signals.sample_log_uniform(0.5, 0.8), _WALK_LEVELS_RAD_S, 1.0
    )


def _generate_run_motion(signals: RandomSignalGenerator) -> MotionComponents:
    step_rate_hz = signals.sample_log_uniform(2.4, 3.1)
    return _generate_gait_motion(
        signals, step_rate_hz, step_rate_hz * signals.sample_log_uniform(0.8, 1.2), _RUN_LEVELS_RAD_S, 3.5
    )


def _generate_vehicle_motion(signals: RandomSignalGenerator) -> MotionComponents:
    # The range covers a rigid mount on a motorway to a flexible mount on cobblestones.
    roughness = signals.sample_log_uniform(0.7, 3.5)
    shake_rad = signals.generate_jitter(_VEHICLE_LEVELS_RAD_S, (1, 0.25, 0.55)) + signals.generate_impulses(
        4, (1.2, 9), 0.05
    )
    shake_rad = roughness * (
        shake_rad
        + signals.generate_vibration(signals.sample_log_uniform(12, 45), 0.012, frequency_deviation=0.06)
    )
    yaw_rad = signals.generate_manoeuvres((0.02, 0.3), (1, 6), (1.5, 15), 0.6, (0.8, 2.5))
    forward_m = signals.integrate_rate(signals.sample_log_uniform(5, 16) * signals.generate_envelope(10, 0.2))
    intended_m = _stack_axes(signals, 0.7 * signals.generate_drift(8), -1.3, forward_m)
    return MotionComponents(
        _stack_axes(signals, y=yaw_rad), shake_rad, intended_m, 4 * _compute_lever_arm_shift_m(shake_rad)
    )


def _generate_propeller_motion(signals: RandomSignalGenerator) -> MotionComponents:
    shake_rad = signals.generate_jitter(_PROPELLER_LEVELS_RAD_S, (1, 0.35, 0.9)) * signals.sample_log_uniform(
        0.4, 1.6
    )
    # Two rotors at slightly different frequencies produce a beat.
    rotor_hz = signals.sample_log_uniform(45, 120)
    for _ in range(2):
        shake_rad += signals.generate_vibration(
            rotor_hz * signals.sample_log_uniform(0.95, 1.05), signals.sample_log_uniform(0.05, 0.16)
        )
    yaw_rad = signals.generate_manoeuvres((0.08, 0.8), (0.5, 4), (1.5, 10), 2, (0.3, 1.0))
    # A multirotor accelerates by pitching and rolling.
    pitch_rad, roll_rad = (
        signals.generate_manoeuvres((0.05, 0.7), (0.1, 1), (0.7, 6), 0.25, (0.25, 0.7)) for _ in range(2)
    )
    forward_m = signals.integrate_rate(signals.sample_log_uniform(0.5, 5) * signals.generate_envelope(6, 0.3))
    intended_m = _stack_axes(
        signals,
        0.8 * signals.generate_drift(6),
        0.4 * signals.generate_drift(5) - signals.sample_log_uniform(3, 7),
        forward_m,
    )
    return MotionComponents(
        _stack_axes(signals, pitch_rad, yaw_rad, roll_rad),
        shake_rad,
        intended_m,
        _compute_lever_arm_shift_m(shake_rad),
    )


def _generate_rover_motion(signals: RandomSignalGenerator) -> MotionComponents:
    heading_rad = signals.generate_manoeuvres((0.3, 1.0), (0.4, 1.5), (0.8, 3), 1.0, (0.12, 0.3))
    steering_fraction = np.minimum(np.abs(np.gradient(heading_rad)) * signals.rate_hz / 0.5, 1)
    speed_m_s = signals.sample_log_uniform(0.4, 1.2) * (1 - 0.7 * steering_fraction)
    # The sine bounds the lateral position to the street.
    lateral_m = _MAX_LATERAL_OFFSET_M * np.sin(
        signals.integrate_rate(speed_m_s * np.sin(heading_rad)) / _MAX_LATERAL_OFFSET_M
    )
    intended_m = _stack_axes(
        signals,
        lateral_m,
        -signals.sample_log_uniform(0.2, 0.4),
        signals.integrate_rate(speed_m_s * np.cos(heading_rad)),
    )
    # Skid steering causes stick-slip vibration.
    stick_slip_rad = steering_fraction * signals.generate_vibration(
        signals.sample_log_uniform(7, 14), 0.12, frequency_deviation=0.15
    )
    shake_rad = signals.generate_jitter(_ROVER_LEVELS_RAD_S, (1, 0.35, 0.8)) + signals.generate_vibration(
        signals.sample_log_uniform(15, 40), 0.06, frequency_deviation=0.05
    )
    shake_rad += stick_slip_rad + signals.generate_impulses(2.5, (3, 12), 0.25)
    return MotionComponents(
        _stack_axes(signals, y=heading_rad), shake_rad, intended_m, _compute_lever_arm_shift_m(shake_rad)
    )


def _generate_wave_motion(signals: RandomSignalGenerator) -> MotionComponents:
    # A distinct frequency per axis makes the extrinsics observable within a few seconds.
    frequencies_hz = signals.rng.permutation([0.7, 1.0, 1.45]) * signals.sample_log_uniform(0.85, 1.2)
    oscillations_rad = [
        signals.generate_harmonics(
            signals.generate_phase(frequency_hz, 0.15, 1.5),
            signals.sample_log_normal(0.7) / (2 * np.pi * frequency_hz),
        )[0]
        * signals.generate_envelope(2, 0.25)
        for frequency_hz in frequencies_hz
    ]
    return _create_fixed_position_motion(
        signals,
        _stack_axes(signals),
        np.array(oscillations_rad) + signals.generate_jitter(_WAVE_LEVELS_RAD_S, (1, 1, 1)),
    )


MOTION_PROFILES: dict[MotionKind, tuple[Callable[[RandomSignalGenerator], MotionComponents], float]] = {
    "still": (_generate_still_motion, 10),
    "hold": (_generate_hold_motion, 200),
    "pan": (_generate_pan_motion, 200),
    "walk": (_generate_walk_motion, 200),
    "run": (_generate_run_motion, 200),
    "vehicle": (_generate_vehicle_motion, 300),
    "propeller": (_generate_propeller_motion, 600),
    "rover": (_generate_rover_motion, 300),
    "wave": (_generate_wave_motion, 200),
}
"""Each kind's generator, and the spline knot rate in Hz that its highest frequency requires."""
