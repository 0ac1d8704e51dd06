"""Times the commands and importers on synthetic inputs, and prints a Markdown table.

Usage: python scripts/time_commands.py DIRECTORY [PATTERN]

Inputs are created in DIRECTORY with ffmpeg and the simulator, and reused by later runs. PATTERN, a regular
expression, selects rows by name.
Run it twice, since the first run compiles bytecode and kernels.
After a change of the algorithm version, delete the logs in DIRECTORY, which would no longer verify.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

SECOND_NS = 10**9
COMMANDS = "demo stabilize calibrate doctor run record replay report export snap deblur train convert bench"
EMPTY_CACHE_PREFIX = "env", "NUMBA_CACHE_DIR=out/kernels"
DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared/data"
READ_SCRIPT = "from steadyedge.inputs.recording import open_recording as o; sum(1 for _ in o({!r}).frames())"
STABILIZE_SCRIPT = """
from steadyedge.inputs.recording import open_recording
from steadyedge.stabilizer import Stabilizer, stabilize_stream
clip = open_recording({0!r}, rig={0!r} + "/rig.toml")
for steady in stabilize_stream(Stabilizer(clip.rig), clip.frames(), clip.gyro): {1}
"""


class ClipSpec(NamedTuple):
    width: int
    height: int
    fps: int
    duration_s: int
    gyro_hz: int
    pixel_format: str = "yuv420p"

    @property
    def name(self) -> str:
        depth_suffix = "-10bit" if "10" in self.pixel_format else ""
        return f"{self.width}x{self.height}-{self.fps}fps-{self.duration_s}s-{self.gyro_hz}Hz{depth_suffix}"


ONE_SECOND_CLIP, FULL_HD_CLIP, HIGH_RATE_CLIP = (
    ClipSpec(854, 480, 15, 1, 100),
    ClipSpec(1920, 1080, 30, 6, 1000),
    ClipSpec(854, 480, 120, 4, 8000),
)
STARTUP_CLIP = ClipSpec(1920, 1080, 12, 1, 200)
"""A clip slightly longer than the look-ahead, so that its run measures start-up time."""
ONE_MINUTE_CLIP, ONE_HOUR_CLIP = ClipSpec(96, 54, 15, 60, 200), ClipSpec(96, 54, 15, 3600, 200)
DENSE_GYRO_CLIP, PORTRAIT_CLIP = ClipSpec(320, 180, 30, 24, 8000), ClipSpec(720, 1280, 30, 3, 400)
FORMAT_CLIPS = [
    ClipSpec(3840, 2160, 25, 2, 200),
    ClipSpec(1279, 719, 24, 3, 500, "yuv444p"),
    ClipSpec(1920, 1080, 60, 1, 2000, "yuv420p10le"),
]
MAX_RENDERED_S = 30
"""The maximum rendered duration. A longer clip repeats the rendered frames."""


def create_clip(clip: ClipSpec) -> None:
    """Render at low resolution, then upscale and add noise with ffmpeg."""
    import numpy as np

    from steadyedge.outputs.video_file import write_video
    from steadyedge_host.sim import GyroModel, simulate

    directory, downscale_factor = Path(clip.name), max(max(clip.width, clip.height) / 256, 1)
    size = round(clip.width / downscale_factor), round(clip.height / downscale_factor)
    rendered_s, gyro = min(clip.duration_s, MAX_RENDERED_S), GyroModel(rate_hz=clip.gyro_hz)
    sim = simulate("walk", rendered_s, size, clip.fps, 77, readout_s=0.007, exposure_s=0, gyro=gyro)
    directory.mkdir()
    write_video(
        rendered_path := Path("rendered.y4m"),
        ((source_frame, source_frame.time_ns) for source_frame in sim.frames()),
    )
    filters = f"scale={clip.width}:{clip.height}:flags=fast_bilinear,noise=c0s=2:c0f=t"
    repeat_count = clip.duration_s // rendered_s - 1
    command = f"ffmpeg -v error -stream_loop {repeat_count} -r {clip.fps} -i {rendered_path} -vf {filters}"
    encoder = (
        f"-pix_fmt {clip.pixel_format} -colorspace bt709 -preset ultrafast -crf 20 {directory}/video.mp4"
    )
    subprocess.run(f"{command} {encoder}".split(), check=True)
    first_index = sim.gyro.time_ns.searchsorted(next(sim.frames()).time_ns)
    rates = np.resize(
        sim.gyro.rate_rad_s[first_index:][: rendered_s * clip.gyro_hz], (clip.duration_s * clip.gyro_hz, 3)
    )
    rows = np.column_stack([np.arange(len(rates)) / clip.gyro_hz, rates])
    np.savetxt(directory / "gyro.csv", rows, "%.6f", ",", header="t_s,wx,wy,wz", comments="")
    assert sim.rig.lens is not None
    lens = sim.rig.lens.scale_to_size((clip.width, clip.height))
    (directory / "rig.toml").write_text(sim.rig.with_lens(lens).to_toml(), encoding="utf-8")


def create_log(clip: ClipSpec) -> None:
    """Write a field log of `clip` as a board would, but as fast as the encoder allows."""
    import time

    from steadyedge.inputs.recording import open_recording
    from steadyedge.log.writer import LogWriter
    from steadyedge.stabilizer import Stabilizer
    from steadyedge_bridge.records import GyroSamples

    recording = open_recording(clip.name, rig=f"{clip.name}/rig.toml")
    assert recording.gyro is not None
    time_ns, rates, pushed_count = recording.gyro.time_ns + SECOND_NS, recording.gyro.rate_rad_s, 0
    stabilizer = Stabilizer(recording.rig, on_record=lambda record: log.add_record(record))
    with LogWriter(f"log-{clip.name}", recording.rig, stabilizer) as log:
        for frame in (
            replace(source_frame, time_ns=source_frame.time_ns + SECOND_NS)
            for source_frame in recording.frames()
        ):
            required_count = int(time_ns.searchsorted(stabilizer.gyro_needed_until_ns(frame))) + 1
            stabilizer.push_record(
                GyroSamples(time_ns[pushed_count:required_count], rates[pushed_count:required_count])
            )
            pushed_count = required_count
            while log.queued_frame_count > 3:
                time.sleep(0.0005)
            log.add_frame(frame)
            for steady_frame in stabilizer.push_frame(frame):
                log.add_shot(steady_frame.shot)


def ensure_input(name: str, create_input: Callable[[], object]) -> str:
    """Run `create_input` unless `name` exists. Fork first: commands inherit this process's peak memory."""
    if not Path(name).exists():
        if (child_pid := os.fork()) == 0:
            create_input()
            os._exit(0)
        if os.waitpid(child_pid, 0)[1]:
            shutil.rmtree(name, ignore_errors=True)
            sys.exit(f"{name} could not be created.")
    return name


def ensure_clip(clip: ClipSpec) -> str:
    return ensure_input(clip.name, partial(create_clip, clip))


def ensure_log(clip: ClipSpec) -> str:
    return ensure_input(f"log-{ensure_clip(clip)}", partial(create_log, clip))


def ensure_export(clip: ClipSpec, layout: str) -> str:
    directory = f"{layout}-{clip.name}"
    command = build_command(f"export {ensure_log(clip)} --format {layout} -o {directory}")
    return ensure_input(directory, partial(subprocess.run, command, check=True, capture_output=True))


def ensure_night_rig() -> str:
    return ensure_input("night.toml", partial(Path("night.toml").write_text, "[simulation]\nlight = 0.003\n"))


def ensure_exposure_pair() -> str:
    def create_input() -> None:
        import cv2

        from steadyedge_host import sim
        from steadyedge_host.stills.burst_simulation import BurstConfig, simulate_burst

        photo = sim.simulate("still", 1, (1280, 960)).camera.bgr(0, 0)
        burst = simulate_burst(photo, 77, BurstConfig(size=(1014, 760), upscale_factor=2))
        Path("pair").mkdir()
        cv2.imwrite("pair/short.png", burst.short_image)
        cv2.imwrite("pair/long.png", burst.long_image)

    return ensure_input("pair", create_input)


def ensure_checkpoint() -> str:
    command = build_command("train --steps 300 -o trained")
    return ensure_input("trained", partial(subprocess.run, command, check=True, capture_output=True))


def build_command(line: str) -> list[str]:
    return [sys.executable, "-m", "steadyedge", *line.split()]


def build_python_command(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def iter_cases() -> Iterator[tuple[str, ClipSpec | None, Callable[[ClipSpec], list[str]]]]:
    def bind_stabilize_command(output: str) -> Callable[[ClipSpec], list[str]]:
        return lambda clip: build_command(
            f"stabilize {ensure_clip(clip)} --rig {clip.name}/rig.toml -o out/{output}"
        )

    for clip in (
        STARTUP_CLIP,
        ONE_SECOND_CLIP,
        FULL_HD_CLIP,
        HIGH_RATE_CLIP,
        PORTRAIT_CLIP,
        *FORMAT_CLIPS,
        ONE_MINUTE_CLIP,
        ONE_HOUR_CLIP,
    ):
        yield "stabilize, rig, to Y4M", clip, bind_stabilize_command("a.y4m")
    for clip in (FULL_HD_CLIP, *FORMAT_CLIPS):
        yield "stabilize, rig, to MP4", clip, bind_stabilize_command("a.mp4")
    yield (
        "stabilize, no rig, to Y4M",
        FULL_HD_CLIP,
        lambda clip: build_command(f"stabilize {ensure_clip(clip)} -o out/a.y4m"),
    )
    yield (
        "first start: stabilize, rig, to Y4M",
        STARTUP_CLIP,
        lambda clip: [*EMPTY_CACHE_PREFIX, *bind_stabilize_command("a.y4m")(clip)],
    )
    for clip in (FULL_HD_CLIP, HIGH_RATE_CLIP, DENSE_GYRO_CLIP, ONE_HOUR_CLIP):
        yield "calibrate", clip, lambda clip: build_command(f"calibrate {ensure_clip(clip)} -o out/rig.toml")
    for clip in (FULL_HD_CLIP, PORTRAIT_CLIP, FORMAT_CLIPS[0]):
        yield "report", clip, lambda clip: build_command(f"report {ensure_clip(clip)} -o out/a.html")
    for clip in (FULL_HD_CLIP, DENSE_GYRO_CLIP, ONE_MINUTE_CLIP, ONE_HOUR_CLIP):
        yield (
            "report of a log, 2 s",
            clip,
            lambda clip: build_command(f"report {ensure_log(clip)} --seconds 2 -o out/a.html"),
        )
        yield "replay --verify", clip, lambda clip: build_command(f"replay {ensure_log(clip)} --verify")
        yield "export", clip, lambda clip: build_command(f"export {ensure_log(clip)} -o out")
    for clip in (FULL_HD_CLIP, DENSE_GYRO_CLIP):
        yield (
            "export, EuRoC",
            clip,
            lambda clip: build_command(f"export {ensure_log(clip)} --format euroc -o out"),
        )
    yield (
        "replay -o, to Y4M",
        FULL_HD_CLIP,
        lambda clip: build_command(f"replay {ensure_log(clip)} -o out/a.y4m"),
    )
    yield (
        "library: read a video",
        FULL_HD_CLIP,
        lambda clip: build_python_command(READ_SCRIPT.format(ensure_clip(clip))),
    )
    yield (
        "library: read a log",
        FULL_HD_CLIP,
        lambda clip: build_python_command(READ_SCRIPT.format(ensure_log(clip))),
    )
    yield (
        "library: read with .gcsv",
        DENSE_GYRO_CLIP,
        lambda clip: build_python_command(READ_SCRIPT.format(ensure_export(clip, "gyroflow"))),
    )
    yield (
        "library: read EuRoC",
        DENSE_GYRO_CLIP,
        lambda clip: build_python_command(READ_SCRIPT.format(ensure_export(clip, "euroc"))),
    )
    if DATA_DIRECTORY.is_dir():
        yield (
            "library: read a GoPro file",
            None,
            lambda _: build_python_command(READ_SCRIPT.format(f"{DATA_DIRECTORY}/clips/karma")),
        )
        yield (
            "library: read `running`",
            None,
            lambda _: build_python_command(READ_SCRIPT.format(f"{DATA_DIRECTORY}/clips/running")),
        )
    yield (
        "record, playing a log",
        FULL_HD_CLIP,
        lambda clip: build_command(f"record out --rig {ensure_log(clip)}"),
    )
    yield (
        "run, playing a log, to MP4",
        FULL_HD_CLIP,
        lambda clip: build_command(f"run --rig {ensure_log(clip)} -o out/a.mp4"),
    )
    yield (
        "snap, with the simulator's rendering",
        None,
        lambda _: build_command(f"snap --rig {ensure_night_rig()} -o out/a.jpg"),
    )
    yield (
        "deblur, 3 MP",
        None,
        lambda _: build_command(
            "deblur {0}/short.png {0}/long.png -o out/a.jpg".format(ensure_exposure_pair())
        ),
    )
    yield "train, 300 steps", None, lambda _: build_command("train --steps 300 -o out/run")
    yield "convert", None, lambda _: build_command(f"convert {ensure_checkpoint()} -o out/a.tflite")
    yield "bench, no peers", None, lambda _: build_command("bench --no-peers")
    yield "demo", None, lambda _: build_command("demo -o out")
    yield "doctor --rig sim", None, lambda _: build_command("doctor --rig sim")
    yield (
        "library: stabilize",
        FULL_HD_CLIP,
        lambda clip: build_python_command(STABILIZE_SCRIPT.format(ensure_clip(clip), "pass")),
    )
    yield (
        "library: stabilize, to_bgr",
        FULL_HD_CLIP,
        lambda clip: build_python_command(STABILIZE_SCRIPT.format(ensure_clip(clip), "steady.to_bgr()")),
    )
    for line in ("--help", *(f"{name} --help" for name in COMMANDS.split())):
        yield line, None, lambda _, line=line: build_command(line)  # type: ignore[misc]


def measure_command(command: list[str]) -> tuple[float, float]:
    """Return the CPU seconds of all threads, and the peak resident memory in MB."""
    Path("out").mkdir()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(child.pid, 0)
    shutil.rmtree("out")
    if wait_status:
        sys.exit(f"{' '.join(command)} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(directory: str, pattern: str = "") -> None:
    Path(directory).mkdir(parents=True, exist_ok=True)
    os.chdir(directory)
    shutil.rmtree("out", ignore_errors=True)
    # pip compiles bytecode on install. Without cached bytecode, compilation would dominate a short command.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(OPENBLAS_NUM_THREADS="1", PYTHONPYCACHEPREFIX=str(Path("bytecode").absolute()))
    print("| Job | Input | Frames | CPU, s | Peak, MB |\n|---|---|---|---|---|", flush=True)
    for job, clip, create_command in iter_cases():
        name, frame_count = (clip.name, clip.fps * clip.duration_s) if clip else ("", "")
        if re.search(pattern, f"{job} {name}"):
            cpu_s, peak_mb = measure_command(create_command(clip or ONE_SECOND_CLIP))
            print(f"| {job} | {name} | {frame_count} | {cpu_s:.2f} | {peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else sys.exit(__doc__)
