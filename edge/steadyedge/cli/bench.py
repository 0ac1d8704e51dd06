"""`steadyedge bench`: measures the CPU time of stabilization on this machine."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadyedge.cli import options
from steadyedge.runtime.files import check_output_file
from steadyedge_bridge.diagnostics import LOGGER
from steadyedge_bridge.errors import ConfigError

_MAX_FRAME_COUNT = 3000
_DEFAULT_SIZE = (1920, 1080)


def run_bench(
    clip: Annotated[
        Path | None, Parameter(help="A video or a clip directory to use instead of the synthetic video.")
    ] = None,
    /,
    *,
    size: Annotated[str | None, Parameter(help="Size of the synthetic video. Default: 1920x1080.")] = None,
    frames: Annotated[int, Parameter(help="Number of frames to time, 30 to 3000.")] = 90,
    peers: Annotated[
        bool, Parameter(help="Also time the vid.stab baseline, if ffmpeg has it. This is the slowest step.")
    ] = True,
    json: Annotated[Path | None, Parameter(help="A JSON file to write the results to.")] = None,
    force: options.ForceOption = False,
) -> None:
    """Measure CPU time per frame on this machine, compared with cv2.remap and vid.stab.

    Times the stabilizer without decoding and encoding, with and without a gyro; the warp alone; and the
    marginal cost per frame of `stabilize`. Requires 7 MB per 1080p frame in the temporary directory (TMPDIR).
    """
    from tempfile import TemporaryDirectory

    from steadyedge.bench.clip import create_recording_source, create_synthetic_source
    from steadyedge.bench.suite import MIN_FRAME_COUNT, run_benchmark
    from steadyedge.inputs.recording import open_recording

    if not MIN_FRAME_COUNT <= frames <= _MAX_FRAME_COUNT:
        raise ConfigError(
            f"--frames {frames}: out of range. Specify {MIN_FRAME_COUNT} to {_MAX_FRAME_COUNT}.",
            code="option.out_of_range",
        )
    if clip and size:
        raise ConfigError(
            f"{clip}: a clip is benchmarked at its own size. Omit --size.", code="option.conflict"
        )
    with _filter_diagnostics():
        recording = open_recording(clip) if clip else None
        if json:
            input_paths = [recording.footage.path, *recording.input_paths] if recording else []
            check_output_file(json, force=force, input_paths=input_paths)
        source = (
            create_recording_source(recording)
            if recording
            else create_synthetic_source(options.parse_size(size) or _DEFAULT_SIZE, frames)
        )
        with TemporaryDirectory(prefix="steadyedge-bench-") as directory:
            results = run_benchmark(source, frames, Path(directory), include_baselines=peers)
    print(results.format_table())
    if json:
        options.write_stats(json, results.to_json())


@contextmanager
def _filter_diagnostics() -> Iterator[None]:
    """Log only the benchmark's own diagnostics. The others concern temporary clips and discarded output."""

    def is_benchmark_record(record: logging.LogRecord) -> bool:
        return hasattr(record, "diagnostic") and record.diagnostic.code.startswith("bench.")

    LOGGER.addFilter(is_benchmark_record)
    try:
        yield
    finally:
        LOGGER.removeFilter(is_benchmark_record)
