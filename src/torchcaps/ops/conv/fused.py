"""The fast convolutions as PyTorch operators. All but `dots` have gradients.

`winograd` and `unfolded` also take volumes.

Each operator returns (batch, *space, channels). A backward operator's `wanted` says
whether the images and the weight need gradients, and one that is not wanted comes back empty.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input

from torchcaps.ops import library
from torchcaps.ops.conv import plan, reference
from torchcaps.ops.library import Gradients, kernels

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

    def plain(self) -> _Call:
        axes = self.images.ndim - 2
        return _Call(self.images, self.weight, (1,) * axes, (self.padding,) * axes)


def _fake(call: _Call | _PatchCall) -> Tensor:
    axes = zip(call.images.shape[2:], call.weight.shape[2:], call.stride, call.padding, strict=True)
    sides = [plan.Axis(size, kernel, step, edge, 1).outputs for size, kernel, step, edge in axes]
    return call.images.new_empty(call.images.shape[0], *sides, call.weight.shape[0])


def _backward_fake(grad: Tensor, wanted: list[bool], *others: Any) -> tuple[Tensor, Tensor]:
    call = others[-1]
    return (
        grad.new_empty(call.images.movedim(1, -1).shape if wanted[0] else 0),
        grad.new_empty(call.weight.shape if wanted[1] else 0),
    )


def _define_backward(name: str, cpu: Callable[..., Any], state: str = "") -> Any:
    before = f"Tensor grad, bool[] wanted{state}"
    return library.Operator(name, _Call, cpu, _backward_fake, before=before, outputs=2)


def _gradients(
    backward: Callable[..., Any], call: _Call, needed: set[str], grad: Tensor, *state: Tensor
) -> Gradients:
    """Of images and weight, by the operator `backward`."""
    if torch.is_grad_enabled():
        return _plain_gradients(_PatchCall(**call._asdict(), bias=None, relu=False), needed, grad)
    wanted = ["images" in needed, "weight" in needed]
    images, weight = backward(grad, wanted, *state, *call)
    return {"images": library.channels_first(images) if wanted[0] else None, "weight": weight}


def _plain_gradients(call: _PatchCall, needed: set[str], grad: Tensor) -> Gradients:
    return library.reference_gradients(
        lambda call: reference.conv2d(*call), call, needed, grad.movedim(-1, 1)
    )


def _axes(call: _Call) -> tuple[plan.Axis, ...]:
    axes = plan.tiling(call.images.shape, call.weight.shape, call.stride, call.padding)
    assert axes is not None
    return axes


def _tiled(call: _Call) -> Any:
    sizes = (len(call.images), call.weight.shape[1], len(call.weight))
    return kernels("conv.cpu_tiled").prepared(*sizes, *_axes(call))


def _tiled_cpu(call: _Call) -> Any:
    return _tiled(call).forward(call.images, call.weight)


def _tiled_fake(call: _Call) -> Any:
    images, (down, across) = call.images, _axes(call)
    wide_out, wide_in = ((size + 15) // 16 * 16 for size in call.weight.shape[:2])
    planes, depth = down.points * across.points, down.phases * across.phases * wide_in
    return (
        _fake(call),
        images.new_empty(planes, images.shape[0] * down.tiles * across.tiles, depth),
        images.new_empty(planes, wide_out, depth),
    )


def _unfolded(call: _Call) -> Any:
    return kernels("conv.cpu_unfolded").UnfoldedConv(*call)


def _winograd(images: Tensor) -> Any:
    return kernels("conv.cpu_winograd" if images.ndim == 4 else "conv.cpu_volumes")


def _winograd_backward_cpu(grad: Tensor, wanted: list[bool], call: _Call) -> Any:
    images, weight, _, padding = call
    return _winograd(images).backward(grad, images, weight, wanted, padding[0])


def _winograd_gradients(call: _WinogradCall, needed: set[str], grad: Tensor) -> Gradients:
    found = (
        {} if needed == {"addend"} else _gradients(_winograd_backward, call.plain(), needed, grad)
    )
    return {**found, "addend": library.channels_first(grad) if "addend" in needed else None}


def _patches(call: _PatchCall) -> Any:
    module = kernels("conv.cpu_patches")
    return module.PatchConv(call.images, call.weight.shape, call.stride, call.padding)


def _patches_gradients(call: _PatchCall, needed: set[str], grad: Tensor, out: Tensor) -> Gradients:
    if torch.is_grad_enabled():
        return _plain_gradients(call, needed, grad)
    weight, bias = _patches_backward(grad, out if call.relu else grad, *call)
    images = None
    if "images" in needed:  # rare in a first layer, so left to torch
        passed = (torch.where(out > 0, grad, 0) if call.relu else grad).permute(0, 3, 1, 2)
        images = conv2d_input(call.images.shape, call.weight, passed, call.stride, call.padding)
    return {"images": images, "weight": weight, "bias": bias}


dots = library.Operator(
    "dot_conv", _Call, lambda call: kernels("conv.cpu_dots").forward(*call), _fake
)

tiled = library.Operator("tiled_conv", _Call, _tiled_cpu, _tiled_fake, outputs=3)
_tiled_backward = _define_backward(
    "tiled_conv_backward",
    lambda grad, wanted, images, weight, call: _tiled(call).backward(grad, images, weight, wanted),
    ", Tensor image_planes, Tensor weight_planes",
)
tiled.register_gradients(partial(_gradients, _tiled_backward))

unfolded = library.Operator("unfolded_conv", _Call, lambda call: _unfolded(call).forward(), _fake)
_unfolded_backward = _define_backward(
    "unfolded_conv_backward", lambda grad, wanted, call: _unfolded(call).backward(grad, wanted)
)
unfolded.register_gradients(partial(_gradients, _unfolded_backward))

winograd = library.Operator(
    "winograd_conv",
    _WinogradCall,
    lambda call: _winograd(call.images).forward(*call),
    lambda call: _fake(call.plain()),
)
_winograd_backward = _define_backward("winograd_conv_backward", _winograd_backward_cpu)
winograd.register_gradients(_winograd_gradients, keep=lambda call, _: (call._replace(addend=None),))

patches = library.Operator(
    "patch_conv",
    _PatchCall,
    lambda call: _patches(call).forward(call.weight, call.bias, call.relu),
    _fake,
)
_patches_backward = library.Operator(
    "patch_conv_backward",
    _PatchCall,
    lambda grad, out, call: _patches(call).backward(grad, out, call.relu),
    lambda grad, out, call: (grad.new_empty(call.weight.shape), grad.new_empty(grad.shape[3])),
    before="Tensor grad, Tensor out",
    outputs=2,
)
patches.register_gradients(
    _patches_gradients,
    keep=lambda call, out: (call, out if call.relu else None),
)
