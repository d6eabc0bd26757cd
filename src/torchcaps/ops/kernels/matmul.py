"""A matrix product for operands that already sit in cache, callable from inside a kernel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchcaps.ops.kernels.launch import subroutine
from torchcaps.ops.kernels.simd import (
    FLOAT,
    FLOATS,
    HALF,
    LANES,
    emit_fma,
    emit_load,
    emit_splat,
    emit_store,
)

_SIZE = types.int64
_ROWS = types.Tuple([FLOATS, _SIZE])
_STRIDED = types.Tuple([FLOATS, _SIZE, _SIZE])
_SIGNATURE = types.void(_ROWS, _STRIDED, _ROWS, types.UniTuple(_SIZE, 3), types.boolean)


def _emit_tile(builder: Any, args: Any, row: Any, column: Any, height: int, width: int) -> None:
    """`height` rows by `width` columns of the result, held in registers over the whole depth."""
    c, c_row, a, a_row, a_step, b, b_row, _, _, depth, accumulate = args
    rows = [builder.add(row, row.type(offset)) for offset in range(height)]
    targets = [builder.gep(c, [builder.add(builder.mul(r, c_row), column)]) for r in rows]
    sources = [builder.gep(a, [builder.mul(r, a_row)]) for r in rows]
    zero = ir.Constant(ir.VectorType(FLOAT, width), None)
    sums = [cgutils.alloca_once_value(builder, zero) for _ in rows]
    with builder.if_then(accumulate):
        for target, total in zip(targets, sums, strict=True):
            builder.store(emit_load(builder, target, width), total)
    with cgutils.for_range(builder, depth) as loop:
        place = builder.add(builder.mul(loop.index, b_row), column)
        right = emit_load(builder, builder.gep(b, [place]), width)
        for source, total in zip(sources, sums, strict=True):
            left = builder.load(builder.gep(source, [builder.mul(loop.index, a_step)]))
            left = emit_splat(builder, left, width)
            builder.store(emit_fma(builder, left, right, builder.load(total)), total)
    for target, total in zip(targets, sums, strict=True):
        emit_store(builder, target, builder.load(total))


def _emit_columns(builder: Any, args: Any, column: Any, width: int, heights: list[int]) -> None:
    """All rows of `width` columns, in the tallest tiles that fit."""
    rows = args[7]
    start = rows.type(0)
    for height in heights:
        step = rows.type(height)
        stop = builder.sub(rows, builder.srem(builder.sub(rows, start), step))
        with cgutils.for_range_slice(builder, start, stop, step) as (row, _):
            _emit_tile(builder, args, row, column, height, width)
        start = stop


@intrinsic
def _product(typer: Any, c: Any, a: Any, b: Any, shape: Any, add: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        args = [item for group in operands[:4] for item in cgutils.unpack_tuple(builder, group)]
        args.append(operands[4])
        columns = args[8]
        size = columns.type
        whole = builder.and_(columns, size(-LANES))
        # Two multiply-add units of latency four need at least eight independent registers.
        with cgutils.for_range_slice(builder, size(0), whole, size(LANES)) as (column, _):
            _emit_columns(builder, args, column, LANES, [4, 2, 1])
        with builder.if_then(builder.icmp_signed("<", whole, columns)):
            _emit_columns(builder, args, whole, HALF, [8, 2, 1])
        return context.get_dummy_value()

    return _SIGNATURE, emit


@subroutine(_SIGNATURE)
def matmul(c: Any, a: Any, b: Any, shape: tuple[int, int, int], add: bool) -> None:
    """c = a b, or with `add`, c += a b.

    Args:
        c: (pointer, floats from row to row).
        a: (pointer, floats from row to row, floats from column to column). Swapping the two
            strides transposes it.
        b: (pointer, floats from row to row).
        shape: Rows of c, columns of c (a multiple of `HALF`), and the length of each sum.
    """
    _product(c, a, b, shape, add)
