"""The disk operations of logs, live videos and bursts."""

import os
import shutil
from pathlib import Path

from steadyedge.runtime.files import sync_directory
from steadyedge_bridge.errors import OutputError

RESERVE_BYTES = 200 << 20
"""Logs, videos and stills are not written when the disk has less free space than this."""


class Disk:
    """File writes and syncs. Tests override the methods to simulate a slow, full or failing disk."""

    def create_file(self, path: Path) -> int:
        """Create `path`, which must not exist, and return its file descriptor."""
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        sync_directory(path.parent)
        return descriptor

    def append_bytes(self, descriptor: int, data: bytes | memoryview) -> None:
        remaining_data = memoryview(data)
        while remaining_data:
            remaining_data = remaining_data[os.write(descriptor, remaining_data) :]

    def sync_file(self, descriptor: int) -> None:
        os.fsync(descriptor)
        # These pages are never read again, and would evict the program's pages on a low-memory board.
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def get_free_bytes(self, directory: Path) -> int:
        return shutil.disk_usage(directory).free


def check_free_space(path: Path, disk: Disk) -> None:
    """Raise OutputError, which omits `path`, if the disk of `path` has under `RESERVE_BYTES` free."""
    if (free_bytes := disk.get_free_bytes(path.parent)) < RESERVE_BYTES:
        raise OutputError(
            f"the disk is nearly full: {free_bytes >> 20} MB are free, and {RESERVE_BYTES >> 20} MB are "
            "required. Free some space.",
            code="disk.full",
        )
