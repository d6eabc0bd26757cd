"""Convolution of volumes as a sum of 2-D convolutions of their slices.

On the CPU that reaches the fast 2-D kernels. Torch's own takes a slow path for a few volumes with
few channels, which is what segmentation trains on.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops import torch_private
from torchcaps.ops.conv import conv2d

_FEW_CHANNELS = 8  # With fewer, neighbouring slices are stacked as channels of one convolution.


def conv3d(
    volumes: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    addend: Tensor | None = None,
) -> Tensor:
    """`torch.conv3d` without a bias, plus `addend`. On the CPU the result is channels-last."""
    if not volumes.is_cpu or torch_private.is_exporting() or not len(volumes):
        out = torch.conv3d(volumes, weight, None, stride, padding)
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
