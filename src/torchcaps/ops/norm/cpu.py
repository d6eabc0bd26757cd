"""Batch normalisation and its ReLU over channels-last maps, in two passes each way.

The first pass takes two sums for each channel, and the second writes the result. Backward finds
the ReLU's mask from the input again, so it never reads the output. A row is a few whole pixels,
so that consecutive additions go to different sums, and `table` holds each channel's coefficients
as often. Tasks are fixed runs of rows, whose float32 sums are added in float64.

Given a `shift`, the ReLU comes first instead: what is normalised is relu(x + shift). Given a
`window`, the result is pooled as it is made, so neither it nor its gradient ever has the full size.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, address
from torchcaps.ops.kernels.simd import (
    HALF,
    floats,
    load_half,
    maximum,
    prefetch,
    splat_half,
    store,
    where,
)
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.norm.cpu_pool import pool
from torchcaps.ops.norm.cpu_table import BIAS, OFFSET, SCALE, SHIFT, SLOPE, tabulate

_ROW = 128  # floats, at least, if the pixels divide evenly
_RUN = 256  # rows
_AHEAD = 2048  # floats. The processor itself fetches ahead only within a page.


class Norm:
    """One call, forward or backward. Windows fill the map, whose channels then fill `LANES`."""

    def __init__(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        given: Tensor | None,
        eps: float,
        shift: Tensor | None,
        window: Sequence[int],
        largest: bool,
    ) -> None:
        self.x, self.given = x.permute(0, 2, 3, 1).contiguous(), given
        self.relu_first = shift is not None
        batch, channels, height, width = x.shape
        pixels = batch * height * width
        fold = math.gcd(pixels, 1 << ((_ROW - 1) // channels).bit_length())
        rows, row = pixels // fold, fold * channels
        self.tasks, self.channels = -(-rows // _RUN), channels
        self.table = x.new_empty(6 + 2 * self.tasks, row)  # and after it each task's two sums
        if shift is not None:
            self.table[SHIFT] = shift.repeat(fold)
        table = address(self.table)
        self.common = (address(self.x), table, table + 4 * 6 * row, rows, row)
        self.vectors = (channels, self.tasks, weight.contiguous(), bias.contiguous(), eps)
        tall, wide = window or (1, 1)
        self.out_shape = (batch, height // tall, width // wide, channels)
        self.windows = (channels, self.tasks, width, tall, wide, largest) if window else ()

    def forward(self) -> tuple[Tensor, Tensor]:
        """The result as (batch, height, width, channels), and the moments."""
        if self.given is None:
            # Squares are taken about a rough mean, or a large mean would cancel the variance away.
            moments = self.x.new_empty(2, self.channels)
            _rough_mean(1, *self.common, self.channels, self.relu_first)
            _sum(self.tasks, *self.common, None, self.relu_first)
        else:
            moments = self.given.clone(memory_format=torch.contiguous_format)
        tabulate(1, *self.common, *self.vectors, moments, self.given is None, None, None)
        return self._write(None, workspace.empty(*self.out_shape)), moments

    def backward(self, grad: Tensor, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of x, as (batch, height, width, channels), of weight and of bias."""
        grad, tables = grad.contiguous(), (*self.common, *self.vectors, moments.contiguous())
        weight, bias = self.x.new_empty(self.channels), self.x.new_empty(self.channels)
        tabulate(1, *tables, False, None, None)
        if self.windows:
            pool(self.tasks, *self.common, *self.windows, grad, None)
        else:
            _sum(self.tasks, *self.common, grad, self.relu_first)
        tabulate(1, *tables, self.given is None, weight, bias)
        return self._write(grad, workspace.empty(*self.x.shape)), weight, bias

    def _write(self, grad: Tensor | None, out: Tensor) -> Tensor:
        if self.windows:
            pool(self.tasks, *self.common, *self.windows, grad, out)
        else:
            _write(self.tasks, *self.common, grad, out, self.relu_first)
        return out


@subroutine(forceinline=True)
def _input(x: Any, table: Any, width: int, relu_first: int) -> Any:
    if relu_first:
        return maximum(splat_half(0), load_half(x) + load_half(table + SHIFT * width))
    return load_half(x)


@subroutine()
def _rectified(centred: Any, table: Any, width: int) -> Any:
    scale, bias = load_half(table + SCALE * width), load_half(table + BIAS * width)
    return maximum(splat_half(0), centred * scale + bias)


@Kernel
def _rough_mean(first: int, last: int, args: Any) -> None:
    """Centre each channel on its mean over a few pixels from all over the batch."""
    x, table, width, channels = floats(args[0]), floats(args[1]), args[4], args[5]
    pixels = args[3] * width // channels
    for channel in range(0, channels, HALF):
        total = splat_half(0)
        for sample in range(17):
            pixel = x + pixels * sample // 17 * channels
            total = total + _input(pixel + channel, table + channel, width, args[6])
        for at in range(channel, width, channels):
            store(table + at, total / splat_half(17))


@Kernel
def _sum(first: int, last: int, args: Any) -> None:
    """Sum a term, and its product with the centred x. The term is that x, or the gradient."""
    x, table, rows, width, grad = floats(args[0]), floats(args[1]), args[3], args[4], args[5]
    relu_first = args[6]
    for task in range(first, last):
        sums = floats(args[2]) + task * 2 * width
        for at in range(0, 2 * width, HALF):
            store(sums + at, splat_half(0))
        for row in range(task * _RUN * width, min(rows, (task + 1) * _RUN) * width, width):
            prefetch(x + (row + _AHEAD), width)
            prefetch(floats(grad) + (row + _AHEAD), width if grad else 0)
            for at in range(0, width, HALF):
                value = _input(x + (row + at), table + at, width, relu_first)
                term = centred = value - load_half(table + at)
                if grad:
                    term = load_half(floats(grad) + (row + at))
                    if not relu_first:
                        term = where(_rectified(centred, table + at, width), term)
                store(sums + at, load_half(sums + at) + term)
                store(sums + (width + at), load_half(sums + (width + at)) + term * centred)


@Kernel
def _write(first: int, last: int, args: Any) -> None:
    """Write the output or, given its gradient, that of x."""
    x, rows, width, grad, out = floats(args[0]), args[3], args[4], args[5], floats(args[6])
    relu_first = args[7]
    for row in range(first * _RUN * width, min(rows, last * _RUN) * width, width):
        prefetch(x + (row + _AHEAD), width)
        prefetch(out + (row + _AHEAD), width)
        prefetch(floats(grad) + (row + _AHEAD), width if grad else 0)
        for at in range(0, width, HALF):
            table = floats(args[1]) + at
            value = _input(x + (row + at), table, width, relu_first)
            centred, scale = value - load_half(table), load_half(table + SCALE * width)
            result = centred * scale + load_half(table + BIAS * width)
            if not relu_first:
                result = _rectified(centred, table, width)
            if grad:
                passed = load_half(floats(grad) + (row + at))
                passed = passed if relu_first else where(result, passed)
                tilt = centred * load_half(table + SLOPE * width)
                result = (passed - load_half(table + OFFSET * width) - tilt) * scale
                result = where(value, result) if relu_first else result
            store(out + (row + at), result)
