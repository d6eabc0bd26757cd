"""Transposition in 8 by 8 blocks of registers, several times faster than a strided copy."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import (
    FLOATS,
    HALF,
    LANES,
    emit_load,
    emit_store,
    floats,
    splat,
    store,
)
from torchcaps.ops.kernels.subroutines import typed_subroutine

# Each round pairs rows this far apart and picks these lanes: one x86 instruction apiece.
_ROUNDS = (
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)
_RESULT_ORDER = (0, 2, 1, 3, 4, 6, 5, 7)
_PIECE = 256  # columns that are moved into lanes together, to stay in the first-level cache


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


def transposed(matrices: Tensor, out: Tensor | None = None) -> Tensor:
    """A contiguous (batch, columns, rows) copy of (batch, rows, columns)."""
    batch, rows, columns = matrices.shape
    out = workspace.empty(batch, columns, rows) if out is None else out
    _transpose_each(batch, out, matrices.contiguous(), rows, columns)
    return out


def to_lanes(tensor: Tensor, batch: int) -> Tensor:
    """`batch` rows as (groups, size, LANES), with zeros in the last group's spare lanes."""
    groups, size = -(-batch // LANES), tensor.numel() // batch
    lanes = workspace.empty(groups, size, LANES)
    _swap_lanes(groups * -(-size // _PIECE), lanes, tensor.contiguous(), batch, size, True)
    return lanes


def from_lanes(lanes: Tensor, batch: int, shape: Sequence[int]) -> Tensor:
    """The reverse of `to_lanes`."""
    out = workspace.empty(*shape)
    size = out.numel() // batch
    _swap_lanes(-(-batch // LANES) * -(-size // _PIECE), lanes, out, batch, size, False)
    return out


@Kernel
def _swap_lanes(first: int, last: int, args: Any) -> None:
    batch, size = args[2], args[3]
    pieces = (size + _PIECE - 1) // _PIECE
    for task in range(first, last):
        row, column = task // pieces * LANES, task % pieces * _PIECE
        rows, columns = min(LANES, batch - row), min(_PIECE, size - column)
        lanes = floats(args[0]) + (row * size + column * LANES)
        plain = floats(args[1]) + (row * size + column)
        if not args[4]:
            transpose(plain, size, lanes, LANES, columns, rows)
            continue
        for at in range(columns if rows < LANES else 0):
            store(lanes + at * LANES, splat(0))
        transpose(lanes, LANES, plain, size, rows, columns)


@Kernel
def _transpose_each(first: int, last: int, args: Any) -> None:
    rows, columns = args[2], args[3]
    for matrix in range(first, last):
        at = matrix * rows * columns
        transpose(floats(args[0]) + at, rows, floats(args[1]) + at, columns, rows, columns)
