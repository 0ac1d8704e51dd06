"""Starts and stops the field log during a run."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from steadyedge.log.writer import LogStatus, LogWriter
from steadyedge_bridge.diagnostics import Diagnostic, emit_diagnostic, publish_diagnostic
from steadyedge_bridge.errors import ConfigError

_MARKER_CODE = "log.marker_added"


@dataclass(frozen=True)
class LogStats:
    directory: Path | None
    writer_status: LogStatus | None
    """The status of the current or most recent log, or None if no log has started."""
    failure: Diagnostic | None
    """The reason why a requested log is not being written."""

    @property
    def is_recording(self) -> bool:
        return self.writer_status is not None and self.writer_status.is_recording


class LogController:
    """The thread-safe owner of the current `LogWriter`."""

    def __init__(self) -> None:
        self.writer: LogWriter | None = None
        self.frame_lock = threading.Lock()
        """The pipeline holds this lock for each frame, so that a log starts and ends on a frame boundary."""
        self._directory: Path | None = None
        self._failure: Diagnostic | None = None
        self._final_status: LogStatus | None = None
        self._transition_lock = threading.RLock()

    def start_log(
        self, open_writer: Callable[[], LogWriter], get_recent_diagnostics: Callable[[], Iterable[Diagnostic]]
    ) -> LogWriter:
        """Return the current writer if it is recording, or else a new one from `open_writer`."""
        with self._transition_lock:
            if self.writer and self.writer.status().is_recording:
                return self.writer
            self.stop_log()
            writer = open_writer()
            # The recent diagnostics describe the board's state at the start of the log.
            for diagnostic in get_recent_diagnostics():
                writer.add_diagnostic(replace(diagnostic, text=f"Earlier: {diagnostic.text}"))
            with self.frame_lock:
                self.writer, self._directory = writer, writer.directory
                self._failure = self._final_status = None
            directory = str(writer.directory)
            emit_diagnostic("log.started", f"Recording to {directory}.", level="ok", directory=directory)
            return writer

    def stop_log(self) -> None:
        with self._transition_lock:
            with self.frame_lock:
                writer, self.writer = self.writer, None
            if writer:
                self._final_status = writer.close()

    def add_marker(self, text: str) -> None:
        writer = self.writer
        if writer is None or not writer.status().is_recording:
            raise ConfigError("There is no log to mark. Start recording first.", code="log.not_recording")
        writer.add_marker(text)
        emit_diagnostic(_MARKER_CODE, f"Marked: {text}" if text else "Marked.", level="ok", marker=text)

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Write `diagnostic` to the current log, if any. Markers are skipped: they have their own topic."""
        if diagnostic.code != _MARKER_CODE and (writer := self.writer):
            writer.add_diagnostic(diagnostic)

    def report_failure(self, failure: Diagnostic) -> None:
        self._failure = failure
        publish_diagnostic(failure)

    def poll_failure(self) -> None:
        """Publish any new failure of the `LogWriter`, which does not publish its own failures."""
        status = self.get_stats().writer_status
        if status and status.failure and status.failure != self._failure:
            self.report_failure(status.failure)

    def get_stats(self) -> LogStats:
        writer = self.writer
        return LogStats(self._directory, writer.status() if writer else self._final_status, self._failure)
