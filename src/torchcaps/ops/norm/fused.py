"""The fused normalisation as a PyTorch operator with gradients.

It returns (batch, height, width, channels), and the moments that it used: a row of means and a
row of biased variances. Given no moments, it takes the batch's.
"""

from collections.abc import Sequence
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
    window: Sequence[int]
    largest: bool


def _forward_fake(call: _Call) -> tuple[Tensor, Tensor]:
    (batch, channels, height, width), (tall, wide) = call.x.shape, call.window or (1, 1)
    out = call.x.new_empty(batch, height // tall, width // wide, channels)
    return out, out.new_empty(2, channels)


def _norm(call: _Call) -> Any:
    return kernels("norm.cpu").Norm(*call)


def _backward_fake(grad: Tensor, used: Tensor, call: _Call) -> tuple[Tensor, Tensor, Tensor]:
    shape = call.x.permute(0, 2, 3, 1).shape
    return grad.new_empty(shape), grad.new_empty(shape[3]), grad.new_empty(shape[3])


def _gradients(call: _Call, needed: set[str], grad: Tensor, moments: Tensor) -> library.Gradients:
    training = call.moments is None
    if torch.is_grad_enabled():
        mean, variance = (None, None) if training else moments

        def plain(call: _Call) -> Tensor:
            x, weight, bias, _, eps, shift, window, largest = call
            return reference.norm_relu(
                x, weight, bias, mean, variance, training, 0, eps, shift, window, largest
            )

        return library.reference_gradients(
            plain, call, needed - {"moments"}, grad.permute(0, 3, 1, 2)
        )
    x, weight, bias = _backward(grad, moments, *call)
    shift = x.sum((0, 1, 2)) if "shift" in needed else None
    return {"x": library.channels_first(x), "weight": weight, "bias": bias, "shift": shift}


norm_relu = library.Operator(
    "norm_relu", _Call, lambda call: _norm(call).forward(), _forward_fake, outputs=2
)
_STATE = "Tensor grad, Tensor used"
_backward = library.Operator(
    "norm_relu_backward",
    _Call,
    lambda grad, used, call: _norm(call).backward(grad, used),
    _backward_fake,
    before=_STATE,
    outputs=3,
)
norm_relu.register_gradients(_gradients)
