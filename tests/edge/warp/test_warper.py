from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from steadyedge.warp.warper import Warper
from steadyedge_bridge.records import Frame
from tests.support.warp_reference import assert_matches_reference, create_noise_frame, create_similarity_mesh


@pytest.mark.parametrize(
    ("input_size", "output_size", "cell_px", "scale", "roll_deg"),
    [
        pytest.param((640, 360), (640, 360), 16, 0.8, 2, id="nominal"),
        pytest.param((640, 360), (640, 360), 32, 0.8, -8, id="roll"),
        pytest.param((320, 180), (320, 180), 32, 0.8, 12, id="window height limit"),
        pytest.param((640, 360), (320, 180), 32, 1.99, 0, id="window width limit"),
        pytest.param((320, 180), (320, 180), 64, 1.0, 1, id="clamped at edges"),
        pytest.param((320, 180), (320, 180), 16, 0.2, 3, id="maximum crop"),
        pytest.param((640, 360), (160, 90), 16, 3.2, 3, id="minification"),
        pytest.param((320, 180), (320, 180), 16, 0.5, 90, id="90 degrees"),
        pytest.param((320, 180), (320, 180), 16, 0.8, 180, id="180 degrees"),
        pytest.param((333, 187), (301, 171), 16, 0.8, 3, id="odd sizes"),
        pytest.param((160, 120), (160, 120), 8, 0.8, 3, id="8 px cells"),
        pytest.param((40, 30), (40, 30), 2, 0.8, 3, id="2 px cells"),
        pytest.param((1, 1), (3, 3), 2, 0.8, 3, id="one pixel"),
        pytest.param((8192, 16), (8128, 8), 64, 1.0, 0, id="8K"),
        pytest.param((9000, 8), (9000, 4), 64, 0.99, 0, id="above 8K"),
    ],
)
@pytest.mark.parametrize("max_value", [255, 1023])
def test_warp_frame_is_within_one_code_of_reference(
    input_size, output_size, cell_px, scale, roll_deg, max_value
):
    frame = create_noise_frame(input_size, max_value)
    mesh = create_similarity_mesh(
        output_size, cell_px, np.divide(input_size, 2), scale, roll_deg, jitter_cells=0.01
    )

    planes = Warper().warp_frame(frame, mesh, cell_px, output_size)

    assert_matches_reference(planes, frame, mesh, cell_px, output_size)


@pytest.mark.parametrize("max_value", [255, 65535])
def test_warp_frame_with_identity_mesh_returns_input(max_value):
    frame = create_noise_frame((203, 101), max_value)

    y, u, v = Warper().warp_frame(
        frame, create_similarity_mesh(frame.size, 16, (101, 50), scale=1), 16, frame.size
    )

    for plane, input_plane in (y, frame.y), (u, frame.u), (v, frame.v):
        np.testing.assert_array_equal(plane, input_plane)


def test_warp_frame_preserves_chroma_siting():
    x, y = np.meshgrid(np.arange(128), np.arange(64))
    ramp = (400 * x + 200 * y).astype(np.uint16)

    def sample_at_chroma_sites(luma):
        return (luma[::2, ::2].astype(int) + luma[1::2, ::2]) / 2

    chroma = sample_at_chroma_sites(ramp).astype(np.uint16)
    mesh = create_similarity_mesh((128, 64), 16, (64, 32), scale=0.3, roll_deg=30)

    luma, u, _ = Warper().warp_frame(Frame(ramp, chroma, chroma, 0), mesh, 16, (128, 64))

    assert np.abs(u - sample_at_chroma_sites(luma)).max() <= 1


@pytest.mark.parametrize(
    "convert_layout",
    [
        pytest.param(
            lambda plane: np.pad(plane, ((0, 0), (0, 13)), constant_values=99)[:, :-13], id="padded"
        ),
        pytest.param(
            lambda plane: np.frombuffer(plane.tobytes(), np.uint8).reshape(plane.shape), id="read-only"
        ),
        pytest.param(lambda plane: plane[::-1].copy()[::-1], id="bottom-up"),
        pytest.param(lambda plane: np.dstack([plane, ~plane])[..., 0], id="interleaved"),
    ],
)
@pytest.mark.parametrize("plane_names", ["yuv", "v"])
def test_warp_frame_output_is_independent_of_memory_layout(convert_layout, plane_names):
    frame = create_noise_frame((200, 100))
    mesh = create_similarity_mesh(frame.size, 16, (100, 50), scale=1, roll_deg=2)
    converted_frame = replace(frame, **{name: convert_layout(getattr(frame, name)) for name in plane_names})

    np.testing.assert_equal(
        *(Warper().warp_frame(source, mesh, 16, frame.size) for source in (frame, converted_frame))
    )


@pytest.mark.parametrize("thread_count", [2, 3, 20])
def test_warp_frame_output_is_independent_of_thread_count(thread_count):
    frame = create_noise_frame((333, 187))
    mesh = create_similarity_mesh(frame.size, 16, (166, 93), roll_deg=9, jitter_cells=0.01)

    with closing(Warper(thread_count)) as warper:
        planes = warper.warp_frame(frame, mesh, 16, frame.size)

    np.testing.assert_equal(planes, Warper().warp_frame(frame, mesh, 16, frame.size))


def test_warp_frame_reuses_buffer_only_after_all_views_are_released():
    warper, size = Warper(), (64, 48)
    mesh = create_similarity_mesh(size, 16, (32, 24))
    retained_view = memoryview(warper.warp_frame(create_noise_frame(size), mesh, 16, size)[2][4:])
    expected_bytes = retained_view.tobytes()

    addresses = {
        warper.warp_frame(create_noise_frame(size, seed=seed), mesh, 16, size)[0].ctypes.data
        for seed in range(1, 9)
    }

    assert retained_view.tobytes() == expected_bytes
    assert len(addresses) == 1


def test_warp_frame_with_inconsistent_arguments_raises_value_error():
    frame = create_noise_frame((64, 48))
    mesh = create_similarity_mesh(frame.size, 16, (32, 24))

    with pytest.raises(ValueError, match=r"\(4, 6, 2\)"):
        Warper().warp_frame(frame, mesh, 16, (65, 48))
    with pytest.raises(ValueError, match="17"):
        Warper().warp_frame(frame, mesh, 17, frame.size)
    with pytest.raises(ValueError, match=r"\(23, 32\)"):
        Warper().warp_frame(replace(frame, v=frame.v[1:]), mesh, 16, frame.size)
    with pytest.raises(ValueError, match="uint16"):
        Warper().warp_frame(replace(frame, y=frame.y.astype(np.uint16)), mesh, 16, frame.size)
