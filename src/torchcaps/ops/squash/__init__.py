"""Squash: a kernel on CUDA and for large tensors on the CPU, otherwise the reference."""

from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import backend, library
from torchcaps.ops.gpu import trial
from torchcaps.ops.squash import gpu_check, reference

_FUSED_FROM = 1 << 15  # elements; below this the call costs more than it saves


def squash(total: Tensor, dim: int = -1, constant: float = 1.0) -> Tensor:
    """Squash along `dim`."""
    if backend.resolve() != "reference" and total.ndim and dim in (-1, total.ndim - 1):
        if trial.takes(total):
            if not backend.obstacle(total, device=total.device) and gpu_check.works(total):
                return _squash(total, float(constant))
        elif not backend.obstacle(total) and total.numel() >= _FUSED_FROM:
            return _squash(total.float(), constant).to(total.dtype)
    return reference.squash(total, dim, constant)


def _forward_cpu(total: Tensor, constant: float) -> Tensor:
    from torchcaps.ops.squash import cpu  # loads Numba

    return cpu.forward(total, constant)


def _backward_cpu(grad: Tensor, total: Tensor, constant: float) -> Tensor:
    from torchcaps.ops.squash import cpu

    return cpu.backward(grad, total, constant)


def _forward_cuda(total: Tensor, constant: float) -> Tensor:
    from torchcaps.ops.squash import gpu  # loads Triton

    return gpu.run(total, None, constant)


def _backward_cuda(grad: Tensor, total: Tensor, constant: float) -> Tensor:
    from torchcaps.ops.squash import gpu

    return gpu.run(total, grad, constant)


def _fake(tensor: Tensor, *others: Any) -> Tensor:
    return tensor.new_empty(tensor.shape)


def _remember(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.constant = inputs[1]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None]:
    if torch.is_grad_enabled():
        return backend.reference_gradients(
            lambda total: reference.squash(total, -1, ctx.constant), ctx.saved_tensors, grad
        )[0], None
    return _squash_backward(grad, *ctx.saved_tensors, ctx.constant), None


_squash = library.define(
    "squash(Tensor total, float constant) -> Tensor", _forward_cpu, _fake, _forward_cuda
)
_squash_backward = library.define(
    "squash_backward(Tensor grad, Tensor total, float constant) -> Tensor",
    _backward_cpu,
    _fake,
    _backward_cuda,
)
torch.library.register_autograd(_squash, _differentiate, setup_context=_remember)
