"""Squash: a kernel on CUDA and for large tensors on the CPU, otherwise the reference."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.ops import backend, library
from torchcaps.ops.gpu import trial
from torchcaps.ops.library import kernels
from torchcaps.ops.squash import gpu_check, reference

Squash = Callable[[Tensor], Tensor]

_FUSED_FROM = 1 << 15  # elements; below this the call costs more than it saves


class _Call(NamedTuple):
    total: Tensor
    constant: float


def squash(total: Tensor, dim: int = -1, constant: float = 1.0) -> Tensor:
    """Squash along `dim`."""
    on_gpu = trial.takes(total)

    def obstacle() -> str | None:
        if not total.ndim or dim not in (-1, total.ndim - 1):
            return "the kernel works along the last axis"
        return gpu_check.obstacle(total) if on_gpu else None

    def pays() -> bool:
        return on_gpu or total.numel() >= _FUSED_FROM

    if not backend.takes_kernel(
        "squash", [total], has_gpu_kernel=True, pays=pays, obstacle=obstacle
    ):
        return reference.squash(total, dim, constant)
    if on_gpu:
        return _squash(total, float(constant))
    return _squash(total.float(), constant).to(total.dtype)


def check_own_squash(function: Squash | None, constant: float) -> Squash | None:
    """Return a layer's argument `squash`, if it is valid beside its `squash_constant`."""
    if function is not None and (not callable(function) or isinstance(function, type)):
        raise TorchcapsError(
            f"squash must be a function or an instance of a module; got {function!r}"
        )
    if function is not None and constant != 1:
        raise TorchcapsError("squash_constant belongs to the usual squash; give it or squash")
    return function


def _fake(*arguments: Any) -> Tensor:
    total = arguments[-1].total
    return total.new_empty(total.shape)


def _gradients(call: _Call, needed: set[str], grad: Tensor) -> library.Gradients:
    if torch.is_grad_enabled():
        return library.reference_gradients(
            lambda call: reference.squash(call.total, -1, call.constant), call, needed, grad
        )
    return {"total": _backward(grad, *call)}


def _on_cuda(grad: Tensor | None, call: _Call) -> Tensor:
    return kernels("squash.gpu").run(call.total, grad, call.constant)


_squash = library.Operator(
    "squash",
    _Call,
    lambda call: kernels("squash.cpu").forward(*call),
    _fake,
    partial(_on_cuda, None),
)
_backward = library.Operator(
    "squash_backward",
    _Call,
    lambda grad, call: kernels("squash.cpu").backward(grad, *call),
    _fake,
    _on_cuda,
    before="Tensor grad",
)
_squash.register_gradients(_gradients)
