from pathlib import Path
from types import SimpleNamespace

import pytest
from cyclopts import App

from steadyedge.cli.options import StabilizationOptions, parse_stabilization_options
from steadyedge.rig.stabilization import Stabilization
from steadyedge_bridge.errors import ConfigError
from tests.support.assertions import expect_error


@pytest.fixture
def app():
    def run_example(*, stabilization: StabilizationOptions = None):
        return parse_stabilization_options(stabilization)

    return App(default_command=run_example, result_action="return_value")


@pytest.mark.parametrize(
    ("arguments", "expected_settings"),
    [
        ("", {}),
        ("--lookahead 0 --crop 0", {"lookahead": 0, "crop": 0}),
        ("--lookahead 10", {"lookahead": 10}),
        ("--planner learned --model a.tflite", {"planner": "learned", "model": Path("a.tflite")}),
        ("--size 1280x720", {"size": (1280, 720)}),
    ],
)
def test_parse_stabilization_options_returns_only_given_values(app, arguments, expected_settings):
    assert app(arguments.split()) == expected_settings


def test_stabilization_options_have_help_for_every_model_field(app, capsys):
    app(["--help"])

    help_text = " ".join(capsys.readouterr().out.split())
    for name, field in Stabilization.model_fields.items():
        assert f"--{name.replace('_', '-')} " in help_text
        assert (field.description or "")[:15] in help_text


def test_parse_stabilization_options_rejects_model_with_optimizer():
    with expect_error(ConfigError, "option.conflict", "planner.tflite"):
        parse_stabilization_options(SimpleNamespace(planner="optimizer", model="planner.tflite"))
