"""A field log whose sensor samples are summarized once, and then read from disk whenever they are needed."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property

from steadyedge.calibration.recording import calibrate_stream
from steadyedge.log.reader import Log, LogEntry
from steadyedge.log.recording import LogIndex
from steadyedge.log.samples import SampleCursor, Samples, SampleSorter, iter_sample_blocks
from steadyedge.media.recording import Recording
from steadyedge.rig.schema import OFFSET_SEARCH_RADIUS_S, Rig
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.records import GyroSamples, OisSamples
from steadyedge_host.streaming.sensor_summary import SensorSummary

_CALIBRATION_MARGIN_S = OFFSET_SEARCH_RADIUS_S + 5
"""The extra 5 s cover the exposure, the readout time and the solver's own margin."""


class LogStream:
    """Indexes `log` in one pass, which passes entries to `on_entry`, including those of `entry_types`."""

    def __init__(
        self,
        log: Log,
        entry_types: Collection[type] = (),
        on_entry: Callable[[LogEntry], None] = lambda _: None,
    ) -> None:
        self.log, self.index = log, LogIndex(log)
        self.gyro, self.ois = SensorSummary(GyroSamples), SensorSummary(OisSamples)
        self._clock_shift_ns = 0
        gyro_sorter, ois_sorter = SampleSorter(GyroSamples), SampleSorter(OisSamples)
        for entry in log.entries((*LogIndex.ENTRY_TYPES, GyroSamples, OisSamples, *entry_types)):
            if isinstance(entry, GyroSamples):
                _add_blocks(self.gyro, gyro_sorter.add_batch(entry))
            elif isinstance(entry, OisSamples):
                _add_blocks(self.ois, ois_sorter.add_batch(entry))
            else:
                self.index.add_entry(entry)
                on_entry(entry)
        _add_blocks(self.gyro, gyro_sorter.flush())
        _add_blocks(self.ois, ois_sorter.flush())
        if late_count := gyro_sorter.late_sample_count + ois_sorter.late_sample_count:
            emit_diagnostic(
                "log.samples_out_of_order",
                f"{log.path}: {late_count} sensor samples are skipped, because their timestamps precede "
                "those of thousands of earlier samples.",
                sample_count=late_count,
            )

    @cached_property
    def recording(self) -> Recording:
        """The frames and the rig, without sensor samples. Raises InputError for a log without images."""
        return self.index.create_recording()

    def align_clocks(self) -> None:
        """Compare the sensor and frame time ranges, and shift the sensor clock as `open_recording` does."""
        from steadyedge.inputs.synchronization import align_clocks

        gyro = self.gyro.get_endpoint_samples()
        aligned = replace(self.recording, gyro=gyro, ois=self.ois.get_endpoint_samples())
        align_clocks(aligned, is_ois_required=True)
        if gyro and aligned.gyro:
            self._clock_shift_ns = int(aligned.gyro.time_ns[0] - gyro.time_ns[0])

    def get_gyro_endpoints(self) -> GyroSamples | None:
        """Return the first and the last few gyro samples, on the same clock as `iter_blocks`."""
        gyro = self.gyro.get_endpoint_samples()
        return gyro and replace(gyro, time_ns=gyro.time_ns + self._clock_shift_ns)

    def iter_blocks(self, sample_type: type[Samples]) -> Iterator[Samples]:
        """Yield non-empty blocks of valid `sample_type` samples, with strictly increasing timestamps."""
        if self.gyro if sample_type is GyroSamples else self.ois:
            for block in iter_sample_blocks(self.log, sample_type):
                yield replace(block, time_ns=block.time_ns + self._clock_shift_ns)

    def open_cursor(self, sample_type: type[Samples]) -> SampleCursor[Samples]:
        return SampleCursor(sample_type, self.iter_blocks(sample_type))

    def calibrate_rig(self, rig: Rig, progress: ProgressCallback = ignore_progress) -> Rig:
        """Return `rig` with its missing calibration values estimated from the log."""
        if not self.gyro:
            return rig
        recording, calibration = self.recording, rig.calibration
        gyro_cursor, ois_cursor = self.open_cursor(GyroSamples), self.open_cursor(OisSamples)
        assert recording.frame_times is not None
        first_frame_ns = int(recording.frame_times.time_ns[0])

        def read_samples(start_ns: int, stop_ns: int) -> tuple[GyroSamples, OisSamples | None]:
            offset_ns = round((calibration.offset_s or 0) * 1e9)
            drift_ns = abs(calibration.drift or 0) * (stop_ns - first_frame_ns)
            margin_ns = round(_CALIBRATION_MARGIN_S * 1e9 + drift_ns)
            window_ns = start_ns + offset_ns - margin_ns, stop_ns + offset_ns + margin_ns
            gyro = gyro_cursor.read_window(*window_ns)
            return gyro, ois_cursor.read_window(*window_ns) if self.ois else None

        return calibrate_stream(
            rig,
            lambda: progress(recording.frames(), "Calibrating", recording.frame_count),
            read_samples,
            has_ois=bool(self.ois),
        ).rig


def _add_blocks(summary: SensorSummary[Samples], blocks: list[Samples]) -> None:
    for block in blocks:
        summary.add_block(block)
