"""Live video stabilization and two-exposure deblurring for small boards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadyedge.geometry.lens import Lens
    from steadyedge.live.session import Live
    from steadyedge.rig.schema import Rig
    from steadyedge.stabilizer import Stabilizer, SteadyFrame
    from steadyedge.stills.restore import deblur
    from steadyedge_bridge.diagnostics import Diagnostic
    from steadyedge_bridge.errors import ConfigError, DeviceError, InputError, OutputError, SteadyEdgeError
    from steadyedge_bridge.records import Frame

__all__ = [
    "ConfigError", "DeviceError", "Diagnostic", "Frame", "InputError", "Lens", "Live", "OutputError", "Rig",
    "Stabilizer", "SteadyEdgeError", "SteadyFrame", "deblur",
]  # fmt: skip

# Each name is imported on first use, since importing everything takes seconds on a board.
_EXPORTS_BY_MODULE = {
    "steadyedge.geometry.lens": ("Lens",),
    "steadyedge.live.session": ("Live",),
    "steadyedge.rig.schema": ("Rig",),
    "steadyedge.stabilizer": ("Stabilizer", "SteadyFrame"),
    "steadyedge.stills.restore": ("deblur",),
    "steadyedge_bridge.diagnostics": ("Diagnostic",),
    "steadyedge_bridge.errors": (
        "ConfigError",
        "DeviceError",
        "InputError",
        "OutputError",
        "SteadyEdgeError",
    ),
    "steadyedge_bridge.records": ("Frame",),
}


def __getattr__(name: str) -> Any:
    for module_name, exported_names in _EXPORTS_BY_MODULE.items():
        if name in exported_names:
            return getattr(import_module(module_name), name)
    raise AttributeError(f"module 'steadyedge' has no attribute {name!r}")
