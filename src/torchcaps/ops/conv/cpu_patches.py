"""Convolution of an image with few channels, with its bias and ReLU, in one pass.

A first layer writes far more than it reads, so its cost is in memory. A task owns a range of
output pixels. It copies the patches of a block of them into scratch memory, with a 1 for the
bias, multiplies, and rectifies while the result is in cache. Backward copies the patches again;
each task sums a weight gradient of its own, and the sums are added in a fixed order.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.conv.cpu_panels import from_panels, into_panels, pitch, times_panels, to_panels
from torchcaps.ops.conv.plan import Axis
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up, task_count
from torchcaps.ops.kernels.simd import LANES, floats, load, maximum, prefetch, splat, store, where
from torchcaps.ops.kernels.subroutines import subroutine

_BLOCK = 64  # pixels


class PatchConv:
    """One call, forward or backward. The output channels are a multiple of `LANES`."""

    def __init__(
        self, images: Tensor, shape: Sequence[int], stride: Sequence[int], padding: Sequence[int]
    ) -> None:
        batch, channels, *sides = images.shape
        down, across = (
            Axis(*one, 1) for one in zip(sides, shape[2:], stride, padding, strict=True)
        )
        # A patch's rows are copied in whole vectors, so the last image needs room after it.
        spare = -(-LANES // (sides[1] * channels))
        edges = (0, 0, padding[1], padding[1], padding[0], padding[0] + spare)
        images = pad(images.movedim(1, -1), edges).contiguous()
        self.shape, self.depth = shape, math.prod(shape[1:]) + 1
        self.out_shape = (batch, down.outputs, across.outputs, shape[0])
        pixels, row = math.prod(self.out_shape[:3]), images.shape[2] * channels
        self.tasks = task_count(-(-pixels // _BLOCK))
        size = _BLOCK * (round_up(self.depth, LANES) + pitch(shape[0])) + LANES
        self.common = (
            images, images.shape[1] * row, row, down.outputs, across.outputs, self.depth,
            pixels, shape[0], self.tasks, workspace.empty(self.tasks, size), size,
            stride[0] * row, stride[1] * channels, shape[2], shape[3] * channels,
        )  # fmt: skip

    def forward(self, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        """The result as (batch, height, width, channels)."""
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        matrix = to_panels(torch.cat([weight.permute(2, 3, 1, 0).flatten(0, 2), bias[None]]))
        out = workspace.empty(*self.out_shape)
        _patches(self.tasks, *self.common, matrix, out, None, relu)
        return out

    def backward(self, grad: Tensor, out: Tensor, relu: bool) -> tuple[Tensor, Tensor]:
        """The gradients of weight and bias."""
        sums = workspace.zeros(self.tasks, self.shape[0] // LANES, self.depth, LANES)
        _patches(self.tasks, *self.common, sums, out.contiguous(), grad.contiguous(), relu)
        total = from_panels(sums.sum(0))
        grad_weight = grad.new_empty(self.shape)
        moved = grad_weight.permute(2, 3, 1, 0)
        moved.copy_(total[:-1].view(moved.shape))
        return grad_weight, total[-1].clone()


@subroutine()
def _copy_patches(args: Any, patches: Any, start: int, count: int) -> None:
    down, across, depth, run = args[3], args[4], args[5], args[14]
    image, y, x = start // (down * across), start // across % down, start % across
    for pixel in range(count):
        corner = floats(args[0]) + (image * args[1] + y * args[11] + x * args[12])
        patch = patches + pixel * depth
        for row in range(args[13]):
            source, to = corner + row * args[2], patch + row * run
            store(to, load(source))
            for at in range(LANES, run, LANES):
                store(to + at, load(source + at))
        patch[depth - 1] = 1
        x += 1
        if x == across:
            x, y, image = 0, (0 if y + 1 == down else y + 1), image + (y + 1 == down)


@Kernel
def _patches(first: int, last: int, args: Any) -> None:
    """Go forward through `matrix` or, given a gradient, sum that of the matrix into it."""
    depth, pixels, channels, tasks = args[5], args[6], args[7], args[8]
    matrix, grad, relu = floats(args[15]), args[17], args[18]
    for task in range(first, last):
        passed, row = floats(args[9]) + task * args[10], channels | LANES
        patches = passed + _BLOCK * row
        end = pixels * (task + 1) // tasks
        for start in range(pixels * task // tasks, end, _BLOCK):
            count = min(_BLOCK, end - start)
            out = floats(args[16]) + start * channels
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
            for pixel in range(count if relu else 0):
                prefetch(out + (size + pixel * channels), channels)
                for channel in range(0, channels, LANES):
                    at = pixel * channels + channel
                    value = where(load(out + at), load(incoming + at))
                    store(passed + (pixel * row + channel), value)
            total, shape = matrix + task * depth * channels, (depth, channels, count)
            rows = (passed, row) if relu else (incoming, channels)
            into_panels(total, (patches, depth), rows, shape, True, (incoming + size, size))
