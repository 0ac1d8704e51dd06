import pytest

from tests.support.dead_leaves import simulate_dead_leaves_burst


@pytest.fixture(scope="session")
def burst():
    return simulate_dead_leaves_burst()
