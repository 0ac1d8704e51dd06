"""The main loop of `run` and `record`: signals, the terminal, GPIO, the web UI and systemd."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from steadyedge.cli.options import write_stats
from steadyedge.cli.progress import print_to_stderr
from steadyedge.live.burst_ipc import compute_socket_address, serve_burst_requests
from steadyedge.live.led import UPDATE_INTERVAL_S, StatusLed
from steadyedge.live.session import Live
from steadyedge.live.status import LiveStatus, encode_stats
from steadyedge.live.status_text import format_run_summary, format_status_line
from steadyedge.live.systemd import notify_systemd
from steadyedge.live.triggers import ButtonTrigger, KeyboardTrigger, SignalTrigger, Trigger
from steadyedge.runtime.files import check_output_file, iter_output_paths
from steadyedge_bridge.diagnostics import emit_diagnostic, publish_diagnostic
from steadyedge_bridge.errors import SteadyEdgeError

_STATUS_INTERVAL_S = 0.5
_ERASE_LINE = "\r\x1b[K"


def run_live_loop(
    open_live: Callable[[], Live],
    *,
    stats_path: Path | None,
    listen_address: str | None,
    led_line: str | None,
    button_line: str | None = None,
) -> int:
    """Run the session from `open_live` until it ends or a signal stops it, and return the exit status."""
    if stats_path:
        check_output_file(stats_path, force=True)  # An existing file is kept: a numbered name is used.
    with ExitStack() as cleanup:
        # Acquire the other resources first, because opening the camera takes seconds.
        led = cleanup.enter_context(closing(StatusLed(led_line))) if led_line is not None else None
        keyboard = cleanup.enter_context(closing(KeyboardTrigger()))
        triggers: list[Trigger] = [keyboard, cleanup.enter_context(closing(SignalTrigger()))]
        if button_line is not None:
            triggers.append(cleanup.enter_context(closing(ButtonTrigger(button_line))))
        web_server = None
        if listen_address:
            from steadyedge.live.web.server import WebServer

            web_server = cleanup.enter_context(closing(WebServer(listen_address)))
        live = open_live()
        cleanup.enter_context(live.observe_diagnostics())
        cleanup.enter_context(_stop_on_signals(live))
        cleanup.callback(_close_run, live, stats_path)
        if web_server:
            cleanup.callback(web_server.close)
            web_server.start(live)
            print_to_stderr(web_server.format_url_message(show_token=sys.stderr.isatty()))
        if live.board.hardware:  # Playback of a recording has no camera to share.
            address = compute_socket_address(live.board.rig, live.board.rig_path)
            cleanup.enter_context(serve_burst_requests(address, live.request_burst))
            if keyboard.is_available:
                print_to_stderr("Press S for a still.")
        notify_systemd("READY=1")
        cleanup.callback(notify_systemd, "STOPPING=1")
        _poll_until_end(live, led, triggers, has_web_server=web_server is not None)
    status = live.get_status()
    return int(status.log.failure is not None or status.outputs.has_file_failure)


def _poll_until_end(
    live: Live, led: StatusLed | None, triggers: list[Trigger], *, has_web_server: bool
) -> None:
    status_due_s = 0.0
    while not live.wait(UPDATE_INTERVAL_S):
        if sum(trigger.poll_event() for trigger in triggers):  # Unlike `any`, this polls every trigger.
            try:
                live.snap()
            except SteadyEdgeError as error:
                emit_diagnostic(error.code, str(error))
        _update_terminal(live, None)
        if time.monotonic() >= status_due_s:
            status_due_s, status = time.monotonic() + _STATUS_INTERVAL_S, live.get_status()
            status_line = format_status_line(status)
            notify_systemd(f"STATUS={status_line}" + "\nWATCHDOG=1" * live.is_responsive)
            _update_terminal(live, status_line)
            if not has_web_server and _has_lost_all_consumers(status):
                live.stop()
        if led:
            led.update_state(is_recording=status.log.is_recording, has_fault=bool(status.fault_messages))


def _has_lost_all_consumers(status: LiveStatus) -> bool:
    """Return whether no log is being written, and the command is `record` or its only output pipe closed."""
    is_record_only = status.stabilizer_stats is None
    return not status.log.is_recording and (is_record_only or status.outputs.is_only_pipe_closed)


def _update_terminal(live: Live, status_line: str | None) -> None:
    """Print the new diagnostics. If stderr is a terminal, also replace the status line."""
    with suppress(OSError):  # A lost terminal, as after an SSH disconnect, must not end a recording.
        erase_sequence = _ERASE_LINE if sys.stderr.isatty() else ""
        for diagnostic in live.take_notices():
            print_to_stderr(erase_sequence + diagnostic.text)
        if erase_sequence and status_line is not None:
            column_count = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(erase_sequence + status_line[: column_count - 1], end="", file=sys.stderr, flush=True)


def _close_run(live: Live, stats_path: Path | None) -> None:
    try:
        if pending_count := live.get_status().restoration.pending_still_count:
            emit_diagnostic(
                "run.finishing_stills",
                f"Restoring stills ({pending_count}). Their bursts are saved, so Ctrl-C loses no data.",
                level="ok",
                pending_count=pending_count,
            )
            _update_terminal(live, "")
        live.close()
    finally:
        status = live.get_status()
        for diagnostic in live.get_summary_diagnostics():
            publish_diagnostic(diagnostic)
        emit_diagnostic("run.summary", format_run_summary(status), level="ok")
        _update_terminal(live, "")
        if stats_path:
            write_stats(next(iter_output_paths(stats_path)), encode_stats(status))


@contextmanager
def _stop_on_signals(live: Live) -> Iterator[None]:
    """Stop `live` gracefully on SIGTERM or the first SIGINT. A second SIGINT interrupts the shutdown."""
    previous_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def handle_signal(signal_number: int, _stack_frame: object) -> None:
        live.stop()
        if signal_number == signal.SIGINT:
            signal.signal(signal.SIGINT, previous_handlers[signal.SIGINT])

    for signal_number in previous_handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
