import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from steadyedge.core import pose_core, snapshot
from steadyedge.core.records import FrameRecord
from steadyedge.inputs.recording import open_recording
from steadyedge.log import writer
from steadyedge.log.directories import list_segments
from steadyedge.log.reader import Log
from steadyedge.planning.learned.model import DEFAULT_MODEL_PATH, pack_model, read_model
from steadyedge.rig.schema import Rig
from steadyedge_host.replay.job import ReplayJob, open_replay
from tests.support.commands import run_command
from tests.support.paths import FORMAT_V1_DIRECTORY
from tests.support.simulated_logs import write_simulated_log


@pytest.fixture(scope="module")
def lossless_log(log_walk, tmp_path_factory):
    return log_walk(tmp_path_factory.mktemp("lossless"), quality="lossless")


@pytest.fixture(scope="module")
def older_algorithm_log(log_walk, tmp_path_factory):
    """Write a log with a lower `ALGORITHM_VERSION`, whose logged flow does not reproduce its logged poses."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(pose_core, "ALGORITHM_VERSION", pose_core.ALGORITHM_VERSION - 1)
        return log_walk(tmp_path_factory.mktemp("older"), before_frame=perturb_logged_flow)


@pytest.fixture
def run_replay(tmp_path):
    def run_with_stats(*arguments):
        """Run `replay` with `arguments`, assert success, and return statistics and the `CommandResult`."""
        result = run_command("replay", *arguments, "--stats", tmp_path / "stats.json", "--force")
        assert result.exit_status == 0, result.stderr
        return json.loads((tmp_path / "stats.json").read_text()), result

    return run_with_stats


def inject_gyro_faults(index, batch):
    time_ns, rate_rad_s = batch.time_ns.copy(), batch.rate_rad_s.copy()
    if 20 <= index < 32:
        return None
    if index == 40:
        rate_rad_s[3], rate_rad_s[9] = np.nan, 30.0
    if index == 44:
        time_ns[5], time_ns[6] = time_ns[4], 2**62
    if index == 47:
        time_ns, rate_rad_s = time_ns[::-1].copy(), rate_rad_s[::-1].copy()
    return replace(batch, time_ns=time_ns, rate_rad_s=-3 * rate_rad_s if index > 65 else rate_rad_s)


def perturb_logged_flow(index, stabilizer, log):
    """From frame 45 on, log flow that differs from the stabilizer's by one float32 unit in the last place."""
    add_record = log.add_record

    def add_perturbed_record(record):
        if isinstance(record, FrameRecord):
            current_px = np.nextafter(record.flow.current_px, np.float32(np.inf))
            record = replace(record, flow=replace(record.flow, current_px=current_px))
        add_record(record)

    if index == 45:
        log.add_record = add_perturbed_record


def count_video_frames(path):
    return sum(1 for _ in open_recording(path).frames())


def test_verify_is_exact_with_dropped_frames_shedding_gyro_faults_flush_and_recalibration(
    log_walk, walk, run_replay, tmp_path
):
    flushed_frames = []

    def inject_events(index, stabilizer, log):
        if index == 12:
            stabilizer.push_record(walk[0].rig)
        if index == 52:
            flushed_frames.extend(stabilizer.flush())
            for steady_frame in flushed_frames:
                log.add_shot(steady_frame.shot)
        if index in (8, 29, 30, 31, 70):
            return "drop"
        return {"use_flow": not 35 <= index < 42, "show": index % 7 > 0}

    log = log_walk(tmp_path, rig=Rig(), before_frame=inject_events, filter_gyro=inject_gyro_faults)
    stats, result = run_replay(log.directory, "--verify")

    assert len({steady_frame.shot.source for steady_frame in log.steady_frames}) >= 3 and flushed_frames
    assert stats["poses_verified"] == len(log.steady_frames) + len(flushed_frames)
    assert (stats["poses_skipped"], stats["worst_px"]) == (0, 0)
    assert stats["frames_in"] == stats["frames_out"] == 85
    assert 0 < stats["frames_with_gyro"] < 70
    assert "exact" in result.stdout and not result.stderr


def test_verify_accepts_log_started_mid_run_and_each_of_its_segments(log_walk, run_replay, tmp_path):
    log_directory = log_walk(tmp_path, first_logged_index=25).directory

    assert run_replay(log_directory, "--verify")[0]["poses_verified"] == 75
    stats_by_segment, _ = run_replay(*list_segments(log_directory), "--verify", "--jobs", 1)
    assert [stats["poses_verified"] for stats in stats_by_segment.values()] == [30, 30, 15]
    assert all(stats["worst_px"] == 0 for stats in stats_by_segment.values())


@pytest.mark.parametrize(
    ("log_path", "frame_count", "pose_count"),
    [("live", 150, 150), ("segmented", 150, 150), ("segmented/log-0001/segment-00001.mcap", 70, 60)],
)
def test_released_log_replays_and_verifies_according_to_algorithm_version(
    log_path, frame_count, pose_count, tmp_path
):
    stats_path = tmp_path / "stats.json"

    result = run_command(
        "replay", FORMAT_V1_DIRECTORY / log_path, "--verify", "--tolerance", 0.001, "--stats", stats_path
    )

    stats = json.loads(stats_path.read_text())
    if pose_core.ALGORITHM_VERSION == 1:
        assert (result.exit_status, stats["frames_out"], stats["poses_verified"]) == (
            0,
            frame_count,
            pose_count,
        )
        assert "replay.state_not_restored" not in result.diagnostic_codes
    else:
        assert (result.exit_status, stats["frames_out"]) == (3, pose_count)


def test_verify_fails_at_first_difference_of_any_size(log_walk, walk, run_replay, tmp_path):
    log_directory = log_walk(tmp_path, before_frame=perturb_logged_flow).directory

    result = run_command("replay", log_directory, "--verify")

    assert (result.exit_status, result.error_code, result.stdout) == (1, "verify.pose_mismatch", "")
    # Frame 35 is the first whose look-ahead includes frame 45.
    assert str(walk[1][35].time_ns) in result.stderr and len(result.stderr.splitlines()) == 1
    assert 0 < run_replay(log_directory, "--verify", "--tolerance", 0.01)[0]["worst_px"] < 0.01


def test_verify_applies_default_tolerance_to_log_from_other_processor(
    log_walk, run_replay, tmp_path, monkeypatch
):
    get_versions = writer.get_software_versions
    monkeypatch.setattr(
        writer, "get_software_versions", lambda settings: get_versions(settings) | {"processor": "other"}
    )

    stats, _ = run_replay(log_walk(tmp_path, before_frame=perturb_logged_flow).directory, "--verify")

    assert stats["poses_verified"] == 90 and stats["worst_px"] > 0


def test_verify_resumes_at_segment_after_corrupt_chunk(lossless_log, run_replay, tmp_path):
    log_directory = shutil.copytree(lossless_log.directory, tmp_path / "log-0001")
    segment_path = log_directory / "segment-00001.mcap"
    segment_bytes = bytearray(segment_path.read_bytes())
    segment_bytes[len(segment_bytes) // 4] ^= 1
    segment_path.write_bytes(segment_bytes)

    stats, result = run_replay(log_directory, "--verify", "-o", tmp_path / "out.mp4")

    assert (stats["poses_verified"], stats["worst_px"]) == (60, 0) and stats["poses_skipped"] > 0
    assert "log.chunk_corrupt" in result.diagnostic_codes
    assert count_video_frames(tmp_path / "out.mp4") >= 75


def test_replay_starts_from_initial_state_if_snapshot_format_differs(lossless_log, run_replay, monkeypatch):
    monkeypatch.setattr(snapshot, "FORMAT_VERSION", snapshot.FORMAT_VERSION + 1)
    segment_path = lossless_log.directory / "segment-00001.mcap"

    stats, result = run_replay(lossless_log.directory, "--verify")
    assert stats["poses_verified"] == 90 and result.diagnostic_codes == ["replay.state_not_restored"]
    stats, result = run_replay(segment_path)
    assert stats["frames_out"] == 30 and "replay.state_not_restored" in result.diagnostic_codes
    result = run_command("replay", segment_path, "--verify")
    assert (result.exit_status, result.error_code) == (1, "verify.no_poses")


def test_replay_of_other_algorithm_version_outputs_every_frame(older_algorithm_log, run_replay, tmp_path):
    stats, result = run_replay(older_algorithm_log.directory, "-o", tmp_path / "out.y4m")

    assert stats["frames_out"] == count_video_frames(tmp_path / "out.y4m") == 90
    assert result.diagnostic_codes == ["replay.algorithm_mismatch"]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "output_name"), [("report", "report.html"), ("export", "exported")])
def test_report_and_export_accept_other_algorithm_version(
    older_algorithm_log, command, output_name, tmp_path
):
    result = run_command(command, older_algorithm_log.directory, "-o", tmp_path / output_name)

    assert result.exit_status == 0, result.stderr
    assert (tmp_path / output_name).exists()


def test_verify_of_other_algorithm_version_exits_with_3_unless_another_log_fails(
    older_algorithm_log, lossless_log, log_walk, tmp_path
):
    mismatching_directory = log_walk(tmp_path, before_frame=perturb_logged_flow).directory
    arguments = ["replay", "--verify", "--jobs", 1, older_algorithm_log.directory]

    result = run_command(*arguments)

    (diagnostic,) = result.diagnostics
    assert (result.exit_status, diagnostic.code) == (3, "replay.algorithm_mismatch")
    assert diagnostic.values["log_version"] == str(pose_core.ALGORITHM_VERSION - 1)
    assert run_command(*arguments, lossless_log.directory).exit_status == 3
    assert run_command(*arguments, mismatching_directory).exit_status == 1


def test_replay_of_lossless_log_reproduces_output_pixels(lossless_log, run_replay, tmp_path):
    run_replay(lossless_log.directory, "-o", tmp_path / "out.y4m")

    replayed_frames = open_recording(tmp_path / "out.y4m").frames()
    for replayed, expected in zip(replayed_frames, lossless_log.steady_frames, strict=True):
        assert np.array_equal(replayed.y, expected.frame.y) and np.array_equal(replayed.v, expected.frame.v)


def test_replayed_frames_keep_exposure_readout_and_gain(walk, tmp_path):
    simulation, frames = walk
    frames = [
        replace(frame, exposure_ns=1_000_000 + index, readout_ns=20_000_000, gain=1.0 + index)
        for index, frame in enumerate(frames)
    ]
    log = Log(write_simulated_log(simulation, frames, tmp_path).directory)

    outputs = [output.frame for output in open_replay(log, ReplayJob(log.path)).iter_frames()]

    assert [(frame.exposure_ns, frame.readout_ns, frame.gain) for frame in outputs] == [
        (frame.exposure_ns, frame.readout_ns, frame.gain) for frame in frames
    ]


def test_replay_with_overridden_settings_equals_run_with_those_settings(
    lossless_log, log_walk, walk, run_replay, tmp_path
):
    reference_log = log_walk(
        tmp_path, rig=walk[0].rig.with_stabilization(lookahead=0, crop=0.03), quality="none"
    )

    logged_stats, _ = run_replay(lossless_log.directory)
    overridden_stats, _ = run_replay(lossless_log.directory, "--lookahead", 0, "--crop", 0.03)
    reference_stats, _ = run_replay(reference_log.directory)

    assert overridden_stats["jolt_virtual_mrad"] == reference_stats["jolt_virtual_mrad"]
    assert overridden_stats["jolt_virtual_mrad"] > logged_stats["jolt_virtual_mrad"]
    assert logged_stats["jolt_virtual_mrad"] < logged_stats["jolt_real_mrad"] / 3
    result = run_command("replay", lossless_log.directory, "--verify", "--crop", 0.2)
    assert (result.exit_status, result.error_code) == (1, "verify.settings_changed")


def test_rig_option_overrides_logged_calibration(log_walk, walk, run_replay, tmp_path):
    log_directory, rig_path = log_walk(tmp_path, rig=Rig()).directory, tmp_path / "rig.toml"
    rig_path.write_text(walk[0].rig.to_toml())

    assert run_replay(log_directory)[0]["frames_with_gyro"] == 0
    assert run_replay(log_directory, "--rig", rig_path)[0]["frames_with_gyro"] > 85


@pytest.mark.slow
def test_parallel_replay_prints_one_table_and_isolates_invalid_log(lossless_log, log_walk, tmp_path):
    logs_directory, video_directory = tmp_path / "logs", tmp_path / "videos"
    shutil.copytree(lossless_log.directory, logs_directory / "log-0001")
    log_walk(logs_directory, stabilize=False)
    (logs_directory / "log-0003").mkdir()
    (logs_directory / "log-0003" / "segment-00000.mcap").write_bytes(b"\x89MCAP0\r\n")

    result = run_command("replay", logs_directory, "--jobs", 2, "-o", video_directory)

    _, *rows = (line.split() for line in result.stdout.splitlines())
    assert [row[2] for row in rows] == ["90", "90", "-"] and rows[2][-1] == "FAILED"
    assert result.exit_status == 1 and str(logs_directory / "log-0003") in result.stderr
    assert sorted(path.name for path in video_directory.iterdir()) == ["log-0001.mp4", "log-0002.mp4"]
    assert (
        run_command("replay", logs_directory / "log-0002", "--verify").error_code == "verify.not_stabilized"
    )


@pytest.mark.slow
def test_parallel_replay_publishes_diagnostics_of_workers(older_algorithm_log, lossless_log):
    result = run_command("replay", older_algorithm_log.directory, lossless_log.directory, "--jobs", 2)

    assert (result.exit_status, result.diagnostic_codes) == (0, ["replay.algorithm_mismatch"])


def test_replay_identifies_custom_model_by_digest_at_any_path(log_walk, walk, run_replay, tmp_path):
    model_path, other_model_path = tmp_path / "board.tflite", tmp_path / "other.tflite"
    for path in (model_path, other_model_path):
        path.write_bytes(
            pack_model(read_model(DEFAULT_MODEL_PATH).content + path.name.encode(), "edge", "float16")
        )
    log_directory = log_walk(
        tmp_path, rig=walk[0].rig.with_stabilization(model=model_path), quality="none"
    ).directory
    assert Log(log_directory).header.software["model"] == read_model(model_path).digest
    moved_model_path = model_path.rename(tmp_path / "moved.tflite")

    stats, _ = run_replay(log_directory, "--verify", "--model", moved_model_path)

    assert (stats["planner"], stats["network_failures"]) == ("learned", 0)
    assert (stats["poses_verified"], stats["worst_px"]) == (90, 0)
    assert run_command("replay", log_directory).error_code == "replay.model_missing"
    result = run_command("replay", log_directory, "--verify", "--model", other_model_path)
    assert result.error_code == "verify.settings_changed"
    assert run_replay(log_directory, "--planner", "optimizer")[0]["planner"] == "optimizer"


@pytest.mark.soak
def test_verify_is_exact_with_cold_and_warm_kernel_cache(lossless_log, tmp_path):
    arguments = [sys.executable, "-m", "steadyedge", "replay", lossless_log.directory, "--verify"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for _ in ("cold", "warm"):
        process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
        assert "90 exact" in process.stdout, process.stderr


def test_replay_refuses_to_overwrite_input_segment(lossless_log):
    segment_path = lossless_log.directory / "segment-00000.mcap"

    result = run_command("replay", lossless_log.directory, "--stats", segment_path, "--force")

    assert (result.exit_status, result.error_code) == (1, "output.is_input")


@pytest.mark.parametrize(
    "arguments",
    [("--stills", "stills", "--jobs", 2), ("--planner", "optimizer", "--model", DEFAULT_MODEL_PATH)],
)
def test_replay_refuses_option_without_effect(lossless_log, arguments):
    assert run_command("replay", lossless_log.directory, *arguments).error_code == "option.conflict"


def test_replay_help_states_no_fixed_default_for_logged_settings():
    help_text = " ".join(run_command("replay", "--help").stdout.replace("│", " ").split())

    assert help_text.count("the log's value") == len(Rig().stabilization.model_dump())
