import av
import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.media.video_reader import VideoFile
from steadyedge.outputs.video_file import write_video
from steadyedge_bridge.records import GyroSamples
from tests.support.ffmpeg_programs import FFMPEG_MARKS, copy_video, run_ffmpeg, run_ffprobe
from tests.support.input_files import create_video, write_file
from tests.support.numbered_frames import create_numbered_frames

pytestmark = FFMPEG_MARKS

WRAP_S = 2**33 / 90_000


def create_segment(path, start_s=0, audio_options="-c:a aac", audio_s=1):
    """Write 30 frames to `path`. A white frame and a beep both start 0.5 s after the first frame."""
    run_ffmpeg(
        path.parent,
        "-y -f lavfi -i \"color=black:96x64:r=30:d=1,drawbox=t=fill:c=white:enable='eq(n,15)'\" "
        f"-f lavfi -i \"aevalsrc='between(t,0.5,0.6)*sin(3000*t)':s=48000:d={audio_s}\" "
        f"-c:v libx264 {audio_options} -output_ts_offset {start_s} {path.name}",
    )
    return path


def join_segments(directory, *segment_arguments):
    segment_contents = (
        create_segment(directory / "part.ts", *arguments).read_bytes() for arguments in segment_arguments
    )
    return write_file(directory / "joined.ts", b"".join(segment_contents))


def assert_plays_in_sync(path, segment_count, duration_s=None):
    """Assert the duration and frame count of `path`, and that every beep coincides with its white frame."""
    report = run_ffprobe(path, "-select_streams v -show_entries frame=pts_time:format=duration,start_time")
    frame_times_s = np.array([float(frame["pts_time"]) for frame in report["frames"]])
    assert len(frame_times_s) == 30 * segment_count
    assert np.diff(frame_times_s).min() > 0.03
    assert float(report["format"]["duration"]) == pytest.approx(duration_s or segment_count, rel=0.07)
    pcm = run_ffmpeg(
        path.parent,
        f"-copyts -i {path.name} -af aresample=8000:async=1:min_hard_comp=0.005:first_pts=0 -ac 1 -f s16le -",
    )
    loud_times_s = np.flatnonzero(np.abs(np.frombuffer(pcm, np.int16).astype(int)) > 8000) / 8000
    beep_times_s = loud_times_s[np.diff(loud_times_s, prepend=-1) > 0.2]
    assert beep_times_s == pytest.approx(frame_times_s[15::30], abs=0.01)


@pytest.mark.parametrize("output_name", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize(
    "starts_s",
    [(3600,), (WRAP_S - 1.9,), (0, 0, 0), (0, 500), (500, 0), (0.5, 0)],
    ids=["late", "wrap", "restart", "jump", "long_step_back", "overlap"],
)
def test_transport_stream_keeps_all_frames_and_audio_in_sync(tmp_path, starts_s, output_name):
    source_path = join_segments(tmp_path, *((start_s,) for start_s in starts_s))

    output_path, collector = copy_video(source_path, output_name)

    assert_plays_in_sync(output_path, len(starts_s))
    assert collector.codes == ["video.timestamps_repaired"] * (len(starts_s) > 1)


def test_segments_with_longer_audio_stay_in_sync(tmp_path):
    source_path = join_segments(tmp_path, (0, "-c:a ac3", 1.5), (0, "-c:a ac3", 1))

    assert_plays_in_sync(copy_video(source_path, "out.mp4")[0], 2, duration_s=2.5)


@pytest.mark.parametrize("formats", [("-ar 48000", "-ar 32000 -ac 2"), ("-ar 44100 -ac 2", "-ar 48000")])
def test_aac_whose_format_changes_is_transcoded(tmp_path, formats):
    source_path = join_segments(tmp_path, *((0, f"-c:a aac {options}") for options in formats))

    output_path, collector = copy_video(source_path, "out.mp4")

    assert_plays_in_sync(output_path, 2)
    assert "audio.transcoded" in collector.codes


@pytest.mark.parametrize(
    ("source_name", "start_s", "audio_codec"),
    [("in.mkv", 3600, "aac"), ("in.mp4", 3600, "aac"), ("in.avi", 0, "pcm_s16le"), ("in.mkv", 0, "wavpack")],
)
def test_other_containers_start_at_zero_without_diagnostics(tmp_path, source_name, start_s, audio_codec):
    source_path = create_segment(tmp_path / source_name, start_s, f"-c:a {audio_codec}")

    output_path, collector = copy_video(source_path, "out.mkv")

    assert_plays_in_sync(output_path, 1)
    assert collector.codes == []


@pytest.mark.parametrize(
    ("audio_codec", "output_name"), [("pcm_s16le", "out.mp4"), ("libopus", "out.mov"), ("flac", "out.mov")]
)
def test_audio_that_the_muxer_lists_but_rejects_plays_in_sync(tmp_path, audio_codec, output_name):
    source_path = create_segment(tmp_path / "in.mkv", audio_options=f"-c:a {audio_codec}")

    assert_plays_in_sync(copy_video(source_path, output_name)[0], 1)


def test_last_audio_packet_without_a_duration_is_played(tmp_path):
    source_path = create_segment(tmp_path / "in.mkv", audio_options="-c:a alac")

    output_path, _ = copy_video(source_path, "out.mp4")

    with av.open(str(output_path)) as container:
        assert sum(audio_frame.samples for audio_frame in container.decode(audio=0)) == 48_000


def test_trimmed_mp4_keeps_its_duration_in_matroska(tmp_path):
    create_segment(tmp_path / "whole.mp4")
    run_ffmpeg(tmp_path, "-ss 0.4 -i whole.mp4 -c copy in.mp4")

    output_path, _ = copy_video(tmp_path / "in.mp4", "out.mkv")

    assert float(run_ffprobe(output_path)["format"]["duration"]) == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize(("byte_index", "mask"), [(10, 0x40), (11, 0x20)], ids=["2**28_ticks", "2**19_ticks"])
@pytest.mark.parametrize(("kind", "start_code"), [("video", b"\0\0\1\xe0"), ("audio", b"\0\0\1\xc0")])
def test_corrupt_timestamp_does_not_shift_later_packets(tmp_path, kind, start_code, byte_index, mask):
    source_path = create_segment(tmp_path / "in.ts", audio_options="-c:a aac -bf 0")
    file_bytes = bytearray(source_path.read_bytes())
    with av.open(str(source_path)) as container:
        packet_offset = [packet.pos for packet in container.demux(**{kind: 0}) if packet.pos][1]
    file_bytes[file_bytes.index(start_code, packet_offset) + byte_index] ^= mask

    assert_plays_in_sync(copy_video(write_file(source_path, bytes(file_bytes)), "out.mp4")[0], 1)


@pytest.mark.parametrize("start_s", [0, 3600], ids=["too_late", "too_early"])
@pytest.mark.parametrize(("kind", "start_code"), [("video", b"\0\0\1\xe0"), ("audio", b"\0\0\1\xc0")])
def test_corrupt_first_timestamp_does_not_extend_the_output(tmp_path, kind, start_code, start_s):
    source_path = create_segment(tmp_path / "in.ts", start_s, "-c:a aac -bf 0")
    file_bytes = bytearray(source_path.read_bytes())
    file_bytes[file_bytes.index(start_code) + 10] ^= 0x40  # Flip bit 28 of the PTS.

    output_path, collector = copy_video(write_file(source_path, bytes(file_bytes)), "out.mp4")

    assert_plays_in_sync(output_path, 1)
    assert collector.codes == []
    assert VideoFile(source_path).duration_ns / 1e9 == pytest.approx(1, abs=0.05)


def test_gap_shorter_than_the_limit_is_kept(tmp_path):
    output_path, collector = copy_video(join_segments(tmp_path, (0,), (4,)), "out.mkv")

    assert_plays_in_sync(output_path, 2, duration_s=5)
    assert collector.codes == []


def test_removed_gap_remains_in_capture_times_for_a_gyro(tmp_path):
    recording = open_recording(join_segments(tmp_path, (1,), (61,)))
    recording.gyro = GyroSamples(np.arange(2, dtype=np.int64), np.zeros((2, 3)))

    frames, presentation_times_ns = zip(*recording.shown_frames(), strict=True)

    assert (frames[30].time_ns - frames[0].time_ns) / 1e9 == pytest.approx(60, abs=0.001)
    assert (frames[29].time_ns - frames[0].time_ns) / 1e9 == pytest.approx(29 / 30, abs=0.001)
    assert (presentation_times_ns[30] - presentation_times_ns[0]) / 1e9 == pytest.approx(1, abs=0.05)


def test_joined_transport_stream_reports_its_whole_length(tmp_path):
    video = VideoFile(join_segments(tmp_path, (0,), (0,)))

    assert (video.frame_count, video.duration_ns / 1e9) == (60, pytest.approx(2, abs=0.05))


def test_frames_without_a_source_start_at_zero(tmp_path):
    frames = create_numbered_frames(3, (160, 96))

    write_video(tmp_path / "out.mkv", [(frame, 3600 * 10**9 + frame.time_ns) for frame in frames])

    assert float(run_ffprobe(tmp_path / "out.mkv")["format"]["duration"]) < 1


def test_matroska_with_audio_packets_of_no_duration_is_not_truncated(tmp_path):
    video = VideoFile(create_video(tmp_path / "in.mkv", audio_codec="wavpack"))

    assert not video.scan_packets().is_truncated
