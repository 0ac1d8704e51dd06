"""The rig model: device, lens, calibration and stabilization settings, with validating editors."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import tomlkit
from pydantic import Field, NonNegativeInt, ValidationError
from tomlkit.exceptions import TOMLKitError

from steadyedge.geometry.lens import Lens
from steadyedge.rig.stabilization import Stabilization
from steadyedge.runtime.files import MAX_SETTINGS_BYTES, check_file_size, read_utf8
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.errors import ConfigError
from steadyedge_bridge.gyros.settings import ChipName, GyroSettings
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_bridge.settings import Settings

OFFSET_SEARCH_RADIUS_S = 2.0
"""The largest magnitude of `Calibration.offset_s` that calibration searches for."""

_RECREATE_HINT = "To recreate it, delete it, and run `steadyedge doctor` or `steadyedge calibrate`."

Vector = tuple[float, float, float]
Table = TypeVar("Table", bound=Settings)


class Calibration(Settings):
    """The sensors' extrinsics and timing. None marks an unknown value, which calibration estimates."""

    camera_from_gyro: tuple[Vector, Vector, Vector] | None = None
    """The matrix from gyro axes to camera axes, which may include a reflection. None disables the gyro."""
    gyro_scale: Annotated[float, Field(gt=0)] | None = None
    """The angular rate in rad/s per unit that the gyro reports; 1 by default."""
    gyro_bias_rad_s: Vector | None = None
    """The gyro bias in the gyro's axes, after `gyro_scale` is applied."""
    offset_s: float | None = None
    """The gyro clock time minus the camera clock time, at the first frame."""
    drift: Annotated[float, Field(gt=-0.1, lt=0.1)] | None = None
    """Rate of change of `offset_s`, in seconds per second."""
    readout_s: Annotated[float, Field(gt=-1, lt=1)] | None = None
    """The readout time from the first row to the last, which is negative for a bottom-up readout.

    It defaults to the frame's `readout_ns`, or 0.
    """
    ois_gain: tuple[tuple[float, float], tuple[float, float]] | None = None
    """Maps an OIS position to the principal point's (x, y) shift, in image widths."""
    unrevealed: tuple[str, ...] = ()
    """Parameters that were unobservable in the last calibration. They are not retried at each start."""

    @property
    def has_reflection(self) -> bool:
        """Whether `camera_from_gyro` expects left-handed samples. Flipping the image does not affect this."""
        if self.camera_from_gyro is None:
            return False
        x, y, z = self.camera_from_gyro
        return (
            sum(x[index] * (y[index - 2] * z[index - 1] - y[index - 1] * z[index - 2]) for index in range(3))
            < 0
        )


class Simulation(Settings):
    """Configures the simulated board. The presence of this table, even empty, selects that board."""

    camera: Literal["pi", "jetson", "usb"] = "pi"
    chip: Literal["none"] | ChipName = "icm42688"
    bus_hz: Annotated[int, Field(ge=10_000, le=3_400_000)] = 400_000
    ois: bool = False
    motion: Literal["still", "hold", "pan", "walk", "run", "vehicle", "propeller", "rover", "wave"] = "walk"
    intensity: Annotated[float, Field(ge=0, le=10)] = 1.0
    light: Annotated[float, Field(ge=1e-5, le=10)] = 1.0
    """Relative illuminance: 1 is daylight, 0.02 indoors and 0.001 night."""
    seed: NonNegativeInt = 0
    loop: bool = True
    """Whether to repeat a few seconds of pre-rendered frames.

    Per-frame rendering is slower than real time.
    """


class Rig(Settings):
    format_version: Literal[1] = 1
    camera: CameraSettings = Field(default_factory=CameraSettings)
    gyro: GyroSettings = Field(default_factory=GyroSettings)
    hall: HallSettings | None = None
    lens: Lens | None = None
    calibration: Calibration = Field(default_factory=Calibration)
    stabilization: Stabilization = Field(default_factory=Stabilization)
    simulation: Simulation | None = None

    def model_post_init(self, context: Any, /) -> None:
        # Extrinsics with a reflection were calibrated on a left-handed chip's native axes, so the gyro must
        # report in its native axes.
        if self.gyro.uses_native_axes != self.calibration.has_reflection:
            object.__setattr__(self, "gyro", self.gyro.with_native_axes(self.calibration.has_reflection))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Rig":
        """Read and validate a rig file."""
        try:
            check_file_size(Path(path), MAX_SETTINGS_BYTES)
            text = read_utf8(Path(path))
        except OSError as error:
            raise ConfigError(
                f"{path}: {error.strerror}. Check the rig file's path.", code="rig.unreadable"
            ) from error
        return cls.from_toml(text, str(path))

    @classmethod
    def from_toml(cls, text: str, source: str) -> "Rig":
        """Parse a rig. `source` names the text's origin in error messages."""
        try:
            tables = tomlkit.parse(text).unwrap()
        except TOMLKitError as error:
            raise ConfigError(
                f"{source}: not a TOML rig file: {error}. Correct the file. {_RECREATE_HINT}",
                code="rig.invalid_toml",
            ) from error
        if not tables:
            raise ConfigError(f"{source}: the rig file is empty. {_RECREATE_HINT}", code="rig.empty")
        return validate_settings(cls, tables, source)

    def to_toml(self) -> str:
        """Serialize the rig. Default values are omitted, so that later releases can change them."""
        tables = self.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
        if tables.get("gyro") == {}:  # The gyro table differs from the default only in `uses_native_axes`.
            del tables["gyro"]
        return tomlkit.dumps({"format_version": self.format_version, **tables})

    def with_values(self, **tables: Any) -> "Rig":
        """Return a validated copy with whole tables replaced, as in `with_values(hall=None)`."""
        return validate_settings(Rig, dict(self) | tables, "rig")

    def with_table(self, table_name: str, /, **values: Any) -> "Rig":
        """Return a validated copy with keys of one table replaced, as in `with_table("camera", fps=30)`."""
        table = dict(getattr(self, table_name) or ())
        return self.with_values(**{table_name: table | values})

    def with_lens(self, lens: Lens | None) -> "Rig":
        return self.with_values(lens=lens)

    def with_calibration(self, **values: Any) -> "Rig":
        """Return a validated copy with `Calibration` fields replaced. None marks a value as unknown."""
        return self.with_table("calibration", **values)

    def with_stabilization(self, **settings: Any) -> "Rig":
        """Return a validated copy with `Stabilization` fields replaced. None keeps the rig's value."""
        overrides = {
            name: value
            for name, value in settings.items()
            if value is not None or name not in Stabilization.model_fields
        }
        stabilization = validate_settings(Stabilization, dict(self.stabilization) | overrides, "settings")
        return self.with_values(stabilization=stabilization)

    def with_defaults_from(self, other: "Rig") -> "Rig":
        """Return a copy whose missing lens and calibration values come from `other`."""
        missing_values = {
            name: value for name, value in other.calibration if getattr(self.calibration, name) is None
        }
        return self.with_calibration(**missing_values).with_lens(self.lens or other.lens)


def validate_settings(table: type[Table], values: dict[str, Any], source: str) -> Table:
    """Build a settings table from `values`, or raise ConfigError for the first invalid key."""
    try:
        return table.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = f"{source}: {'.'.join(map(str, first_error['loc']))}"
        if first_error["type"] == "extra_forbidden":
            raise ConfigError(
                f"{location}: unknown key; remove it or correct its spelling", code="rig.unknown_key"
            ) from error
        raise ConfigError(f"{location}: {first_error['msg']}", code="rig.invalid_value") from error
