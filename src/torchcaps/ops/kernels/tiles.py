"""The instructions of a matrix product's tiles, c = a b or c += a b.

AVX-512 does two multiply-adds in the time of one load, and a capsule's products have only one
vector of columns. So the paired tiles load two floats of a at once, and work on vectors twice as
wide, in which the two alternate.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from torchcaps.ops.kernels.simd import FLOAT, emit_fma, emit_load, emit_splat, emit_store


class Operands(NamedTuple):
    """LLVM values. Strides are in floats."""

    c: Any
    c_row: Any
    a: Any
    a_row: Any
    a_step: Any
    b: Any
    b_row: Any
    rows: Any
    columns: Any
    depth: Any
    add: Any


def moved(builder: Any, pointer: Any, stride: Any, count: Any) -> Any:
    count = stride.type(count) if isinstance(count, int) else count
    return builder.gep(pointer, [builder.mul(stride, count)])


def row_tiles(builder: Any, at: Operands, heights: Sequence[int]) -> Iterator[tuple[Operands, int]]:
    """A tile and its height, inside a loop for each of `heights`, which are falling powers of 2."""
    size = at.rows.type
    start = size(0)
    for height in heights:
        stop = builder.and_(at.rows, size(-height))
        with cgutils.for_range_slice(builder, start, stop, size(height)) as (row, _):
            c, a = moved(builder, at.c, at.c_row, row), moved(builder, at.a, at.a_row, row)
            yield at._replace(c=c, a=a), height
        start = stop


def emit_tile(builder: Any, panels: Sequence[Operands], height: int, width: int) -> list[Any]:
    """The first `height` rows and `width` columns, held in registers over the whole depth.

    The `panels` are products that differ in b and c alone, and so share each load of a.
    It returns the vectors that it stores.
    """
    at = panels[0]
    targets = [moved(builder, one.c, at.c_row, row) for row in range(height) for one in panels]
    zero = ir.Constant(ir.VectorType(FLOAT, width), None)
    sums = [cgutils.alloca_once_value(builder, zero) for _ in targets]
    with builder.if_then(at.add):
        for target, total in zip(targets, sums, strict=True):
            builder.store(emit_load(builder, target, width), total)

    def step(index: Any) -> None:
        rights = [
            emit_load(builder, moved(builder, one.b, at.b_row, index), width) for one in panels
        ]
        column = moved(builder, at.a, at.a_step, index)
        for row in range(height):
            left = emit_splat(builder, builder.load(moved(builder, column, at.a_row, row)), width)
            for right, total in zip(rights, sums[row * len(panels) :], strict=False):
                builder.store(emit_fma(builder, left, right, builder.load(total)), total)

    if isinstance(at.depth, ir.Constant):
        for index in range(at.depth.constant):
            step(index)
    else:
        with cgutils.for_range(builder, at.depth) as loop:
            step(loop.index)
    for target, total in zip(targets, sums, strict=True):
        emit_store(builder, target, builder.load(total))
    return [builder.load(total) for total in sums]


def _pick(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _zipped(builder: Any, a: Any, b: Any) -> Any:
    count = a.type.count
    return _pick(builder, a, b, [lane // 2 + lane % 2 * count for lane in range(2 * count)])


def _unzipped(builder: Any, both: Any) -> list[Any]:
    return [_pick(builder, both, both, range(first, both.type.count, 2)) for first in range(2)]


def _pair(builder: Any, pointer: Any, width: int) -> Any:
    """Two floats, `width` times over, in one load."""
    both = builder.load(builder.bitcast(pointer, ir.DoubleType().as_pointer()), align=4)
    return builder.bitcast(emit_splat(builder, both, width), ir.VectorType(FLOAT, 2 * width))


def _emit_results(builder: Any, at: Operands, rows: Sequence[Any]) -> None:
    targets = [moved(builder, at.c, at.c_row, row) for row in range(len(rows))]
    with builder.if_else(at.add) as (adding, storing):
        with adding:
            for target, row in zip(targets, rows, strict=True):
                earlier = emit_load(builder, target, row.type.count)
                emit_store(builder, target, builder.fadd(row, earlier))
        with storing:
            for target, row in zip(targets, rows, strict=True):
                emit_store(builder, target, row)


def emit_paired_terms(builder: Any, at: Operands, width: int) -> None:
    """All rows, for a constant, even depth and an `a_step` of 1. All of b stays in registers.

    Even and odd terms of a sum have lanes of their own.
    """
    starts = [moved(builder, at.b, at.b_row, k) for k in range(at.depth.constant)]
    rows = [emit_load(builder, start, width) for start in starts]
    rights = [_zipped(builder, *pair) for pair in zip(rows[::2], rows[1::2], strict=True)]
    for tile, height in row_tiles(builder, at, (4, 1)):
        sums = [rights[0].type(None)] * height
        for (k, right), row in product(enumerate(rights), range(height)):
            term = moved(builder, moved(builder, tile.a, at.a_row, row), at.a_step, 2 * k)
            sums[row] = emit_fma(builder, _pair(builder, term, width), right, sums[row])
        _emit_results(builder, tile, [builder.fadd(*_unzipped(builder, one)) for one in sums])


def emit_paired_rows(builder: Any, at: Operands, height: int, width: int) -> None:
    """`emit_tile` for an `a_row` of 1. Even and odd rows have lanes of their own."""
    zero = ir.Constant(ir.VectorType(FLOAT, 2 * width), None)
    sums = [cgutils.alloca_once_value(builder, zero) for _ in range(height // 2)]
    with cgutils.for_range(builder, at.depth) as loop:
        right = emit_load(builder, moved(builder, at.b, at.b_row, loop.index), width)
        right, a = _zipped(builder, right, right), moved(builder, at.a, at.a_step, loop.index)
        for k, total in enumerate(sums):
            left = _pair(builder, moved(builder, a, at.a_row, 2 * k), width)
            builder.store(emit_fma(builder, left, right, builder.load(total)), total)
    rows = [row for total in sums for row in _unzipped(builder, builder.load(total))]
    _emit_results(builder, at, rows)
