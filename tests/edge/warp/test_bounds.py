"""Tests the warp with each plane next to a guard page, so that an out-of-bounds access raises SIGSEGV."""

import ctypes
import mmap
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from steadyedge.warp.buffer_pool import BufferPool
from steadyedge.warp.warper import CELL_SIZES_PX, Warper
from steadyedge_bridge.records import Frame
from tests.support.warp_reference import assert_matches_reference, create_noise_frame, create_similarity_mesh

GUARD_BYTES = 1 << 22
EXTREME_VALUES = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, 2.0**13, -(2.0**13), 8190.9, -8190.9]
SIZE_STRATEGY = st.tuples(st.integers(1, 150), st.integers(1, 40))


def allocate_guarded_buffer(size_bytes, align_to_end):
    accessible_bytes = -(-size_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, accessible_bytes + 2 * GUARD_BYTES), np.uint8)
    for start in 0, GUARD_BYTES + accessible_bytes:
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(GUARD_BYTES), 0) == 0
    return memory[GUARD_BYTES + (accessible_bytes - size_bytes) * align_to_end :][:size_bytes]


def copy_to_guarded_buffer(plane, padding_px, align_to_end):
    (height, width), pixel_bytes = plane.shape, plane.itemsize
    buffer = allocate_guarded_buffer(
        ((height - 1) * (width + padding_px) + width) * pixel_bytes, align_to_end
    )
    guarded_plane = as_strided(
        buffer.view(plane.dtype), plane.shape, ((width + padding_px) * pixel_bytes, pixel_bytes)
    )
    guarded_plane[:] = plane
    return guarded_plane


def iter_guarded_warps(frame, mesh, cell_px, size, padding_px=0):
    """Yield the warped planes twice: with a guard page before each buffer, then after each buffer."""
    for align_to_end in False, True:
        guarded_frame = Frame(
            *(
                copy_to_guarded_buffer(plane, padding_px, align_to_end)
                for plane in (frame.y, frame.u, frame.v)
            ),
            0,
        )
        with patch.object(
            BufferPool,
            "allocate_buffer",
            side_effect=partial(allocate_guarded_buffer, align_to_end=align_to_end),
        ):
            yield Warper().warp_frame(guarded_frame, mesh, cell_px, size)


@pytest.mark.slow
@settings(max_examples=250, deadline=None, derandomize=True, database=None)
@given(
    input_size=SIZE_STRATEGY,
    output_size=SIZE_STRATEGY,
    cell_px=st.sampled_from([16, 32, *CELL_SIZES_PX]),
    max_value=st.sampled_from([255, 255, 1023]),
    padding_px=st.sampled_from([0, 0, 5]),
    centre_fraction=st.tuples(*[st.sampled_from([0.0, 0.5, 1.0]) | st.floats(-1, 2)] * 2),
    scale=st.floats(0, 2.2) | st.floats(-70, 70),
    roll_deg=st.floats(-10, 10) | st.floats(-180, 180),
    jitter_cells=st.sampled_from([0, 0.02, 0.5, 10]),
    odd_row_offset_px=st.sampled_from([0, 0, 0, 8000, -8000]),
    extreme_entries=st.just([])
    | st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(EXTREME_VALUES)), max_size=4),
)
def test_warp_frame_with_arbitrary_mesh_stays_in_bounds(
    input_size,
    output_size,
    cell_px,
    max_value,
    padding_px,
    centre_fraction,
    scale,
    roll_deg,
    jitter_cells,
    odd_row_offset_px,
    extreme_entries,
):
    frame = create_noise_frame(input_size, max_value)
    centre_px = np.multiply(input_size, centre_fraction)
    mesh = create_similarity_mesh(output_size, cell_px, centre_px, scale, roll_deg, jitter_cells)
    mesh[1::2] += odd_row_offset_px
    for index, coordinate_px in extreme_entries:
        mesh.flat[index % mesh.size] = coordinate_px

    for planes in iter_guarded_warps(frame, mesh, cell_px, output_size, padding_px):
        if extreme_entries:
            assert all(plane.max() <= max_value for plane in planes)
        else:
            assert_matches_reference(planes, frame, mesh, cell_px, output_size)


@pytest.mark.parametrize("scale", [0.5, 1, 1.9])
@pytest.mark.parametrize("size", [(128, 32), (141, 27)])
def test_warp_frame_with_windows_at_plane_corners_stays_in_bounds(scale, size):
    frame = create_noise_frame((round(size[0] * scale), round(size[1] * scale)))
    for shift_px in product([-2.5, -0.3, 0, 0.3, 2.5], repeat=2):
        mesh = create_similarity_mesh(size, 16, np.subtract(frame.size, 1) / 2 + shift_px, scale)

        for planes in iter_guarded_warps(frame, mesh, 16, size):
            assert_matches_reference(planes, frame, mesh, 16, size)
