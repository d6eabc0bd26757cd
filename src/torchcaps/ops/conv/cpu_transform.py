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
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up, task_count
from torchcaps.ops.kernels.simd import LANES, floats, integers, load, splat, store
from torchcaps.ops.kernels.subroutines import subroutine


class Addresses(NamedTuple):
    """Where the elements of each item lie in a buffer, in floats.

    Attributes:
        elements: (height, width), from an item's origin.
        items: (items in a group, 5): the origin within the group, then the first row, the end of
            the rows, the first column and the end of the columns that exist. The rest is zero
            when read, and dropped when written.
        group: From one group to the next.
    """

    elements: Tensor
    items: Tensor
    group: int


class Transform(NamedTuple):
    """Two matrices, and the layouts on either side of them."""

    down: Tensor
    across: Tensor
    source: Addresses
    target: Addresses
    channels: int

    @classmethod
    def of(cls, down: np.ndarray, across: np.ndarray, *rest: Any) -> "Transform":
        first, second = (torch.from_numpy(m.astype(np.float32, order="C")) for m in (down, across))
        return cls(first, second, *rest)

    def adjoint(self) -> "Transform":
        """The transform that carries gradients the other way."""
        down, across = self.down.T.contiguous(), self.across.T.contiguous()
        return Transform(down, across, self.target, self.source, self.channels)

    def of_items(self, start: int, stop: int) -> "Transform":
        """Between a run of the target's items, and the first of the source's."""
        source = self.source._replace(items=self.source.items[: stop - start])
        target = self.target._replace(items=self.target.items[start:stop])
        return self._replace(source=source, target=target)

    def apply(self, source: Tensor, out: Tensor, groups: int, *, overlap: bool = False) -> Tensor:
        """Fill `out`. With `overlap`, items add up, and what none of them covers is zero."""
        tasks = task_count(groups if overlap else groups * len(self.source.items))
        (rows, height), (columns, width) = self.down.shape, self.across.shape
        longest = round_up(max(height, width), LANES)
        size = width * self.channels + 3 * longest
        scratch = workspace.empty(tasks, size)
        _transform(
            tasks, source, *self.source, out, *self.target, self.down, self.across,
            rows, height, columns, width, self.channels, len(self.source.items),
            groups, tasks, overlap, scratch, size, longest,
        )  # fmt: skip
        return out


@subroutine()
def _combine(
    out: Any, source: Any, places: Any, factors: Any, count: int, channels: int, add: int
) -> None:
    """out (+)= the sum of factors[k] times the vector at source + places[k]."""
    whole = channels & -(4 * LANES)
    for at in range(0, whole, 4 * LANES):  # four vectors at once, to hide the latency
        a = b = c = d = splat(0)
        to = out + at
        if add:
            a, b, c, d = load(to), load(to + LANES), load(to + 2 * LANES), load(to + 3 * LANES)
        for k in range(count):
            factor, term = splat(factors[k]), source + (places[k] + at)
            a = a + factor * load(term)
            b = b + factor * load(term + LANES)
            c = c + factor * load(term + 2 * LANES)
            d = d + factor * load(term + 3 * LANES)
        store(to, a)
        store(to + LANES, b)
        store(to + 2 * LANES, c)
        store(to + 3 * LANES, d)
    for at in range(whole, channels, LANES):
        a = load(out + at) if add else splat(0)
        for k in range(count):
            a = a + splat(factors[k]) * load(source + (places[k] + at))
        store(out + at, a)


@Kernel
def _transform(first: int, last: int, args: Any) -> None:
    source_elements, source_items, source_group = integers(args[1]), integers(args[2]), args[3]
    out_elements, out_items, out_group = integers(args[5]), integers(args[6]), args[7]
    down, across = floats(args[8]), floats(args[9])
    height, columns, width, channels, items = args[11], args[12], args[13], args[14], args[15]
    groups, tasks, overlap, size, longest = args[16], args[17], args[18], args[20], args[21]
    run = items if overlap else 1  # items that stay with one task
    runs = groups * items // run
    for task in range(first, last):
        places = integers(args[19] + 4 * task * size)
        factors = floats(args[19]) + (task * size + 2 * longest)
        line = factors + longest  # one row of the half-transformed item
        for number in range(runs * task // tasks, runs * (task + 1) // tasks):
            group, start = number * run // items, number * run % items
            source, out = (
                floats(args[0]) + group * source_group,
                floats(args[4]) + group * out_group,
            )
            if overlap:
                for at in range(0, out_group, LANES):
                    store(out + at, splat(0))
            for item in range(5 * start, 5 * (start + run), 5):
                left, right = source_items[item + 3], source_items[item + 4]
                for p in range(out_items[item + 1], out_items[item + 2]):
                    for x in range(left, right):
                        count = 0
                        for y in range(source_items[item + 1], source_items[item + 2]):
                            places[count] = source_items[item] + source_elements[y * width + x]
                            factors[count] = down[p * height + y]
                            count += factors[count] != 0
                        _combine(line + x * channels, source, places, factors, count, channels, 0)
                    for q in range(out_items[item + 3], out_items[item + 4]):
                        count = 0
                        for x in range(left, right):
                            places[count], factors[count] = x * channels, across[q * width + x]
                            count += factors[count] != 0
                        to = out + (out_items[item] + out_elements[p * columns + q])
                        _combine(to, line, places, factors, count, channels, overlap)
