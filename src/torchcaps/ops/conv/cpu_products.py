"""The tiled convolution's batched products.

On AMD's processors, torch's matrix product leaves AVX-512 unused. There a task takes whole planes:
it copies a block of the right matrix into panels, and multiplies all of the left one by it.
"""

from typing import Any

from torch import Tensor

from torchcaps.ops.conv.cpu_panels import onto_rows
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
    tasks = task_count(len(out))
    strides = (*out.stride()[:2], *left.stride(), *right.stride())
    scratch = workspace.empty(tasks, _DEPTH * _COLUMNS)
    _products(tasks, out, left, right, scratch, *strides, *out.shape, left.shape[2], tasks, add)


@Kernel
def _products(first: int, last: int, args: Any) -> None:
    out_row, a_row, a_step, b_row, b_step = args[5], args[7], args[8], args[10], args[11]
    planes, rows, columns, depth, tasks = args[12], args[13], args[14], args[15], args[16]
    for task in range(first, last):
        panels = floats(args[3]) + task * _DEPTH * _COLUMNS
        for plane in range(planes * task // tasks, planes * (task + 1) // tasks):
            for start in range(0, depth, _DEPTH):
                deep = min(_DEPTH, depth - start)
                a = (floats(args[1]) + (plane * args[6] + start * a_step), a_row, a_step)
                for column in range(0, columns, _COLUMNS):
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
                    onto_rows(
                        c, a, (panels, deep), (rows, wide, deep), (start > 0) | (args[17] != 0)
                    )
