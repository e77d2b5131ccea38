"""Vector values for Numba, so that a kernel decides what stays in registers.

`load` gives one register and `load_pair` two. `load_wide` gives a number that follows the host, so
that a tile written once fits the 32 registers of AVX-512 and NEON and the 16 of AVX2.
Arithmetic mixes vectors and scalars. Loads and stores take flat indices into C-contiguous arrays,
and are checked only under `NUMBA_BOUNDSCHECK=1`.
"""

import math
import operator
import platform
from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _features() -> list[str]:
    """The CPU features of Numba's target. They lack AVX where Numba distrusts the processor's report."""
    features = config.CPU_FEATURES
    return str(codegen.get_host_cpu_features() if features is None else features).split(",")


_FEATURES = _features()


def _registers() -> tuple[int, int]:
    """The bytes in a vector register, and how many registers there are."""
    if "+avx512f" in _FEATURES:
        return 64, 32
    if "+avx" in _FEATURES:
        return 32, 16
    return 16, 32 if platform.machine().lower() in ("arm64", "aarch64") else 16


BYTES, REGISTERS = _registers()
WIDE_BYTES = BYTES * REGISTERS // 8  # four wide values fill half of the registers
LANES, WIDE = BYTES // 8, WIDE_BYTES // 8  # float64 values in a register and in a wide value

# The instruction that multiplies 16-bit integers and adds neighbours, if the target has one.
_FEATURE, _NAME = (
    ("+avx512bw", "avx512.pmaddw.d.512") if BYTES == 64 else ("+avx2", "avx2.pmadd.wd")
)
PAIRWISE = _NAME if _FEATURE in _FEATURES else None

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    """The Numba type of a SIMD vector with `lanes` values of `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        scalar = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(scalar, kind.lanes))


register_model(Vector)(_VectorModel)


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a Numba `intrinsic`: `definition` takes types and returns a signature and an emitter."""
    return cast(Callable[..., Any], intrinsic(definition))


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    """A pointer to `lanes` items of an array, from a flat index."""
    view = context.make_array(kind)(context, builder, array)
    if config.BOUNDSCHECK:
        for end in (index, builder.add(index, index.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, view.nitems)
    vector = context.get_value_type(Vector(kind.dtype, lanes))
    return builder.bitcast(builder.gep(view.data, [index]), vector.as_pointer())


def repeat_first_lane(builder: Any, vector: Any, lanes: int) -> Any:
    """A vector that repeats the first lane of `vector` in each of its `lanes`."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, lanes)(None))


def broadcast(context: Any, builder: Any, value: Any, kind: Any, to: Vector) -> Any:
    """A scalar repeated in every lane of the vector type `to`. A vector is returned as it is."""
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, to.dtype)
    first = builder.insert_element(context.get_value_type(to)(ir.Undefined), scalar, _I32(0))
    return repeat_first_lane(builder, first, to.lanes)


def _call(builder: Any, name: str, result: Any, arguments: Sequence[Any], **flags: Any) -> Any:
    """Emit a call to the LLVM intrinsic of this name, for the type of the last argument."""
    vector = arguments[-1].type
    bits = 64 if isinstance(vector.element, ir.DoubleType) else 32
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{vector.count}f{bits}"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **flags)


def _vector_among(kinds: Sequence[Any]) -> Vector | None:
    """The vector type among these types, or None unless there is exactly one."""
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _lanewise(kinds: Sequence[Any], emit: Callable[..., Any], result: Any = None) -> Any:
    """The signature and emitter of an operation on vectors of one type, and scalars."""
    vector = _vector_among(kinds)
    if vector is None:
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(broadcast(context, builder, *pair, vector) for pair in pairs))

    return (result or vector)(*kinds), lower


def _define_operator(function: Any, name: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, emit = _lanewise(signature.args, lambda builder, a, b: getattr(builder, name)(a, b))
        return emit(context, builder, signature, values)

    type_callable(function)(lambda _: lambda a, b: _vector_among((a, b)))
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _loader(size: int) -> Callable[..., Any]:
    """Define an instruction that loads a vector of `size` bytes from a flat index of an array."""

    def load(_: Any, array: Any, index: Any) -> Any:
        lanes = size * 8 // array.dtype.bitwidth

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(
                address(context, builder, array, values[0], values[1], lanes), align=4
            )

        return (Vector(array.dtype, lanes)(array, types.intp), emit) if array.is_c_contig else None

    return instruction(load)


def _splatter(size: int) -> Callable[..., Any]:
    """Define an instruction that repeats a scalar across a vector of `size` bytes."""

    def splat(_: Any, scalar: Any) -> Any:
        vector = Vector(scalar, size * 8 // scalar.bitwidth)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return broadcast(context, builder, values[0], scalar, vector)

        return vector(scalar), emit

    return instruction(splat)


@instruction
def cell(_: Any, array: Any, index: Any) -> Any:
    """One number, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = address(context, builder, array, values[0], values[1], 1)
        return builder.load(builder.bitcast(pointer, pointer.type.pointee.element.as_pointer()))

    return (array.dtype(array, types.intp), emit) if array.is_c_contig else None


load, load_pair, load_wide = map(_loader, (BYTES, 2 * BYTES, WIDE_BYTES))
splat, splat_pair, splat_wide = map(_splatter, (BYTES, 2 * BYTES, WIDE_BYTES))


@instruction
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = address(context, builder, array, values[0], values[1], value.lanes)
        builder.store(values[2], pointer, align=4)

    fits = array.is_c_contig and array.mutable and array.dtype == value.dtype
    return (types.void(array, types.intp, value), emit) if fits else None


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, "fmuladd", a.type, [a, b, c])


def emit_if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@instruction
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """The multiply-add a * b + c in each lane."""
    return _lanewise((a, b, c), emit_fma)


@instruction
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` in the lanes where a < b, and `otherwise` in the rest, which include NaN."""
    return _lanewise((a, b, then, otherwise), emit_if_less)


@instruction
def smaller(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; b where either is NaN."""
    return _lanewise((a, b), lambda builder, a, b: emit_if_less(builder, a, b, a, b))


@instruction
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; b where either is NaN."""
    return _lanewise((a, b), lambda builder, a, b: emit_if_less(builder, b, a, a, b))


@instruction
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise((a,), lambda builder, a: _call(builder, "sqrt", a.type, [a]))


@instruction
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, a: Any) -> Any:
        scalar = a.type.element
        return _call(builder, "vector.reduce.fadd", scalar, [scalar(-0.0), a], fastmath=["reassoc"])

    return _lanewise((a,), emit, a.dtype)


@instruction
def lanes_less(_: Any, a: Any, b: Any) -> Any:
    """An integer with bit i set where a < b in lane i."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
        return builder.zext(bits, _I64)

    return _lanewise((a, b), emit, types.int64)


@instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return bits(bits), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)


@instruction
def count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, values: builder.ctpop(values[0])


def _constant(kind: Any, value: float) -> Any:
    return kind([value] * kind.count)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    result = _constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = emit_fma(builder, result, x, _constant(x.type, coefficient))
    return result


_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a biased exponent in the low bits
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # log 2; high * n is exact


@instruction
def exp(_: Any, x: Any) -> Any:
    """The exponential of float64 lanes within +-708. Other lanes get no meaningful value."""

    def emit(builder: Any, x: Any) -> Any:
        real = x.type
        integer = ir.VectorType(_I64, x.type.count)
        biased = emit_fma(builder, x, _constant(real, 1 / math.log(2)), _constant(real, _ROUNDER))
        n = builder.fsub(biased, _constant(real, _ROUNDER))
        rest = emit_fma(builder, n, _constant(real, -_LOG2_HIGH), x)
        rest = emit_fma(builder, n, _constant(real, -_LOG2_LOW), rest)
        power = builder.shl(builder.bitcast(biased, integer), _constant(integer, 52))
        series = _polynomial(builder, rest, [1 / math.factorial(i) for i in range(13)])
        return builder.fmul(series, builder.bitcast(power, real))

    return _lanewise((x,), emit)


@instruction
def log(_: Any, x: Any) -> Any:
    """The logarithm of positive, normal float64 lanes: x = m 2^n with m near 1, and log m by atanh."""

    def emit(builder: Any, x: Any) -> Any:
        real = x.type
        integer = ir.VectorType(_I64, x.type.count)
        bits = builder.bitcast(x, integer)
        above_root_half = builder.sub(bits, _constant(integer, 0x3FE6A09E667F3BCD))
        n = builder.ashr(above_root_half, _constant(integer, 52))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, _constant(integer, 52))), real)
        one = _constant(real, 1.0)
        s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
        series = _polynomial(builder, builder.fmul(s, s), [2 / (2 * i + 1) for i in range(10)])
        n = builder.sitofp(builder.trunc(n, ir.VectorType(_I32, real.count)), real)
        return emit_fma(builder, n, _constant(real, math.log(2)), builder.fmul(s, series))

    return _lanewise((x,), emit)
