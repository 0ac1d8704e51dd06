from dataclasses import replace

import pytest

from steadyedge.outputs import live_encoder
from steadyedge.outputs.live_encoder import X264, Codec, LiveEncoder, ParameterSetInserter, select_codec
from tests.support.numbered_frames import create_numbered_frames
from tests.support.v4l2_encoder import V4l2EncoderModel

HARDWARE_CODEC = "mpeg4"
"""This can be any codec name that PyAV lists, because `V4l2EncoderModel` replaces the encoder."""


def install_v4l2_model(monkeypatch, row_alignment_bytes=64):
    """Patch `open_encoder` to create `V4l2EncoderModel` instances, and return the list that records them."""
    models = []

    def open_model(profile, template, tags):
        models.append(V4l2EncoderModel(profile, template, row_alignment_bytes))
        return models[-1]

    monkeypatch.setattr(live_encoder, "open_encoder", open_model)
    return models


@pytest.mark.parametrize(
    ("width", "row_alignment_bytes", "expected_codec"),
    [
        (320, 64, Codec(HARDWARE_CODEC, 64)),
        (410, 64, Codec(HARDWARE_CODEC, 64)),
        (410, 32, Codec(HARDWARE_CODEC, 32)),
        (410, 256, X264),
        (321, 64, X264),
    ],
)
def test_select_codec_uses_hardware_with_its_row_alignment(
    monkeypatch, width, row_alignment_bytes, expected_codec
):
    install_v4l2_model(monkeypatch, row_alignment_bytes)

    assert select_codec((width, 192), 30, HARDWARE_CODEC) == expected_codec
    assert select_codec((width, 192), 30, "no_such_encoder") == X264


def test_v4l2_encoder_lag_stays_bounded_after_backlogs(monkeypatch):
    models, (frame,) = install_v4l2_model(monkeypatch), create_numbered_frames(1)
    encoder, packet_count, lags = LiveEncoder(Codec(HARDWARE_CODEC, 64), frame, 30), 0, []

    for index in range(180):
        # The first 15 frames of each 2 s interval are delayed and then arrive simultaneously.
        arrival_s = (index + max(15 - index % 60, 0)) / 30
        models[0].now_s = max(models[0].now_s, arrival_s)
        packet_count += len(encoder.encode_frame(replace(frame, time_ns=index * 10**9 // 30)))
        assert encoder.buffered_frame_count == index + 1 - packet_count
        lags.append(encoder.buffered_frame_count)

    assert max(lags) <= 2
    assert packet_count + len(encoder.encode_frame(None)) == 180 and encoder.buffered_frame_count == 0


def test_parameter_set_inserter_prepends_separate_parameter_sets_to_each_keyframe():
    parameter_sets = b"\0\0\0\1\x67sps\0\0\0\1\x68pps"
    idr_slice, p_slice = b"\0\0\0\1\x65idr", b"\0\0\0\1\x41inter"
    inserter = ParameterSetInserter()

    packets = [inserter.build_packet(0, data) for data in (parameter_sets, idr_slice, p_slice, idr_slice)]

    assert packets[0] is None
    assert [(packet.data, packet.is_keyframe) for packet in packets[1:]] == [
        (parameter_sets + idr_slice, True),
        (p_slice, False),
        (parameter_sets + idr_slice, True),
    ]
