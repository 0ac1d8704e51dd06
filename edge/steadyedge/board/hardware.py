"""Opens a rig's camera and sensors, on this machine or on the simulated board."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path

from steadyedge.board.protocols import BoardCamera, BoardSensors
from steadyedge.geometry.lens import Lens
from steadyedge.inputs.lens_profiles import fit_lens_to_size
from steadyedge.media.recording import Presentation
from steadyedge.rig.file import get_default_rig_path
from steadyedge.rig.schema import Rig, Simulation
from steadyedge_bridge.bus import Bus, LinuxBus
from steadyedge_bridge.cameras.camera import Camera
from steadyedge_bridge.cameras.discovery import CameraSystem, open_camera
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.clock import Clock, MonotonicClock
from steadyedge_bridge.diagnostics import Diagnostic, emit_diagnostic
from steadyedge_bridge.errors import SteadyEdgeError
from steadyedge_bridge.gyros.fifo import FifoGyro
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_bridge.service import SensorService, open_sensors

SIMULATED_RIG_NAME = "sim"
"""The value of `--rig` that selects the simulated board."""
_SENSOR_LABELS = {"gyro": "a gyro", "hall": "the Hall sensor"}


@dataclass
class Hardware:
    """The clock and the device factories of a board. The defaults access the local machine's devices."""

    clock: Clock = field(default_factory=MonotonicClock)
    cameras: CameraSystem = field(default_factory=CameraSystem)
    open_bus: Callable[[int], Bus] = LinuxBus
    root: Path | None = Path("/")
    """The directory that contains /dev, /proc and /sys. None for a simulated board."""

    def add_declared_devices(self, rig: Rig) -> Rig:
        """Return `rig` with the settings of this board's devices that probing cannot detect."""
        return rig

    def open_camera(self, settings: CameraSettings) -> Camera:
        return open_camera(settings, self.clock, self.cameras)

    def open_sensors(self, gyro: GyroSettings, hall: HallSettings | None) -> SensorService:
        return open_sensors(gyro, hall, self.clock, self.open_bus, self.root)

    def open_available_sensors(self, rig: Rig) -> tuple[SensorService | None, dict[str, SteadyEdgeError]]:
        """Return the open sensors (None without a gyro), and any open error keyed by "gyro" or "hall"."""
        errors = {}
        if rig.gyro.chip == "none":
            return None, {}
        if rig.hall:
            try:
                return self.open_sensors(rig.gyro, rig.hall), {}
            except SteadyEdgeError as error:
                errors["hall"] = error
        try:
            return self.open_sensors(rig.gyro, None), errors
        except SteadyEdgeError as error:
            return None, {"gyro": error}


@dataclass
class Board:
    """A rig's open devices. As a context manager, it closes them on exit."""

    rig: Rig
    """The rig, with the values that need no calibration: the nominal lens, a rad/s scale and zero drift."""
    rig_path: Path | None
    """The rig file that stores calibration results. The file and its directory may not exist yet."""
    clock: Clock
    camera: BoardCamera
    sensors: BoardSensors | None
    """The sensors, or None without a gyro. Compile the kernels before calling `sensors.start`."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """The diagnostics that the devices emitted while opening."""
    hardware: Hardware | None = None
    """The device factory, or None for playback. A simulated one provides ground truth and fault injection."""
    cleanup: ExitStack = field(default_factory=ExitStack)
    presentation: Presentation | None = None
    """The playback metadata of a recording. None for a camera."""

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def notices(self) -> list[str]:
        return [diagnostic.text for diagnostic in self.diagnostics]

    @property
    def is_gyro_right_handed(self) -> bool:
        """Whether the gyro driver guarantees right-handed axes. False for a recording or an IIO driver."""
        gyro = self.sensors.gyro if isinstance(self.sensors, SensorService) else None
        return isinstance(gyro, FifoGyro) and not self.rig.gyro.uses_native_axes

    def close(self) -> None:
        self.cleanup.close()


def resolve_rig(rig_name: str | Path | None) -> tuple[Rig, Path | None]:
    """Return the rig that a `--rig` value selects, and the path of its file."""
    if rig_name is None:
        path = get_default_rig_path()
        return Rig.load(path) if path.exists() else Rig(), path
    if str(rig_name) == SIMULATED_RIG_NAME:
        return Rig(simulation=Simulation()), None
    return Rig.load(rig_name), Path(rig_name)


def create_hardware(rig: Rig, clock: Clock | None = None) -> Hardware:
    """Return this machine's hardware, or a simulated board if `rig.simulation` is set. Opens no device."""
    clock = clock or MonotonicClock()
    if rig.simulation is None:
        return Hardware(clock)
    hardware: Hardware = entry_points(group="steadyedge.boards")[SIMULATED_RIG_NAME].load()(rig, clock)
    return hardware


def open_devices(rig: Rig, hardware: Hardware, rig_path: Path | None = None) -> Board:
    """Open the camera and the available sensors. A sensor that fails to open is only a warning."""
    rig = hardware.add_declared_devices(rig)
    with ExitStack() as cleanup:
        camera = hardware.open_camera(rig.camera)
        cleanup.callback(camera.close)
        sensors, errors = hardware.open_available_sensors(rig)
        diagnostics = list(camera.diagnostics)
        if sensors:
            cleanup.callback(sensors.close)
        rig = fit_lens_to_size(rig, camera.info.size, rig_path or "the rig")
        for subject, error in errors.items():
            text = f"Continuing without {_SENSOR_LABELS[subject]}. {error}"
            diagnostics.append(
                emit_diagnostic("board.sensor_unavailable", text, subject=subject, cause=error.code)
            )
        if sensors:
            diagnostics += sensors.take_diagnostics()
        if rig.lens is None and camera.info.focal_px:
            rig = rig.with_lens(Lens.create_pinhole(camera.info.size, camera.info.focal_px))
        rig = rig.with_calibration(drift=0.0, gyro_scale=rig.calibration.gyro_scale or 1.0)
        return Board(rig, rig_path, hardware.clock, camera, sensors, diagnostics, hardware, cleanup.pop_all())
