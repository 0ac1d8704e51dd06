"""Tests that the peak memory of `steadyedge stabilize` does not grow with the recording's duration."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.soak, pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")]


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], check=True)


def create_looped_video(shared_data, path, size, duration_s):
    """Write a real 30 fps clip with audio to `path`, scaled to `size` and looped to `duration_s`.

    Return `path`.
    """
    source_path, segment_path = shared_data / "clips/karma/video.mp4", path.with_stem("segment")
    run_ffmpeg("-i", source_path, "-t", "5", "-s", size, "-preset", "veryfast", segment_path)
    run_ffmpeg("-stream_loop", "-1", "-i", segment_path, "-t", str(duration_s), "-c", "copy", path)
    return path


def measure_peak_rss_mb(input_path, output_path):
    process = subprocess.Popen(
        [sys.executable, "-m", "steadyedge", "stabilize", input_path, "-o", output_path, "--force"]
    )
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = wait_status
    assert wait_status == 0
    print(f"{input_path.name} to {output_path.name}: {usage.ru_maxrss / 1024:.0f} MB")
    return usage.ru_maxrss / 1024


@pytest.mark.parametrize(("suffix", "max_rss_mb"), [(".y4m", 400), (".mp4", 700)])
def test_stabilize_at_1080p_stays_within_memory_limit(shared_data, tmp_path, suffix, max_rss_mb):
    input_path = create_looped_video(shared_data, tmp_path / "in.mp4", "1920x1080", 5)
    if suffix == ".y4m":
        run_ffmpeg("-i", input_path, input_path.with_suffix(suffix))
    warm_up_path = create_looped_video(shared_data, tmp_path / "warm_up.mp4", "320x180", 1)
    measure_peak_rss_mb(warm_up_path, tmp_path / "out.mp4")

    assert measure_peak_rss_mb(input_path.with_suffix(suffix), tmp_path / f"out{suffix}") < max_rss_mb


@pytest.mark.parametrize("size", ["320x180", "1920x1080"])
def test_stabilize_memory_is_constant_over_ten_minutes(shared_data, tmp_path, size):
    short_path, long_path = (
        create_looped_video(shared_data, tmp_path / f"{duration_s}s.mp4", size, duration_s)
        for duration_s in (20, 600)
    )
    output_path = tmp_path / "out.mp4"
    measure_peak_rss_mb(short_path, output_path)  # Warm-up: kernel compilation needs extra memory.

    assert measure_peak_rss_mb(long_path, output_path) < measure_peak_rss_mb(short_path, output_path) + 30
