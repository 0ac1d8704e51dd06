"""Progress bars and diagnostics on stderr."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from steadyedge_bridge.diagnostics import LOGGER

Item = TypeVar("Item")


def show_progress(items: Iterable[Item], description: str, item_count: int | None = None) -> Iterable[Item]:
    """The `ProgressCallback` of commands: shows a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total=item_count, console=Console(stderr=True), transient=True)


def print_to_stderr(text: str) -> None:
    """Print a message for the user. stdout is reserved for results, which may be video."""
    print(text, file=sys.stderr)


class _TerminalHandler(logging.Handler):
    """Prints each distinct message once, since a command may read its input several times."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed_messages:
            self._printed_messages.add(message)
            print_to_stderr(message)


@contextmanager
def print_diagnostics() -> Iterator[None]:
    """Print the diagnostics that any thread emits during the block."""
    handler, previous_level = _TerminalHandler(), LOGGER.level
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(previous_level)
