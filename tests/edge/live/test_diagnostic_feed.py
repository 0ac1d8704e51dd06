from steadyedge import Live
from steadyedge_bridge.diagnostics import emit_diagnostic
from tests.support.live import open_low_light_board, read_event_codes


def drain_diagnostic_codes(live):
    return [diagnostic.code for diagnostic in live.take_notices()]


def test_run_receives_no_diagnostics_of_other_runs_or_of_its_consumer(start_virtual_run):
    first_run = start_virtual_run(log="logs", seconds=0.2, stabilize=False)
    second_run = start_virtual_run(seconds=0.2)
    assert drain_diagnostic_codes(first_run) == ["log.started"]
    assert drain_diagnostic_codes(second_run)[0] == "run.lookahead_delay"

    for _ in second_run:
        emit_diagnostic("test.consumer", "Emitted by the consumer.")
    first_run.mark()

    assert drain_diagnostic_codes(first_run) == ["log.marker_added"]
    assert drain_diagnostic_codes(second_run) == []


def test_log_has_earlier_and_observed_diagnostics_but_no_marker_event(start_virtual_run):
    live = start_virtual_run(stabilize=False)
    with live.observe_diagnostics():
        emit_diagnostic("test.before", "Emitted before the log starts.")
        live.start_recording()
        live.mark()
        emit_diagnostic("test.during", "Emitted while recording.")
    live.close()

    assert read_event_codes("logs") == ["test.before", "log.started", "test.during"]


def test_run_on_open_board_reports_diagnostics_from_opening_once():
    board = open_low_light_board(bus_hz=100_000)

    with Live(board, stabilize=False) as live:
        live.wait(0.1)

    assert board.diagnostics and live.take_notices() == board.diagnostics
