import pytest

from tests.support.paths import SHARED_DATA_DIRECTORY

pytest.register_assert_rewrite("tests.support.assertions")


@pytest.fixture(scope="session")
def shared_data():
    """Return the directory of real clips and stills beside the checkout. Skip the test if it is missing."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the public test data in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(autouse=True)
def _isolate_configuration(tmp_path, monkeypatch):
    """Prevent tests from reading or replacing the user's rig file."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture(scope="module")
def browser():
    """Provide headless Chromium through Playwright. Each test opens its own page with `new_page()`."""
    import shutil

    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable_path is None:
        pytest.skip("needs chromium on PATH")
    offline_flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=executable_path,
            args=["--disable-gpu", "--disable-quic", "--no-first-run", *offline_flags],
        )
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def walk():
    """Return a 3 s simulation and its frames, with OIS and a gyro with rotated axes, an offset and drift."""
    from steadyedge_host.sim import GyroModel, OisModel, simulate

    gyro = GyroModel(camera_from_gyro=((0, -1, 0), (0, 0, 1), (-1, 0, 0)), offset_s=0.05, drift=1e-3)
    simulation = simulate("walk", 3, seed=2, gyro=gyro, ois=OisModel())
    return simulation, list(simulation.frames())


@pytest.fixture(scope="session")
def log_walk(walk):
    """Return `write_simulated_log` with the simulation and the frames of `walk` as its first arguments."""
    from functools import partial

    from tests.support.simulated_logs import write_simulated_log

    return partial(write_simulated_log, *walk)


@pytest.fixture
def custom_model_path(tmp_path):
    """Return the path of a model file that contains the default network but has a different digest."""
    from steadyedge.planning.learned.model import DEFAULT_MODEL_PATH, pack_model, read_model

    path = tmp_path / "custom.tflite"
    path.write_bytes(pack_model(read_model(DEFAULT_MODEL_PATH).content, "edge", "custom"))
    return path
