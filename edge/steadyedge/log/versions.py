"""The software versions in a log header, which determine whether and how exactly a replay can be verified."""

import platform
from collections.abc import Mapping
from importlib.metadata import version

from steadyedge.rig.stabilization import Stabilization


def get_software_versions(settings: Stabilization | None) -> dict[str, str]:
    """Return the header's `software` table. `settings` is None for a log that is not stabilized."""
    versions = {name: version(name) for name in ("steadyedge", "av")} | {"python": platform.python_version()}
    if settings is not None:
        from steadyedge.core.pose_core import ALGORITHM_VERSION
        from steadyedge.planning.factory import get_model_digest

        versions |= get_numeric_environment() | {"algorithm": str(ALGORITHM_VERSION)}
        if digest := get_model_digest(settings):
            versions["model"] = digest
    return versions


def get_numeric_environment() -> dict[str, str]:
    """Return the entries of the `software` table that determine floating-point rounding in the pose core."""
    from llvmlite.binding import get_host_cpu_name
    from numba import config

    processor = f"{platform.machine()} {config.CPU_NAME or get_host_cpu_name()}"
    return {name: version(name) for name in ("steadyedge", "numpy", "numba")} | {"processor": processor}


def get_algorithm_version(versions: Mapping[str, str]) -> str:
    """Return the algorithm version in `versions`. Release 0.1.0 omits the key, and uses version 1."""
    return versions.get("algorithm", "1")
