"""Tests the CLI's shake targets on real clips with an independent metric. `-s` prints the metrics."""

import json
import subprocess
import sys
from statistics import geometric_mean

import numpy as np
import pytest

pytestmark = pytest.mark.soak

SCORED_CLIPS = ["running", "car", *(f"no_gyro/walk{number}.mp4" for number in (1, 3, 5, 10))]
ZOOM_FILTER = "scale=iw*1.25:ih*1.25,crop=round(iw*0.4)*2:round(ih*0.4)*2"


@pytest.fixture(scope="module")
def measure_variants(shared_data, tmp_path_factory):
    tools_directory = shared_data.parent / "tools"

    def measure_clip(clip_name, *variants):
        """Return metrics for the input and each of `variants` ("vidstab", "zoom" or `stabilize` options)."""
        clip_path, output_directory = shared_data / "clips" / clip_name, tmp_path_factory.mktemp("clip")
        video_path = clip_path / "video.mp4" if clip_path.is_dir() else clip_path
        output_paths = [output_directory / f"{clip_path.stem}_{index}.mp4" for index in range(len(variants))]
        for variant, output_path in zip(variants, output_paths, strict=True):
            if variant == "vidstab":
                command = ["bash", tools_directory / "vidstab.sh", video_path, output_path]
            elif variant == "zoom":
                command = ["ffmpeg", "-v", "error", "-i", video_path, "-an", "-vf", ZOOM_FILTER]
                command += ["-crf", "18", output_path]
            else:
                command = [sys.executable, "-m", "steadyedge", "stabilize", clip_path, "-o", output_path]
                command += variant.split()
            subprocess.run(command, check=True)
        metric_command = [sys.executable, tools_directory / "shake.py", video_path, *output_paths]
        json_lines = subprocess.check_output(metric_command, text=True).splitlines()
        for variant, json_line in zip(("input", *variants), json_lines, strict=True):
            print(f"{clip_path.stem} {variant or 'default'}: {json_line}")
        return [json.loads(json_line) for json_line in json_lines]

    return measure_clip


@pytest.mark.parametrize(
    ("planner_option", "max_ratios"),
    [("", (0.36, 0.8, 0.9)), ("--planner optimizer", (0.42, 0.8, 1.2))],
    ids=["default", "optimizer"],
)
def test_scored_set_meets_shake_targets(measure_variants, planner_option, max_ratios):
    variants = [planner_option, *(f"{planner_option} --lookahead {lookahead}" for lookahead in (3, 0))]
    shake_ratios = []
    for clip_name in SCORED_CLIPS:
        input_metrics, baseline_metrics, *output_metrics = measure_variants(clip_name, "vidstab", *variants)
        shake_ratios.append([metrics["shake"] / baseline_metrics["shake"] for metrics in output_metrics])

        assert shake_ratios[-1][0] <= 0.8
        for metrics in output_metrics:
            assert metrics["shake"] < input_metrics["shake"]
            assert metrics["frames"] == input_metrics["frames"]
        assert output_metrics[0]["wobble"] < baseline_metrics["wobble"]
        assert output_metrics[0]["sway"] < baseline_metrics["sway"]
        assert output_metrics[0]["match"] > 0.97
        # With a wide lens, a crop that is rotated toward the edge covers slightly more input pixels.
        assert 0.79 <= output_metrics[0]["fov"] <= 0.82

    mean_ratios = [geometric_mean(column) for column in zip(*shake_ratios, strict=True)]
    print("relative to vid.stab at look-aheads 10, 3 and 0:", *(f"{ratio:.3f}" for ratio in mean_ratios))
    assert all(ratio <= max_ratio for ratio, max_ratio in zip(mean_ratios, max_ratios, strict=True))


def test_gyro_csv_with_other_axes_units_and_offset_gives_equal_shake(measure_variants, shared_data, tmp_path):
    time_s, x, y, z = np.loadtxt(shared_data / "clips/car/gyro.csv", delimiter=",", skiprows=1).T
    gyro_rows = np.column_stack([time_s + 0.4, *np.degrees([z, -x, y])])
    np.savetxt(tmp_path / "gyro.csv", gyro_rows, "%.6f", ",", header="t_s,wx,wy,wz", comments="")

    _, original_metrics, converted_metrics = measure_variants("car", "", f"--gyro {tmp_path / 'gyro.csv'}")

    assert converted_metrics["shake"] == pytest.approx(original_metrics["shake"], rel=0.1)


@pytest.mark.parametrize(("clip_name", "max_shake"), [("shake1", 3.641), ("shake2", 9)])
def test_extreme_shake_clip_meets_target(measure_variants, clip_name, max_shake):
    assert measure_variants(clip_name, "")[1]["shake"] < max_shake


@pytest.mark.parametrize("clip_name", ["karma", "gopro_max"])
def test_smooth_clip_gains_no_shake(measure_variants, clip_name):
    _, zoom_metrics, output_metrics = measure_variants(clip_name, "zoom", "")

    assert output_metrics["shake"] <= zoom_metrics["shake"]
