"""Removes reference counting from a kernel's loops.

numba updates the reference count of each array that is passed to a callee with branches, even an inlined one.
Each update is an atomic operation, which on an ARM board costs as much as dozens of multiplications.
"""

from typing import TYPE_CHECKING, TypeVar

from numba.extending import intrinsic

if TYPE_CHECKING:
    Array = TypeVar("Array")

    def borrow_array(array: Array) -> Array: ...

else:

    @intrinsic
    def borrow_array(_typing_context, array):
        """Return a non-owning view of a kernel argument. The view must not outlive the kernel call."""

        def generate_code(context, builder, _signature, arguments):
            view = context.make_array(array)(context, builder, arguments[0])
            view.meminfo = view.meminfo.type(None)
            return view._getvalue()

        return array(array), generate_code
