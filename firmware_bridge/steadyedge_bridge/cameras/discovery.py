"""Enumerates cameras, and opens the one that a rig specifies."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from steadyedge_bridge.cameras.argus import ArgusDriver
from steadyedge_bridge.cameras.camera import Camera, DrivenCamera
from steadyedge_bridge.cameras.driver import Driver
from steadyedge_bridge.cameras.gstreamer import GStreamerBindings, PipelineDriver, load_gstreamer
from steadyedge_bridge.cameras.pi import PiDriver, load_picamera2
from steadyedge_bridge.cameras.settings import CameraSettings, DriverName
from steadyedge_bridge.cameras.v4l2 import FOURCCS, V4l2Driver, translate_os_error
from steadyedge_bridge.cameras.v4l2_node import (
    DeviceNode,
    V4l2Node,
    VideoMode,
    call_ioctl,
    decode_c_string,
    list_video_modes,
    list_video_paths,
)
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.errors import DeviceError, SteadyEdgeError

_CAP_VIDEO_CAPTURE, _CAP_VIDEO_M2M = 0x1, 0x8000
_PI_CSI_DRIVERS = ("unicam", "rp1-cfe")
_PI_ISP_AND_CODEC_DRIVERS = ("bcm2835-isp", "bcm2835-codec", "pispbe")


@dataclass(frozen=True)
class CameraSystem:
    """Access to the camera libraries and device files. A simulated board injects a fake instance."""

    load_picamera2: Callable[[], Any] = load_picamera2
    load_gstreamer: Callable[[], GStreamerBindings] = load_gstreamer
    list_video_paths: Callable[[], list[str]] = list_video_paths
    open_node: Callable[[str], V4l2Node] = DeviceNode


@dataclass(frozen=True)
class DiscoveredCamera:
    """A detected camera. `driver` and `device` are valid values for a rig's `[camera]` table."""

    driver: DriverName
    device: int | str
    model: str
    full_size: tuple[int, int] | None = None
    modes: tuple[VideoMode, ...] = field(default=(), repr=False)
    """The sensor modes of a Jetson camera."""


@dataclass
class CameraDiscoveryResult:
    cameras: list[DiscoveredCamera] = field(default_factory=list)
    """The detected cameras. The first element is the default camera."""
    errors: list[SteadyEdgeError] = field(default_factory=list)
    """Errors that may have prevented the detection of a camera."""

    @property
    def problems(self) -> list[str]:
        """The messages of `errors`, each of which includes the fix."""
        return [str(error) for error in self.errors]


def list_cameras(system: CameraSystem | None = None) -> CameraDiscoveryResult:
    """Enumerate the cameras without starting a stream."""
    system, discovery = system or CameraSystem(), CameraDiscoveryResult()
    has_pi_csi_node = False
    for path in system.list_video_paths():
        try:
            with closing(system.open_node(path)) as node:
                has_pi_csi_node |= _probe_node(discovery.cameras, node, path) in _PI_CSI_DRIVERS
        except OSError as error:
            discovery.errors.append(translate_os_error(path, error))
    try:
        for index, camera_info in enumerate(system.load_picamera2().Picamera2.global_camera_info()):
            if "usb" not in camera_info["Id"].lower():  # libcamera lists USB cameras, but has no metadata.
                discovery.cameras.append(DiscoveredCamera("picamera2", index, camera_info["Model"]))
    except SteadyEdgeError as error:
        if has_pi_csi_node:
            discovery.errors.insert(0, error)
    discovery.cameras.sort(key=lambda camera: ("picamera2", "argus", "v4l2").index(camera.driver))
    return discovery


def open_camera(settings: CameraSettings, clock: Clock, system: CameraSystem | None = None) -> Camera:
    """Open a camera, and block for about one second while its timing and exposure converge."""
    return DrivenCamera(_create_driver(settings, clock, system or CameraSystem()), settings, clock)


def _probe_node(cameras: list[DiscoveredCamera], node: V4l2Node, path: str) -> str:
    """Append `node` to `cameras` if it is a usable camera. Return the name of its kernel driver."""
    capability = call_ioctl(node, "QUERYCAP", "v4l2_capability")
    kernel_driver = decode_c_string(capability.driver)
    is_capture_device = capability.device_caps & (_CAP_VIDEO_CAPTURE | _CAP_VIDEO_M2M) == _CAP_VIDEO_CAPTURE
    if is_capture_device and kernel_driver not in _PI_CSI_DRIVERS + _PI_ISP_AND_CODEC_DRIVERS:
        modes, model = list_video_modes(node, (16384, 16384), 30), decode_c_string(capability.card)
        full_size = max((mode.size for mode in modes), key=math.prod, default=None)
        if any(mode.fourcc in FOURCCS.values() for mode in modes):
            cameras.append(DiscoveredCamera("v4l2", path, model, full_size))
        elif kernel_driver == "tegra-video":  # Raw Bayer output, which requires the Argus ISP.
            index = sum(camera.driver == "argus" for camera in cameras)
            model = model.removeprefix("vi-output, ")
            cameras.append(DiscoveredCamera("argus", index, model, full_size, tuple(modes)))
    return kernel_driver


def _create_driver(settings: CameraSettings, clock: Clock, system: CameraSystem) -> Driver:
    if settings.pipeline is not None:
        return PipelineDriver(system.load_gstreamer(), settings)
    if isinstance(settings.device, str) and settings.driver in (None, "v4l2"):
        return V4l2Driver(system.open_node, settings.device, settings, clock)
    if settings.driver == "picamera2":
        system.load_picamera2()  # A missing library is the most likely error, and has a specific message.
    camera = _select_camera(list_cameras(system), settings)
    if isinstance(camera.device, str):
        return V4l2Driver(system.open_node, camera.device, settings, clock)
    if camera.driver == "argus":
        return ArgusDriver(system.load_gstreamer(), camera.device, camera.modes, settings)
    return PiDriver(system.load_picamera2(), camera.device, settings)


def _select_camera(discovery: CameraDiscoveryResult, settings: CameraSettings) -> DiscoveredCamera:
    for camera in discovery.cameras:
        is_match = settings.device in (None, camera.device) or camera.device == f"/dev/video{settings.device}"
        if is_match and settings.driver in (None, camera.driver):
            return camera
    if discovery.errors:
        raise discovery.errors[0]
    if discovery.cameras:
        available_cameras = "; ".join(
            f'driver = "{camera.driver}", device = {camera.device!r}' for camera in discovery.cameras
        )
        raise DeviceError(
            f"The camera specified under [camera] is not connected. Connect it, or select one of: "
            f"{available_cameras}.",
            code="camera.unknown_device",
        )
    raise DeviceError(
        "No camera found on a Pi or Jetson CSI connector, or at /dev/video*. "
        'Check the cable, or use the rig "sim" for a simulated board.',
        code="camera.not_found",
    )
