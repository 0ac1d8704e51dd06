import cv2
import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from tests.support.ffmpeg_programs import FFMPEG_MARKS, copy_video, run_ffprobe

FRAME_COUNT = 20


def render_instants(speed_px=3.0, static_count=0):
    """Return images of a texture at twice the frame rate. It shakes after `static_count` images."""
    generator = np.random.default_rng(3)
    texture = cv2.resize(generator.uniform(40, 210, (40, 48)), (288, 240), interpolation=cv2.INTER_CUBIC)
    phases = 0.2 * np.maximum(np.arange(2 * FRAME_COUNT) - static_count, 0)
    offsets_px = 60 + 5 * speed_px * np.column_stack((np.sin(phases), np.cos(phases)))
    return np.array(
        [cv2.warpAffine(texture, np.array([[1, 0, -x], [0, 1, -y]]), (128, 96)) for x, y in offsets_px]
    ).clip(0, 255).astype(np.uint8)  # fmt: skip


def weave_fields(instants, order):
    lumas, second_row = instants[::2].copy(), 1 if order == "tff" else 0
    lumas[:, second_row::2] = instants[1::2, second_row::2]
    return lumas


def write_flagged_video(path, lumas, flag):
    """Write `lumas` as Y4M. `flag` is "t" or "b" (top or bottom field first) or "p" (progressive)."""
    chroma = bytes([128]) * (lumas[0].size // 2)
    frames = b"".join(b"FRAME\n" + luma.tobytes() + chroma for luma in lumas)
    path.write_bytes(f"YUV4MPEG2 W128 H96 F25:1 I{flag} C420 XCOLORRANGE=FULL\n".encode() + frames)
    return path


@pytest.mark.parametrize("flag", ["t", "b", "p"])
@pytest.mark.parametrize("order", ["tff", "bff"])
def test_interlaced_video_shows_its_first_field_whatever_the_flag(tmp_path, order, flag):
    instants = render_instants()
    woven = weave_fields(instants, order)
    recording = open_recording(write_flagged_video(tmp_path / "in.y4m", woven, flag))

    frames = list(recording.frames())

    error, woven_error = (
        np.abs(np.array(lumas, int) - instants[::2]).mean()
        for lumas in ([frame.y for frame in frames], woven)
    )
    assert error < 0.15 * woven_error
    assert [frame.time_ns for frame in frames] == [index * 40_000_000 for index in range(FRAME_COUNT)]
    assert all(frame.colour.full_range for frame in frames)
    assert recording.collector.codes == ["video.deinterlaced"]


def test_interlaced_video_that_starts_static_is_deinterlaced(tmp_path):
    instants = render_instants(static_count=22)
    path = write_flagged_video(tmp_path / "in.y4m", weave_fields(instants, "tff"), "t")

    lumas = np.array([frame.y for frame in open_recording(path).frames()], int)

    assert np.abs(lumas - instants[::2]).mean(axis=(1, 2)).max() < 2


@pytest.mark.parametrize("speed_px", [0, 0.1, 0.5, 1, 3, 8])
@pytest.mark.parametrize("flag", ["t", "b"])
def test_progressive_video_flagged_interlaced_is_unchanged(tmp_path, flag, speed_px):
    lumas = render_instants(speed_px)[::2]
    recording = open_recording(write_flagged_video(tmp_path / "in.y4m", lumas, flag))

    assert np.array_equal([frame.y for frame in recording.frames()], lumas)
    assert recording.collector.codes == []


def test_progressive_video_of_one_pixel_stripes_is_unchanged(tmp_path):
    lumas = render_instants()[::2] // 2
    lumas[:, ::2] += 60

    frames = open_recording(write_flagged_video(tmp_path / "in.y4m", lumas, "p")).frames()

    assert np.array_equal([frame.y for frame in frames], lumas)


@pytest.mark.parametrize(
    "output_name", [pytest.param(name, marks=FFMPEG_MARKS) for name in ("a.mp4", "a.y4m")]
)
def test_output_of_interlaced_video_is_tagged_progressive(tmp_path, output_name):
    path = write_flagged_video(tmp_path / "in.y4m", weave_fields(render_instants(), "tff"), "t")

    output_path, _ = copy_video(path, output_name)

    assert run_ffprobe(output_path)["streams"][0]["field_order"] == "progressive"


@pytest.mark.parametrize("is_interlaced", [False, True])
def test_flag_decides_only_if_motion_is_too_fast_for_any_fields_to_match(tmp_path, is_interlaced):
    noise = np.random.default_rng(0).uniform(0, 255, (2 * FRAME_COUNT, 48, 64))
    instants = np.array([cv2.resize(image, (128, 96)) for image in noise], np.uint8)
    lumas = weave_fields(instants, "bff") if is_interlaced else instants[::2]

    frames = open_recording(write_flagged_video(tmp_path / "in.y4m", lumas, "b")).frames()

    output_lumas = np.array([frame.y for frame in frames])
    assert np.array_equal(output_lumas[:, 1::2], lumas[:, 1::2])
    assert np.array_equal(output_lumas, lumas) != is_interlaced


def test_noisy_static_video_flagged_interlaced_is_unchanged(tmp_path):
    noise = np.random.default_rng(0).integers(0, 20, (FRAME_COUNT, 96, 128), np.uint8)
    lumas = np.minimum(render_instants(0)[::2], 230) + noise

    frames = open_recording(write_flagged_video(tmp_path / "in.y4m", lumas, "t")).frames()

    assert np.array_equal([frame.y for frame in frames], lumas)
