import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base

from steadyedge.stills.image_io import read_image
from steadyedge_host.stills.benchmarks import compute_psnr_db
from tests.support.commands import run_command
from tests.support.dead_leaves import render_dead_leaves, simulate_dead_leaves_burst


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to `tmp_path`, and write short.png and long.tif (EXIF camera model, 90° orientation)."""
    monkeypatch.chdir(tmp_path)
    burst = simulate_dead_leaves_burst()
    exif = Image.Exif()
    exif.update({Base.Orientation: 6, Base.Model: "imx477"})
    Image.fromarray(np.rot90(burst.long_image)[..., ::-1]).save("long.tif", exif=exif.tobytes())
    cv2.imwrite("short.png", burst.short_image)
    return tmp_path


def test_deblur_command_with_reversed_inputs_swaps_them_and_copies_long_metadata(working_directory):
    result = run_command("deblur", "long.tif", "short.png", "-o", "out.png", "--psfs", "psfs.png")

    (diagnostic,) = result.diagnostics
    assert (diagnostic.code, diagnostic.values) == ("deblur.inputs_swapped", {"short_name": "short.png"})
    assert result.stderr.count(diagnostic.text) == 1
    output = read_image(working_directory / "out.png")
    assert compute_psnr_db(output.pixels, simulate_dead_leaves_burst().reference_image) > 30
    assert output.metadata.exif[Base.Model] == "imx477"
    assert cv2.imread("psfs.png").max() == 255


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_paths"),
    [
        ("short.png long.tif -o short.png --force", "output.is_input", ["short.png"]),
        ("short.png long.tif -o other.png", "output.exists", ["other.png"]),
        ("short.png long.tif -o out.gif", "image.unsupported_suffix", ["out.gif"]),
        ("short.png long.tif -o out.png --psfs out.png", "deblur.duplicate_output", ["out.png"]),
        ("short.png missing.png -o out.png", "image.unreadable", ["missing.png"]),
        ("short.png other.png -o out.png", "deblur.scene_mismatch", ["short.png", "other.png"]),
    ],
)
def test_deblur_command_with_invalid_paths_names_them_and_writes_nothing(
    working_directory, arguments, expected_code, expected_paths
):
    cv2.imwrite("other.png", render_dead_leaves(9, (320, 240)))
    initial_files = {path: path.read_bytes() for path in working_directory.iterdir()}

    result = run_command("deblur", *arguments.split())

    assert result.exit_status != 0
    assert result.error_code == expected_code
    assert all(path in result.stderr for path in expected_paths)
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == initial_files
