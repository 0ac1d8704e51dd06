"""For check-stacks: `write DIRECTORY` simulates a clip; `verify DIRECTORY STEM` checks the output."""

import json
import sys
from pathlib import Path

import numpy as np

from steadyedge.inputs.recording import open_recording
from steadyedge.media.recording import Presentation
from steadyedge.outputs.video_file import write_video
from steadyedge_host.metrics import measure_shake
from steadyedge_host.sim import GyroModel, simulate

FRAME_COUNT = 120


def write_clip(directory: Path) -> None:
    simulation = simulate("walk", FRAME_COUNT / 30, intensity=2, gyro=GyroModel(offset_s=0.2))
    frames = list(simulation.frames())
    origin_ns = frames[0].time_ns
    directory.mkdir()
    write_video(
        directory / "video.mp4", [(frame, frame.time_ns - origin_ns) for frame in frames], Presentation()
    )
    table = np.column_stack([(simulation.gyro.time_ns - origin_ns) / 1e9, simulation.gyro.rate_rad_s])
    np.savetxt(directory / "gyro.csv", table, "%.6f", ",", header="t_s,wx,wy,wz", comments="")


def verify_output(directory: Path, output_stem: str) -> None:
    stats = json.loads(Path(f"{output_stem}.json").read_text())
    input_metrics, output_metrics = (
        measure_shake(open_recording(path).frames()) for path in (directory, f"{output_stem}.mp4")
    )
    print(
        f"shake {input_metrics.shake:.2f} to {output_metrics.shake:.2f}, with the {stats['planner']} planner"
    )
    if not (
        output_metrics.frame_count == stats["frames_with_gyro"] == FRAME_COUNT
        and output_metrics.shake < input_metrics.shake / 4
    ):
        sys.exit(f"{output_stem} did not stabilize the clip: {stats}")


if __name__ == "__main__":
    {"write": write_clip, "verify": verify_output}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
