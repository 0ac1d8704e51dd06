"""Camera models. Pass a model's `system` to `open_camera` to run the production driver on it.

The models start no threads. Each call first processes the events up to the current time, so they work with a
real or a virtual clock.
"""

from steadyedge_host.sim.board.cameras.common import CameraFaults, FrameSource, GradientFrameSource
from steadyedge_host.sim.board.cameras.jetson import SimJetsonCamera
from steadyedge_host.sim.board.cameras.pi import SimPiCamera
from steadyedge_host.sim.board.cameras.usb import SimUsbCamera

__all__ = [
    "CameraFaults",
    "FrameSource",
    "GradientFrameSource",
    "SimJetsonCamera",
    "SimPiCamera",
    "SimUsbCamera",
]
