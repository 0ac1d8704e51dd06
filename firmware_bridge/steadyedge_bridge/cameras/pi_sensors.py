"""Properties of Raspberry Pi camera sensors that libcamera omits: focal length, line time and gain limit."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from steadyedge_bridge.cameras.sensor_modes import ModeGeometry
from steadyedge_bridge.cameras.v4l2_node import DeviceNode, V4l2Node, read_control_64

SensorMode = dict[str, Any]
"""An entry of picamera2's `sensor_modes`."""

FOCAL_LENGTHS_SENSOR_PX = {  # Focal length / pixel pitch, both in µm, for modules with a stock lens.
    "ov5647": 3600 / 1.4,
    "imx219": 3040 / 1.12,
    "imx708": 4740 / 1.4,
    "imx708_wide": 2750 / 1.4,
}
_LINE_TIMES_NS = {  # Line length / pixel rate from the kernel drivers, by sensor and mode width.
    "ov5647": {1920: 2416 / 0.0875, 1296: 1896 / 0.0875, 640: 1852 / 0.05833},
    "imx219": {3280: 3448 / 0.1824, 1920: 3448 / 0.1824, 1640: 3448 / 0.1824, 640: 3448 / 0.3648},
    "imx477": {4056: 24000 / 0.84, 2028: 12740 / 0.84, 1332: 6664 / 0.84},
    "imx708": {4608: 15648 / 0.5952, 2304: 7824 / 0.5856, 1536: 5216 / 0.5664},
}
_GLOBAL_SHUTTER_SENSORS = ("imx296", "ov9281", "ov7251")
_MIN_READOUT_FRACTION = 0.85


def estimate_readout_ns(model: str, camera_id: str, mode: SensorMode) -> float | None:
    """Return the readout time of all rows of `mode`. The sensor must be streaming in that mode."""
    sensor, (width, height) = model.split("_")[0], mode["size"]
    if sensor in _GLOBAL_SHUTTER_SENSORS:
        return 0.0
    if line_time_ns := query_line_time_ns(camera_id, width):
        return float(line_time_ns * height)
    # The table may be outdated, so check that readout takes most of the mode's minimum frame period.
    readout_ns = float(_LINE_TIMES_NS.get(sensor, {}).get(width, 0.0) * height)
    return readout_ns if _MIN_READOUT_FRACTION < readout_ns * mode["fps"] / 1e9 < 1 else None


def query_line_time_ns(
    camera_id: str,
    width: int,
    sysfs_directory: Path = Path("/sys/class/video4linux"),
    open_node: Callable[[str], V4l2Node] = DeviceNode,
) -> float | None:
    """Return the line time from the kernel driver of the sensor whose device-tree path is `camera_id`."""
    from steadyedge_bridge.cameras.v4l2_abi import V4L2_CID_HBLANK, V4L2_CID_PIXEL_RATE

    for subdevice in sysfs_directory.glob("v4l-subdev*"):
        if str((subdevice / "device" / "of_node").resolve()).endswith(camera_id):
            try:
                with closing(open_node(f"/dev/{subdevice.name}")) as node:
                    blanking_px = read_control_64(node, V4L2_CID_HBLANK) & 0xFFFF_FFFF
                    return 1e9 * (width + blanking_px) / read_control_64(node, V4L2_CID_PIXEL_RATE)
            except OSError:
                return None
    return None


def get_mode_geometry(mode: SensorMode) -> ModeGeometry:
    return ModeGeometry(mode["size"], mode["crop_limits"][2:], mode["fps"])


def select_sensor_mode(modes: list[SensorMode], size: tuple[int, int], fps: float) -> SensorMode:
    """Return the best of `modes` for `size` and `fps`. Ties prefer 10 or more bits, then faster readout."""
    return min(
        modes,
        key=lambda mode: (
            *get_mode_geometry(mode).compute_cost(size, fps),
            mode["bit_depth"] < 10,
            -mode["fps"],
        ),
    )


def read_max_auto_gain(picamera2: Any, model: str) -> float | None:
    """Return the maximum auto-exposure gain from the tuning file of `model`, or None if it is unavailable."""
    try:
        tuning = picamera2.Picamera2.load_tuning_file(f"{model}.json")
        agc = picamera2.Picamera2.find_tuning_algo(tuning, "rpi.agc")
        # Channel 0 is used without HDR, and its first exposure mode is the default.
        exposure_modes = agc.get("channels", [agc])[0]["exposure_modes"]
        return float(next(iter(exposure_modes.values()))["gain"][-1])
    except (RuntimeError, OSError, ValueError, LookupError, StopIteration):
        return None
