"""Manages the pose core of one run. `Stabilizer` and replay both feed their records through it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from steadyedge.core.pose_core import COUNTER_KEYS, PoseCore
from steadyedge.core.records import FrameRecord, FrameTransform, Record
from steadyedge.motion.records import FrameTiming
from steadyedge.motion.sensor_feed import SensorFeed
from steadyedge.motion.sensor_model import SensorModel
from steadyedge.planning.factory import create_planner
from steadyedge.rig.schema import Rig


class RecordProcessor:
    """Buffers records until `start_core` gives the frame size, and keeps the statistics of the run.

    `on_record` is called with each record immediately before the core receives it.
    """

    def __init__(
        self,
        rig: Rig,
        *,
        drift_origin_ns: int | None = None,
        on_record: Callable[[Record], None] | None = None,
    ) -> None:
        self.core: PoseCore | None = None
        self.input_frame_count = 0
        self._rig, self._drift_origin_ns, self._on_record = rig, drift_origin_ns, on_record
        # Creating the planner here reports an invalid model before any frame is read.
        self._planner = create_planner(rig.stabilization)
        self._early_records: list[Record] = []
        self._counter_offsets: Counter[str] = Counter()

    def start_core(self, size: tuple[int, int]) -> PoseCore:
        """Create the core and pass it the buffered records. Call it once, before the first `FrameRecord`."""
        self.core = PoseCore(self._rig, size, planner=self._planner, drift_origin_ns=self._drift_origin_ns)
        for record in self._early_records:
            self.push_record(record)
        self._early_records = []
        return self.core

    def replace_core(self, core: PoseCore) -> None:
        """Continue with a restored core. The statistics exclude the events that its snapshot had counted."""
        if self.core is not None:
            self._counter_offsets.update(self.core.status.counters)
        self._counter_offsets.subtract(core.status.counters)
        self.core, self._early_records = core, []

    def push_record(self, record: Record) -> list[FrameTransform]:
        if self.core is None:
            self._early_records.append(record)
            return []
        self.input_frame_count += isinstance(record, FrameRecord)
        if self._on_record is not None:
            self._on_record(record)
        return self.core.push_record(record)

    def flush(self) -> list[FrameTransform]:
        return self.core.flush() if self.core else []

    def compute_window_end_ns(self, timing: FrameTiming) -> int:
        """Return the sensor-clock time of the last sample that the frame at `timing` can use."""
        if self.core is not None:
            return self.core.compute_window_end_ns(timing)
        return SensorFeed(SensorModel.from_calibration(self._rig.calibration)).compute_window_end_ns(timing)

    def get_stats(self, output_frame_count: int) -> dict[str, Any]:
        """Return the frame counts, the planner name and the event counters under their released keys."""
        counters = Counter(dict.fromkeys(COUNTER_KEYS, 0))
        counters.update(self.core.status.counters if self.core else {})
        counters.update(self._counter_offsets)
        return {
            "frames_in": self.input_frame_count,
            "frames_out": output_frame_count,
            "planner": self._planner.name,
            **counters,
        }
