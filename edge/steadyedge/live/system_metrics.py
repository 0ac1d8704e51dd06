"""The board's temperature, CPU throttling and free disk space, and this process's memory use."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from steadyedge.runtime.disk import Disk

UNDERVOLTAGE, OVERHEATING = "under-powered", "too hot, and slowed down"
OVERCURRENT = "over its current limit"
"""`UNDERVOLTAGE`, `OVERHEATING` and `OVERCURRENT` are released values of the `throttling` stat."""
_OVERCURRENT_REPORT_DURATION_S = 10.0
"""An over-current event is brief, so it is reported for this duration to let a polling client see it."""
_SYSFS_CLASS_DIRECTORY = Path("/sys/class")
_PI_THROTTLE_TEMPERATURE_C = 80.0
"""The Raspberry Pi firmware throttles from this temperature without informing the kernel."""


@dataclass(frozen=True)
class SystemMetrics:
    temperature_c: float | None = None
    throttle_reasons: Sequence[str] = ()
    memory_bytes: int | None = None
    free_bytes: int | None = None


class OvercurrentMonitor:
    """Detects a Jetson's over-current throttling, for which the kernel only counts the events since boot."""

    def __init__(
        self, class_directory: Path = _SYSFS_CLASS_DIRECTORY, get_time_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._class_directory, self._get_time_s = class_directory, get_time_s
        self._event_counts: dict[Path, int] = {}
        self._report_until_s = -math.inf

    def poll_throttle_reasons(self) -> list[str]:
        """Return `[OVERCURRENT]` if an event counter increased recently. The first call sets the baseline."""
        for directory in _find_hwmon_directories(self._class_directory, "soctherm_oc"):
            for path, text in _read_attributes(directory, "oc?_event_cnt"):
                previous_count, self._event_counts[path] = self._event_counts.get(path, int(text)), int(text)
                enable_flags = _read_attributes(directory, path.name.replace("event_cnt", "throt_en"))
                if int(text) > previous_count and any(flag != "0" for _, flag in enable_flags):
                    self._report_until_s = self._get_time_s() + _OVERCURRENT_REPORT_DURATION_S
        return [OVERCURRENT] if self._get_time_s() < self._report_until_s else []


class SystemMetricsSampler:
    """Caches the metrics, so that `get_stats` never blocks on a file system."""

    def __init__(self, disk: Disk, output_directory: Path) -> None:
        self._disk, self._output_directory = disk, output_directory.absolute()
        self._metrics = SystemMetrics()
        self._overcurrent_monitor = OvercurrentMonitor()

    def sample_metrics(self) -> None:
        free_bytes = None
        with suppress(OSError):
            directories = self._output_directory, *self._output_directory.parents
            free_bytes = self._disk.get_free_bytes(next(path for path in directories if path.exists()))
        throttle_reasons = read_throttle_reasons() + self._overcurrent_monitor.poll_throttle_reasons()
        self._metrics = SystemMetrics(
            read_temperature_c(), throttle_reasons, _read_resident_memory_bytes(), free_bytes
        )

    def get_stats(self) -> SystemMetrics:
        return self._metrics


def read_temperature_c(class_directory: Path = _SYSFS_CLASS_DIRECTORY) -> float | None:
    """Return the temperature of the hottest thermal zone."""
    attributes = _read_attributes(class_directory, "thermal/thermal_zone*/temp")
    temperatures_c = [int(text) / 1000 for _, text in attributes]
    # Some Jetson zones have no sensor, and always report 100 °C or -256 °C.
    return max((zone_c for zone_c in temperatures_c if zone_c > -100 and zone_c != 100), default=None)


def read_throttle_reasons(class_directory: Path = _SYSFS_CLASS_DIRECTORY) -> list[str]:
    """Return the reasons, if any, for which the CPU is currently throttled."""
    pi_monitor_directories = _find_hwmon_directories(class_directory, "rpi_volt")
    voltage_alarms = [
        text
        for directory in pi_monitor_directories
        for _, text in _read_attributes(directory, "in0_lcrit_alarm")
    ]
    cooling_states = [
        state
        for path, device_type in _read_attributes(class_directory, "thermal/cooling_device*/type")
        if "cpufreq" in device_type
        for _, state in _read_attributes(path.parent, "cur_state")
    ]
    is_overheating = any(state != "0" for state in cooling_states) or (
        bool(pi_monitor_directories)
        and (read_temperature_c(class_directory) or 0) >= _PI_THROTTLE_TEMPERATURE_C
    )
    return [UNDERVOLTAGE] * ("1" in voltage_alarms) + [OVERHEATING] * is_overheating


def _find_hwmon_directories(class_directory: Path, device_name: str) -> list[Path]:
    return [
        path.parent for path, name in _read_attributes(class_directory, "hwmon/*/name") if name == device_name
    ]


def _read_resident_memory_bytes() -> int | None:
    for _, text in _read_attributes(Path("/proc/self"), "statm"):
        return int(text.split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return None


def _read_attributes(directory: Path, pattern: str) -> Iterator[tuple[Path, str]]:
    for path in directory.glob(pattern):
        # Reading a powered-down zone raises an error, or returns None on EAGAIN.
        with suppress(OSError), path.open("rb", buffering=0) as file:
            if content := file.read(256):
                yield path, content.decode().strip()
