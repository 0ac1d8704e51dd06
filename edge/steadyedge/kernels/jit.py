"""Compiles kernels with numba, and caches them under a digest of their source and their callees'."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from platformdirs import user_cache_path

from steadyedge.kernels.source_digest import compute_source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# Reassociation and contraction let loops vectorize. NaN and infinity semantics stay, since guards test them.
_FAST_MATH_FLAGS = {"contract", "reassoc", "arcp", "nsz"}
_CHECKSUM_BYTES = 32


class _KernelCache(NullCache):  # type: ignore[misc]
    """Stores each compiled signature in its own file, after a SHA-256 of the contents.

    numba's cache ignores changes to callees, and fails or crashes on a file corrupted by a power failure.
    Here a missing, corrupt or inaccessible file only causes a compilation.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__name__}-{function.__code__.co_firstlineno}"
        root = numba.config.CACHE_DIR or user_cache_path("steadyedge")
        self._directory = Path(root, "kernels", compute_source_digest(function.__module__))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            data = self._get_path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        # `context.refresh()` would import the whole compiler, which takes a third of the start-up time.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return  # The code contains addresses in this process.
        payload = dumps(result._reduce())
        with suppress(OSError):
            self._directory.mkdir(parents=True, exist_ok=True)
            self._get_path(signature, result.codegen).write_bytes(hashlib.sha256(payload).digest() + payload)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        key = repr((signature, codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag))
        return self._directory / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"


def kernel(function: Function) -> Function:
    """Decorator: compile `function` on first use, cache the machine code, and run it without the GIL."""
    if function.__closure__:
        raise TypeError(
            f"Kernel {function.__qualname__} is a closure, whose values the cache key would omit."
        )
    # Unless callees are always inlined, freshly compiled code and cached code round differently.
    dispatcher = numba.njit(
        nogil=True, fastmath=_FAST_MATH_FLAGS, error_model="numpy", no_cfunc_wrapper=True, forceinline=True
    )(function)
    dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)
