"""The bounds on a log writer's disk use and queues."""

import resource
from dataclasses import dataclass, field

from steadyedge.runtime.disk import RESERVE_BYTES

_FAT32_MAX_FILE_BYTES = 2**32 - 1


def get_max_file_bytes() -> int:
    """Return FAT32's file size limit, or this process's (`ulimit -f`) if that is lower."""
    limit_bytes = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return limit_bytes if 0 <= limit_bytes < _FAT32_MAX_FILE_BYTES else _FAT32_MAX_FILE_BYTES


@dataclass(frozen=True)
class LogLimits:
    reserve_bytes: int = RESERVE_BYTES
    """The log is closed when the disk's free space falls below this."""
    max_segment_bytes: int = field(default_factory=get_max_file_bytes)
    """A segment ends at the first frame after it reaches half of this size, and never exceeds it."""
    max_video_backlog_bytes: int = 64 << 20
    max_video_backlog_s: float = 3.0
    """Images and stills are dropped while the unwritten data exceeds this size or this age."""
    max_backlog_bytes: int = 128 << 20
    """All entries are dropped while the unwritten data exceeds this size."""
    max_queued_frames: int = 6
    """Images are dropped while the encoder's queue holds at least this number of frames."""
    max_queued_entries: int = 100_000
    """All entries are dropped while the length of the encoder thread's queue exceeds this value."""
