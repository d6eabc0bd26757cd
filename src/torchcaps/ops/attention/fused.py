"""One sweep of dynamic routing's CPU kernels, as a PyTorch operator with a gradient."""

import math
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import backend, library
from torchcaps.ops.attention import reference
from torchcaps.ops.routing.fused import cpu_router, window_of


def _router(capsules: Tensor, weight: Tensor, query: Tensor | None, *geometry: list[int]) -> Any:
    iterations = 1 if query is None else 2  # A sweep with a query is any but the first.
    return cpu_router(capsules, weight, None, None, None, *geometry, iterations, False, 1.0)


def _forward_fake(capsules: Tensor, weight: Tensor, query: Any, *geometry: list[int]) -> Tensor:
    grid = math.prod(window_of(*geometry).output_size(capsules.shape[1:-2]))
    return capsules.new_empty(capsules.shape[0] * grid, *weight.shape[-3:-1])


def _backward_fake(grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(0 if one is None else one.shape) for one in arguments[:3])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.geometry = inputs[3:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    def plain(capsules: Tensor, weight: Tensor, query: Tensor | None) -> Tensor:
        return reference.attend(window_of(*ctx.geometry).unfold(capsules), weight, query)

    if torch.is_grad_enabled():
        grads = backend.reference_gradients(plain, ctx.saved_tensors, grad)
    else:
        found = _attend_backward(grad, *ctx.saved_tensors, *ctx.geometry)
        needed = ctx.needs_input_grad[:3]
        grads = [one if wanted else None for one, wanted in zip(found, needed, strict=True)]
    # Autograd mirrors each argument's structure, and an empty list counts as a list of tensors.
    return (*grads, *([] if flag == [] else None for flag in ctx.needs_input_grad[3:]))


_ARGUMENTS = "Tensor capsules, Tensor weight, Tensor? query, int[] kernel_size, int[] stride"
# Takes float32, padded capsules. Shared weights need a query.
attend = library.define(
    f"attend({_ARGUMENTS}) -> Tensor",
    lambda *arguments: _router(*arguments).attend(arguments[2]),
    _forward_fake,
)
_attend_backward = library.define(
    f"attend_backward(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    lambda grad, *arguments: _router(*arguments).attend_backward(grad, arguments[2]),
    _backward_fake,
)
torch.library.register_autograd(attend, _differentiate, setup_context=_remember)
