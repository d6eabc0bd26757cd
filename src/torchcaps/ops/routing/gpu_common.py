"""What the routing's Triton kernels share: finding children, and products."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def starts(row: tensor, steps: tensor, P: constexpr) -> tensor:
    """The first capsule of each window, in int64. `steps` is from `gpu_plan.layout_of`."""
    windows, across, example, down, right, _, _ = steps
    if P.axes == 0:
        start = row.to(tl.int64) * example
    else:
        place = row % windows
        start = (row // windows).to(tl.int64) * example
        start += place // across * down + place % across * right
    return start


@triton.jit
def offsets(child: tensor, steps: tensor, P: constexpr) -> tensor:
    """The distance from a window's first capsule to each child, in int64."""
    if P.axes == 2:  # along the last axis, children follow each other in memory
        _, _, _, _, _, run, line = steps
        child = child // run * line + child % run
    return child.to(tl.int64)


@triton.jit
def dot(left: tensor, right: tensor, total: tensor, P: constexpr) -> tensor:
    """left @ right + total, where `total` may be None."""
    return tl.dot(left, right, total, input_precision=P.precision)
