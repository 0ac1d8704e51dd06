"""The fast path for 8-bit pixels, based on byte shuffles.

Unless the mesh has a large rotation or minifies by 2 or more, all source pixels of a run are in a *window* of
16 bytes × 3 rows. A run then costs three loads and three shuffles instead of one load per neighbour. Each
16-byte lane of a vector processes one run.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from steadyedge.kernels.simd_int import LANE_BYTES, SHUFFLE_LANE_COUNT, IntVector, define_intrinsic
from steadyedge.warp.cpu.run_table import (
    INCREMENT_ROW,
    POSITION_BITS,
    RAMP_ROW,
    RUN_LENGTH_PX,
    STEP_BITS,
    STEP_X_ROW,
    STEP_Y_ROW,
    WINDOW_OFFSET_ROW,
    WINDOW_POSITION_ROW,
    X_ROW,
    Y_ROW,
    compute_entry_address,
    load_entries,
)

WINDOW_WIDTH, WINDOW_HEIGHT = LANE_BYTES, 3
RUNS_PER_BATCH = max(SHUFFLE_LANE_COUNT, 1) * LANE_BYTES // 4
_PREFETCH_DISTANCE_ROWS = 6


@define_intrinsic
def locate_windows(builder: Any, table: Any, run: Any, layout: Any) -> Any:
    """Advance RUNS_PER_BATCH runs by one row and locate their windows. Return a bit mask of overflows."""

    def store_entries(row: int, vector: IntVector) -> None:
        vector.store(compute_entry_address(builder, table, row, run))

    def advance_entries(row: int) -> IntVector:
        entries, increments = (
            load_entries(builder, table, row_index, run, RUNS_PER_BATCH)
            for row_index in (row, INCREMENT_ROW + row)
        )
        store_entries(row, entries + increments)
        return entries + increments

    # Add half of a Q8 unit to x, so that the later truncation to 8 bits rounds to nearest.
    x = (advance_entries(X_ROW) + (1 << POSITION_BITS - 9)).shift_right_rounded(POSITION_BITS - 12)
    y = advance_entries(Y_ROW).shift_right_signed(POSITION_BITS - 15)
    step_x = advance_entries(STEP_X_ROW).shift_right_rounded(STEP_BITS - 12)
    step_y = advance_entries(STEP_Y_ROW).shift_right_rounded(STEP_BITS - 15)
    span_x, span_y = step_x * (RUN_LENGTH_PX - 1), step_y * (RUN_LENGTH_PX - 1)

    # These clamps keep the window inside the plane for any table contents.
    width, height, stride = (x.broadcast(dimension) for dimension in cgutils.unpack_tuple(builder, layout))
    left = x.shift_right_signed(12).clamp_min(0).clamp_max(width - WINDOW_WIDTH)
    top = (y + span_y.clamp_max(0)).shift_right_signed(15).clamp_min(0).clamp_max(height - WINDOW_HEIGHT)
    store_entries(WINDOW_OFFSET_ROW, top * stride + left)

    x, y = x - (left << 12), y - (top << 15)
    positions, steps = _pack_low_halves(x, y - (1 << 15)), _pack_low_halves(step_x, step_y)
    run_parameters = positions.permute(
        (index // 2 + index % 2 * x.element_count for index in range(2 * x.element_count)), steps
    )
    run_parameters.store(compute_entry_address(builder, table, WINDOW_POSITION_ROW, builder.add(run, run)))
    # A run fits if span_x is not negative and both ends, including the right neighbour, fit in 16 bits.
    return ((x | span_x | (x + span_x + (1 << 12)) | y | (y + span_y)) >> 16).to_nonzero_mask()


@define_intrinsic
def interpolate_windows(
    builder: Any, table: Any, run: Any, stride: Any, sources: Any, target_rows: Any
) -> None:
    """Compute the pixels of SHUFFLE_LANE_COUNT runs for each of `sources`, which use the same windows."""
    if not SHUFFLE_LANE_COUNT:
        return
    run_parameters = load_entries(
        builder, table, WINDOW_POSITION_ROW, builder.add(run, run), 2 * SHUFFLE_LANE_COUNT
    ).bitcast(16)
    x, y, step_x, step_y = (
        run_parameters.permute(
            4 * (pixel // RUN_LENGTH_PX) + table_row for pixel in range(SHUFFLE_LANE_COUNT * RUN_LENGTH_PX)
        )
        for table_row in range(4)
    )
    ramp = load_entries(
        builder, table, RAMP_ROW, run.type(0), SHUFFLE_LANE_COUNT * RUN_LENGTH_PX // 2
    ).bitcast(16)
    x = x + step_x * ramp
    fraction_x_q8 = x >> 4 & 255
    column_indices = (x >> 12).bitcast(8)
    pair_indices = column_indices.permute(
        byte & ~1 for byte in range(column_indices.element_count)
    ) + column_indices.broadcast([0, 1] * ramp.element_count)

    # Each pixel interpolates between the window's middle row and either its top or its bottom row.
    y_from_middle = y + step_y * ramp
    outer_weight_q15 = y_from_middle.select_if_less(0, ramp.broadcast(0) - y_from_middle, y_from_middle)
    middle_weight_q15 = ramp.broadcast(0x8000) - outer_weight_q15

    window_offsets = [
        load_entries(builder, table, WINDOW_OFFSET_ROW, builder.add(run, run.type(lane)), 1).extract_element(
            0
        )
        for lane in range(SHUFFLE_LANE_COUNT)
    ]

    def compute_row_address(source: Any, row: int, offset: Any) -> Any:
        return builder.add(builder.add(source, builder.mul(stride, stride.type(row))), offset)

    def load_pixel_pairs(source: Any, row: int) -> IntVector:
        lanes = [
            IntVector.load(builder, compute_row_address(source, row, offset), 8, LANE_BYTES)
            for offset in window_offsets
        ]
        return IntVector.concatenate(lanes).shuffle_bytes(pair_indices).bitcast(16)

    def interpolate_pairs_q8(pairs: IntVector) -> IntVector:
        return (pairs << 8) + ((pairs >> 8) - (pairs & 255)) * fraction_x_q8

    plane_addresses = (cgutils.unpack_tuple(builder, addresses) for addresses in (sources, target_rows))
    for source, target_row in zip(*plane_addresses, strict=True):
        top_pairs, middle_pairs, bottom_pairs = (
            load_pixel_pairs(source, row) for row in range(WINDOW_HEIGHT)
        )
        outer_pairs = y_from_middle.select_if_less(0, top_pairs, bottom_pairs)
        middle_term_q7 = interpolate_pairs_q8(middle_pairs).multiply_high(middle_weight_q15)
        pixels_q7 = middle_term_q7 + interpolate_pairs_q8(outer_pairs).multiply_high(outer_weight_q15)
        # Add 64 to round to nearest, and 1 to compensate for the truncation of the two products.
        (pixels_q7 + 65 >> 7).to_width(8).store(
            builder.add(target_row, builder.mul(run, run.type(RUN_LENGTH_PX)))
        )
        _emit_prefetch(builder, compute_row_address(source, _PREFETCH_DISTANCE_ROWS, window_offsets[0]))


def _pack_low_halves(low: IntVector, high: IntVector) -> IntVector:
    """Pack the low 16 bits of each int32 of `low` and `high` into one int32."""
    low, high = low.bitcast(16), high.bitcast(16)
    return low.permute(
        (index - index % 2 + index % 2 * low.element_count for index in range(low.element_count)), high
    ).bitcast(32)


def _emit_prefetch(builder: Any, address: Any) -> None:
    """Prefetch the cache line at `address`. With roll, hardware prefetchers mispredict the rows."""
    # A prefetch cannot fault, so `address` may be outside the plane.
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    read_access, max_locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
    builder.call(
        prefetch, [builder.inttoptr(address, cgutils.voidptr_t), read_access, max_locality, data_cache]
    )
