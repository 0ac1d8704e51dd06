"""The trajectories and the notes of a run, reduced to what the report shows."""

from collections import Counter
from typing import Any

import numpy as np

from steadyedge.log.entries import EVENTS_TOPIC, HEALTH_TOPIC, MARKERS_TOPIC, USER_TOPIC_PREFIX, Note
from steadyedge_bridge.records import Float64Array, TimestampArray
from steadyedge_host.replay.trajectories import CameraTrajectories, TrajectoryBlock
from steadyedge_host.report.spectrum import MeanSpectrum
from steadyedge_host.streaming.peak_series import PeakSeries

MAX_EVENT_ROW_COUNT = 300
_MAX_HEALTH_KEY_COUNT, _MAX_HEALTH_POINT_COUNT = 256, 3000
_MAX_HEALTH_MAGNITUDE = 1e100


class PathSeries:
    """A path with one column for each axis, and the spectrum of its velocity."""

    def __init__(self, axis_count: int) -> None:
        self.axes = [PeakSeries() for _ in range(axis_count)]
        self.spectrum = MeanSpectrum()

    def add_block(self, time_ns: TimestampArray, path: Float64Array) -> None:
        for series, values in zip(self.axes, path.T, strict=True):
            series.add_points(time_ns, values)
        self.spectrum.add_block((time_ns - time_ns[0]) / 1e9, path)


class TrajectorySeries(CameraTrajectories):
    def __init__(self) -> None:
        super().__init__(self._add_block)
        self.real_deg, self.virtual_deg = PathSeries(3), PathSeries(3)
        self.margin_percent, self.source_indices = PeakSeries(), PeakSeries()

    def _add_block(self, block: TrajectoryBlock) -> None:
        self.real_deg.add_block(block.time_ns, np.degrees(block.real_rad))
        self.virtual_deg.add_block(block.time_ns, np.degrees(block.virtual_rad))
        self.margin_percent.add_points(block.time_ns, 100 * block.margin_used)
        self.source_indices.add_points(block.time_ns, block.source_indices)


class NoteSummary:
    def __init__(self) -> None:
        self.events: list[tuple[str, Note]] = []
        """The first `MAX_EVENT_ROW_COUNT` notes of each category: "marker", or an event's level."""
        self.event_counts: Counter[str] = Counter()
        """The number of notes in each category, including the notes that `events` omits."""
        self.user_message_counts: Counter[str] = Counter()
        """The number of user messages on each topic."""
        self.health_series: dict[str, PeakSeries] = {}

    def add_note(self, note: Note) -> None:
        if note.topic in (MARKERS_TOPIC, EVENTS_TOPIC):
            category = "marker" if note.topic == MARKERS_TOPIC else note.level
            self.event_counts[category] += 1
            if self.event_counts[category] <= MAX_EVENT_ROW_COUNT:
                self.events.append((category, note))
        elif note.topic == HEALTH_TOPIC:
            for key, value in note.values.items():
                self._add_health_value(note.time_ns, key, value)
        elif note.topic.startswith(USER_TOPIC_PREFIX):
            self.user_message_counts[note.topic] += 1

    def _add_health_value(self, time_ns: int, key: str, value: Any) -> None:
        if not (isinstance(value, int | float) and abs(value) < _MAX_HEALTH_MAGNITUDE):
            return
        if key not in self.health_series and len(self.health_series) < _MAX_HEALTH_KEY_COUNT:
            self.health_series[key] = PeakSeries(_MAX_HEALTH_POINT_COUNT)
        if key in self.health_series:
            self.health_series[key].add_points(time_ns, float(value))
