import subprocess
import sys

import numpy as np
import pytest

from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Colour, Frame
from tests.support.assertions import expect_error


def create_gradient_image(width, height):
    row_indices, column_indices = np.mgrid[:height, :width]
    return np.dstack(
        [40 + row_indices, 200 - column_indices, 60 + (row_indices + column_indices) // 2]
    ).astype(np.uint8)


@pytest.mark.parametrize("size", [(64, 48), (63, 47), (64, 47), (62, 50), (1, 1)])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_bgr_round_trip_preserves_colour(size, has_alpha):
    image = create_gradient_image(*size)
    input_image = np.dstack([image, np.full(image.shape[:2], 7, np.uint8)]) if has_alpha else image

    frame = Frame.from_bgr(input_image, np.int64(5), 3)

    assert (frame.size, frame.time_ns, frame.exposure_ns) == (size, 5, 3)
    assert frame.u.shape == frame.v.shape == ((size[1] + 1) // 2, (size[0] + 1) // 2)
    assert np.abs(frame.to_bgr().astype(int) - image).max() <= 4


def test_from_bgr_copies_greyscale_losslessly():
    image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    expected_image = np.dstack([image] * 3)

    frame = Frame.from_bgr(image, 0)
    image[:] = 0

    assert np.array_equal(frame.to_bgr(), expected_image)


def test_from_bgr_converts_strided_view_like_contiguous_copy():
    view = create_gradient_image(64, 48)[::-1, ::2, ::-1]

    assert np.array_equal(Frame.from_bgr(view, 0).to_bgr(), Frame.from_bgr(view.copy(), 0).to_bgr())


@pytest.mark.parametrize(
    ("colour", "red_yuv"),
    [
        (Colour("bt601"), (81, 90, 240)),
        (Colour("bt709"), (63, 102, 240)),
        (Colour("bt2020"), (74, 97, 240)),
        (Colour("bt601", full_range=True), (76, 85, 255)),
    ],
)
@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 4)])
def test_to_bgr_decodes_red_in_every_colour_matrix(colour, red_yuv, dtype, scale):
    y, u, v = (
        np.full((side_px, side_px), plane_value * scale, dtype)
        for side_px, plane_value in zip((69, 35, 35), red_yuv, strict=True)
    )

    image = Frame(y, u, v, 0, colour=colour).to_bgr()

    assert image.dtype == np.uint8
    assert np.abs(image.astype(int) - (0, 0, 255)).max() <= 2


@pytest.mark.parametrize(
    ("image", "code", "expected_value"),
    [
        (None, "frame.invalid_type", "NoneType"),
        (np.zeros((8, 8, 3)), "frame.invalid_dtype", "float64"),
        (np.zeros((3, 8, 8), np.uint8), "frame.invalid_shape", (3, 8, 8)),
        (np.zeros((0, 8), np.uint8), "frame.invalid_shape", (0, 8)),
    ],
)
def test_from_bgr_rejects_invalid_image(image, code, expected_value):
    with expect_error(InputError, code, expected_value):
        Frame.from_bgr(image, 0)


@pytest.mark.slow
def test_importing_records_does_not_import_opencv():
    script = "import sys, steadyedge_bridge.records; sys.exit('cv2' in sys.modules)"

    subprocess.run([sys.executable, "-c", script], check=True)
