from dataclasses import replace

import numpy as np
import pytest

from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Colour, Frame
from tests.support.assertions import expect_error


@pytest.mark.parametrize("channel_count", [3, 4])
def test_from_bgr_averages_chroma_of_each_block(channel_count):
    image = np.zeros((4, 6, channel_count), np.uint8)
    image[::2, ::2, 2] = 240
    mean_image = np.zeros_like(image)
    mean_image[..., 2] = 60

    frame, expected_frame = Frame.from_bgr(image, 0), Frame.from_bgr(mean_image, 0)

    assert np.all(frame.u == expected_frame.u) and np.all(frame.v == expected_frame.v)
    assert (frame.u[0, 0], frame.v[0, 0]) == (119, 154)


def test_to_owned_copies_only_planes_of_the_caller():
    frame = Frame.from_bgr(np.zeros((4, 6, 3), np.uint8), 0)
    caller_plane = frame.v.copy()

    assert replace(frame, time_ns=1).to_owned().y is frame.y
    assert not np.shares_memory(replace(frame, v=caller_plane).to_owned().v, caller_plane)
    assert not np.shares_memory(Frame(frame.y, frame.u, frame.v, 0).to_owned().y, frame.y)


@pytest.mark.parametrize(("size", "stride"), [((64, 48), 64), ((40, 30), 64)])
def test_from_i420_copies_planes_without_padding(size, stride):
    width, height = size
    rng = np.random.default_rng(0)
    planes = [
        rng.integers(1, 256, (height // subsampling, stride // subsampling), np.uint8)
        for subsampling in (1, 2, 2)
    ]
    buffer = np.concatenate([plane.ravel() for plane in planes]).reshape(height * 3 // 2, stride)

    frame = Frame.from_i420(buffer, size, 7, 3, colour=Colour("bt709"))
    buffer[:] = 0

    assert (frame.size, frame.time_ns, frame.exposure_ns, frame.colour.matrix) == (size, 7, 3, "bt709")
    for actual_plane, expected_plane, subsampling in zip(
        (frame.y, frame.u, frame.v), planes, (1, 2, 2), strict=True
    ):
        assert np.array_equal(actual_plane, expected_plane[:, : width // subsampling])


@pytest.mark.parametrize(
    ("buffer", "size", "code"),
    [
        (None, (64, 48), "frame.invalid_type"),
        (np.zeros((72, 64), np.float32), (64, 48), "frame.invalid_dtype"),
        (np.zeros((72, 64), np.uint8), (48, 64), "frame.invalid_shape"),
        (np.zeros((72, 64), np.uint8), (66, 48), "frame.invalid_shape"),
        (np.zeros((72, 64), np.uint8), (63, 48), "frame.invalid_shape"),
        (np.zeros((72, 64), np.uint8), 1_000_000, "frame.invalid_shape"),
        (np.zeros((72, 64, 3), np.uint8), (64, 48), "frame.invalid_shape"),
    ],
)
def test_from_i420_rejects_invalid_arguments(buffer, size, code):
    with expect_error(InputError, code):
        Frame.from_i420(buffer, size, 0)
