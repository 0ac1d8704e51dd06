"""Reusable memory for output frames."""

import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

_MAX_FREE_BUFFER_COUNT = 4
_ALIGNMENT_BYTES = 64


class BufferPool:
    """Allocates buffers that the caller owns, and reuses one when it and all its views are unreferenced.

    Newly mapped memory causes a page fault every 4 kB, which takes longer than warping into it.
    """

    def __init__(self) -> None:
        # Finalizers append from any thread.
        self._free_buffers: deque[NDArray[np.uint8]] = deque(maxlen=_MAX_FREE_BUFFER_COUNT)

    def allocate_buffer(self, size_bytes: int) -> NDArray[np.uint8]:
        """Return a buffer of `size_bytes` that is aligned to a cache line."""
        storage = self._free_buffers.pop() if self._free_buffers else None
        if storage is None or storage.size != size_bytes + _ALIGNMENT_BYTES:
            storage = np.empty(size_bytes + _ALIGNMENT_BYTES, np.uint8)
        # The intermediate memoryview makes `buffer`, not `storage`, the base of all later views.
        buffer = np.frombuffer(storage.data, np.uint8, size_bytes, -storage.ctypes.data % _ALIGNMENT_BYTES)
        weakref.finalize(buffer, self._free_buffers.append, storage)
        return buffer
