"""Convolution of volumes: by a kernel where one fits, or else as 2-D convolutions of slices.

Torch's own takes a slow path on the CPU for a few volumes with few channels, which is what
segmentation trains on.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops import torch_private
from torchcaps.ops.conv import Method, conv2d, dispatch, fused, plan

_FEW_CHANNELS = 8  # With fewer, neighbouring slices are stacked as channels of one convolution.
_KERNELS_FROM = 1e7  # multiply-adds


def choose(
    volumes: Sequence[int],
    weight: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    *,
    backward: bool = True,
) -> Method:
    """The kernel for these shapes, whatever `backward` is, or `direct` for the sum over slices."""
    axes = [
        plan.Axis(*one, 1) for one in zip(volumes[2:], weight[2:], stride, padding, strict=True)
    ]
    outputs = [axis.outputs for axis in axes]
    work = volumes[0] * math.prod(outputs) * math.prod(weight)
    if min(outputs) < 1 or work < _KERNELS_FROM or weight[0] % 16 or weight[1] % 16:
        return "direct"
    if all(axis[1:4] == (3, 1, 1) for axis in axes) and min(outputs[1:]) >= 3:
        return "winograd"
    return "unfolded" if all(axis.kernel <= axis.stride + 1 for axis in axes) else "direct"


def conv3d(
    volumes: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    addend: Tensor | None = None,
    *,
    method: Method | None = None,
) -> Tensor:
    """`torch.conv3d` without a bias, plus `addend`. On the CPU the result is channels-last.

    `method` overrides the choice by shape, for tests and benchmarks.
    """
    if not volumes.is_cpu or torch_private.is_exporting() or not len(volumes):
        out = torch.conv3d(volumes, weight, None, stride, padding)
        return out if addend is None else out + addend
    method = method or dispatch(choose, volumes, weight, None, stride, padding, dims=5)
    shape = (len(volumes), len(weight), *volumes.shape[2:])
    like = addend is None or (addend.shape, addend.dtype, addend.is_cpu) == (
        shape,
        weight.dtype,
        True,
    )
    if method == "winograd" and like:
        return fused.winograd(volumes, weight, addend, 1).movedim(-1, 1)
    if method == "unfolded":
        out = fused.unfolded(volumes, weight, stride, padding).movedim(-1, 1)
        return out if addend is None else out + addend
    slices = pad(volumes.movedim(1, -1), (0, 0, 0, 0, 0, 0, padding[0], padding[0]))
    reach = slices.shape[1] - weight.shape[2] + 1
    taps = [slices[:, tap : tap + reach : stride[0]] for tap in range(weight.shape[2])]
    kernels = list(weight.unbind(2))
    if weight.shape[1] < _FEW_CHANNELS:
        taps, kernels = [torch.cat(taps, -1)], [torch.cat(kernels, 1)]
    total = None if addend is None else _as_images(addend.movedim(1, -1))
    for tap, kernel in zip(taps, kernels, strict=True):
        total = conv2d(_as_images(tap), kernel, None, stride[1:], padding[1:], addend=total)
    assert total is not None
    return total.movedim(1, -1).unflatten(0, (len(volumes), -1)).movedim(-1, 1)


def _as_images(slices: Tensor) -> Tensor:
    return slices.flatten(0, 1).movedim(-1, 1)
