"""Decides which parameters are observable, and prefers standard values where the data allow them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from steadyedge.calibration.axes import STANDARD_UNIT_SCALES, find_axis_aligned_extrinsics, find_nearest_unit
from steadyedge.calibration.refinement import (
    BARREL_INDEX,
    DRIFT_INDEX,
    LOG_FOCAL_INDEX,
    LOG_SCALE_INDEX,
    OFFSET_INDEX,
    OIS_GAIN_SLICE,
    PARAMETER_COUNT,
    READOUT_INDEX,
    TILT_SLICE,
    RefinementProblem,
    refine_parameters,
)
from steadyedge_bridge.records import Float64Array

PARAMETER_INDICES: dict[str, Any] = {
    "camera_from_gyro": TILT_SLICE,
    "gyro_scale": LOG_SCALE_INDEX,
    "offset_s": OFFSET_INDEX,
    "drift": DRIFT_INDEX,
    "readout_s": READOUT_INDEX,
    "lens": LOG_FOCAL_INDEX,
    "barrel": BARREL_INDEX,
    "ois_gain": OIS_GAIN_SLICE,
}
MAX_STANDARD_ERRORS = {
    "camera_from_gyro": math.radians(8),
    "gyro_scale": 0.1,
    "offset_s": 0.004,
    "drift": 0.001,
    "readout_s": 0.003,
    "lens": 0.1,
    "ois_gain": 0.002,
    "gyro_bias_rad_s": 0.008,
}
"""The largest standard error at which each parameter is observable.

The limit for "ois_gain" is per standard deviation of the OIS position.
"""
_MIN_NONSTANDARD_UNIT_EVIDENCE = 0.1
"""The cost reduction per frame that a nonstandard unit needs: about 5% of the median residual."""
_MIN_BARREL, _MAX_BARREL = 0.3, 1.6
# Significance thresholds, in standard errors.
_SIGNIFICANCE_SIGMAS, _BARREL_SIGNIFICANCE_SIGMAS, _TILT_SIGNIFICANCE_SIGMAS = 3, 4, 2
# Unit tolerances on the log scale. Pitch and yaw constrain only the product of gyro scale and focal length.
_UNIT_TOLERANCE_WITH_FREE_LENS, _UNIT_TOLERANCE_WITH_FIXED_LENS = 0.06, 0.01


class ParameterFit:
    """A refined parameter vector, and the names of the parameters that are still free."""

    def __init__(
        self, problem: RefinementProblem, initial_parameters: Float64Array, free_names: set[str]
    ) -> None:
        self.problem, self.parameters = problem, initial_parameters
        self.standard_errors: dict[str, float] = {}
        self._free_names = free_names
        self._initial_parameters = initial_parameters.copy()
        self._refine_parameters()

    def select_model(self, is_near_standard_unit: bool) -> bool:
        """Fix parameters at standard values where those fit, and at defaults where they are unobservable.

        Return whether the gyro is usable.
        """
        if "lens" in self._free_names:
            self._try_barrel_distortion()
        refined_names = set(self._free_names)
        if "gyro_scale" in self._free_names:
            log_unit_scale = self._find_nearest_log_unit_scale()
            scale_deviation = self.parameters[LOG_SCALE_INDEX] - log_unit_scale
            is_lens_free = "lens" in self._free_names
            tolerance = _SIGNIFICANCE_SIGMAS * self.standard_errors["gyro_scale"] + (
                _UNIT_TOLERANCE_WITH_FREE_LENS if is_lens_free else _UNIT_TOLERANCE_WITH_FIXED_LENS
            )
            if is_near_standard_unit and abs(scale_deviation) < tolerance:
                self.parameters[LOG_FOCAL_INDEX] += scale_deviation * is_lens_free
                self._fix_parameter("gyro_scale", log_unit_scale)
            elif is_near_standard_unit and self._try_standard_unit():
                refined_names = set(self._free_names)
            elif self._is_uncertain("gyro_scale") and is_lens_free:
                self.parameters[LOG_SCALE_INDEX] += self.parameters[LOG_FOCAL_INDEX]
                self._fix_parameter("lens", 0.0)
                del self.standard_errors["lens"]
        if "drift" in self._free_names and self._is_insignificant("drift"):
            self._fix_parameter("drift", 0.0)
            if self.standard_errors["drift"] > MAX_STANDARD_ERRORS["drift"]:
                del self.standard_errors["drift"]
        if self._is_uncertain("camera_from_gyro"):
            return False
        if "camera_from_gyro" in self._free_names:
            permutation, angle_rad = find_axis_aligned_extrinsics(
                self.problem.compute_extrinsics(self.parameters)
            )
            if angle_rad < _TILT_SIGNIFICANCE_SIGMAS * self.standard_errors["camera_from_gyro"]:
                self.problem = replace(self.problem, camera_from_gyro=permutation)
                self._fix_parameter("camera_from_gyro", 0.0)
        if self._free_names != refined_names:
            self._refine_parameters()
        # An uncertain estimate is retained if it differs significantly from the default.
        unobservable_names = {
            name
            for name in ("readout_s", "lens", "ois_gain")
            if self._is_uncertain(name) and self._is_insignificant(name)
        }
        for name in unobservable_names:
            self._fix_parameter(name, 0.0)
            del self.standard_errors[name]
        if unobservable_names:
            self._refine_parameters()
        return not (self._is_uncertain("offset_s") or self._is_uncertain("gyro_scale"))

    def _refine_parameters(self) -> None:
        is_free = np.zeros(PARAMETER_COUNT, bool)
        for name in self._free_names:
            is_free[PARAMETER_INDICES[name]] = True
        self.parameters, standard_errors = refine_parameters(self.problem, self.parameters, is_free)
        self.standard_errors |= {
            name: float(np.max(standard_errors[PARAMETER_INDICES[name]])) for name in self._free_names
        }

    def _fix_parameter(self, name: str, value: float) -> None:
        self._free_names.discard(name)
        self.parameters[PARAMETER_INDICES[name]] = value

    def _is_uncertain(self, name: str) -> bool:
        """Return whether parameter `name` is free and its standard error exceeds its limit or is NaN."""
        return name in self._free_names and not self.standard_errors[name] <= MAX_STANDARD_ERRORS[name]

    def _is_insignificant(self, name: str) -> bool:
        """Return whether parameter `name` is statistically indistinguishable from 0."""
        magnitude = np.abs(self.parameters[PARAMETER_INDICES[name]]).max()
        return bool(magnitude < _SIGNIFICANCE_SIGMAS * self.standard_errors[name])

    def _find_nearest_log_unit_scale(self) -> float:
        return math.log(STANDARD_UNIT_SCALES[find_nearest_unit(math.exp(self.parameters[LOG_SCALE_INDEX]))])

    def _try_barrel_distortion(self) -> None:
        """Add barrel distortion to the model if significant. Unmodelled distortion biases the gyro scale."""
        pinhole_parameters, pinhole_errors = self.parameters.copy(), dict(self.standard_errors)
        self.parameters[BARREL_INDEX] = _MIN_BARREL
        self._free_names.add("barrel")
        self._refine_parameters()
        min_barrel = max(_MIN_BARREL, _BARREL_SIGNIFICANCE_SIGMAS * self.standard_errors["barrel"])
        if not min_barrel < self.parameters[BARREL_INDEX] < _MAX_BARREL:
            self._free_names.remove("barrel")
            self.parameters, self.standard_errors = pinhole_parameters, pinhole_errors

    def _try_standard_unit(self) -> bool:
        """Refit with the nearest standard unit, and accept that unless the free scale fits much better.

        With little roll, camera translation can bias the scale and the focal length together.
        """
        previous_parameters, previous_names = self.parameters, set(self._free_names)
        previous_errors = dict(self.standard_errors)
        self.parameters, self._free_names = self._initial_parameters.copy(), self._free_names - {"barrel"}
        self._fix_parameter("gyro_scale", self._find_nearest_log_unit_scale())
        self._refine_parameters()
        problem = self.problem
        cost_increase = problem.compute_cost(self.parameters) - problem.compute_cost(previous_parameters)
        if cost_increase < _MIN_NONSTANDARD_UNIT_EVIDENCE * problem.tracks.is_tracked.sum():
            self.standard_errors.pop("barrel", None)
            return True
        self.parameters, self._free_names = previous_parameters, previous_names
        self.standard_errors = previous_errors
        return False
