"""The inputs and the output of the pose core. Importing this module does not load numba."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from steadyedge.geometry.lens import Lens
from steadyedge.geometry.mesh import Mesh
from steadyedge.motion.records import Flow, FrameTiming, MotionSource
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import GyroSamples, OisSamples

if TYPE_CHECKING:
    from steadyedge.geometry.rotation import Quaternion


@dataclass(frozen=True, eq=False)
class FrameRecord:
    timing: FrameTiming
    flow: Flow
    """Optical flow from the last frame that was not synthesized, or `NO_FLOW` if none was measured."""
    is_synthesized: bool = False
    """True if the frame period has no image, as during a burst. Its output is a warp of the last image."""


Record = GyroSamples | OisSamples | FrameRecord | Rig
"""A `Rig` record replaces the lens and the calibration for all later frames."""


@dataclass(frozen=True, eq=False)
class FrameTransform:
    """The poses and the warp mesh of one output frame. `SteadyFrame.shot` has this type."""

    time_ns: int
    mesh: Mesh
    lens: Lens
    """The intrinsics of the virtual camera."""
    world_from_real: "Quaternion"
    world_from_virtual: "Quaternion"
    source: MotionSource
    margin_used: float
    """The fraction of the crop margin in use: 0 if the crop is centred, 1 if it touches an input edge."""
    source_time_ns: int | None = None
    """For a synthesized frame, the time of the input image that `mesh` samples."""
