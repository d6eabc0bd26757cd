"""Copies of tensors in the layouts that kernels read."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import (
    LANES,
    floats,
    splat,
    store,
)
from torchcaps.ops.kernels.transpose import transpose

_PIECE = 256  # columns that are moved into lanes together, to stay in the first-level cache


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
