"""The `metadata.yaml` with which ROS 2 tools open a log's directory as a bag. steadyedge never reads it."""

import json
from collections import Counter
from typing import Any, NamedTuple

_ROSBAG2_METADATA_VERSION = 5


class SegmentSummary(NamedTuple):
    file_name: str
    start_ns: int
    end_ns: int
    message_counts: Counter[tuple[str, str]]
    """The message count of each (topic, type name) pair."""


class BagMetadata:
    """Lists only closed segments, because one without an MCAP summary would make the whole bag unreadable."""

    def __init__(self) -> None:
        self._files: list[dict[str, Any]] = []
        self._message_counts: Counter[tuple[str, str]] = Counter()
        self._start_ns, self._end_ns = 2**63, 0

    def add_segment(self, summary: SegmentSummary) -> None:
        totals = _format_totals(summary.start_ns, summary.end_ns, summary.message_counts.total())
        self._files.append({"path": summary.file_name, **totals})
        self._message_counts += summary.message_counts
        self._start_ns = min(self._start_ns, summary.start_ns)
        self._end_ns = max(self._end_ns, summary.end_ns)

    def encode_yaml(self) -> bytes:
        """Encode each value as JSON, which is valid YAML. A Python YAML encoder would contend for the GIL."""
        fields = {
            "version": _ROSBAG2_METADATA_VERSION,
            "storage_identifier": "mcap",
            **_format_totals(self._start_ns, self._end_ns, self._message_counts.total()),
            "topics_with_message_count": [
                {
                    "topic_metadata": {
                        "name": topic,
                        "type": type_name,
                        "serialization_format": "cdr",
                        "offered_qos_profiles": "",
                    },
                    "message_count": message_count,
                }
                for (topic, type_name), message_count in self._message_counts.items()
            ],
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [file["path"] for file in self._files],
            "files": self._files,
        }
        lines = (f"  {key}: {json.dumps(value)}\n" for key, value in fields.items())
        return "".join(["rosbag2_bagfile_information:\n", *lines]).encode()


def _format_totals(start_ns: int, end_ns: int, message_count: int) -> dict[str, Any]:
    return {
        "starting_time": {"nanoseconds_since_epoch": start_ns},
        "duration": {"nanoseconds": end_ns - start_ns},
        "message_count": message_count,
    }
