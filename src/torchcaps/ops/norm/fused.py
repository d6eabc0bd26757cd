"""The fused normalisation as a PyTorch operator with gradients.

It returns (batch, height, width, channels), and the moments that it used: a row of means and a
row of biased variances. Given no moments, it takes the batch's.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.library import kernels
from torchcaps.ops.norm import reference


class _Call(NamedTuple):
    x: Tensor
    weight: Tensor
    bias: Tensor
    moments: Tensor | None
    eps: float
    shift: Tensor | None


def _forward_fake(call: _Call) -> tuple[Tensor, Tensor]:
    x = call.x
    return x.new_empty(x.permute(0, 2, 3, 1).shape), x.new_empty(2, x.shape[1])


def _backward_cpu(grad: Tensor, used: Tensor, call: _Call) -> tuple[Tensor, Tensor, Tensor]:
    x, weight, bias, given, eps, shift = call
    return kernels("norm.cpu").backward(grad, x, weight, bias, used, eps, given is None, shift)


def _backward_fake(grad: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    return grad.new_empty(grad.shape), grad.new_empty(grad.shape[3]), grad.new_empty(grad.shape[3])


def _gradients(call: _Call, needed: set[str], grad: Tensor, moments: Tensor) -> library.Gradients:
    training = call.moments is None
    if torch.is_grad_enabled():
        mean, variance = (None, None) if training else moments

        def plain(call: _Call) -> Tensor:
            return reference.norm_relu(
                call.x, call.weight, call.bias, mean, variance, training, 0, call.eps, call.shift
            )

        return library.reference_gradients(
            plain, call, needed - {"moments"}, grad.permute(0, 3, 1, 2)
        )
    x, weight, bias = _backward(grad, moments, *call)
    shift = x.sum((0, 1, 2)) if "shift" in needed else None
    return {"x": library.channels_first(x), "weight": weight, "bias": bias, "shift": shift}


norm_relu = library.define(
    "norm_relu", _Call, lambda call: kernels("norm.cpu").forward(*call), _forward_fake, outputs=2
)
_STATE = "Tensor grad, Tensor used"
_backward = library.define(
    "norm_relu_backward", _Call, _backward_cpu, _backward_fake, before=_STATE, outputs=3
)
library.register_gradients(norm_relu, _Call, _gradients)
