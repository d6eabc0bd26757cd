"""Any convolution, as products with a block of patches that stays in cache.

Maps are channels-last, so each row of a patch is one run of floats. A task owns whole images.
Forward gathers a block of patches and multiplies it by the weights. Backward multiplies the same
patches by the gradient, then the gradient by the transposed weights, and adds the resulting
patches back into the images' gradient. The patches of a 1x1 kernel are the images themselves.

Volumes go through this once for each slice of the kernel, and the results add up. In one such pass
an output slice reads one input slice, which no other reads.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from torch import Tensor

from torchcaps.ops.conv.cpu_panels import from_panels, into_panels, pitch, times_panels, to_panels
from torchcaps.ops.conv.plan import Axis
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, task_count
from torchcaps.ops.kernels.simd import FLOATS, HALF, LANES, floats, load, load_half, store
from torchcaps.ops.kernels.subroutines import subroutine, typed_subroutine

_BLOCK = 64  # pixels


class UnfoldedConv:
    """One call, forward or backward. The output channels are a multiple of `LANES`."""

    def __init__(
        self, images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]
    ) -> None:
        self.images, self.weight = images.movedim(1, -1).contiguous(), weight
        batch, channels, *sides = images.shape
        filters, _, *kernel = weight.shape
        axes = [Axis(*one, 1) for one in zip(sides, kernel, stride, padding, strict=True)]
        self.out_shape = (batch, *(axis.outputs for axis in axes), filters)
        self.deep, down, across = [Axis(1, 1, 1, 0, 1), *axes][-3:]
        self.depth = channels * down.kernel * across.kernel
        self.tasks = task_count(batch * self.deep.outputs)
        scratch = workspace.empty(self.tasks, _BLOCK, pitch(self.depth))
        self.whole = channels % LANES == 0 and all(axis[1:4] == (1, 1, 0) for axis in axes)
        self.common: tuple[Any, ...] = (
            *sides[-2:], down.outputs, across.outputs, *kernel[-2:], *stride[-2:], *padding[-2:],
            channels, pitch(self.depth), filters, batch * self.deep.outputs, self.tasks, scratch,
            self.images,
        )  # fmt: skip

    def forward(self) -> Tensor:
        """The result as (batch, *space, channels)."""
        out = workspace.empty(*self.out_shape)
        for tap, panels in enumerate(to_panels(self._matrices().mT)):
            self._pass(tap, out, panels, None, None, False, tap > 0)
        return out

    def backward(self, grad: Tensor, wanted: Sequence[bool]) -> tuple[Tensor, Tensor]:
        """The gradients of images, channels last, and of weight. One not wanted is empty."""
        filters, channels, *kernel = self.weight.shape
        grad, taps, add = grad.contiguous(), self.deep.kernel, grad.ndim == 5 and not self.whole
        fresh = workspace.zeros if add else workspace.empty
        into = fresh(*self.images.shape) if wanted[0] else None
        panels = to_panels(self._matrices()) if wanted[0] else [None] * taps
        shape = (taps, self.tasks, filters // LANES, self.depth, LANES)
        sums = workspace.empty(*shape) if wanted[1] else None
        for tap in range(taps):
            self._pass(tap, grad, panels[tap], into, None if sums is None else sums[tap], True, add)
        grad_images = grad.new_empty(0) if into is None else into
        if sums is None:
            return grad_images, grad.new_empty(0)
        total = from_panels(sums[:, 0] if self.tasks == 1 else sums.sum(1))
        grad_weight = grad.new_empty(self.weight.shape)
        moved = grad_weight.movedim((0, 1), (-1, -2))
        moved.copy_(total.reshape(*kernel, channels, filters))
        return grad_images, grad_weight

    def _pass(self, tap: int, *rest: Any) -> None:
        deep = self.deep
        slices = (deep.outputs, deep.size, deep.stride, tap - deep.padding)
        _unfolded(self.tasks, *self.common, *rest, self.whole, *slices)

    def _matrices(self) -> Tensor:
        """(slices of the kernel, filters, depth)."""
        return self.weight.movedim(1, -1).reshape(len(self.weight), -1, self.depth).transpose(0, 1)


@subroutine()
def _clear(start: Any, count: int) -> None:
    for at in range(count):
        start[at] = 0


@subroutine()
def _slice_for(args: Any, image: int) -> tuple[int, bool]:
    """The image that an output image reads in this pass, and whether that is no padding."""
    level = image % args[24] * args[26] + args[27]
    return image // args[24] * args[25] + level, 0 <= level < args[25]


@typed_subroutine(
    types.void(types.CPointer(types.int64), FLOATS, FLOATS, types.int64, types.int64, types.boolean)
)
def _move(args: Any, images: Any, patch: Any, start: int, count: int, scatter: bool) -> None:
    """Copy `count` patches out of `images` or, with `scatter`, add them into it."""
    height, width, down, across = args[0], args[1], args[2], args[3]
    tall, wide, channels, patch_row = args[4], args[5], args[10], args[11]
    image, y, x = start // (down * across), start // across % down, start % across
    source, inside = _slice_for(args, image)
    for _ in range(count):
        top, left = y * args[6] - args[8], x * args[7] - args[9]
        first_row, last_row = max(0, -top), min(tall, height - top if inside else 0)
        skipped = max(0, -left) * channels
        run = max(0, min(wide, width - left) * channels - skipped)
        if not scatter and (last_row - first_row < tall or run < wide * channels):
            _clear(patch, tall * wide * channels)
        corner = images + (((source * height + top) * width + left) * channels + skipped)
        for row in range(first_row, last_row):
            here, there = patch + (row * wide * channels + skipped), corner + row * width * channels
            if not run & (LANES - 1):
                for at in range(0, run if scatter else 0, LANES):
                    store(there + at, load(there + at) + load(here + at))
                for at in range(0, 0 if scatter else run, LANES):
                    store(here + at, load(there + at))
            elif scatter:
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
                source, inside = _slice_for(args, image)


@Kernel
def _unfolded(first: int, last: int, args: Any) -> None:
    pixels, image_size = args[2] * args[3], args[0] * args[1] * args[10]
    depth, filters, batch, tasks = args[4] * args[5] * args[10], args[12], args[13], args[14]
    images, panels = floats(args[16]), floats(args[18])
    grad_images, sums, backward, add, whole = args[19], args[20], args[21], args[22], args[23]
    for task in range(first, last):
        patches = (floats(args[15]) + task * _BLOCK * args[11], args[11])
        cleared = batch * task // tasks
        begin, end = cleared * pixels, batch * (task + 1) // tasks * pixels
        for start in range(begin, end, _BLOCK):
            count = min(_BLOCK, end - start)
            out = (floats(args[17]) + start * filters, filters)  # or its gradient
            # The next block's share of the images. Patches with gaps between them use little of it.
            later, size = (start + count) * image_size // pixels, count * image_size // pixels
            later += (_slice_for(args, start // pixels)[0] - start // pixels) * image_size
            ahead = (images + later, size if args[4] >= args[6] else 0)
            if whole:
                patches = (images + start * depth, depth)
            elif sums or not backward:
                _move(args, images, patches[0], start, count, False)
            if not backward:
                times_panels(out, patches, panels, (count, filters, depth), add != 0, ahead)
            if sums:
                total = floats(sums) + task * depth * filters
                into_panels(total, patches, out, (depth, filters, count), start > begin, ahead)
            if grad_images:
                while cleared * pixels < start + count and not (add or whole):
                    _clear(floats(grad_images) + cleared * image_size, image_size)
                    cleared += 1
                gap = 0 if add or whole else max(0, image_size - size)
                ahead = (floats(grad_images) + (later + gap), size)
                shape = (count, (depth + LANES - 1) & -LANES, filters)
                if whole:
                    patches = (floats(grad_images) + start * depth, depth)
                times_panels(patches, out, panels, shape, False, ahead)
                _move(args, floats(grad_images), patches[0], start, 0 if whole else count, True)
