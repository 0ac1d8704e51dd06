from contextlib import ExitStack

import pytest

from tests.support.live import SMALL_RIG_TOML, open_virtual_run


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "NOTIFY_SOCKET", "STEADYEDGE_TOKEN":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def rig_path(tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text(SMALL_RIG_TOML)
    return path


@pytest.fixture
def start_virtual_run():
    """Provide a function that calls `open_virtual_run`. Each run is closed after the test."""
    with ExitStack() as cleanup:
        yield lambda *outputs, **options: cleanup.enter_context(open_virtual_run(*outputs, **options))
