"""A disk whose files have a maximum size, as on FAT32 or under `ulimit -f`."""

import errno
import os

from steadyedge.runtime.disk import Disk


class LimitedDisk(Disk):
    """A write beyond `max_file_bytes`, or beyond a total of `capacity_bytes`, is partial and then fails."""

    def __init__(self, max_file_bytes=2**40, capacity_bytes=2**40):
        self.max_file_bytes, self.remaining_bytes = max_file_bytes, capacity_bytes

    def append_bytes(self, descriptor, data):
        file_remaining_bytes = self.max_file_bytes - os.fstat(descriptor).st_size
        byte_count = min(len(data), file_remaining_bytes, self.remaining_bytes)
        super().append_bytes(descriptor, data[:byte_count])
        self.remaining_bytes -= byte_count
        if byte_count < len(data):
            error_number = errno.EFBIG if self.remaining_bytes else errno.ENOSPC
            raise OSError(error_number, os.strerror(error_number))

    def sync_file(self, descriptor):
        """Do nothing, for speed."""
