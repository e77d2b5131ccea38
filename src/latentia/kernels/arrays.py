"""New arrays inside kernels. They start on a cache line, so that no vector straddles two.

Numba's own `np.empty` would also compile a function for each shape and type that it is given.
"""

from collections.abc import Callable
from typing import Any, cast

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from latentia.data.types import Array
from latentia.kernels.compiler import allocator
from latentia.kernels.simd import instruction

_CACHE_LINE = 64  # bytes


def _allocator(*, is_zeroed: bool) -> Callable[..., Array]:
    def allocate(_: Any, shape: Any, dtype: Any = None) -> Any:
        scalar = types.float64 if dtype is None else dtype.dtype
        is_tuple = isinstance(shape, types.BaseTuple)
        kind = types.Array(scalar, len(shape) if is_tuple else 1, "C")

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sizes = cgutils.unpack_tuple(builder, values[0], kind.ndim) if is_tuple else values[:1]
            strides = [
                context.get_constant(
                    types.intp, context.get_abi_sizeof(context.get_data_type(scalar))
                )
            ]
            for size in reversed(sizes):
                strides.insert(0, builder.mul(size, strides[0]))
            n_bytes = strides.pop(0)
            memory = context.nrt.meminfo_alloc_aligned(builder, n_bytes, _CACHE_LINE)
            data = context.nrt.meminfo_data(builder, memory)
            if is_zeroed:
                cgutils.memset(builder, data, n_bytes, 0)
            array = context.make_array(kind)(context, builder)
            data = builder.bitcast(data, array.data.type)
            populate_array(array, data, sizes, strides, strides[-1], memory)
            return array._getvalue()  # noqa: SLF001 (as in Numba's manual)

        shape = types.UniTuple(types.intp, kind.ndim) if is_tuple else types.intp
        return kind(shape, dtype or types.none), emit

    return cast(Callable[..., Array], allocator(instruction(allocate)))


# Each takes a size or a shape, and a type of number if that is not float64.
empty, zeros = _allocator(is_zeroed=False), _allocator(is_zeroed=True)
