from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.media.av_frames import get_plane_view
from steadyedge.outputs import video_file
from steadyedge.outputs.video_file import write_video
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import OutputError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.input_files import create_video, write_file
from tests.support.live import decode_video
from tests.support.numbered_frames import create_numbered_frames


def transcode_video(source_path, output_name):
    """Transcode `source_path` to `output_name`. Return the output path and the writer's diagnostic codes."""
    recording, output_path = open_recording(source_path), source_path.with_name(output_name)
    with collect_diagnostics() as collector:
        notices = write_video(output_path, recording.shown_frames(), recording.footage.presentation)
    return output_path, [
        diagnostic.code for diagnostic in collector.diagnostics if diagnostic.text in notices
    ]


def read_audio_packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(audio=0) if packet.size]


@pytest.mark.parametrize(
    ("output_name", "tolerance_s"), [("out.mp4", 0), ("out.MOV", 0), ("out.mkv", 0.0005)]
)
def test_write_video_preserves_frames_timestamps_audio_and_tags(tmp_path, output_name, tolerance_s):
    def set_tags(stream):
        encoder = stream.codec_context
        encoder.colorspace, encoder.color_primaries, encoder.color_trc = 1, 9, 18
        encoder.sample_aspect_ratio = Fraction(4, 3)

    ticks = [0, 1, 2, 7, 8, 10, 11, 12]
    source_path = create_video(tmp_path / "in.mp4", ticks, audio_codec="aac", configure_stream=set_tags)

    output_path, codes = transcode_video(source_path, output_name)

    for expected, actual in zip(decode_video(source_path), decode_video(output_path), strict=True):
        assert abs(actual.pts * actual.time_base - expected.pts * expected.time_base) <= tolerance_s
        assert np.abs(actual.to_ndarray().astype(int) - expected.to_ndarray()).mean() < 4
    assert read_audio_packets(output_path) == read_audio_packets(source_path)
    with av.open(str(output_path)) as container:
        stream = container.streams.video[0]
        decoder = stream.codec_context
        assert (decoder.colorspace, decoder.color_primaries, decoder.color_trc) == (1, 9, 18)
        assert stream.sample_aspect_ratio == Fraction(4, 3)
    assert codes == []


def test_write_video_transcodes_audio_that_mp4_does_not_support(tmp_path):
    output_path, codes = transcode_video(create_video(tmp_path / "in.mkv", audio_codec="wavpack"), "out.mp4")

    with av.open(str(output_path)) as container:
        sample_count = sum(audio_frame.samples for audio_frame in container.decode(audio=0))
    assert sample_count == pytest.approx(32_000, abs=2048)
    assert codes == ["audio.transcoded"]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation_deg", [0, 90, 180, 270])
def test_write_video_stores_rotation_as_tag_in_mp4_and_applies_it_in_y4m(tmp_path, rotation_deg, mirrored):
    source_path = create_video(
        tmp_path / "in.mp4",
        range(2),
        configure_stream=lambda stream: stream.set_display_rotation(rotation_deg, hflip=mirrored),
    )
    source_frame = decode_video(source_path)[0]

    mp4_frame, y4m_frame = (
        decode_video(transcode_video(source_path, name)[0])[0] for name in ("out.mp4", "out.y4m")
    )

    if rotation_deg or mirrored:
        expected_matrix = bytes(source_frame.side_data.get("DISPLAYMATRIX"))
        assert bytes(mp4_frame.side_data.get("DISPLAYMATRIX")) == expected_matrix
    rotated_luma = np.rot90(source_frame.to_ndarray(format="gray"), rotation_deg // 90)
    assert np.array_equal(y4m_frame.to_ndarray(format="gray"), rotated_luma[:, :: -1 if mirrored else 1])


@pytest.mark.parametrize(("output_name", "relative_tolerance"), [("out.mp4", 0.02), ("out.y4m", 0)])
@pytest.mark.parametrize(
    ("pixel_format", "size"),
    [("yuv420p", (97, 65)), ("yuv420p10le", (96, 64)), ("yuv420p10le", (96, 65)), ("gray", (96, 64))],
)
def test_write_video_preserves_size_bit_depth_and_range(
    tmp_path, output_name, relative_tolerance, pixel_format, size
):
    source_path = create_video(tmp_path / "in.mkv", range(3), size, pixel_format, "ffv1")

    output_path, _ = transcode_video(source_path, output_name)

    source_frames = list(open_recording(source_path).frames())
    for expected, actual in zip(source_frames, open_recording(output_path).frames(), strict=True):
        assert (actual.size, actual.y.dtype, actual.colour) == (size, expected.y.dtype, expected.colour)
        assert np.abs(actual.y.astype(int) - expected.y).mean() <= relative_tolerance * expected.y.max()
    av_frame = decode_video(output_path)[0]
    step = 2 if "444" in av_frame.format.name else 1
    for plane, expected_chroma in zip(
        av_frame.planes[1:], (source_frames[0].u, source_frames[0].v), strict=True
    ):
        chroma = get_plane_view(plane, expected_chroma.dtype)[::step, ::step]
        assert (
            np.abs(chroma.astype(int) - expected_chroma).mean() <= relative_tolerance * expected_chroma.max()
        )


def test_write_video_gives_y4m_mean_frame_rate(tmp_path):
    source_path = create_video(tmp_path / "in.mkv", [0, 3, 6, 15, 18, 21, 30], audio_codec="aac")

    output_path, codes = transcode_video(source_path, "out.y4m")

    assert [av_frame.time for av_frame in decode_video(output_path)] == pytest.approx(np.arange(7) / 6)
    assert codes == ["audio.not_supported"]


def test_write_video_returns_only_its_own_diagnostics(tmp_path):
    def iter_odd_sized_frames():
        for frame in create_numbered_frames(2, (161, 97)):
            emit_diagnostic("test.producer", "From the producer.")
            yield frame, frame.time_ns

    with collect_diagnostics() as collector:
        (notice,) = write_video(tmp_path / "out.mp4", iter_odd_sized_frames())

    assert collector.codes == ["test.producer", "output.odd_size"]
    assert notice == collector.notices[1] and notice.startswith(f"{tmp_path / 'out.mp4'}: ")


@pytest.mark.parametrize("output_name", ["out.mp4", "out.y4m"])
def test_write_video_failure_preserves_existing_file_and_leaves_no_temporary(tmp_path, output_name):
    recording = open_recording(create_video(tmp_path / "in.mp4"))
    output_path = write_file(tmp_path / output_name, "old")

    def iter_frames_then_interrupt():
        yield from recording.shown_frames()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_video(output_path, iter_frames_then_interrupt())
    with expect_error(OutputError, "output.no_frames", output_path):
        write_video(output_path, [])

    assert output_path.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.mp4", output_name]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("output_name", ["out.mp4", "out.mkv", "out.y4m"])
def test_write_video_reports_full_disk_with_output_path(tmp_path, monkeypatch, output_name):
    recording = open_recording(create_video(tmp_path / "in.mp4", audio_codec="aac"))
    full_path = tmp_path / f"full_{output_name}"
    full_path.symlink_to("/dev/full")
    monkeypatch.setattr(video_file, "atomic_output_path", lambda path: nullcontext(full_path))

    with expect_error(OutputError, "disk.full", tmp_path / output_name):
        write_video(tmp_path / output_name, recording.shown_frames(), recording.footage.presentation)
