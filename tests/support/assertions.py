"""Assertions on error types and codes, and on conditions that another thread or process fulfils."""

import time
from contextlib import contextmanager

import pytest

from steadyedge_bridge.diagnostics import DiagnosticCollector


@contextmanager
def expect_error(error_type, code, *message_parts):
    """Expect an `error_type` with `code`, whose message has `message_parts` (paths or values, not prose)."""
    with pytest.raises(error_type) as raised:
        yield raised
    assert raised.value.code == code, f"expected code {code!r}, got {raised.value.code!r}: {raised.value}"
    for part in message_parts:
        assert str(part) in str(raised.value), f"{part!r} is not in the message: {raised.value}"


@contextmanager
def collect_diagnostics():
    """Yield a `DiagnosticCollector` that collects the diagnostics emitted in the `with` block."""
    collector = DiagnosticCollector()
    with collector.capture():
        yield collector


def wait_until(condition, description, timeout_s=180.0):
    """Poll `condition` and return its first true result. The default timeout covers kernel compilation."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"timed out after {timeout_s} s waiting for {description}"
        time.sleep(0.02)
    return result
