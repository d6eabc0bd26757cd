"""The convolutions that work block by block in cache, as PyTorch operators with gradients.

Each operator returns (batch, height, width, channels).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.backend import reference_gradients
from torchcaps.ops.conv import plan, reference


def _winograd_cpu(images: Tensor, weight: Tensor, addend: Tensor | None, padding: int) -> Tensor:
    from torchcaps.ops.conv import cpu_winograd  # loads Numba

    return cpu_winograd.forward(images, weight, addend, padding)


def _winograd_fake(images: Tensor, weight: Tensor, addend: Tensor | None, padding: int) -> Tensor:
    return _unfolded_fake(images, weight, (1, 1), (padding, padding))


def _winograd_backward_cpu(*arguments: Any) -> tuple[Tensor, Tensor]:
    from torchcaps.ops.conv import cpu_winograd

    return cpu_winograd.backward(*arguments)


def _backward_fake(
    grad: Tensor, images: Tensor, weight: Tensor, wanted: list[bool], *geometry: Any
) -> tuple[Tensor, Tensor]:
    return (
        grad.new_empty(images.permute(0, 2, 3, 1).shape if wanted[0] else 0),
        grad.new_empty(weight.shape if wanted[1] else 0),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.padding = inputs[3]


def _gradients(ctx: Any, grad: Tensor, plain: Any, fast: Any, *geometry: Any) -> list[Any]:
    """Of images and weight."""
    if torch.is_grad_enabled():
        return reference_gradients(plain, ctx.saved_tensors, grad.permute(0, 3, 1, 2))
    wanted = list(ctx.needs_input_grad[:2])
    grads = fast(grad, *ctx.saved_tensors, wanted, *geometry)
    return [grads[0].permute(0, 3, 1, 2) if wanted[0] else None, grads[1] if wanted[1] else None]


def _differentiate_winograd(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    def plain(images: Tensor, weight: Tensor) -> Tensor:
        return reference.conv2d(images, weight, None, (1, 1), (ctx.padding, ctx.padding))

    grads = [None, None]
    if any(ctx.needs_input_grad[:2]):
        grads = _gradients(ctx, grad, plain, _winograd_backward, ctx.padding)
    return *grads, grad.permute(0, 3, 1, 2) if ctx.needs_input_grad[2] else None, None


def _unfolded_cpu(*arguments: Any) -> Any:
    from torchcaps.ops.conv.cpu_unfolded import UnfoldedConv  # loads Numba

    return UnfoldedConv(*arguments)


def _unfolded_fake(images: Tensor, weight: Tensor, *geometry: Sequence[int]) -> Tensor:
    axes = zip(images.shape[2:], weight.shape[2:], *geometry, strict=True)
    sides = [plan.Axis(size, kernel, step, edge, 1).outputs for size, kernel, step, edge in axes]
    return images.new_empty(images.shape[0], *sides, weight.shape[0])


def _unfolded_backward_cpu(
    grad: Tensor, images: Tensor, weight: Tensor, wanted: list[bool], *geometry: Sequence[int]
) -> tuple[Tensor, Tensor]:
    return _unfolded_cpu(images, weight, *geometry).backward(grad, wanted)


def _remember_unfolded(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = inputs[2:]


def _differentiate_unfolded(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    def plain(images: Tensor, weight: Tensor) -> Tensor:
        return reference.conv2d(images, weight, None, *ctx.geometry)

    return *_gradients(ctx, grad, plain, _unfolded_backward, *ctx.geometry), None, None


_BACKWARD = "Tensor grad, Tensor images, Tensor weight, bool[] wanted"
_GEOMETRY = "int[] stride, int[] padding"
winograd = library.define(
    "winograd_conv(Tensor images, Tensor weight, Tensor? addend, int padding) -> Tensor",
    _winograd_cpu,
    _winograd_fake,
)
_winograd_backward = library.define(
    f"winograd_conv_backward({_BACKWARD}, int padding) -> (Tensor, Tensor)",
    _winograd_backward_cpu,
    _backward_fake,
)
unfolded = library.define(
    f"unfolded_conv(Tensor images, Tensor weight, {_GEOMETRY}) -> Tensor",
    lambda *arguments: _unfolded_cpu(*arguments).forward(),
    _unfolded_fake,
)
_unfolded_backward = library.define(
    f"unfolded_conv_backward({_BACKWARD}, {_GEOMETRY}) -> (Tensor, Tensor)",
    _unfolded_backward_cpu,
    _backward_fake,
)
torch.library.register_autograd(winograd, _differentiate_winograd, setup_context=_remember)
torch.library.register_autograd(unfolded, _differentiate_unfolded, setup_context=_remember_unfolded)
