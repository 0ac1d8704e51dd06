"""The thread that performs a log's blocking disk I/O."""

import os
import time
from collections import Counter
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from steadyedge.log.bag_metadata import BagMetadata, SegmentSummary
from steadyedge.log.directories import BAG_METADATA_NAME
from steadyedge.runtime.bounded_queue import BoundedQueue
from steadyedge.runtime.disk import Disk
from steadyedge.runtime.files import write_durably
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import OutputError

ContentCounts = Counter[Literal["entry", "frame", "image", "still"]]


class _Block(NamedTuple):
    file_name: str
    data: bytes
    content_counts: ContentCounts
    summary: SegmentSummary | None
    enqueue_time_s: float


class DiskThread:
    """Writes and syncs blocks in order. After the first error, it discards all further blocks."""

    def __init__(self, disk: Disk, directory: Path) -> None:
        self.error: OSError | None = None
        self.free_bytes = disk.get_free_bytes(directory)
        self.submitted_bytes = 0
        """The total size of the enqueued blocks. Only the caller of `append_block` updates it."""
        self.completed_bytes = 0
        """The total size of the written or discarded blocks. Only the disk thread updates it."""
        self.stored_counts: ContentCounts = Counter()
        """The sum of the `content_counts` of the blocks that have been written."""
        self.directory, self._disk = directory, disk
        self._bag_metadata = BagMetadata()
        self._has_metadata_failure = False
        self._blocks = BoundedQueue[_Block](capacity=None)  # `LogWriter` bounds `backlog_bytes`.
        self._oldest_enqueue_time_s: float | None = None
        self._file_name = ""
        self._descriptor: int | None = None
        self._thread_future = start_daemon_thread("log disk", self._write_until_closed)

    @property
    def backlog_bytes(self) -> int:
        return self.submitted_bytes - self.completed_bytes

    @property
    def backlog_s(self) -> float:
        """The age of the oldest block that is not yet synced."""
        enqueue_time_s = self._oldest_enqueue_time_s
        return 0.0 if enqueue_time_s is None else time.monotonic() - enqueue_time_s

    def append_block(
        self, file_name: str, data: bytes, content_counts: ContentCounts, summary: SegmentSummary | None
    ) -> None:
        """Enqueue `data`. A file's last block has a `summary`. A new `file_name` closes the previous file."""
        self.submitted_bytes += len(data)
        self._blocks.put(_Block(file_name, data, content_counts, summary, time.monotonic()))

    def close(self) -> None:
        """Wait until all blocks are written."""
        self._blocks.close()
        self._thread_future.result()

    def _write_until_closed(self) -> None:
        # All queued blocks share one sync. Otherwise a disk with slow syncs would never clear its backlog.
        while queued_blocks := self._blocks.get_all():
            for file_name, group in groupby(queued_blocks, lambda block: block.file_name):
                blocks = list(group)
                self._oldest_enqueue_time_s = blocks[0].enqueue_time_s
                try:
                    if self.error is None:
                        self._write_blocks(file_name, blocks)
                except OSError as error:
                    self.error = error
                self.completed_bytes += sum(len(block.data) for block in blocks)
            self._oldest_enqueue_time_s = None
        self._close_file()

    def _write_blocks(self, file_name: str, blocks: list[_Block]) -> None:
        if self._descriptor is None or file_name != self._file_name:
            self._close_file()
            self._file_name, self._descriptor = file_name, self._disk.create_file(self.directory / file_name)
        for block in blocks:
            self._append_block(self._descriptor, block)
        self._disk.sync_file(self._descriptor)
        if summary := blocks[-1].summary:
            self._write_bag_metadata(summary)
        self.free_bytes = self._disk.get_free_bytes(self.directory)

    def _append_block(self, descriptor: int, block: _Block) -> None:
        """Append `block`, and truncate a partial write to keep `stored_counts` exact.

        A partial block may contain a whole chunk.
        """
        offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            self._disk.append_bytes(descriptor, block.data)
        except OSError:
            with suppress(OSError):
                os.ftruncate(descriptor, offset)
            raise
        # Replace the counter instead of mutating it, because other threads read it.
        self.stored_counts = self.stored_counts + block.content_counts

    def _write_bag_metadata(self, summary: SegmentSummary) -> None:
        """Add `summary` to `metadata.yaml`.

        The log does not depend on that file, so a failure is not fatal.
        """
        self._bag_metadata.add_segment(summary)
        try:
            write_durably(self.directory / BAG_METADATA_NAME, self._bag_metadata.encode_yaml())
        except OutputError as error:
            if not self._has_metadata_failure:
                self._has_metadata_failure = True
                emit_diagnostic("log.metadata_failed", f"{error} ROS 2 tools will miss later segments.")

    def _close_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):  # The data is already synced, or `error` is already set.
                os.close(descriptor)
