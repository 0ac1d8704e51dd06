"""Times each component, in milliseconds of CPU time per frame over all threads, with kernels compiled."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from steadyedge.bench.clip import BenchmarkClip
from steadyedge.geometry.mesh import Mesh
from steadyedge.offline.stabilization import stabilize_file
from steadyedge.stabilizer import Stabilizer
from steadyedge.warp.warper import Warper
from steadyedge_bridge.records import Float64Array, Frame, Plane, TimestampArray

_WARP_FRAME_COUNT = 30


@dataclass(frozen=True)
class StabilizerCost:
    mean_ms: float
    max_ms: float
    gyro_frame_count: int
    planner_name: str


@dataclass(frozen=True)
class WarpCost:
    warper_ms: float
    remap_fixed_ms: float
    """The CPU time of cv2.remap with fixed-point maps, which are faster in OpenCV 4."""
    remap_float_ms: float
    """The CPU time of cv2.remap with floating-point maps, which are faster in OpenCV 5."""


def time_stabilizer(clip: BenchmarkClip, *, use_gyro: bool) -> tuple[StabilizerCost, Mesh]:
    """Push samples and frames incrementally, as a live loop does. Return the cost and the middle mesh."""
    recording = clip.open()
    stabilizer = Stabilizer(recording.rig)
    gyro, ois = (recording.gyro, recording.ois) if use_gyro else (None, None)
    sensors: list[tuple[Callable[[TimestampArray, Float64Array], None], TimestampArray, Float64Array]] = []
    sensors += [(stabilizer.push_gyro, gyro.time_ns, gyro.rate_rad_s)] if gyro else []
    sensors += [(stabilizer.push_ois, ois.time_ns, ois.position)] if ois else []
    pushed_sample_counts = [0] * len(sensors)
    meshes: list[Mesh] = []

    def process_frame(frame: Frame) -> None:
        for sensor_index, (push_samples, time_ns, values) in enumerate(sensors):
            start_index = pushed_sample_counts[sensor_index]
            stop_index = int(time_ns.searchsorted(stabilizer.gyro_needed_until_ns(frame))) + 1
            push_samples(time_ns[start_index:stop_index], values[start_index:stop_index])
            pushed_sample_counts[sensor_index] = max(start_index, stop_index)
        meshes.extend(steady_frame.shot.mesh for steady_frame in stabilizer.push_frame(frame))

    costs_ms = [_measure_cpu_ms(partial(process_frame, frame)) for frame in recording.frames()]
    # Exclude the frames that fill the look-ahead, for which nothing is planned or warped.
    costs_ms = costs_ms[1 - len(meshes) :]
    stabilizer.flush()
    stats = stabilizer.stats()
    cost = StabilizerCost(fmean(costs_ms), max(costs_ms), stats["frames_with_gyro"], stats["planner"])
    return cost, meshes[len(meshes) // 2]


def time_warps(clip: BenchmarkClip, mesh: Mesh) -> WarpCost:
    """Time `Warper` and cv2.remap on one thread. The maps and output buffers of cv2.remap are not timed."""
    recording = clip.open()
    (width, height), warper = recording.size, Warper()
    rows_px = (np.column_stack([np.arange(width), np.full(width, y)]) for y in range(height))
    luma_map = np.array([mesh.input_from_output(row_px).astype(np.float32) for row_px in rows_px])
    float_maps = [
        (xy_map[..., 0].copy(), xy_map[..., 1].copy()) for xy_map in (luma_map, luma_map[::2, ::2] / 2)
    ]
    fixed_maps = [cv2.convertMaps(*map_pair, cv2.CV_16SC2) for map_pair in float_maps]
    output_planes = warper.warp_frame(next(recording.frames()), mesh.input_px, mesh.cell_px, recording.size)

    def remap_frame(maps: list[tuple[Plane, Plane]], frame: Frame) -> None:
        for plane, map_pair, output_plane in zip(
            (frame.y, frame.u, frame.v), (*maps, maps[1]), output_planes, strict=True
        ):
            cv2.remap(plane, *map_pair, cv2.INTER_LINEAR, output_plane)

    def measure_mean_ms(warp_frame: Callable[[Frame], object]) -> float:
        frames = islice(recording.frames(), _WARP_FRAME_COUNT)
        return fmean([_measure_cpu_ms(partial(warp_frame, frame)) for frame in frames][1:])

    previous_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        return WarpCost(
            measure_mean_ms(lambda frame: warper.warp_frame(frame, mesh.input_px, mesh.cell_px, frame.size)),
            measure_mean_ms(partial(remap_frame, fixed_maps)),
            measure_mean_ms(partial(remap_frame, float_maps)),
        )
    finally:
        cv2.setNumThreads(previous_thread_count)


def time_stabilize_file(short_clip: BenchmarkClip, long_clip: BenchmarkClip, output_path: Path) -> float:
    """Return the marginal cost per frame of `steadyedge stabilize`, Y4M to Y4M with a rig file."""

    def measure_clip_ms(clip: BenchmarkClip) -> float:
        # Use no subprocess: interpreter start-up time varies by more than the cost of dozens of frames.
        cost_ms = _measure_cpu_ms(lambda: stabilize_file(clip.directory, output_path, rig=clip.rig_path))
        output_path.unlink()
        return cost_ms

    measure_clip_ms(short_clip)  # This warm-up run is excluded from the result.
    difference_ms = measure_clip_ms(long_clip) - measure_clip_ms(short_clip)
    return difference_ms / (long_clip.frame_count - short_clip.frame_count)


def _measure_cpu_ms(function: Callable[[], object]) -> float:
    start_s = time.process_time()
    function()
    return (time.process_time() - start_s) * 1e3
