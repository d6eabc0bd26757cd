"""The one kernel behind all six transforms of the tiled convolution.

For each item (a tile of an image, or one output channel's weights) it computes
out[p, q] = sum over y, x of down[p, y] across[q, x] source[y, x], where every element is a
contiguous vector of channels. Zeros of the two matrices are skipped. Tables say where elements
lie, so the same code reads images, weights and transformed planes, and writes them.

Where tiles overlap, a task owns whole groups of items (images), so that they never race.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up, task_count
from torchcaps.ops.kernels.simd import (
    FLOATS,
    LANES,
    fence,
    floats,
    integers,
    load,
    prefetch,
    splat,
    store,
    stream,
)
from torchcaps.ops.kernels.subroutines import subroutine, typed_subroutine
from torchcaps.ops.kernels.transpose import transpose

_STORE, _ADD, _STREAM = range(3)
_STREAMED_FROM = 1 << 23  # floats of output, 32 MB. They would leave the cache before their use.
# Positions of the kernel's arguments. A matrix takes three. Turned: a transposed group's floats.
_SOURCE, _SOURCE_ELEMENTS, _SOURCE_ITEMS, _SOURCE_GROUP = range(4)
_OUT, _OUT_ELEMENTS, _OUT_ITEMS, _OUT_GROUP = range(4, 8)
_DOWN, _ACROSS = 8, 11
_HEIGHT, _WIDTH, _COLUMNS, _CHANNELS, _ITEMS, _GROUPS, _TASKS, _MODE = range(14, 22)
_SCRATCH, _SCRATCH_SIZE, _LONGEST, _SOURCE_TURNED, _OUT_TURNED = range(22, 27)


class Addresses(NamedTuple):
    """Where the elements of each item lie in a buffer, in floats.

    Attributes:
        elements: (height, width), from an item's origin.
        items: (items in a group, 5): the origin within the group, then the first row, the end of
            the rows, the first column and the end of the columns that exist. The rest is zero
            when read, and dropped when written.
        group: From one group to the next.
        transposed: Each group lies as (channels, elements), and is one item. The tables are for
            its transpose, which is made in scratch memory.
    """

    elements: Tensor
    items: Tensor
    group: int
    transposed: bool = False


class Sparse(NamedTuple):
    """A matrix's entries that are not zero: where each row's begin, their columns and values."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Sparse":
        rows, columns = np.nonzero(matrix)
        starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
        return cls(
            torch.from_numpy(starts.astype(np.int64)),
            torch.from_numpy(columns.astype(np.int64)),
            torch.from_numpy(matrix[rows, columns].astype(np.float32)),
        )


class Transform(NamedTuple):
    """Two matrices, their transposes, and the layouts on either side of them."""

    matrices: tuple[Sparse, ...]
    source: Addresses
    target: Addresses
    channels: int

    @classmethod
    def of(cls, down: np.ndarray, across: np.ndarray, *rest: Any) -> "Transform":
        return cls(tuple(map(Sparse.of, (down, across, down.T, across.T))), *rest)

    def adjoint(self) -> "Transform":
        """The transform that carries gradients the other way."""
        matrices = self.matrices[2:] + self.matrices[:2]
        return Transform(matrices, self.target, self.source, self.channels)

    def of_items(self, start: int, stop: int) -> "Transform":
        """Between a run of the target's items, and the first of the source's."""
        source = self.source._replace(items=self.source.items[: stop - start])
        target = self.target._replace(items=self.target.items[start:stop])
        return self._replace(source=source, target=target)

    def apply(self, source: Tensor, out: Tensor, groups: int, *, overlap: bool = False) -> Tensor:
        """Fill `out`. With `overlap`, items add up, and what none of them covers is zero."""
        tasks = task_count(groups if overlap else groups * len(self.source.items))
        (height, width), columns = self.source.elements.shape, self.target.elements.shape[1]
        longest = round_up(max(height, width), LANES)  # of the lists of sources
        beyond_cache = out.numel() >= _STREAMED_FROM and out.data_ptr() % (4 * LANES) == 0
        streamed = beyond_cache and not self.target.transposed
        mode = _ADD if overlap else _STREAM if streamed else _STORE
        size = 2 * longest + (1 + height * columns) * self.channels
        turned = [side.group * side.transposed for side in (self.source, self.target)]
        size += sum(turned)
        _transform(
            tasks, source, *self.source[:3], out, *self.target[:3], *self.matrices[0],
            *self.matrices[1], height, width, columns, self.channels, len(self.source.items),
            groups, tasks, mode, workspace.empty(tasks, size), size, longest, *turned,
        )  # fmt: skip
        return out


@typed_subroutine(
    types.void(
        FLOATS, types.CPointer(types.int64), types.UniTuple(types.int64, 3), *[types.int64] * 3
    )
)
def _combine(out: Any, sources: Any, matrix: Any, row: int, channels: int, mode: int) -> None:
    """out (+)= that row of the matrix times the vectors whose addresses are `sources`."""
    starts, columns, values = integers(matrix[0]), integers(matrix[1]), floats(matrix[2])
    whole = channels & -(4 * LANES)
    for at in range(0, whole, 4 * LANES):  # four vectors at once, to hide the latency
        a = b = c = d = splat(0)
        to = out + at
        if mode == _ADD:
            a, b, c, d = load(to), load(to + LANES), load(to + 2 * LANES), load(to + 3 * LANES)
        for k in range(starts[row], starts[row + 1]):
            factor, term = splat(values[k]), floats(sources[columns[k]]) + at
            a = a + factor * load(term)
            b = b + factor * load(term + LANES)
            c = c + factor * load(term + 2 * LANES)
            d = d + factor * load(term + 3 * LANES)
        if mode == _STREAM:
            stream(to, a)
            stream(to + LANES, b)
            stream(to + 2 * LANES, c)
            stream(to + 3 * LANES, d)
        else:
            store(to, a)
            store(to + LANES, b)
            store(to + 2 * LANES, c)
            store(to + 3 * LANES, d)
    for at in range(whole, channels, LANES):
        a = load(out + at) if mode == _ADD else splat(0)
        for k in range(starts[row], starts[row + 1]):
            a = a + splat(values[k]) * load(floats(sources[columns[k]]) + at)
        store(out + at, a)


@subroutine()
def _item(args: Any, scratch: int, source: int, out: Any, item: int, channels: int) -> None:
    """Along each row into scratch memory, and from there down each column.

    Each step asks for a vector of the next row or column, which so arrives from memory in time.
    """
    source_elements, out_elements = integers(args[_SOURCE_ELEMENTS]), integers(args[_OUT_ELEMENTS])
    source_item = integers(args[_SOURCE_ITEMS] + 40 * item)
    out_item = integers(args[_OUT_ITEMS] + 40 * item)
    down = (args[_DOWN], args[_DOWN + 1], args[_DOWN + 2])
    across = (args[_ACROSS], args[_ACROSS + 1], args[_ACROSS + 2])
    height, width, columns, mode = args[_HEIGHT], args[_WIDTH], args[_COLUMNS], args[_MODE]
    sources, zeros = integers(scratch), scratch + 8 * args[_LONGEST]
    half = zeros + 4 * channels
    for at in range(0, channels, LANES):
        store(floats(zeros) + at, splat(0))
    source, out = source + 4 * source_item[0], out + out_item[0]
    for y in range(source_item[1], source_item[2]):
        for x in range(width):
            exists = source_item[3] <= x < source_item[4]
            sources[x] = source + 4 * source_elements[y * width + x] if exists else zeros
        later, x = min(y + 1, height - 1) * width, 0
        for q in range(out_item[3], out_item[4]):
            while x * columns < (q + 1) * width:
                prefetch(floats(source) + source_elements[later + x], channels)
                x += 1
            to = floats(half) + (q * height + y) * channels
            _combine(to, sources, across, q, channels, _STORE)
    for q in range(out_item[3], out_item[4]):
        for y in range(height):
            exists = source_item[1] <= y < source_item[2]
            sources[y] = half + 4 * (q * height + y) * channels if exists else zeros
        for p in range(out_item[1], out_item[2]):
            if mode != _STREAM:
                prefetch(out + out_elements[p * columns + min(q + 1, columns - 1)], channels)
            _combine(out + out_elements[p * columns + q], sources, down, p, channels, mode)


@Kernel
def _transform(first: int, last: int, args: Any) -> None:
    channels, items, groups, tasks = args[_CHANNELS], args[_ITEMS], args[_GROUPS], args[_TASKS]
    overlap = args[_MODE] == _ADD
    run = items if overlap else 1  # items that stay with one task
    runs = groups * items // run
    taps = (args[_SOURCE_TURNED] + args[_OUT_TURNED]) // channels
    for task in range(first, last):
        scratch = args[_SCRATCH] + 4 * task * args[_SCRATCH_SIZE]
        turned = scratch + 4 * (args[_SCRATCH_SIZE] - taps * channels)
        for number in range(runs * task // tasks, runs * (task + 1) // tasks):
            group, start = number * run // items, number * run % items
            source = args[_SOURCE] + 4 * group * args[_SOURCE_GROUP]
            out = floats(args[_OUT]) + group * args[_OUT_GROUP]
            for at in range(0, args[_OUT_GROUP] if overlap else 0, LANES):
                store(out + at, splat(0))
            if args[_SOURCE_TURNED]:
                transpose(floats(turned), channels, floats(source), taps, channels, taps)
                source = turned
            to = floats(turned) if args[_OUT_TURNED] else out
            for item in range(start, start + run):
                _item(args, scratch, source, to, item, channels)
            if args[_OUT_TURNED]:
                transpose(out, taps, floats(turned), channels, taps, channels)
    fence()
