"""Batched matrix products, for the tiled convolution and `ops.product`.

On AMD's processors, torch's matrix product leaves AVX-512 unused. There a task takes a run of the
planes' columns. It copies a block of the right matrix into panels, and multiplies all of the left
one by it.
"""

from typing import Any

from torch import Tensor

from torchcaps.ops.conv.cpu_panels import strided_times_panels
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, task_count
from torchcaps.ops.kernels.simd import LANES, floats, is_wide_amd, load, prefetch, store
from torchcaps.ops.kernels.transpose import transpose

_DEPTH, _COLUMNS = 256, 4 * LANES  # of a block


def multiply(out: Tensor, left: Tensor, right: Tensor, *, add: bool = False) -> None:
    """out = left right, or out += that, for each plane. Columns are a multiple of `LANES`.

    The rows of `out` are contiguous, as are those of `right` or else its columns.
    """
    if not is_wide_amd():
        out.baddbmm_(left, right, beta=int(add))
        return
    tasks = task_count(len(out) * -(-out.shape[2] // _COLUMNS))
    strides = (*out.stride()[:2], *left.stride(), *right.stride())
    scratch = workspace.empty(tasks, _DEPTH * _COLUMNS)
    _products(tasks, out, left, right, scratch, *strides, *out.shape, left.shape[2], tasks, add)


@Kernel
def _products(first: int, last: int, args: Any) -> None:
    out_row, a_row, a_step, b_row, b_step = args[5], args[7], args[8], args[10], args[11]
    planes, rows, columns, depth, tasks = args[12], args[13], args[14], args[15], args[16]
    blocks = (columns + _COLUMNS - 1) // _COLUMNS
    for task in range(first, last):
        panels = floats(args[3]) + task * _DEPTH * _COLUMNS
        begin, end = planes * blocks * task // tasks, planes * blocks * (task + 1) // tasks
        for plane in range(begin // blocks, (end + blocks - 1) // blocks):
            low, high = max(0, begin - plane * blocks), min(blocks, end - plane * blocks)
            for start in range(0, depth, _DEPTH):
                deep = min(_DEPTH, depth - start)
                a = (floats(args[1]) + (plane * args[6] + start * a_step), a_row, a_step)
                for column in range(low * _COLUMNS, high * _COLUMNS, _COLUMNS):
                    wide = min(_COLUMNS, columns - column)
                    b = floats(args[2]) + (plane * args[9] + start * b_row + column * b_step)
                    for lane in range(0, 0 if b_step == 1 else wide, LANES):
                        transpose(
                            panels + lane * deep, LANES, b + lane * b_step, b_step, LANES, deep
                        )
                        for line in range(lane, lane + LANES):
                            prefetch(b + (line + _COLUMNS) * b_step, deep)
                    for row in range(deep if b_step == 1 else 0):
                        prefetch(b + (row * b_row + _COLUMNS), wide)
                        for lane in range(0, wide, LANES):
                            store(
                                panels + (lane * deep + row * LANES), load(b + (row * b_row + lane))
                            )
                    c = (floats(args[0]) + (plane * args[4] + column), out_row)
                    add = (start > 0) | (args[17] != 0)
                    strided_times_panels(c, a, panels, (rows, wide, deep), add)
