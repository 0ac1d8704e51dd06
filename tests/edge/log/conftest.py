import pytest


@pytest.fixture(scope="session")
def walk_log(log_walk, tmp_path_factory):
    """Write a two-segment log of the simulated walk, with one message per frame on a user channel."""

    def add_gps_fix(index, stabilizer, log):
        log.add_values("gps/fix", {"index": index})

    return log_walk(tmp_path_factory.mktemp("logs"), before_frame=add_gps_fix, segment_s=2)
