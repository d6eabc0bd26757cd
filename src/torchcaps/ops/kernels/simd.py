"""Explicit SIMD vectors and raw pointers for Numba.

Capsule loops are 8 or 16 long, too short for LLVM's loop vectoriser, which also gives up on
`exp`. With vectors as values, a kernel says what stays in registers, and compiles quickly.
LLVM splits each vector into whatever the processor has, so all of this runs anywhere.

Inside a kernel, `pointer + n` moves n floats on, `pointer[n]` is a float, `load(pointer)` is
`LANES` floats, and `+ - * /` work lane by lane.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16  # two AVX2 registers, so that each broadcast feeds two multiply-adds
HALF = 8  # rows of a capsule are padded to a multiple of this
FLOAT = ir.FloatType()
_INT = ir.IntType(32)


class Vector(types.Type):
    """`width` floats in registers."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"torchcaps.Vector({width})")


class Floats(types.CPointer):
    """A float32 pointer that can be added to."""

    def __init__(self) -> None:
        super().__init__(types.float32)
        self.name = "torchcaps.Floats"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.width))


register_model(Floats)(models.PointerModel)
FLOATS = Floats()


@functools.cache
def has_avx512() -> bool:
    """Whether Numba compiles for 32 registers of `LANES` floats. Its cache is keyed by this."""
    return "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[-1]


@functools.cache
def is_wide_amd() -> bool:
    """Whether it compiles for an AMD processor with AVX-512."""
    return has_avx512() and cpu_target.target_context.codegen().magic_tuple()[1].startswith("znver")


def emit_load(builder: Any, pointer: Any, width: int) -> Any:
    return builder.load(builder.bitcast(pointer, ir.VectorType(FLOAT, width).as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def emit_splat(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, width), None))


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _emit_call(builder, "fmuladd", a, b, c)


def emit_lane_sum(builder: Any, vector: Any) -> Any:
    return _emit_fold(builder, vector, builder.fadd)


def _emit_fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := vector.type.count // 2) > 0:
        picks = ir.VectorType(_INT, half)
        low = builder.shuffle_vector(vector, vector, picks(list(range(half))))
        high = builder.shuffle_vector(vector, vector, picks(list(range(half, 2 * half))))
        vector = combine(low, high)
    return builder.extract_element(vector, _INT(0))


def emit_prefetch(builder: Any, pointer: Any, count: Any) -> None:
    """An address that is not mapped does no harm."""
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    with cgutils.for_range_slice(builder, count.type(0), count, count.type(LANES)) as (at, _):
        # To be read, into the second-level cache, as data.
        builder.call(function, [builder.gep(pointer, [at]), _INT(0), _INT(2), _INT(1)])


def _emit_call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    name = f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _emit_max(builder: Any, a: Any, b: Any) -> Any:
    # A NaN in `b` comes through, so that a broken input shows in the result.
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _typed_operator(context: Any) -> Callable[..., Any]:
    return lambda a, b: a if isinstance(a, Vector) and a == b else None


def _lower_operator(function: Any, instruction: str) -> None:
    type_callable(function)(_typed_operator)
    lower_builtin(function, Vector, Vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(
            *args, flags=["contract"]
        )
    )


_lower_operator(operator.add, "fadd")
_lower_operator(operator.sub, "fsub")
_lower_operator(operator.mul, "fmul")
_lower_operator(operator.truediv, "fdiv")


@type_callable(operator.add)
def _typed_offset(context: Any) -> Callable[..., Any]:
    return lambda p, n: p if isinstance(p, Floats) and isinstance(n, types.Integer) else None


@lower_builtin(operator.add, Floats, types.Integer)
def _lower_offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


def _pointer_from_address(pointer_type: Any) -> Any:
    def typed(typer: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(pointer_type))

        return pointer_type(types.int64), emit

    return intrinsic(typed)


def _loader(width: int) -> Any:
    def typed(typer: Any, pointer: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit_load(builder, args[0], width)

        return Vector(width)(FLOATS), emit

    return intrinsic(typed)


def _splatter(width: int) -> Any:
    def typed(typer: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit_splat(builder, args[0], width)

        return Vector(width)(types.float32), emit

    return intrinsic(typed)


floats = _pointer_from_address(FLOATS)
integers = _pointer_from_address(types.CPointer(types.int64))
words = _pointer_from_address(types.CPointer(types.int32))
load, load_half = _loader(LANES), _loader(HALF)
splat, splat_half = _splatter(LANES), _splatter(HALF)


@intrinsic
def store(typer: Any, pointer: Any, vector: Any) -> Any:
    """Write a vector of either width."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_store(builder, *args)
        return context.get_dummy_value()

    return types.void(FLOATS, vector), emit


@intrinsic
def stream(typer: Any, pointer: Any, vector: Any) -> Any:
    """Write a whole cache line past the caches, without reading it first. End with `fence`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = builder.bitcast(args[0], args[1].type.as_pointer())
        instruction = builder.store(args[1], target, align=4 * LANES)
        instruction.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))
        return context.get_dummy_value()

    return types.void(FLOATS, Vector(LANES)), emit


@intrinsic
def fence(typer: Any) -> Any:
    """Wait until other threads can see all that was streamed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def prefetch(typer: Any, pointer: Any, count: Any) -> Any:
    """Ask for `count` floats, without waiting for them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_prefetch(builder, *args)
        return context.get_dummy_value()

    return types.void(FLOATS, types.int64), emit


@intrinsic
def maximum(typer: Any, a: Any, b: Any) -> Any:
    """The larger value in each lane."""
    return a(a, b), lambda context, builder, signature, args: _emit_max(builder, *args)


@intrinsic
def multiply_add(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c"""
    return a(a, b, c), lambda context, builder, signature, args: emit_fma(builder, *args)


@intrinsic
def real(typer: Any, argument: Any) -> Any:
    """A kernel's argument that was passed as a float."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), emit


@intrinsic
def sqrt(typer: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_call(builder, "sqrt", *args)

    return vector(vector), emit


@intrinsic
def where(typer: Any, condition: Any, vector: Any) -> Any:
    """`vector` in the lanes where `condition` is not zero, and zero elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[0].type(None)
        return builder.select(builder.fcmp_unordered("!=", args[0], zero), args[1], zero)

    return vector(condition, vector), emit


@intrinsic
def lane_sum(typer: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return types.float32(vector), lambda context, builder, _, args: emit_lane_sum(builder, *args)


@intrinsic
def lane_max(typer: Any, vector: Any) -> Any:
    """The largest of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_fold(builder, args[0], functools.partial(_emit_max, builder))

    return types.float32(vector), emit


@intrinsic
def run_kernel(typer: Any, address: Any, arguments: Any) -> Any:
    """Run task 0 of the compiled kernel at an address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = args[0].type
        kind = ir.FunctionType(ir.VoidType(), [size, size, args[1].type])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), [size(0), size(1), args[1]])
        return context.get_dummy_value()

    return types.void(types.int64, arguments), emit


# 2^x on [-1/2, 1/2], lowest power first, interpolated at Chebyshev points. Relative error 1e-7.
_POWER_OF_TWO = (1.0000000754548972, 0.6931471880262287, 0.24022107485308208,
                 0.05550357114219461, 0.009676031918326564, 0.0013390863364533504)  # fmt: skip
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves round(x) + 127, an exponent, in the low bits


@intrinsic
def exp(typer: Any, vector: Any) -> Any:
    """e^x for x <= 0. It stops at 2^-64, since denormals slow some processors a hundredfold."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        bits = ir.VectorType(_INT, kind.count)

        def constant(value: float) -> Any:
            return kind([value] * kind.count)

        x = _emit_max(builder, constant(-64.0), builder.fmul(args[0], constant(1.4426950408889634)))
        shifted = builder.fadd(x, constant(_ROUNDER))
        fraction = builder.fsub(x, builder.fsub(shifted, constant(_ROUNDER)))
        result = constant(_POWER_OF_TWO[-1])
        for coefficient in reversed(_POWER_OF_TWO[:-1]):
            result = emit_fma(builder, result, fraction, constant(coefficient))
        whole = builder.shl(builder.bitcast(shifted, bits), bits([23] * kind.count))
        return builder.fmul(result, builder.bitcast(whole, kind))

    return vector(vector), emit
