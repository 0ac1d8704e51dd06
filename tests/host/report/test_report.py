import re

import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.log.directories import list_segments
from steadyedge.media.video_reader import VideoFile
from steadyedge.outputs.video_file import write_video
from steadyedge_host.report.charts import decimate_series
from steadyedge_host.report.pairing import pair_frames_by_time
from steadyedge_host.report.spectrum import compute_velocity_spectrum
from tests.support.commands import run_command

MARKUP_TEXT = "<img src=x onerror=\"document.title='run'\"> $\\frac$ {{ 7 * 7 }}"
"""This string contains HTML, Matplotlib and Jinja syntax, which the report must render literally."""


@pytest.fixture(scope="module")
def log_directory(log_walk, tmp_path_factory):
    return log_walk(tmp_path_factory.mktemp("logs"), quality="lossless").directory


@pytest.fixture
def open_report(browser, tmp_path):
    """Provide a function that writes a report, loads it 390 px wide, and checks that it is self-contained."""
    page, report_path = browser.new_page(viewport={"width": 390, "height": 800}), tmp_path / "report.html"
    request_urls, console_messages = [], []
    page.on("request", lambda request: request_urls.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))

    def write_and_load_report(*arguments):
        result = run_command("report", *arguments, "-o", report_path)
        assert result.exit_status == 0, result.stderr
        page.goto(report_path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert all(url.startswith(("data:", report_path.as_uri())) for url in request_urls)
        assert not console_messages
        return page

    yield write_and_load_report
    page.close()


def read_numbers(text):
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)]


def read_metric(page, name):
    return read_numbers(page.inner_text(f"#{name} b"))


def list_chart_ids(page):
    return page.eval_on_selector_all(".chart img", "images => images.map(image => image.id)")


def list_diagnostic_codes(page):
    return page.eval_on_selector_all("#diagnostics li", "items => items.map(item => item.dataset.code)")


@pytest.mark.slow
def test_log_report_shows_events_and_escapes_markup(log_walk, open_report, tmp_path):
    def inject_events(index, stabilizer, log):
        log.add_health({"temperature_c": 50 + index / 10, MARKUP_TEXT: index, "state": "ok"})
        if index == 15:
            log.add_marker(MARKUP_TEXT)
        if index == 60:
            log.add_event("Gyro disconnected.", "error")
        return "drop" if index in (45, 46) else None

    log = log_walk(
        tmp_path,
        before_frame=inject_events,
        filter_gyro=lambda index, batch: None if 60 <= index < 66 else batch,
    )
    page = open_report(log.directory, "--start", 0.2, "--seconds", 1.2)

    assert list_chart_ids(page) == ["path", "spectrum", "margin", "ois", "timing", "health"]
    assert page.locator(".pair img").count() == 6
    # The summary lists the width, height, frame count, duration, frame rate and dropped frame count.
    assert read_numbers(page.inner_text("#summary dd")) == [320, 180, 88, 3.0, 30, 2]
    assert read_numbers(page.inner_text("#interval")) == [0.2, 1.4]
    marker_row, frame_gap_row, event_row, gyro_gap_row = (
        row.split("\t") for row in page.locator("#events tr").all_inner_texts()[1:5]
    )
    assert marker_row == ["0.50", "marker", MARKUP_TEXT]
    assert frame_gap_row[:2] == ["1.47", "drop"] and read_numbers(frame_gap_row[2]) == [100]
    assert event_row == ["2.00", "error", "Gyro disconnected."]
    assert gyro_gap_row[1] == "drop" and 200 <= read_numbers(gyro_gap_row[2])[0] < 210
    input_shake, output_shake = read_metric(page, "shake")
    assert output_shake < input_shake
    assert read_metric(page, "fov_ratio") == pytest.approx([0.8], abs=0.03)


@pytest.mark.slow
def test_report_of_video_against_itself_has_identity_scores(log_directory, open_report, tmp_path):
    run_command("export", log_directory / "segment-00001.mcap", "-o", tmp_path)
    page = open_report(video_path := tmp_path / "segment-00001.mp4", video_path)

    input_shake, output_shake = read_metric(page, "shake")
    assert input_shake == output_shake > 0
    for name in ("distortion", "fov_ratio", "correlation"):
        assert read_metric(page, name) == pytest.approx([1], abs=0.002)
    assert list_chart_ids(page) == ["path", "spectrum", "timing"]


@pytest.mark.slow
def test_report_pairs_log_by_time_with_output_that_dropped_frames(log_directory, open_report, tmp_path):
    log_recording, output_path = open_recording(log_directory), tmp_path / "output.mp4"
    output_frames = [pair for index, pair in enumerate(log_recording.shown_frames()) if index % 7 != 2]
    write_video(output_path, output_frames)
    page = open_report(log_directory, output_path, "--seconds", 1)

    for name in ("distortion", "fov_ratio"):
        assert read_metric(page, name) == pytest.approx([1], abs=0.002)
    assert list_diagnostic_codes(page) == ["report.frame_count_mismatch"]
    output_recording, camera_times_ns = open_recording(output_path), log_recording.frame_times.time_ns
    frame_pairs = pair_frames_by_time(log_recording, output_recording, camera_times_ns, camera_times_ns[-1])
    assert [frame.time_ns for frame, _ in frame_pairs] == [frame.time_ns for frame, _ in output_frames]
    assert (
        pair_frames_by_time(log_recording, output_recording, camera_times_ns[::2], camera_times_ns[-1])
        is None
    )


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.y4m"])
def test_read_frame_times_matches_decoded_timestamps(log_directory, tmp_path, name):
    frames = list(open_recording(log_directory).shown_frames())[:40]
    write_video(tmp_path / name, frames[:5] + frames[8:])
    video = VideoFile(tmp_path / name)

    expected_times_ns = [frame.time_ns for frame in video.frames() if frame.time_ns <= 1e9]
    assert video.read_frame_times_ns(1e9).tolist() == expected_times_ns


@pytest.mark.slow
def test_report_of_truncated_log_without_images_has_charts(log_walk, open_report, tmp_path):
    log = log_walk(tmp_path, quality="none")
    (last_segment_path := list_segments(log.directory)[-1]).write_bytes(last_segment_path.read_bytes()[:900])
    page = open_report(log.directory)

    assert "log.not_closed" in list_diagnostic_codes(page)
    assert page.locator("#no-metrics").count() == 1 and "path" in list_chart_ids(page)


@pytest.mark.slow
def test_report_of_unstabilized_log_stabilizes_it_and_shows_stabilizer_diagnostics(
    log_walk, open_report, tmp_path
):
    log = log_walk(
        tmp_path, stabilize=False, filter_gyro=lambda index, batch: None if 5 <= index < 15 else batch
    )
    page = open_report(log.directory, "--seconds", 0.7)

    assert read_metric(page, "shake") and "margin" in list_chart_ids(page)
    assert "gyro.samples_missing" in list_diagnostic_codes(page)


def test_report_rejects_start_after_last_frame(log_directory, tmp_path):
    result = run_command("report", log_directory, "-o", tmp_path / "report.html", "--start", 9)

    assert (result.exit_status, result.error_code) == (1, "report.start_out_of_range")
    assert "3.0 s" in result.stderr and not list(tmp_path.glob("*.html"))


def test_velocity_spectrum_of_sine_has_its_frequency_and_power():
    time_s = np.delete(np.arange(1200) / 60, [300, 700])
    trajectory = np.column_stack([0.5 * np.sin(2 * np.pi * 3 * time_s), 9 * time_s])

    frequency_hz, amplitude = compute_velocity_spectrum(time_s, trajectory)

    assert frequency_hz[amplitude.argmax()] == pytest.approx(3)
    rms_velocity = np.sqrt(np.sum(amplitude**2) * frequency_hz[0])
    assert rms_velocity == pytest.approx(0.5 * 2 * np.pi * 3 / np.sqrt(2), rel=0.02)


def test_decimate_series_preserves_spikes():
    values = np.zeros(1_000_003)
    values[[123_456, -1]] = 7, -2

    _, decimated_values = decimate_series(np.arange(len(values)), values)

    assert len(decimated_values) <= 3000 and (decimated_values.min(), decimated_values.max()) == (-2, 7)


def test_report_refuses_options_without_effect(log_walk, log_directory, custom_model_path, tmp_path):
    output_arguments, model_arguments = ("-o", tmp_path / "report.html"), ("--model", custom_model_path)
    result = run_command("report", log_directory, log_directory, *model_arguments, *output_arguments)
    assert result.error_code == "option.conflict"

    imageless_directory = log_walk(tmp_path, quality="none").directory
    for arguments in [(log_directory,), model_arguments, ("--start", 0), ("--seconds", 1)]:
        result = run_command("report", imageless_directory, *arguments, *output_arguments)
        assert result.error_code == "report.no_images"
