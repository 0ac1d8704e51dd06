from contextlib import closing
from dataclasses import replace

from steadyedge.log.video import LogVideoEncoder
from steadyedge.media.muxer import TIME_BASE, Muxer
from tests.support.live import decode_video
from tests.support.numbered_frames import create_numbered_frames, read_frame_indices


def test_muxer_starts_at_zero_and_keeps_packet_with_decreasing_timestamp(tmp_path):
    encoder, times_ms = LogVideoEncoder("lossless"), [5000, 5040, 5020, 5120]
    packets = [
        encoder.encode_frame(replace(frame, time_ns=time_ms * 10**6), force_keyframe=False)
        for frame, time_ms in zip(create_numbered_frames(4), times_ms, strict=True)
    ]

    with closing(Muxer(str(tmp_path / "a.mp4"), "mp4", {}, packets[0], 25)) as muxer:
        for packet in packets:
            muxer.write_packet(packet)

    av_frames = decode_video(tmp_path / "a.mp4")
    assert [packet.is_keyframe for packet in packets] == [True, False, False, False]
    assert read_frame_indices(av_frames) == [0, 1, 2, 3]
    assert av_frames[0].time_base == TIME_BASE
    assert [av_frame.pts for av_frame in av_frames] == [0, 3600, 3601, 10800]
