"""Small simulated boards on a virtual clock, and their rig files."""

from steadyedge.board.hardware import create_hardware
from steadyedge.rig.schema import Rig
from steadyedge_host.sim.board.clock import VirtualClock


def create_simulated_rig(tables=None, **simulation):
    """Return a 320×180 rig. `simulation` is its [simulation] table, and `tables` holds its other tables."""
    tables = dict(tables or {})
    return Rig(camera={"size": (320, 180)} | tables.pop("camera", {}), simulation=simulation, **tables)


def create_simulated_board(tables=None, **simulation):
    """Return the rig and its unopened hardware."""
    rig = create_simulated_rig(tables, **simulation)
    return rig, create_hardware(rig, VirtualClock())


def write_simulated_rig(directory, tables=None, **simulation):
    path = directory / "rig.toml"
    path.write_text(create_simulated_rig(tables, **simulation).to_toml())
    return path


def use_virtual_clock(monkeypatch):
    """Make commands in this process open their boards on a virtual clock."""
    monkeypatch.setattr("steadyedge.board.hardware.MonotonicClock", VirtualClock)
