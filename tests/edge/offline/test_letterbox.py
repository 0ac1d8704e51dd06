from dataclasses import replace

import av
import numpy as np
import pytest

from steadyedge import Frame, Lens, Rig
from steadyedge.inputs.recording import open_recording
from steadyedge.media.image_area import ImageArea, detect_image_area, find_image_area
from steadyedge.offline.letterbox import LetterboxStabilizer
from steadyedge.offline.stabilization import stabilize_file
from steadyedge.stabilizer import stabilize_stream
from tests.support.rendered_clips import render_rotation_clip
from tests.support.textured_frames import render_textured_frame


def create_luma_planes(area=None, frame_count=8):
    planes = np.array([render_textured_frame(3 * np.sin(i), 3 * np.cos(i)).y for i in range(frame_count)])
    if area:
        planes[:, : area.top] = planes[:, area.bottom :] = 16
        planes[..., : area.left] = planes[..., area.right :] = 16
    return planes


def write_luma_video(path, planes, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "ultrafast", "qp": "0", **options})
        stream.codec_context.height, stream.codec_context.width = planes[0].shape
        for luma in planes:
            i420 = np.vstack([luma, np.full_like(luma[::2], 128)])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(i420, "yuv420p")))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(
    "edges", [(0, 30, 640, 210), (81, 0, 559, 240), (40, 21, 600, 219), (0, 0, 640, 232)]
)
def test_bars_are_detected_after_a_fade_from_black(edges):
    planes = create_luma_planes(ImageArea(*edges))
    planes[0] = 16

    assert detect_image_area(planes) == edges


def test_dark_scene_and_night_sky_are_not_bars():
    dark_planes, night_planes = 16 + create_luma_planes() // 64, create_luma_planes()
    for index, luma in enumerate(night_planes):
        luma[: 20 + index] = luma[220 + index :] = 16

    assert detect_image_area(dark_planes) is None
    assert detect_image_area(night_planes) is None


def test_bars_only_at_the_start_of_a_long_video_are_ignored(tmp_path):
    with_bars, without_bars = (
        list(create_luma_planes(a)[..., :64]) for a in (ImageArea(0, 30, 640, 210), None)
    )
    paths = [
        write_luma_video(tmp_path / f"{index}.mp4", with_bars * 30 + final_planes * 10, g="20")
        for index, final_planes in enumerate((with_bars, without_bars))
    ]

    assert [find_image_area(open_recording(path)) for path in paths] == [(0, 30, 64, 210), None]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "bar_px"), [(None, 31), ((320, 120), 15), ((320, 100), 5)])
def test_stabilize_file_keeps_bars_and_their_subtitles(tmp_path, size, bar_px):
    planes = create_luma_planes(ImageArea(0, 31, 640, 209), 12)
    planes[4:8, 212:218, 200:400] = 235

    stabilize_file(write_luma_video(tmp_path / "in.mp4", planes), tmp_path / "out.y4m", size=size)

    outputs = np.array([frame.y for frame in open_recording(tmp_path / "out.y4m").frames()])
    assert np.all(outputs[:, :bar_px] == 16)
    assert outputs[:, bar_px + 1 : -bar_px - 1].mean(axis=2).min() > 80
    assert list(outputs[:, -bar_px:].max(axis=(1, 2)) > 200) == [False] * 4 + [True] * 4 + [False] * 4
    assert size or np.array_equal(outputs[:, 209:], planes[:, 209:])


@pytest.mark.slow
def test_padded_image_is_stabilized_like_the_unpadded_image():
    clip = render_rotation_clip()
    width, height = clip.frames[0].size
    frames = [
        replace(
            frame,
            y=np.pad(frame.y, [(30,), (0,)]),
            u=np.pad(frame.u, [(15,), (0,)]),
            v=np.pad(frame.v, [(15,), (0,)]),
        )
        for frame in clip.frames
    ]
    stabilizer = LetterboxStabilizer(
        clip.simulation.rig, frames[0].size, ImageArea(0, 30, width, height + 30)
    )

    outputs = [output.frame.y[30:-30] for output in stabilize_stream(stabilizer, frames, clip.gyro)]

    assert np.array_equal(outputs, [output.frame.y for output in clip.stabilize()[0]])


def test_masked_image_keeps_the_rays_and_times_of_its_rows():
    lens = Lens.create_pinhole((640, 240))
    rig = Rig(lens=lens).with_calibration(readout_s=0.0239)
    stabilizer = LetterboxStabilizer(rig, (640, 240), ImageArea(0, 40, 640, 220))
    stabilizer.push_frame(Frame.from_bgr(create_luma_planes()[0], 0))

    assert stabilizer.status.pending_times_ns == (4_000_000,)
    assert stabilizer.rig.calibration.readout_s == pytest.approx(0.0179)
    assert stabilizer.rig.lens.rays_from_pixels([5, 0]) == pytest.approx(lens.rays_from_pixels([5, 40]))
