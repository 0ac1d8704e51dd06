"""Restores stills from the bursts in a field log."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from steadyedge.bursts.burst_data import BurstData
from steadyedge.bursts.restoration import iter_bursts, write_still
from steadyedge.log.reader import Log
from steadyedge.rig.schema import Rig
from steadyedge.runtime.files import check_output_directory, check_output_file
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge_bridge.diagnostics import emit_diagnostic


def restore_stills(
    log_path: Path,
    output_directory: Path,
    name_prefix: str,
    rig: Rig | None,
    *,
    force: bool,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[tuple[Path, BurstData]]:
    """Restore each burst in `log_path`, and yield the path of each still with its burst.

    The files are numbered from `{name_prefix}-01.png` in `output_directory`. `rig` overrides the logged rig.
    """
    check_output_directory(output_directory)
    burst_number = 0
    for burst_number, burst in enumerate(iter_bursts(Log(log_path)), 1):
        output_directory.mkdir(parents=True, exist_ok=True)
        still_path = output_directory / f"{name_prefix}-{burst_number:02}.png"
        check_output_file(still_path, force=force)
        write_still(
            replace(burst, rig=rig.with_defaults_from(burst.rig)) if rig else burst,
            still_path,
            progress=progress,
        )
        yield still_path, burst
    if not burst_number:
        emit_diagnostic("replay.no_bursts", f"{log_path}: contains no bursts.")
