import errno

import gpiod
import pytest

from steadyedge.live.led import StatusLed
from steadyedge_bridge.errors import DeviceError
from tests.support.assertions import expect_error


@pytest.fixture
def line_history(tmp_path, monkeypatch):
    """Mock gpiod's `request_lines` and its errors for a Pi 5 whose GPIO header is on the second chip."""
    history = []

    class FakeRequest:
        def set_value(self, line, value):
            history.append(value is gpiod.line.Value.ACTIVE)

        def release(self):
            history.append("released")

    def request_lines(path, config, consumer):
        ((line, settings),) = config.items()
        assert settings.direction is gpiod.line.Direction.OUTPUT
        if not path.endswith("gpiochip4") or line not in ("GPIO17", "GPIO4", 17):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        if line == "GPIO4":
            raise OSError(errno.EBUSY, "Device or resource busy")
        return FakeRequest()

    monkeypatch.setattr(gpiod, "request_lines", request_lines)
    for name in "gpiochip0", "gpiochip4":
        (tmp_path / name).touch()
    return history


@pytest.mark.parametrize("line", ["17", "GPIO17", "gpiochip4:17"])
def test_led_has_distinct_patterns_for_running_recording_and_fault(line_history, tmp_path, line):
    led = StatusLed(line, tmp_path)

    for is_recording, has_fault in (False, False), (True, False), (True, True):
        for _ in range(16):
            led.update_state(is_recording=is_recording, has_fault=has_fault)
    led.close()

    assert line_history == [True] + [False] * 15 + [True] * 16 + [True, False] * 8 + [False, "released"]


@pytest.mark.parametrize(("line", "code"), [("99", "gpio.line_not_found"), ("4", "gpio.request_failed")])
def test_led_on_missing_or_busy_line_raises(line_history, tmp_path, line, code):
    with expect_error(DeviceError, code, f"--led {line}"):
        StatusLed(line, tmp_path)
