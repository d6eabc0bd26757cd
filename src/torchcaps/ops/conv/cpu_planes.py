"""A 3x3 weight as the 36 matrices of `cpu_winograd`, each in panels, and the gradient's way back.

Forward, a matrix is input channels by output channels. Backward it is the transpose, of the flipped
taps. A task takes one panel: it gathers the nine taps, and multiplies them by a constant matrix.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import LANES, floats
from torchcaps.ops.kernels.transpose import transpose

_LINE = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_PIECE = LANES * LANES  # floats of each tap that are gathered together


def to_planes(weight: Tensor, *, backward: bool) -> Tensor:
    """(..., filters, channels, 3, 3) as (..., 36, floats). Both counts are multiples of `LANES`."""
    *outer, filters, channels, _, _ = weight.shape
    size = plane_floats(filters * channels)
    planes, weights = workspace.empty(*outer, 36, size), weight.contiguous()
    for one, to in zip(weights, planes, strict=True) if outer else [(weights, planes)]:
        _run(one, to, backward, 0)
    return planes


def plane_floats(matrix: int) -> int:
    """From plane to plane. One more cache line keeps the 36 from sharing a set of the cache."""
    return matrix + LANES


def from_planes(sums: Tensor, shape: torch.Size) -> Tensor:
    """The weight's gradient, from several parts of that of its backward planes."""
    grad = sums.new_empty(shape)
    _run(grad, sums, True, sums.shape[0])
    return grad


def _run(weight: Tensor, planes: Tensor, backward: bool, parts: int) -> None:
    filters, channels = weight.shape[:2]
    steps = 9 * channels, 9
    depth, columns = (filters, channels) if backward else (channels, filters)
    panels = columns // LANES
    _planes(
        panels, weight, *(steps if backward else steps[::-1]), planes, depth, planes.shape[-1],
        _transform(backward), weight.new_empty(panels, 9, _PIECE), parts,
    )  # fmt: skip


@functools.cache
def _transform(flipped: bool) -> Tensor:
    line = torch.tensor(_LINE, dtype=torch.float64, device="cpu")
    both = torch.kron(line, line).float()
    return both.flip(1) if flipped else both


@Kernel
def _planes(first: int, last: int, args: Any) -> None:
    row_step, column_step, depth, size, parts = args[1], args[2], args[4], args[5], args[8]
    transform = floats(args[6])
    for panel in range(first, last):
        taps = floats(args[7]) + panel * 9 * _PIECE
        for start in range(0, depth, LANES):
            weight = floats(args[0]) + (start * row_step + panel * LANES * column_step)
            planes = floats(args[3]) + (panel * depth + start) * LANES
            for part in range(parts):
                source = (planes + part * 36 * size, size)
                matmul((taps, _PIECE), (transform, 1, 9), source, (9, _PIECE, 36), part > 0)
            for row in range(LANES):
                gathered, spread = taps + row * LANES, weight + row * row_step
                if parts:
                    transpose(spread, column_step, gathered, _PIECE, 9, LANES)
                else:
                    transpose(gathered, _PIECE, spread, column_step, LANES, 9)
            if not parts:
                matmul((planes, size), (transform, 9, 1), (taps, _PIECE), (36, _PIECE, 9), False)
