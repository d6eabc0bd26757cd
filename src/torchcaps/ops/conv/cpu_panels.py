"""Products with a matrix that is stored in panels of `LANES` columns, each panel contiguous.

These sums are longer than a capsule's, so tiles are taller than `matmul`'s. Between tiles a product
asks for a little of `ahead`, (pointer, floats), which so arrives from memory at no cost.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.kernels.launch import round_up
from torchcaps.ops.kernels.matmul import Operands, emit_tile, moved
from torchcaps.ops.kernels.simd import FLOATS, LANES, emit_prefetch
from torchcaps.ops.kernels.subroutines import typed_subroutine

_DEPTH = 256  # rows of a panel that stay in the first-level cache
_HEIGHTS = (6, 4, 1)  # six rows fill twelve of AVX2's sixteen registers
_ROWS = types.Tuple([FLOATS, types.int64])
_SHAPE = types.UniTuple(types.int64, 3)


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


@intrinsic
def _panel(typer: Any, c: Any, a: Any, b: Any, shape: Any, add: Any, ahead: Any) -> Any:
    """`matmul` for `LANES` columns. `ahead` is a pointer and the floats to fetch for each row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [item for group in args[:4] for item in cgutils.unpack_tuple(builder, group)]
        at = Operands(*values, add=args[4])  # type: ignore[misc]
        later, share = cgutils.unpack_tuple(builder, args[5])
        size = at.rows.type
        start = size(0)
        for height in _HEIGHTS:
            left = builder.sub(at.rows, start)
            leftover = builder.urem(left, size(height))
            if height == _HEIGHTS[0]:  # eight rows are better as two tiles of four
                two = builder.icmp_signed("==", leftover, size(2))
                two = builder.and_(two, builder.icmp_signed(">", left, size(2)))
                leftover = builder.select(two, size(8), leftover)
            stop = builder.sub(at.rows, leftover)
            with cgutils.for_range_slice(builder, start, stop, size(height)) as (row, _):
                count = builder.mul(share, size(height))
                emit_prefetch(builder, moved(builder, later, share, row), count)
                c, a = moved(builder, at.c, at.c_row, row), moved(builder, at.a, at.a_row, row)
                emit_tile(builder, at._replace(c=c, a=a), height, LANES)
            start = stop
        return context.get_dummy_value()

    strided = types.Tuple([FLOATS, types.int64, types.int64])
    return types.void(_ROWS, strided, _ROWS, _SHAPE, types.boolean, _ROWS), emit


@typed_subroutine(types.void(_ROWS, _ROWS, FLOATS, _SHAPE, _ROWS))
def times_panels(c: Any, a: Any, panels: Any, shape: tuple[int, int, int], ahead: Any) -> None:
    """c = a panels. The arguments are as for `matmul`, but columns are a multiple of `LANES`."""
    rows, columns, depth = shape
    later, calls = ahead[0], columns // LANES * ((depth + _DEPTH - 1) // _DEPTH)
    share = -(-ahead[1] // (rows * calls))
    for start in range(0, depth, _DEPTH):
        part = (rows, LANES, min(_DEPTH, depth - start))
        for column in range(0, columns, LANES):
            b = (panels + (column * depth + start * LANES), LANES)
            _panel(
                (c[0] + column, c[1]), (a[0] + start, a[1], 1), b, part, start > 0, (later, share)
            )
            later = later + rows * share


@typed_subroutine(types.void(FLOATS, _ROWS, _ROWS, _SHAPE, types.boolean, _ROWS))
def into_panels(
    panels: Any, a: Any, b: Any, shape: tuple[int, int, int], add: bool, ahead: Any
) -> None:
    """panels = a' b, or with `add`, panels += a' b."""
    rows, columns, depth = shape
    share = -(-ahead[1] // (rows * columns // LANES))
    for column in range(0, columns, LANES):
        c, later = (panels + column * rows, LANES), ahead[0] + column // LANES * rows * share
        _panel(c, (a[0], 1, a[1]), (b[0] + column, b[1]), (rows, LANES, depth), add, (later, share))
