"""For check-stacks: runs the simulated board with a file, a UDP output and a log, and checks all three.

Usage: python scripts/stack_live_run.py OUTPUT_DIRECTORY STEADYEDGE_COMMAND...
"""

import json
import socket
import subprocess
import sys
from pathlib import Path

import av

from steadyedge.inputs.recording import open_recording

DURATION_S, FPS = 4, 15
RIG_TEXT = f"[camera]\nsize = [320, 180]\nfps = {FPS}\n\n[simulation]\n"
MAX_DATAGRAM_BYTES = 65535


def run_with_udp_receiver(command: list[str], output_directory: Path) -> bytes:
    """Run `command` with a UDP output on loopback, and return the received stream."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(0.5)
        url, stream = f"udp://127.0.0.1:{receiver.getsockname()[1]}", bytearray()
        with subprocess.Popen([*command, "-o", url], cwd=output_directory) as process:
            while True:
                has_exited = process.poll() is not None
                try:
                    stream += receiver.recv(MAX_DATAGRAM_BYTES)
                except TimeoutError:
                    if has_exited:
                        break
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return bytes(stream)


def count_video_frames(path: Path) -> int:
    with av.open(path) as container:
        return sum(1 for _ in container.decode(video=0))


def check_live_run(output_directory: Path, command: list[str]) -> None:
    (output_directory / "rig.toml").write_text(RIG_TEXT)
    arguments = f"run --rig rig.toml --seconds {DURATION_S} -o file.mp4 --log logs --stats stats.json"
    stream = run_with_udp_receiver([*command, *arguments.split()], output_directory)
    (output_directory / "udp.ts").write_bytes(stream)

    stats = json.loads((output_directory / "stats.json").read_text())
    log = open_recording(output_directory / "logs/log-0001")
    frame_counts = {
        "file": count_video_frames(output_directory / "file.mp4"),
        "udp": count_video_frames(output_directory / "udp.ts"),
        "log": sum(1 for _ in log.frames()),
    }
    # A loaded machine may drop frames, but the statistics must then count them.
    expected_counts = {
        "file": stats["outputs"][0]["frames"],
        "udp": stats["outputs"][1]["frames"],
        "log": stats["log"]["frames"] - stats["log"]["pictures_dropped"] - stats["logged_frames_shed"],
    }
    print(f"Decoded frames: {frame_counts}", flush=True)
    if frame_counts != expected_counts or min(frame_counts.values()) < DURATION_S * FPS / 2:
        sys.exit(f"Expected {expected_counts}, and at least half of {DURATION_S * FPS} each: {stats}")
    if log.gyro is None or len(log.gyro.time_ns) == 0:
        sys.exit(f"The log has no gyro samples: {stats}")
    subprocess.run([*command, "replay", "logs", "--verify"], cwd=output_directory, check=True)


if __name__ == "__main__":
    check_live_run(Path(sys.argv[1]), sys.argv[2:]) if len(sys.argv) > 2 else sys.exit(__doc__)
