"""The fast convolutions as PyTorch operators. All but `dots` have gradients.

Each operator returns (batch, height, width, channels).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input

from torchcaps.ops import library
from torchcaps.ops.backend import reference_gradients
from torchcaps.ops.conv import plan, reference


def _axes(images: Tensor, weight: Tensor, *geometry: Sequence[int]) -> tuple[plan.Axis, plan.Axis]:
    axes = plan.tiling(images.shape, weight.shape, *geometry)
    assert axes is not None
    return axes


def _tiled_cpu(images: Tensor, weight: Tensor, *geometry: Sequence[int]) -> Any:
    from torchcaps.ops.conv.cpu_tiled import prepared  # loads Numba

    return prepared(len(images), weight.shape[1], len(weight), *_axes(images, weight, *geometry))


def _tiled_fake(images: Tensor, weight: Tensor, *geometry: Sequence[int]) -> tuple[Tensor, ...]:
    down, across = _axes(images, weight, *geometry)
    wide_out, wide_in = ((size + 15) // 16 * 16 for size in weight.shape[:2])
    planes, depth = down.points * across.points, down.phases * across.phases * wide_in
    return (
        images.new_empty(images.shape[0], down.outputs, across.outputs, weight.shape[0]),
        images.new_empty(planes, images.shape[0] * down.tiles * across.tiles, depth),
        images.new_empty(planes, wide_out, depth),
    )


def _tiled_backward_cpu(grad: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    image_planes, weight_planes, wanted = arguments[:3]
    return _tiled_cpu(*arguments[3:]).backward(grad, image_planes, weight_planes, wanted)


def _tiled_backward_fake(grad: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    wanted, images, weight = arguments[2:5]
    return (
        grad.new_empty(images.permute(0, 2, 3, 1).shape if wanted[0] else 0),
        grad.new_empty(weight.shape if wanted[1] else 0),
    )


def _remember_tiled(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:], *inputs[:2])
    ctx.geometry = inputs[2:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate_tiled(ctx: Any, grad: Tensor | None, *unused: None) -> tuple[Any, ...]:
    if grad is None:
        return None, None, None, None
    image_planes, weight_planes, images, weight = ctx.saved_tensors
    if torch.is_grad_enabled():
        return *_plain_gradients(grad, (images, weight, None), ctx.geometry)[:2], None, None
    wanted = list(ctx.needs_input_grad[:2])
    grads = _tiled_backward(
        grad, image_planes, weight_planes, wanted, images, weight, *ctx.geometry
    )
    grad_images = grads[0].permute(0, 3, 1, 2) if wanted[0] else None
    return grad_images, grads[1] if wanted[1] else None, None, None


def _patches_cpu(images: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    from torchcaps.ops.conv.cpu_patches import PatchConv  # loads Numba

    return PatchConv(images, weight.shape, *options[:2]).forward(weight, bias, options[2])


def _patches_fake(images: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    axes = zip(images.shape[2:], weight.shape[2:], *options[:2], strict=True)
    space = [plan.Axis(size, kernel, step, edge, 1).outputs for size, kernel, step, edge in axes]
    return images.new_empty(images.shape[0], *space, weight.shape[0])


def _patches_backward_cpu(
    grad: Tensor, out: Tensor, images: Tensor, weight: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    from torchcaps.ops.conv.cpu_patches import PatchConv

    return PatchConv(images, weight.shape, *options[:2]).backward(grad, out, options[2])


def _patches_backward_fake(
    grad: Tensor, out: Tensor, images: Tensor, weight: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    return grad.new_empty(weight.shape), grad.new_empty(weight.shape[0])


def _remember_patches(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.options, relu = inputs[3:], inputs[-1]
    ctx.save_for_backward(output if relu else None, *inputs[:3])


def _differentiate_patches(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    out, images, weight, bias = ctx.saved_tensors
    if torch.is_grad_enabled():
        return *_plain_gradients(grad, (images, weight, bias), ctx.options), None, None, None
    stride, padding, relu = ctx.options
    grads = _patches_backward(grad, out if relu else grad, images, weight, *ctx.options)
    grad_images = None
    if ctx.needs_input_grad[0]:  # rare in a first layer, so left to torch
        passed = (torch.where(out > 0, grad, 0) if relu else grad).permute(0, 3, 1, 2)
        grad_images = conv2d_input(images.shape, weight, passed, stride, padding)
    return grad_images, grads[0], None if bias is None else grads[1], None, None, None


def _dots_cpu(images: Tensor, weight: Tensor, *geometry: Sequence[int]) -> Tensor:
    from torchcaps.ops.conv import cpu_dots  # loads Numba

    return cpu_dots.forward(images, weight, *geometry)


def _plain_gradients(
    grad: Tensor, tensors: Sequence[Tensor | None], options: Sequence[Any]
) -> list[Tensor | None]:
    return reference_gradients(
        lambda *inputs: reference.conv2d(*inputs, *options), tensors, grad.permute(0, 3, 1, 2)
    )


_GEOMETRY = "int[] stride, int[] padding"
tiled = library.define(
    f"tiled_conv(Tensor images, Tensor weight, {_GEOMETRY}) -> (Tensor, Tensor, Tensor)",
    lambda images, weight, *geometry: _tiled_cpu(images, weight, *geometry).forward(images, weight),
    _tiled_fake,
)
_tiled_backward = library.define(
    "tiled_conv_backward(Tensor grad, Tensor image_planes, Tensor weight_planes, bool[] wanted, "
    f"Tensor images, Tensor weight, {_GEOMETRY}) -> (Tensor, Tensor)",
    _tiled_backward_cpu,
    _tiled_backward_fake,
)
patches = library.define(
    f"patch_conv(Tensor images, Tensor weight, Tensor? bias, {_GEOMETRY}, bool relu) -> Tensor",
    _patches_cpu,
    _patches_fake,
)
_patches_backward = library.define(
    "patch_conv_backward(Tensor grad, Tensor out, Tensor images, Tensor weight, "
    f"{_GEOMETRY}, bool relu) -> (Tensor, Tensor)",
    _patches_backward_cpu,
    _patches_backward_fake,
)
dots = library.define(
    f"dot_conv(Tensor images, Tensor weight, {_GEOMETRY}) -> Tensor",
    _dots_cpu,
    lambda images, weight, *geometry: _patches_fake(images, weight, None, *geometry),
)
torch.library.register_autograd(tiled, _differentiate_tiled, setup_context=_remember_tiled)
torch.library.register_autograd(patches, _differentiate_patches, setup_context=_remember_patches)
