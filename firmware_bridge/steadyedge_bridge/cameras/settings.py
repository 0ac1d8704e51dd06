"""The `[camera]` table of a rig file."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from steadyedge_bridge.settings import Settings

DEFAULT_FOCAL_RATIO = 0.8
"""The ratio of an unknown lens's focal length to the image's long side: a field of view of about 64°.
Exposure control multiplies it by the image width."""

DriverName = Literal["picamera2", "argus", "v4l2", "gstreamer"]
ImageDimension = Annotated[int, Field(ge=64, le=16384, multiple_of=2)]
Gain = Annotated[float, Field(ge=1, le=64)]


class CameraSettings(Settings):
    """Selects and configures the camera."""

    driver: DriverName | None = None
    """The camera driver. Defaults to that of the first camera detected, in the order Pi, Jetson, USB."""
    device: NonNegativeInt | str | None = None
    """A camera index, or the path of a V4L2 device."""
    pipeline: Annotated[str, Field(min_length=1)] | None = None
    """A GStreamer pipeline that produces raw video. It replaces `device`."""
    size: tuple[ImageDimension, ImageDimension] = (1280, 720)
    fps: Annotated[float, Field(ge=1, le=240)] = 30.0
    sensor_mode: NonNegativeInt | tuple[ImageDimension, ImageDimension] | None = None
    """The size of a Pi sensor mode, or the index of a Jetson sensor mode."""
    pixel_format: Literal["yuyv", "mjpeg"] | None = None
    """The transfer format of a USB camera. Defaults to YUYV if it is available at `size` and `fps`."""
    hflip: bool = False
    vflip: bool = False
    white_balance: Literal["auto", "locked", "tungsten", "fluorescent", "daylight", "cloudy"] = "auto"
    focus: Literal["locked", "auto"] | NonNegativeFloat = "locked"
    """The focus mode, or a lens position: in dioptres on a Pi, and in device units on USB.
    Autofocus changes the focal length. On a Pi, calibration replaces "locked" with a focus scan's result."""
    exposure_s: Annotated[float, Field(gt=0, le=1)] | None = None
    """A fixed exposure time. None selects automatic control."""
    gain: Gain | None = None
    """A fixed gain. None selects automatic control."""
    max_blur_px: NonNegativeFloat = 2.0
    """The limit on motion blur from camera shake, subject to `max_gain`. Zero disables the limit."""
    max_gain: Gain = 8.0

    @model_validator(mode="after")
    def _validate_source_and_exposure(self) -> "CameraSettings":
        if self.driver == "gstreamer" and self.pipeline is None:
            raise ValueError('driver = "gstreamer" requires `pipeline`')
        if self.pipeline is not None and (self.driver not in (None, "gstreamer") or self.device is not None):
            raise ValueError("`pipeline` specifies the video source; remove `driver` and `device`")
        if self.exposure_s is not None and self.exposure_s > 1 / self.fps:
            raise ValueError(
                f"exposure_s = {self.exposure_s:g} exceeds the frame period at fps = {self.fps:g}; "
                "reduce `exposure_s` or `fps`"
            )
        return self
