"""An OIS controller model with position registers and sample buffers, combined from three real chips.

Register addresses are 16-bit and words are big-endian. The ID, position and sampling-enable registers have
the DW9781C's addresses. The buffers have the layouts of the BU24721 (oldest first) and the LC898128 (newest
first), without their timestamp fields.
"""

import numpy as np

from steadyedge_bridge.clock import Clock
from steadyedge_bridge.hall.settings import HallBuffer, HallSettings, RegisterBytes
from steadyedge_bridge.records import TimestampArray
from steadyedge_host.sim.board.chips.oscillator import Oscillator, Signal
from steadyedge_host.sim.board.i2c import ChipModel

ID, HALL_X, HALL_Y, SAMPLING = 0x7000, 0x7046, 0x7047, 0x70D9
SHORT_BUFFER, LONG_BUFFER = 0xF200, 0xF111
RATE_HZ = 500


class OisController(ChipModel):
    """An OIS controller model. The signal `position` is the lens position (x, y) in counts."""

    def __init__(
        self, clock: Clock, position: Signal, *, address: int = 0x72, oscillator_error: float = 0.0
    ) -> None:
        super().__init__(clock, address)
        self._position = position
        self._oscillator = Oscillator(clock.now_ns(), oscillator_error)
        self._register_pointer = 0
        self.power_on(clock.now_ns())

    def power_on(self, time_ns: int) -> None:
        self._is_sampling = False
        self._next_tick = 0

    def write(self, data: bytes, time_ns: int) -> None:
        self._register_pointer = int.from_bytes(data[:2], "big")
        if self._register_pointer == SAMPLING and len(data) == 4:
            self._is_sampling = data[2:] == b"\x00\x01"
            self._next_tick = self._oscillator.count_ticks(time_ns, RATE_HZ)

    def read(self, length: int, time_ns: int) -> bytes:
        data = b""
        if self._register_pointer == ID:
            data = b"\x97\x81"
        elif not self._is_sampling:
            pass
        elif self._register_pointer == SAMPLING:
            data = b"\x00\x01"
        elif self._register_pointer in (HALL_X, HALL_Y):
            data = self._encode_positions(np.array([time_ns]))[2 * (self._register_pointer - HALL_X) :]
        elif self._register_pointer == SHORT_BUFFER:
            times_ns = self._drain_buffer(time_ns, 12)
            data = bytes([0xA0 | len(times_ns)]) + self._encode_positions(times_ns)
        elif self._register_pointer == LONG_BUFFER:
            times_ns = self._drain_buffer(time_ns, 32)
            data = self._encode_positions(times_ns[::-1]).ljust(143, b"\0") + bytes([len(times_ns)])
        return data.ljust(length, b"\0")[:length]

    def _drain_buffer(self, time_ns: int, capacity: int) -> TimestampArray:
        stop_tick = max(self._oscillator.count_ticks(time_ns, RATE_HZ), self._next_tick)
        first_tick, self._next_tick = max(self._next_tick, stop_tick - capacity), stop_tick
        return self._oscillator.compute_tick_times_ns(first_tick, stop_tick, RATE_HZ)

    def _encode_positions(self, time_ns: TimestampArray) -> bytes:
        if len(time_ns) == 0:
            return b""
        return np.clip(np.rint(self._position(time_ns)), -32768, 32767).astype(">i2").tobytes()


_ENABLE_SAMPLING = RegisterBytes(at=SAMPLING, data=(0, 1))
_COMMON_SETTINGS = {"chip": "controller", "address": 0x72, "centre": (0, 0), "setup": (_ENABLE_SAMPLING,)}
_LONG_BUFFER_LAYOUT = HallBuffer(
    at=LONG_BUFFER, length=144, count_offset=143, capacity=32, x_offset=0, y_offset=2, newest_first=True
)
_LAYOUTS: dict[str, dict[str, object]] = {
    "position": {"x_register": HALL_X, "check": _ENABLE_SAMPLING},
    "two_registers": {"x_register": HALL_X, "y_register": HALL_Y, "check": _ENABLE_SAMPLING},
    "short_buffer": {"buffer": HallBuffer(at=SHORT_BUFFER, count_mask=0x0F)},
    "long_buffer": {"buffer": _LONG_BUFFER_LAYOUT},
}
OIS_SETTINGS = {
    name: HallSettings.model_validate(_COMMON_SETTINGS | layout) for name, layout in _LAYOUTS.items()
}
"""The `[hall]` settings for each readout method of this controller."""
