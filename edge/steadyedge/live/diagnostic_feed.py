"""Collects the diagnostics of one live run, for `Live.take_notices`, the web UI and the field log."""

from collections import deque
from contextlib import AbstractContextManager

from steadyedge.runtime.bounded_queue import BoundedQueue
from steadyedge_bridge.diagnostics import Diagnostic, Observer, observe_diagnostics

_MAX_RECENT_DIAGNOSTICS = 8
_MAX_UNREAD_DIAGNOSTICS = 200


class DiagnosticFeed:
    """A thread-safe diagnostic buffer. It never prints, because a terminal can block the emitting thread."""

    def __init__(self, on_diagnostic: Observer) -> None:
        self._on_diagnostic = on_diagnostic
        self._recent_diagnostics: deque[Diagnostic] = deque(maxlen=_MAX_RECENT_DIAGNOSTICS)
        self._unread_diagnostics = BoundedQueue[Diagnostic](_MAX_UNREAD_DIAGNOSTICS, "drop_oldest")

    def observe_diagnostics(self) -> AbstractContextManager[None]:
        """Receive the diagnostics of a `with` block, and of the threads that start in it."""
        return observe_diagnostics(self.add_diagnostic)

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        self._recent_diagnostics.append(diagnostic)
        self._unread_diagnostics.put(diagnostic)
        self._on_diagnostic(diagnostic)

    def get_recent_diagnostics(self) -> list[Diagnostic]:
        return list(self._recent_diagnostics.copy())

    def drain_unread_diagnostics(self) -> list[Diagnostic]:
        return self._unread_diagnostics.get_all(timeout_s=0)
