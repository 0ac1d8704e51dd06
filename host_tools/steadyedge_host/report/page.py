"""Renders report data as HTML."""

import math
from base64 import b64encode
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadyedge.motion.timing_statistics import TimestampGaps, TimingStatistics
from steadyedge_host.report.charts import render_charts
from steadyedge_host.report.report_data import ReportData
from steadyedge_host.report.run_summary import MAX_EVENT_ROW_COUNT
from steadyedge_host.report.video_metrics import ALIGNMENT_INTERVAL

_FRAME_GAP_THRESHOLD_PERIODS, _GYRO_GAP_THRESHOLD_PERIODS = 1.5, 4.0
_CATEGORIES_BY_PRIORITY = ("error", "warning", "marker", "ok", "drop")
"""Beyond `MAX_EVENT_ROW_COUNT`, rows of the later categories are omitted first."""


class _EventRow(NamedTuple):
    time_s: float
    category: str
    text: str


class _StreamTiming(NamedTuple):
    rate_hz: float
    gaps: TimestampGaps
    gap_count: int
    """The total number of gaps, including any short gaps that `gaps` omits."""


def render_report(report: ReportData) -> str:
    frame_timing, gyro_timing = _measure_frame_timing(report), _measure_gyro_timing(report)
    gap_count = sum(timing.gap_count for timing in (frame_timing, gyro_timing) if timing)
    event_rows = _list_event_rows(report, frame_timing, gyro_timing)
    event_rows.sort(key=lambda row: _CATEGORIES_BY_PRIORITY.index(row.category))
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.filters["format_number"] = _format_number
    return environment.get_template("page.html").render(
        report=report,
        metrics=report.video_metrics,
        summary=_build_summary(report, frame_timing, gyro_timing),
        event_rows=sorted(event_rows[:MAX_EVENT_ROW_COUNT]),
        omitted_row_count=max(report.notes.event_counts.total() + gap_count - MAX_EVENT_ROW_COUNT, 0),
        charts=render_charts(report),
        alignment_interval=ALIGNMENT_INTERVAL,
    )


def _format_number(value: float, decimal_count: int = 2) -> str:
    return "n/a" if math.isnan(value) else f"{value:.{decimal_count}f}"


def _measure_frame_timing(report: ReportData) -> _StreamTiming | None:
    statistics = TimingStatistics(report.frame_times_ns)
    rate_hz, gaps = statistics.median_rate_hz, statistics.find_gaps(_FRAME_GAP_THRESHOLD_PERIODS)
    return _StreamTiming(rate_hz, gaps, len(gaps.start_ns)) if rate_hz else None


def _measure_gyro_timing(report: ReportData) -> _StreamTiming | None:
    if (period_ns := report.gyro.median_period_ns) <= 0:
        return None
    return _StreamTiming(1e9 / period_ns, *report.gyro.find_gaps(_GYRO_GAP_THRESHOLD_PERIODS))


def _build_summary(
    report: ReportData, frame_timing: _StreamTiming | None, gyro_timing: _StreamTiming | None
) -> dict[str, str]:
    width, height = report.size
    summary = {"Video": f"{width}×{height}, {len(report.frame_times_ns)} frames in {report.duration_s:.1f} s"}
    if frame_timing:
        summary["Video"] += (
            f" at {frame_timing.rate_hz:.4g} Hz, {frame_timing.gaps.missing_sample_count} dropped"
        )
    if report.missing_image_count:
        summary["Video"] += f", {report.missing_image_count} logged without an image"
    summary["Gyro"] = "none"
    if gyro_timing:
        summary["Gyro"] = (
            f"{gyro_timing.rate_hz:.4g} Hz, {gyro_timing.gaps.missing_sample_count} samples missing"
        )
    summary["OIS"] = f"{report.ois.sample_count} samples" if report.ois else "none"
    if len(report.trajectories):
        settings = report.rig.stabilization
        summary["Settings"] = f"look-ahead {settings.lookahead}, crop {settings.crop:g}"
    if message_counts := report.notes.user_message_counts:
        summary["User channels"] = ", ".join(f"{topic} ({count})" for topic, count in message_counts.items())
    return summary | report.metadata


def _list_event_rows(
    report: ReportData, frame_timing: _StreamTiming | None, gyro_timing: _StreamTiming | None
) -> list[_EventRow]:
    rows = [
        _EventRow(float(report.to_elapsed_s(note.time_ns)), category, note.text)
        for category, note in report.notes.events
    ]
    for sample_name, timing, offset_s in (
        ("frame", frame_timing, 0),
        ("gyro sample", gyro_timing, report.rig.calibration.offset_s or 0),
    ):
        if timing is not None:
            start_times_s = report.to_elapsed_s(timing.gaps.start_ns[:MAX_EVENT_ROW_COUNT]).tolist()
            rows += [
                _EventRow(start_s - offset_s, "drop", f"No {sample_name} for {1e3 * duration_s:.0f} ms.")
                for start_s, duration_s in zip(start_times_s, timing.gaps.duration_s, strict=False)
            ]
    return rows
