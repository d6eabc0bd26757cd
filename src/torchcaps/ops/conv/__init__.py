"""Convolution: picks a fast kernel by shape where one wins, and otherwise torch's own."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from torchcaps.ops import backend
from torchcaps.ops.conv import fused, plan, reference

Method = Literal["direct", "patches", "tiled"]

_MOST_PATCH_CHANNELS = 4
_PATCHES_FROM = 1 << 19  # floats of output


def choose(
    images: Sequence[int], weight: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> Method:
    """The fastest method for these shapes."""
    axes = plan.tiling(images, weight, stride, padding)
    if weight[1] > _MOST_PATCH_CHANNELS:
        return "tiled" if axes is not None and plan.pays(images, weight, *axes) else "direct"
    space = [plan.Axis(images[2 + i], weight[2 + i], stride[i], padding[i], 1) for i in range(2)]
    written = images[0] * weight[0] * math.prod([axis.outputs for axis in space])
    return "patches" if weight[0] % 16 == 0 and written >= _PATCHES_FROM else "direct"


def conv2d(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    *,
    relu: bool = False,
    method: Method | None = None,
) -> Tensor:
    """`torch.conv2d`, then a ReLU if asked. The fast kernels' results are channels-last.

    `method` overrides the choice by shape, for tests and benchmarks.
    """
    if method is None:
        possible = (
            backend.resolve() != "reference"
            and not backend.obstacle(images, weight, bias)
            and images.dtype == weight.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
        )
        method = choose(images.shape, weight.shape, stride, padding) if possible else "direct"
    if method == "patches":
        return fused.patches(images, weight, bias, stride, padding, relu).permute(0, 3, 1, 2)
    if method == "tiled":
        out = fused.tiled(images, weight, stride, padding)[0]
        out = out if bias is None else out + bias
        return (out.relu() if relu else out).permute(0, 3, 1, 2)
    return reference.conv2d(images, weight, bias, stride, padding, relu)
