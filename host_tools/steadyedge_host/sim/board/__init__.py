"""A simulated board: device models on which the production drivers run unchanged."""

from steadyedge.rig.schema import Rig
from steadyedge_bridge.clock import Clock
from steadyedge_host.sim.board.simulated_board import SimulatedBoard

__all__ = ["SimulatedBoard", "open_board"]


def open_board(rig: Rig, clock: Clock) -> SimulatedBoard:
    """Create the board that the `[simulation]` table of `rig` describes, without opening its devices."""
    return SimulatedBoard(rig, clock)
