"""Calibrates from a recording, decoding only as many frames as needed."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from steadyedge.calibration.policy import needs_calibration
from steadyedge.calibration.result import CalibrationResult
from steadyedge.calibration.window import CalibrationWindow
from steadyedge.rig.schema import Rig
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples

_MAX_ATTEMPT_COUNT = 30
_MAX_MISMATCH_COUNT = 4


def calibrate(
    rig: Rig, frames: Callable[[], Iterable[Frame]], gyro: GyroSamples | None, ois: OisSamples | None
) -> CalibrationResult:
    """Estimate the parameters that `rig` lacks. `frames` is not called if no calibration is needed."""
    if gyro is None:
        return CalibrationResult(rig)
    return calibrate_stream(rig, frames, lambda *_: (gyro, ois), has_ois=bool(ois))


def calibrate_stream(
    rig: Rig,
    frames: Callable[[], Iterable[Frame]],
    read_samples: Callable[[int, int], tuple[GyroSamples, OisSamples | None]],
    *,
    has_ois: bool,
) -> CalibrationResult:
    """Calibrate as `calibrate` does, but read the sensor samples on demand.

    `read_samples` receives the first and the last frame time of each window, in increasing order.
    """
    if not needs_calibration(rig, has_ois=has_ois, has_readout_time=False):
        return CalibrationResult(rig)
    frame_iterator = iter(frames())
    first_frame = next(frame_iterator, None)
    if first_frame is None:
        raise InputError("Cannot calibrate: `frames` yielded no frame.", code="calibration.no_frames")
    if not needs_calibration(rig, has_ois=has_ois, has_readout_time=first_frame.readout_ns is not None):
        return CalibrationResult(rig)

    attempts: list[CalibrationResult] = []
    for window in _iter_windows(chain([first_frame], frame_iterator), first_frame.size):
        gyro, ois = read_samples(window.timings[0].time_ns, window.timings[-1].time_ns)
        attempts.append(
            window.estimate_parameters(rig, first_frame.size, gyro, ois, offset_origin_ns=first_frame.time_ns)
        )
        if (
            attempts[-1].estimates
            or len(attempts) == _MAX_ATTEMPT_COUNT
            or sum(attempt.is_gyro_mismatched for attempt in attempts) == _MAX_MISMATCH_COUNT
        ):
            break
    result = max(attempts, key=lambda attempt: (bool(attempt.estimates), attempt.is_gyro_mismatched))
    result.publish_diagnostics()
    return result


def _iter_windows(frames: Iterable[Frame], frame_size: tuple[int, int]) -> Iterator[CalibrationWindow]:
    """Split `frames` into consecutive, non-overlapping windows."""
    from steadyedge.tracking.tracker import FeatureTracker

    tracker = FeatureTracker(frame_size)
    window = CalibrationWindow(tracker)
    for frame in frames:
        window.add_frame(frame)
        if window.is_full:
            yield window
            window = CalibrationWindow(tracker)
    if window.timings:
        yield window
