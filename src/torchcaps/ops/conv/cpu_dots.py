"""Convolution with large weights and few outputs, as for one image. Forward only.

Torch's own first rearranges the weights, which here takes as long as the arithmetic. This reads
them once, as they lie: each output is the dot product of a filter and a copied patch. A task owns
a range of filters, and goes through the sums a chunk at a time so that the patches stay in cache.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up
from torchcaps.ops.kernels.simd import (
    FLOAT,
    FLOATS,
    HALF,
    emit_fma,
    emit_lane_sum,
    emit_load,
    floats,
)

_FILTERS, _PATCHES = 4, 3  # twelve sums and four operands fill AVX2's sixteen registers
_CHUNK = 1536  # floats


def forward(
    images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]
) -> Tensor:
    """The result as (batch, height, width, channels).

    The filters must be a multiple of 4 in number, and of `HALF` in size.
    """
    filters, depth = weight.shape[0], weight[0].numel()
    assert filters % _FILTERS == depth % HALF == 0
    windows = pad(images, (padding[1],) * 2 + (padding[0],) * 2)
    for axis in range(2):
        windows = windows.unfold(2 + axis, weight.shape[2 + axis], stride[axis])
    windows = windows.permute(0, 2, 3, 1, 4, 5)
    count = windows.shape[:3].numel()
    patches = workspace.empty(round_up(count, _PATCHES), depth)
    patches[:count].view(windows.shape).copy_(windows)
    patches[count:].zero_()
    out = workspace.zeros(patches.shape[0], filters)
    _dots(filters // _FILTERS, out, weight.contiguous(), patches, len(patches), filters, depth)
    return out[:count].view(*windows.shape[:3], filters)


@intrinsic
def _add_tile(
    typer: Any, out: Any, out_row: Any, filters: Any, patches: Any, row: Any, length: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out, out_row, filters, patches, row, length = args

        def at(pointer: Any, stride: Any, index: int, offset: Any) -> Any:
            return builder.gep(pointer, [builder.add(builder.mul(stride, row.type(index)), offset)])

        zero = ir.Constant(ir.VectorType(FLOAT, HALF), None)
        pairs = [(f, p) for f in range(_FILTERS) for p in range(_PATCHES)]
        sums = {pair: cgutils.alloca_once_value(builder, zero) for pair in pairs}
        with cgutils.for_range_slice(builder, row.type(0), length, row.type(HALF)) as (k, _):
            right = [emit_load(builder, at(patches, row, p, k), HALF) for p in range(_PATCHES)]
            for (f, p), total in sums.items():
                left = emit_load(builder, at(filters, row, f, k), HALF)
                builder.store(emit_fma(builder, left, right[p], builder.load(total)), total)
        for (f, p), total in sums.items():
            target = at(out, out_row, p, row.type(f))
            value = emit_lane_sum(builder, builder.load(total))
            builder.store(builder.fadd(builder.load(target), value), target)
        return context.get_dummy_value()

    return types.void(FLOATS, types.int64, FLOATS, FLOATS, types.int64, types.int64), emit


@Kernel
def _dots(first: int, last: int, args: Any) -> None:
    out, weight, patches = floats(args[0]), floats(args[1]), floats(args[2])
    count, filters, depth = args[3], args[4], args[5]
    for start in range(0, depth, _CHUNK):
        length = min(_CHUNK, depth - start)
        for f in range(first * _FILTERS, last * _FILTERS, _FILTERS):
            for p in range(0, count, _PATCHES):
                left, right = weight + (f * depth + start), patches + (p * depth + start)
                _add_tile(out + (p * filters + f), filters, left, right, depth, length)
