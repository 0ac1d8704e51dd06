"""Warps a run that fits no shuffle window: large rotation, minification, plane edges or 16-bit pixels."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from steadyedge.kernels.simd_int import IntVector, define_intrinsic
from steadyedge.warp.cpu.run_table import (
    POSITION_BITS,
    RUN_LENGTH_PX,
    STEP_BITS,
    STEP_X_ROW,
    X_ROW,
    load_entries,
)

_FLOAT_VECTOR_TYPE = ir.VectorType(ir.FloatType(), RUN_LENGTH_PX)


@define_intrinsic
def gather_run(
    builder: Any, table: Any, run: Any, layout: Any, source: Any, target: Any, pixel_bytes: Any
) -> None:
    """Store the pixels of `run` at the address `target`. Each pixel loads four neighbours as two pairs."""
    with builder.if_else(builder.icmp_signed("==", pixel_bytes, pixel_bytes.type(1))) as branches:
        for bit_depth, branch in zip((8, 16), branches, strict=True):
            with branch:
                _emit_gather(bit_depth, builder, table, run, layout, source, target)


def _emit_gather(
    bit_depth: int, builder: Any, table: Any, run: Any, layout: Any, source: Any, target: Any
) -> None:
    width, height, stride = cgutils.unpack_tuple(builder, layout)

    def compute_positions(axis: int, side_px: Any) -> IntVector:
        start, step = (
            load_entries(builder, table, row + axis, run, 1).permute([0] * RUN_LENGTH_PX)
            for row in (X_ROW, STEP_X_ROW)
        )
        positions = start + step.shift_right_rounded(STEP_BITS - POSITION_BITS) * start.broadcast(
            list(range(RUN_LENGTH_PX))
        )
        # Clamp to one Q18 unit before the last pixel, so that the second neighbour is inside the plane.
        return positions.clamp_min(0).clamp_max((positions.broadcast(side_px) - 1 << POSITION_BITS) - 1)

    def to_floats(integers: IntVector) -> Any:
        return builder.sitofp(integers.value, _FLOAT_VECTOR_TYPE)

    def extract_fractions(positions: IntVector) -> Any:
        return builder.fmul(
            to_floats(positions & (1 << POSITION_BITS) - 1), _FLOAT_VECTOR_TYPE(2.0**-POSITION_BITS)
        )

    def interpolate_values(start: Any, end: Any, fraction: Any) -> Any:
        delta = builder.fmul(builder.fsub(end, start), fraction, flags=["contract"])
        return builder.fadd(start, delta, flags=["contract"])

    x, y = compute_positions(0, width), compute_positions(1, height)
    offsets = ((y >> POSITION_BITS) * y.broadcast(stride) + (x >> POSITION_BITS)) * (bit_depth // 8)

    def interpolate_row(base_address: Any) -> Any:
        pixel_pairs = IntVector.gather(builder, base_address, offsets, 2 * bit_depth).to_width(32)
        return interpolate_values(
            to_floats(pixel_pairs & (1 << bit_depth) - 1),
            to_floats(pixel_pairs >> bit_depth),
            extract_fractions(x),
        )

    next_row_address = builder.add(source, builder.mul(stride, stride.type(bit_depth // 8)))
    float_pixels = interpolate_values(
        interpolate_row(source), interpolate_row(next_row_address), extract_fractions(y)
    )
    rounded_pixels = builder.fptosi(builder.fadd(float_pixels, _FLOAT_VECTOR_TYPE(0.5)), x.value.type)
    IntVector(builder, rounded_pixels).to_width(bit_depth).store(target)
