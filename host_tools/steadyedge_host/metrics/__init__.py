"""Stability and fidelity metrics, computed only from a video's pixels. See docs/simulator.md."""

from steadyedge_host.metrics.scores import ScoreMeter, StabilizationScores, measure_scores
from steadyedge_host.metrics.shake import ShakeMeter, ShakeMetrics, measure_shake

__all__ = [
    "ScoreMeter",
    "ShakeMeter",
    "ShakeMetrics",
    "StabilizationScores",
    "measure_scores",
    "measure_shake",
]
