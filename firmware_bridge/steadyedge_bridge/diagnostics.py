"""Non-fatal conditions, reported through `logging` and to the observers of the current context.

Code calls `emit_diagnostic` where it detects a condition. An object with a `notices` view runs its work
inside `DiagnosticCollector.capture`, so no function passes messages to its caller.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

Level = Literal["ok", "warning", "error"]
Item = TypeVar("Item")

LOGGER = logging.getLogger("steadyedge")
LOGGER.addHandler(logging.NullHandler())
_LOGGING_LEVELS = {"ok": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}


@dataclass(frozen=True)
class Diagnostic:
    code: str
    """Identifies the condition, as in "video.truncated". Compare it instead of `text`, which may change."""
    level: Level
    text: str
    values: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The quantities that `text` names, as JSON-compatible values."""


Observer = Callable[[Diagnostic], None]
# Observers are not logging handlers: a view must see only its own object's diagnostics, at any log level.
_OBSERVERS: ContextVar[tuple[Observer, ...]] = ContextVar("diagnostic_observers", default=())
_TEXT_PREFIX: ContextVar[str] = ContextVar("diagnostic_text_prefix", default="")


def emit_diagnostic(code: str, text: str, /, *, level: Level = "warning", **values: Any) -> Diagnostic:
    """Create a diagnostic and publish it."""
    diagnostic = Diagnostic(code, level, _TEXT_PREFIX.get() + text, values)
    publish_diagnostic(diagnostic)
    return diagnostic


def publish_diagnostic(diagnostic: Diagnostic) -> None:
    """Send `diagnostic`, which may come from a child process, to the observers and to `LOGGER`.

    The log record stores the object in its `diagnostic` attribute.
    """
    for observer in _OBSERVERS.get():
        observer(diagnostic)
    LOGGER.log(_LOGGING_LEVELS[diagnostic.level], diagnostic.text, extra={"diagnostic": diagnostic})


@contextmanager
def observe_diagnostics(observer: Observer) -> Iterator[None]:
    """Call `observer` once for each diagnostic emitted in the block. Enclosing observers are called too.

    A thread inherits the observers if it runs in `contextvars.copy_context()`. A generator must not yield
    inside the block, because the observer would stay active in its consumer.
    """
    observers = _OBSERVERS.get()
    token = _OBSERVERS.set(observers if observer in observers else (*observers, observer))
    try:
        yield
    finally:
        _OBSERVERS.reset(token)


@contextmanager
def prefix_diagnostics(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, such as a file name, to the text of each `emit_diagnostic` call in the block."""
    token = _TEXT_PREFIX.set(_TEXT_PREFIX.get() + prefix)
    try:
        yield
    finally:
        _TEXT_PREFIX.reset(token)


class DiagnosticCollector:
    """Stores each distinct diagnostic that is emitted inside `capture`, in emission order."""

    def __init__(self) -> None:
        self._diagnostics: dict[Diagnostic, None] = {}

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return list(self._diagnostics)

    @property
    def codes(self) -> list[str]:
        return [diagnostic.code for diagnostic in self.diagnostics]

    @property
    def notices(self) -> list[str]:
        return [diagnostic.text for diagnostic in self.diagnostics]

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        self._diagnostics[diagnostic] = None

    def capture(self) -> AbstractContextManager[None]:
        """Collect the diagnostics of a `with` block."""
        return observe_diagnostics(self.add_diagnostic)

    def capture_iteration(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, and collect the diagnostics of their producer but not those of the consumer."""
        iterator = iter(items)
        while True:
            with self.capture():
                try:
                    item = next(iterator)
                except StopIteration:
                    return
            yield item
