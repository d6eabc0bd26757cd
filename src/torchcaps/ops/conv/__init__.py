"""Convolution: picks a fast kernel by shape where one wins, and otherwise torch's own."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import linear

from torchcaps.ops import backend
from torchcaps.ops.conv import fused, plan, reference

Method = Literal["direct", "dots", "patches", "pointwise", "tiled", "unfolded", "winograd"]

_PATCHES_FROM = 1 << 19  # floats of output
_DOTS_FROM = 1 << 20  # floats of weights
_MOST_DOTS_PIXELS = 128
_WINOGRAD_FROM = 3e7  # multiply-adds of the direct convolution
_UNFOLDED_FROM = 4e6
_POINTWISE_BELOW = 2e8  # Torch's own is as fast, but takes half a millisecond to start.
_FEWEST_PIXELS = 512  # of output, to repay the rearranging of the weights


def choose(
    images: Sequence[int],
    weight: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    *,
    backward: bool = True,
) -> Method:
    """The fastest method for these shapes, given whether gradients will be needed."""
    space = [plan.Axis(images[2 + i], weight[2 + i], stride[i], padding[i], 1) for i in range(2)]
    pixels = images[0] * space[0].outputs * space[1].outputs
    if min(space[0].outputs, space[1].outputs) < 1:
        return "direct"
    # With three channels and a small kernel, torch's own measured faster.
    if weight[1] == 1 or (weight[1] <= 4 and min(weight[2:]) >= 7):
        worthwhile = weight[0] % 16 == 0 and pixels * weight[0] >= _PATCHES_FROM
        return "patches" if worthwhile else "direct"
    kernel, work = tuple(weight[2:]), pixels * math.prod(weight)
    if (*kernel, *stride, *padding) == (1, 1, 1, 1, 0, 0) and 0 < work < _POINTWISE_BELOW:
        fits = weight[0] % 16 == weight[1] % 16 == 0 and pixels >= _FEWEST_PIXELS
        return "unfolded" if fits and work >= _UNFOLDED_FROM else "pointwise"
    if (kernel, *stride) == ((3, 3), 1, 1) and tuple(padding) in ((0, 0), (1, 1)):
        fits = weight[0] % 16 == weight[1] % 16 == 0 and min(axis.outputs for axis in space) >= 3
        if fits and pixels >= _FEWEST_PIXELS and work >= _WINOGRAD_FROM:
            return "winograd"
    # Torch's own is as fast forward, but slow backward where patches overlap little.
    apart = min(stride) > 1 and all(k <= s + 1 for k, s in zip(kernel, stride, strict=True))
    fits = weight[0] % 16 == weight[1] % 8 == 0
    if backward and apart and fits and pixels >= _FEWEST_PIXELS and work >= _UNFOLDED_FROM:
        return "unfolded"
    axes = plan.tiling(images, weight, stride, padding)
    if axes is not None and plan.pays(images, weight, *axes, backward):
        return "tiled"
    few = 0 < pixels <= _MOST_DOTS_PIXELS and math.prod(weight) >= _DOTS_FROM
    return "dots" if few and not backward and weight[0] % 4 == weight[1] % 8 == 0 else "direct"


def dispatch(
    choose: Callable[..., Method],
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dims: int = 4,
) -> Method:
    """The method that `choose` gives, where a kernel may run at all."""
    method: Method = "direct"

    def obstacle() -> str | None:
        nonlocal method
        if torch.is_autocast_enabled("cpu") or not images.dtype == weight.dtype == torch.float32:
            return "the kernels compute in float32 only"
        fit = images.ndim == weight.ndim == dims and images.shape[1] == weight.shape[1]
        if bias is not None:
            fit = fit and (bias.shape, bias.dtype) == (weight.shape[:1], weight.dtype)
        if not fit:  # Then torch raises, where a kernel would read past the end.
            return "the arguments do not fit"
        backward = torch.is_grad_enabled() and (images.requires_grad or weight.requires_grad)
        method = choose(images.shape, weight.shape, stride, padding, backward=backward)
        return "none is faster than torch's own for these shapes" if method == "direct" else None

    takes = backend.takes_kernel("convolution", [images, weight, bias], obstacle=obstacle)
    return method if takes else "direct"


def conv2d(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    *,
    addend: Tensor | None = None,
    relu: bool = False,
    method: Method | None = None,
) -> Tensor:
    """`torch.conv2d`, plus `addend`, then a ReLU if asked.

    The fast kernels' results are channels-last. `method` overrides the choice by shape, for tests
    and benchmarks.
    """
    if method is None:
        method = dispatch(choose, images, weight, bias, stride, padding)
    if addend is not None:
        shape = (images.shape[0], weight.shape[0], *images.shape[2:])
        like = (addend.shape, addend.dtype, addend.device) == (shape, images.dtype, images.device)
        if method != "winograd" or not like or not padding[0]:
            out = conv2d(images, weight, bias, stride, padding, method=method) + addend
            return out.relu() if relu else out
    if method == "direct":
        return reference.conv2d(images, weight, bias, stride, padding, relu)
    if method == "patches":
        return fused.patches(images, weight, bias, stride, padding, relu).permute(0, 3, 1, 2)
    if method == "pointwise":
        out = linear(images.permute(0, 2, 3, 1), weight.flatten(1), bias)
        return (out.relu() if relu else out).permute(0, 3, 1, 2)
    if method == "tiled":
        out = fused.tiled(images, weight, stride, padding)[0]
    elif method == "winograd":
        out = fused.winograd(images, weight, addend, padding[0])
    elif method == "unfolded":
        out = fused.unfolded(images, weight, stride, padding)
    else:
        out = fused.dots(images, weight, stride, padding)
    if bias is not None:
        out = out.add_(bias)  # A new tensor would fault its pages in.
    return (out.relu() if relu else out).permute(0, 3, 1, 2)
