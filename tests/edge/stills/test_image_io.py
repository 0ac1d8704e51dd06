import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import GPS, IFD, Base

from steadyedge.stills.image_io import ImageMetadata, read_image, write_image
from steadyedge_bridge.errors import InputError, OutputError
from tests.support.assertions import expect_error
from tests.support.dead_leaves import render_dead_leaves

ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def write_with_pillow(path, bgr_image, orientation=1):
    exif = Image.Exif()
    exif.update({Base.Orientation: orientation, Base.Model: "imx477"})
    exif[IFD.Exif] = {Base.ExposureTime: 0.25}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    Image.fromarray(bgr_image[..., ::-1]).save(path, exif=exif.tobytes(), icc_profile=ICC_PROFILE)
    return path


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_exif_orientation(tmp_path, suffix, orientation):
    path = write_with_pillow(tmp_path / f"input{suffix}", render_dead_leaves(0, (48, 32)), orientation)

    with path.open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))[..., ::-1]
    assert np.abs(read_image(path).pixels.astype(int) - expected).mean() < 1


@pytest.mark.parametrize("input_suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("output_suffix", [".png", ".JPEG", ".tiff"])
def test_write_image_preserves_metadata_between_formats(tmp_path, input_suffix, output_suffix):
    source = read_image(
        write_with_pillow(tmp_path / f"input{input_suffix}", render_dead_leaves(0, (48, 32)), 6)
    )
    output_path = tmp_path / f"output{output_suffix}"

    write_image(output_path, source.pixels.astype(np.uint16) * 257, source.metadata)

    with Image.open(output_path) as image:
        exif = image.getexif()
        assert (image.size, exif.get(Base.Orientation, 1), exif[Base.Model]) == ((32, 48), 1, "imx477")
        assert exif.get_ifd(IFD.Exif)[Base.ExposureTime] == 0.25
        assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] == "N"
        assert image.info["icc_profile"] == ICC_PROFILE


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_write_image_round_trip_is_lossless(tmp_path, suffix, shape, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    path = tmp_path / f"output{suffix}"

    write_image(path, pixels, ImageMetadata({Base.Model: "imx477"}))

    assert np.array_equal(read_image(path).pixels, pixels)
    if suffix == ".tif":
        assert np.array_equal(tifffile.imread(path), pixels[..., ::-1] if len(shape) == 3 else pixels)


def test_write_image_with_oversized_jpeg_metadata_raises_output_error(tmp_path):
    path = tmp_path / "output.jpg"

    with expect_error(OutputError, "image.metadata_too_large", path):
        write_image(path, np.zeros((20, 30), np.uint8), ImageMetadata(xmp=b" " * 70_000))

    assert not path.exists()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("retained_fraction", [0, 0.02, 0.7])
def test_read_image_rejects_truncated_file(tmp_path, suffix, retained_fraction):
    path = write_with_pillow(tmp_path / f"input{suffix}", render_dead_leaves(0))
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])

    with pytest.raises(InputError, match=path.name) as raised:
        read_image(path)

    # The error code depends on which decoder first reaches the end of the file.
    assert raised.value.code in {"image.unsupported_format", "image.corrupt", "image.decode_failed"}


def test_read_image_decodes_planar_16_bit_tiff(tmp_path):
    planes = np.random.default_rng(0).integers(0, 65535, (3, 20, 30), np.uint16)
    tifffile.imwrite(tmp_path / "input.tif", planes, photometric="rgb", planarconfig="separate")

    assert np.array_equal(read_image(tmp_path / "input.tif").pixels, np.dstack(planes[::-1]))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("planar_config", ["contig", "separate"])
@pytest.mark.parametrize("alpha_type", ["unassalpha", "assocalpha"])
def test_read_image_returns_straight_alpha_from_tiff(tmp_path, dtype, planar_config, alpha_type):
    max_value = np.iinfo(dtype).max
    rgba = np.random.default_rng(0).integers(max_value // 2, max_value, (40, 48, 4)).astype(dtype)
    stored = rgba.copy()
    if alpha_type == "assocalpha":
        stored[..., :3] = rgba[..., :3] * (rgba[..., 3:] / max_value) + 0.5
    tifffile.imwrite(
        tmp_path / "alpha.tif",
        np.moveaxis(stored, -1, 0) if planar_config == "separate" else stored,
        photometric="rgb",
        planarconfig=planar_config,
        extrasamples=[alpha_type],
    )

    pixels = read_image(tmp_path / "alpha.tif").pixels

    np.testing.assert_allclose(
        pixels.astype(int), rgba[..., [2, 1, 0, 3]], atol=2 * (alpha_type == "assocalpha")
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_read_image_inverts_min_is_white_tiff(tmp_path, dtype):
    expected = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (40, 48)).astype(dtype)
    tifffile.imwrite(tmp_path / "inverted.tif", ~expected, photometric="miniswhite")

    np.testing.assert_array_equal(read_image(tmp_path / "inverted.tif").pixels, expected)


@pytest.mark.parametrize(
    "options",
    [{"subfiletype": 1}, {"extratags": [(Base.DNGVersion, "B", 4, (1, 4, 0, 0))]}],
    ids=["preview", "dng"],
)
def test_read_image_rejects_raw_file_instead_of_reading_its_preview(tmp_path, options):
    path = tmp_path / "raw.tif"
    tifffile.imwrite(path, np.zeros((40, 48, 3), np.uint8), **options)

    with expect_error(InputError, "image.raw_unsupported", path):
        read_image(path)
