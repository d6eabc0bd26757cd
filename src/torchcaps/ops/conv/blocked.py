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


def _winograd_cpu(images: Tensor, weight: Tensor, addend: Tensor | None) -> Tensor:
    from torchcaps.ops.conv import cpu_winograd  # loads Numba

    return cpu_winograd.forward(images, weight, addend)


def _winograd_fake(images: Tensor, weight: Tensor, addend: Tensor | None) -> Tensor:
    return images.new_empty(images.shape[0], *images.shape[2:], weight.shape[0])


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


def _gradients(ctx: Any, grad: Tensor, plain: Any, fast: Any, *geometry: Any) -> list[Any]:
    """Of images and weight."""
    if torch.is_grad_enabled():
        return reference_gradients(plain, ctx.saved_tensors, grad.permute(0, 3, 1, 2))
    wanted = list(ctx.needs_input_grad[:2])
    grads = fast(grad, *ctx.saved_tensors, wanted, *geometry)
    return [grads[0].permute(0, 3, 1, 2) if wanted[0] else None, grads[1] if wanted[1] else None]


def _differentiate_winograd(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    def plain(images: Tensor, weight: Tensor) -> Tensor:
        return reference.conv2d(images, weight, None, (1, 1), (1, 1))

    grads = [None, None]
    if any(ctx.needs_input_grad[:2]):
        grads = _gradients(ctx, grad, plain, _winograd_backward)
    return *grads, grad.permute(0, 3, 1, 2) if any(ctx.needs_input_grad[2:]) else None


def _out_sides(
    images: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    extra: Sequence[int] | None,
) -> list[int]:
    axes = zip(images.shape[2:], weight.shape[2:], stride, padding, strict=True)
    if extra is None:
        return [plan.Axis(*axis, 1).outputs for axis in axes]
    return [
        (size - 1) * step - 2 * edge + kernel + more
        for (size, kernel, step, edge), more in zip(axes, extra, strict=True)
    ]


def _unfolded_cpu(images: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    from torchcaps.ops.conv.cpu_unfolded import products  # loads Numba

    x, sides = images.permute(0, 2, 3, 1), _out_sides(images, weight, *geometry)
    if geometry[2] is None:
        sides = [*x.shape[1:3], *sides]
        return products(x, None, weight, sides, *geometry[:2], wanted=(False, True, False))[1]
    sides = [*sides, *x.shape[1:3]]
    return products(None, x, weight, sides, *geometry[:2], wanted=(True, False, False))[0]


def _unfolded_fake(images: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    channels = weight.shape[0 if geometry[2] is None else 1]
    return images.new_empty(images.shape[0], *_out_sides(images, weight, *geometry), channels)


def _unfolded_backward_cpu(
    grad: Tensor, images: Tensor, weight: Tensor, wanted: list[bool], *geometry: Any
) -> tuple[Tensor, Tensor]:
    from torchcaps.ops.conv.cpu_unfolded import products

    x, transposed = images.permute(0, 2, 3, 1), geometry[2] is not None
    big, small = (grad, x) if transposed else (x, grad)
    asked = (wanted[0] and not transposed, wanted[0] and transposed, wanted[1])
    sides = [*big.shape[1:3], *small.shape[1:3]]
    results = products(big, small, weight, sides, *geometry[:2], wanted=asked)
    return results[transposed], results[2]


def _remember_unfolded(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = inputs[2:]


def _differentiate_unfolded(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    stride, padding, extra = ctx.geometry

    def plain(images: Tensor, weight: Tensor) -> Tensor:
        if extra is None:
            return reference.conv2d(images, weight, None, stride, padding)
        return reference.conv_transpose2d(images, weight, None, stride, padding, extra)

    return *_gradients(ctx, grad, plain, _unfolded_backward, *ctx.geometry), None, None, None


_BACKWARD = "Tensor grad, Tensor images, Tensor weight, bool[] wanted"
# With an output padding, even of zeros, the convolution is transposed.
_GEOMETRY = "int[] stride, int[] padding, int[]? output_padding"
winograd = library.define(
    "winograd_conv(Tensor images, Tensor weight, Tensor? addend) -> Tensor",
    _winograd_cpu,
    _winograd_fake,
)
_winograd_backward = library.define(
    f"winograd_conv_backward({_BACKWARD}) -> (Tensor, Tensor)",
    _winograd_backward_cpu,
    _backward_fake,
)
unfolded = library.define(
    f"unfolded_conv(Tensor images, Tensor weight, {_GEOMETRY}) -> Tensor",
    _unfolded_cpu,
    _unfolded_fake,
)
_unfolded_backward = library.define(
    f"unfolded_conv_backward({_BACKWARD}, {_GEOMETRY}) -> (Tensor, Tensor)",
    _unfolded_backward_cpu,
    _backward_fake,
)
torch.library.register_autograd(winograd, _differentiate_winograd, setup_context=_remember)
torch.library.register_autograd(unfolded, _differentiate_unfolded, setup_context=_remember_unfolded)
