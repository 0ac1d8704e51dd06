"""Calibrates a live board in rounds while the user moves it, until the result is sufficient."""

from collections.abc import Callable

from steadyedge.board.hardware import Board
from steadyedge.board.recorder import BoardRecorder
from steadyedge.calibration.excitation import ExcitationMeter
from steadyedge.calibration.policy import ESSENTIAL_PARAMETERS, OPTIONAL_PARAMETERS, find_missing_parameters
from steadyedge.calibration.result import CalibrationResult
from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Rig
from steadyedge_bridge.errors import DeviceError, InputError, SteadyEdgeError

ROUND_DURATION_S = 10.0
_MAX_PARTIAL_ROUND_COUNT = 3
"""After this many successful rounds, an unexcited axis or an unobservable parameter is accepted.

This case occurs on a smooth road, for example.
"""
_MIN_TRACKED_FRACTION = 0.5


class InteractiveCalibration:
    """Estimates the parameters that `rig` lacks. A nominal focal length is only an initial value."""

    def __init__(self, board: Board, rig: Rig) -> None:
        if board.sensors is None:
            raise DeviceError(
                "There is no gyro to calibrate. Run `steadyedge doctor` to find the cause.",
                code="calibration.no_gyro",
            )
        self.recorder = BoardRecorder(board.camera, board.sensors, board.clock, track_features=True)
        self._sensors, self._is_gyro_right_handed = board.sensors, board.is_gyro_right_handed
        self._provided_keys = sorted((ESSENTIAL_PARAMETERS | {"gyro_scale"}) - find_missing_parameters(rig))
        # Drivers report rad/s. On a vehicle, a free scale would be confounded with the focal length.
        self._rig = rig.with_calibration(gyro_scale=board.rig.calibration.gyro_scale)
        self._nominal_lens = board.rig.lens or Lens.create_pinhole(board.camera.info.size)
        self.excitation = ExcitationMeter(self._nominal_lens.focal_px[0], board.camera.info.fps)

    def run_rounds(
        self,
        timeout_s: float,
        on_frame: Callable[[float], object] = lambda elapsed_s: None,
        on_retry: Callable[[str], object] = lambda reason: None,
    ) -> CalibrationResult:
        """Return the accepted result, and publish its diagnostics.

        `on_frame` receives the elapsed seconds, and `on_retry` the reason why a round was insufficient.
        """
        elapsed_s, success_count, accepted_result = 0.0, 0, None
        while True:
            duration_s = min(ROUND_DURATION_S, timeout_s - elapsed_s)
            for round_elapsed_s in self.recorder.iter_steps(duration_s):
                self.excitation.add_flow(self.recorder.window.flows[-1])
                on_frame(elapsed_s + round_elapsed_s)
            elapsed_s += duration_s
            result = self.recorder.estimate_parameters(
                self._rig, self._nominal_lens, is_gyro_right_handed=self._is_gyro_right_handed
            )
            if result.estimates:
                accepted_result, success_count = result, success_count + 1
                if self._is_complete(result) or success_count == _MAX_PARTIAL_ROUND_COUNT:
                    break
            if elapsed_s >= timeout_s:
                break
            on_retry(str(self._diagnose_failure(result)))
        if accepted_result is None:
            error = self._diagnose_failure(result)
            raise type(error)(f"No calibration after {timeout_s:g} s. {error}", code=error.code)
        accepted_result.publish_diagnostics()
        return accepted_result

    def _is_complete(self, result: CalibrationResult) -> bool:
        has_all_values = set(result.unobservable_parameters) <= OPTIONAL_PARAMETERS
        return has_all_values and not self.excitation.incomplete_axes

    def _diagnose_failure(self, result: CalibrationResult) -> SteadyEdgeError:
        excitation = self.excitation
        if not self._sensors.health()["gyro"].connected:
            return DeviceError(
                "The gyro has stopped responding: check its wiring.", code="calibration.gyro_disconnected"
            )
        if excitation.tracked_frame_count < excitation.frame_count * _MIN_TRACKED_FRACTION:
            return InputError(
                "The image is too dark, blurred or featureless to track: add light, and aim at more texture.",
                code="calibration.tracking_failed",
            )
        if result.is_gyro_mismatched:
            hint = f", or check {' and '.join(self._provided_keys)} in the rig" if self._provided_keys else ""
            return DeviceError(
                f"The gyro does not match the optical flow: mount it rigidly on the camera{hint}.",
                code="calibration.gyro_mismatch",
            )
        if excitation.incomplete_axes:
            return InputError(
                f"More motion is needed: {'; '.join(excitation.incomplete_axes)}.",
                code="calibration.insufficient_motion",
            )
        return InputError(
            "Faster motion is needed, with distant objects in view.", code="calibration.motion_too_slow"
        )
