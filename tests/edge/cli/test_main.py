import signal
import subprocess
import sys
from importlib.metadata import EntryPoint

import pytest

from tests.support.commands import run_command
from tests.support.input_files import write_file


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["--help"], ["stabilize", "--help"], ["calibrate", "-h"]])
def test_help_does_not_import_numerical_libraries(arguments):
    script = f"import sys; from steadyedge.cli.main import main; main({arguments}); print(*sys.modules)"

    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    output_words = set(result.stdout.split())
    assert "Usage:" in output_words
    assert not {"numpy", "av", "numba", "cv2", "steadyedge_host"} & output_words


def test_main_with_misspelled_command_suggests_closest_name():
    result = run_command("stabilise")

    assert (result.exit_status, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert "`stabilise`" in result.stderr
    assert "`stabilize`" in result.stderr


def test_main_with_missing_option_prints_two_line_usage_error():
    result = run_command("stabilize", "in.mp4")

    assert (result.exit_status, len(result.stderr.splitlines())) == (2, 2)
    assert "--output" in result.stderr


def test_main_with_missing_extra_prints_install_command(tmp_path, monkeypatch):
    write_file(tmp_path / "requires_extra.py", "import tensorflow\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    entry_point = EntryPoint("train", "requires_extra:run_train", "steadyedge.commands")
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [entry_point])

    result = run_command("train")

    assert (result.exit_status, result.error_code) == (1, "command.missing_extra")
    assert "pip install '.[convert]'" in result.stderr


@pytest.mark.parametrize(("return_value", "expected_status"), [(None, 0), (0, 0), (3, 3)])
def test_main_exits_with_integer_that_command_returns(monkeypatch, return_value, expected_status):
    def run_stub():
        return return_value

    monkeypatch.setattr("steadyedge.cli.bench.run_bench", run_stub)

    assert run_command("bench").exit_status == expected_status


def test_main_with_keyboard_interrupt_wrapped_by_numba_exits_silently(monkeypatch):
    def raise_wrapped_interrupt():
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    monkeypatch.setattr("steadyedge.cli.bench.run_bench", raise_wrapped_interrupt)

    result = run_command("bench")

    assert (result.exit_status, result.stdout, result.stderr) == (128 + signal.SIGINT, "", "")
