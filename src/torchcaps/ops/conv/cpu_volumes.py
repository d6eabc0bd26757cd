"""The 3x3x3 convolution of stride 1 and padding 1, on the planes of `cpu_winograd`.

A task follows a block of strips through the slices of a volume, and keeps the planes of the last
three. So each slice is transformed once each way, and the sum over depth is taken on the planes.
Transforming the depth too would save products, but with few channels the transforms cost more.
"""

from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.conv.cpu_panels import into_panels, times_panels
from torchcaps.ops.conv.cpu_planes import from_planes, plane_floats, to_planes
from torchcaps.ops.conv.cpu_winograd import (
    Blocks,
    clear,
    collect_block,
    expand_block,
    needs_of,
    spread_block,
)
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, task_count
from torchcaps.ops.kernels.simd import LANES, floats


def forward(volumes: Tensor, weight: Tensor, addend: Tensor | None, padding: int) -> Tensor:
    """The result as (batch, *space, channels). Channels are multiples of `LANES`."""
    assert padding == 1
    source = _voxels(volumes)
    out = workspace.empty(*source.shape[:4], len(weight))
    planes = torch.stack([to_planes(tap, backward=False) for tap in weight.unbind(2)])
    _run(source, len(weight), planes, out, None if addend is None else _voxels(addend), None)
    return out


def backward(
    grad: Tensor, volumes: Tensor, weight: Tensor, wanted: list[bool], padding: int
) -> tuple[Tensor, Tensor]:
    """The gradients of volumes, channels last, and of weight. One not wanted is empty."""
    channels, taps, planes, out = weight.shape[1], weight.unbind(2)[::-1], None, None
    if wanted[0]:
        planes = torch.stack([to_planes(tap, backward=True) for tap in taps])
        out = workspace.empty(*grad.shape[:4], channels)
    partner = _voxels(volumes) if wanted[1] else None
    sums, grad_weight = _run(grad.contiguous(), channels, planes, out, None, partner), None
    if sums is not None:
        grad_weight = torch.stack([from_planes(one, taps[0].shape) for one in sums][::-1], 2)
    nothing = grad.new_empty
    return nothing(0) if out is None else out, nothing(0) if grad_weight is None else grad_weight


def _voxels(volumes: Tensor) -> Tensor:
    return volumes.movedim(1, -1).contiguous()


def _run(
    source: Tensor,
    after: int,
    planes: Tensor | None,
    out: Tensor | None,
    addend: Tensor | None,
    partner: Tensor | None,
) -> Tensor | None:
    """Fill `out` if given. With a `partner`, return each tap's and task's gradient of planes."""
    batch, depth, height, width, before = source.shape
    blocks = Blocks(height, width, before, after, slices=3)
    runs = -(-blocks.strips // blocks.block)
    steps = batch * runs * depth
    tasks, size = task_count(steps // 4), plane_floats(before * after)
    sums = None if partner is None else workspace.zeros(3, tasks, 36, size)
    maps, scratch = (
        (source, planes, out, addend, partner, sums),
        workspace.empty(tasks, blocks.floats),
    )
    _kernel(tasks, *blocks.arguments(blocks.strips, tasks, scratch, maps, 1), depth, runs, steps)
    return sums


@Kernel
def _kernel(first: int, last: int, args: Any) -> None:
    across, line, strips, tasks = args[2], args[3], args[4], args[6]
    before, in_row, in_plane = args[9], args[10], args[11]
    after, out_row, out_plane = args[12], args[13], args[14]
    planes, out, partner, size = args[16], args[17], args[19], before * after + LANES
    depth, runs, steps = args[22], args[23], args[24]
    for task in range(first, last):
        zeros = floats(args[7]) + task * args[8]
        outs = zeros + 8 * line
        ins, begin = outs + 36 * out_plane, steps * task // tasks
        clear(zeros, line)
        for step in range(begin, steps * (task + 1) // tasks):
            level, run, volume = step % depth, step // depth % runs, step // depth // runs
            top = strips * run // runs
            start, count = (volume * depth + level) * strips + top, strips * (run + 1) // runs - top
            low, high = 0 if level else 1, min(3, depth + 1 - level)  # taps within the volume
            for tap in range(low if step == begin or not level else 2, high):
                kept = ins + (level + tap) % 3 * 36 * in_plane
                spread_block(args, zeros, kept, start + (tap - 1) * strips, count)
            expand_block(args, zeros, outs, start, count if partner else 0)
            tiles, needs = count * across, needs_of(args, start, count, start + strips)
            needs = (needs_of(args, start, count, start + 2 * strips)[0], needs[1], needs[2])
            for plane in range(36):
                c = (outs + plane * out_plane, out_row)
                for tap in range(low, high if partner else 0):
                    a = (ins + ((level + tap) % 3 * 36 + plane) * in_plane, in_row)
                    sums = floats(args[20]) + ((tap * tasks + task) * 36 + plane) * size
                    into_panels(sums, a, c, (before, after, tiles), True, (zeros, 0))
                for tap in range(low, high if out else 0):
                    a = (ins + ((level + tap) % 3 * 36 + plane) * in_plane, in_row)
                    share = (needs[tap][1] + 35) // 36
                    panels, ahead = (
                        floats(planes) + (tap * 36 + plane) * size,
                        needs[tap][0] + plane * share,
                    )
                    times_panels(c, a, panels, (tiles, after, before), tap > low, (ahead, share))
            collect_block(args, zeros, outs, start, count if out else 0)
