"""A float32 SIMD vector as a numba type, which LLVM maps to AVX or NEON registers.

numba's auto-vectorizer does not vectorize loops as short as a row of a tracking window.
"""

import operator
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from steadyedge.kernels.simd_int import SHUFFLE_LANE_COUNT

FLOAT_LANE_COUNT = 16 if SHUFFLE_LANE_COUNT == 4 else 8
"""The number of float32 lanes. Without AVX-512, the tracker's accumulators would spill registers at 16."""
_LLVM_VECTOR_TYPE = ir.VectorType(ir.FloatType(), FLOAT_LANE_COUNT)
_FAST_MATH_FLAGS = ("contract", "reassoc", "nsz")

if TYPE_CHECKING:
    FloatVector = Any

    def load_vector(array: Any, index: int) -> FloatVector: ...
    def store_vector(array: Any, index: int, vector: FloatVector) -> None: ...
    def broadcast_scalar(value: float) -> FloatVector: ...
    def sum_lanes(vector: FloatVector) -> float: ...

else:

    class FloatVector(types.Type):
        def __init__(self):
            super().__init__("FloatVector")

    _FLOAT_VECTOR = FloatVector()

    @register_model(FloatVector)
    class _FloatVectorModel(models.PrimitiveModel):
        def __init__(self, manager, numba_type):
            super().__init__(manager, numba_type, _LLVM_VECTOR_TYPE)

    def _emit_vector_pointer(context, builder, signature, arguments):
        array_type = signature.args[0]
        data_pointer = context.make_array(array_type)(context, builder, arguments[0]).data
        vector_type = ir.VectorType(context.get_data_type(array_type.dtype), FLOAT_LANE_COUNT)
        return builder.bitcast(
            builder.gep(data_pointer, [arguments[1]]), vector_type.as_pointer()
        ), vector_type

    @intrinsic
    def load_vector(_typing_context, array, index):
        """Load from a flat `index` of a contiguous uint8 or float32 `array`, with no bounds check."""

        def generate_code(context, builder, signature, arguments):
            pointer, vector_type = _emit_vector_pointer(context, builder, signature, arguments)
            values = builder.load(pointer, align=1, typ=vector_type)
            return values if array.dtype == types.float32 else builder.uitofp(values, _LLVM_VECTOR_TYPE)

        return _FLOAT_VECTOR(array, types.intp), generate_code

    @intrinsic
    def store_vector(_typing_context, array, index, vector):
        """Store at a flat `index` of a contiguous float32 `array`, with no bounds check."""

        def generate_code(context, builder, signature, arguments):
            builder.store(
                arguments[2], _emit_vector_pointer(context, builder, signature, arguments)[0], align=1
            )

        return types.void(array, types.intp, _FLOAT_VECTOR), generate_code

    @intrinsic
    def broadcast_scalar(_typing_context, value):
        def generate_code(_context, builder, _signature, arguments):
            vector = builder.insert_element(_LLVM_VECTOR_TYPE(ir.Undefined), arguments[0], ir.IntType(32)(0))
            return builder.shuffle_vector(
                vector, vector, ir.VectorType(ir.IntType(32), FLOAT_LANE_COUNT)(None)
            )

        return _FLOAT_VECTOR(types.float32), generate_code

    @intrinsic
    def sum_lanes(_typing_context, vector):
        def generate_code(_context, builder, _signature, arguments):
            function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LLVM_VECTOR_TYPE])
            reduction = cgutils.get_or_insert_function(
                builder.module, function_type, f"llvm.vector.reduce.fadd.v{FLOAT_LANE_COUNT}f32"
            )
            return builder.call(reduction, [ir.FloatType()(0), arguments[0]], fastmath=_FAST_MATH_FLAGS)

        return types.float32(_FLOAT_VECTOR), generate_code

    def _register_operator(python_operator, instruction):
        @intrinsic
        def apply_operator(_typing_context, a, b):
            def generate_code(_context, builder, _signature, arguments):
                return getattr(builder, instruction)(*arguments, flags=_FAST_MATH_FLAGS)

            return _FLOAT_VECTOR(_FLOAT_VECTOR, _FLOAT_VECTOR), generate_code

        @overload(python_operator, inline="always")
        def _select_overload(a, b):
            return (lambda a, b: apply_operator(a, b)) if a == b == _FLOAT_VECTOR else None

    _register_operator(operator.add, "fadd")
    _register_operator(operator.sub, "fsub")
    _register_operator(operator.mul, "fmul")
