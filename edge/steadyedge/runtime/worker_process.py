"""Runs a function in a child process, where it does not compete for the parent's GIL.

`multiprocessing` is unsuitable: `fork` is unsafe with threads, and `spawn` runs the user's script again.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from typing import Any

from steadyedge_bridge.errors import SteadyEdgeError

_BOOTSTRAP_CODE = (
    "import pkgutil, sys; sys.path[:] = sys.argv[5:]; pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:5])"
)


class WorkerProcessError(SteadyEdgeError):
    """The child exited, or timed out and was killed. The worker's owner handles or translates this."""


class WorkerProcess:
    """The child calls `factory`, a module-level function or class, once. `call` invokes its result."""

    def __init__(self, factory: Callable[[], Callable[..., Any]], niceness: int = 0) -> None:
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            arguments = [_get_import_path(_serve_calls), descriptor, _get_import_path(factory), niceness]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP_CODE, *map(str, arguments), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[descriptor],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Only the parent gets SIGINT, since it may send further calls.
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def exit_status(self) -> int | None:
        """The child's exit status, or None while it runs. A negative value is the negated signal number."""
        return self._process.poll()

    def call(self, *arguments: Any, timeout_s: float | None = None) -> Any:
        """Return the function's result, or raise its `SteadyEdgeError`. Not thread-safe."""
        with suppress(OSError, EOFError):
            self._connection.send(arguments)
            if self._connection.poll(timeout_s):
                result = self._connection.recv()
                if isinstance(result, SteadyEdgeError):
                    raise result
                return result
        self.close()
        raise WorkerProcessError("the worker process exited or timed out", code="worker.no_response")

    def close(self) -> None:
        """Kill the child. Any thread may call this."""
        self._process.kill()
        self._process.wait()


def _get_import_path(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{function.__qualname__}"


def _serve_calls(descriptor: str, factory_path: str, niceness: str) -> None:
    """The child's entry point. Returns when the parent closes the connection."""
    os.nice(int(niceness))
    connection, function = Connection(int(descriptor)), resolve_name(factory_path)()
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                result = function(*connection.recv())
            except SteadyEdgeError as error:
                result = error
            connection.send(result)
