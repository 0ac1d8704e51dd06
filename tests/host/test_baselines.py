import pytest

from steadyedge.bench.clip import create_synthetic_source, write_clip
from steadyedge_bridge.errors import ConfigError
from steadyedge_host.baselines import time_vidstab


@pytest.mark.slow
def test_time_vidstab_analyses_all_frames_and_reports_positive_cost(tmp_path):
    directory = tmp_path / "it's: a, directory"  # These punctuation marks are filter graph metacharacters.
    clip = write_clip(directory, create_synthetic_source((640, 360), 20), 20)

    try:
        cost = time_vidstab(clip.video_path, 20, directory / "output.y4m")
    except ConfigError as error:
        if error.code != "baseline.not_installed":
            raise
        pytest.skip("needs an ffmpeg with vid.stab")

    assert cost.name == "vid.stab"
    assert min(cost.core_ms, cost.command_ms) > 0
    assert (directory / "motion.trf").stat().st_size > 20 * 100
    assert not (directory / "output.y4m").exists()
