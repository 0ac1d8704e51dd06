"""`deblur`: validates a short and a long exposure, registers them and runs the selected method."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import cv2
import numpy as np

from steadyedge.runtime.progress import ProgressCallback
from steadyedge.stills.chroma_upsampling import reconstruct_chroma
from steadyedge.stills.deconvolution import fourier, hqs, tico_2007
from steadyedge.stills.exposure_pair import RegistrationResult
from steadyedge.stills.image_io import MAX_PIXEL_COUNT, SourceImage, read_image
from steadyedge.stills.linear_light import EncodedImage, ImageArray, encode_planes, smooth_plane
from steadyedge.stills.registration.pipeline import SceneMismatchError, register_exposures
from steadyedge.stills.shake import Shake
from steadyedge.stills.tiles import TileExecutor
from steadyedge_bridge.diagnostics import Diagnostic, DiagnosticCollector, emit_diagnostic
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import Frame

DeblurMethod = Literal["best", "paper", "short"]
DeblurInput = ImageArray | Frame | SourceImage | str | os.PathLike[str]
_MIN_SIDE_PX = 32
_MAX_DEFAULT_THREAD_COUNT = 4
_MAX_MULTITHREADED_SAMPLE_COUNT = 27_000_000
"""The limit on pixels × channels. A thread uses about 120 MB; only one fits in 1 GB with 12 MP in colour."""
_MAX_FLOAT_MEAN = 2
"""A floating-point image with a higher mean cannot be scaled with white at 1."""
_DECISIVE_RATIO = 1.5
"""A ratio of brightness or of high-frequency energy above this value determines the exposure order."""
_MIN_SWAP_DETAIL_RATIO = 1.05
_LOW_FUSED_FRACTION = 0.25
_CLIPPED_INTENSITY = 0.97
_MAX_CLIPPED_FRACTION = 0.95
"""Above this fraction of clipped pixels, matching the long exposure's brightness would give a white image."""
_MIN_LONG_PEAK_RATIO = 0.05
"""A long exposure whose peak is below this fraction of the short exposure's mean is black."""


@dataclass(frozen=True, eq=False)
class DeblurResult:
    image: ImageArray
    """The output: the short exposure's geometry, the long one's brightness, colour, dtype, channel order."""
    psfs: ImageArray
    """The PSF of each tile: (rows, columns, height, width). Each sums to 1 and may have negative lobes."""
    gains: tuple[float, ...]
    """The ratio of the long exposure's linear intensity to the short exposure's, for each channel."""
    fused_share: float
    """The fraction of `image` that uses the long exposure. The remainder is the denoised short exposure."""
    swapped: bool = False
    """Whether `short` and `long` were passed in reverse order."""
    used_gyro: bool = False
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def notices(self) -> list[str]:
        """The text of each item of `diagnostics`."""
        return [diagnostic.text for diagnostic in self.diagnostics]

    def psf_picture(self) -> ImageArray:
        """Render `psfs` as an 8-bit greyscale mosaic, with one cell for each tile."""
        cells = np.sqrt(np.maximum(self.psfs, 0) / self.psfs.max((2, 3), keepdims=True)) * 255
        cells = np.pad(cells.astype(np.uint8), ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=64)
        mosaic = np.hstack(list(np.hstack(list(cells))))
        scale = max(512 // max(mosaic.shape), 1)
        return cv2.resize(mosaic, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)


def deblur(
    short: DeblurInput,
    long: DeblurInput,
    *,
    method: DeblurMethod = "best",
    linear: bool = False,
    shake: Shake | None = None,
    same_scene: bool = False,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> DeblurResult:
    """Fuse a short, noisy exposure and a long, motion-blurred one into a sharp image.

    Args:
        short: An array, a `Frame`, or the path of a PNG, JPEG or TIFF file. Arrays are greyscale or colour,
            and uint8, uint16, or float with white at 1. They may be RGB or BGR, and the result has the same
            channel order. Frames and files are read as BGR.
        long: The same scene, at the same size.
        method: "best" for half-quadratic splitting; "paper" for Tico and Vehvilainen (2007); "short" to
            denoise the short exposure only.
        linear: Whether pixel values are linear intensity rather than sRGB.
        shake: The result of `Shake.from_sensors`, to initialize each tile's PSF from the gyro. Only "best"
            uses it.
        same_scene: Skip the scene check, for exposures of one burst. If they cannot be registered, the
            result is the denoised short exposure instead of an `InputError`.
        threads: The thread count. The default is the CPU count, at most 4, or 1 above 9 MP in colour to
            limit memory. The result does not depend on `threads`.
        progress: Called with each stage's tile iterator, description and tile count. It returns the iterator.
    """
    if method not in get_args(DeblurMethod):
        raise ConfigError(
            f"Unknown method {method!r}. Use one of: {', '.join(get_args(DeblurMethod))}.",
            code="deblur.unknown_method",
        )
    if threads is not None and threads < 1:
        raise ConfigError(f"threads is {threads}. Use 1 or more.", code="deblur.invalid_thread_count")
    sources = [_load_source(short, "the short exposure"), _load_source(long, "the long exposure")]
    _validate_matching_shapes(*sources)
    is_video = isinstance(short, Frame) and isinstance(long, Frame)
    images = [
        EncodedImage(pixels, linear)
        for pixels in reconstruct_chroma(
            [_get_colour_channels(source.pixels) for source in sources], is_video
        )
    ]
    if is_swapped := _is_order_reversed(*images):
        sources.reverse()
        images.reverse()
    if is_long_blank := _is_long_exposure_blank(*images):
        images[1], method, same_scene = images[0], "short", True

    max_thread_count = (
        1 if images[0].pixels.size > _MAX_MULTITHREADED_SAMPLE_COUNT else _MAX_DEFAULT_THREAD_COUNT
    )
    executor = TileExecutor(threads or min(os.cpu_count() or 1, max_thread_count), progress)
    try:
        registration = register_exposures(
            images[0], images[1], shake if method == "best" else None, executor, same_scene
        )
    except SceneMismatchError:
        raise InputError(
            f"Cannot register {sources[0].name} and {sources[1].name}: the scenes differ, or the blur or the "
            "displacement is too large. Use a short and a long exposure captured consecutively.",
            code="deblur.scene_mismatch",
        ) from None

    collector = DiagnosticCollector()
    with collector.capture():
        _emit_input_diagnostics(sources[0], sources[1], is_swapped)
        planes, psfs, fused_fraction = _run_method(method, registration, executor)
        if is_long_blank:
            emit_diagnostic(
                "deblur.long_exposure_unusable",
                f"{sources[1].name} is almost entirely white or black, so the result is the denoised short "
                "exposure, at its own brightness.",
                fused_fraction=fused_fraction,
            )
        elif method == "best":
            _emit_fusion_diagnostics(shake is not None and not registration.has_gyro_psfs, fused_fraction)

    psfs = psfs.reshape(*(registration.grid_shape if len(psfs) > 1 else (1, 1)), *psfs.shape[1:])
    gains, used_gyro = registration.channel_gains, registration.has_gyro_psfs
    del registration  # Free the registered planes, which dominate memory use, before allocating the output.
    image = _encode_output(planes, images[1], *sources)
    return DeblurResult(image, psfs, gains, fused_fraction, is_swapped, used_gyro, collector.diagnostics)


def _run_method(
    method: DeblurMethod, registration: RegistrationResult, executor: TileExecutor
) -> tuple[ImageArray, ImageArray, float]:
    """Return the restored planes, the PSFs, and the fraction of the image that uses the long exposure."""
    if method == "best":
        psfs = hqs.estimate_psfs(registration, executor)
        planes, fused_fraction = hqs.restore_image(registration, psfs, executor)
        return planes, psfs, fused_fraction
    if method == "paper":
        radius_y, radius_x = fourier.get_radii(registration.initial_psfs)
        factor = registration.downsample_factor
        planes, psf = tico_2007.restore_image(
            registration.pair, ((radius_y - 3) * factor, (radius_x - 3) * factor), executor
        )
        return planes, psf[None], 1.0
    return registration.pair.denoised_planes, np.ones((1, 1, 1), np.float32), 0.0


def _emit_input_diagnostics(short_source: SourceImage, long_source: SourceImage, is_swapped: bool) -> None:
    if np.array_equal(short_source.pixels, long_source.pixels):
        emit_diagnostic(
            "deblur.identical_inputs",
            f"{short_source.name} and {long_source.name} are identical, so the image is only denoised.",
            short_name=short_source.name,
            long_name=long_source.name,
        )
    if is_swapped:
        emit_diagnostic(
            "deblur.inputs_swapped",
            f"The inputs are in reverse order: using {short_source.name} as the short exposure.",
            short_name=short_source.name,
        )


def _emit_fusion_diagnostics(is_gyro_rejected: bool, fused_fraction: float) -> None:
    if is_gyro_rejected:
        emit_diagnostic(
            "deblur.gyro_rejected",
            "The gyro data are inconsistent with the images, so the PSF was estimated from the images only.",
        )
    if fused_fraction < _LOW_FUSED_FRACTION:
        emit_diagnostic(
            "deblur.long_exposure_unusable",
            f"The long exposure is overexposed or too blurred and contributes to {fused_fraction:.0%} of the "
            "image. The remainder is the denoised short exposure.",
            fused_fraction=fused_fraction,
        )


def _load_source(source: DeblurInput, default_name: str) -> SourceImage:
    if isinstance(source, str | os.PathLike):
        source = read_image(Path(source))
    elif not isinstance(source, SourceImage):
        source = SourceImage(
            source.to_bgr() if isinstance(source, Frame) else np.asarray(source), default_name
        )
    pixels, name = source.pixels, source.name
    if pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4)):
        raise InputError(
            f"{name} has shape {pixels.shape}. Use (rows, columns), or (rows, columns, channels) with "
            "1, 3 or 4 channels.",
            code="image.invalid_shape",
        )
    if pixels.dtype not in (np.uint8, np.uint16) and pixels.dtype.kind != "f":
        raise InputError(
            f"{name} has dtype {pixels.dtype}. Use uint8, uint16, or float with white at 1.",
            code="image.unsupported_dtype",
        )
    height, width = pixels.shape[:2]
    if min(height, width) < _MIN_SIDE_PX or height * width > MAX_PIXEL_COUNT:
        raise InputError(
            f"{name} is {width} × {height}. Use images of at least {_MIN_SIDE_PX} × {_MIN_SIDE_PX} pixels "
            f"and at most {MAX_PIXEL_COUNT // 10**6} megapixels.",
            code="image.too_large" if height * width > MAX_PIXEL_COUNT else "image.too_small",
        )
    if pixels.dtype.kind == "f":
        mean_value = float(pixels.mean(dtype=np.float64))
        if not np.isfinite(mean_value):
            raise InputError(
                f"{name} contains NaN or infinite values. Replace them with finite values.",
                code="image.non_finite_values",
            )
        if mean_value > _MAX_FLOAT_MEAN:
            raise InputError(
                f"{name} has float values with mean {mean_value:.0f}. Scale them so that white is 1.",
                code="image.not_normalized",
            )
    return source


def _get_colour_channels(pixels: ImageArray) -> ImageArray:
    return np.atleast_3d(pixels)[..., :3]


def _validate_matching_shapes(first_source: SourceImage, second_source: SourceImage) -> None:
    first_shape, second_shape = (
        _get_colour_channels(source.pixels).shape for source in (first_source, second_source)
    )
    if first_shape[:2] != second_shape[:2]:
        raise InputError(
            f"{first_source.name} is {first_shape[1]} × {first_shape[0]} but {second_source.name} is "
            f"{second_shape[1]} × {second_shape[0]}. Use two exposures of the same size and orientation.",
            code="deblur.size_mismatch",
        )
    if first_shape[2] != second_shape[2]:
        grey_source, colour_source = (
            (first_source, second_source) if first_shape[2] == 1 else (second_source, first_source)
        )
        raise InputError(
            f"{grey_source.name} is greyscale but {colour_source.name} is colour. Use two greyscale or two "
            "colour images.",
            code="deblur.channel_mismatch",
        )


def _is_order_reversed(first_image: EncodedImage, second_image: EncodedImage) -> bool:
    """Return whether `first_image` is the long exposure, which has less relative detail and noise."""
    _, height, width = first_image.shape
    row_indices = (
        np.linspace(0, height - 16, min(height // 16, 12)).astype(int)[:, None] + np.arange(16)
    ).ravel()
    means, relative_details = [], []
    for image in (first_image, second_image):
        grey_plane = image.decode_planes(row_indices).mean(0)
        means.append(max(float(grey_plane.mean()), 1e-9))
        relative_details.append(
            float(np.abs(grey_plane - smooth_plane(grey_plane, 1.0)).reshape(-1, 16, width)[:, 3:-3].mean())
            / means[-1]
        )
    # Use both brightness and detail: high gain can brighten the short exposure, and in-camera denoising can
    # smooth it.
    detail_ratio = (relative_details[1] + 1e-6) / (relative_details[0] + 1e-6)
    if max(detail_ratio, 1 / detail_ratio) < _DECISIVE_RATIO and max(means) > _DECISIVE_RATIO * min(means):
        return means[0] > means[1]
    return detail_ratio > _MIN_SWAP_DETAIL_RATIO


def _is_long_exposure_blank(short_image: EncodedImage, long_image: EncodedImage) -> bool:
    stride = slice(None, None, max(min(long_image.shape[1:]) // 256, 1))
    short_planes, long_planes = (image.decode_planes(stride, stride) for image in (short_image, long_image))
    clipped_fraction = np.mean(long_planes.min(0) >= _CLIPPED_INTENSITY * long_image.white_level)
    is_black = long_planes.max() < _MIN_LONG_PEAK_RATIO * short_planes.mean()
    return bool(clipped_fraction > _MAX_CLIPPED_FRACTION or is_black)


def _encode_output(
    planes: ImageArray, long_image: EncodedImage, short_source: SourceImage, long_source: SourceImage
) -> ImageArray:
    """Encode `planes` in the long exposure's format, and append the short exposure's alpha channel."""
    image = encode_planes(planes, long_source.pixels.dtype, long_image.is_linear, long_image.white_level)
    if short_source.pixels.shape[2:] == (4,):
        alpha_plane = EncodedImage(short_source.pixels[..., 3:], is_linear=True).decode_planes()
        return np.dstack([image, encode_planes(alpha_plane, image.dtype, is_linear=True)])
    return image[..., 0] if long_source.pixels.ndim == 2 else image
