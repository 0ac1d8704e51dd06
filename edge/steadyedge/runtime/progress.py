"""The `progress` argument of long-running library functions."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class ProgressCallback(Protocol):
    """Wraps an iterable to report its consumption. `item_count` is None if the length is unknown."""

    def __call__(
        self, items: Iterable[Item], description: str, item_count: int | None = None, /
    ) -> Iterable[Item]: ...


def ignore_progress(items: Iterable[Item], description: str, item_count: int | None = None) -> Iterable[Item]:
    """Return `items` unchanged: the default `ProgressCallback`."""
    return items
