from fractions import Fraction

import av
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.media.hdr_template import open_hdr_template
from steadyedge.media.recording import HdrMetadata
from tests.support.ffmpeg_programs import FFMPEG_MARKS, copy_video, run_ffmpeg, run_ffprobe
from tests.support.input_files import create_video, write_file

pytestmark = FFMPEG_MARKS

SUBTITLES = (
    "1\n00:00:00,100 --> 00:00:00,300\nHello <i>wörld</i>\n\n2\n00:00:00,350 --> 00:00:00,400\nBye\n\n"
)
FFMETADATA = """;FFMETADATA1
title=Holiday
creation_time=2024-05-06T07:08:09Z
[CHAPTER]
TIMEBASE=1/1000
START=0
END=200
title=One
[CHAPTER]
TIMEBASE=1/1000
START=200
END=400
title=Two
"""


def create_tagged_video(path, options=""):
    create_video(path.with_name("plain.mkv"), audio_codec="alac")
    write_file(path.with_name("text.srt"), SUBTITLES)
    write_file(path.with_name("tags.txt"), FFMETADATA)
    run_ffmpeg(
        path.parent,
        "-i plain.mkv -i text.srt -i tags.txt -map 0 -map 1 -map_metadata 2 -map_chapters 2 -c copy "
        f"-c:s {'srt' if path.suffix == '.mkv' else 'mov_text'} -metadata:s:v language=eng "
        f"-metadata:s:a language=spa -metadata:s:s language=fra {options} {path.name}",
    )
    return path


def get_omitted_names(collector):
    diagnostics = (
        diagnostic for diagnostic in collector.diagnostics if diagnostic.code == "output.content_omitted"
    )
    return [name for diagnostic in diagnostics for name in diagnostic.values["names"]]


@pytest.mark.parametrize("output_name", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize(
    ("source_name", "options"), [("in.mp4", "-timecode 01:00:00:00"), ("in.mkv", "-metadata camera=X1")]
)
def test_tags_chapters_and_subtitles_are_carried_over(tmp_path, source_name, options, output_name):
    output_path, collector = copy_video(create_tagged_video(tmp_path / source_name, options), output_name)

    report = run_ffprobe(output_path)
    tags = {key.lower(): value for key, value in report["format"]["tags"].items()}
    assert (tags["title"], tags["creation_time"]) == ("Holiday", "2024-05-06T07:08:09.000000Z")
    assert tags.get("camera") == ("X1" if source_name == "in.mkv" else None)
    assert [stream["tags"]["language"] for stream in report["streams"][:3]] == ["eng", "spa", "fra"]
    chapters = [(float(chapter["start_time"]), chapter["tags"]["title"]) for chapter in report["chapters"]]
    assert chapters == [(0, "One"), (0.2, "Two")]
    subtitles = run_ffmpeg(tmp_path, f"-copyts -i {output_name} -map 0:s -f srt -")
    assert subtitles.decode().replace("\r", "") == SUBTITLES
    assert collector.codes == []


@pytest.mark.parametrize(("language", "expected_language"), [("deu", "ger"), ("haw", None)])
def test_mov_stores_a_language_under_its_other_code_or_names_it(tmp_path, language, expected_language):
    source_path = create_tagged_video(tmp_path / "in.mkv", f"-metadata:s:a language={language}")

    output_path, collector = copy_video(source_path, "out.mov")

    assert run_ffprobe(output_path)["streams"][1]["tags"].get("language") == expected_language
    assert len(get_omitted_names(collector)) == (expected_language is None)


@pytest.mark.parametrize(("output_name", "omitted_count"), [("out.mkv", 0), ("out.mp4", 1), ("out.y4m", 4)])
def test_content_that_the_container_lacks_is_named(tmp_path, output_name, omitted_count):
    options = "-attach text.srt -metadata:s:t mimetype=text/plain"

    output_path, collector = copy_video(create_tagged_video(tmp_path / "in.mkv", options), output_name)

    names = get_omitted_names(collector)
    is_attached = any(stream["codec_type"] == "attachment" for stream in run_ffprobe(output_path)["streams"])
    assert len(names) == omitted_count
    assert is_attached != any("text.srt" in name for name in names)


def test_data_track_is_named(tmp_path):
    create_video(tmp_path / "plain.mp4")
    write_file(tmp_path / "data.bin", bytes(100))
    run_ffmpeg(tmp_path, "-i plain.mp4 -f data -i data.bin -map 0 -map 1 -c copy in.ts")

    _, collector = copy_video(tmp_path / "in.ts", "out.mp4")

    assert get_omitted_names(collector) == [
        open_recording(tmp_path / "in.ts").footage.presentation.tracks[0].name
    ]


def test_unsupported_side_data_is_named(tmp_path):
    options = {"x264-params": "frame-packing=3"}
    source_path = create_video(
        tmp_path / "in.mp4", configure_stream=lambda s: s.codec_context.options.update(options)
    )

    assert len(get_omitted_names(copy_video(source_path, "out.mkv")[1])) == 1


@pytest.mark.parametrize("output_name", ["out.mp4", "out.mkv"])
def test_static_hdr_metadata_is_in_the_container_and_the_bitstream(tmp_path, output_name):
    parameters = (
        "mastering-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):cll=900,400"
    )
    run_ffmpeg(
        tmp_path,
        "-f lavfi -i testsrc2=96x64:d=0.2,setsar=4/3 -pix_fmt yuv420p10le "
        f"-x264-params '{parameters}' in.mp4",
    )
    expected = HdrMetadata((13250, 34500, 7500, 3000, 34000, 16000, 15635, 16450, 10_000_000, 50), (900, 400))

    output_path, collector = copy_video(tmp_path / "in.mp4", output_name)

    (stream,) = run_ffprobe(output_path)["streams"]
    side_data = {
        key: value for side_data_entry in stream["side_data_list"] for key, value in side_data_entry.items()
    }
    mastering_values = [
        float(Fraction(side_data[key])) for key in ("red_x", "blue_y", "min_luminance", "max_luminance")
    ]
    assert mastering_values == pytest.approx([0.68, 0.06, 0.005, 1000])
    assert (side_data["max_content"], side_data["max_average"]) == (900, 400)
    assert stream["sample_aspect_ratio"] == "4:3"
    run_ffmpeg(tmp_path, f"-i {output_name} -c copy out.h264")
    assert open_recording(tmp_path / "out.h264").footage.presentation.hdr == expected
    assert collector.codes == []


def test_hdr_template_takes_codec_parameters_from_a_keyframe(tmp_path):
    with av.open(str(create_video(tmp_path / "in.h264"))) as container:
        keyframe = bytes(next(container.demux()))

    with open_hdr_template(HdrMetadata(None, (900, 400)), (96, 64), keyframe) as template:
        decoder = template.streams.video[0].codec_context
        assert (decoder.width, decoder.pix_fmt, bool(decoder.extradata)) == (96, "yuv420p", True)


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ("1280x720", "", "bt709"),
        ("720x1280", "", "bt709"),
        ("720x576", "", "smpte170m"),
        ("1280x720", "-colorspace smpte170m", "smpte170m"),
    ],
)
def test_untagged_video_gets_the_conventional_matrix(tmp_path, size, options, expected):
    run_ffmpeg(tmp_path, f"-f lavfi -i color=red:{size} -frames:v 1 {options} in.mp4")

    output_path, _ = copy_video(tmp_path / "in.mp4", "out.mp4")

    assert run_ffprobe(output_path)["streams"][0]["color_space"] == expected
    frame = next(open_recording(tmp_path / "in.mp4").frames())
    assert frame.colour.matrix == ("bt709" if expected == "bt709" else "bt601")


def test_creation_time_survives_a_second_pass_through_mp4(tmp_path):
    first_path, _ = copy_video(create_tagged_video(tmp_path / "in.mkv", "-metadata camera=X1"), "first.mp4")

    second_path, _ = copy_video(first_path, "second.mkv")

    assert run_ffprobe(second_path)["format"]["tags"]["creation_time"] == "2024-05-06T07:08:09.000000Z"
