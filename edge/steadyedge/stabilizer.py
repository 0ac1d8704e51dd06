"""Electronic image stabilization of a frame stream: feature tracker, pose core and warp."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steadyedge.core.pose_core import PoseCore
from steadyedge.core.record_processor import RecordProcessor
from steadyedge.core.records import FrameRecord, FrameTransform, Record
from steadyedge.core.status import CoreStatus
from steadyedge.geometry.lens import Lens
from steadyedge.geometry.limits import check_image_size
from steadyedge.geometry.rotation import matrix_from_quaternion
from steadyedge.motion.records import NO_FLOW, FrameTiming
from steadyedge.rig.schema import Rig
from steadyedge.tracking.tracker import FeatureTracker
from steadyedge.warp.warper import Warper
from steadyedge_bridge.diagnostics import Diagnostic, publish_diagnostic
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import Float64Array, Frame, GyroSamples, OisSamples, TimestampArray

_MAX_UNREPORTED_FRAMES_WITHOUT_GYRO = 2


@dataclass(frozen=True, eq=False)
class SteadyFrame:
    """A stabilized frame, and the geometry that maps it to its input."""

    frame: Frame
    """The stabilized pixels, which the caller owns, with the input's time, exposure and gain."""
    shot: FrameTransform
    """The frame's poses and warp mesh."""
    input_frame: Frame
    """The frame that was warped. For a synthesized frame it has the last real frame's pixels."""

    @classmethod
    def from_input(cls, input_frame: Frame, transform: FrameTransform, warper: Warper) -> "SteadyFrame":
        """Warp `input_frame` with the mesh of `transform`."""
        mesh, output_size = transform.mesh, (transform.lens.width, transform.lens.height)
        y, u, v = warper.warp_frame(input_frame, mesh.input_px, mesh.cell_px, output_size)
        frame = replace(input_frame, y=y, u=u, v=v, time_ns=transform.time_ns).as_owned()
        return cls(frame, transform, input_frame)

    @property
    def time_ns(self) -> int:
        """The input frame's capture time."""
        return self.frame.time_ns

    @property
    def lens(self) -> Lens:
        """The virtual camera's intrinsics: the input lens, zoomed by the crop."""
        return self.shot.lens

    @property
    def world_from_virtual(self) -> Float64Array:
        """The virtual camera's rotation matrix. The world frame is the first real pose, and it drifts."""
        return matrix_from_quaternion(self.shot.world_from_virtual)

    @property
    def world_from_real(self) -> Float64Array:
        """The real camera's rotation matrix, at the mid-exposure time of the middle row."""
        return matrix_from_quaternion(self.shot.world_from_real)

    def to_bgr(self) -> NDArray[np.uint8]:
        return self.frame.to_bgr()

    def input_from_output(self, points_px: ArrayLike) -> Float64Array:
        """Map the output pixels `points_px`, of shape (..., 2), to input pixels."""
        return self.shot.mesh.input_from_output(points_px)

    def bearings(self, points_px: ArrayLike) -> Float64Array:
        """Return the unit direction vectors, in world axes, of the output pixels `points_px`, (..., 2)."""
        return self.lens.rays_from_pixels(points_px) @ self.world_from_virtual.T


class Stabilizer:
    """Stabilizes a stream of frames, with one output for each input, `lookahead` frames later.

    `settings` are fields of `Stabilization`, such as `lookahead` and `crop`. An omitted or None setting has
    the rig's value. `on_record` is called with each record immediately before the pose core receives it,
    which is sufficient for an exact replay. An instance is not thread-safe.
    """

    def __init__(
        self,
        rig: Rig | None = None,
        *,
        threads: int = 1,
        on_record: Callable[[Record], None] | None = None,
        **settings: Any,
    ) -> None:
        self.rig = (rig or Rig()).with_stabilization(**settings)
        self._processor = RecordProcessor(self.rig, on_record=on_record)
        self._warper = Warper(threads)
        self._pending_frames: deque[Frame | None] = deque()
        self._last_frame: Frame | None = None
        self._output_frame_count = 0
        self._has_gyro_samples = False

    def push_gyro(self, time_ns: ArrayLike, rate_rad_s: ArrayLike) -> None:
        """Add gyro samples, with shapes (n,) and (n, 3), in the gyro's axes and on the gyro's clock."""
        self.push_record(GyroSamples(*_validate_samples("push_gyro", time_ns, rate_rad_s, 3)))

    def push_ois(self, time_ns: ArrayLike, position: ArrayLike) -> None:
        """Add OIS lens positions, with shapes (n,) and (n, 2), on the gyro's clock."""
        self.push_record(OisSamples(*_validate_samples("push_ois", time_ns, position, 2)))

    def push_record(self, record: GyroSamples | OisSamples | Rig) -> None:
        """Add samples, which are not copied, or switch to another rig's lens and calibration."""
        self._has_gyro_samples |= isinstance(record, GyroSamples)
        self._processor.push_record(record)

    def gyro_needed_until_ns(self, frame: Frame) -> int:
        """Return the gyro-clock time up to which gyro and OIS samples should be pushed before `frame`."""
        return self._processor.compute_window_end_ns(FrameTiming.from_frame(frame))

    def push_frame(self, frame: Frame, *, use_flow: bool = True, show: bool = True) -> list[SteadyFrame]:
        """Add `frame` and return the outputs that are now complete.

        Planes that the caller allocated are copied, so they may be refilled as soon as this returns.
        For load shedding, `use_flow=False` skips the optical flow and `show=False` skips the frame's output.
        """
        core = self._processor.core or self._start_core(frame.size)
        if frame.size != self._frame_size:
            raise InputError(
                f"The frame size changed from {_format_size(self._frame_size)} to {_format_size(frame.size)} "
                f"at frame {self._processor.input_frame_count}. Stabilize each size separately.",
                code="frame.size_changed",
            )
        timing, flow = FrameTiming.from_frame(frame), NO_FLOW
        if use_flow:
            predict_positions = partial(core.predict_points_px, timing)
            flow = self._tracker.track_frame(
                frame.y, predict_positions, is_gyro_prediction=core.is_using_gyro
            )
        else:
            self._tracker.reset()
        self._last_frame = frame = frame.to_owned()
        return self._push_frame_record(FrameRecord(timing, flow), frame if show else None)

    def synthesize_frame(self, time_ns: int, *, show: bool = True) -> list[SteadyFrame]:
        """Fill a frame period that has no usable image by warping the last frame to the period's pose.

        The synthesized frame is counted in `frames_in`.
        """
        if self._last_frame is None:
            raise ConfigError(
                "synthesize_frame has no source frame. Call push_frame first.", code="frame.no_source"
            )
        frame = replace(self._last_frame, time_ns=int(time_ns))
        record = FrameRecord(FrameTiming.from_frame(frame), NO_FLOW, is_synthesized=True)
        return self._push_frame_record(record, frame if show else None)

    def flush(self) -> list[SteadyFrame]:
        """Return the outputs of all frames in the look-ahead buffer."""
        return self._warp_pending_frames(self._processor.flush())

    def close(self) -> None:
        """Stop the warp's worker threads, which exist if `threads` is above 1."""
        self._warper.close()

    @property
    def status(self) -> CoreStatus | None:
        """A read-only view of the pose core, or None before the first frame."""
        return self._processor.core.status if self._processor.core else None

    def serialize_state(self) -> str:
        """Return the pose core's state as JSON. It requires that `status` is not None."""
        assert self._processor.core is not None
        return self._processor.core.serialize_state()

    def stats(self) -> dict[str, Any]:
        """Return the statistics of the run, as `--stats` writes them."""
        stats = self._processor.get_stats(self._output_frame_count)
        if (status := self.status) is not None:
            stats["gyro_samples_rejected"] = status.rejected_gyro_sample_count
            if stats["frames_with_gyro"]:
                stats |= {"offset_s": status.time_offset_s, "camera_bias_rad_s": list(status.gyro_bias_rad_s)}
        return stats

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """A summary of the gyro problems since the start of the run."""
        if (status := self.status) is None or not self._has_gyro_samples:
            return []
        if not status.has_gyro_extrinsics:
            if "camera_from_gyro" in self.rig.calibration.unrevealed:
                return []  # Calibration has already reported `camera_from_gyro` as unobservable.
            message = (
                "The gyro is not used, because the rig has no camera_from_gyro. "
                "`steadyedge calibrate` estimates it."
            )
            return [Diagnostic("gyro.extrinsics_unknown", "warning", message)]
        stats = self.stats()
        frame_count = stats["frames_in"] - len(self._pending_frames) - stats["frames_with_gyro"]
        if stats["gyro_set_aside"]:
            message = (
                f"The gyro disagreed with the optical flow and was not used for {frame_count} frames. "
                "If the rig is from another recording, `steadyedge calibrate --rig` estimates this "
                "recording's time offset."
            )
            return [Diagnostic("gyro.rejected", "warning", message, {"frame_count": frame_count})]
        if frame_count > _MAX_UNREPORTED_FRAMES_WITHOUT_GYRO:
            message = (
                f"{frame_count} frames had no valid gyro samples, and were stabilized by optical flow only."
            )
            return [Diagnostic("gyro.samples_missing", "warning", message, {"frame_count": frame_count})]
        return []

    @property
    def notices(self) -> list[str]:
        """The messages of `diagnostics`."""
        return [diagnostic.text for diagnostic in self.diagnostics]

    def publish_diagnostics(self) -> None:
        """Send `diagnostics` to `logging`. Call it at the end of a run: the messages contain totals."""
        for diagnostic in self.diagnostics:
            publish_diagnostic(diagnostic)

    def _start_core(self, size: tuple[int, int]) -> PoseCore:
        check_image_size("The input", size)
        check_image_size("The output", self.rig.stabilization.size or size)
        lens = self.rig.lens
        if lens is not None and not lens.has_aspect_ratio(size):
            raise InputError(
                f"The rig's lens is for {_format_size((lens.width, lens.height))} and the frames are "
                f"{_format_size(size)}, a different aspect ratio. Calibrate this camera mode.",
                code="lens.aspect_ratio_mismatch",
            )
        self._frame_size, self._tracker = size, FeatureTracker(size)
        return self._processor.start_core(size)

    def _push_frame_record(self, record: FrameRecord, frame: Frame | None) -> list[SteadyFrame]:
        self._pending_frames.append(frame)
        return self._warp_pending_frames(self._processor.push_record(record))

    def _warp_pending_frames(self, transforms: list[FrameTransform]) -> list[SteadyFrame]:
        steady_frames = []
        for transform in transforms:
            if (frame := self._pending_frames.popleft()) is not None:
                steady_frames.append(SteadyFrame.from_input(frame, transform, self._warper))
        self._output_frame_count += len(steady_frames)
        return steady_frames


def stabilize_stream(
    stabilizer: Stabilizer,
    frames: Iterable[Frame],
    gyro: GyroSamples | None = None,
    ois: OisSamples | None = None,
) -> Iterator[SteadyFrame]:
    """Stabilize a recording with complete sensor logs, then publish the stabilizer's diagnostics.

    Each frame uses only the samples that it could use in a live run.
    """
    for samples in (gyro, ois):
        if samples is not None:
            stabilizer.push_record(samples)
    for frame in frames:
        yield from stabilizer.push_frame(frame)
    yield from stabilizer.flush()
    stabilizer.publish_diagnostics()


def _validate_samples(
    method_name: str, time_ns: ArrayLike, values: ArrayLike, column_count: int
) -> tuple[TimestampArray, Float64Array]:
    """Return `time_ns` as int64 and `values` as float64 copies, without samples at non-finite times."""
    timestamps_ns, values = np.atleast_1d(time_ns), np.array(values, np.float64, order="C")
    finite_mask = np.isfinite(timestamps_ns)
    if timestamps_ns.dtype.kind not in "iu" and np.any(timestamps_ns[finite_mask] % 1):
        raise InputError(
            f"{method_name}: time_ns has fractional values. Pass integer nanoseconds, not seconds.",
            code="samples.fractional_time",
        )
    if (
        timestamps_ns.ndim != 1
        or values.size != column_count * len(timestamps_ns)
        or (values.size and values.shape[-1] != column_count)
    ):
        raise InputError(
            f"{method_name}: expected shapes (n,) and (n, {column_count}), "
            f"got {timestamps_ns.shape} and {values.shape}.",
            code="samples.invalid_shape",
        )
    return timestamps_ns[finite_mask].astype(np.int64), values.reshape(-1, column_count)[finite_mask]


def _format_size(size: tuple[int, int]) -> str:
    return f"{size[0]}×{size[1]}"
