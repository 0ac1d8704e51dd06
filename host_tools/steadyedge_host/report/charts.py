"""Renders the report's charts as SVG."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadyedge_bridge.records import Float64Array, TimestampArray
from steadyedge_host.replay.trajectories import MOTION_SOURCES
from steadyedge_host.report.report_data import ReportData
from steadyedge_host.report.run_summary import PathSeries
from steadyedge_host.streaming.peak_series import find_peak_indices

_INPUT_COLOUR, _OUTPUT_COLOUR, _DEFAULT_COLOUR = "#d9772b", "#1668b3", "#46525e"
_MARKER_COLOUR, _EVENT_COLOUR = "#2a8a4a", "#c0392b"
_MAX_POINT_COUNT, _MAX_HEALTH_PANEL_COUNT, _MAX_EVENT_LINE_COUNT = 3000, 10, 100
_MAX_TITLE_LENGTH = 80
_MIN_SPECTRUM_AMPLITUDE = 1e-4
_MATPLOTLIB_STYLE = {
    "font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True,
    "grid.alpha": 0.25, "svg.hashsalt": "",
    "lines.linewidth": 1.2, "legend.frameon": False, "axes.xmargin": 0, "text.parse_math": False,
    "axes.titlelocation": "left", "axes.titlesize": 9, "axes.formatter.useoffset": False,
}  # fmt: skip


@dataclass(frozen=True)
class Chart:
    element_id: str
    title: str
    caption: str
    svg: bytes


def render_charts(report: ReportData) -> list[Chart]:
    renderers = _render_motion, _render_margin, _render_ois, _render_timing, _render_health
    with matplotlib.rc_context(_MATPLOTLIB_STYLE):  # type: ignore[arg-type]
        return [chart for renderer in renderers for chart in renderer(report)]


def decimate_series(time_s: Float64Array, values: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Reduce `time_s` and `values` to at most `_MAX_POINT_COUNT` points: each bin's minimum and maximum."""
    if len(values) <= _MAX_POINT_COUNT:
        return time_s, values
    bin_size = -(-2 * len(values) // _MAX_POINT_COUNT)
    indices = find_peak_indices(np.arange(len(values)) // bin_size, values)
    return time_s[indices], values[indices]


def _render_motion(report: ReportData) -> Iterator[Chart]:
    """Plot the camera poses in `report`, or the image translation if it has no poses."""
    if len(report.trajectories) > 1:
        input_path, output_path = report.trajectories.real_deg, report.trajectories.virtual_deg
        axis_names, unit, labels = ["Pitch", "Yaw", "Roll"], "°", ("real", "virtual")
        caption = "The orientation of the real camera, and of the virtual camera that the output shows."
    elif report.video_metrics and report.video_metrics.translations_percent:
        input_path, output_path = paths = PathSeries(2), PathSeries(2)
        for path, translation in zip(paths, report.video_metrics.translations_percent, strict=True):
            path.add_block(report.video_metrics.time_ns, translation)
        axis_names, unit, labels = ["x (right)", "y (down)"], "% of width", ("input", "output")
        caption = "Cumulative image translation. The output's is scaled by its zoom."
    else:
        return
    figure, panels = _create_time_panels(report, [f"{name}, {unit}" for name in axis_names])
    for axis, panel in enumerate(panels):
        _plot_series(report, panel, input_path.axes[axis].get_points(), _INPUT_COLOUR, labels[0])
        _plot_series(report, panel, output_path.axes[axis].get_points(), _OUTPUT_COLOUR, labels[1])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    yield Chart("path", "Real and virtual path", caption, _render_svg(figure))

    spectra = input_path.spectrum.result, output_path.spectrum.result
    figure = Figure((9, 3), layout="constrained")
    panel = figure.subplots()
    for spectrum, colour, label in zip(spectra, (_INPUT_COLOUR, _OUTPUT_COLOUR), labels, strict=True):
        if spectrum is None:
            return
        amplitude = np.maximum(spectrum.amplitude, _MIN_SPECTRUM_AMPLITUDE)
        panel.semilogy(spectrum.frequency_hz, amplitude, color=colour, label=label)
    panel.yaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter("")
    panel.set(xlabel="Hz", title=f"Velocity, {unit}/s/√Hz")
    figure.legend(loc="outside upper right", ncols=2)
    caption = "Intentional motion is below about 1 Hz, and shake is above."
    yield Chart("spectrum", "Shake spectrum", caption, _render_svg(figure))


def _render_margin(report: ReportData) -> Iterator[Chart]:
    if len(trajectories := report.trajectories) > 1:
        figure, (margin_panel, source_panel) = _create_time_panels(
            report, ["Margin used, %", "Motion source"]
        )
        _plot_series(report, margin_panel, trajectories.margin_percent.get_points(), _OUTPUT_COLOUR)
        margin_panel.set_ylim(0, 104)
        _plot_series(report, source_panel, trajectories.source_indices.get_points(), _DEFAULT_COLOUR)
        source_panel.set_yticks(range(len(MOTION_SOURCES)), MOTION_SOURCES)
        source_panel.set_ylim(-0.3, len(MOTION_SOURCES) - 0.7)
        caption = (
            "At 100% the crop reaches the input's edge, and shake passes through. A larger crop adds margin."
        )
        yield Chart("margin", "Margin and source", caption, _render_svg(figure))


def _render_ois(report: ReportData) -> Iterator[Chart]:
    if report.ois:
        time_ns, shift = report.ois.position_series.get_points()
        title = "Lens position, in sensor units"
        if (ois_gain := report.rig.calibration.ois_gain) is not None:
            shift, title = shift @ np.transpose(ois_gain) * report.size[0], "Image shift, px"
        figure, (panel,) = _create_time_panels(report, [title])
        time_ns = time_ns - _get_sensor_offset_ns(report)
        for axis, colour in enumerate((_INPUT_COLOUR, _OUTPUT_COLOUR)):
            _plot_series(report, panel, (time_ns, shift[:, axis]), colour, "xy"[axis])
        figure.legend(loc="outside upper right", ncols=2)
        yield Chart(
            "ois", "Optical image stabilization", "The lens shift that OIS applied.", _render_svg(figure)
        )


def _render_timing(report: ReportData) -> Iterator[Chart]:
    series: dict[str, tuple[TimestampArray, TimestampArray | Float64Array]] = {
        "Frame interval, ms": (report.frame_times_ns[1:], np.diff(report.frame_times_ns))
    }
    if report.gyro:
        time_ns, intervals_ns = report.gyro.interval_series_ns.get_points()
        series["Gyro sample interval, ms"] = time_ns - _get_sensor_offset_ns(report), intervals_ns
    if report.exposure_ns is not None and report.exposure_ns.any():
        series["Exposure, ms"] = report.frame_times_ns, report.exposure_ns
    figure, panels = _create_time_panels(report, list(series), 1.25)
    for panel, (time_ns, duration_ns) in zip(panels, series.values(), strict=True):
        _plot_series(report, panel, (time_ns, duration_ns / 1e6), _DEFAULT_COLOUR)
        panel.lines[-1].set_drawstyle("steps-pre")
        panel.set_ylim(0, 1.15 * duration_ns.max(initial=1) / 1e6)
    yield Chart("timing", "Timing", "A spike in an interval indicates dropped data.", _render_svg(figure))


def _render_health(report: ReportData) -> Iterator[Chart]:
    series = {key: health_series.get_points() for key, health_series in report.notes.health_series.items()}
    varying_keys = [key for key, (_, values) in series.items() if np.ptp(values) > 0]
    if plotted_keys := varying_keys[:_MAX_HEALTH_PANEL_COUNT]:
        figure, panels = _create_time_panels(report, [key[:_MAX_TITLE_LENGTH] for key in plotted_keys], 1.0)
        for panel, key in zip(panels, plotted_keys, strict=True):
            _plot_series(report, panel, series[key], _DEFAULT_COLOUR)
        yield Chart(
            "health", "Health", "The board's metrics that changed during the run.", _render_svg(figure)
        )


def _create_time_panels(
    report: ReportData, titles: Sequence[str], panel_height_in: float = 1.6
) -> tuple[Figure, list[Axes]]:
    """Return a time panel for each of `titles`, with a line at each marker, warning and error."""
    figure = Figure((9, 0.5 + panel_height_in * len(titles)), layout="constrained")
    panels = list(figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0])
    highlighted_events = [(category, note) for category, note in report.notes.events if category != "ok"]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title)
        for category, note in highlighted_events[:_MAX_EVENT_LINE_COUNT]:
            colour = _MARKER_COLOUR if category == "marker" else _EVENT_COLOUR
            panel.axvline(float(report.to_elapsed_s(note.time_ns)), color=colour, linestyle=":", linewidth=1)
    panels[-1].set(xlabel="Seconds", xlim=(0, max(report.duration_s, 0.01)))
    return figure, panels


def _plot_series(
    report: ReportData,
    panel: Axes,
    points: tuple[TimestampArray, Float64Array],
    colour: str,
    label: str | None = None,
) -> None:
    time_ns, values = points
    panel.plot(*decimate_series(report.to_elapsed_s(time_ns), values), color=colour, label=label)


def _get_sensor_offset_ns(report: ReportData) -> int:
    return round((report.rig.calibration.offset_s or 0) * 1e9)


def _render_svg(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
