"""Daemon threads that report their exception through a `Future`."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context


def start_daemon_thread(name: str, target: Callable[[], None]) -> "Future[None]":
    """Run `target` in a copy of the caller's context, so that it inherits the diagnostic observers.

    Unlike an executor's thread, a daemon thread that is blocked in a driver does not prevent process exit.
    """
    future: Future[None] = Future()

    def run_target() -> None:
        try:
            target()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=copy_context().run, args=[run_target], name=name, daemon=True).start()
    return future
