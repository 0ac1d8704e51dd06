from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.diagnostics import emit_diagnostic
from tests.support.assertions import collect_diagnostics


def test_daemon_thread_inherits_observers_and_reports_its_exception():
    def emit_and_raise():
        emit_diagnostic("test.emitted", "Emitted on a thread.")
        raise KeyError

    with collect_diagnostics() as collector:
        future = start_daemon_thread("test", emit_and_raise)

    assert isinstance(future.exception(60), KeyError) and collector.codes == ["test.emitted"]
