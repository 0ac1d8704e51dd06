from dataclasses import replace

import numpy as np

from steadyedge import Frame, Stabilizer
from steadyedge.stabilizer import stabilize_stream
from tests.support.textured_frames import render_textured_frame


def create_frames():
    return [replace(render_textured_frame(3.0 * index), time_ns=index * 33_000_000) for index in range(8)]


def test_refilled_planes_give_the_same_output_as_separate_planes():
    def iter_refilled_frames():
        planes = None
        for frame in create_frames():
            planes = planes or [np.empty_like(plane) for plane in (frame.y, frame.u, frame.v)]
            for target, source in zip(planes, (frame.y, frame.u, frame.v), strict=True):
                target[:] = source
            yield Frame(*planes, frame.time_ns)

    actual, expected = (
        [steady.frame.y for steady in stabilize_stream(Stabilizer(lookahead=3), frames)]
        for frames in (iter_refilled_frames(), create_frames())
    )

    assert np.array_equal(actual, expected)


def test_frames_from_bgr_and_from_the_warp_are_not_copied():
    frame = Frame.from_bgr(render_textured_frame().to_bgr(), 0)

    (first_output,) = Stabilizer(lookahead=0).push_frame(frame)
    (second_output,) = Stabilizer(lookahead=0).push_frame(first_output.frame)

    assert first_output.input_frame is frame
    assert second_output.input_frame is first_output.frame
