"""Inputs for the warp's tests, and a float64 reference implementation."""

import numpy as np

from steadyedge_bridge.records import Frame


def create_noise_frame(size, max_value=255, seed=0):
    """Return a frame of binary noise, which maximizes the pixel error for a given position error."""
    rng = np.random.default_rng(seed)
    chroma_shape = (size[1] + 1) // 2, (size[0] + 1) // 2
    dtype = np.uint8 if max_value < 256 else np.uint16
    shapes = size[::-1], chroma_shape, chroma_shape
    return Frame(*(rng.integers(0, 2, shape, dtype) * dtype(max_value) for shape in shapes), 0)


def create_similarity_mesh(size, cell_px, centre_px, scale=0.8, roll_deg=0.0, jitter_cells=0.0, seed=0):
    """Return a mesh that samples the input about `centre_px`, at `scale` input pixels per output pixel."""
    x, y = np.meshgrid(*(np.arange(-(-side // cell_px) + 1) * cell_px - (side - 1) / 2 for side in size))
    positions = (x + 1j * y) * scale * np.exp(1j * np.radians(roll_deg))
    nodes_px = np.stack([positions.real, positions.imag], axis=-1) + centre_px
    jitter_px = np.random.default_rng(seed).normal(0, jitter_cells * cell_px, nodes_px.shape)
    return (nodes_px + jitter_px).astype(np.float32)


def _sample_bilinear(grid, x, y):
    x, y = np.clip(x, 0, grid.shape[1] - 1), np.clip(y, 0, grid.shape[0] - 1)
    left, top = x.astype(int), y.astype(int)
    grid = np.pad(grid.astype(float), (0, 1))
    top_values, bottom_values = (
        grid[row, left] * (left + 1 - x) + grid[row, left + 1] * (x - left) for row in (top, top + 1)
    )
    return top_values * (top + 1 - y) + bottom_values * (y - top)


def _compute_reference_planes(frame, mesh, cell_px, size):
    def warp_plane(plane, subsampling, site_y):
        x, y = np.meshgrid(np.arange(0, size[0], subsampling), np.arange(0, size[1], subsampling) + site_y)
        source_x, source_y = (_sample_bilinear(mesh[..., axis], x / cell_px, y / cell_px) for axis in (0, 1))
        return _sample_bilinear(plane, source_x / subsampling, (source_y - site_y) / subsampling)

    return warp_plane(frame.y, 1, 0), warp_plane(frame.u, 2, 0.5), warp_plane(frame.v, 2, 0.5)


def assert_matches_reference(planes, frame, mesh, cell_px, size):
    for plane, expected_plane in zip(
        planes, _compute_reference_planes(frame, mesh, cell_px, size), strict=True
    ):
        assert plane.shape == expected_plane.shape
        assert plane.dtype == frame.y.dtype
        assert np.abs(plane - np.rint(expected_plane)).max() <= 1
        if plane.size > 10_000:
            assert abs(np.mean(plane - expected_plane)) < 0.1
