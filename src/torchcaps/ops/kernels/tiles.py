"""The instructions of a matrix product's tiles, c = a b or c += a b.

AVX-512 does two multiply-adds in the time of one load, and a capsule's products have only one
vector of columns. So the paired tiles load two floats of a at once, into vectors in which the two
alternate.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from torchcaps.ops.kernels.simd import FLOAT, emit_fma, emit_load, emit_splat, emit_store


class Operands(NamedTuple):
    """LLVM values. Strides are in floats.

    With `runs`, a row of a is so many runs of `depth`, `a_run` apart. b has the rows for all.
    """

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
    runs: Any = None
    a_run: Any = None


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


def _runs(builder: Any, panels: Sequence[Operands]) -> Iterator[Sequence[Operands]]:
    """The operands of one run, inside a loop over all."""
    at = panels[0]
    if at.runs is None:
        yield panels
        return
    with cgutils.for_range(builder, at.runs) as loop:
        a, row = moved(builder, at.a, at.a_run, loop.index), builder.mul(at.depth, loop.index)
        yield [one._replace(a=a, b=moved(builder, one.b, at.b_row, row)) for one in panels]


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> None:
    builder.store(emit_fma(builder, left, right, builder.load(total)), total)


def _rights(builder: Any, panels: Sequence[Operands], index: Any, width: int) -> list[Any]:
    return [emit_load(builder, moved(builder, one.b, one.b_row, index), width) for one in panels]


def _emit_term(builder: Any, panels: Sequence[Operands], sums: Any, index: Any, width: int) -> None:
    at, rights = panels[0], _rights(builder, panels, index, width)
    column = moved(builder, at.a, at.a_step, index)
    for row, totals in enumerate(sums):
        left = emit_splat(builder, builder.load(moved(builder, column, at.a_row, row)), width)
        for right, total in zip(rights, totals, strict=True):
            _add_product(builder, total, left, right)


def _emit_two_terms(
    builder: Any, panels: Sequence[Operands], sums: Any, crossed: Any, index: Any, width: int
) -> None:
    """Even lanes see the first term of a, and odd lanes the second.

    So a lane adds one term of its own column to `sums`, and one of its neighbour's to `crossed`.
    """
    at, following = panels[0], builder.add(index, index.type(1))
    rows = [_rights(builder, panels, k, width) for k in (index, following)]
    rights = [
        _pick(builder, first, second, [(lane ^ swap) + lane % 2 * width for lane in range(width)])
        for swap in range(2)
        for first, second in zip(*rows, strict=True)
    ]
    column = builder.gep(at.a, [index])
    for row, (totals, others) in enumerate(zip(sums, crossed, strict=True)):
        left = _pair(builder, moved(builder, column, at.a_row, row), width // 2)
        for right, total in zip(rights, totals + others, strict=True):
            _add_product(builder, total, left, right)


def _emit_pairs(builder: Any, panels: Sequence[Operands], sums: Any, end: Any, width: int) -> None:
    """Add the terms before `end`, which is even."""
    crossed = _zeros(builder, len(sums), len(panels), width)
    for run in _runs(builder, panels):
        with cgutils.for_range_slice(builder, end.type(0), end, end.type(2)) as (index, _):
            _emit_two_terms(builder, run, sums, crossed, index, width)
    for total, other in zip(chain(*sums), map(builder.load, chain(*crossed)), strict=True):
        swapped = _pick(builder, other, other, [lane ^ 1 for lane in range(width)])
        builder.store(builder.fadd(builder.load(total), swapped), total)


def _zeros(builder: Any, rows: int, columns: int, width: int) -> list[list[Any]]:
    zero = ir.Constant(ir.VectorType(FLOAT, width), None)
    return [[cgutils.alloca_once_value(builder, zero) for _ in range(columns)] for _ in range(rows)]


def emit_tile(
    builder: Any, panels: Sequence[Operands], height: int, width: int, *, paired: bool = False
) -> list[Any]:
    """The first `height` rows and `width` columns, held in registers over the whole depth.

    The `panels` are products that differ in b and c alone, and so share each load of a. `paired` is
    for an `a_step` of 1, and takes twice the registers. It returns the vectors that it stores.
    """
    at = panels[0]
    targets = [moved(builder, one.c, at.c_row, row) for row in range(height) for one in panels]
    sums, size = _zeros(builder, height, len(panels), width), at.depth.type
    done = builder.and_(at.depth, size(-2)) if paired else size(0)
    if paired:  # Pairs come first, so that even and odd lanes round alike.
        _emit_pairs(builder, panels, sums, done, width)
    with builder.if_then(at.add):
        for target, total in zip(targets, chain(*sums), strict=True):
            earlier = emit_load(builder, target, width)
            builder.store(builder.fadd(earlier, builder.load(total)) if paired else earlier, total)
    for run in _runs(builder, panels):
        if isinstance(at.depth, ir.Constant) and not paired:
            for index in range(at.depth.constant):
                _emit_term(builder, run, sums, index, width)
        else:
            with cgutils.for_range(builder, at.depth, done) as loop:
                _emit_term(builder, run, sums, loop.index, width)
    results = [builder.load(total) for total in chain(*sums)]
    for target, result in zip(targets, results, strict=True):
        emit_store(builder, target, result)
    return results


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
