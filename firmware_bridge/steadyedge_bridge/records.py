"""Records from devices, files and the simulator. Times are integer nanoseconds on the monotonic clock."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, final

import numpy as np
from numpy.typing import NDArray

from steadyedge_bridge.i420 import split_i420_buffer

Float64Array = NDArray[np.float64]
Float32Array = NDArray[np.float32]
TimestampArray = NDArray[np.int64]
Plane = NDArray[Any]
"""A 2D array of uint8 pixels, or of uint16 for 10-bit video. Rows are contiguous and may be padded."""


@dataclass(frozen=True)
class Colour:
    """The YUV-to-RGB matrix and the quantization range."""

    matrix: Literal["bt601", "bt709", "bt2020"] = "bt601"
    full_range: bool = False


@dataclass(frozen=True, eq=False)
class Frame:
    """A YUV420 image. The chroma planes are half the size of `y`, rounded up."""

    y: Plane
    u: Plane
    v: Plane
    time_ns: int
    """The start of the first row's exposure."""
    exposure_ns: int = 0
    """The exposure time, or zero if unknown."""
    readout_ns: int | None = None
    """The rolling-shutter time from the first row to the last, if reported. Negative if read bottom-up."""
    gain: float | None = None
    """The product of analogue and digital gain, if reported."""
    colour: Colour = Colour()
    _owned_planes: tuple[Plane, Plane, Plane] | None = field(default=None, repr=False, kw_only=True)
    """The planes that `as_owned` marked. A flag would stay set after `dataclasses.replace` of a plane."""

    def __post_init__(self) -> None:
        planes = self._owned_planes
        if planes and not (planes[0] is self.y and planes[1] is self.u and planes[2] is self.v):
            object.__setattr__(self, "_owned_planes", None)

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) of the luma plane, in pixels."""
        return self.y.shape[1], self.y.shape[0]

    @classmethod
    def from_bgr(cls, image: NDArray[Any], time_ns: int, exposure_ns: int = 0) -> "Frame":
        """Copy an 8-bit greyscale, BGR or BGRA OpenCV image of any size."""
        from steadyedge_bridge.bgr import convert_bgr_to_yuv420  # Deferred, because it imports OpenCV.

        (y, u, v), is_full_range = convert_bgr_to_yuv420(image)
        return cls(
            y, u, v, int(time_ns), int(exposure_ns), colour=Colour(full_range=is_full_range)
        ).as_owned()

    @classmethod
    def from_i420(
        cls,
        buffer: NDArray[Any],
        size: tuple[int, int],
        time_ns: int,
        exposure_ns: int = 0,
        *,
        colour: Colour = colour,
    ) -> "Frame":
        """Copy an I420 buffer of shape (height * 3 / 2, stride), such as a picamera2 "YUV420" array.

        `size` is the image's (width, height), without the row padding.
        """
        return cls(*split_i420_buffer(buffer, size), int(time_ns), int(exposure_ns), colour=colour).to_owned()

    def as_owned(self) -> "Frame":
        """Mark the planes as immutable, so that `to_owned` does not copy them."""
        return self if self._owned_planes else replace(self, _owned_planes=(self.y, self.u, self.v))

    def to_owned(self) -> "Frame":
        """Return a frame that is safe to retain: `self` if `as_owned` marked it, and otherwise a copy."""
        if self._owned_planes:
            return self
        return replace(self, y=self.y.copy(), u=self.u.copy(), v=self.v.copy()).as_owned()

    def to_bgr(self) -> NDArray[np.uint8]:
        """Return the image as 8-bit BGR."""
        from steadyedge_bridge.bgr import convert_yuv420_to_bgr

        return convert_yuv420_to_bgr((self.y, self.u, self.v), self.colour.matrix, self.colour.full_range)


@final
@dataclass(frozen=True, eq=False)
class GyroSamples:
    """A batch of IMU samples in the sensor's axes, without bias correction."""

    time_ns: TimestampArray
    rate_rad_s: Float64Array
    """Angular velocity, shape (sample_count, 3)."""
    accel_m_s2: Float64Array | None = None


@final
@dataclass(frozen=True, eq=False)
class OisSamples:
    """A batch of lens positions in sensor units. The rig's `ois_gain` converts them to pixels."""

    time_ns: TimestampArray
    position: Float64Array
    """The lens positions, shape (sample_count, 2)."""
