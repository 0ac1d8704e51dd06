import logging
import pickle

from steadyedge_bridge.diagnostics import DiagnosticCollector, emit_diagnostic, prefix_diagnostics
from steadyedge_bridge.errors import InputError
from tests.support.assertions import collect_diagnostics


def test_emit_diagnostic_logs_record_with_code_level_and_values(caplog):
    emit_diagnostic("video.truncated", "100%s.mp4: truncated", level="error", frame_count=7)

    (record,) = caplog.records
    assert (record.name, record.levelno) == ("steadyedge", logging.ERROR)
    assert record.getMessage() == "100%s.mp4: truncated"
    assert (record.diagnostic.code, record.diagnostic.values) == ("video.truncated", {"frame_count": 7})


def test_collector_ignores_duplicates_and_log_level(caplog):
    caplog.set_level(logging.CRITICAL, "steadyedge")
    with collect_diagnostics() as collector:
        for _ in range(2):
            emit_diagnostic("test.repeated", "repeated", sizes=[1, 2])

    assert collector.notices == ["repeated"]


def test_nested_collectors_see_only_their_own_blocks():
    with collect_diagnostics() as outer_collector:
        emit_diagnostic("test.outer", "outer")
        with collect_diagnostics() as inner_collector:
            emit_diagnostic("test.inner", "inner")
    emit_diagnostic("test.after", "after")

    assert (outer_collector.codes, inner_collector.codes) == (["test.outer", "test.inner"], ["test.inner"])


def test_capture_iteration_excludes_consumer_diagnostics():
    def produce_items():
        yield 1
        emit_diagnostic("test.producer", "producer")

    collector = DiagnosticCollector()
    for _ in collector.capture_iteration(produce_items()):
        emit_diagnostic("test.consumer", "consumer")

    assert collector.codes == ["test.producer"]


def test_error_keeps_type_and_code_across_processes():
    error = pickle.loads(pickle.dumps(InputError("empty", code="file.empty")))

    assert (type(error), error.code, str(error)) == (InputError, "file.empty", "empty")


def test_prefix_diagnostics_applies_only_within_its_block():
    with collect_diagnostics() as collector:
        with prefix_diagnostics("still.png: "):
            emit_diagnostic("test.inside", "inside")
        emit_diagnostic("test.outside", "outside")

    assert collector.notices == ["still.png: inside", "outside"]
