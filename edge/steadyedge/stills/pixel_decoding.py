"""Decodes an image file's pixels as greyscale, BGR or BGRA, with black at 0 and straight alpha."""

import io
import zlib
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from steadyedge.stills.linear_light import ImageArray
from steadyedge_bridge.errors import InputError

_REDUCED_RESOLUTION_FLAG = 1  # TIFF 6.0 NewSubfileType.
_MIN_IS_WHITE = 0  # TIFF 6.0 PhotometricInterpretation.
_SEPARATE_PLANES = 2  # TIFF 6.0 PlanarConfiguration.
_UNSPECIFIED_SAMPLE, _PREMULTIPLIED_ALPHA = (0,), (1,)  # TIFF 6.0 ExtraSamples.


def decode_with_opencv(path: Path, file_bytes: bytes) -> ImageArray:
    previous_log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    pixels = cv2.imdecode(np.frombuffer(file_bytes, np.uint8), cv2.IMREAD_UNCHANGED)
    cv2.utils.logging.setLogLevel(previous_log_level)
    if pixels is None:
        raise InputError(
            f"{path}: the image is corrupt or uses an unsupported compression. Convert it to PNG.",
            code="image.decode_failed",
        )
    return pixels


def decode_tiff(path: Path, file_bytes: bytes, image: Image.Image) -> ImageArray:
    """Return the pixels with the orientation applied. `image` is the same file, opened and not loaded."""
    tags = dict(image.getexif())
    # RAW formats are TIFF files whose first image is usually a preview. CR2 has a signature at byte 8.
    is_raw = Base.DNGVersion in tags or file_bytes[8:10] == b"CR"
    if is_raw or tags.get(Base.NewSubfileType, 0) & _REDUCED_RESOLUTION_FLAG:
        raise InputError(
            f"{path}: is a RAW file, or starts with a reduced-resolution preview. Export it as PNG or TIFF.",
            code="image.raw_unsupported",
        )
    extra_samples = tuple(np.atleast_1d(tags.get(Base.ExtraSamples, ())))
    # Pillow supports neither 16-bit colour nor separate planes with premultiplied alpha.
    if np.max(tags.get(Base.BitsPerSample, 1)) <= 8 and extra_samples != _PREMULTIPLIED_ALPHA:
        return _decode_with_pillow(image)
    if tags.get(Base.PlanarConfiguration) == _SEPARATE_PLANES and image.mode in ("RGB", "RGBA"):
        pixels = apply_orientation(_decode_planar_tiff(path, file_bytes), tags.get(Base.Orientation, 1))
    else:
        pixels = decode_with_opencv(path, file_bytes)  # OpenCV applies the TIFF orientation.
    if tags.get(Base.PhotometricInterpretation) == _MIN_IS_WHITE:
        return 1 - pixels if pixels.dtype.kind == "f" else ~pixels
    if extra_samples == _PREMULTIPLIED_ALPHA:
        max_value, alpha = np.iinfo(pixels.dtype).max, np.maximum(pixels[..., 3], 1)
        for channel in range(3):
            pixels[..., channel] = np.minimum(pixels[..., channel] / alpha, 1) * max_value + 0.5
    return pixels[..., :3] if extra_samples == _UNSPECIFIED_SAMPLE else pixels


def _decode_with_pillow(image: Image.Image) -> ImageArray:
    """Decode `image` with the orientation applied. OpenCV would premultiply an 8-bit TIFF's alpha."""
    if image.mode in ("1", "L", "LA"):
        return np.array(image.convert("L"))
    if image.mode == "RGBA":
        return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGBA2BGRA)
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _decode_planar_tiff(path: Path, file_bytes: bytes) -> ImageArray:
    """Decode a colour TIFF with separate channel planes, which OpenCV decodes incorrectly at 16 bits."""
    import tifffile

    try:
        planes = tifffile.imread(io.BytesIO(file_bytes), key=0)
    except (ValueError, KeyError, ImportError, zlib.error) as error:
        raise InputError(
            f"{path}: cannot decode the planar TIFF ({error}). Convert it to PNG.", code="image.decode_failed"
        ) from error
    return np.dstack([*planes[2::-1], *planes[3:4]])


def apply_orientation(pixels: ImageArray, orientation: int) -> ImageArray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step, column_step = (
        -1 if orientation in flipped_orientations else 1
        for flipped_orientations in ((3, 4, 7, 8), (2, 3, 6, 7))
    )
    return np.ascontiguousarray(pixels[::row_step, ::column_step])
