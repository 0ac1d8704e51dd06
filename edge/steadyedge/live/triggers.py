"""Triggers that request a still. Each trigger latches an event until `poll_event` is called."""

import os
import select
import signal
import termios
import tty
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from steadyedge.live.gpio import DEVICE_DIRECTORY, request_line

_DEBOUNCE_PERIOD = timedelta(milliseconds=20)
_TRIGGER_KEYS = set(b"sS ")
_STDIN_DESCRIPTOR = 0


class Trigger(Protocol):
    def poll_event(self) -> bool:
        """Return whether the trigger has fired since the last call."""

    def close(self) -> None: ...


class ButtonTrigger:
    """A trigger that fires when a switch connects a GPIO line to ground."""

    def __init__(self, line: str, device_directory: Path = DEVICE_DIRECTORY) -> None:
        import gpiod

        settings = gpiod.LineSettings(
            direction=gpiod.line.Direction.INPUT,
            bias=gpiod.line.Bias.PULL_UP,
            edge_detection=gpiod.line.Edge.FALLING,
            debounce_period=_DEBOUNCE_PERIOD,
        )
        self._request, _ = request_line("--button", line, settings, device_directory)

    def poll_event(self) -> bool:
        return bool(self._request.wait_edge_events(0) and self._request.read_edge_events())

    def close(self) -> None:
        self._request.release()


class SignalTrigger:
    """A trigger that fires on SIGUSR1, whose default action would terminate the process."""

    def __init__(self) -> None:
        self._is_pending = False
        self._previous_handler = signal.signal(signal.SIGUSR1, self._handle_signal)

    def poll_event(self) -> bool:
        if not self._is_pending:
            return False
        self._is_pending = False
        return True

    def close(self) -> None:
        signal.signal(signal.SIGUSR1, self._previous_handler)

    def _handle_signal(self, _signal_number: int, _stack_frame: object) -> None:
        self._is_pending = True


class KeyboardTrigger:
    """A trigger that fires on the S key or the space bar.

    It is active only in a foreground job, because terminal access would suspend a background job.
    """

    def __init__(self) -> None:
        self._original_attributes = termios.tcgetattr(_STDIN_DESCRIPTOR) if _is_foreground_job() else None

    @property
    def is_available(self) -> bool:
        return self._original_attributes is not None

    def poll_event(self) -> bool:
        with suppress(OSError, termios.error):
            if self._original_attributes and _is_foreground_job():
                # The terminal is in canonical mode initially, and again after Ctrl-Z.
                if termios.tcgetattr(_STDIN_DESCRIPTOR)[tty.LFLAG] & termios.ICANON:
                    tty.setcbreak(_STDIN_DESCRIPTOR, termios.TCSANOW)
                is_readable = select.select([_STDIN_DESCRIPTOR], [], [], 0)[0]
                return bool(is_readable and _TRIGGER_KEYS & set(os.read(_STDIN_DESCRIPTOR, 1024)))
        return False

    def close(self) -> None:
        with suppress(termios.error):
            if self._original_attributes and _is_foreground_job():
                termios.tcsetattr(_STDIN_DESCRIPTOR, termios.TCSANOW, self._original_attributes)


def _is_foreground_job() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(_STDIN_DESCRIPTOR) == os.getpgrp()
    return False
