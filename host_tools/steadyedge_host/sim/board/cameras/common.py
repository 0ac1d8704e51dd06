"""Shared parts of the camera models: frame sources, fault injection and delayed registers."""

import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import cv2
import numpy as np

from steadyedge_bridge.cameras.discovery import CameraSystem
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.records import Colour, Float64Array, Frame, Plane

Size = tuple[int, int]
FrameSource = Callable[[int, int, float, Size], Frame]
"""Renders a frame from the first row's exposure start (ns), the exposure (ns), the gain and the size.

Brightness must scale with exposure × gain for auto-exposure to converge. Any `Colour` is accepted.
"""
FULL_VIEW_FOCAL_RATIO = 0.7
"""Focal length / sensor width of cameras that report no lens.

It differs from the default lens's ratio, so that the simulation tests calibration.
"""
_RED_BLUE_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


@dataclass
class CameraFaults:
    """Fault injection settings, which may be changed while the camera model is streaming."""

    drop_probability: float = 0.0
    """Probability that a frame is dropped without an error."""
    skip_probability: float = 0.0
    """Probability that a pending exposure change is not applied to a frame."""
    stalled: bool = False
    """If True, the camera delivers no frames until it is closed."""
    unplugged: bool = False
    busy: bool = False
    """If True, the camera behaves as if another process has it open."""
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def should_inject_fault(self, probability: float) -> bool:
        return self.rng.random() < probability


@dataclass
class GradientFrameSource:
    """A fast `FrameSource` that records each exposure. It renders an orange gradient, darkest at top left."""

    mid_grey_exposure_ns: float = 10e6
    """The product of exposure time and gain at which the frame's mean intensity is mid-grey."""
    exposure_history: list[tuple[int, int, float]] = field(default_factory=list)

    def __call__(self, start_ns: int, exposure_ns: int, gain: float, size: Size) -> Frame:
        self.exposure_history.append((start_ns, exposure_ns, gain))
        intensity = 0.18 * exposure_ns * gain / self.mid_grey_exposure_ns * np.array([[0.4, 1.2], [0.8, 1.6]])
        y = cv2.resize((16.5 + 219 * np.minimum(intensity, 1) ** (1 / 2.2)).astype(np.uint8), size)
        chroma_shape = (size[1] // 2, size[0] // 2)
        return Frame(y, np.full(chroma_shape, 118, np.uint8), np.full(chroma_shape, 140, np.uint8), start_ns)


@dataclass(frozen=True)
class ExposureEvent:
    """The timing and gain of one sensor frame. Its pixels are rendered only on demand."""

    readout_start_ns: int
    exposure_ns: int
    gain: float
    is_denoised: bool = False
    """Whether the ISP would blend the frame with earlier ones. The blending itself is not rendered."""

    def render_planes(
        self, frame_source: FrameSource, size: Size, colour: Colour, flips: tuple[bool, bool]
    ) -> list[Plane]:
        frame = frame_source(self.readout_start_ns - self.exposure_ns, self.exposure_ns, self.gain, size)
        x_step, y_step = (-1 if is_flipped else 1 for is_flipped in flips)
        return [plane[::y_step, ::x_step] for plane in convert_colour_space(frame, colour)]


class DelayedRegister:
    """A register whose written value takes effect after `delay_frame_count` frames."""

    def __init__(self, value: float, delay_frame_count: int) -> None:
        self.written_value = value
        self._pending_values = deque([value] * delay_frame_count)

    def advance_frame(self, is_skipped: bool = False) -> float:
        self._pending_values.append(self._pending_values[-1] if is_skipped else self.written_value)
        return self._pending_values.popleft()


def wait_until(
    clock: Clock, is_ready: Callable[[], Any], get_next_event_ns: Callable[[], int], timeout_ns: float
) -> bool:
    """Sleep until each next event, until `is_ready` returns true. Return False after `timeout_ns`."""
    deadline_ns = clock.now_ns() + timeout_ns
    while not is_ready():
        if clock.now_ns() >= deadline_ns:
            return False
        clock.sleep_ns(max(int(min(get_next_event_ns(), deadline_ns)) - clock.now_ns(), 1))
    return True


def create_camera_system(**backends: Any) -> CameraSystem:
    """Return a `CameraSystem` with only `backends`, so that a simulation can never open a real camera."""

    def raise_missing_backend(*_: object) -> NoReturn:
        raise DeviceError(
            "The simulated board has no camera for this driver. Remove `driver` and `device` from [camera].",
            code="simulation.camera_driver_unavailable",
        )

    return replace(
        CameraSystem(raise_missing_backend, raise_missing_backend, list, raise_missing_backend), **backends
    )


def _compute_yuv_from_rgb(colour: Colour) -> Float64Array:
    red_weight, blue_weight = _RED_BLUE_LUMA_WEIGHTS[colour.matrix]
    luma_weights = np.array([red_weight, 1 - red_weight - blue_weight, blue_weight])
    black_level, luma_span, chroma_span = (0, 255, 255) if colour.full_range else (16, 219, 224)
    u, v = (
        (np.eye(3)[2] - luma_weights) / (2 - 2 * blue_weight),
        (np.eye(3)[0] - luma_weights) / (2 - 2 * red_weight),
    )
    return np.array(
        [
            [*luma_weights * luma_span, black_level],
            [*u * chroma_span, 128],
            [*v * chroma_span, 128],
            [0, 0, 0, 1],
        ]
    )


def convert_colour_space(frame: Frame, colour: Colour) -> list[Plane]:
    if frame.colour == colour:
        return [frame.y, frame.u, frame.v]
    y_row, u_row, v_row, _ = _compute_yuv_from_rgb(colour) @ np.linalg.inv(
        _compute_yuv_from_rgb(frame.colour)
    )
    u, v = (cv2.addWeighted(frame.u, row[1], frame.v, row[2], row[3]) for row in (u_row, v_row))
    luma_offset = cv2.addWeighted(frame.u, y_row[1], frame.v, y_row[2], y_row[3] + 128)
    luma_offset = cv2.resize(luma_offset, frame.size, interpolation=cv2.INTER_NEAREST)
    return [cv2.addWeighted(frame.y, y_row[0], luma_offset, 1, -128), u, v]
