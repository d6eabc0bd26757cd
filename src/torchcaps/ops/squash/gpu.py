"""Squash on a GPU in one launch, forward or backward. A program owns a run of capsules."""

import functools
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from torchcaps.ops.gpu import launch


@dataclass(frozen=True, eq=False)
class _Plan:
    dim: int
    DIM: int
    CAPSULES: int
    warps: int = 4
    stages: int = 1


@functools.cache
def _plan_for(device: torch.device, dtype: torch.dtype, dim: int) -> _Plan:
    wide = triton.next_power_of_2(dim)
    return _Plan(dim, wide, max(1, 1024 // wide))


def run(total: Tensor, grad: Tensor | None, constant: float) -> Tensor:
    """Squash the last axis, or given `grad`, find the gradient of that."""
    plan = _plan_for(total.device, total.dtype, total.shape[-1])
    total, count = launch.aligned(total), total.numel() // plan.dim
    out = total.new_empty(total.shape)
    tensors = (total, total if grad is None else launch.aligned(grad.to(total.dtype)), out)
    grid = (-(-count // plan.CAPSULES), 1, 1)
    with torch.cuda.device(total.get_device()):
        _squash(plan, grid, *tensors, count, constant, int(grad is not None))
    return out


@triton.jit
def squash(total: tensor, constant: tensor) -> tensor:
    """Squash each row."""
    square = tl.sum(total * total, 1)[:, None]
    return total * (tl.sqrt(square) / (constant + square))


@triton.jit
def squash_backward(grad: tensor, total: tensor, constant: tensor) -> tensor:
    """With n = |s| and f = n / (k + n^2), the gradient is f g + s (s . g) f'(n) / n."""
    square = tl.sum(total * total, 1)[:, None]
    length = tl.sqrt(square)
    inverse = 1 / (constant + square)
    along = tl.sum(total * grad, 1)[:, None] / tl.where(length > 0, length, 1.0)
    return (length * grad + along * ((constant - square) * inverse) * total) * inverse


@launch.Kernel
def _squash(
    total_ptr: tensor,
    grad_ptr: tensor,
    out_ptr: tensor,
    count: tensor,
    constant: tensor,
    backward: tensor,
    P: constexpr,
) -> None:
    capsule = tl.program_id(0).to(tl.int64) * P.CAPSULES + tl.arange(0, P.CAPSULES)[:, None]
    d = tl.arange(0, P.DIM)[None, :]
    at, inside = capsule * P.dim + d, (capsule < count) & (d < P.dim)
    total = tl.load(total_ptr + at, inside, 0.0).to(tl.float32)
    if backward:
        grad = tl.load(grad_ptr + at, inside, 0.0).to(tl.float32)
        out = squash_backward(grad, total, constant)
    else:
        out = squash(total, constant)
    tl.store(out_ptr + at, out, inside)
