import errno
import os
import threading

import pytest

from steadyedge.media.packet import EncodedPacket
from steadyedge.outputs.sink_worker import PipeClosedError, SinkWorker, TransientSinkError
from steadyedge_bridge.errors import OutputError
from tests.support.assertions import collect_diagnostics, wait_until

TIMEOUT_S = 60
PACKETS = [EncodedPacket(index, b"", is_keyframe=index % 10 == 0) for index in range(22)]


class FakeSink:
    """A sink whose writes block while `is_ready` is clear. `errors` maps packet times to exceptions."""

    name, max_backlog_s = "fake", 0.1

    def __init__(self, errors=None):
        self.errors, self.written_times_ns, self.is_closed = errors or {}, [], False
        self.is_ready = threading.Event()
        self.is_ready.set()

    def write(self, packet):
        self.is_ready.wait(TIMEOUT_S)
        if error := self.errors.get(packet.time_ns):
            raise error
        self.written_times_ns.append(packet.time_ns)

    def close(self):
        self.is_closed = True


def write_all_packets(sink):
    """Write `PACKETS` to `sink` through a `SinkWorker`. Return the closed worker and the diagnostic codes."""
    with collect_diagnostics() as collector:
        worker = SinkWorker(sink, 30, blocking=True)
        for packet in PACKETS:
            worker.put(packet)
        worker.request_close()
        worker.join(TIMEOUT_S)
    return worker, collector.codes


def test_blocked_sink_drops_packets_and_resumes_at_keyframe():
    sink = FakeSink()
    sink.is_ready.clear()
    worker = SinkWorker(sink, 30)

    with collect_diagnostics() as collector:
        for packet in PACKETS[:15]:
            worker.put(packet)
        sink.is_ready.set()
        wait_until(lambda: not worker.queued_frame_count, "an empty queue")
        for packet in PACKETS[15:]:
            worker.put(packet)
    worker.request_close()
    worker.join(TIMEOUT_S)

    assert sink.written_times_ns in ([0, 1, 2, 20, 21], [0, 1, 2, 3, 20, 21], [0, 1, 2, 10, 20, 21])
    assert worker.missed_frame_count == 22 - len(sink.written_times_ns)
    assert [(diagnostic.code, diagnostic.values) for diagnostic in collector.diagnostics] == [
        ("output.overflow", {"output": "fake"})
    ]


def test_transient_error_is_retried_at_next_keyframe():
    sink = FakeSink({2: TransientSinkError("Unreachable.", code="output.send_failed")})

    worker, codes = write_all_packets(sink)

    assert sink.written_times_ns == [0, 1, *range(10, 22)]
    assert (worker.failure, codes) == (None, ["output.send_failed", "output.recovered"])


@pytest.mark.parametrize(
    ("error", "expected_code", "is_failure"),
    [
        (OutputError("Disk full.", code="disk.full"), "disk.full", True),
        (OSError(errno.EIO, os.strerror(errno.EIO)), "output.write_failed", True),
        (ZeroDivisionError(), "output.internal_error", True),
        (PipeClosedError("Closed.", code="output.pipe_closed"), "output.pipe_closed", False),
    ],
)
def test_permanent_error_closes_sink_and_unblocks_producer(error, expected_code, is_failure):
    sink = FakeSink({2: error})

    worker, codes = write_all_packets(sink)

    assert (sink.written_times_ns, sink.is_closed, worker.has_ended) == ([0, 1], True, True)
    assert (codes, worker.failure is not None) == ([expected_code], is_failure)
