"""Opens a recording, calibrates it, stabilizes it and writes the output video."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadyedge.inputs.recording import PathName, open_recording
from steadyedge.media.recording import Recording
from steadyedge.outputs.video_file import check_video_suffix, write_video
from steadyedge.rig.schema import Rig
from steadyedge.runtime.files import check_output_file
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge_bridge.errors import ConfigError
from steadyedge_bridge.records import Frame

# The stabilizer and calibration are imported on use, so that invalid arguments fail before they load.
if TYPE_CHECKING:
    from steadyedge.calibration.result import CalibrationResult
    from steadyedge.stabilizer import Stabilizer


def stabilize_file(
    input_path: PathName,
    output_path: PathName,
    *,
    gyro: PathName | None = None,
    gyro_columns: str | Sequence[str | int] | None = None,
    gyro_unit: str | None = None,
    frames: PathName | None = None,
    ois: PathName | None = None,
    lens: PathName | None = None,
    rig: PathName | Rig | None = None,
    force: bool = False,
    extra_output_paths: Sequence[Path] = (),
    progress: ProgressCallback = ignore_progress,
    **settings: Any,
) -> dict[str, Any]:
    """Stabilize a recording into a video file, and return `Stabilizer.stats()`.

    Args:
        input_path: Passed to `open_recording`, with the keywords from `gyro` to `rig`.
        output_path: An .mp4, .mov, .mkv or .y4m file.
        force: Overwrite existing outputs. An input is never overwritten.
        extra_output_paths: Files that the caller will write afterwards, to validate before the work starts.
        progress: Wraps the frames of each pass.
        settings: `Stabilization` fields that override the rig's. `size` is the display size, after rotation.
    """
    output_path = Path(output_path)
    check_video_suffix(output_path)
    recording = open_recording(
        input_path,
        gyro=gyro,
        gyro_columns=gyro_columns,
        gyro_unit=gyro_unit,
        frames=frames,
        ois=ois,
        lens=lens,
        rig=rig,
    )
    model_path = Path(settings["model"]) if settings.get("model") else None
    input_paths = [recording.footage.path, *recording.input_paths, model_path]
    for path in (output_path, *extra_output_paths):
        check_output_file(path, force=force, input_paths=input_paths)
    for path in extra_output_paths:
        if path.resolve() == output_path.resolve():
            raise ConfigError(
                f"{path}: is specified for both the video and another output. Choose two different paths.",
                code="output.duplicate_path",
            )
    presentation = recording.footage.presentation
    if settings.get("size") and presentation.quarter_rotation_count % 2:
        settings["size"] = settings["size"][::-1]
    merged_rig = recording.rig.with_stabilization(**settings)
    if model_path and merged_rig.stabilization.planner == "optimizer":
        raise ConfigError(
            f"--model {model_path}: the optimizer planner uses no model. Omit it, or pass --planner learned.",
            code="option.unused",
        )
    calibration = calibrate_recording(recording, merged_rig, progress)

    from steadyedge.offline.letterbox import create_stabilizer

    stabilizer = create_stabilizer(recording, calibration.rig)
    output_frames = progress(iter_output_frames(stabilizer, recording), "Stabilizing", recording.frame_count)
    write_video(output_path, output_frames, presentation)
    return stabilizer.stats()


def calibrate_recording(
    recording: Recording, rig: Rig | None = None, progress: ProgressCallback = ignore_progress
) -> "CalibrationResult":
    """Estimate the calibration values that are missing from `rig`, which defaults to `recording.rig`."""
    from steadyedge.calibration.recording import calibrate
    from steadyedge.offline.letterbox import iter_calibration_frames

    initial_rig = rig or recording.rig
    return calibrate(
        initial_rig,
        lambda: progress(
            iter_calibration_frames(recording, initial_rig), "Calibrating", recording.frame_count
        ),
        recording.gyro,
        recording.ois,
    )


def iter_output_frames(stabilizer: "Stabilizer", recording: Recording) -> Iterator[tuple[Frame, int]]:
    """Yield each stabilized frame with its input's presentation timestamp, which preserves audio sync."""
    from steadyedge.stabilizer import stabilize_stream

    presentation_times_ns: deque[int] = deque()

    def iter_input_frames() -> Iterator[Frame]:
        for frame, presentation_time_ns in recording.shown_frames():
            presentation_times_ns.append(presentation_time_ns)
            yield frame

    for steady_frame in stabilize_stream(stabilizer, iter_input_frames(), recording.gyro, recording.ois):
        yield steady_frame.frame, presentation_times_ns.popleft()
