"""Products with a matrix that is stored in panels of `LANES` columns, each panel contiguous."""

from typing import Any

from numba import types
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.kernels.launch import round_up, typed_subroutine
from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import FLOATS, LANES

_DEPTH = 256  # rows of a panel that stay in the first-level cache
_ROWS = types.Tuple([FLOATS, types.int64])
_SHAPE = types.UniTuple(types.int64, 3)


def to_panels(matrices: Tensor) -> Tensor:
    """(..., depth, columns) as (..., panels, depth, LANES)."""
    if spare := -matrices.shape[-1] % LANES:
        matrices = pad(matrices, (0, spare))
    return matrices.unflatten(-1, (-1, LANES)).transpose(-2, -3).contiguous()


def from_panels(panels: Tensor, columns: int) -> Tensor:
    """The reverse of `to_panels`."""
    return panels.transpose(-2, -3).flatten(-2)[..., :columns]


def pitch(size: int) -> int:
    """Floats from row to row: an odd number of cache lines, so that rows use every cache set."""
    return round_up(size, LANES) | LANES


@typed_subroutine(types.void(_ROWS, _ROWS, FLOATS, _SHAPE))
def times_panels(c: Any, a: Any, panels: Any, shape: tuple[int, int, int]) -> None:
    """c = a panels. The arguments are as for `matmul`."""
    rows, columns, depth = shape
    for start in range(0, depth, _DEPTH):
        for column in range(0, columns, LANES):
            part = (rows, min(LANES, columns - column), min(_DEPTH, depth - start))
            panel = panels + (column * depth + start * LANES)
            matmul((c[0] + column, c[1]), (a[0] + start, a[1], 1), (panel, LANES), part, start > 0)


@typed_subroutine(types.void(FLOATS, _ROWS, _ROWS, _SHAPE, types.boolean))
def into_panels(panels: Any, a: Any, b: Any, shape: tuple[int, int, int], add: bool) -> None:
    """panels = a' b, or with `add`, panels += a' b."""
    rows, columns, depth = shape
    for column in range(0, columns, LANES):
        part = (rows, min(LANES, columns - column), depth)
        matmul((panels + column * rows, LANES), (a[0], 1, a[1]), (b[0] + column, b[1]), part, add)
