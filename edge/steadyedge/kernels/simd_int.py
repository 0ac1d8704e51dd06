"""LLVM integer vectors with Python operators, for writing numba intrinsics.

All operations are portable except `IntVector.shuffle_bytes`. A lane is a 128-bit part of a register.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

LANE_BYTES = 16
_TARGET_TRIPLE, TARGET_CPU_NAME, _TARGET_FEATURES = cpu_target.target_context.codegen().magic_tuple()


def _select_shuffle_intrinsic() -> tuple[str, int]:
    if _TARGET_TRIPLE.startswith(("aarch64", "arm64")):
        return "llvm.aarch64.neon.tbl1.v16i8", 1
    for feature, intrinsic_name, lane_count in (
        ("+avx512bw", "llvm.x86.avx512.pshuf.b.512", 4),
        ("+avx2", "llvm.x86.avx2.pshuf.b", 2),
        ("+ssse3", "llvm.x86.ssse3.pshuf.b.128", 1),
    ):
        if feature in _TARGET_FEATURES.split(","):
            return intrinsic_name, lane_count
    return "", 0


SHUFFLE_INTRINSIC, SHUFFLE_LANE_COUNT = _select_shuffle_intrinsic()
"""The byte-shuffle instruction of numba's target CPU, and its number of 16-byte lanes (0 if it has none)."""


def _create_operator(instruction: str) -> Callable[["IntVector", "IntVector | int"], "IntVector"]:
    def apply_operator(self: "IntVector", other: "IntVector | int") -> "IntVector":
        return IntVector(
            self.builder, getattr(self.builder, instruction)(self.value, self._to_operand(other))
        )

    return apply_operator


@dataclass(frozen=True)
class IntVector:
    """A vector of integers with wrapping arithmetic. `>>` is a logical shift."""

    builder: Any
    value: Any

    __add__ = _create_operator("add")
    __sub__ = _create_operator("sub")
    __mul__ = _create_operator("mul")
    __and__ = _create_operator("and_")
    __or__ = _create_operator("or_")
    __lshift__ = _create_operator("shl")
    __rshift__ = _create_operator("lshr")
    shift_right_signed = _create_operator("ashr")

    @classmethod
    def load(cls, builder: Any, address: Any, bit_width: int, element_count: int) -> "IntVector":
        pointer = builder.inttoptr(address, ir.VectorType(ir.IntType(bit_width), element_count).as_pointer())
        return cls(builder, builder.load(pointer, align=1))

    @classmethod
    def concatenate(cls, vectors: Sequence["IntVector"]) -> "IntVector":
        """Concatenate `vectors`, which must have one type. Their number must be a power of two."""
        if len(vectors) == 1:
            return vectors[0]
        low_half, high_half = (
            cls.concatenate(vectors[: len(vectors) // 2]),
            cls.concatenate(vectors[len(vectors) // 2 :]),
        )
        return low_half.permute(range(2 * low_half.element_count), high_half)

    @classmethod
    def gather(cls, builder: Any, address: Any, offsets: "IntVector", bit_width: int) -> "IntVector":
        """Load one integer from each of the byte `offsets` relative to `address`."""
        vector = ir.Constant(ir.VectorType(ir.IntType(bit_width), offsets.element_count), 0)
        for index in range(offsets.element_count):
            pointer = builder.inttoptr(
                builder.add(address, offsets.extract_element(index)), ir.IntType(bit_width).as_pointer()
            )
            vector = builder.insert_element(vector, builder.load(pointer, align=1), cgutils.int32_t(index))
        return cls(builder, vector)

    @property
    def bit_width(self) -> int:
        return int(self.value.type.element.width)

    @property
    def element_count(self) -> int:
        return int(self.value.type.count)

    def store(self, address: Any) -> None:
        self.builder.store(self.value, self.builder.inttoptr(address, self.value.type.as_pointer()), align=1)

    def extract_element(self, index: int) -> Any:
        """Return element `index`, zero-extended to the pointer width."""
        return self.builder.zext(
            self.builder.extract_element(self.value, cgutils.int32_t(index)), cgutils.intp_t
        )

    def broadcast(self, values: Any) -> "IntVector":
        """Return a vector of this type from an int, a list with one int per element, or an LLVM scalar."""
        if isinstance(values, int | list):
            return IntVector(self.builder, ir.Constant(self.value.type, values))
        scalar = self.builder.trunc(values, self.value.type.element)
        vector = self.builder.insert_element(self.broadcast(0).value, scalar, cgutils.int32_t(0))
        return IntVector(self.builder, vector).permute([0] * self.element_count)

    def permute(self, indices: Iterable[int], other: "IntVector | None" = None) -> "IntVector":
        """Select the elements at constant `indices` of this vector concatenated with `other`."""
        index_list = list(indices)
        mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(index_list)), index_list)
        return IntVector(self.builder, self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def shuffle_bytes(self, indices: "IntVector") -> "IntVector":
        """Select the bytes at `indices` (0 to 15) within each lane. No index value accesses memory."""
        function_type = ir.FunctionType(self.value.type, [self.value.type] * 2)
        shuffle = cgutils.get_or_insert_function(self.builder.module, function_type, SHUFFLE_INTRINSIC)
        return IntVector(self.builder, self.builder.call(shuffle, [self.value, indices.value]))

    def bitcast(self, bit_width: int) -> "IntVector":
        """Reinterpret the bytes as integers of `bit_width`."""
        vector_type = ir.VectorType(ir.IntType(bit_width), self.element_count * self.bit_width // bit_width)
        return IntVector(self.builder, self.builder.bitcast(self.value, vector_type))

    def to_width(self, bit_width: int) -> "IntVector":
        """Zero-extend or truncate each element to `bit_width`."""
        emit_cast = self.builder.zext if bit_width > self.bit_width else self.builder.trunc
        return IntVector(
            self.builder, emit_cast(self.value, ir.VectorType(ir.IntType(bit_width), self.element_count))
        )

    def shift_right_rounded(self, bit_count: int) -> "IntVector":
        return (self + (1 << bit_count - 1)).shift_right_signed(bit_count)

    def multiply_high(self, other: "IntVector") -> "IntVector":
        """Return the upper half of the unsigned product."""
        return (
            self.to_width(2 * self.bit_width) * other.to_width(2 * self.bit_width) >> self.bit_width
        ).to_width(self.bit_width)

    def select_if_less(
        self, limit: "IntVector | int", if_true: "IntVector | int", if_false: "IntVector | int"
    ) -> "IntVector":
        """Select elementwise by the signed comparison `self < limit`."""
        condition = self.builder.icmp_signed("<", self.value, self._to_operand(limit))
        return IntVector(
            self.builder,
            self.builder.select(condition, self._to_operand(if_true), self._to_operand(if_false)),
        )

    def clamp_max(self, limit: "IntVector | int") -> "IntVector":
        return self.select_if_less(limit, self, limit)

    def clamp_min(self, limit: "IntVector | int") -> "IntVector":
        return self.select_if_less(limit, limit, self)

    def to_nonzero_mask(self) -> Any:
        """Return a scalar in which bit n is set if element n is nonzero."""
        flags = self.builder.icmp_unsigned("!=", self.value, self._to_operand(0))
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(self.element_count)), cgutils.intp_t)

    def _to_operand(self, other: "IntVector | int") -> Any:
        return (other if isinstance(other, IntVector) else self.broadcast(other)).value


def define_intrinsic(emit_code: Callable[..., Any]) -> Callable[..., int]:
    """Make `emit_code(builder, *arguments)` callable from kernels. Arguments are int64 or tuples of int64."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_code(builder, *cgutils.unpack_tuple(builder, arguments[0])) or cgutils.intp_t(0)

    def resolve_signature(_context: Any, *argument_types: Any) -> Any:
        return types.intp(
            types.StarArgTuple.from_types(
                [types.unliteral(argument_type) for argument_type in argument_types]
            )
        ), generate_code

    return intrinsic(resolve_signature)  # type: ignore[no-any-return]
