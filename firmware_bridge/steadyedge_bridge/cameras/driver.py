"""The interface of a camera driver. `DrivenCamera` adds timestamping, exposure control and bursts to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.records import Frame

MAX_EXPOSURE_DUTY_CYCLE = 0.95
"""The maximum exposure time, as a fraction of the frame period."""


class CameraStalled(DeviceError):
    """The camera has stopped delivering frames. `reopen` may recover it."""


@dataclass(frozen=True)
class Exposure:
    time_ns: int
    gain: float = 1.0

    @property
    def total_exposure(self) -> float:
        """The product of exposure time and gain, which is proportional to image brightness."""
        return self.time_ns * self.gain


@dataclass(frozen=True)
class CameraInfo:
    """The properties of an open camera in its current mode."""

    name: str
    size: tuple[int, int]
    period_ns: int
    focal_px: float | None = None
    """The nominal focal length of the stock lens in this mode and crop: an initial value for calibration."""
    readout_ns: int | None = None
    exposure_range_ns: tuple[int, int] | None = None
    """The exposure times that a burst may request, or None if exposure is not controllable."""
    exposure_step_ns: int = 1
    gain_range: tuple[float, float] = (1.0, 1.0)
    gain_is_known: bool = True
    """False if the gain control is unitless, so that only the order of gain values is meaningful."""
    has_metadata: bool = False
    """Whether frames carry their exposure and a sensor timestamp, rather than only an arrival time."""
    exposure_values_ns: tuple[int, ...] = ()
    """The discrete supported exposure times, ascending. Empty if all of `exposure_range_ns` is supported."""
    max_auto_gain: float = 8.0
    """The highest gain that the camera's own auto-exposure selects. Used only if `has_metadata`."""
    view_fraction: float = 1.0
    """The ratio of the sensor width that a frame covers to the width that a full-resolution still covers."""
    mode_crop_factor: float = 1.0
    """The factor by which the sensor mode narrows the field of view, for this aspect ratio."""
    can_scan_focus: bool = False
    """Whether the lens is motorized and `focus` is "locked". The driver is then a `FocusScanner`."""

    @property
    def fps(self) -> float:
        return 1e9 / self.period_ns

    def clamp_exposure(self, requested: Exposure) -> Exposure:
        """Return the supported exposure nearest to `requested`. Gain compensates for a clamped `time_ns`."""
        min_ns, max_ns = self.exposure_range_ns or (requested.time_ns, requested.time_ns)
        time_ns = max(min(requested.time_ns, max_ns) // self.exposure_step_ns * self.exposure_step_ns, min_ns)
        time_ns = max(
            (supported_ns for supported_ns in self.exposure_values_ns if supported_ns <= time_ns),
            default=time_ns,
        )
        gain = min(max(requested.total_exposure / time_ns, self.gain_range[0]), self.gain_range[1])
        return Exposure(time_ns, gain)


@dataclass(frozen=True)
class Capture:
    """A frame from a driver. `frame.time_ns` is the device's timestamp, after the first row's exposure."""

    frame: Frame
    sequence: int | None = None
    """The device's frame counter, which includes dropped frames."""
    duration_ns: int = 0
    """This frame's period, if the device reports it."""


@dataclass(frozen=True)
class StillMode:
    """Requests full resolution, with denoising and sharpening disabled."""

    first: Exposure
    """The initial exposure of the stream."""
    longest_ns: int
    """The maximum exposure time that will be requested."""


class Driver(Protocol):
    info: CameraInfo
    """The camera's properties. All fields are valid after the first successful `grab`."""

    def open(self, still: StillMode | None = None) -> None:
        """Start streaming. The caller must call `close` even if `open` raises."""

    def grab(self, timeout_ns: int) -> Capture | None:
        """Return the next frame, which owns its pixel buffers, or None on timeout."""

    def expose(self, time_ns: int | None, gain: float | None) -> None:
        """Set `time_ns` and `gain` for subsequent frames. None selects automatic, if `info.has_metadata`."""

    def hold_colour(self, held: bool) -> None:
        """Lock the white balance if `held`, otherwise restore the configured white-balance mode."""

    def close(self) -> None:
        """Release the device. Does nothing if it is not open."""


@runtime_checkable
class TemporalDenoiser(Protocol):
    """A `Driver` whose image processor blends each frame with earlier ones."""

    def suspend_denoising(self, is_suspended: bool) -> None:
        """Disable denoising for subsequent frames if `is_suspended`, otherwise restore the stream's mode."""


@runtime_checkable
class FocusScanner(Protocol):
    """A `Driver` that can run a single autofocus scan."""

    def scan_focus(self, read_frame: Callable[[], object]) -> float | None:
        """Implement `Camera.scan_focus`. Each call of `read_frame` advances the stream by one frame."""
