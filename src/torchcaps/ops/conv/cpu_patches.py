"""Convolution of an image with few channels, with its bias and ReLU, in one pass.

A first layer writes far more than it reads, so its cost is in memory. A task owns a range of
output pixels. It copies the patches of a block of them into scratch memory, with a 1 for the
bias, multiplies, and rectifies while the result is in cache. Backward copies the patches again;
each task sums a weight gradient of its own, and the sums are added in a fixed order.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.conv.cpu_panels import from_panels, into_panels, pitch, times_panels, to_panels
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up, task_count
from torchcaps.ops.kernels.simd import LANES, floats, integers, load, maximum, splat, store, where
from torchcaps.ops.kernels.subroutines import subroutine

_BLOCK = 64  # pixels


class PatchConv:
    """One call, forward or backward. The output channels are a multiple of `LANES`."""

    def __init__(
        self, images: Tensor, shape: Sequence[int], stride: Sequence[int], padding: Sequence[int]
    ) -> None:
        images = pad(images, (padding[1],) * 2 + (padding[0],) * 2).contiguous()
        batch, channels, height, width = images.shape
        places = torch.arange(channels * height * width, device="cpu").view(images.shape[1:])
        taps = places[:, : shape[2], : shape[3]].flatten().contiguous()
        corners = places[0, : height - shape[2] + 1 : stride[0], : width - shape[3] + 1 : stride[1]]
        self.shape, self.depth = shape, len(taps) + 1
        self.out_shape = (batch, *corners.shape, shape[0])
        pixels = batch * corners.numel()
        self.tasks = task_count(-(-pixels // _BLOCK))
        size = _BLOCK * (round_up(self.depth, LANES) + pitch(shape[0]))
        self.common = (
            images, places.numel(), corners.contiguous(), corners.numel(), taps, self.depth,
            pixels, shape[0], self.tasks, workspace.empty(self.tasks, size), size,
        )  # fmt: skip

    def forward(self, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """The result as (batch, height, width, channels)."""
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        matrix = to_panels(torch.cat([weight.flatten(1).T, bias[None]]))
        out = workspace.empty(*self.out_shape)
        _patches(self.tasks, *self.common, matrix, out, None, relu)
        return out

    def backward(self, grad: Tensor, out: Tensor, relu: bool) -> tuple[Tensor, Tensor]:
        """The gradients of weight and bias."""
        sums = workspace.zeros(self.tasks, self.shape[0] // LANES, self.depth, LANES)
        _patches(self.tasks, *self.common, sums, out.contiguous(), grad.contiguous(), relu)
        total = from_panels(sums.sum(0))
        return total[:-1].T.contiguous().view(*self.shape), total[-1].clone()


@subroutine()
def _copy_patches(args: Any, patches: Any, start: int, count: int) -> None:
    images, corners, taps, depth = floats(args[0]), integers(args[2]), integers(args[4]), args[5]
    for pixel in range(start, start + count):
        corner = images + (pixel // args[3] * args[1] + corners[pixel % args[3]])
        patch = patches + (pixel - start) * depth
        for tap in range(depth - 1):
            patch[tap] = corner[taps[tap]]
        patch[depth - 1] = 1


@Kernel
def _patches(first: int, last: int, args: Any) -> None:
    """Go forward through `matrix` or, given a gradient, sum that of the matrix into it."""
    depth, pixels, channels, tasks = args[5], args[6], args[7], args[8]
    matrix, grad, relu = floats(args[11]), args[13], args[14]
    for task in range(first, last):
        passed, row = floats(args[9]) + task * args[10], channels | LANES
        patches = passed + _BLOCK * row
        end = pixels * (task + 1) // tasks
        for start in range(pixels * task // tasks, end, _BLOCK):
            count = min(_BLOCK, end - start)
            out = floats(args[12]) + start * channels
            size = count * channels
            _copy_patches(args, patches, start, count)
            if not grad:
                shape = (count, channels, depth)
                ahead = (out + size, size)
                times_panels((out, channels), (patches, depth), matrix, shape, False, ahead)
                for at in range(0, size if relu else 0, LANES):
                    store(out + at, maximum(splat(0), load(out + at)))
                continue
            incoming = floats(grad) + start * channels
            for pixel in range(count):
                for channel in range(0, channels, LANES):
                    at = pixel * channels + channel
                    active = load(out + at) if relu else splat(1)
                    store(passed + (pixel * row + channel), where(active, load(incoming + at)))
            total, shape = matrix + task * depth * channels, (depth, channels, count)
            ahead = (incoming + size, size)
            into_panels(total, (patches, depth), (passed, row), shape, True, ahead)
