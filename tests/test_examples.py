import subprocess
import sys

import cv2
import numpy as np
import pytest

from steadyedge.media.video_reader import VideoFile
from steadyedge.outputs.video_file import write_video
from steadyedge_host.metrics import measure_shake
from steadyedge_host.sim import START_NS, photo_scene, simulate
from tests.support.paths import CHECKOUT_DIRECTORY

EXAMPLES_DIRECTORY = CHECKOUT_DIRECTORY / "examples"


@pytest.mark.slow
@pytest.mark.parametrize("gyro_arguments", [[], ["--gyro", "gyro.csv"]], ids=["flow", "gyro"])
def test_opencv_bearings_prints_constant_bearing_for_distant_light(tmp_path, gyro_arguments):
    texture = np.random.default_rng(0).integers(10, 150, (36, 64), np.uint8)
    photo = cv2.circle(cv2.resize(texture, (512, 288), interpolation=cv2.INTER_CUBIC), (320, 110), 5, 245, -1)
    sim = simulate("walk", 1.5, scene=photo_scene(photo), exposure_s=0)
    write_video(tmp_path / "in.mp4", ((frame, frame.time_ns - START_NS) for frame in sim.frames()))
    table = np.column_stack([(sim.gyro.time_ns - START_NS) / 1e9, sim.gyro.rate_rad_s])
    np.savetxt(tmp_path / "gyro.csv", table, delimiter=",", header="t_s,wx,wy,wz")
    (tmp_path / "rig.toml").write_text(sim.rig.to_toml())

    command = [
        sys.executable,
        EXAMPLES_DIRECTORY / "opencv_bearings.py",
        "in.mp4",
        "out.mp4",
        "--rig",
        "rig.toml",
    ]
    result = subprocess.run(
        [*command, *gyro_arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True
    )

    rows = np.loadtxt(result.stdout.splitlines(), delimiter=",", skiprows=1)
    right, down, forward = sim.world_from_camera[0].inv().apply([64.5 / 384, -33.5 / 384, 1])
    true_deg = np.degrees([np.arctan2(right, forward), np.arctan2(-down, np.hypot(right, forward))])
    np.testing.assert_allclose(rows[:, 0], sim.times_s, atol=1e-3)
    assert np.ptp(rows[:, 1:3], axis=0).max() > 6
    assert np.abs(rows[:, 3:] - true_deg).max() < 0.4
    input_metrics, output_metrics = (
        measure_shake(VideoFile(tmp_path / name).frames()) for name in ("in.mp4", "out.mp4")
    )
    assert output_metrics.shake < input_metrics.shake / 2
