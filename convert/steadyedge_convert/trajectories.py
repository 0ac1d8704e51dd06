"""Training trajectories with their optical flow: generated, or read from gyro logs and recordings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from steadyedge.geometry.lens import Lens
from steadyedge.inputs.tables.sensors import read_gyro
from steadyedge.media.recording import Recording
from steadyedge.planning.learned.flow_features import (
    GRID_SHAPES,
    Float32Array,
    compute_parallax_grid,
    fill_parallax,
)
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError, SteadyEdgeError
from steadyedge_bridge.records import Float64Array, GyroSamples
from steadyedge_host.sim import Motion, SimCamera, generate_motion, geometric_flow, street_scene
from steadyedge_host.sim.motion_profiles import MotionKind

PATH_RATE_HZ, FLOW_RATE_HZ = 240, 30
_TRAJECTORY_DURATION_S = 24.0
"""The duration of a generated trajectory. Logs are split into segments of about the same duration."""
_MIN_DURATION_S = 2.0
_MAX_RATE_RAD_S = 40.0
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gcsv")
_KIND_PROBABILITIES: dict[MotionKind, float] = {
    "still": 0.02, "hold": 0.06, "pan": 0.14, "walk": 0.34, "run": 0.16, "vehicle": 0.08, "propeller": 0.07,
    "rover": 0.06, "wave": 0.07,
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Trajectory:
    path_rad: Float32Array
    """The cumulative sum of the camera's rotation vectors, at `PATH_RATE_HZ`."""
    compute_parallax: Callable[[], Float32Array]
    """Returns the parallax grids, at `FLOW_RATE_HZ`. They are expensive, so they are computed lazily."""


def generate_trajectories(trajectory_count: int, seed: int, preset: str) -> Iterator[Trajectory]:
    rng = np.random.default_rng([seed, 0])
    for kind in rng.choice(list(_KIND_PROBABILITIES), trajectory_count, p=list(_KIND_PROBABILITIES.values())):
        motion_seed = int(rng.integers(1 << 31))
        yield _simulate_trajectory(
            partial(generate_motion, kind, _TRAJECTORY_DURATION_S, motion_seed), motion_seed, preset
        )


def read_trajectories(paths: Iterable[Path], preset: str) -> Iterator[Trajectory]:
    """Read gyro tables, recordings, and directories of either."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory. Check the path.", code="file.not_found")
        trajectories = list(_read_path(path, preset))
        if not trajectories:
            hint = "Fix the skipped files, or pass a longer log." if path.is_dir() else "Pass a longer log."
            raise InputError(
                f"{path}: has no {_MIN_DURATION_S:g} s of continuous motion. {hint}",
                code="training.no_motion",
            )
        yield from trajectories


def _read_path(path: Path, preset: str) -> Iterator[Trajectory]:
    if path.suffix.lower() in _TABLE_SUFFIXES and path.is_file():
        yield from _split_gyro_log(path, read_gyro(path)[0], preset)
        return
    from steadyedge.inputs.recording import open_recording

    try:
        recording = open_recording(path)
    except SteadyEdgeError:
        if not path.is_dir():
            raise
        # A directory that is not a single recording is a collection of recordings.
        yield from _read_valid_paths(path.iterdir(), preset)
        return
    if path.is_dir():
        table_paths = {
            entry_path for entry_path in path.iterdir() if entry_path.suffix.lower() in _TABLE_SUFFIXES
        }
        yield from _read_valid_paths(table_paths - set(recording.input_paths), preset)
    yield from _split_recording(recording, preset)


def _read_valid_paths(paths: Iterable[Path], preset: str) -> Iterator[Trajectory]:
    for entry_path in sorted(paths):
        if not entry_path.name.startswith("."):
            try:
                yield from _read_path(entry_path, preset)
            except SteadyEdgeError as error:
                emit_diagnostic(
                    "training.input_skipped", f"Skipped {error}", path=str(entry_path), error_code=error.code
                )


def _split_recording(recording: Recording, preset: str) -> Iterator[Trajectory]:
    from steadyedge_host.planner_scores.clips import measure_recording

    clip = measure_recording(recording)
    motions = clip.motions
    times_s = np.arange(len(motions)) * clip.period_s
    if len(times_s) < 4 or times_s[-1] < _MIN_DURATION_S:
        return
    spline = CubicSpline(times_s, np.cumsum([motion.delta_rotation_rad for motion in motions], axis=0))
    grids = np.array([compute_parallax_grid(motion, clip.lens, preset) for motion in motions]) / (
        clip.period_s * FLOW_RATE_HZ
    )
    for segment_times_s in np.array_split(
        np.arange(0, times_s[-1], 1 / PATH_RATE_HZ), max(round(times_s[-1] / _TRAJECTORY_DURATION_S), 1)
    ):
        segment_grids = grids[np.searchsorted(times_s, segment_times_s[:: PATH_RATE_HZ // FLOW_RATE_HZ])]
        yield Trajectory(
            (spline(segment_times_s) - spline(segment_times_s[0])).astype(np.float32),
            partial(np.asarray, segment_grids),
        )


def _split_gyro_log(path: Path, gyro: GyroSamples, preset: str) -> Iterator[Trajectory]:
    if np.nanpercentile(np.abs(gyro.rate_rad_s), 99) > _MAX_RATE_RAD_S:
        raise InputError(
            f"{path}: the angular rates exceed {_MAX_RATE_RAD_S:g} rad/s. State their unit in the header.",
            code="training.rate_too_high",
        )
    gap_indices = np.flatnonzero(np.abs(np.diff(gyro.time_ns)) > 0.25e9) + 1
    for span_indices in np.split(np.arange(len(gyro.time_ns)), gap_indices):
        duration_s = (gyro.time_ns[span_indices[-1]] - gyro.time_ns[span_indices[0]]) / 1e9
        if duration_s >= _MIN_DURATION_S:
            for segment_indices in np.array_split(
                span_indices, max(round(duration_s / _TRAJECTORY_DURATION_S), 1)
            ):
                samples = GyroSamples(gyro.time_ns[segment_indices], gyro.rate_rad_s[segment_indices])
                yield _simulate_trajectory(
                    partial(Motion.from_gyro, samples, speed_m_s=1.0), len(segment_indices), preset
                )


def _simulate_trajectory(create_motion: Callable[[], Motion], seed: int, preset: str) -> Trajectory:
    motion = create_motion()
    midpoint_times_s = (np.arange(int(motion.seconds * PATH_RATE_HZ)) + 0.5) / PATH_RATE_HZ
    path_rad = np.cumsum(motion.rate_rad_s(midpoint_times_s), axis=0) / PATH_RATE_HZ
    return Trajectory(
        path_rad.astype(np.float32), cache(lambda: _simulate_parallax(create_motion(), seed, preset))
    )


def _simulate_parallax(motion: Motion, seed: int, preset: str) -> Float32Array:
    """Project one point per cell into a street scene with pedestrians, with tracking noise and dropouts."""
    rng, size, (row_count, column_count) = np.random.default_rng([seed, 1]), (640, 360), GRID_SHAPES[preset]
    lens = Lens.create_pinhole(size, rng.uniform(350, 700))
    scene = street_scene(seed % 1000, subjects=int(rng.integers(8)), width_m=rng.uniform(6, 20))
    camera = SimCamera(scene, motion, lens, readout_s=rng.uniform(0, 0.03))
    times_s = np.arange(int(motion.seconds * FLOW_RATE_HZ) + 1) / FLOW_RATE_HZ
    cells = np.stack(np.meshgrid(np.arange(column_count), np.arange(row_count)), axis=-1).reshape(-1, 2)
    points_px = (cells + rng.uniform(0.2, 0.8, cells.shape)) / (column_count, row_count) * size
    noise_px, dropout = rng.uniform(0.01, 0.15), rng.uniform(0, 0.5) ** 2
    flow = geometric_flow(camera, points_px, times_s[:-1, None], times_s[1:, None], noise_px, dropout, seed)
    poses = motion.world_from_camera(camera.compute_row_times_s(times_s, size[1] / 2))
    deltas_rad: Float64Array = (poses[:-1].inv() * poses[1:]).as_rotvec()
    grids = np.zeros((len(times_s), row_count, column_count, 4), np.float32)
    for grid, to_px, valid_mask, delta_rad in zip(grids[1:], flow.to_px, flow.valid, deltas_rad, strict=True):
        endpoints_px = points_px[valid_mask].astype(np.float32), to_px[valid_mask].astype(np.float32)
        fill_parallax(*endpoints_px, np.zeros(2), 1, delta_rad, size, lens.focal_px[0], grid)
    return grids
