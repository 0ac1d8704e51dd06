"""Reads bursts from field logs and restores them into stills."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

from steadyedge.bursts.burst_data import (
    BURST_FRAME_COUNT_KEY,
    BURST_TIME_KEY,
    VIEW_SCALE_KEY,
    BurstAssembler,
    BurstData,
)
from steadyedge.log.entries import SegmentHeader, Still
from steadyedge.log.reader import Log
from steadyedge.rig.schema import Rig
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge.stills.image_io import ImageMetadata, write_image
from steadyedge.stills.linear_light import ImageArray
from steadyedge.stills.shake import Shake
from steadyedge_bridge.diagnostics import (
    Diagnostic,
    DiagnosticCollector,
    emit_diagnostic,
    prefix_diagnostics,
)
from steadyedge_bridge.errors import InputError, OutputError, SteadyEdgeError
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples


def restore_burst(
    burst: BurstData, threads: int | None = None, progress: ProgressCallback = ignore_progress
) -> ImageArray:
    """Restore `burst` and return a BGR image. A single-frame burst is only converted to BGR."""
    if len(burst.frames) == 1:
        return burst.frames[0].to_bgr()
    from steadyedge.stills.restore import deblur

    short_frame, long_frame = burst.frames
    shake = None
    if burst.gyro:
        # If the gyro is uncalibrated or has a gap during the burst, `deblur` estimates the PSF from the
        # images alone.
        with suppress(SteadyEdgeError):
            rig = burst.compute_frame_rig()
            shake = Shake.from_sensors(rig, burst.gyro, burst.ois, short_frame, long_frame)
    result = deblur(short_frame, long_frame, shake=shake, same_scene=True, threads=threads, progress=progress)
    return result.image


def write_still(
    burst: BurstData, path: Path, threads: int | None = None, progress: ProgressCallback = ignore_progress
) -> None:
    """Restore `burst` and write the still to `path` with EXIF metadata.

    Diagnostics are prefixed with `path`.
    """
    with prefix_diagnostics(f"{path}: "):
        image = restore_burst(burst, threads, progress)
    exposure_s = IFDRational(burst.frames[-1].exposure_ns // 1000, 10**6)
    write_image(
        path, image, ImageMetadata({Base.Software: "steadyedge", IFD.Exif: {Base.ExposureTime: exposure_s}})
    )


def iter_bursts(log: Log) -> Iterator[BurstData]:
    """Yield each complete burst of `log`, then emit a diagnostic for each incomplete one."""
    pending_frames: dict[int, list[Frame]] = {}
    yield from _iter_complete_bursts(log, pending_frames)
    for burst_ns in pending_frames:
        emit_diagnostic(
            "burst.incomplete",
            f"{log.path}: skipped the burst at {burst_ns} ns, because one of its frames is missing.",
            burst_ns=burst_ns,
        )


def read_burst(path: Path) -> BurstData:
    """Read a file that `BurstData.encode_log` produced."""
    for burst in _iter_complete_bursts(Log(path), {}):
        return burst
    raise InputError(
        f"{path}: is corrupt and contains no complete burst. Check the disk.", code="burst.corrupt_file"
    )


def restore_burst_file(burst_path: Path, still_path: Path) -> list[Diagnostic]:
    """Restore the burst in `burst_path` to `still_path`, and return the diagnostics.

    This function runs in a worker process, on one thread because the video needs the other cores.
    """
    collector = DiagnosticCollector()
    try:
        with collector.capture():
            write_still(read_burst(burst_path), still_path, threads=1)
    except OSError as error:
        raise OutputError(f"{still_path}: {error.strerror}.", code="still.write_failed") from error
    return collector.diagnostics


def _iter_complete_bursts(log: Log, pending_frames: dict[int, list[Frame]]) -> Iterator[BurstData]:
    """Yield the complete bursts of `log`.

    The frames of incomplete bursts remain in `pending_frames`, keyed by burst timestamp.
    """
    rig, assembler = log.header.rig, BurstAssembler()
    for entry in log.entries((SegmentHeader, Rig, GyroSamples, OisSamples, Still)):
        if isinstance(entry, GyroSamples | OisSamples):
            assembler.add_samples(entry)
        elif isinstance(entry, SegmentHeader | Rig):
            rig = entry if isinstance(entry, Rig) else entry.rig
        elif isinstance(entry, Still) and isinstance(burst_ns := entry.metadata.get(BURST_TIME_KEY), int):
            pending_frames.setdefault(burst_ns, []).append(entry.frame)
            if len(pending_frames[burst_ns]) == entry.metadata.get(BURST_FRAME_COUNT_KEY):
                view_scale = entry.metadata.get(VIEW_SCALE_KEY)
                if not (isinstance(view_scale, int | float) and view_scale > 0):
                    view_scale = 1.0
                yield assembler.assemble_burst(pending_frames.pop(burst_ns), rig, view_scale)
