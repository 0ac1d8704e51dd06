"""Tracks and buffers the frames of one calibration attempt, and runs the solver on them."""

from collections import deque
from typing import TYPE_CHECKING

from steadyedge.calibration.result import CalibrationResult
from steadyedge.geometry.lens import Lens
from steadyedge.motion.records import NO_FLOW, Flow, FrameTiming
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples

if TYPE_CHECKING:
    from steadyedge.tracking.tracker import FeatureTracker

WINDOW_DURATION_NS = 20_000_000_000
MAX_WINDOW_FRAME_COUNT = 900
_MIN_WINDOW_FRAME_COUNT = 101


class CalibrationWindow:
    """The timing and optical flow of consecutive frames, without their pixels.

    With `retention_ns`, the window slides: frames that are older than that are evicted.
    """

    def __init__(self, tracker: "FeatureTracker | None" = None, retention_ns: int | None = None) -> None:
        self.timings: deque[FrameTiming] = deque()
        self.flows: deque[Flow] = deque()
        self._tracker, self._retention_ns = tracker, retention_ns

    @property
    def is_full(self) -> bool:
        frame_count = len(self.timings)
        return frame_count >= MAX_WINDOW_FRAME_COUNT or (
            frame_count >= _MIN_WINDOW_FRAME_COUNT
            and self.timings[-1].time_ns - self.timings[0].time_ns > WINDOW_DURATION_NS
        )

    def add_frame(self, frame: Frame) -> None:
        """Track and append `frame`. Without a tracker, only the frame's timing is recorded."""
        flow = self._tracker.track_frame(frame.y) if self._tracker else NO_FLOW
        self.add_flow(FrameTiming.from_frame(frame), flow)

    def add_flow(self, timing: FrameTiming, flow: Flow) -> None:
        """Append the `timing` and `flow` of a frame that has already been tracked."""
        self.timings.append(timing)
        self.flows.append(flow)
        while self._retention_ns and timing.time_ns - self.timings[0].time_ns > self._retention_ns:
            self.timings.popleft()
            self.flows.popleft()

    def estimate_parameters(
        self,
        rig: Rig,
        frame_size: tuple[int, int],
        gyro: GyroSamples,
        ois: OisSamples | None,
        *,
        nominal_lens: Lens | None = None,
        offset_origin_ns: int | None = None,
        frame_slice: slice = slice(None),
        is_gyro_right_handed: bool = False,
    ) -> CalibrationResult:
        """Estimate the parameters that `rig` lacks from the frames in `frame_slice`.

        `nominal_lens` is the initial estimate for a rig without a lens. `offset_origin_ns` is the time to
        which `offset_s` refers; by default, that of the first selected frame. `is_gyro_right_handed` excludes
        extrinsics with a reflection.
        """
        # These imports are deferred, because the modules load numba.
        from steadyedge.calibration.feature_tracks import FeatureTracks
        from steadyedge.calibration.solver import solve_calibration

        lens = (rig.lens or nominal_lens or Lens.create_pinhole(frame_size)).scale_to_size(frame_size)
        tracks = FeatureTracks.from_flows(
            lens, list(self.timings)[frame_slice], list(self.flows)[frame_slice]
        )
        return solve_calibration(
            rig,
            tracks,
            gyro,
            ois,
            tracks.start_ns if offset_origin_ns is None else offset_origin_ns,
            is_gyro_right_handed=is_gyro_right_handed,
        )
