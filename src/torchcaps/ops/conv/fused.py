"""The fast convolutions as PyTorch operators. All but `dots` have gradients.

Each operator returns (batch, height, width, channels). A backward operator's `wanted` says
whether the images and the weight need gradients, and one that is not wanted comes back empty.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input

from torchcaps.ops import library
from torchcaps.ops.conv import plan, reference
from torchcaps.ops.library import Gradients

_Pair = Sequence[int]


class _Call(NamedTuple):
    images: Tensor
    weight: Tensor
    stride: _Pair
    padding: _Pair


class _PatchCall(NamedTuple):
    images: Tensor
    weight: Tensor
    bias: Tensor | None
    stride: _Pair
    padding: _Pair
    relu: bool


class _WinogradCall(NamedTuple):
    images: Tensor
    weight: Tensor
    addend: Tensor | None
    padding: int


def _kernels(name: str) -> Any:
    return import_module(f"torchcaps.ops.conv.cpu_{name}")  # loads Numba


def _fake(images: Tensor, weight: Tensor, stride: _Pair, padding: _Pair) -> Tensor:
    axes = zip(images.shape[2:], weight.shape[2:], stride, padding, strict=True)
    sides = [plan.Axis(size, kernel, step, edge, 1).outputs for size, kernel, step, edge in axes]
    return images.new_empty(images.shape[0], *sides, weight.shape[0])


def _backward_fake(
    grad: Tensor, images: Tensor, weight: Tensor, wanted: list[bool], *others: Any
) -> tuple[Tensor, Tensor]:
    return (
        grad.new_empty(images.permute(0, 2, 3, 1).shape if wanted[0] else 0),
        grad.new_empty(weight.shape if wanted[1] else 0),
    )


def _gradients(
    backward: Callable[..., Any], call: _Call, needed: set[str], grad: Tensor, *others: Any
) -> Gradients:
    """Of images and weight. `others` are the last arguments of the operator `backward`."""
    if torch.is_grad_enabled():
        return _plain_gradients(_PatchCall(**call._asdict(), bias=None, relu=False), needed, grad)
    wanted = ["images" in needed, "weight" in needed]
    images, weight = backward(grad, call.images, call.weight, wanted, *others)
    return {"images": images.permute(0, 3, 1, 2) if wanted[0] else None, "weight": weight}


def _plain_gradients(call: _PatchCall, needed: set[str], grad: Tensor) -> Gradients:
    return library.reference_gradients(
        lambda call: reference.conv2d(*call), call, needed, grad.permute(0, 3, 1, 2)
    )


def _axes(images: Tensor, weight: Tensor, stride: _Pair, padding: _Pair) -> tuple[plan.Axis, ...]:
    axes = plan.tiling(images.shape, weight.shape, stride, padding)
    assert axes is not None
    return axes


def _tiled_kernels(images: Tensor, weight: Tensor, stride: _Pair, padding: _Pair) -> Any:
    axes = _axes(images, weight, stride, padding)
    return _kernels("tiled").prepared(len(images), weight.shape[1], len(weight), *axes)


def _tiled_cpu(images: Tensor, weight: Tensor, stride: _Pair, padding: _Pair) -> Any:
    return _tiled_kernels(images, weight, stride, padding).forward(images, weight)


def _tiled_fake(images: Tensor, weight: Tensor, stride: _Pair, padding: _Pair) -> Any:
    down, across = _axes(images, weight, stride, padding)
    wide_out, wide_in = ((size + 15) // 16 * 16 for size in weight.shape[:2])
    planes, depth = down.points * across.points, down.phases * across.phases * wide_in
    return (
        _fake(images, weight, stride, padding),
        images.new_empty(planes, images.shape[0] * down.tiles * across.tiles, depth),
        images.new_empty(planes, wide_out, depth),
    )


def _tiled_backward_cpu(
    grad: Tensor,
    images: Tensor,
    weight: Tensor,
    wanted: Any,
    stride: _Pair,
    padding: _Pair,
    *planes: Tensor,
) -> Any:
    return _tiled_kernels(images, weight, stride, padding).backward(grad, *planes, wanted)


def _tiled_gradients(call: _Call, needed: set[str], grad: Tensor, *planes: Tensor) -> Gradients:
    return _gradients(_tiled_backward, call, needed, grad, call.stride, call.padding, *planes)


def _unfolded_backward_cpu(
    grad: Tensor, images: Tensor, weight: Tensor, wanted: Any, stride: _Pair, padding: _Pair
) -> Any:
    return _kernels("unfolded").UnfoldedConv(images, weight, stride, padding).backward(grad, wanted)


def _unfolded_gradients(call: _Call, needed: set[str], grad: Tensor) -> Gradients:
    return _gradients(_unfolded_backward, call, needed, grad, call.stride, call.padding)


def _winograd_gradients(call: _WinogradCall, needed: set[str], grad: Tensor) -> Gradients:
    found: Gradients = {}
    if needed != {"addend"}:
        plain = _Call(call.images, call.weight, (1, 1), (call.padding, call.padding))
        found = _gradients(_winograd_backward, plain, needed, grad, call.padding)
    return {**found, "addend": grad.permute(0, 3, 1, 2) if "addend" in needed else None}


def _patches_cpu(
    images: Tensor, weight: Tensor, bias: Any, stride: _Pair, padding: _Pair, relu: bool
) -> Tensor:
    kernels = _kernels("patches").PatchConv(images, weight.shape, stride, padding)
    return kernels.forward(weight, bias, relu)


def _patches_backward_cpu(grad: Tensor, out: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    images, weight, _, stride, padding, relu = _PatchCall(*arguments)
    kernels = _kernels("patches").PatchConv(images, weight.shape, stride, padding)
    return kernels.backward(grad, out, relu)


def _patches_backward_fake(
    grad: Tensor, out: Tensor, images: Tensor, weight: Tensor, *others: Any
) -> tuple[Tensor, Tensor]:
    return grad.new_empty(weight.shape), grad.new_empty(weight.shape[0])


def _patches_gradients(call: _PatchCall, needed: set[str], grad: Tensor, out: Tensor) -> Gradients:
    if torch.is_grad_enabled():
        return _plain_gradients(call, needed, grad)
    weight, bias = _patches_backward(grad, out if call.relu else grad, *call)
    images = None
    if "images" in needed:  # rare in a first layer, so left to torch
        passed = (torch.where(out > 0, grad, 0) if call.relu else grad).permute(0, 3, 1, 2)
        images = conv2d_input(call.images.shape, call.weight, passed, call.stride, call.padding)
    return {"images": images, "weight": weight, "bias": bias}


_PLAIN, _PATCHES = library.parameters(_Call), library.parameters(_PatchCall)
_BACKWARD = "Tensor grad, Tensor images, Tensor weight, bool[] wanted"
_GEOMETRY = "int[] stride, int[] padding"

dots = library.define(
    f"dot_conv({_PLAIN}) -> Tensor", lambda *call: _kernels("dots").forward(*call), _fake
)

tiled = library.define(f"tiled_conv({_PLAIN}) -> (Tensor, Tensor, Tensor)", _tiled_cpu, _tiled_fake)
_tiled_backward = library.define(
    f"tiled_conv_backward({_BACKWARD}, {_GEOMETRY}, Tensor image_planes, Tensor weight_planes)"
    " -> (Tensor, Tensor)",
    _tiled_backward_cpu,
    _backward_fake,
)
library.register_gradients(tiled, _Call, _tiled_gradients)

unfolded = library.define(
    f"unfolded_conv({_PLAIN}) -> Tensor",
    lambda *call: _kernels("unfolded").UnfoldedConv(*call).forward(),
    _fake,
)
_unfolded_backward = library.define(
    f"unfolded_conv_backward({_BACKWARD}, {_GEOMETRY}) -> (Tensor, Tensor)",
    _unfolded_backward_cpu,
    _backward_fake,
)
library.register_gradients(unfolded, _Call, _unfolded_gradients)

winograd = library.define(
    f"winograd_conv({library.parameters(_WinogradCall)}) -> Tensor",
    lambda *call: _kernels("winograd").forward(*call),
    lambda images, weight, addend, padding: _fake(images, weight, (1, 1), (padding, padding)),
)
_winograd_backward = library.define(
    f"winograd_conv_backward({_BACKWARD}, int padding) -> (Tensor, Tensor)",
    lambda *arguments: _kernels("winograd").backward(*arguments),
    _backward_fake,
)
library.register_gradients(
    winograd, _WinogradCall, _winograd_gradients, keep=lambda call, _: (call._replace(addend=None),)
)

patches = library.define(
    f"patch_conv({_PATCHES}) -> Tensor",
    _patches_cpu,
    lambda images, weight, bias, stride, padding, relu: _fake(images, weight, stride, padding),
)
_patches_backward = library.define(
    f"patch_conv_backward(Tensor grad, Tensor out, {_PATCHES}) -> (Tensor, Tensor)",
    _patches_backward_cpu,
    _patches_backward_fake,
)
library.register_gradients(
    patches,
    _PatchCall,
    _patches_gradients,
    keep=lambda call, out: (call, out if call.relu else None),
)
