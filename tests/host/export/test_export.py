import errno
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from steadyedge.inputs.lens_profiles import read_lens_profile
from steadyedge.inputs.recording import open_recording
from steadyedge.log import samples
from steadyedge.rig.schema import Rig
from steadyedge_host.sim import create_preset_lens
from tests.support.commands import run_command
from tests.support.long_logs import create_gyro_samples, simulate_tiny_clip, write_long_log


@pytest.fixture(scope="module")
def log_directory(log_walk, tmp_path_factory):
    return log_walk(tmp_path_factory.mktemp("logs"), quality="lossless").directory


@pytest.fixture
def export_stem(log_directory, tmp_path):
    """Export `log_directory` for Gyroflow, and return the output files' common path without a suffix."""
    assert run_command("export", log_directory, "-o", tmp_path / "out").exit_status == 0
    return tmp_path / "out" / "log-0001"


def test_gcsv_read_by_telemetry_parser_has_true_camera_rates_on_video_clock(export_stem, walk):
    telemetry_parser = pytest.importorskip("telemetry_parser")
    simulation = walk[0]
    samples = telemetry_parser.Parser(str(export_stem.with_suffix(".gcsv"))).normalized_imu()

    # Gyroflow's axes point up, left and backward, and its time 0 is the first frame's middle row.
    up_rad_s, left_rad_s, backward_rad_s = np.radians([sample["gyro"] for sample in samples]).T
    time_s = np.array([sample["timestamp_ms"] for sample in samples]) / 1e3
    time_s += simulation.camera.compute_row_times_s(simulation.times_s[:1], 89.5)[0]
    expected_rad_s = simulation.motion.rate_rad_s(time_s)
    assert time_s[-1] > 2.9 and expected_rad_s.std(axis=0).min() > 0.03
    assert np.abs(np.column_stack([-left_rad_s, -up_rad_s, -backward_rad_s]) - expected_rad_s).max() < 0.01
    assert np.mean([sample["accl"] for sample in samples], axis=0) == pytest.approx([9.8, 0, 0], abs=1.5)


def test_gyroflow_video_is_not_reencoded_and_opens_with_its_sidecars(export_stem, walk):
    simulation, frames = walk
    recording = open_recording(export_stem.with_suffix(".mp4"), lens=export_stem.with_suffix(".json"))

    for actual, expected in zip(recording.frames(), frames, strict=True):
        assert np.array_equal(actual.y, expected.y)
        assert actual.time_ns == pytest.approx(expected.time_ns - frames[0].time_ns, abs=20_000)
    assert np.array_equal(recording.rig.calibration.camera_from_gyro, np.eye(3))
    assert recording.rig.calibration.readout_s == pytest.approx(0.02)
    assert recording.rig.lens == simulation.rig.lens


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffprobe")
def test_ffprobe_decodes_exported_and_replayed_videos(export_stem, log_directory, tmp_path):
    run_command("replay", log_directory, "-o", tmp_path / "steady.mp4")
    for video_path in (export_stem.with_suffix(".mp4"), tmp_path / "steady.mp4"):
        command = ["ffprobe", "-v", "error", "-count_frames", "-show_streams", "-of", "json", video_path]
        process = subprocess.run(command, capture_output=True, check=True)
        (stream,) = json.loads(process.stdout)["streams"]
        assert (stream["nb_read_frames"], stream["r_frame_rate"], process.stderr) == ("90", "30/1", b"")


@pytest.mark.parametrize("lens_model", ["radtan", "fisheye"])
def test_lens_profile_round_trip_preserves_rays(log_directory, tmp_path, lens_model):
    lens = create_preset_lens(lens_model, (320, 180)).with_values(centre_px=(150.0, 95.0))
    (rig_path := tmp_path / "rig.toml").write_text(Rig(lens=lens).to_toml())
    assert run_command("export", log_directory, "-o", tmp_path, "--rig", rig_path).exit_status == 0

    exported_lens = read_lens_profile(tmp_path / "log-0001.json", (320, 180), 30).lens
    points_px = [[5, 7], [300, 20]]
    assert np.allclose(exported_lens.rays_from_pixels(points_px), lens.rays_from_pixels(points_px))


def test_euroc_export_round_trips(log_directory, walk, tmp_path):
    simulation, frames = walk
    assert run_command("export", log_directory, "-o", tmp_path, "--format", "euroc").exit_status == 0

    recording = open_recording(tmp_path / "mav0")
    sample_count = len(recording.gyro.time_ns)
    assert np.array_equal(recording.gyro.time_ns, simulation.gyro.time_ns[:sample_count])
    assert np.allclose(recording.gyro.rate_rad_s, simulation.gyro.rate_rad_s[:sample_count])
    assert np.allclose(recording.rig.calibration.camera_from_gyro, simulation.gyro_model.camera_from_gyro)
    assert np.array_equal(recording.rig.lens.matrix, simulation.rig.lens.matrix)
    for actual, expected in zip(recording.frames(), frames, strict=True):
        assert actual.time_ns == expected.time_ns + expected.exposure_ns // 2 + 10_000_000
        assert np.corrcoef(actual.y.ravel(), expected.y.ravel())[0, 1] > 0.999
    accel_m_s2 = np.loadtxt(tmp_path / "mav0" / "imu0.csv", delimiter=",")[:, 4:]
    assert np.allclose(accel_m_s2, simulation.gyro.accel_m_s2[:sample_count])


@pytest.mark.parametrize("export_format", ["gyroflow", "euroc"])
def test_export_replaces_existing_output_only_with_force(log_directory, tmp_path, export_format):
    arguments = (
        "export",
        log_directory / "segment-00002.mcap",
        "-o",
        tmp_path / "out",
        "--format",
        export_format,
    )
    assert run_command(*arguments).exit_status == 0
    result = run_command(*arguments)
    assert (result.exit_status, result.error_code) == (1, "output.exists")
    assert run_command(*arguments, "--force").exit_status == 0
    assert not list((tmp_path / "out").glob(".*"))


def test_export_keeps_dotted_name_and_removes_stale_sidecar(log_walk, log_directory, tmp_path):
    log_with_gyro = shutil.copytree(log_directory, tmp_path / "site.a")
    (tmp_path / "other").mkdir()
    log_without_gyro = log_walk(tmp_path, filter_gyro=lambda *_: None).directory.rename(
        tmp_path / "other" / "site.a"
    )

    assert run_command("export", log_with_gyro, "-o", tmp_path / "out").exit_status == 0
    assert (tmp_path / "out" / "site.a.gcsv").exists()
    result = run_command("export", log_without_gyro, "-o", tmp_path / "out", "--force")
    assert result.exit_status == 0 and "export.no_gyro" in result.diagnostic_codes
    assert not (tmp_path / "out" / "site.a.gcsv").exists()


def read_gcsv(path):
    """Return the header fields and the sample rows of the GCSV file at `path`."""
    header, _, rows_text = path.read_text().partition("t,gx,gy,gz,ax,ay,az\n")
    header_fields = dict(line.split(",") for line in header.splitlines()[1:])
    return header_fields, np.loadtxt(rows_text.splitlines(), delimiter=",")


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_gcsv_is_evenly_sampled_despite_late_start_gaps_and_rate_change(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "BLOCK_SAMPLE_COUNT", 100)
    time_ms = np.r_[1050:1300, 1310:1400, 1400:3000:4, 3500:5500:4]
    rig = simulate_tiny_clip()[0].with_calibration(
        camera_from_gyro=np.eye(3).tolist(), gyro_bias_rad_s=(0, 0, 0), offset_s=0, drift=0, readout_s=0
    )
    directory = write_long_log(tmp_path, time_ms * 1_000_000, 5, rig=rig)

    result = run_command("export", directory, "-o", tmp_path)

    header_fields, rows = read_gcsv(tmp_path / "log-0001.gcsv")
    assert (
        header_fields["has_accurate_timestamps"] == "true" and "export.gyro_gaps" in result.diagnostic_codes
    )
    assert len(rows) > 4400 and np.array_equal(rows[:, 0], 1000 * np.arange(len(rows)))
    time_s = 1 + simulate_tiny_clip()[1].exposure_ns / 2e9 + rows[:, 0] / 1e6
    is_measured = ((time_s > 1.05) & (time_s < 2.996)) | (time_s > 3.5)
    assert np.abs(rows[:, 1] - 0.1 * np.sin(4 * np.pi * time_s))[is_measured].max() < 1e-3
    assert not rows[(time_s > 3) & (time_s < 3.499), 1:4].any()


def test_gcsv_does_not_claim_accurate_timestamps_without_time_offset(tmp_path):
    rig = simulate_tiny_clip()[0].with_calibration(offset_s=None)
    directory = write_long_log(tmp_path, np.arange(1000, 3000) * 1_000_000, 2, rig=rig)

    assert run_command("export", directory, "-o", tmp_path).exit_status == 0
    assert "has_accurate_timestamps" not in read_gcsv(tmp_path / "log-0001.gcsv")[0]


def test_euroc_export_of_left_handed_imu_is_right_handed(tmp_path):
    camera_from_gyro = np.array([[0, 1, 0], [0, 0, 1], [-1, 0, 0]])
    rig = simulate_tiny_clip()[0].with_calibration(camera_from_gyro=camera_from_gyro.tolist())
    gyro = create_gyro_samples(np.arange(1000, 3000) * 1_000_000)
    directory = write_long_log(tmp_path, gyro.time_ns, 2, rig=rig)

    assert run_command("export", directory, "-o", tmp_path, "--format", "euroc").exit_status == 0

    rotation = np.array(open_recording(tmp_path / "mav0").rig.calibration.camera_from_gyro)
    imu_rows = np.loadtxt(tmp_path / "mav0" / "imu0.csv", delimiter=",")
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert np.allclose(imu_rows[:, 1:4] @ rotation.T, gyro.rate_rad_s @ camera_from_gyro.T)
    assert np.allclose(imu_rows[:, 4:] @ rotation.T, gyro.accel_m_s2 @ camera_from_gyro.T)


def test_euroc_export_refuses_lens_that_it_cannot_write(export_stem, log_walk, walk, tmp_path):
    rig = walk[0].rig.with_calibration(camera_from_gyro=None)
    directory = log_walk(tmp_path, stabilize=False, rig=rig).directory
    arguments = "--format", "euroc", "--lens", export_stem.with_suffix(".json")

    assert run_command("export", directory, "-o", tmp_path, *arguments).error_code == "export.lens_unused"


@pytest.mark.parametrize(
    ("export_format", "failing_name", "old_names"),
    [
        ("gyroflow", "log-0001.json", []),
        ("gyroflow", "log-0001.json", ["log-0001.mp4", "log-0001.gcsv"]),
        ("euroc", "mav0", ["mav0/imu0.csv"]),
    ],
)
def test_export_to_full_disk_changes_no_file(
    log_directory, tmp_path, monkeypatch, export_format, failing_name, old_names
):
    def raise_disk_full(path, *_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    for name in old_names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("old")
    original_files = read_files(tmp_path)
    monkeypatch.setattr(Path, "write_text", raise_disk_full)

    result = run_command("export", log_directory, "-o", tmp_path, "--format", export_format, "--force")

    assert result.error_code == "disk.full" and f"{tmp_path / failing_name}:" in result.stderr
    assert read_files(tmp_path) == original_files
