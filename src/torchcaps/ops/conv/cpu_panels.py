"""Products with a matrix that is stored in panels of `LANES` columns, each panel contiguous.

These sums are longer than a capsule's, so tiles are taller than `matmul`'s. Between tiles a product
asks for a little of `ahead`, (pointer, floats), which so arrives from memory at no cost.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.kernels.launch import round_up
from torchcaps.ops.kernels.simd import FLOATS, LANES, emit_prefetch, has_avx512
from torchcaps.ops.kernels.subroutines import subroutine, typed_subroutine
from torchcaps.ops.kernels.tiles import Operands, emit_tile, moved

_DEPTH = 256  # rows of a panel that stay in the first-level cache
# The panels of a tile, and its heights. Six rows fill twelve of AVX2's sixteen registers.
_TILES = ((1, (6, 4, 1)),)
_AVX512_TILES = ((4, (6, 4, 1)), (2, (8, 4, 1)), (1, (8, 1)))
_ROWS = types.Tuple([FLOATS, types.int64])
_STRIDED = types.Tuple([FLOATS, types.int64, types.int64])
_SHAPE, _RUNS_SHAPE = types.UniTuple(types.int64, 3), types.UniTuple(types.int64, 4)


def to_panels(matrices: Tensor) -> Tensor:
    """(..., depth, columns) as (..., panels, depth, LANES)."""
    if missing := -matrices.shape[-1] % LANES:
        matrices = pad(matrices, (0, missing))
    return matrices.unflatten(-1, (-1, LANES)).transpose(-2, -3).contiguous()


def from_panels(panels: Tensor) -> Tensor:
    """The reverse of `to_panels`, for whole panels."""
    return panels.transpose(-2, -3).flatten(-2)


def pitch(size: int) -> int:
    """Floats from row to row: an odd number of cache lines, so that rows use every cache set."""
    return round_up(size, LANES) | LANES


def _emit_rows(builder: Any, panels: list[Operands], heights: Sequence[int], ahead: Any) -> None:
    """All rows of these panels, in the tallest tiles that fit. `ahead` has floats for each row."""
    at, (later, share) = panels[0], ahead
    size = at.rows.type
    # A tile of one panel would wait for its loads.
    paired = has_avx512() and len(panels) == 1 and isinstance(at.a_step, ir.Constant)
    start = size(0)
    for height in heights:
        left = builder.sub(at.rows, start)
        leftover = builder.urem(left, size(height))
        if height == 6:  # eight rows are better as two tiles of four
            two = builder.icmp_signed("==", leftover, size(2))
            two = builder.and_(two, builder.icmp_signed(">", left, size(2)))
            leftover = builder.select(two, size(8), leftover)
        stop = builder.sub(at.rows, leftover)
        with cgutils.for_range_slice(builder, start, stop, size(height)) as (row, _):
            count = builder.mul(share, size(height))
            emit_prefetch(builder, moved(builder, later, share, row), count)
            a = moved(builder, at.a, at.a_row, row)
            tile = [one._replace(c=moved(builder, one.c, at.c_row, row), a=a) for one in panels]
            emit_tile(builder, tile, height, LANES, paired=paired)
        start = stop


def _emit_panels(builder: Any, args: Any, contiguous: bool) -> None:
    (*c, c_step), a, (*b, b_step), shape, (later, share) = (
        cgutils.unpack_tuple(builder, group) for group in (*args[:4], args[5])
    )
    runs = {"runs": shape.pop(), "a_run": a.pop()} if len(shape) > 3 else {}
    at = Operands(*c, *a, *b, *shape, add=args[4], **runs)  # type: ignore[misc]
    size = at.rows.type
    at = at._replace(a_step=size(1)) if contiguous else at
    start = size(0)
    for count, heights in _AVX512_TILES if has_avx512() else _TILES:
        step = size(count * LANES)
        stop = builder.sub(at.columns, builder.urem(builder.sub(at.columns, start), step))
        with cgutils.for_range_slice(builder, start, stop, step) as (first, _):
            panels = [
                at._replace(
                    c=moved(builder, at.c, c_step, column),
                    b=moved(builder, at.b, b_step, column),
                )
                for column in (builder.add(first, size(n * LANES)) for n in range(count))
            ]
            done = builder.mul(builder.udiv(first, size(LANES)), at.rows)
            ahead = moved(builder, later, share, done), builder.mul(share, size(count))
            _emit_rows(builder, panels, heights, ahead)
        start = stop


def _product(left: Any, sizes: Any, *, contiguous: bool) -> Any:
    """`matmul`, but c and b end with the floats from panel to panel, over `LANES`.

    `ahead` is a pointer and the floats to fetch for each row of a panel. A fourth item of a and of
    the shape are the `a_run` and `runs` of `Operands`. `contiguous` promises an `a_step` of 1.
    """

    def typed(typer: Any, c: Any, a: Any, b: Any, shape: Any, add: Any, ahead: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            _emit_panels(builder, args, contiguous)
            return context.get_dummy_value()

        return types.void(_STRIDED, left, _STRIDED, sizes, types.boolean, _ROWS), emit

    return intrinsic(typed)


_by_rows = _product(_STRIDED, _SHAPE, contiguous=True)
_by_strides = _product(_STRIDED, _SHAPE, contiguous=False)
_by_runs = _product(types.Tuple([*_STRIDED, types.int64]), _RUNS_SHAPE, contiguous=True)


@subroutine(forceinline=True)
def _share(floats: int, pieces: int) -> int:
    """Dividing integers would take as long as a small product's tile."""
    return int(floats / pieces + 0.99)


@typed_subroutine(types.void(_ROWS, _ROWS, FLOATS, _SHAPE, types.boolean, _ROWS))
def times_panels(
    c: Any, a: Any, panels: Any, shape: tuple[int, int, int], add: bool, ahead: Any
) -> None:
    """c = a panels. The arguments are as for `matmul`, but columns are a multiple of `LANES`."""
    rows, columns, depth = shape
    later, pieces = ahead[0], rows * columns // LANES
    share = _share(ahead[1], pieces * ((depth + _DEPTH - 1) // _DEPTH))
    for start in range(0, depth, _DEPTH):
        b, part = (
            (panels + start * LANES, LANES, depth),
            (rows, columns, min(_DEPTH, depth - start)),
        )
        _by_rows(
            (c[0], c[1], 1), (a[0] + start, a[1], 1), b, part, add | (start > 0), (later, share)
        )
        later = later + pieces * share


@typed_subroutine(types.void(_ROWS, _STRIDED, FLOATS, _SHAPE, types.boolean))
def strided_times_panels(c: Any, a: Any, panels: Any, shape: Any, add: bool) -> None:
    """`times_panels` for an a with two strides, as in `matmul`."""
    _by_strides((c[0], c[1], 1), a, (panels, LANES, shape[2]), shape, add, (c[0], 0))


@typed_subroutine(types.void(_ROWS, _STRIDED, FLOATS, _RUNS_SHAPE, types.boolean))
def runs_times_panels(c: Any, a: Any, panels: Any, shape: Any, add: bool) -> None:
    """`times_panels` where a row of a is several runs of floats.

    a ends with the floats from run to run, and the shape with a run's length and their number.
    """
    b = (panels, LANES, shape[2] * shape[3])
    _by_runs((c[0], c[1], 1), (a[0], a[1], 1, a[2]), b, shape, add, (c[0], 0))


@typed_subroutine(types.void(FLOATS, _ROWS, _ROWS, _SHAPE, types.boolean, _ROWS))
def into_panels(
    panels: Any, a: Any, b: Any, shape: tuple[int, int, int], add: bool, ahead: Any
) -> None:
    """panels = a' b, or with `add`, panels += a' b."""
    rows, columns, _ = shape
    later = (ahead[0], _share(ahead[1], rows * columns // LANES))
    _by_strides((panels, LANES, rows), (a[0], 1, a[1]), (b[0], b[1], 1), shape, add, later)
