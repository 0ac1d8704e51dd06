"""A thread and a bounded queue for each live output, so that a slow or failed output blocks no other."""

import errno
import traceback
from concurrent.futures import wait
from contextlib import closing
from typing import Generic, Protocol, TypeVar

from steadyedge.media.packet import EncodedPacket
from steadyedge.runtime.bounded_queue import BoundedQueue
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.diagnostics import Diagnostic, Level, publish_diagnostic
from steadyedge_bridge.errors import OutputError, SteadyEdgeError

Item = TypeVar("Item")
SinkItem = TypeVar("SinkItem", contravariant=True)
_MIN_QUEUE_CAPACITY = 2


class TransientSinkError(OutputError):
    """An output failure that may be temporary. The write is retried at the next keyframe."""


class PipeClosedError(OutputError):
    """The process that read an output has exited. This ends the output, but is not a failure."""


class Sink(Protocol[SinkItem]):
    name: str
    """The output's name in diagnostics and stats. It must not contain credentials."""
    max_backlog_s: float
    """The duration of video that may be queued for this sink."""

    def write(self, item: SinkItem, /) -> None:
        """Any `SteadyEdgeError` other than `TransientSinkError` ends the output."""

    def close(self) -> None:
        """Flush and finalize the output."""


class SinkWorker(Generic[Item]):
    """On a full queue, `put` waits if `blocking`, and otherwise drops items until the next keyframe."""

    def __init__(self, sink: Sink[Item], rate_hz: float, *, blocking: bool = False) -> None:
        self.sink: Sink[Item] = sink
        self.submitted_frame_count = self.written_frame_count = 0
        self.rejected_frame_count = 0
        """The number of frames dropped because the queue overflowed."""
        self.failure: Diagnostic | None = None
        self.has_ended = False
        self._unwritten_frame_count = 0
        """The number of frames dequeued but not written during a failure."""
        self._is_dropping = False
        capacity = max(round(sink.max_backlog_s * rate_hz), _MIN_QUEUE_CAPACITY)
        self._queue = BoundedQueue[Item](capacity, "block" if blocking else "drop_newest")
        self._thread_future = start_daemon_thread(f"output {sink.name}", self._run_sink)

    @property
    def queued_frame_count(self) -> int:
        return len(self._queue)

    @property
    def missed_frame_count(self) -> int:
        """The number of frames that will never be written, excluding queued and in-progress frames."""
        if self.has_ended:
            return self.submitted_frame_count - self.written_frame_count
        return self.rejected_frame_count + self._unwritten_frame_count

    def put(self, item: Item) -> None:
        """Enqueue `item`. Only one thread may call this."""
        self.submitted_frame_count += 1
        if self.has_ended:
            return
        self._is_dropping = (self._is_dropping and not _is_keyframe(item)) or self._queue.put(item) > 0
        if self._is_dropping:
            self.rejected_frame_count += 1
            if self.rejected_frame_count == 1:
                self._emit_diagnostic("output.overflow", "warning", "too slow, so frames are dropped.")

    def increase_capacity(self, frame_count: int) -> None:
        assert self._queue.capacity is not None
        self._queue.capacity += frame_count

    def request_close(self) -> None:
        """Signal the thread to write the queued items and close the sink. This does not block."""
        self._queue.close()

    def join(self, timeout_s: float | None) -> None:
        """Wait for the sink to close. Set `failure` and return if it writes no frame for `timeout_s`."""
        previous_frame_count = self.written_frame_count
        while not wait([self._thread_future], timeout_s).done:
            if self.written_frame_count == previous_frame_count:
                self._set_failure("output.close_timeout", "timed out while closing, so its end is missing.")
                self._discard_queue()
                return
            previous_frame_count = self.written_frame_count

    def _run_sink(self) -> None:
        try:
            with closing(self.sink):
                while (item := self._queue.get()) is not None:
                    if self.failure is None or _is_keyframe(item):
                        self._write_item(item)
                    else:
                        self._unwritten_frame_count += 1
        except PipeClosedError as error:
            self._emit_diagnostic(error.code, "ok", str(error))
        except SteadyEdgeError as error:
            self._set_failure(error.code, str(error))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._set_failure("disk.full", f"stopped: {error.strerror}. Free some space.")
            else:
                self._set_failure("output.write_failed", f"stopped: {error.strerror}.")
        except Exception:
            traceback.print_exc()
            self._set_failure("output.internal_error", "stopped on an internal error.")
        finally:
            self._discard_queue()

    def _discard_queue(self) -> None:
        self.has_ended = True
        self._queue.close(discard=True)

    def _write_item(self, item: Item) -> None:
        try:
            self.sink.write(item)
        except TransientSinkError as error:
            self._unwritten_frame_count += 1
            if self.failure is None:
                self._set_failure(error.code, f"{error} Retrying every second.")
            return
        self.written_frame_count += 1
        if self.failure and not self.has_ended:
            self.failure = None
            self._emit_diagnostic("output.recovered", "ok", "recovered.")

    def _set_failure(self, code: str, text: str) -> None:
        self.failure = failure = self._create_diagnostic(code, "error", text)
        publish_diagnostic(failure)

    def _emit_diagnostic(self, code: str, level: Level, text: str) -> None:
        publish_diagnostic(self._create_diagnostic(code, level, text))

    def _create_diagnostic(self, code: str, level: Level, text: str) -> Diagnostic:
        return Diagnostic(code, level, f"{self.sink.name}: {text}", {"output": self.sink.name})


def _is_keyframe(item: object) -> bool:
    """Return whether a stream can resume at `item`, which is true of every raw frame."""
    return not isinstance(item, EncodedPacket) or item.is_keyframe
