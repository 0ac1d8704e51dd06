"""Tests which metadata `run` copies from a recording to its outputs, and which it reports as omitted."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import pytest

from steadyedge.media.recording import Chapter, ColourTags, HdrMetadata, Presentation, Track
from steadyedge.media.video_reader import VideoFile
from steadyedge.outputs.fan_out import FanOut, OutputTargets
from steadyedge.outputs.video_file import write_video
from tests.support.assertions import collect_diagnostics
from tests.support.limited_disk import LimitedDisk
from tests.support.live import decode_video, find_free_port, open_virtual_run
from tests.support.numbered_frames import create_numbered_frames, read_frame_indices

PRESENTATION = Presentation(
    rotation_deg=90,
    sample_aspect=Fraction(4, 3),
    colour=ColourTags(matrix=9, range=1, primaries=9, transfer=16),
    hdr=HdrMetadata((8500, 39850, 6550, 2300, 35400, 14600, 15635, 16450, 10_000_000, 50), (1000, 400)),
    metadata={"title": "mdat", "creation_time": "2024-05-06T07:08:09.000000Z"},
    chapters=(Chapter(0, 10**8, {"title": "Start"}),),
)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_presentation_is_kept(path):
    presentation = VideoFile(Path(path)).presentation
    for name in "rotation_deg", "sample_aspect", "colour", "hdr":
        assert getattr(presentation, name) == getattr(PRESENTATION, name)
    # FFmpeg concatenates the values of a tag that is stored in two MP4 boxes.
    assert {
        key: presentation.metadata[key].split(";")[0] for key in PRESENTATION.metadata
    } == PRESENTATION.metadata
    assert b"mdcv" in Path(path).read_bytes()  # Most players read HDR metadata only from the container.


@pytest.mark.slow
def test_run_on_recording_keeps_presentation_and_names_omissions():
    write_video(Path("in.mp4"), ((frame, frame.time_ns) for frame in create_numbered_frames(5)), PRESENTATION)

    with open_virtual_run("out.mp4", "out.y4m", rig="in.mp4", planner="optimizer") as live:
        live.wait()

    assert_presentation_is_kept("out.mp4")
    y4m_file = VideoFile(Path("out.y4m"))
    assert (y4m_file.size, y4m_file.presentation.sample_aspect) == ((96, 160), Fraction(3, 4))
    omissions = [notice.values["names"] for notice in live.take_notices() if "names" in notice.values]
    assert [len(names) for names in omissions] == [4]
    assert VideoFile(Path("out.mp4")).presentation.chapters[0].metadata == {"title": "Start"}


@pytest.mark.parametrize("extra_tags", [{}, {"timecode": "01:00:00:00", "custom": "value"}])
def test_each_file_after_rollover_has_presentation_and_omissions_are_named(extra_tags):
    presentation = replace(
        PRESENTATION,
        tracks=(Track(1, "audio", "aac"), Track(2, "subtitle", "mov_text")),
        metadata=PRESENTATION.metadata | extra_tags,
    )
    targets = OutputTargets(["a.mp4", f"udp://127.0.0.1:{find_free_port()}"], LimitedDisk(6800))

    with collect_diagnostics() as collector:
        fan_out = FanOut(targets, (160, 96), 30, blocking=True, presentation=presentation)
    for frame in create_numbered_frames(110):
        fan_out.put_frame(frame)
    fan_out.close()

    first_path, *later_paths = [Path("a.mp4"), *sorted(Path().glob("a-*.mp4"))]
    assert later_paths and not fan_out.failures
    for path in first_path, *later_paths:
        assert_presentation_is_kept(path)
    presentation = VideoFile(later_paths[0]).presentation
    assert "timecode" not in {*presentation.metadata, *presentation.video_metadata}
    indices = [
        index for path in (first_path, *later_paths) for index in read_frame_indices(decode_video(path))
    ]
    assert indices == list(range(110))
    mp4_names, udp_names = (diagnostic.values["names"] for diagnostic in collector.diagnostics[:2])
    assert mp4_names == ["audio track 1 (aac)", "subtitle track 2 (mov_text)"]
    assert {*mp4_names, "chapters", "display rotation"} < set(udp_names)


def test_chapters_after_rollover_are_relative_to_their_file():
    chapters = (Chapter(0, 10**8, {"title": "First"}), Chapter(10**8, 3 * 10**9, {"title": "Second"}))
    presentation = Presentation(chapters=(*chapters, Chapter(3 * 10**9, 36 * 10**8, {"title": "Third"})))
    fan_out = FanOut(
        OutputTargets(["a.mp4"], LimitedDisk(6800)), (160, 96), 30, blocking=True, presentation=presentation
    )
    for frame in create_numbered_frames(110):
        fan_out.put_frame(frame)
    fan_out.close()

    start_s = read_frame_indices(decode_video(Path("a-0002.mp4")))[0] / 30
    second_chapter, third_chapter = VideoFile(Path("a-0002.mp4")).presentation.chapters
    assert (second_chapter.start_ns, second_chapter.metadata["title"]) == (0, "Second")
    assert third_chapter.start_ns / 1e9 == pytest.approx(3 - start_s, abs=0.002)


@pytest.mark.slow
def test_run_on_untagged_hd_recording_is_tagged_bt709():
    frames = ((frame, frame.time_ns) for frame in create_numbered_frames(2, (1280, 720)))
    write_video(Path("in.mp4"), frames, Presentation(colour=ColourTags()))

    with open_virtual_run("out.mp4", rig="in.mp4", planner="optimizer") as live:
        live.wait()

    with av.open("out.mp4") as container:
        assert container.streams.video[0].codec_context.colorspace == 1
