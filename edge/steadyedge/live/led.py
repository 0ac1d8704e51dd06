"""A status LED on a GPIO line: a pulse every 2 s when running, on when recording, 4 Hz on a fault."""

from pathlib import Path

from steadyedge.live.gpio import DEVICE_DIRECTORY, request_line

UPDATE_INTERVAL_S = 0.125
_UPDATES_PER_PULSE = 16


class StatusLed:
    def __init__(self, line: str, device_directory: Path = DEVICE_DIRECTORY) -> None:
        import gpiod

        self._line_values = gpiod.line.Value.INACTIVE, gpiod.line.Value.ACTIVE
        self._update_count = 0
        settings = gpiod.LineSettings(direction=gpiod.line.Direction.OUTPUT)
        self._request, self._line_key = request_line("--led", line, settings, device_directory)

    def update_state(self, *, is_recording: bool, has_fault: bool) -> None:
        """Set the LED from `is_recording` and `has_fault`. Call this every `UPDATE_INTERVAL_S`."""
        if has_fault:
            is_on = self._update_count % 2 == 0
        else:
            is_on = is_recording or self._update_count % _UPDATES_PER_PULSE == 0
        self._update_count += 1
        self._request.set_value(self._line_key, self._line_values[is_on])

    def close(self) -> None:
        self._request.set_value(self._line_key, self._line_values[False])
        self._request.release()
