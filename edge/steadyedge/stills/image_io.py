"""Reads and writes PNG, JPEG and TIFF files with their metadata.

OpenCV handles most pixels, because Pillow does not support 16-bit colour. Pillow handles the metadata.
"""

import io
import re
import warnings
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import IFD, Base

from steadyedge.runtime.files import atomic_output_path
from steadyedge.stills.linear_light import ImageArray
from steadyedge.stills.pixel_decoding import apply_orientation, decode_tiff, decode_with_opencv
from steadyedge_bridge.errors import InputError, OutputError

MAX_PIXEL_COUNT = 80_000_000
_FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "TIFF", ".tiff": "TIFF"}
_LAYOUT_TAGS = {*range(254, 267), 273, *range(277, 282), 284, 301, 317, 320, *range(322, 326), 330, 338, 339}
_LAYOUT_TAGS |= {340, 341, 347, 513, 514, *range(529, 533), Base.XMLPacket, Base.InterColorProfile}
"""Tags that describe the source file's pixel layout, or that have their own field in `ImageMetadata`."""
_XMP_KEY = "XML:com.adobe.xmp"
_PNG_HEADER_BYTES = 33


@dataclass(frozen=True, eq=False)
class ImageMetadata:
    exif: dict[int, Any] = field(default_factory=dict)
    """The EXIF values by tag number. The Exif and GPS directories are nested dictionaries."""
    icc_profile: bytes | None = None
    xmp: bytes | None = None
    png_text: dict[str, str] = field(default_factory=dict)
    dpi: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class SourceImage:
    pixels: ImageArray
    """Greyscale, BGR or BGRA pixels, with the EXIF orientation applied."""
    name: str
    """The name that identifies the image in messages."""
    metadata: ImageMetadata = field(default_factory=ImageMetadata)


def read_image(path: Path) -> SourceImage:
    try:
        file_bytes = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Check the image path.", code="image.unreadable"
        ) from error
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(file_bytes), formats=["PNG", "JPEG", "TIFF"])
            if image.width * image.height > MAX_PIXEL_COUNT:
                raise Image.DecompressionBombError
            if image.format != "TIFF":
                image.draft(None, (1, 1))
                image.load()  # Detects truncation, and parses PNG metadata chunks that follow the pixel data.
            metadata = _extract_metadata(image)
            if image.format == "TIFF":
                return SourceImage(decode_tiff(path, file_bytes, image), str(path), metadata)
            orientation = image.getexif().get(Base.Orientation, 1)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{path}: the image exceeds {MAX_PIXEL_COUNT // 10**6} megapixels. Downscale or crop it.",
            code="image.too_large",
        ) from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path}: not an 8- or 16-bit PNG, JPEG or TIFF file. Convert it, or develop it if it is RAW.",
            code="image.unsupported_format",
        ) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path}: the image is corrupt ({error}). Copy it again.", code="image.corrupt"
        ) from error
    return SourceImage(
        apply_orientation(decode_with_opencv(path, file_bytes), orientation), str(path), metadata
    )


def _extract_metadata(image: Image.Image) -> ImageMetadata:
    exif = image.getexif()
    tags = {tag: value for tag, value in exif.items() if tag not in _LAYOUT_TAGS}
    for directory in (IFD.Exif, IFD.GPSInfo):
        if directory in tags:
            tags[directory] = {
                tag: value for tag, value in exif.get_ifd(directory).items() if tag != IFD.Interop
            }
    if Base.Orientation in tags:
        tags[Base.Orientation] = 1
    xmp = image.info.get("xmp")
    if isinstance(xmp, bytes):
        xmp = re.sub(rb"(tiff:Orientation(?:=[\"']|>))\d", rb"\g<1>1", xmp)
    png_text = {
        key: value
        for key, value in getattr(image, "text", {}).items()
        if key != _XMP_KEY and "profile" not in key
    }
    icc_profile = image.info.get("icc_profile") if image.mode != "CMYK" else None
    return ImageMetadata(
        tags, icc_profile, xmp if isinstance(xmp, bytes) else None, png_text, image.info.get("dpi")
    )


def get_image_format(path: Path) -> str:
    """Return the output format for the suffix of `path`."""
    if path.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise OutputError(
            f"{path}: unsupported image suffix {path.suffix!r}. Use .png, .jpg or .tif.",
            code="image.unsupported_suffix",
        )
    return _FORMAT_BY_SUFFIX[path.suffix.lower()]


def write_image(path: Path, pixels: ImageArray, metadata: ImageMetadata | None = None) -> None:
    """Write greyscale, BGR or BGRA `pixels`. Floats are converted to uint16; JPEG is 8-bit, without alpha."""
    metadata = metadata or ImageMetadata()
    if pixels.dtype.kind == "f":
        pixels = (np.clip(pixels.astype(np.float32), 0, 1) * 65535 + 0.5).astype(np.uint16)
    pixels = np.atleast_3d(pixels)
    tags = dict(metadata.exif)
    if Base.ExifImageWidth in tags.get(IFD.Exif, {}):
        tags[IFD.Exif] = tags[IFD.Exif] | {
            Base.ExifImageWidth: pixels.shape[1],
            Base.ExifImageHeight: len(pixels),
        }
    match get_image_format(path):
        case "PNG":
            file_bytes = _encode_png(pixels, tags, metadata)
        case "JPEG":
            file_bytes = _encode_jpeg(path, pixels, tags, metadata)
        case _:
            file_bytes = _encode_tiff(pixels, tags, metadata)
    with atomic_output_path(path) as temporary_path:
        temporary_path.write_bytes(file_bytes)


def _rgb_from_bgr(pixels: ImageArray) -> ImageArray:
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.shape[2] > 1 else pixels


def _encode_with_pillow(
    image: Image.Image, image_format: str, tags: dict[int, Any], metadata: ImageMetadata, **options: Any
) -> bytes:
    exif = Image.Exif()
    exif.update(tags)
    metadata_options = {
        "exif": exif if tags else None,
        "icc_profile": metadata.icc_profile,
        "dpi": metadata.dpi,
    }
    buffer = io.BytesIO()
    image.save(
        buffer,
        image_format,
        **{name: value for name, value in (metadata_options | options).items() if value is not None},
    )
    return buffer.getvalue()


def _encode_jpeg(path: Path, pixels: ImageArray, tags: dict[int, Any], metadata: ImageMetadata) -> bytes:
    if pixels.dtype == np.uint16:
        pixels = np.atleast_3d(cv2.convertScaleAbs(pixels, alpha=1 / 257))
    image = Image.fromarray(_rgb_from_bgr(pixels[..., :3]).squeeze())
    try:
        return _encode_with_pillow(image, "JPEG", tags, metadata, xmp=metadata.xmp, quality=95, subsampling=0)
    except ValueError as error:
        raise OutputError(
            f"{path}: the metadata exceeds the JPEG size limit ({error}). Use PNG or TIFF.",
            code="image.metadata_too_large",
        ) from error


def _encode_png(pixels: ImageArray, tags: dict[int, Any], metadata: ImageMetadata) -> bytes:
    png_info = PngImagePlugin.PngInfo()
    for key, text in metadata.png_text.items():
        png_info.add_text(key, text)
    if metadata.xmp:
        png_info.add_itxt(_XMP_KEY, metadata.xmp.decode(errors="replace"))
    # Let Pillow encode the metadata in a 1 × 1 image, and copy the chunks that precede its IDAT chunk.
    metadata_png = _encode_with_pillow(Image.new("L", (1, 1)), "PNG", tags, metadata, pnginfo=png_info)
    metadata_chunks = metadata_png[_PNG_HEADER_BYTES : metadata_png.rindex(b"IDAT") - 4]
    pixel_png = cv2.imencode(".png", pixels)[1].tobytes()
    return pixel_png[:_PNG_HEADER_BYTES] + metadata_chunks + pixel_png[_PNG_HEADER_BYTES:]


def _encode_tiff(pixels: ImageArray, tags: dict[int, Any], metadata: ImageMetadata) -> bytes:
    height, width, channel_count = pixels.shape
    strip = zlib.compress(_rgb_from_bgr(pixels).astype(pixels.dtype.newbyteorder("<")).tobytes(), 1)
    layout_tags = {
        Base.ImageWidth: width,
        Base.ImageLength: height,
        Base.BitsPerSample: (8 * pixels.itemsize,) * channel_count,
        Base.Compression: 8,
        Base.PhotometricInterpretation: 1 if channel_count == 1 else 2,
        Base.SamplesPerPixel: channel_count,
        Base.RowsPerStrip: height,
        Base.StripOffsets: 0,  # Pillow treats this offset as relative to the end of the directory.
        Base.StripByteCounts: len(strip),
        Base.ExtraSamples: 2 if channel_count == 4 else None,
        Base.InterColorProfile: metadata.icc_profile,
        Base.XMLPacket: metadata.xmp,
    }
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    directory.update({tag: value for tag, value in (tags | layout_tags).items() if value is not None})
    buffer = io.BytesIO()
    directory.save(buffer)
    return buffer.getvalue() + strip
