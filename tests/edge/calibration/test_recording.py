import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyedge import Lens, Rig
from steadyedge.calibration.recording import calibrate
from steadyedge.inputs.recording import open_recording
from steadyedge_host.sim.sensors import GyroModel, OisModel
from tests.support.assertions import collect_diagnostics
from tests.support.commands import run_command
from tests.support.rendered_clips import render_clip, render_clip_from_angles, render_rotation_clip

MIRRORED_EXTRINSICS = ((0, 1, 0), (1, 0, 0), (0, 0, 1))
TILTED_EXTRINSICS = tuple(map(tuple, Rotation.from_rotvec([0.5, -1.1, 0.7]).as_matrix().tolist()))


def calibrate_clip(clip, rig=None):
    frames = [replace(frame, readout_ns=None) for frame in clip.frames]
    return calibrate(rig or Rig(), lambda: frames, clip.gyro, clip.simulation.ois)


def replace_gyro(clip, gyro_model):
    return clip.with_values(gyro=gyro_model.generate_samples(clip.simulation.motion))


@pytest.fixture(scope="module")
def wave_clip():
    return render_clip("wave", 6, lens=Lens.create_pinhole((320, 180), 330), readout_s=0.024)


@pytest.mark.parametrize(
    "gyro_model",
    [
        GyroModel(),
        GyroModel(
            camera_from_gyro=MIRRORED_EXTRINSICS, unit_rad_s=math.radians(1), offset_s=-1.9, rate_hz=200
        ),
        GyroModel(
            camera_from_gyro=TILTED_EXTRINSICS, unit_rad_s=math.radians(1 / 65.5), offset_s=1.7, drift=0.004
        ),
        GyroModel(bias_rad_s=(0.05, -0.03, 0.02), delay_s=0.004, rate_hz=4000),
    ],
    ids=["default", "mirrored, deg/s, negative offset", "tilted, raw counts, drift", "biased"],
)
def test_calibrate_estimates_all_parameters_from_waving(wave_clip, gyro_model):
    result = calibrate_clip(replace_gyro(wave_clip, gyro_model))

    estimate = result.rig.calibration
    assert np.array(estimate.camera_from_gyro) == pytest.approx(
        np.array(gyro_model.camera_from_gyro), abs=0.01
    )
    assert estimate.gyro_scale == pytest.approx(gyro_model.unit_rad_s, rel=0.02)
    assert estimate.offset_s == pytest.approx(gyro_model.offset_s + gyro_model.delay_s, abs=0.0003)
    assert estimate.drift == pytest.approx(gyro_model.drift, abs=1e-4)
    assert estimate.readout_s == pytest.approx(0.024, abs=0.0005)
    assert estimate.gyro_bias_rad_s == pytest.approx(gyro_model.bias_rad_s, abs=0.004)
    assert result.rig.lens.focal_px[0] == pytest.approx(330, rel=0.03)
    assert Rig.from_toml(result.rig.to_toml(), "rig") == result.rig
    assert result.table().count("±") == 7


@pytest.mark.slow
def test_calibrate_estimates_ois_gain_with_swapped_axes():
    expected_gain = ((0.0, -2e-4), (1e-4, 0.0))

    estimate = calibrate_clip(render_clip("walk", 6, ois=OisModel(gain=expected_gain))).rig.calibration

    assert np.array(estimate.ois_gain) == pytest.approx(np.array(expected_gain), abs=8e-6)


def test_calibrate_with_fisheye_lens_estimates_distortion_and_standard_unit():
    clip = render_clip("wave", 4, lens="fisheye")
    expected_ray = clip.simulation.rig.lens.rays_from_pixels([20, 20])

    rig = calibrate_clip(clip).rig

    assert rig.calibration.gyro_scale == 1
    assert rig.lens.rays_from_pixels([20, 20]) == pytest.approx(expected_ray, abs=0.02)


def test_calibrate_with_stationary_camera_estimates_nothing():
    result = calibrate_clip(render_clip("still", 2, intensity=0))

    assert result.rig == Rig().with_calibration(unrevealed=result.unobservable_parameters)
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["calibration.insufficient_motion"]
    assert len(result.unobservable_parameters) == len(result.table().splitlines()) == 7


def test_calibrate_with_single_axis_rotation_leaves_extrinsics_unobservable():
    clip = render_clip_from_angles(lambda t: (0, 0.05 * np.sin(7 * t) + 0.02 * np.sin(18 * t), 0))

    result = calibrate_clip(clip)

    assert result.rig.calibration.camera_from_gyro is None
    assert "camera_from_gyro" in result.unobservable_parameters


def test_calibrate_rejects_gyro_of_other_recording(wave_clip):
    clip = wave_clip.with_values(gyro=render_clip("walk", 6, size=(32, 18)).gyro)

    with collect_diagnostics() as collector:
        result = calibrate_clip(clip)

    assert result.rig.calibration.camera_from_gyro is None
    assert (collector.codes, collector.notices) == (["calibration.gyro_rejected"], result.notices)
    assert result.diagnostics[0].values == {"cause": "uncorrelated"}


def test_calibrate_retains_provided_values_and_reads_no_frames_for_complete_rig(wave_clip):
    provided_rig = Rig(lens=Lens.create_pinhole((320, 180), 340)).with_calibration(readout_s=0.023)

    rig = calibrate_clip(wave_clip, provided_rig).rig

    assert (rig.lens, rig.calibration.readout_s) == (provided_rig.lens, 0.023)
    assert calibrate(rig, pytest.fail, wave_clip.gyro, None).rig == rig


def test_stabilizer_tracks_offset_and_bias_online():
    clip = replace_gyro(render_rotation_clip(), GyroModel(offset_s=0.004, bias_rad_s=(0.03, -0.02, 0.01)))

    stats = clip.stabilize()[1].stats()

    assert stats["offset_s"] == pytest.approx(0.004, abs=0.0005)
    assert stats["camera_bias_rad_s"] == pytest.approx([0.03, -0.02, 0.01], abs=0.004)


@pytest.mark.slow
def test_calibrate_on_car_clip_matches_published_values_for_any_gyro_convention(shared_data):
    directory = shared_data / "clips" / "car"
    recording = open_recording(
        directory / "video.mp4", gyro=directory / "gyro.csv", frames=directory / "frames.csv"
    )
    frames, gyro = list(recording.frames()), recording.gyro
    permuted_gyro = replace(
        gyro,
        time_ns=gyro.time_ns + 400_000_000,
        rate_rad_s=np.degrees(gyro.rate_rad_s[:, [2, 0, 1]]) * [1, -1, 1],
    )

    rigs = [calibrate(Rig(), lambda: frames, samples, None).rig for samples in (gyro, permuted_gyro)]

    original_estimate, permuted_estimate = (rig.calibration for rig in rigs)
    assert np.round(original_estimate.camera_from_gyro).tolist() == [[0, -1, 0], [-1, 0, 0], [0, 0, -1]]
    assert np.round(permuted_estimate.camera_from_gyro).tolist() == [[0, 0, -1], [0, 1, 0], [-1, 0, 0]]
    assert permuted_estimate.offset_s - original_estimate.offset_s == pytest.approx(0.4, abs=0.0005)
    for rig in rigs:
        assert rig.calibration.readout_s == pytest.approx(0.0333, abs=0.002)
        assert rig.lens.focal_px[0] == pytest.approx(574, rel=0.05)


def test_calibrate_command_preserves_comments_of_input_rig(shared_data, tmp_path):
    rig_path, output_path = tmp_path / "old.toml", tmp_path / "new.toml"
    rig_path.write_text("[calibration]\noffset_s = 0.5\nreadout_s = 0.03  # From the datasheet\n")

    result = run_command("calibrate", shared_data / "clips" / "car", "--rig", rig_path, "-o", output_path)

    assert result.exit_status == 0
    assert "readout_s = 0.03  # From the datasheet\n" in output_path.read_text()
    assert Rig.load(output_path).calibration.offset_s == pytest.approx(0, abs=0.005)
