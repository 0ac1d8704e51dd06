"""Caches pre-rendered loops in the user's cache directory, because rendering one takes seconds."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from steadyedge.runtime.files import atomic_output_path
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import Plane

CACHED_SIZE_RANGE_BYTES = range(1 << 25, 1 << 30)
"""The sizes of cacheable loops; smaller loops render quickly. `stop` also limits the total cache size."""


def load_or_render_frames(
    render_planes: Callable[[int], list[Plane]], frame_count: int, size: tuple[int, int], cache_key: str
) -> list[list[Plane]]:
    """Return each frame's planes. `cache_key` must cover the code and inputs of `render_planes`."""
    width, height = size
    digest = hashlib.sha256(f"{cache_key} {frame_count}".encode())
    path = user_cache_path("steadyedge") / "loops" / f"{digest.hexdigest()[:24]}.npy"
    try:
        frames = np.asarray(np.load(path, mmap_mode="r"))
        os.utime(path)
    except (OSError, ValueError, EOFError):
        frames = np.empty((frame_count, width * height * 3 // 2), np.uint8)
        if frames.nbytes >= CACHED_SIZE_RANGE_BYTES.start:
            emit_diagnostic(
                "simulation.rendering_loop",
                f"Rendering {frame_count} frames of {width}x{height} for the simulated camera.",
                level="ok",
                frame_count=frame_count,
                size=[width, height],
            )
        for index in range(frame_count):
            np.concatenate([plane.ravel() for plane in render_planes(index)], out=frames[index])
        with suppress(OSError):  # If the disk is full or read-only, the next run renders the loop again.
            _save_frames(frames, path)
    luma_size = width * height
    return [
        [frame[:luma_size].reshape(height, width), *frame[luma_size:].reshape(2, height // 2, width // 2)]
        for frame in frames
    ]


def _save_frames(frames: Plane, path: Path) -> None:
    """Save `frames` at `path`, and evict the least recently used loops to stay within the size limit."""
    if frames.nbytes not in CACHED_SIZE_RANGE_BYTES:
        return
    remaining_bytes = CACHED_SIZE_RANGE_BYTES.stop - frames.nbytes
    path.parent.mkdir(parents=True, exist_ok=True)
    for cached_path in sorted(path.parent.glob("[!.]*.npy"), key=lambda entry: -entry.stat().st_mtime):
        remaining_bytes -= cached_path.stat().st_size
        if remaining_bytes < 0:
            cached_path.unlink()
    with atomic_output_path(path) as temporary_path:
        np.save(temporary_path, frames)
