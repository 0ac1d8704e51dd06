import os

import pytest

from steadyedge_convert.tensorflow_setup import initialize_tensorflow


@pytest.fixture(scope="session")
def tensorflow():
    # XLA compilation dominates the duration of these short training runs, so reduce its optimization level.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    try:
        initialize_tensorflow()
    except ModuleNotFoundError:
        pytest.skip("needs the convert extra")
