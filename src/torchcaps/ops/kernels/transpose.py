"""Transposition in 8 by 8 blocks of registers, several times faster than a strided copy."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchcaps.ops.kernels.simd import (
    FLOATS,
    HALF,
    emit_load,
    emit_store,
)
from torchcaps.ops.kernels.subroutines import typed_subroutine

# Each round pairs rows this far apart and picks these lanes: one x86 instruction apiece.
_ROUNDS = (
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)
_RESULT_ORDER = (0, 2, 1, 3, 4, 6, 5, 7)


@intrinsic
def _block(typer: Any, out: Any, out_row: Any, source: Any, source_row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(pointer: Any, stride: Any, index: int) -> Any:
            return builder.gep(pointer, [builder.mul(stride, stride.type(index))])

        picks = ir.VectorType(ir.IntType(32), HALF)
        rows = [emit_load(builder, row(args[2], args[3], index), HALF) for index in range(HALF)]
        for gap, low, high in _ROUNDS:
            pairs = [(rows[index & ~gap], rows[index | gap]) for index in range(HALF)]
            rows = [
                builder.shuffle_vector(*pair, picks(high if index & gap else low))
                for index, pair in enumerate(pairs)
            ]
        for index, vector in zip(_RESULT_ORDER, rows, strict=True):
            emit_store(builder, row(args[0], args[1], index), vector)
        return context.get_dummy_value()

    return types.void(FLOATS, types.int64, FLOATS, types.int64), emit


@typed_subroutine(types.void(FLOATS, types.int64, FLOATS, types.int64, types.int64, types.int64))
def transpose(
    out: Any, out_row: int, source: Any, source_row: int, rows: int, columns: int
) -> None:
    """Write the (rows, columns) matrix `source` into `out` as (columns, rows)."""
    if rows < HALF or columns < HALF:
        for row in range(rows):
            for column in range(columns):
                out[column * out_row + row] = source[row * source_row + column]
        return
    for top in range(0, rows, HALF):
        for left in range(0, columns, HALF):
            row, column = min(top, rows - HALF), min(left, columns - HALF)  # the last overlap
            to, start = column * out_row + row, row * source_row + column
            _block(out + to, out_row, source + start, source_row)
