"""The `best` method: coarse-to-fine PSF estimation, then half-quadratic splitting (HQS) in each tile."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from steadyedge.stills.deconvolution import psf_fitting
from steadyedge.stills.deconvolution.psf_fitting import NormalEquations
from steadyedge.stills.deconvolution.tile_solver import TILE_OVERLAP_PX, IterationSchedule, TileSolver
from steadyedge.stills.exposure_pair import ExposurePair, RegistrationResult
from steadyedge.stills.linear_light import ImageArray
from steadyedge.stills.tiles import Region, TileExecutor, compute_grid_shape, list_tiles

_WIDE_PSF_SCHEDULE = IterationSchedule(threshold_count=1, wiener_count=0)
_COMPACT_PSF_SCHEDULE = IterationSchedule(threshold_count=2, wiener_count=0)
_GREY_SCHEDULE = IterationSchedule(threshold_count=2, wiener_count=1, block_matching_start=1)
_COLOUR_SCHEDULE = IterationSchedule(threshold_count=1, wiener_count=2, block_matching_start=2)
_MIN_COMPACT_ENERGY = 0.08
_MIN_LOBE_FIT_ENERGY = 0.15
"""Negative lobes are fitted above this PSF energy, which indicates a nearly stationary camera."""
_LOBE_MARGIN_PX = 2
"""The margin around the PSF's support that its negative lobes need."""
_MAX_EXTRA_ITERATION_COUNT = 4
_CONVERGENCE_TOLERANCE = 0.06
_MIN_VARIATION_ERROR = 0.12
"""Per-tile PSFs require the global PSF's median relative error to exceed this value."""
_MIN_VARIATION_SIGNIFICANCE = 3.0
"""Per-tile PSFs also require the global PSF's error to exceed this many standard errors."""
_NEIGHBOUR_WEIGHT_SCALE = 0.45
"""The squared distance, in tiles, at which a neighbour's weight is 1/e."""
_MAX_FIT_REGION_PX = 288
_UNIFORM_TILE_SIZE_PX = 320


def estimate_psfs(registration: RegistrationResult, executor: TileExecutor) -> ImageArray:
    """Return one global PSF, or one PSF for each tile."""
    grey_pair, grid_shape = registration.pair.to_grey(), registration.grid_shape
    psfs, factor = registration.initial_psfs, registration.downsample_factor
    if registration.has_gyro_psfs:
        tile_equations = _build_tile_equations(grey_pair, grid_shape, psfs, executor, _WIDE_PSF_SCHEDULE)
        return np.stack(
            [
                psf_fitting.adapt_psf(equations, psf, 1.0)
                for equations, psf in zip(tile_equations, psfs, strict=True)
            ]
        )

    tile_equations = _build_tile_equations(grey_pair.to_downsampled(factor), grid_shape, psfs, executor, None)
    global_psfs = _fit_global_psf(tile_equations, psfs)
    is_psf_varying = _is_psf_varying(tile_equations, global_psfs[0])
    if is_psf_varying:
        envelope_sigma_px = max(1.0, max(global_psfs.shape) / 30)
        psfs = _fit_tile_psfs(
            tile_equations,
            grid_shape,
            [
                psf_fitting.adapt_psf(equations, global_psfs[0], envelope_sigma_px)
                for equations in _iter_neighbourhood_equations(tile_equations, grid_shape)
            ],
        )
    else:
        psfs, grid_shape = (
            global_psfs,
            compute_grid_shape(grey_pair.shape, max(_UNIFORM_TILE_SIZE_PX, max(grey_pair.shape) / 3)),
        )

    def refine_psfs(pair: ExposurePair, psfs: ImageArray) -> ImageArray:
        tile_equations = _build_tile_equations(
            pair,
            grid_shape,
            psfs,
            executor,
            _COMPACT_PSF_SCHEDULE if _compute_energy(psfs) > _MIN_COMPACT_ENERGY else _WIDE_PSF_SCHEDULE,
        )
        return (
            _fit_tile_psfs(tile_equations, grid_shape, list(psfs))
            if is_psf_varying
            else _fit_global_psf(tile_equations, psfs)
        )

    while factor > 1:
        factor //= 2
        psfs = refine_psfs(grey_pair.to_downsampled(factor), psf_fitting.upsample_psfs(psfs))
    # A compact PSF is fast to refine, and gives the long exposure more weight, which amplifies PSF errors.
    for _ in range(
        _MAX_EXTRA_ITERATION_COUNT
        if _compute_energy(psfs) > _MIN_COMPACT_ENERGY
        else 0
        if is_psf_varying
        else 1
    ):
        previous_psfs, psfs = psfs, refine_psfs(grey_pair, psfs)
        if np.abs(psfs - previous_psfs).sum() < _CONVERGENCE_TOLERANCE * len(psfs):
            break
    if not is_psf_varying and _compute_energy(psfs) > _MIN_LOBE_FIT_ENERGY:
        psfs = psf_fitting.crop_to_support(psfs, 1, _LOBE_MARGIN_PX)
        for _ in range(2):
            tile_equations = _build_tile_equations(
                grey_pair, grid_shape, psfs, executor, _COMPACT_PSF_SCHEDULE
            )
            psfs = psf_fitting.fit_negative_lobes(
                NormalEquations.from_weighted_sum(tile_equations, np.ones(len(tile_equations))), psfs[0]
            )[None]
    return psf_fitting.crop_to_support(psfs, 1, 1)


def _compute_energy(psfs: ImageArray) -> float:
    """Return the mean sum of squares of `psfs`, which equals their power gain averaged over frequency."""
    return float((psfs**2).sum()) / len(psfs)


def _is_psf_varying(tile_equations: list[NormalEquations], global_psf: ImageArray) -> bool:
    """Return whether the tiles' residuals at `global_psf` differ significantly from their mean."""
    common_update = sum(equations.compute_residual(global_psf) for equations in tile_equations) / sum(
        equations.precision for equations in tile_equations
    )
    centred_equations = [
        NormalEquations(equations.gram, equations.right_hand_side - common_update * equations.precision)
        for equations in tile_equations
    ]
    relative_error, significance = np.median(
        [psf_fitting.estimate_psf_error(equations, global_psf) for equations in centred_equations], 0
    )
    return bool(relative_error > _MIN_VARIATION_ERROR and significance > _MIN_VARIATION_SIGNIFICANCE)


def _build_tile_equations(
    pair: ExposurePair,
    grid_shape: tuple[int, int],
    psfs: ImageArray,
    executor: TileExecutor,
    schedule: IterationSchedule | None,
) -> list[NormalEquations]:
    def build_equations(tile: Region, psf: ImageArray) -> NormalEquations:
        inset_y, inset_x = (max(length - _MAX_FIT_REGION_PX, 0) // 2 for length in tile.shape)
        solver = TileSolver(pair, tile.add_margin(-inset_y, -inset_x), psf, is_psf_provisional=True)
        return solver.build_normal_equations(solver.estimate_image(schedule) if schedule else None)

    tiles = list_tiles(pair.shape, grid_shape)
    return list(executor.map_tiles("Estimating PSFs", build_equations, tiles, _broadcast_psfs(tiles, psfs)))


def _broadcast_psfs(tiles: list[Region], psfs: ImageArray) -> ImageArray:
    return np.broadcast_to(psfs, (len(tiles), *psfs.shape[1:]))


def _fit_global_psf(tile_equations: list[NormalEquations], previous_psfs: ImageArray) -> ImageArray:
    equations = NormalEquations.from_weighted_sum(tile_equations, np.ones(len(tile_equations)))
    return psf_fitting.refine_psf(equations, psf_fitting.refine_psf(equations, previous_psfs[0]))[None]


def _iter_neighbourhood_equations(
    tile_equations: list[NormalEquations], grid_shape: tuple[int, int]
) -> Iterator[NormalEquations]:
    """Yield the Gaussian-weighted sum around each tile, so that neighbours constrain textureless tiles."""
    positions = np.indices(grid_shape).reshape(2, -1).T
    return (
        NormalEquations.from_weighted_sum(
            tile_equations, np.exp(-((positions - position) ** 2).sum(1) / _NEIGHBOUR_WEIGHT_SCALE)
        )
        for position in positions
    )


def _fit_tile_psfs(
    tile_equations: list[NormalEquations], grid_shape: tuple[int, int], previous_psfs: list[ImageArray]
) -> ImageArray:
    tile_inputs = zip(
        tile_equations, _iter_neighbourhood_equations(tile_equations, grid_shape), previous_psfs, strict=True
    )
    return np.stack(
        [
            psf_fitting.adapt_psf(
                equations,
                psf_fitting.refine_psf(neighbourhood, psf_fitting.refine_psf(neighbourhood, psf)),
                1.0,
            )
            for equations, neighbourhood, psf in tile_inputs
        ]
    )


def restore_image(
    registration: RegistrationResult, psfs: ImageArray, executor: TileExecutor
) -> tuple[ImageArray, float]:
    """Return the restored planes, and the fraction of their area that uses the long exposure."""
    pair, has_tile_psfs = registration.pair, len(psfs) > 1
    tiles = list_tiles(
        pair.shape,
        registration.grid_shape if has_tile_psfs else compute_grid_shape(pair.shape, _UNIFORM_TILE_SIZE_PX),
    )
    restored_planes, fused_area_px = np.zeros(pair.shape, pair.short_planes.dtype), 0.0
    restore_tile = partial(_restore_tile, pair, has_tile_psfs or not registration.warp.is_translation)
    for region, planes, area_px in executor.map_tiles(
        "Restoring", restore_tile, tiles, _broadcast_psfs(tiles, psfs)
    ):
        restored_planes[region.slices] += planes
        fused_area_px += area_px
    return restored_planes, fused_area_px / restored_planes[0].size


def _restore_tile(
    pair: ExposurePair, is_psf_varying: bool, tile: Region, psf: ImageArray
) -> tuple[Region, ImageArray, float]:
    solver = TileSolver(
        pair, tile, psf_fitting.crop_to_support(psf[None], 1, 1)[0], is_psf_varying=is_psf_varying
    )
    planes, fusion_weights = solver.blend_with_fallback(
        solver.estimate_image(_GREY_SCHEDULE if len(pair.short_planes) == 1 else _COLOUR_SCHEDULE)
    )
    blend_weights = tile.compute_blend_weights(TILE_OVERLAP_PX, pair.shape)
    return solver.output_region, planes * blend_weights, float((fusion_weights * blend_weights).sum())
