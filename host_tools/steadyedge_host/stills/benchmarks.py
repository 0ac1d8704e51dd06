"""Benchmarks of `deblur`. Each returns a table's rows, and its docstring is the table's caption."""

import json
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from steadyedge.runtime.files import read_utf8
from steadyedge.stills.image_io import read_image
from steadyedge.stills.linear_light import ImageArray
from steadyedge.stills.restore import deblur
from steadyedge_host.stills import bm3d_baseline
from steadyedge_host.stills.burst_simulation import BurstConfig, simulate_burst, simulate_paper_pair

TableRow = dict[str, Any]
"""One table row: its cell values, keyed by column heading."""
_PUBLISHED_PSNR_DB = {
    ("cameraman", 0.1): "26.4 to 27.7",
    ("cameraman", 0.2): "25.4 to 26.8",
    ("lenna", 0.1): "31.3 to 31.5",
    ("lenna", 0.2): "29.3 to 29.5",
}
_BURST_CASES = (
    # Scene path, sensor, blur length in pixels, and ratio of the long exposure time to the short one.
    ("stills/kodak/kodim03.png", "imx219", 12, 25),
    ("stills/kodak/kodim05.png", "imx477", 20, 50),
    ("stills/kodak/kodim19.png", "imx708", 30, 100),
    ("scenes/lake.jpg", "ov5647", 30, 25),
    ("scenes/van.jpg", "imx296", 12, 50),
    ("scenes/carts.jpg", "imx219", 20, 100),
    # The paper's experiment uses noise variance ratios of 100 and 400.
    ("stills/kodak/kodim23.png", "imx477", 20, 200),
    ("stills/kodak/kodim03.png", "imx708", 30, 200),
    ("scenes/lake.jpg", "imx296", 20, 400),
)


def compute_psnr_db(image: ImageArray, reference: ImageArray) -> float:
    """Return the PSNR of `image` against `reference`. Both are uint8, or floats with white at 1."""
    white_level = 255 if reference.dtype == np.uint8 else 1
    return float(
        10
        * np.log10(
            white_level**2 / np.mean((np.clip(image, 0, white_level).astype(np.float64) - reference) ** 2)
        )
    )


def _append_mean_row(rows: list[TableRow]) -> list[TableRow]:
    means = {
        heading: float(np.mean([row[heading] for row in rows])) if isinstance(value, float) else ""
        for heading, value in rows[0].items()
    }
    return [*rows, means | {next(iter(means)): "Mean"}]


def _read_paper_image(data_directory: Path, name: str) -> ImageArray:
    return read_image(data_directory / f"stills/paper/{name}.png").pixels / 255


def measure_paper_experiment(
    data_directory: Path, cache_directory: Path | None = None, methods: tuple[str, ...] = ("paper", "best")
) -> Iterator[TableRow]:
    """The paper's experiment: PSNR in dB, averaged over eight measured PSFs."""
    psfs = list(np.load(data_directory / "stills/paper/levin_kernels.npz").values())
    for (name, sigma), published_range in _PUBLISHED_PSNR_DB.items():
        image = _read_paper_image(data_directory, name)
        pairs = [simulate_paper_pair(image, psf, sigma, seed) for seed, psf in enumerate(psfs)]
        row: TableRow = {"Image": name, "σ": str(sigma), "Published": published_range}
        if bm3d_baseline.is_installed():
            row["BM3D"] = compute_psnr_db(
                bm3d_baseline.denoise_image(pairs[0][0], sigma, cache_directory), image
            )
        for method in methods:
            deblur_pair = partial(deblur, method=method, linear=True)  # type: ignore[arg-type]
            row[method] = float(np.mean([compute_psnr_db(deblur_pair(*pair).image, image) for pair in pairs]))
        yield row


def measure_bursts(data_directory: Path, cache_directory: Path | None = None) -> list[TableRow]:
    """Simulated colour bursts with Pi sensor noise, roll, clipped lights and a moving object: PSNR in dB."""
    sensors = json.loads(read_utf8(data_directory / "stills/pi_sensor_noise.json"))["sensors"]
    rows = []
    for seed, (scene_path, sensor, blur_px, exposure_ratio) in enumerate(_BURST_CASES):
        noise_slope = sensors[sensor]["vc4"]["rpi.noise"]["reference_slope"]
        config = BurstConfig(blur_px=blur_px, exposure_ratio=exposure_ratio, noise_slope=noise_slope)
        burst = simulate_burst(read_image(data_directory / scene_path).pixels, seed, config)
        images = {"Long": burst.long_image}
        if bm3d_baseline.is_installed():
            images["BM3D"] = bm3d_baseline.denoise_burst(burst, cache_directory)
        images["short"] = deblur(burst.short_image, burst.long_image, method="short").image
        images["best"] = deblur(burst.short_image, burst.long_image).image
        images["best with gyro"] = deblur(burst.short_image, burst.long_image, shake=burst.to_shake()).image
        row = {
            "Scene": Path(scene_path).stem,
            "Sensor": sensor,
            "Blur, px": blur_px,
            "Exposure ratio": exposure_ratio,
        }
        rows.append(
            row
            | {heading: compute_psnr_db(image, burst.reference_image) for heading, image in images.items()}
        )
    return _append_mean_row(rows)


def measure_triplets(data_directory: Path, cache_directory: Path | None = None) -> list[TableRow]:
    """Bursts from a third-party simulator: PSNR in dB."""
    rows = []
    for path in sorted((data_directory / "stills/triplets").glob("*_sharp.png")):
        name = path.stem.removesuffix("_sharp")
        short_image, long_image, reference_image = (
            read_image(path.with_stem(f"{name}_{suffix}")).pixels for suffix in ("short", "long", "sharp")
        )
        images = {
            "Long": long_image,
            "short": deblur(short_image, long_image, method="short").image,
            "best": deblur(short_image, long_image).image,
        }
        rows.append(
            {"Triplet": name}
            | {heading: compute_psnr_db(image, reference_image) for heading, image in images.items()}
        )
    return _append_mean_row(rows)


def measure_captured_blur(data_directory: Path, cache_directory: Path | None = None) -> list[TableRow]:
    """Captured motion blur, with the sharp image plus noise of σ = 0.1 as the short exposure: PSNR in dB."""
    image_directory = data_directory / "stills/levin_captured"
    reference_image = read_image(image_directory / "im1.png").pixels / 255
    rows = []
    for seed, path in enumerate(sorted(image_directory.glob("im1_kernel*.png"))):
        short_image = simulate_paper_pair(reference_image, np.ones((1, 1)), 0.1, seed)[0]
        long_image = read_image(path).pixels / 255
        row: TableRow = {"Photograph": path.stem}
        row["short"] = compute_psnr_db(
            deblur(short_image, long_image, linear=True, method="short").image, reference_image
        )
        rows.append(
            row
            | {"best": compute_psnr_db(deblur(short_image, long_image, linear=True).image, reference_image)}
        )
    return _append_mean_row(rows)


def _measure_cpu_time_s(function: Callable[[], object]) -> float:
    start_s = time.process_time()
    function()
    return time.process_time() - start_s


def measure_speed(data_directory: Path, cache_directory: Path | None = None) -> Iterator[TableRow]:
    """CPU time after kernel compilation, and BM3D's on the same pixels. No result is cached."""
    psf = np.load(data_directory / "stills/paper/levin_kernels.npz")["k1"]
    large_pair = simulate_paper_pair(_read_paper_image(data_directory, "lenna"), psf, 0.1, 0)
    burst = simulate_burst(read_image(data_directory / "stills/kodak/kodim23.png").pixels, 0)
    small_pair = simulate_paper_pair(_read_paper_image(data_directory, "cameraman"), psf, 0.1, 0)
    cases = {
        "Grey, 256 × 256": (
            partial(deblur, *small_pair, linear=True, threads=1),
            partial(bm3d_baseline.denoise_image, small_pair[0], 0.1),
        ),
        "Grey, 512 × 512": (
            partial(deblur, *large_pair, linear=True, threads=1),
            partial(bm3d_baseline.denoise_image, large_pair[0], 0.1),
        ),
        "Colour, 640 × 448": (
            partial(deblur, burst.short_image, burst.long_image, threads=1),
            partial(bm3d_baseline.denoise_burst, burst),
        ),
    }
    for name, (run_deblur, run_bm3d) in cases.items():
        run_deblur()
        row: TableRow = {"Pair": name, "best, s": _measure_cpu_time_s(run_deblur)}
        if bm3d_baseline.is_installed():
            row["BM3D, s"] = _measure_cpu_time_s(run_bm3d)
            row["Times as fast"] = row["BM3D, s"] / row["best, s"]
        yield row


def measure_scaling(data_directory: Path, cache_directory: Path | None = None) -> Iterator[TableRow]:
    """CPU time and peak array memory on one thread, for a simulated colour burst at three sizes."""
    scene_image = read_image(data_directory / "scenes/lake.jpg").pixels
    for upscale_factor in (1, 2, 4):
        burst = simulate_burst(
            scene_image, 0, BurstConfig(size=(1014, 760), blur_px=20, upscale_factor=upscale_factor)
        )
        tracemalloc.start()
        cpu_time_s = _measure_cpu_time_s(partial(deblur, burst.short_image, burst.long_image, threads=1))
        peak_memory_mb = tracemalloc.get_traced_memory()[1] // 10**6
        tracemalloc.stop()
        megapixels = burst.short_image[..., 0].size / 1e6
        yield {
            "Megapixels": megapixels,
            "Blur, px": 20 * upscale_factor,
            "s": cpu_time_s,
            "s/MP": cpu_time_s / megapixels,
            "MB": peak_memory_mb,
        }


BENCHMARKS: dict[str, Callable[[Path, Path | None], Iterable[TableRow]]] = {
    "paper": measure_paper_experiment,
    "bursts": measure_bursts,
    "triplets": measure_triplets,
    "captured": measure_captured_blur,
    "speed": measure_speed,
    "scaling": measure_scaling,
}
