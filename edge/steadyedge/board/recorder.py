"""Records a board's frame timing, optical flow and sensor samples in memory, without the pixels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from steadyedge.board.protocols import BoardCamera, BoardSensors
from steadyedge.calibration.result import CalibrationResult
from steadyedge.calibration.window import CalibrationWindow
from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Rig
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples
from steadyedge_bridge.sample_window import SampleWindow

if TYPE_CHECKING:
    from steadyedge.tracking.tracker import FeatureTracker

_FRAME_RETENTION_NS = 30_000_000_000
_SAMPLE_RETENTION_NS = 2 * _FRAME_RETENTION_NS
_POLL_INTERVAL_NS = 50_000_000


class BoardRecorder:
    """Retains the last 30 s of frame timing and sensor samples. `camera` and `sensors` may be None."""

    def __init__(
        self,
        camera: BoardCamera | None,
        sensors: BoardSensors | None,
        clock: Clock,
        *,
        track_features: bool = False,
    ) -> None:
        self.camera, self.sensors, self._clock = camera, sensors, clock
        tracker = _create_compiled_tracker(camera.info.size) if camera and track_features else None
        self.window = CalibrationWindow(tracker, _FRAME_RETENTION_NS)
        self.latest_frame: Frame | None = None
        self.dropped_frame_count = 0
        self.frame_age_ns = self.gyro_age_ns = 0
        """The time of reading minus the timestamp, for the latest frame and the latest gyro sample."""
        self._gyro_window = SampleWindow[GyroSamples](_SAMPLE_RETENTION_NS)
        self._ois_window = SampleWindow[OisSamples](_SAMPLE_RETENTION_NS)
        if sensors:
            sensors.start()

    @property
    def gyro(self) -> GyroSamples | None:
        return self._gyro_window.get_samples()

    @property
    def ois(self) -> OisSamples | None:
        return self._ois_window.get_samples()

    def record_for(self, duration_s: float) -> None:
        for _ in self.iter_steps(duration_s):
            pass

    def iter_steps(self, duration_s: float) -> Iterator[float]:
        """Record for `duration_s`, and yield the elapsed seconds after each frame or sensor poll."""
        start_ns = self._clock.now_ns()
        while (elapsed_s := (self._clock.now_ns() - start_ns) / 1e9) < duration_s:
            if self.camera:
                self._read_frame(self.camera)
            else:
                self._wait_for_samples()
            self._read_samples()
            yield elapsed_s

    def estimate_parameters(
        self,
        rig: Rig,
        nominal_lens: Lens | None = None,
        frame_slice: slice = slice(None),
        *,
        is_gyro_right_handed: bool = False,
    ) -> CalibrationResult:
        """Estimate the parameters that `rig` lacks. The arguments are those of `CalibrationWindow`."""
        gyro, frame = self.gyro, self.latest_frame
        if gyro is None or frame is None or len(list(self.window.timings)[frame_slice]) < 2:
            return CalibrationResult(rig)
        result = self.window.estimate_parameters(
            rig.with_calibration(drift=0.0),  # The camera and the gyro use the same clock.
            frame.size,
            gyro,
            self.ois,
            nominal_lens=nominal_lens,
            frame_slice=frame_slice,
            is_gyro_right_handed=is_gyro_right_handed,
        )
        return replace(result, rig=result.rig.with_calibration(drift=rig.calibration.drift))

    def _read_frame(self, camera: BoardCamera) -> None:
        previous_dropped_count = camera.frames_dropped
        frame = camera.read(timeout_s=1 + 2 / camera.info.fps)
        if self.latest_frame:  # Frame drops before the first frame are caused by compiling the tracker.
            self.dropped_frame_count += camera.frames_dropped - previous_dropped_count
        self.latest_frame, self.frame_age_ns = frame, self._clock.now_ns() - frame.time_ns
        self.window.add_frame(frame)

    def _wait_for_samples(self) -> None:
        deadline_ns = self._clock.now_ns() + _POLL_INTERVAL_NS
        if self.sensors:
            self.sensors.wait_for(deadline_ns, deadline_ns)
        self._clock.sleep_ns(deadline_ns - self._clock.now_ns())

    def _read_samples(self) -> None:
        gyro, ois = self.sensors.take() if self.sensors else (None, None)
        now_ns = self._clock.now_ns()
        if gyro:
            self._gyro_window.add_batch(gyro)
            self.gyro_age_ns = now_ns - int(gyro.time_ns[-1])
            if self.camera:
                self.camera.feed_gyro(gyro)
        if ois:
            self._ois_window.add_batch(ois)
        self._gyro_window.evict_expired_batches(now_ns)
        self._ois_window.evict_expired_batches(now_ns)


def _create_compiled_tracker(frame_size: tuple[int, int]) -> "FeatureTracker":
    """Return a tracker for `frame_size` whose kernels are compiled.

    Call this before the sensors start, because the compiler holds the GIL long enough to overflow a FIFO.
    """
    from steadyedge.tracking.tracker import FeatureTracker

    tracker = FeatureTracker(frame_size)
    noise_image = np.random.default_rng(0).integers(0, 256, frame_size[::-1], np.uint8)
    for _ in range(2):
        tracker.track_frame(noise_image)
    tracker.reset()
    return tracker
