"""Imports and configures TensorFlow for a command."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard what TensorFlow's C++ writes to stderr at any log level. Errors still raise exceptions."""
    sys.stderr.flush()
    original_descriptor, null_descriptor = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)
        os.close(null_descriptor)


def _disable_heap_trimming() -> None:
    """Keep freed memory in the heap. Releasing each step's buffers would take a third of the run time."""
    if sys.platform == "linux":
        for option, value in (_M_TRIM_THRESHOLD, 2**30), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)


def initialize_tensorflow() -> None:
    """Configure one CPU thread and no logging: the tensors are small, and reductions stay deterministic."""
    _disable_heap_trimming()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    for name, value in {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "CUDA_VISIBLE_DEVICES": "-1",
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": "1",
    }.items():
        os.environ.setdefault(name, value)
    with suppress_stderr():
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.get_logger().setLevel("ERROR")
