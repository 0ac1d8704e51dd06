import json

import numpy as np
import pytest

from steadyedge.bench.clip import create_synthetic_source, write_clip
from steadyedge.calibration.recording import calibrate
from steadyedge.rig.schema import Rig
from tests.support.commands import run_command

pytestmark = pytest.mark.slow


def test_synthetic_gyro_calibrates_to_synthetic_rig(tmp_path):
    source = create_synthetic_source((640, 360), 90)
    recording = write_clip(tmp_path / "clip", source, 90).open()

    estimated_rig = calibrate(Rig(), recording.frames, recording.gyro, None).rig

    np.testing.assert_allclose(estimated_rig.calibration.camera_from_gyro, np.eye(3), atol=0.03)
    assert estimated_rig.calibration.offset_s == pytest.approx(0, abs=0.002)
    assert estimated_rig.lens.focal_px == pytest.approx(source.rig.lens.focal_px, rel=0.03)


def test_bench_without_ffmpeg_times_all_components_and_skips_baseline(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    result = run_command("bench", "--size", "320x180", "--frames", 30, "--json", tmp_path / "bench.json")

    results = json.loads((tmp_path / "bench.json").read_text())
    assert list(results) == [
        "format_version", "machine", "footage", "size", "frames", "with_gyro", "no_gyro", "warp_ms",
        "remap_fixed_ms", "remap_float_ms", "command_ms", "peers", "times_as_fast",
    ]  # fmt: skip
    assert list(results["no_gyro"]) == ["mean_ms", "slowest_ms", "frames_with_gyro", "planner"]
    assert (results["format_version"], results["size"], results["frames"]) == (1, [320, 180], 30)
    assert results["with_gyro"]["frames_with_gyro"] >= 29
    assert results["no_gyro"]["frames_with_gyro"] == 0
    min_remap_ms = min(results["remap_fixed_ms"], results["remap_float_ms"])
    assert results["times_as_fast"]["warp"]["cv2.remap"] == min_remap_ms / results["warp_ms"]
    assert results["peers"] == []
    assert f"{results['with_gyro']['mean_ms']:.2f}" in result.stdout
    diagnostic = result.diagnostics[-1]
    assert diagnostic.code == "bench.baseline_skipped"
    assert diagnostic.values == {"name": "vidstab", "error_code": "baseline.not_installed"}
    assert diagnostic.text in result.stderr


def test_bench_with_clip_shorter_than_requested_times_all_frames(tmp_path):
    clip = write_clip(tmp_path / "clip", create_synthetic_source((321, 181), 35), 35)

    run_command("bench", clip.video_path, "--no-peers", "--json", tmp_path / "bench.json")

    results = json.loads((tmp_path / "bench.json").read_text())
    assert (results["size"], results["frames"], results["with_gyro"]) == ([321, 181], 35, None)


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_value"),
    [
        ("clip/video.y4m", "bench.clip_too_short", "video.y4m"),
        ("--frames 3", "option.out_of_range", "--frames 3"),
        ("clip/video.y4m --size 640x360", "option.conflict", "--size"),
        ("clip --json clip/gyro.csv --force", "output.is_input", "gyro.csv"),
    ],
)
def test_bench_rejects_invalid_arguments(tmp_path, monkeypatch, arguments, expected_code, expected_value):
    write_clip(tmp_path / "clip", create_synthetic_source((64, 48), 5), 5)
    monkeypatch.chdir(tmp_path)

    result = run_command("bench", *arguments.split())

    assert (result.exit_status, result.error_code) == (1, expected_code)
    assert expected_value in result.stderr
