"""The device interfaces that real, simulated and playback boards implement."""

from collections.abc import Sequence
from typing import Protocol

from steadyedge_bridge.cameras.burst import Burst
from steadyedge_bridge.cameras.driver import CameraInfo, Exposure
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples
from steadyedge_bridge.sensor import SensorHealth


class BoardCamera(Protocol):
    """The subset of the bridge's `Camera` that clients use. That class documents each member."""

    info: CameraInfo
    frames_dropped: int
    exposure: Exposure | None
    shake_rad_s: float

    def read(self, timeout_s: float = 1.0) -> Frame: ...
    def feed_gyro(self, samples: GyroSamples) -> None: ...
    def start_burst(self, exposures: Sequence[Exposure]) -> Burst: ...
    def capture_stills(self, exposures: Sequence[Exposure]) -> list[Frame]: ...
    def reopen(self) -> None: ...


class BoardSensors(Protocol):
    """The subset of the bridge's `SensorService` that clients use. That class documents each member."""

    def start(self) -> None: ...
    def wait_for(self, sample_ns: int, deadline_ns: int) -> bool: ...
    def take(self) -> tuple[GyroSamples | None, OisSamples | None]: ...
    def health(self) -> dict[str, SensorHealth]: ...
    def take_notices(self) -> list[str]: ...
