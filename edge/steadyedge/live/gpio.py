"""Finds and requests a GPIO line through libgpiod."""

from pathlib import Path
from typing import Any

from steadyedge_bridge.errors import DeviceError

DEVICE_DIRECTORY = Path("/dev")


def request_line(option: str, line: str, settings: Any, device_directory: Path) -> tuple[Any, Any]:
    """Request `line`, and return the gpiod request and the line's key. Error messages name `option`.

    `line` is a Raspberry Pi GPIO number, a line name from `gpioinfo`, or CHIP:OFFSET.
    """
    import gpiod

    chip_name, _, line_name = line.rpartition(":")
    # The chip numbers of a Pi 5 differ between kernel versions, but its line names do not.
    line_key: Any = line_name
    if line_name.isdecimal():
        line_key = int(line_name) if chip_name else f"GPIO{line_name}"
    chip_paths = [device_directory / chip_name] if chip_name else sorted(device_directory.glob("gpiochip*"))
    for chip_path in chip_paths:
        try:
            return gpiod.request_lines(str(chip_path), {line_key: settings}, consumer="steadyedge"), line_key
        except (FileNotFoundError, ValueError):
            continue
        except OSError as error:
            raise DeviceError(
                f"{option} {line}: {chip_path}: {error.strerror}. "
                "Add the user to the gpio group, or choose an unused line.",
                code="gpio.request_failed",
            ) from error
    raise DeviceError(
        f"{option} {line}: no such GPIO line. List the lines with `gpioinfo`.", code="gpio.line_not_found"
    )
