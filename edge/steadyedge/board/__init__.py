"""Opens a rig's devices, which are physical, simulated, or played back from a recording."""

from pathlib import Path

from steadyedge.board.hardware import Board, create_hardware, open_devices, resolve_rig
from steadyedge.rig.schema import Rig
from steadyedge_bridge.clock import Clock


def open_board(rig: Rig | str | Path | None, *, clock: Clock | None = None) -> Board:
    """Open the devices of a `Rig`, a rig file or "sim". None selects the default rig file."""
    resolved_rig, rig_path = (rig, None) if isinstance(rig, Rig) else resolve_rig(rig)
    return open_devices(resolved_rig, create_hardware(resolved_rig, clock), rig_path)
