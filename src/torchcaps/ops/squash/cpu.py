"""Squash in one pass over memory.

A task owns a run of capsules. Nothing is kept for backward but the input: the length is found
again. With n = |s| and f = n / (k + n^2), the gradient is f g + s (s . g) f'(n) / n.
"""

import math
from typing import Any

from numba import types
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import (
    FLOATS,
    HALF,
    floats,
    lane_sum,
    load_half,
    real,
    splat_half,
    store,
)
from torchcaps.ops.kernels.subroutines import subroutine, typed_subroutine

_RUN = 1024  # capsules in a task


def forward(total: Tensor, constant: float) -> Tensor:
    """Squash the last axis of a float32 tensor."""
    return _run(total, None, constant)


def backward(grad: Tensor, total: Tensor, constant: float) -> Tensor:
    """The gradient of `forward` with respect to `total`."""
    return _run(total, grad.contiguous(), constant)


def _run(total: Tensor, grad: Tensor | None, constant: float) -> Tensor:
    out = workspace.empty(*total.shape)
    count = math.prod(total.shape[:-1])
    _squash(-(-count // _RUN), out, total.contiguous(), grad, constant, count, total.shape[-1])
    return out


@subroutine(forceinline=True)
def dot(a: Any, b: Any, dim: int) -> float:
    whole = dim & -HALF
    lanes = splat_half(0)
    for d in range(0, whole, HALF):
        lanes = lanes + load_half(a + d) * load_half(b + d)
    total = float(lane_sum(lanes))
    for d in range(whole, dim):
        total += a[d] * b[d]
    return total


@typed_subroutine(types.void(FLOATS, FLOATS, types.int64, types.float64, types.int64))
def squash_one(out: Any, total: Any, grad: int, constant: float, dim: int) -> None:
    """Squash a capsule or, given the address of the result's gradient, find the capsule's."""
    square, whole = dot(total, total, dim), dim & -HALF
    length, inverse = math.sqrt(square), 1 / (constant + square)
    source, factor, along = floats(grad) if grad else total, length * inverse, 0.0
    if grad and length > 0:
        along = dot(total, source, dim) * (constant - square) * inverse * inverse / length
    for d in range(0, whole, HALF):
        scaled = splat_half(factor) * load_half(source + d)
        store(out + d, scaled + splat_half(along) * load_half(total + d))
    for d in range(whole, dim):
        out[d] = factor * source[d] + along * total[d]


@Kernel
def _squash(first: int, last: int, args: Any) -> None:
    constant, count, dim = real(args[3]), args[4], args[5]
    for capsule in range(first * _RUN, min(last * _RUN, count)):
        at = capsule * dim
        grad = args[2] + 4 * at if args[2] else 0
        squash_one(floats(args[0]) + at, floats(args[1]) + at, grad, constant, dim)
