"""Any convolution, as products with a block of patches that stays in cache.

Maps are channels-last, so each row of a patch is one run of floats. A task owns whole images.
Forward gathers a block of patches and multiplies it by the weights. Backward multiplies the same
patches by the gradient, then the gradient by the transposed weights, and adds the resulting
patches back into the images' gradient.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from torch import Tensor

from torchcaps.ops.conv.cpu_panels import from_panels, into_panels, pitch, times_panels, to_panels
from torchcaps.ops.conv.plan import Axis
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, task_count
from torchcaps.ops.kernels.simd import FLOATS, HALF, LANES, floats, load_half, store
from torchcaps.ops.kernels.subroutines import subroutine, typed_subroutine

_BLOCK = 64  # pixels


class UnfoldedConv:
    """One call, forward or backward. The output channels are a multiple of `LANES`."""

    def __init__(
        self, images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]
    ) -> None:
        self.images, self.weight = images.permute(0, 2, 3, 1).contiguous(), weight
        batch, channels, *sides = images.shape
        filters, _, *kernel = weight.shape
        outputs = [Axis(sides[i], kernel[i], stride[i], padding[i], 1).outputs for i in range(2)]
        self.out_shape = (batch, *outputs, filters)
        self.depth, self.tasks = weight[0].numel(), task_count(batch)
        scratch = workspace.empty(self.tasks, _BLOCK, pitch(self.depth))
        self.common: tuple[Any, ...] = (
            *sides, *outputs, *kernel, *stride, *padding, channels, pitch(self.depth),
            filters, batch, self.tasks, scratch, self.images,
        )  # fmt: skip

    def forward(self) -> Tensor:
        """The result as (batch, height, width, channels)."""
        out = workspace.empty(*self.out_shape)
        _unfolded(self.tasks, *self.common, out, to_panels(self._matrix().T), None, None, False)
        return out

    def backward(self, grad: Tensor, wanted: Sequence[bool]) -> tuple[Tensor, Tensor]:
        """The gradients of images, channels last, and of weight. One not wanted is empty."""
        filters, channels, *kernel = self.weight.shape
        grad_images = workspace.empty(*self.images.shape) if wanted[0] else grad.new_empty(0)
        panels, into = (to_panels(self._matrix()), grad_images) if wanted[0] else (None, None)
        shape = (self.tasks, filters // LANES, self.depth, LANES)
        sums = workspace.empty(*shape) if wanted[1] else None
        _unfolded(self.tasks, *self.common, grad.contiguous(), panels, into, sums, True)
        if sums is None:
            return grad_images, grad.new_empty(0)
        total = from_panels(sums[0] if self.tasks == 1 else sums.sum(0))
        grad_weight = grad.new_empty(self.weight.shape)
        grad_weight.permute(2, 3, 1, 0).copy_(total.unflatten(0, (*kernel, channels)))
        return grad_images, grad_weight

    def _matrix(self) -> Tensor:
        return self.weight.permute(0, 2, 3, 1).flatten(1)


@subroutine()
def _clear(start: Any, count: int) -> None:
    for at in range(count):
        start[at] = 0


@typed_subroutine(
    types.void(types.CPointer(types.int64), FLOATS, FLOATS, types.int64, types.int64, types.boolean)
)
def _move(args: Any, images: Any, patch: Any, start: int, count: int, scatter: bool) -> None:
    """Copy `count` patches out of `images` or, with `scatter`, add them into it."""
    height, width, down, across = args[0], args[1], args[2], args[3]
    tall, wide, channels, patch_row = args[4], args[5], args[10], args[11]
    image, y, x = start // (down * across), start // across % down, start % across
    for _ in range(count):
        top, left = y * args[6] - args[8], x * args[7] - args[9]
        first_row, last_row = max(0, -top), min(tall, height - top)
        skipped = max(0, -left) * channels
        run = max(0, min(wide, width - left) * channels - skipped)
        if not scatter and (last_row - first_row < tall or run < wide * channels):
            _clear(patch, tall * wide * channels)
        corner = images + (((image * height + top) * width + left) * channels + skipped)
        for row in range(first_row, last_row):
            here, there = patch + (row * wide * channels + skipped), corner + row * width * channels
            if scatter:
                for at in range(0, run & -HALF, HALF):
                    store(there + at, load_half(there + at) + load_half(here + at))
                for at in range(run & (HALF - 1)):
                    there[run - 1 - at] += here[run - 1 - at]
            elif run >= HALF:
                for at in range(0, run - HALF, HALF):
                    store(here + at, load_half(there + at))
                store(here + (run - HALF), load_half(there + (run - HALF)))
            else:
                for at in range(run & (HALF - 1)):
                    here[at] = there[at]
        patch, x = patch + patch_row, x + 1
        if x == across:
            x, y = 0, y + 1
            if y == down:
                y, image = 0, image + 1


@Kernel
def _unfolded(first: int, last: int, args: Any) -> None:
    pixels, image_size = args[2] * args[3], args[0] * args[1] * args[10]
    depth, filters, batch, tasks = args[4] * args[5] * args[10], args[12], args[13], args[14]
    images, panels = floats(args[16]), floats(args[18])
    grad_images, sums, backward = args[19], args[20], args[21]
    for task in range(first, last):
        patches = (floats(args[15]) + task * _BLOCK * args[11], args[11])
        cleared = batch * task // tasks
        begin, end = cleared * pixels, batch * (task + 1) // tasks * pixels
        for start in range(begin, end, _BLOCK):
            count = min(_BLOCK, end - start)
            out = (floats(args[17]) + start * filters, filters)  # or its gradient
            # The next block's share of the images. Patches with gaps between them use little of it.
            later, size = (start + count) * image_size // pixels, count * image_size // pixels
            ahead = (images + later, size if args[4] >= args[6] else 0)
            if sums or not backward:
                _move(args, images, patches[0], start, count, False)
            if not backward:
                times_panels(out, patches, panels, (count, filters, depth), ahead)
            if sums:
                total = floats(sums) + task * depth * filters
                into_panels(total, patches, out, (depth, filters, count), start > begin, ahead)
            if grad_images:
                while cleared * pixels < start + count:
                    _clear(floats(grad_images) + cleared * image_size, image_size)
                    cleared += 1
                ahead = (floats(grad_images) + (later + max(0, image_size - size)), size)
                shape = (count, (depth + LANES - 1) & -LANES, filters)
                times_panels(patches, out, panels, shape, ahead)
                _move(args, floats(grad_images), patches[0], start, count, True)
