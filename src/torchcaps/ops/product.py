"""Matrix products, by our own kernel where torch's would leave AVX-512 unused: on AMD's CPUs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from torchcaps.ops import backend, library
from torchcaps.ops.library import Gradients, kernels

_KERNEL_FROM = 5e6  # multiply-adds
_FEWEST_ROWS = 32  # to repay copying the right matrix into panels


class _Call(NamedTuple):
    left: Tensor
    right: Tensor


def product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm`."""
    return _operator(left, right) if _takes_kernel(left, right) else torch.bmm(left, right)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`torch.nn.functional.linear`."""
    if not _takes_kernel(left := x[None], right := weight.T[None]):
        return functional.linear(x, weight, bias)
    out = _operator(left, right).squeeze(0)
    return out if bias is None else out + bias


def _takes_kernel(left: Tensor, right: Tensor) -> bool:
    def obstacle() -> str | None:
        if torch.is_autocast_enabled("cpu") or not left.dtype == right.dtype == torch.float32:
            return "the kernel computes in float32 only"
        fit = left.ndim == right.ndim == 3 and left.shape[::2] == right.shape[:2]
        if not fit or right.shape[2] % 16:
            return "the kernel needs columns that are a multiple of 16"
        wide = not torch.compiler.is_compiling() and kernels("kernels.simd").is_wide_amd()
        return None if wide else "torch's own is as fast on this processor"

    def pays() -> bool:
        return left.shape[1] >= _FEWEST_ROWS and left.numel() * right.shape[-1] >= _KERNEL_FROM

    return backend.takes_kernel("product", [left, right], pays=pays, obstacle=obstacle)


def _empty(call: _Call) -> Tensor:
    return call.left.new_empty(*call.left.shape[:2], call.right.shape[2])


def _cpu(call: _Call) -> Tensor:
    right = call.right if 1 in call.right.stride()[1:] else call.right.contiguous()
    kernels("conv.cpu_products").multiply(out := _empty(call), call.left, right)
    return out


def _gradients(call: _Call, needed: set[str], grad: Tensor) -> Gradients:
    left, right = call
    found = {"left": product(grad, right.mT) if "left" in needed else None}
    if "right" in needed:  # In the layout of `right`, or autograd would copy a weight's gradient.
        by_rows = right.stride(2) == 1
        found["right"] = product(left.mT, grad) if by_rows else product(grad.mT, left).mT
    return found


_operator = library.Operator("product", _Call, _cpu, _empty)
_operator.register_gradients(_gradients)
