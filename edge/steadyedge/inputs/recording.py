"""Opens a recording in any supported format, and adds the user's sensor logs, lens profile and rig."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from steadyedge.inputs.lens_profiles import fit_lens_to_size, read_lens_profile
from steadyedge.inputs.ros_bags import reject_ros_bag
from steadyedge.inputs.side_files import ignore_side_file_errors
from steadyedge.inputs.synchronization import align_clocks, match_frame_times
from steadyedge.inputs.tables.gcsv import find_sidecar
from steadyedge.inputs.tables.gyro_format import GyroFormat, parse_gyro_format
from steadyedge.inputs.tables.sensors import read_frame_times, read_gyro, read_ois
from steadyedge.log.directories import find_logs
from steadyedge.media.image_area import find_image_area, get_lens_size
from steadyedge.media.image_sequence import find_image_sequence
from steadyedge.media.recording import Recording, SensorLogPaths
from steadyedge.media.video_reader import VideoFile, find_single_video
from steadyedge.rig.schema import Rig
from steadyedge_bridge.diagnostics import Diagnostic, DiagnosticCollector, observe_diagnostics
from steadyedge_bridge.errors import ConfigError, InputError

__all__ = ["PathName", "Recording", "open_recording"]

PathName = str | PathLike[str]


def open_recording(
    path: PathName,
    *,
    gyro: PathName | None = None,
    gyro_columns: str | Sequence[str | int] | None = None,
    gyro_unit: str | None = None,
    frames: PathName | None = None,
    ois: PathName | None = None,
    lens: PathName | None = None,
    rig: PathName | Rig | None = None,
) -> Recording:
    """Open a video, clip directory or field log. Values from `lens` and `rig` override the format's own.

    `gyro_columns` selects the time, x, y and z columns of the table `gyro`, by name or by number from 1.
    `gyro_unit`, such as "deg/s", sets `gyro_scale`, and overrides the table's header and `rig`.
    """
    log_paths = SensorLogPaths(*(None if name is None else Path(name) for name in (gyro, frames, ois)))
    gyro_format = parse_gyro_format(gyro_columns, gyro_unit)
    if gyro is None and gyro_format != GyroFormat():
        raise ConfigError(
            f"{path}: --gyro-columns and --gyro-unit describe a gyro table. Specify it with --gyro.",
            code="option.requires_gyro",
        )
    collector = DiagnosticCollector()

    def collect_warning(diagnostic: Diagnostic) -> None:
        if diagnostic.level != "ok":
            collector.add_diagnostic(diagnostic)

    with observe_diagnostics(collect_warning):
        recording = _read_recording(Path(path), log_paths)
        if log_paths.gyro and (recording.gyro_path != log_paths.gyro or gyro_format != GyroFormat()):
            _add_gyro_log(recording, log_paths.gyro, gyro_format)
        _add_frame_and_ois_logs(recording, log_paths)
        match_frame_times(recording)
        declared_gyro_scale = recording.rig.calibration.gyro_scale
        apply_rig_options(recording, lens=lens, rig=rig)
        if gyro_unit is not None:
            recording.rig = recording.rig.with_calibration(gyro_scale=declared_gyro_scale)
        if ois is not None and recording.gyro is None and recording.rig.calibration.ois_gain is None:
            raise ConfigError(
                f"{ois}: the OIS gain is unknown, and calibrating it requires a gyro. Specify --gyro, or a "
                "--rig with `ois_gain`.",
                code="option.requires_gyro",
            )
        align_clocks(recording, is_ois_required=ois is not None or Path(path).is_dir())
    recording.collector = collector
    return recording


def apply_rig_options(recording: Recording, *, lens: PathName | None, rig: PathName | Rig | None) -> None:
    """Override `recording.rig` with the values of `lens` and `rig`."""
    user_rig = rig if isinstance(rig, Rig) else Rig() if rig is None else Rig.load(rig)
    if lens is not None:
        user_rig = _apply_lens_profile(recording, Path(lens), user_rig)
    lens_size = get_lens_size(recording, user_rig.lens)
    user_rig = fit_lens_to_size(user_rig, lens_size, "rig" if isinstance(rig, Rig) else str(rig))
    recording.rig = user_rig.with_defaults_from(recording.rig)
    recording.input_paths += [Path(name) for name in (lens, rig) if isinstance(name, str | PathLike)]


def _read_recording(path: Path, log_paths: SensorLogPaths) -> Recording:
    """Select the reader for `path`. Add new formats here."""
    reject_ros_bag(path)
    if find_logs(path):
        from steadyedge.log.recording import read_log_recording

        return read_log_recording(path)
    if path.is_dir():
        return (
            _run_importer("euroc", path, log_paths)
            or _run_importer("dvs", path, log_paths)
            or _read_clip_directory(path, log_paths)
        )
    if recording := _read_images(path):
        return recording
    may_have_dvs_logs = log_paths.frames or any(path.parent.glob("*[Ff]rame*.txt"))
    if may_have_dvs_logs and (recording := _run_importer("dvs", path, log_paths)):
        return recording
    return _read_video(path, log_paths)


def _read_images(path: Path) -> Recording | None:
    images = find_image_sequence(path)
    return Recording(images, input_paths=list(images.image_paths)) if images else None


def _read_video(path: Path, log_paths: SensorLogPaths) -> Recording:
    recording = Recording(video := VideoFile(path))
    if log_paths.gyro is None:
        if sidecar_path := find_sidecar(path):
            with ignore_side_file_errors(sidecar_path):
                _add_gyro_log(recording, sidecar_path)
        if recording.gyro is None and video.has_gopro_telemetry:
            return _run_importer("gopro", path, log_paths) or recording
    return recording


def _read_clip_directory(directory: Path, log_paths: SensorLogPaths) -> Recording:
    """Read a directory with a video or numbered images, and any of `gyro.csv`, `frames.csv` and `ois.csv`."""
    default_paths = {
        name: path
        for name in ("gyro", "frames", "ois")
        if getattr(log_paths, name) is None and (path := directory / f"{name}.csv").is_file()
    }
    recording = _read_images(directory) or _read_video(
        find_single_video(directory), replace(log_paths, **default_paths)
    )
    if "gyro" in default_paths:
        _add_gyro_log(recording, default_paths["gyro"])
    _add_frame_and_ois_logs(recording, SensorLogPaths(**default_paths))
    return recording


def _run_importer(name: str, path: Path, log_paths: SensorLogPaths) -> Recording | None:
    """Call the `steadyedge.readers` entry point `name`. Return None if it is absent or the format differs."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group="steadyedge.readers", name=name):
        recording: Recording | None = entry_point.load()(path, log_paths)
        return recording
    return None


def _add_frame_and_ois_logs(recording: Recording, log_paths: SensorLogPaths) -> None:
    """Read the frame and OIS logs in `log_paths` unless already read, replacing the recording's own."""
    if log_paths.frames and not (recording.frame_times and recording.frame_times.path == log_paths.frames):
        recording.frame_times = read_frame_times(log_paths.frames)
        recording.rig = recording.rig.with_calibration(offset_s=None, drift=None)
        recording.input_paths.append(log_paths.frames)
    if log_paths.ois and recording.ois_path != log_paths.ois:
        recording.ois, recording.ois_path = read_ois(log_paths.ois), log_paths.ois
        recording.rig = recording.rig.with_calibration(ois_gain=None)
        recording.input_paths.append(log_paths.ois)


def _add_gyro_log(recording: Recording, path: Path, gyro_format: GyroFormat | None = None) -> None:
    recording.gyro, log_calibration = read_gyro(path, gyro_format)
    recording.gyro_path = path
    camera_rig = recording.rig.with_calibration(
        camera_from_gyro=None, gyro_scale=None, offset_s=None, drift=None
    )
    recording.rig = Rig(calibration=log_calibration).with_defaults_from(camera_rig)
    recording.input_paths.append(path)


def _apply_lens_profile(recording: Recording, path: Path, rig: Rig) -> Rig:
    """Return `rig` with the profile's lens, and with the profile's values for missing calibration fields."""
    rate_hz = float(recording.footage.presentation.rate_hz)
    try:
        profile_rig = read_lens_profile(path, recording.size, rate_hz)
    except InputError as error:
        if error.code != "lens.aspect_ratio_mismatch" or (area := find_image_area(recording)) is None:
            raise
        profile_rig = read_lens_profile(path, area.size, rate_hz)
    # Kalibr's time shift applies to sensor timestamps, not to presentation timestamps.
    if recording.frame_times is None:
        profile_rig = profile_rig.with_calibration(offset_s=None)
    return rig.with_lens(None).with_defaults_from(profile_rig)
