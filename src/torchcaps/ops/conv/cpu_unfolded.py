"""Any convolution or its transpose, as products with a block of patches that stays in cache.

`big` is the convolution's input and `small` its output, both channels-last, so each row of a
patch is one run of floats. A task owns whole images. For a block of pixels of `small` it can

- gather the patches of `big` and multiply them by the weights: the convolution;
- multiply the same patches by `small`: the gradient of the weights;
- multiply `small` by the transposed weights and add the patches into `big`: the transpose.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from torch import Tensor

from torchcaps.ops.conv.cpu_panels import from_panels, into_panels, pitch, times_panels, to_panels
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up, subroutine, task_count, typed_subroutine
from torchcaps.ops.kernels.simd import FLOATS, HALF, LANES, floats, load_half, store

_BLOCK = 64  # pixels


def products(
    big: Tensor | None,
    small: Tensor | None,
    weight: Tensor,
    sides: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """The transpose of `small`, the convolution of `big`, and the gradient of the weights.

    Maps are (batch, height, width, channels), and `small` has a multiple of `HALF` channels.
    `sides` are the height and width of `big`, then of `small`. What is not wanted is empty.
    """
    big, small = (None if x is None else x.contiguous() for x in (big, small))
    batch = next(len(x) for x in (big, small) if x is not None)
    filters, channels, *kernel = weight.shape
    depth, tasks = weight[0].numel(), task_count(batch)
    matrix = weight.permute(0, 2, 3, 1).reshape(filters, depth) if any(wanted[:2]) else weight
    nothing = weight.new_empty(0)
    new_big = workspace.empty(batch, *sides[:2], channels) if wanted[0] else nothing
    new_small = workspace.empty(batch, *sides[2:], filters) if wanted[1] else nothing.clone()
    sums = workspace.empty(tasks, round_up(filters, LANES) // LANES, depth, LANES)
    scratch = workspace.empty(tasks, _BLOCK, pitch(depth))
    _unfolded(
        tasks,
        *(*sides, *kernel, *stride, *padding, channels, pitch(depth)),
        *(filters, batch, tasks, scratch, big, small, sums if wanted[2] else None),
        *((new_big, to_panels(matrix)) if wanted[0] else (None, None)),
        *((new_small, to_panels(matrix.T)) if wanted[1] else (None, None)),
    )
    if not wanted[2]:
        return new_big, new_small, nothing.clone()
    total = from_panels(sums[0] if tasks == 1 else sums.sum(0), filters)
    grad = weight.new_empty(weight.shape)
    grad.permute(2, 3, 1, 0).copy_(total.unflatten(0, (*kernel, channels)))
    return new_big, new_small, grad


@subroutine()
def _clear(start: Any, count: int) -> None:
    for at in range(count):
        start[at] = 0


@typed_subroutine(
    types.void(types.CPointer(types.int64), FLOATS, FLOATS, types.int64, types.int64, types.boolean)
)
def _move(args: Any, big: Any, patch: Any, start: int, count: int, scatter: bool) -> None:
    """Copy `count` patches out of `big` or, with `scatter`, add them into it."""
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
        corner = big + (((image * height + top) * width + left) * channels + skipped)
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
    big, sums, new_big, new_small = args[16], args[18], args[19], args[21]
    for task in range(first, last):
        patches = (floats(args[15]) + task * _BLOCK * args[11], args[11])
        cleared = batch * task // tasks
        begin, end = cleared * pixels, batch * (task + 1) // tasks * pixels
        for start in range(begin, end, _BLOCK):
            count = min(_BLOCK, end - start)
            small = (floats(args[17]) + start * filters, filters)
            if sums or new_small:
                _move(args, floats(big), patches[0], start, count, False)
            if new_small:
                out = (floats(new_small) + start * filters, filters)
                times_panels(out, patches, floats(args[22]), (count, filters, depth))
            if sums:
                total = floats(sums) + task * depth * ((filters + LANES - 1) & -LANES)
                into_panels(total, patches, small, (depth, filters, count), start > begin)
            if new_big:
                while cleared * pixels < start + count:
                    _clear(floats(new_big) + cleared * image_size, image_size)
                    cleared += 1
                shape = (count, (depth + HALF - 1) & -HALF, filters)
                times_panels(patches, small, floats(args[20]), shape)
                _move(args, floats(new_big), patches[0], start, count, True)
