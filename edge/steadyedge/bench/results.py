"""Benchmark results, and their JSON and text formats."""

import platform
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numba

from steadyedge.bench.timing import StabilizerCost, WarpCost
from steadyedge.kernels.simd_int import SHUFFLE_INTRINSIC, TARGET_CPU_NAME


@dataclass(frozen=True)
class BaselineCost:
    """The result of a `steadyedge.baselines` entry point, in milliseconds of CPU time per frame.

    The entry point is called with a Y4M input path, its frame count and a Y4M output path. It raises a
    SteadyEdgeError if the baseline is not installed.
    """

    name: str
    core_ms: float
    """The CPU time per frame, excluding file I/O."""
    command_ms: float
    """The marginal CPU time per frame of the whole command, with Y4M input and output."""


class _ResultRow(NamedTuple):
    json_key: str
    label: str
    cost_ms: float
    baseline_costs_ms: list[tuple[str, float]]


@dataclass(frozen=True)
class BenchmarkResults:
    source_name: str
    size: tuple[int, int]
    frame_count: int
    cost_with_gyro: StabilizerCost | None
    cost_without_gyro: StabilizerCost
    warp: WarpCost
    command_ms: float
    baselines: list[BaselineCost] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return the content of the `--json` file. Its keys are a released format."""
        return {
            "format_version": 1,
            "machine": _describe_machine(),
            "footage": self.source_name,
            "size": self.size,
            "frames": self.frame_count,
            "with_gyro": _encode_stabilizer_cost(self.cost_with_gyro) if self.cost_with_gyro else None,
            "no_gyro": _encode_stabilizer_cost(self.cost_without_gyro),
            "warp_ms": self.warp.warper_ms,
            "remap_fixed_ms": self.warp.remap_fixed_ms,
            "remap_float_ms": self.warp.remap_float_ms,
            "command_ms": self.command_ms,
            "peers": [
                {"name": baseline.name, "core_ms": baseline.core_ms, "command_ms": baseline.command_ms}
                for baseline in self.baselines
            ],
            "times_as_fast": {
                row.json_key: {name: cost_ms / row.cost_ms for name, cost_ms in row.baseline_costs_ms}
                for row in self._list_rows()
            },
        }

    def format_table(self) -> str:
        machine = _describe_machine()
        lines = [
            f"{self.frame_count} frames of {self.source_name}, {self.size[0]}×{self.size[1]} YUV420, "
            f"on {machine['processor']} with OpenCV {machine['opencv']}",
            "",
            f"{'CPU time per frame':<28}{'ms':>8}",
        ]
        for row in self._list_rows():
            comparisons = "".join(
                f"{cost_ms / row.cost_ms:8.1f}× as fast as {name} ({cost_ms:.2f} ms)"
                for name, cost_ms in row.baseline_costs_ms
            )
            lines.append(f"{row.label:<28}{row.cost_ms:8.2f}{comparisons}")
        rate_hz = 1000 / (self.cost_with_gyro or self.cost_without_gyro).mean_ms
        lines += ["", f"One core stabilizes {rate_hz:.0f} frames per second, excluding capture and encoding."]
        return "\n".join(lines)

    def _list_rows(self) -> list[_ResultRow]:
        core_costs = [(baseline.name, baseline.core_ms) for baseline in self.baselines]
        command_costs = [(baseline.name, baseline.command_ms) for baseline in self.baselines]
        remap_costs = [("cv2.remap", min(self.warp.remap_fixed_ms, self.warp.remap_float_ms))]
        rows = [
            _ResultRow("no_gyro", "Stabilizer, no gyro", self.cost_without_gyro.mean_ms, core_costs),
            _ResultRow("warp", "Warp only", self.warp.warper_ms, remap_costs),
            _ResultRow("command", "`stabilize`, Y4M to Y4M", self.command_ms, command_costs),
        ]
        if self.cost_with_gyro:
            rows.insert(
                0, _ResultRow("with_gyro", "Stabilizer, with a gyro", self.cost_with_gyro.mean_ms, core_costs)
            )
        return rows


def _encode_stabilizer_cost(cost: StabilizerCost) -> dict[str, Any]:
    return {
        "mean_ms": cost.mean_ms,
        "slowest_ms": cost.max_ms,
        "frames_with_gyro": cost.gyro_frame_count,
        "planner": cost.planner_name,
    }


def _describe_machine() -> dict[str, str]:
    return {
        "architecture": platform.machine(),
        "processor": TARGET_CPU_NAME,
        "shuffle": SHUFFLE_INTRINSIC,
        "python": platform.python_version(),
        "numba": numba.__version__,
        "opencv": cv2.__version__,
    }
