"""The BM3D baseline. Its licence forbids redistribution, so it is used only if it is already installed."""

import hashlib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from steadyedge.stills.denoising.denoiser import invert_vst_unbiased
from steadyedge.stills.denoising.noise_model import NoiseModel
from steadyedge.stills.linear_light import EncodedImage, ImageArray
from steadyedge_host.stills.burst_simulation import SimulatedBurst, encode_srgb8


def is_installed() -> bool:
    return find_spec("bm3d") is not None


def denoise_image(image: ImageArray, sigma: float, cache_directory: Path | None = None) -> ImageArray:
    """Denoise a greyscale or colour `image` with the true noise standard deviation `sigma`."""
    cache_key = hashlib.sha256(image.tobytes() + f"{image.shape} {sigma}".encode()).hexdigest()[:24]
    if cache_directory is not None and (cache_directory / f"{cache_key}.npy").exists():
        return np.asarray(np.load(cache_directory / f"{cache_key}.npy"))
    bm3d = import_module("bm3d")
    denoised_image: ImageArray = (bm3d.bm3d if image.ndim == 2 else bm3d.bm3d_rgb)(image, sigma).astype(
        np.float32
    )
    if cache_directory is not None:
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(cache_directory / f"{cache_key}.npy", denoised_image)
    return denoised_image


def denoise_burst(burst: SimulatedBurst, cache_directory: Path | None = None) -> ImageArray:
    """Denoise the short exposure of `burst`, given its true noise model and gain.

    BM3D runs between a variance-stabilizing transform (VST) and its unbiased inverse.
    """
    slope, floor = (parameter.astype(np.float32)[:, None, None] for parameter in burst.noise_parameters)
    noise_model = NoiseModel(slope, floor, np.ones((3, 9)))
    vst_planes = noise_model.apply_vst(EncodedImage(burst.short_image, is_linear=False).decode_planes())
    max_value = float(vst_planes.max())
    denoised_planes = (
        np.moveaxis(
            denoise_image(np.moveaxis(vst_planes, 0, -1) / max_value, 1 / max_value, cache_directory), -1, 0
        )
        * max_value
    )
    return encode_srgb8(np.moveaxis(invert_vst_unbiased(denoised_planes, noise_model), 0, -1) * burst.gain)
