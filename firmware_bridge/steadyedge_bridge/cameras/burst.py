"""Captures frames at requested exposures from a camera that delays, and sometimes skips, controls."""

from collections.abc import Generator, Sequence
from threading import Event

from steadyedge_bridge.cameras.driver import CameraInfo, Driver, Exposure, TemporalDenoiser
from steadyedge_bridge.cameras.exposure import (
    MAX_LATENCY_FRAMES_WITH_METADATA,
    MAX_LATENCY_FRAMES_WITHOUT_METADATA,
    ExposureControl,
    SoftwareAutoExposure,
    differs_by_factor,
)
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.records import Frame

_MAX_ATTEMPTS = 3
_EXPOSURE_TOLERANCE_NS = 100_000
"""The tolerance spans a few line times, since sensors quantize the exposure time to whole lines."""
_EXPOSURE_RELATIVE_TOLERANCE = 0.02
_GAIN_TOLERANCE_FACTOR = 1.3
"""The maximum ratio of reported and requested gain. It allows for the digital gain that the ISP adds."""
_ALTERED_BRIGHTNESS_FACTOR = 1.2
_STABLE_BRIGHTNESS_FACTOR = 1.15
FrameCoroutine = Generator[None, Frame, None]


class Burst:
    """A burst in progress. Each `read` of the camera advances it, and any thread may inspect it."""

    def __init__(self, exposures: Sequence[Exposure], info: CameraInfo) -> None:
        self.exposures = _compute_feasible_exposures(exposures, info)
        """The exposures sent to the camera: clamped to its limits, and distinguishable from each other."""
        self.frames: list[Frame] = []
        """One frame per element of `exposures`. The list is empty until all frames have been captured."""
        self.attempt_count = 0
        self.done = Event()
        """Set when the camera's settings have been restored, on success or failure."""
        self._camera_name = info.name
        self._altered_frame_times_ns: set[int] = set()
        self._coroutine: FrameCoroutine | None = None

    def owns(self, frame: Frame) -> bool:
        """Return whether the burst altered the exposure of `frame`, which excludes it from the video."""
        return frame.time_ns in self._altered_frame_times_ns

    def result(self) -> list[Frame]:
        """Return the frames of a finished burst, or raise `DeviceError` if it failed."""
        if self.frames:
            return self.frames
        if self.attempt_count == _MAX_ATTEMPTS:
            raise DeviceError(
                f"{self._camera_name}: the camera did not deliver the requested exposures in "
                f"{_MAX_ATTEMPTS} attempts. Retry the burst.",
                code="burst.exposures_not_applied",
            )
        raise DeviceError(
            f"{self._camera_name}: the camera stopped during the burst. Retry the burst.",
            code="burst.interrupted",
        )

    def process_frame(self, frame: Frame, control: ExposureControl) -> None:
        """Advance the burst's state machine with `frame`. Only the camera calls this method."""
        if self._coroutine is None:
            self._coroutine = self._run_attempts(control)
            next(self._coroutine)
            return
        try:
            self._coroutine.send(frame)
        except StopIteration:
            self.done.set()

    def abort(self) -> None:
        """End the burst and restore the camera's settings. Only the camera calls this method."""
        if self._coroutine is not None:
            self._coroutine.close()
        self.done.set()

    def _run_attempts(self, control: ExposureControl) -> FrameCoroutine:
        while isinstance(control, SoftwareAutoExposure) and control.pending_exposure is not None:
            yield
        video_exposure = control.current_exposure
        assert video_exposure is not None
        _set_burst_processing(control.driver, True)
        try:
            while not self.frames and self.attempt_count < _MAX_ATTEMPTS:
                self.attempt_count += 1
                if isinstance(control, SoftwareAutoExposure):
                    yield from self._capture_by_brightness(control, video_exposure)
                else:
                    yield from self._capture_by_metadata(control, video_exposure)
        finally:
            control.resume_control(video_exposure)
            _set_burst_processing(control.driver, False)

    def _capture_by_metadata(self, control: ExposureControl, video_exposure: Exposure) -> FrameCoroutine:
        """Pipeline the exposure requests on consecutive frames, to minimize the number of altered frames."""
        schedule = [exposure for exposure in self.exposures for _ in range(self.attempt_count)]
        schedule = [schedule[0], *schedule, video_exposure]
        captured_frames: dict[int, Frame] = {}
        has_altered_frame = False
        for frame_index in range(len(schedule) + MAX_LATENCY_FRAMES_WITH_METADATA):
            if frame_index < len(schedule):
                control.request_exposure(schedule[frame_index])
            frame = yield
            actual_exposure = Exposure(frame.exposure_ns, frame.gain or 1.0)
            matching_indices = [
                index
                for index, requested_exposure in enumerate(self.exposures)
                if _is_exposure_close(actual_exposure, requested_exposure)
            ]
            if len(captured_frames) in matching_indices:
                captured_frames[len(captured_frames)] = frame
            elif len(captured_frames) - 1 in matching_indices:
                # Prefer the later frame, which is closer in time to the next exposure.
                captured_frames[len(captured_frames) - 1] = frame
            if not self.frames and len(captured_frames) == len(self.exposures):
                self.frames = list(captured_frames.values())
            if not _is_exposure_close(actual_exposure, video_exposure) and (
                matching_indices or has_altered_frame
            ):
                self._altered_frame_times_ns.add(frame.time_ns)
                has_altered_frame = True
            elif frame_index >= len(schedule) and has_altered_frame and (self.frames or not matching_indices):
                return

    def _capture_by_brightness(
        self, control: SoftwareAutoExposure, video_exposure: Exposure
    ) -> FrameCoroutine:
        """Hold each exposure until the brightness has changed and stabilized, and retain its last frame."""
        captured_frames: dict[int, Frame] = {}
        video_brightness = control.brightness
        for index, requested_exposure in enumerate([*self.exposures, video_exposure]):
            control.request_exposure(requested_exposure)
            for _ in range(MAX_LATENCY_FRAMES_WITHOUT_METADATA + 4):
                previous_brightness, was_applied = control.brightness, control.pending_exposure is None
                frame = yield
                if control.current_exposure != video_exposure or differs_by_factor(
                    control.brightness, video_brightness, _ALTERED_BRIGHTNESS_FACTOR
                ):
                    self._altered_frame_times_ns.add(frame.time_ns)
                if differs_by_factor(control.brightness, previous_brightness, _STABLE_BRIGHTNESS_FACTOR):
                    continue
                if was_applied:
                    if not control.was_request_ignored and len(captured_frames) == index < len(
                        self.exposures
                    ):
                        captured_frames[index] = frame
                    break
                if control.pending_exposure is not None and index - 1 in captured_frames:
                    captured_frames[index - 1] = frame
            if not self.frames and len(captured_frames) == len(self.exposures):
                self.frames = list(captured_frames.values())


def _set_burst_processing(driver: Driver, is_bursting: bool) -> None:
    """Lock white balance and suspend temporal denoising while `is_bursting`, as restoration requires."""
    driver.hold_colour(is_bursting)
    if isinstance(driver, TemporalDenoiser):
        driver.suspend_denoising(is_bursting)


def _is_exposure_close(actual: Exposure, requested: Exposure) -> bool:
    tolerance_ns = _EXPOSURE_TOLERANCE_NS + _EXPOSURE_RELATIVE_TOLERANCE * requested.time_ns
    is_time_close = abs(actual.time_ns - requested.time_ns) <= tolerance_ns
    return is_time_close and not differs_by_factor(actual.gain, requested.gain, _GAIN_TOLERANCE_FACTOR)


def _compute_feasible_exposures(exposures: Sequence[Exposure], info: CameraInfo) -> list[Exposure]:
    if not exposures or not all(exposure.time_ns > 0 and exposure.gain > 0 for exposure in exposures):
        raise ValueError(f"`exposures` must be non-empty, with positive time_ns and gain, got {exposures!r}")
    if info.exposure_range_ns is None:
        raise DeviceError(
            f"{info.name}: the camera has no manual exposure control, which bursts require. "
            "Use a different camera.",
            code="burst.unsupported",
        )
    clamped_exposures = [info.clamp_exposure(exposure) for exposure in exposures]
    if info.has_metadata:
        return clamped_exposures
    if not info.gain_is_known:
        gain = max(clamped_exposures, key=lambda exposure: exposure.time_ns).gain
        return [Exposure(exposure.time_ns, gain) for exposure in clamped_exposures]
    # Frames are identified by brightness, so reduce the shorter exposure's gain if two are equally bright.
    for pair_index in range(len(clamped_exposures) - 1):
        short_index, long_index = sorted(
            (pair_index, pair_index + 1), key=lambda index: clamped_exposures[index].time_ns
        )
        short_exposure, long_exposure = clamped_exposures[short_index], clamped_exposures[long_index]
        if not differs_by_factor(short_exposure.total_exposure, long_exposure.total_exposure, 2):
            time_ns = short_exposure.time_ns
            clamped_exposures[short_index] = info.clamp_exposure(
                Exposure(time_ns, long_exposure.total_exposure / 2 / time_ns)
            )
    return clamped_exposures
