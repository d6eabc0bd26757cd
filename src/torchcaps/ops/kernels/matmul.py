"""A matrix product for operands that already sit in cache, callable from inside a kernel."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchcaps.ops.kernels.native import Linked
from torchcaps.ops.kernels.simd import FLOATS, HALF, LANES, has_avx512
from torchcaps.ops.kernels.subroutines import typed_subroutine
from torchcaps.ops.kernels.tiles import (
    Operands,
    emit_paired_rows,
    emit_paired_terms,
    emit_tile,
    row_tiles,
)

_SIZE = types.int64
_ROWS = types.Tuple([FLOATS, _SIZE])
_STRIDED = types.Tuple([FLOATS, _SIZE, _SIZE])
_SIGNATURE = types.void(_ROWS, _STRIDED, _ROWS, types.UniTuple(_SIZE, 3), types.boolean)

# Sums as short as a capsule spend as long on addresses as on arithmetic. The usual layouts get
# a copy of the code in which those are constants. Any other takes the general code.
_SPECIAL_CASES = (
    {"depth": 8, "a_row": 8, "a_step": 1},
    {"depth": 16, "a_row": 16, "a_step": 1},
    {"a_row": 1, "a_step": 8, "b_row": LANES},
    {"a_row": 1},
    {"a_step": 1},
)


def _emit_panel(builder: Any, at: Operands, column: Any, width: int) -> None:
    """All rows of `width` columns, in the tallest tiles that fit."""
    at = at._replace(c=builder.gep(at.c, [column]), b=builder.gep(at.b, [column]))
    if has_avx512() and isinstance(at.depth, ir.Constant):
        emit_paired_terms(builder, at, width)
        return
    paired = has_avx512() and width == LANES and isinstance(at.a_row, ir.Constant)
    # Two multiply-add units of latency four need eight independent registers.
    heights = (8, 4, 2, 1) if has_avx512() else (8, 1) if width == HALF else (4, 1)
    for tile, height in row_tiles(builder, at, heights):
        if paired and height > 1:
            emit_paired_rows(builder, tile, height, width)
        else:
            emit_tile(builder, [tile], height, width)


def _emit_product(builder: Any, at: Operands) -> None:
    size = at.columns.type
    whole = builder.and_(at.columns, size(-LANES))
    with cgutils.for_range_slice(builder, size(0), whole, size(LANES)) as (column, _):
        _emit_panel(builder, at, column, LANES)
    with builder.if_then(builder.icmp_signed("<", whole, at.columns)):
        _emit_panel(builder, at, whole, HALF)


@intrinsic
def _product(typer: Any, c: Any, a: Any, b: Any, shape: Any, add: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [item for group in args[:4] for item in cgutils.unpack_tuple(builder, group)]
        at = Operands(*values, add=args[4])  # type: ignore[misc]
        done = builder.append_basic_block()
        for case in _SPECIAL_CASES:
            known = {name: at.rows.type(value) for name, value in case.items()}
            tests = [builder.icmp_signed("==", getattr(at, name), known[name]) for name in known]
            with builder.if_then(functools.reduce(builder.and_, tests)):
                _emit_product(builder, at._replace(**known))
                builder.branch(done)
        _emit_product(builder, at)
        builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return _SIGNATURE, emit


def _matmul(
    c: Any, c_row: int, a: Any, a_row: int, a_step: int, b: Any, b_row: int,
    rows: int, columns: int, depth: int, add: int,
) -> None:  # fmt: skip
    _product((c, c_row), (a, a_row, a_step), (b, b_row), (rows, columns, depth), add != 0)


_symbol = types.ExternalFunction(
    "torchcaps_matmul", types.void(*_ROWS, *_STRIDED, *_ROWS, *[_SIZE] * 4)
)


@typed_subroutine(_SIGNATURE)
def _call(c: Any, a: Any, b: Any, shape: tuple[int, int, int], add: bool) -> None:
    """c = a b, or with `add`, c += a b.

    Args:
        c: (pointer, floats from row to row).
        a: (pointer, floats from row to row, floats from column to column). Swapping the two
            strides transposes it.
        b: (pointer, floats from row to row).
        shape: Rows of c, columns of c (a multiple of `HALF`), and the length of each sum.
    """
    _symbol(c[0], c[1], a[0], a[1], a[2], b[0], b[1], shape[0], shape[1], shape[2], add)


matmul: Any = Linked(_matmul, _symbol, _call)
