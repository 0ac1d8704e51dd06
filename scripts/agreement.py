"""Checks that two CPUs, or two sets of library versions, give the same flow and poses.

Run `write DIRECTORY SECONDS` on one, and `check DIRECTORY` on the other.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from steadyedge.tracking.tracker import FeatureTracker

SIZE, FULL_HD_SCALE = (320, 180), 6
TRACKED_FRAME_COUNT, FLOW_TOLERANCE_PX = 8, 0.01
PLANNER_SETTINGS = (("optimizer", 10), ("learned", 10), ("learned", 0))


def track_frames(luma_planes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each frame's flow at 1080p, one row per feature: its previous and current position."""
    tracker = FeatureTracker((1920, 1080))
    for luma in luma_planes:
        flow = tracker.track_frame(luma)
        yield np.hstack([flow.previous_px, flow.current_px])


def write_reference(directory: Path, seconds: str) -> None:
    import cv2

    from steadyedge.log.writer import LogWriter
    from steadyedge.stabilizer import Stabilizer
    from steadyedge_bridge.records import GyroSamples
    from steadyedge_host.sim import simulate

    simulation = simulate("walk", float(seconds), SIZE, intensity=2)
    frames, gyro = list(simulation.frames()), simulation.gyro
    luma_planes = np.array([cv2.resize(frame.y, (1920, 1080)) for frame in frames[:TRACKED_FRAME_COUNT]])
    directory.mkdir(exist_ok=True)
    np.savez(directory / "flow.npz", *track_frames(luma_planes), lumas=luma_planes)

    def write_log(planner: str, lookahead: int) -> None:
        rig, start_index = simulation.rig.with_stabilization(planner=planner, lookahead=lookahead), 0
        stabilizer = Stabilizer(rig, on_record=lambda record: log.add_record(record))
        with LogWriter(directory / f"{planner}-{lookahead}", rig, stabilizer, quality="none") as log:
            for frame in frames:
                end_index = gyro.time_ns.searchsorted(stabilizer.gyro_needed_until_ns(frame)) + 1
                stabilizer.push_record(
                    GyroSamples(gyro.time_ns[start_index:end_index], gyro.rate_rad_s[start_index:end_index])
                )
                start_index = end_index
                log.add_frame(frame)
                for steady_frame in stabilizer.push_frame(frame):
                    log.add_shot(steady_frame.shot)

    for settings in PLANNER_SETTINGS:
        write_log(*settings)


def check_flow(directory: Path) -> bool:
    reference, errors_px = np.load(directory / "flow.npz"), []
    for index, local_flow in list(enumerate(track_frames(reference["lumas"])))[1:]:
        distances_px = np.abs(reference[f"arr_{index}"][:, None] - local_flow).max(axis=2)
        errors_px += [*distances_px.min(axis=0), *distances_px.min(axis=1)]
    # Rounding can change which of two corners is selected, or add an iteration.
    matching_fraction = np.mean(np.less(errors_px, FLOW_TOLERANCE_PX))
    print(
        f"flow: {matching_fraction:.1%} of {len(errors_px) // 2} points within {FLOW_TOLERANCE_PX} px; "
        f"median {np.median(errors_px):.2g} px, worst {max(errors_px):.2g} px"
    )
    return bool(matching_fraction >= 0.98)


def check_log(directory: Path, planner: str, lookahead: int) -> bool:
    from steadyedge_host.replay.job import ReplayJob, run_job
    from steadyedge_host.replay.verifier import OTHER_PROCESSOR_TOLERANCE_PX

    name = f"{planner}, look-ahead {lookahead}"
    result = run_job(ReplayJob(directory / f"{planner}-{lookahead}" / "log-0001", verify=True))
    if result.error:
        print(f"{name}: {result.error}")
        return False
    stats, max_error_px = result.stats, result.stats["worst_px"] * FULL_HD_SCALE
    print(f"{name}: {stats['poses_verified']} poses within {max_error_px:.2g} px at 1080p")
    # Rounding error is far below `OTHER_PROCESSOR_TOLERANCE_PX`, so an error over a tenth of it is a bug.
    return (
        max_error_px <= OTHER_PROCESSOR_TOLERANCE_PX / 10
        and stats["poses_verified"] == stats["frames_in"] - lookahead
        and stats["planner"] == planner
        and not stats.get("frames_by_optimizer")
    )


def check_reference(directory: Path) -> None:
    check_results = [
        check_flow(directory),
        *(check_log(directory, *settings) for settings in PLANNER_SETTINGS),
    ]
    if not all(check_results):
        sys.exit(f"These results do not agree with those in {directory}.")


if __name__ == "__main__":
    {"write": write_reference, "check": check_reference}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
