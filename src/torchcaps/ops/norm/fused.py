"""The fused normalisation as a PyTorch operator with gradients.

It returns (batch, height, width, channels), and the moments that it used: a row of means and a
row of biased variances. Given no moments, it takes the batch's.
"""

from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.backend import reference_gradients
from torchcaps.ops.norm import reference


def _forward_cpu(*arguments: Any) -> tuple[Tensor, Tensor]:
    from torchcaps.ops.norm import cpu  # loads Numba

    return cpu.forward(*arguments)


def _forward_fake(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.permute(0, 2, 3, 1).shape), x.new_empty(2, x.shape[1])


def _backward_cpu(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    from torchcaps.ops.norm import cpu

    return cpu.backward(*arguments)


def _backward_fake(grad: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    return grad.new_empty(grad.shape), grad.new_empty(grad.shape[3]), grad.new_empty(grad.shape[3])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], inputs[5], output[1])
    ctx.training, ctx.eps = inputs[3] is None, inputs[4]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, unused: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 6
    *inputs, moments = ctx.saved_tensors
    if torch.is_grad_enabled():
        mean, variance = (None, None) if ctx.training else moments

        def plain(x: Tensor, weight: Tensor, bias: Tensor, shift: Tensor | None) -> Tensor:
            options = (ctx.training, 0, ctx.eps, shift)
            return reference.norm_relu(x, weight, bias, mean, variance, *options)

        *grads, grad_shift = reference_gradients(plain, inputs, grad.permute(0, 3, 1, 2))
        return *grads, None, None, grad_shift
    grad_x, *others = _backward(grad, *inputs[:3], moments, ctx.eps, ctx.training, inputs[3])
    grad_shift = None if inputs[3] is None else grad_x.sum((0, 1, 2))
    return grad_x.permute(0, 3, 1, 2), *others, None, None, grad_shift


norm_relu = library.define(
    "norm_relu(Tensor x, Tensor weight, Tensor bias, Tensor? moments, float eps, "
    "Tensor? shift) -> (Tensor, Tensor)",
    _forward_cpu,
    _forward_fake,
)
_backward = library.define(
    "norm_relu_backward(Tensor grad, Tensor x, Tensor weight, Tensor bias, Tensor moments, "
    "float eps, bool training, Tensor? shift) -> (Tensor, Tensor, Tensor)",
    _backward_cpu,
    _backward_fake,
)
torch.library.register_autograd(norm_relu, _differentiate, setup_context=_remember)
