"""The 3x3x3 convolution of stride 1 and padding 1, on the planes of `cpu_winograd`.

The depth is transformed by F(2, 3), which takes four products for two slices in place of six. Its
sums and differences round less than those of F(4, 3), and it keeps half as many slices in cache.

A task follows a block of strips through a volume, two slices at a time, and keeps the planes of
the last four. So each slice is transformed once across, and its depth plane by plane, in cache.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.conv.cpu_lines import butterfly, spread_pair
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
from torchcaps.ops.kernels.subroutines import subroutine

_TILES = 48  # in a block


def forward(volumes: Tensor, weight: Tensor, addend: Tensor | None, padding: int) -> Tensor:
    """The result as (batch, *space, channels). Channels are multiples of `LANES`."""
    assert padding == 1
    source = _voxels(volumes)
    out = workspace.empty(*source.shape[:4], len(weight))
    planes = _planes(weight, backward=False)
    _run(source, len(weight), planes, out, None if addend is None else _voxels(addend), None)
    return out


def backward(
    grad: Tensor, volumes: Tensor, weight: Tensor, wanted: list[bool], padding: int
) -> tuple[Tensor, Tensor]:
    """The gradients of volumes, channels last, and of weight. One not wanted is empty."""
    channels, planes, out = weight.shape[1], None, None
    if wanted[0]:
        planes, out = _planes(weight, backward=True), workspace.empty(*grad.shape[:4], channels)
    partner = _voxels(volumes) if wanted[1] else None
    sums, grad_weight = _run(grad.contiguous(), channels, planes, out, None, partner), None
    if sums is not None:
        points = torch.stack([from_planes(one, weight[:, :, 0].shape) for one in sums])
        grad_weight = torch.tensordot(_to_points(True), points, ([0], [0])).movedim(0, 2)
        grad_weight = grad_weight.contiguous()
    nothing = grad.new_empty
    return nothing(0) if out is None else out, nothing(0) if grad_weight is None else grad_weight


@functools.cache
def _to_points(flipped: bool) -> Tensor:
    rows = [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]]
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return matrix.flip(1) if flipped else matrix


def _planes(weight: Tensor, *, backward: bool) -> Tensor:
    return to_planes(torch.tensordot(_to_points(backward), weight, ([1], [2])), backward=backward)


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
    """Fill `out` if given. With a `partner`, return each point's and task's gradient of planes."""
    batch, depth, height, width, before = source.shape
    # The fifth slice of input is room for the four points of one plane.
    blocks = Blocks(height, width, before, after, slices=(5, 2), tiles=_TILES)
    runs = -(-blocks.strips // blocks.block)
    steps = batch * runs * -(-depth // 2)
    tasks, size = task_count(steps // 2), plane_floats(before * after)
    sums = None if partner is None else workspace.empty(4, tasks, 36, size)
    maps, scratch = (
        (source, planes, out, addend, partner, sums),
        workspace.empty(tasks, blocks.floats),
    )
    _kernel(tasks, *blocks.arguments(blocks.strips, tasks, scratch, maps, 1), depth, runs, steps)
    return sums


@subroutine()
def _mix(first: Any, second: Any, row: int, channels: int, tiles: int) -> None:
    """Replace two planes by their sum and their difference."""
    if row == channels:
        channels, tiles = channels * tiles, 1
    for tile in range(tiles):
        both = (first + tile * row, second + tile * row)
        butterfly(both, both, channels)


@subroutine()
def _plane(args: Any, task: int, plane: int, tiles: int, places: Any, needs: Any, add: Any) -> None:
    """The products of one plane, from four slices of input to two of output.

    With m the product of each point, the outputs are m0 + (m1 + m2) and m3 + (m1 - m2). `needs` is
    what to fetch in the course of six planes.
    """
    before, in_row, in_plane, after, out_row = args[9], args[10], args[11], args[12], args[13]
    d0, d1, d2, d3, points, first, second = places
    size, length, rows = before * after + LANES, before, tiles
    if in_row == before:
        length, rows = before * tiles, 1
    for at in range(0, rows * in_row, in_row):
        to = points + at
        four = (to, to + in_plane, to + 2 * in_plane, to + 3 * in_plane)
        spread_pair(four, (d0 + at, d1 + at, d2 + at, d3 + at), length)
    for turn in range(4 if args[19] else 0):
        point = (0, 3, 1, 2)[turn]
        if turn == 2:
            _mix(first, second, out_row, after, tiles)
        a, c = (points + point * in_plane, in_row), (second if turn % 2 else first, out_row)
        sums = floats(args[20]) + ((point * args[6] + task) * 36 + plane) * size
        into_panels(sums, a, c, (before, after, tiles), add, (points, 0))
    need, share = needs[0], (needs[1] + 23) // 24
    for turn in range(4 if args[17] else 0):
        point = (1, 2, 0, 3)[turn]
        if turn == 2:
            _mix(first, second, out_row, after, tiles)
        a, c = (points + point * in_plane, in_row), (second if turn % 2 else first, out_row)
        panels = floats(args[16]) + (point * 36 + plane) * size
        ahead = (need + (plane % 6 * 4 + turn) * share, share)
        times_panels(c, a, panels, (tiles, after, before), turn > 1, ahead)


@Kernel
def _kernel(first: int, last: int, args: Any) -> None:
    across, line, strips, tasks = args[2], args[3], args[4], args[6]
    in_plane, out_plane, out, partner = args[11], args[14], args[17], args[19]
    depth, runs, steps = args[22], args[23], args[24]
    pairs, in_slice, out_slice = (depth + 1) // 2, 36 * in_plane, 36 * out_plane
    for task in range(first, last):
        zeros = floats(args[7]) + task * args[8]
        outs = zeros + 8 * line
        ins, begin = outs + 2 * out_slice, steps * task // tasks
        clear(zeros, line)
        for step in range(begin, steps * (task + 1) // tasks):
            level, run, volume = step % pairs * 2, step // pairs % runs, step // pairs // runs
            top = strips * run // runs
            start, count = (volume * depth + level) * strips + top, strips * (run + 1) // runs - top
            for tap in range(0 if step == begin or not level else 2, 4):
                kept = ins + (level + tap) % 4 * in_slice
                if 0 < level + tap <= depth:
                    spread_block(args, zeros, kept, start + (tap - 1) * strips, count)
                else:
                    clear(kept, in_slice)
            slices = min(2, depth - level)
            for one in range(slices if partner else 0):
                expand_block(args, zeros, outs + one * out_slice, start + one * strips, count)
            clear(outs + out_slice, out_slice if partner and slices == 1 else 0)
            for plane in range(36):
                one, part = divmod(plane // 6, 3)
                at = start + one * strips
                need = needs_of(args, at, count, at + (2 if part else 3) * strips)[part]
                a, c = ins + plane * in_plane, outs + plane * out_plane
                near, far = a + level % 4 * in_slice, a + (level + 2) % 4 * in_slice
                places = (near, near + in_slice, far, far + in_slice, ins + 4 * in_slice)
                _plane(
                    args,
                    task,
                    plane,
                    count * across,
                    (*places, c, c + out_slice),
                    need,
                    step > begin,
                )
            for one in range(slices if out else 0):
                collect_block(args, zeros, outs + one * out_slice, start + one * strips, count)
